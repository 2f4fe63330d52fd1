"""A model function, and a model: that function bound to its data."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

import jax
import numpy as np
from numpy.typing import ArrayLike

from probjax.distributions.supports import Support, real
from probjax.modeling import densities
from probjax.modeling.analysis import analyse, checked_structure
from probjax.modeling.data import as_array, bind
from probjax.modeling.fixing import with_fixed
from probjax.modeling.graph import Graph, graph_of
from probjax.modeling.labels import ParameterValue
from probjax.modeling.prediction.simulation import simulate
from probjax.modeling.record import ModelRecord
from probjax.modeling.statements import Recorder
from probjax.runtime.arrays import UserArray, has_columns, table_columns
from probjax.runtime.errors import DataError, ModelError, ShapeError, require_known, suggest
from probjax.runtime.placement import placed


@dataclass(frozen=True, eq=False, repr=False)
class Model(ModelRecord):
    """A model function together with its data. `pj.sample`, `pj.fit_mle` and the rest take one.

    You get one by calling a `@pj.model` function with data, or from `pj.formula` or
    `pj.from_log_density`. It cannot be changed, and holds its own copy of the data.

    Attributes:
        function: The Python function, which takes `m` and then the data.
        data: A read-only mapping from each argument's name to its value, in the form that the
            function receives: arrays for numbers, and `Groups` for labels.
        fixed: A read-only mapping from each parameter that `fix` holds to its value.

    Examples:
        >>> table = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.4, 3.8, 5.3, 5.7, 7.4, 7.9]}
        >>> model = pj.formula("y ~ x", table)
        >>> list(model.terms({"coef": {"Intercept": 0, "x": 1}, "sigma": 0.3}))
        ['coef', 'sigma', 'y']
        >>> list(model.fix(sigma=0.3).fixed)
        ['sigma']
    """

    def log_density(self, params: Mapping[str, ParameterValue]) -> float | jax.Array:
        """The log of prior times likelihood, at given values of the parameters.

        No Jacobian is added for constrained parameters. `jax.grad` and `jax.jit` can be applied.

        Args:
            params: Every parameter's value, by name, as for `terms`.

        Returns:
            A scalar, which is the sum of `terms(params)`. It is minus infinity if a value is
            outside its parameter's support.

        Raises:
            ModelError: As for `terms`.
            DataError: As for `terms`.
        """
        return sum(self.terms(params).values())

    @placed
    def terms(self, params: Mapping[str, ParameterValue]) -> dict[str, float | jax.Array]:
        """The log density of each prior and each likelihood term, at given parameter values.

        Args:
            params: Every parameter's value, by name, on its own scale. A Series, a data frame or a
                dict is matched with the labels of `over=`. Values for derived quantities and fixed
                parameters are ignored, so a fit's `params` can be passed.

        Returns:
            A dict from each statement's name to its total, a scalar. A flat prior gives 0.

        Raises:
            ModelError: If a parameter is left out or unknown, or its value has the wrong shape.
            DataError: If the model's data fail their checks, or a response is None.
        """
        if "_is_checked" in vars(self):
            return densities.terms(analyse(self), params)
        structure = checked_structure(self)
        vars(self)["_is_checked"] = True  # The data cannot change, and their checks are not free.
        return densities.terms(structure, params)

    @placed
    def fix(self, /, **values: ParameterValue) -> "Model":
        """A new model, in which some parameters are held at given values.

        Their priors are dropped. Use it for a known variance, or for the null model of a
        likelihood-ratio test. An unknown name, or a value outside the parameter's support, raises
        `ModelError`, at the latest when the new model is fitted or sampled.

        Args:
            **values: The value of each parameter to hold, on its own scale. One number stands for
                every entry. A Series, a data frame or a dict is matched with the labels of `over=`.

        Returns:
            The new `Model`. This one is unchanged.

        Raises:
            DataError: If a value is not numbers, or is given by label and lacks a label.
        """
        return with_fixed(self, values)

    @placed
    def simulate(
        self,
        draws: int = 1000,
        *,
        params: Mapping[str, ParameterValue] | None = None,
        seed: int = 0,
    ) -> dict[str, np.ndarray]:
        """Draw from the prior predictive distribution: first the parameters, then the responses.

        The observed responses are not used, and may be None.

        Args:
            draws: How many data sets to draw.
            params: Values at which to hold some parameters, as for `terms`. By default all are
                drawn. A parameter with a flat prior must be given here.
            seed: The same seed gives the same draws.

        Returns:
            A dict with an array of shape `(draws, ...)` for each parameter, derived quantity and
            observed term.

        Raises:
            ModelError: If a parameter that is not in `params` has a flat prior, or one from
                `m.add`; or if a value in `params` is outside its support.
            DataError: If a predictor has missing values.

        Warns:
            InferenceWarning: If a term's distribution is invalid in some draws. Those are NaN.

        Examples:
            >>> @pj.model
            ... def coin(m, heads=None):
            ...     m.observe("heads", pj.Bernoulli(m.param("p", pj.Uniform(0, 1))), heads, shape=5)
            >>> coin().simulate(200)["heads"].shape
            (200, 5)
        """
        return simulate(analyse(self), draws, {} if params is None else params, seed)

    @placed
    def graph(self) -> Graph:
        """The model's directed acyclic graph, read from what its function computes.

        Returns:
            A `Graph` with a node for each statement, and an edge wherever the value of one is used
            by another. `pj.plot.graph` draws it.

        Raises:
            ImportError: If NetworkX is not installed.

        Warns:
            InferenceWarning: If the data go through code that probjax cannot follow, such as
                pandas, so that an edge between two observed terms may be missing.
        """
        return graph_of(analyse(self))

    if not TYPE_CHECKING:  # Or a type checker would let any misspelt name pass.

        def __getattr__(self, name: str) -> NoReturn:
            is_of_a_result = name in ("fit", "params", "predict", "sample", "save", "summary")
            cure = " Fit it first, by pj.sample(model) or pj.fit_mle(model)." * is_of_a_result
            raise AttributeError(f"A Model has no attribute {name!r}.{cure}", name=name, obj=self)


class ModelFunction:
    """What `@pj.model` makes. Call it with data, or use `from_table`, to get a `Model`.

    Attributes:
        function: The undecorated function.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(
                f"pj.model takes a function, not a {type(function).__name__}. For a model written "
                'as "y ~ x", use pj.formula.'
            )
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
        """Give the model its data.

        Numbers become float64, int64 or bool arrays, with NaN where a value is missing. A column
        of text, categories or dates becomes `Groups`, and a data frame of numbers becomes a
        matrix. The data are copied. The function itself does not run until the model is used.

        If the first argument is another model's `m`, the function runs at once as a submodel.

        Args:
            *args: The function's arguments after `m`, by position.
            **data: The same, by name.

        Returns:
            A `Model`. As a submodel, whatever the function returns.

        Raises:
            DataError: If an argument is unknown or is left out, or a column of labels has gaps.
        """
        if args and isinstance(args[0], Recorder):  # A model used as a submodel.
            return self.function(*args, **data)
        if len(self._named) == len(self._signature.parameters):
            for name in data.keys() - self._named.keys():
                raise DataError(f"The model takes no {name!r}. {suggest(name, self._named)}")
        try:
            given = self._signature.bind(*args, **data)
        except TypeError as error:
            cure = " To take them from a table's columns, use .from_table(table)."
            raise DataError(
                f"The data do not match the model's arguments: {error}."
                + (cure if len(args) == 1 and has_columns(args[0]) else "")
            ) from None
        given.apply_defaults()
        data |= {name: given.arguments[name] for name in self._named}
        return Model(self.function, {name: bind(name, value) for name, value in data.items()})

    def __repr__(self) -> str:
        name = getattr(self.function, "__name__", "model")
        return f"<Model function {name}({', '.join(self._signature.parameters)})>"

    def __getattr__(self, name: str) -> NoReturn:
        is_of_a_model = not name.startswith("_") and name in vars(Model)
        cure = f" Call it with its data first, as in model(...).{name}." if is_of_a_model else ""
        raise AttributeError(f"A model function has no attribute {name!r}.{cure}")

    def from_table(self, table: UserArray, /, **overrides: Any) -> Model:
        """Give the model its data, taking each argument from the table's column of the same name.

        Other columns are ignored. An argument that has a default needs no column.

        Args:
            table: A pandas or Polars data frame, or a dict of columns.
            **overrides: Arguments to take from here instead of from the table.

        Returns:
            A `Model`, as if the function had been called with those columns.

        Raises:
            DataError: If the table lacks a column that is needed, or is not a table.

        Examples:
            >>> @pj.model
            ... def fields(m, field, y):
            ...     m.observe("y", pj.Normal(m.param("level", over=field)[field.codes], 1), y)
            >>> table = pd.DataFrame({"field": [7, 9, 7], "y": [4.1, 6.0, 5.2]})
            >>> fields.from_table(table, field=pj.groups(table.field))
            <Model fields(field (3,), y (3,))>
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
    """Turn a Python function into a model function. Use it as a decorator.

    The function declares parameters and likelihood terms with the statements of `m`, such as
    `m.param` and `m.observe`. It must compute with parameters in `jax.numpy`.

    Args:
        function: Takes `m`, a `pj.Recorder`, and then its data, as arguments with names.

    Returns:
        A function that takes the data alone, and gives a `Model`. Its `from_table` method takes the
        data from a table's columns.

    Raises:
        ModelError: If the function has no argument for `m`, or takes `*args` or positional-only
            data.

    Examples:
        >>> @pj.model
        ... def line(m, x, y=None):
        ...     slope = m.param("slope", pj.Normal(0, 10))
        ...     sigma = m.param("sigma", pj.HalfNormal(1))
        ...     m.observe("y", pj.Normal(slope * x, sigma), y)
        >>> line(x=[1, 2, 3], y=[1.1, 1.9, 3.2])  # Ready for pj.sample or pj.fit_mle.
        <Model line(x (3,), y (3,))>
    """
    return ModelFunction(function)


def from_log_density(
    log_density: Callable[..., Any],
    start: Mapping[str, ArrayLike],
    *,
    supports: Mapping[str, Support] | None = None,
    data: Mapping[str, Any] | None = None,
) -> Model:
    """Make a model from a plain function that returns a log density.

    The parameters get flat priors on their supports, and the function's whole result counts as the
    likelihood. The model can be sampled and fitted, but has no responses to predict.

    Args:
        log_density: A JAX function, which is called with the entries of `start` and `data` as
            keywords. It returns one number, or a vector with a log likelihood for each row. LOO
            and the bootstrap need the vector.
        start: A starting value for each parameter, by name. It also gives the parameter's shape.
        supports: The support of each constrained parameter, such as `{"sigma": pj.positive}`. The
            others are on the whole real line.
        data: Any other arguments of the function, by name.

    Returns:
        A `Model` with one likelihood term, called `"log_density"`.

    Raises:
        ModelError: If `start` is not a mapping, `supports` names something that is not in `start`,
            or a name is in both `start` and `data`.

    Examples:
        >>> def log_density(rate, y):
        ...     return jnp.log(rate) - rate * y
        >>> model = pj.from_log_density(
        ...     log_density, {"rate": 1.0}, supports={"rate": pj.positive}, data={"y": [0.5, 1.5]}
        ... )
        >>> print(model.log_density({"rate": 1.0}))
        -2.0
    """
    if not hasattr(start, "items"):
        raise ModelError(
            f"start must be a dict from each parameter's name to its value, not {start!r}. For a "
            'function of one vector x, write {"x": ...}.'
        )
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
