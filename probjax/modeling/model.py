"""A model function, and a model: that function bound to its data."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from probjax.distributions.supports import Support, real
from probjax.modeling import densities
from probjax.modeling.analysis import analyse, checked_structure
from probjax.modeling.data import bind
from probjax.modeling.graph import Graph, graph_of
from probjax.modeling.labels import has_labels, in_order_of
from probjax.modeling.prediction.simulation import simulate
from probjax.modeling.record import ModelRecord
from probjax.modeling.statements import Recorder
from probjax.modeling.terms import as_array
from probjax.runtime.arrays import table_columns
from probjax.runtime.errors import DataError, ModelError, ShapeError, require_known, suggest
from probjax.runtime.placement import placed


@dataclass(frozen=True, eq=False, repr=False)
class Model(ModelRecord):
    """A model function bound to a copy of its data.

    Attributes:
        function: As it was given to `pj.model`.
        data: Its arguments, in the form that it receives them.
        fixed: The values given to `fix`.
    """

    def log_density(self, params: Mapping[str, Any]) -> Any:
        """The log of prior times likelihood, with no Jacobian.

        Args:
            params: As for `terms`.
        """
        return sum(self.terms(params).values())

    @placed
    def terms(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Each prior's and each likelihood term's total contribution to `log_density`.

        Args:
            params: Every parameter's value, on its natural scale. A Series or a dict is matched
                with the labels of `over=`.
        """
        if "_is_checked" in vars(self):
            return densities.terms(analyse(self), params)
        structure = checked_structure(self)
        vars(self)["_is_checked"] = True  # The data cannot change, and their checks are not free.
        return densities.terms(structure, params)

    @placed
    def fix(self, /, **values: Any) -> "Model":
        """The model with some parameters held, and their priors dropped.

        Args:
            values: By the parameters' names. A Series, a data frame or a dict is matched with the
                labels of `over=`.
        """
        if labelled := [name for name, value in values.items() if has_labels(value)]:
            sites = analyse(self).sites
            require_known(labelled, sites, "fix")
            for name in labelled:
                values[name] = in_order_of(values[name], sites[name].quantity.axis_labels, name)
        held = {name: bind(name, as_array(value, name) * 1.0) for name, value in values.items()}
        return replace(self, fixed={**self.fixed, **held})

    @placed
    def simulate(
        self, draws: int = 1000, *, params: Mapping[str, Any] | None = None, seed: int = 0
    ) -> dict[str, np.ndarray]:
        """Draw the parameters from their priors, and then every observed term.

        Args:
            draws: How many.
            params: Values at which to hold some parameters, as for `terms`.
            seed: The same seed gives the same draws.

        Returns:
            Each parameter, derived quantity and observed term, of shape (draw, ...).
        """
        return simulate(analyse(self), draws, params or {}, seed)

    @placed
    def graph(self) -> Graph:
        """The model's `Graph`, read from what its function computes from what."""
        return graph_of(analyse(self))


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
        """Take each argument from the column of its name.

        Args:
            table: A pandas or Polars data frame, or a dict of columns.
            overrides: Arguments to take from here instead.
        """
        columns = table_columns(table)
        spellings = {str(column).strip().casefold() for column in columns.keys() - self._named}
        for name, parameter in self._named.items():
            needed = parameter.default is parameter.empty or name.casefold() in spellings
            if needed and name not in columns and name not in overrides:
                raise DataError(f"The table has no column {name!r}. {suggest(name, columns)}")
        found = {name: columns[name] for name in self._named if name in columns}
        return self(**(found | overrides))


def model(function: Callable[..., Any]) -> ModelFunction:
    """Make a model function.

    Args:
        function: Takes `m`, a `pj.Recorder`, and then its data by name.
    """
    return ModelFunction(function)


def from_log_density(
    log_density: Callable[..., Any],
    start: Mapping[str, Any],
    *,
    supports: Mapping[str, Support] | None = None,
    data: Mapping[str, Any] | None = None,
) -> Model:
    """A model from a plain function. Its parameters have flat priors.

    Args:
        log_density: Is called with the entries of `start` and `data` as keywords. A vector result
            is a pointwise likelihood.
        start: A value for each parameter, which also gives its shape.
        supports: For the parameters that are not on the whole real line.
        data: Any other arguments.
    """
    starts = {name: bind(name, as_array(value, name) * 1.0) for name, value in start.items()}
    supports = dict(supports or {})
    data = dict(data or {})
    require_known(supports, starts, "supports")
    for name in starts.keys() & data.keys():
        raise ModelError(f"The name {name!r} is used twice: in start and in data.")
    function = _PlainDensity(log_density, starts, supports)
    return Model(function, {name: bind(name, value) for name, value in data.items()})


class _PlainDensity:
    """The model function of `from_log_density`. As a class, it can be pickled."""

    def __init__(
        self,
        log_density: Callable[..., Any],
        starts: Mapping[str, Any],
        supports: Mapping[str, Support],
    ) -> None:
        self.__name__ = getattr(log_density, "__name__", "log_density")
        self._log_density = log_density
        self._starts = starts
        self._supports = supports

    def __call__(self, m: Recorder, /, **data: Any) -> None:
        params = {
            name: m.param(name, self._supports.get(name, real), shape=jax.typeof(x).shape, start=x)
            for name, x in self._starts.items()
        }
        result = self._log_density(**params, **data)
        shape: Any = getattr(result, "shape", ())
        if len(shape) == 2 and shape[0] == shape[1] > 1:
            raise ShapeError(
                f"The log density has shape {shape}, as if shapes ({shape[0]}, 1) and "
                f"({shape[0]},) had been broadcast. Return one number a row, or their sum."
            )
        m.add("log_density", result)
