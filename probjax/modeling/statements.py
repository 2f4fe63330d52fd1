"""The statements of the model language."""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer
from numpy.typing import ArrayLike

from probjax.distributions.base import Distribution
from probjax.distributions.supports import Support, real
from probjax.modeling.data import as_array
from probjax.modeling.declaring import Labelling, as_over, as_shape, declare_unknown
from probjax.modeling.labels import ParameterValue
from probjax.modeling.networks import Network, apply_to_rows, split_weights
from probjax.modeling.placing import read_request
from probjax.modeling.statement_log import StatementLog
from probjax.modeling.terms import Observation
from probjax.processes.base import Process
from probjax.runtime.arrays import UserArray
from probjax.runtime.errors import ModelError, ShapeError


class Recorder:
    """The `m` of a model function, whose methods are the statements of the model language.

    probjax makes one whenever it runs the function, so you need the class only for annotations and
    help. Each statement takes a name, which no other statement of the model may have. Any function
    that is handed `m` can add statements, and so serves as a submodel.

    The function first runs when the model is used, not when it is given its data. So that is when
    a statement's errors are raised.

    Examples:
        >>> @pj.model
        ... def line(m: pj.Recorder, x, y=None):
        ...     slope = m.param("slope", pj.Normal(0, 10))
        ...     m.observe("y", pj.Normal(slope * x, m.param("sigma", pj.HalfNormal(1))), y)
        >>> line(x=[1, 2, 3], y=[1.1, 1.9, 3.2]).graph().factorization()
        'p(slope) p(sigma) p(y | slope, sigma)'
    """

    def __init__(self, _log: StatementLog) -> None:
        self._log = _log

    def param(
        self,
        name: str,
        prior: Distribution | Support = real,
        *,
        shape: int | Sequence[int] | None = None,
        over: Labelling | None = None,
        support: Support | None = None,
        start: ParameterValue | None = None,
    ) -> Array:
        """Declare a parameter, and return its value.

        Args:
            name: What results call it.
            prior: A distribution, whose arguments may be other parameters. Or a support, such as
                `pj.positive`, for a flat prior on that set; the default is flat on the real line.
                A discrete prior needs a finite range, which `pj.Truncated` gives a count.
            shape: The shape of the whole value, such as 3 for three coefficients or for one
                simplex of three. By default it is the prior's. With `over`, it is the shape of
                one label's value.
            over: `Groups` or a sequence of labels. The parameter gets a first axis with an entry
                for each label. A tuple of these adds one axis each. In prediction, the value for
                a new label is drawn from `prior`.
            support: `pj.ordered` or `pj.positive_ordered`, to keep the last axis increasing. The
                prior is not renormalised. For bounds, use `pj.Truncated` in the prior.
            start: Where fitting and sampling begin, on the parameter's own scale. A Series or a
                dict is matched with the labels of `over`. By default a start is searched for.

        Returns:
            A JAX array of shape `(*labels, *shape)`, to compute with in `jax.numpy`. It holds
            floats, or integers if the prior is discrete.

        Raises:
            ModelError: If the name is taken, the prior is discrete and unbounded, the prior does
                not broadcast to the shape, or `over` repeats a label.

        Examples:
            >>> @pj.model
            ... def fields(m, field, y=None):
            ...     level = m.param("level", pj.Normal(0, 1), over=field)
            ...     m.observe("y", pj.Normal(level[field.codes], 1), y)
            >>> draws = fields(["north", "south", "north"]).simulate(10)
            >>> draws["level"].shape, draws["y"].shape  # Two fields, and three rows.
            ((10, 2), (10, 3))
        """
        self._log.claim(name)
        return self._log.enter_unknown(declare_unknown(name, prior, shape, over, support, start))

    def process(self, name: str, process: Process, *, at: UserArray, by: UserArray = None) -> Array:
        """Declare an unknown function of time, place or a predictor, and return it at each row.

        The process is a parameter, so `integrate=`, `keep=`, `fix` and `simulate` take its name.
        Results hold its values at the distinct fitted points, sorted and labelled. For a spline,
        or a Gaussian process with a basis, they hold its coefficients instead. Prediction draws
        it at new points, given those.

        Args:
            name: What results call it.
            process: `pj.RandomWalk`, `pj.AR`, `pj.Seasonal`, `pj.GP`, `pj.Spline`, `pj.ICAR` or
                `pj.BYM2`. Its arguments may be other parameters.
            at: Each row's point, of shape `(row,)`: a number, a date or an area's label. `pj.GP`
                also takes a matrix `(row, coordinate)`. Points may come in any order, with
                repeats and gaps. For numbers the unit of time is 1. For dates it is the largest
                calendar step that all the fitted ones fall on.
            by: A label for each row. Each label gets an independent copy of the process, at all
                the points, and a scale may then have an entry for each. By default there is one.

        Returns:
            A JAX array of shape `(row,)`.

        Raises:
            DataError: If a point is missing, is off the process's grid of times, or is not an
                area of its adjacency.
            ModelError: If `at` depends on a parameter, or an argument of the process is invalid.

        Examples:
            >>> @pj.model
            ... def trend(m, year, y=None):
            ...     level = m.process("level", pj.RandomWalk(0.3, initial=pj.Normal(0, 1)), at=year)
            ...     m.observe("y", pj.Normal(level, 1), y)
            >>> draws = trend([2020, 2020, 2021, 2024]).simulate(10)
            >>> draws["level"].shape, draws["y"].shape  # Three distinct years, and four rows.
            ((10, 3), (10, 4))
        """
        self._log.claim(name)
        return self._log.enter_process(read_request(name, process, at, by))

    def observe(
        self,
        name: str,
        distribution: Distribution,
        value: ArrayLike | None,
        *,
        where: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        censored: ArrayLike | None = None,
        upper: ArrayLike | None = None,
        missing: str = "raise",
        shape: int | Sequence[int] | None = None,
    ) -> Array:
        """Add a likelihood term: the data `value` come from `distribution`.

        The first axis of the value is its rows. The log likelihood is kept row by row, for LOO,
        the bootstrap and sandwich errors.

        Args:
            name: What results and predictions call the term.
            distribution: That of the value. It must broadcast to the value without enlarging it.
            value: The responses, of shape `(row, ...)`. With None, the model can be simulated
                from, but not fitted.
            where: True or false for each row. The false rows are left out, and their data may be
                missing. By default all rows count.
            weights: How many times each row counts: a frequency weight of 0 or more. None of them
                may be missing, even in a row that `where` leaves out.
            censored: True for each right-censored row, whose real value is above the one given.
            upper: An upper end for each row: the real value lies in `(value, upper]`. Either end
                may be infinite, and equal ends mean an exact value. It excludes `censored`.
            missing: With `"raise"`, a missing value is an error. With `"impute"`, the missing
                entries become a parameter called `name + "_missing"`, which fits integrate out.
            shape: The shape to draw when `value` is None. By default it is the distribution's.

        Returns:
            The value as an array, with any imputed entries filled in, for later terms to use. In
            simulation and prediction it is a draw, unless `predict` is given the value by keyword.

        Raises:
            DataError: If a value is missing and not imputed, is outside the distribution's
                support, or is above `upper`; or if a weight is negative.
            ModelError: If the shapes disagree, or this family's values cannot be imputed.

        Examples:
            Two failures, and one unit that was still working at time 4:

            >>> @pj.model
            ... def lifetimes(m, time, working):
            ...     life = pj.Exponential(m.param("rate", pj.positive))
            ...     m.observe("time", life, time, censored=working)
            >>> model = lifetimes(time=[1.0, 3.0, 4.0], working=[False, False, True])
            >>> print(f"{model.log_density({'rate': 0.5}):.3f}")  # 2 log(0.5) - 0.5 * 8
            -5.386
        """
        self._log.claim(name)
        if not isinstance(distribution, Distribution):
            raise ModelError(
                f"m.observe({name!r}, ...) needs a probjax distribution, such as pj.Normal(0, 1), "
                f"and then the value; it got {type(distribution).__name__}."
            )
        shape = None if shape is None else as_shape(name, shape)
        if not isinstance(missing, str) or missing not in ("raise", "impute"):
            raise ModelError(
                f'missing= of {name!r} must be "raise" or "impute", not {missing!r}. To leave rows '
                "out, use where=."
            )
        if upper is not None:
            _require_intervals_possible(name, distribution, censored)
        term = Observation(name, distribution, value, where, weights, censored, upper, shape=shape)
        return self._log.enter_observation(term, value, imputes=missing == "impute")

    def add(self, name: str, log_density: ArrayLike, *, prior_of: str | Sequence[str] = ()) -> None:
        """Add any other term to the log density, as Stan's `target +=` does.

        The term has no distribution, so simulation and prediction cannot draw from it.

        Args:
            name: What results call the term.
            log_density: A number, or an array, which is summed. Leave a likelihood unsummed, with
                its rows along the first axis, so that LOO and the bootstrap can use them.
            prior_of: The names of the parameters whose prior this term is part of. `fit_mle` and
                `fix` then drop it with their priors. By default the term counts as likelihood.

        Raises:
            ModelError: If `log_density` is None or a distribution, or `prior_of` names something
                that is not a parameter.

        Examples:
            >>> @pj.model
            ... def smooth(m):
            ...     level = m.param("level", shape=3)
            ...     m.add("penalty", -jnp.diff(level) ** 2, prior_of="level")
            >>> print(smooth().terms({"level": [0, 1, 3]})["penalty"])
            -5.0
        """
        self._log.claim(name)
        if log_density is None:
            raise ModelError(f"The log density {name!r} is None. Is a `return` missing?")
        owners = (prior_of,) if isinstance(prior_of, str) else tuple(prior_of or ())
        self._log.enter_term(name, jnp.asarray(as_array(log_density, name), float), owners)

    def derive(self, name: str, value: ArrayLike, *, over: Labelling | None = None) -> Array:
        """Report a function of the parameters beside them, and return its value.

        A posterior has its draws, a fit has its estimate and delta-method standard error, and
        `predict` computes it for new data. It adds nothing to the log density.

        Args:
            name: What results call it.
            value: Any number or array that is computed from parameters and data.
            over: The labels of its first axes, given as for `param`. By default its entries are
                numbered from 0.

        Returns:
            The value, as a JAX array.

        Raises:
            ModelError: If `over` has another number of labels than the value has entries.

        Examples:
            >>> @pj.model
            ... def odds(m):
            ...     m.derive("odds_ratio", jnp.exp(m.param("slope", pj.Normal(0, 1))))
            >>> odds().simulate(1, params={"slope": 0.0})["odds_ratio"]
            array([1.])
        """
        self._log.claim(name)
        value = jnp.asarray(as_array(value, name))
        axes = as_over(name, over)
        sizes = tuple(map(len, axes))
        if value.shape[: len(axes)] != sizes:
            counts = " by ".join(map(str, sizes))
            raise ShapeError(f"{name!r} has shape {value.shape}, but over= has {counts} labels.")
        return self._log.enter_derived(name, value, axes)

    def network(
        self, name: str, network: Network, prior: Distribution | Support
    ) -> Callable[[ArrayLike], Array]:
        """Declare a neural network's weights as one vector parameter, and return the network.

        Fitting and sampling start at the weights that the network has.

        Args:
            name: What results call the vector of weights.
            network: A callable pytree, such as `pj.nn.mlp(...)` or an Equinox module. It may be
                written for a batch of rows, or for one row.
            prior: The prior of each weight, as for `param`.

        Returns:
            A function from inputs of shape `(row, ...)` to outputs of shape `(row, output)`.

        Raises:
            ModelError: If `network` is not callable or has no weights.

        Examples:
            >>> @pj.model
            ... def curve(m, X, y=None):
            ...     f = m.network("weights", pj.nn.mlp(2, [4], 1), pj.Normal(0, 1))
            ...     m.observe("y", pj.Normal(f(X)[:, 0], 0.1), y)
            >>> curve(np.ones((5, 2))).graph().plates  # 17 weights, and 5 rows.
            {'weights': '17', 'y': '5'}
        """
        arrays, rebuild = split_weights(network)
        join = jnp if any(isinstance(array, Tracer) for array in arrays) else np
        start = join.concatenate([join.asarray(array, float).ravel() for array in arrays])
        weights = self.param(name, prior, shape=start.shape, start=start)
        pieces = jnp.split(weights, np.cumsum([array.size for array in arrays])[:-1])
        loaded = rebuild([p.reshape(a.shape) for p, a in zip(pieces, arrays, strict=True)])
        return lambda x: apply_to_rows(loaded, jnp.asarray(as_array(x, name)))


def _require_intervals_possible(name: str, distribution: Distribution, censored: object) -> None:
    if censored is not None:
        raise ModelError(
            f"{name!r} has both censored= and upper=. Give upper= alone: it is infinite in a row "
            "whose real value is above the one given, and equal to the value in an exact row."
        )
    if distribution.support.event_ndim:
        raise ModelError(
            f"upper= of {name!r} needs a distribution of single numbers, but each value of this "
            f"{type(distribution).__name__} is {distribution.support.description}."
        )
