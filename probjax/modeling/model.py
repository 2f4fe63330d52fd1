"""A model function, and a model: that function bound to its data."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any

import jax
import jax.numpy as jnp

from probjax.distributions.supports import Support, real
from probjax.modeling.data import bind, describe_shapes, table_columns
from probjax.modeling.statements import Recorder, Unknown, fit_to_shape
from probjax.modeling.target import Target, build_target, log_priors
from probjax.modeling.terms import as_array
from probjax.modeling.tracing import Arguments, trace_with
from probjax.runtime.compiling import call
from probjax.runtime.errors import DataError, ModelError, ShapeError, require_known, suggest
from probjax.runtime.staging import Staged, stage


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A model function bound to a copy of its data. `fixed` holds the values given to `fix`."""

    function: Callable[..., Any]
    data: Mapping[str, Any]
    fixed: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("data", "fixed"):
            object.__setattr__(self, name, MappingProxyType(dict(getattr(self, name))))

    def __reduce__(self) -> Any:
        return Model, (self.function, dict(self.data), dict(self.fixed))

    def __repr__(self) -> str:
        fixed = f", with {', '.join(self.fixed)} fixed" if self.fixed else ""
        name = getattr(self.function, "__name__", "model")
        return f"<Model {name}({describe_shapes(self.data)}){fixed}>"

    def log_density(self, params: Mapping[str, Any]) -> Any:
        """The log of prior times likelihood, at values on their natural scale (no Jacobian)."""
        return sum(self.terms(params).values())

    def terms(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Each prior's and each likelihood term's total contribution to `log_density`."""
        layout = self._layout
        require_known(params, [*(q.name for q in layout.quantities), *self.fixed], "params")
        if absent := [name for name in layout.names if name not in params]:
            raise ModelError(f"params has no value for {', '.join(map(repr, absent))}.")
        values = {name: as_array(params[name], name) for name in layout.names}
        totals = call(Staged.__call__, stage_model(self, _totals, values), values)
        names = dict.fromkeys([*layout.names, *dict(layout.prior_of), *layout.likelihoods])
        return {name: totals[name][()] for name in names}

    def fix(self, /, **values: Any) -> "Model":
        """The model with these parameters held at the given values, and their priors dropped."""
        held = {name: bind(name, as_array(value, name) * 1.0) for name, value in values.items()}
        return replace(self, fixed={**self.fixed, **held})

    def simulate(
        self, draws: int = 1000, *, params: Mapping[str, Any] | None = None, seed: int = 0
    ) -> dict[str, Any]:
        """Draws of every quantity, of shape (draw, ...): from the prior, unless in `params`."""
        from probjax.modeling.simulation import simulate

        return simulate(self, draws, params, seed)

    def graph(self) -> Any:
        """The model's `Graph`, read from what its function computes from what."""
        from probjax.modeling.graph import graph_of

        return graph_of(self)

    @functools.cached_property
    def _layout(self) -> Any:
        return target_of(self).layout


def target_of(model: Model) -> Target:
    """Trace and check a model. Each job does so afresh, in case a global has changed."""
    if not isinstance(model, Model):
        cure = "Call it with its data first" if isinstance(model, ModelFunction) else "See pj.model"
        raise ModelError(f"Expected a model bound to data, not {type(model).__name__}. {cure}.")
    return build_target(model.function, model.data, model.fixed)


def stage_model(model: Model, body: Callable[..., Any], *args: Any) -> Staged:
    """Trace `body(run, *args)`, in which `run(choose, respond)` runs the model function once.

    `run` takes the arguments of a `Recorder` and returns it, filled. The result is a function
    of `args`, with the data bound.
    """

    def attempt(arguments: Arguments) -> Staged:
        def program(arrays: Any, fixed: Any, *args: Any) -> Any:
            def run(*handlers: Any) -> Recorder:
                recorder = Recorder(*handlers, fixed=fixed)  # type: ignore[misc]
                model.function(recorder, **arguments.rebuild(arrays))
                return recorder

            return body(run, *args)

        return stage(program, arguments.arrays, dict(model.fixed), *args, bound=2)

    return trace_with(model.data, attempt)


def _totals(run: Callable[..., Recorder], values: Mapping[str, Any]) -> dict[str, Any]:
    def choose(unknown: Unknown) -> Any:
        return fit_to_shape(values[unknown.name], unknown, "The value")

    m = run(choose)
    terms = m.added | log_priors(m) | {n: o.log_likelihood() for n, o in m.observations.items()}
    totals = {name: jnp.sum(term) for name, term in terms.items()}
    for name, unknown in m.unknowns.items():
        inside = jnp.all(unknown.prior.support.contains(m.values[name]))
        totals[name] = jnp.where(inside, totals.get(name, 0.0), -jnp.inf)
    return totals


class ModelFunction:
    """What `@pj.model` makes. Call it with data to get a `Model`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        if (
            inspect.isfunction(function)
            and function.__globals__.get(function.__name__) is not function
        ):
            # As a decorator this takes over the function's name, which is how pickle finds it.
            function.__qualname__ = f"{function.__qualname__.removesuffix('.function')}.function"
        parameters = list(inspect.signature(function).parameters.values())
        rest = parameters[1:]
        if not parameters or any(p.kind in (p.VAR_POSITIONAL, p.POSITIONAL_ONLY) for p in rest):
            raise ModelError("A model function takes `m` first, and then its data by name.")
        self._signature = inspect.Signature(rest)
        self._named = {p.name: p for p in rest if p.kind != p.VAR_KEYWORD}

    def __call__(self, /, *args: Any, **data: Any) -> Any:
        if args and isinstance(args[0], Recorder):  # A model used as a submodel.
            return self.function(*args, **data)
        if len(self._named) == len(self._signature.parameters):
            for name in data.keys() - self._named.keys():
                raise DataError(f"The model takes no {name!r}. {suggest(name, self._named)}")
        try:
            given = self._signature.bind(*args, **data)
        except TypeError as error:
            raise DataError(f"The data do not match the model's arguments: {error}.") from None
        given.apply_defaults()
        data |= {name: given.arguments[name] for name in self._named}
        return Model(self.function, {name: bind(name, value) for name, value in data.items()})

    def from_table(self, table: Any, /, **overrides: Any) -> Model:
        """Take each argument from the column of its name, unless it is given in `overrides`."""
        columns = table_columns(table)
        spellings = {str(column).strip().casefold() for column in columns.keys() - self._named}
        for name, parameter in self._named.items():
            needed = parameter.default is parameter.empty or name.casefold() in spellings
            if needed and name not in columns and name not in overrides:
                raise DataError(f"The table has no column {name!r}. {suggest(name, columns)}")
        found = {name: columns[name] for name in self._named if name in columns}
        return self(**(found | overrides))


def model(function: Callable[..., Any]) -> ModelFunction:
    """Make a model function of `function(m, data...)`."""
    return ModelFunction(function)


def from_log_density(
    log_density: Callable[..., Any],
    start: Mapping[str, Any],
    *,
    supports: Mapping[str, Support] | None = None,
    data: Mapping[str, Any] | None = None,
) -> Model:
    """A model from a plain function, called with the entries of `start` and `data` as keywords.

    The parameters have flat priors on their `supports` (by default the real line). A vector
    result is a pointwise likelihood.
    """
    starts = {name: bind(name, as_array(value, name) * 1.0) for name, value in start.items()}
    supports, data = dict(supports or {}), dict(data or {})
    require_known(supports, starts, "supports")
    for name in starts.keys() & data.keys():
        raise ModelError(f"The name {name!r} is used twice: in start and in data.")

    def function(m: Recorder, /, **data: Any) -> None:
        params = {
            name: m.param(name, supports.get(name, real), shape=jax.typeof(x).shape, start=x)
            for name, x in starts.items()
        }
        result = log_density(**params, **data)
        shape: Any = getattr(result, "shape", ())
        if len(shape) == 2 and shape[0] == shape[1] > 1:
            raise ShapeError(
                f"The log density has shape {shape}, as if shapes ({shape[0]}, 1) and "
                f"({shape[0]},) had been broadcast. Return one number a row, or their sum."
            )
        m.add("log_density", result)

    function.__name__ = getattr(log_density, "__name__", "log_density")
    return Model(function, {name: bind(name, value) for name, value in data.items()})
