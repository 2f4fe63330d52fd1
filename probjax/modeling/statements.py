"""The statements of the model language."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer

from probjax.distributions.base import Distribution
from probjax.distributions.supports import Support, real
from probjax.modeling.declaring import as_over, as_shape, declare_unknown
from probjax.modeling.ledger import Ledger
from probjax.modeling.networks import apply_to_rows, split_weights
from probjax.modeling.placing import read_request
from probjax.modeling.terms import Observation, as_array
from probjax.processes.base import Process
from probjax.runtime.errors import ModelError, ShapeError


class Recorder:
    """The `m` of a model function, whose methods are the model's statements.

    probjax makes one whenever it runs the function, so the class is only for annotations and help.
    Each statement has a name of its own. A function that is handed `m` is a submodel.

    Example:
        >>> @pj.model
        ... def line(m: pj.Recorder, x, y=None):
        ...     slope = m.param("slope", pj.Normal(0, 10))
        ...     m.observe("y", pj.Normal(slope * x, m.param("sigma", pj.positive)), y)
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def param(
        self,
        name: str,
        prior: Distribution | Support = real,
        *,
        shape: int | Sequence[int] | None = None,
        over: Any = None,
        support: Support | None = None,
        start: Any = None,
    ) -> Array:
        """Declare an unknown.

        Args:
            name: What results call it.
            prior: A distribution, whose arguments may be other parameters; or a support, such as
                `pj.positive`, for a flat prior on it. A discrete one needs a finite range, which
                `pj.Truncated` gives a count.
            shape: The value's, event axes included; by default the prior's. With `over`, it is
                the shape of one label's value.
            over: `Groups` or a sequence of labels, which add a leading, labelled axis. A tuple of
                these adds one axis each. In prediction, a new label's value is drawn from `prior`.
            support: `pj.ordered` or `pj.positive_ordered`, to keep the last axis increasing. The
                prior is not renormalised. For bounds, use `pj.Truncated` in the prior.
            start: Where fitting and sampling begin, on the natural scale. A Series or a dict is
                matched with the labels of `over`.

        Returns:
            Its value, a JAX array, of integers if it is discrete. Compute with it in `jax.numpy`.

        Raises:
            ModelError: If the prior is discrete and unbounded, or does not broadcast to the shape.

        Example:
            >>> level = m.param("level", pj.Normal(0, 1), over=field)
            >>> each_row = level[field.codes]
        """
        self._ledger.claim(name)
        return self._ledger.enter_unknown(declare_unknown(name, prior, shape, over, support, start))

    def process(self, name: str, process: Process, *, at: Any, by: Any = None) -> Array:
        """Declare an unknown function of time, place or a predictor.

        It is a parameter of this name, to `integrate=`, `keep=`, `fix` and `simulate`. Results hold
        its values at the distinct fitted points, sorted and labelled; or its coefficients, if it
        has a basis. Prediction draws it at new points given those.

        Args:
            name: What results call it.
            process: `pj.RandomWalk`, `pj.AR`, `pj.Seasonal`, `pj.GP`, `pj.Spline`, `pj.ICAR` or
                `pj.BYM2`, whose arguments may be other parameters.
            at: Each row's point: a number, a date or an area, or for `pj.GP` a row of a matrix.
                They may be in any order, with repeats and gaps. Numbers count in steps of 1, and
                dates in the largest calendar step that all the fitted ones fall on.
            by: A column of labels, each of which gets an independent copy at all the points. A
                scale may then have an entry for each.

        Returns:
            The function's value at each row.

        Raises:
            DataError: If a point is missing, off the process's grid of times, or not on its map.

        Example:
            >>> level = m.process("level", pj.RandomWalk(0.3), at=year, by=firm)
            >>> m.observe("y", pj.Normal(level, 1), y)
        """
        self._ledger.claim(name)
        return self._ledger.enter_process(read_request(name, process, at, by))

    def observe(
        self,
        name: str,
        distribution: Distribution,
        value: Any,
        *,
        where: Any = None,
        weights: Any = None,
        censored: Any = None,
        upper: Any = None,
        missing: str = "raise",
        shape: int | Sequence[int] | None = None,
    ) -> Array:
        """Add a likelihood term, which is kept row by row along the value's first axis.

        Args:
            name: What results call it.
            distribution: That of the value. It must broadcast to the value without enlarging it.
            value: The responses. None lets the model be simulated from, but not fitted.
            where: True or false for each row. The false ones are left out, and their data may be
                missing.
            weights: How many times each row counts.
            censored: True for each row whose real value is above the one given.
            upper: For each row, the real value lies in (value, upper]. Either end may be infinite,
                and equal ends are an exact value.
            missing: "raise", or "impute" to make each missing entry of the value an unknown.
                Results call those `name + "_missing"`, and fits integrate them out.
            shape: What to draw when `value` is None; by default the distribution's shape.

        Returns:
            The value, with any imputed entries filled in, for later terms to use. In simulation and
            prediction it is a draw, unless `predict` is given the value by keyword.

        Raises:
            DataError: If a value is missing and not imputed, or outside the distribution's support,
                or above `upper`.

        Example:
            >>> dose = m.observe("dose", pj.Normal(mean, 1), dose, missing="impute")
            >>> m.observe("y", pj.Poisson(log_rate=slope * dose), y, where=measured)
        """
        self._ledger.claim(name)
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
        return self._ledger.enter_observation(term, value, imputes=missing == "impute")

    def add(self, name: str, log_density: Any, *, prior_of: str | Sequence[str] = ()) -> None:
        """Add any other term to the log density. Nothing can be drawn from it.

        Args:
            name: What results call it.
            log_density: A number or an array, which is summed. Leave a likelihood unsummed, with
                its rows along the first axis, so that LOO and the bootstrap can use them.
            prior_of: The parameters whose prior this is part of, so that `fit_mle` and `fix` drop
                it with their priors. By default the term counts as likelihood.

        Example:
            >>> m.add("walk", pj.Normal(0, 1).log_prob(jnp.diff(level)), prior_of="level")
        """
        self._ledger.claim(name)
        if log_density is None:
            raise ModelError(f"The log density {name!r} is None. Is a `return` missing?")
        owners = (prior_of,) if isinstance(prior_of, str) else tuple(prior_of or ())
        self._ledger.enter_term(name, jnp.asarray(as_array(log_density), float), owners)

    def derive(self, name: str, value: Any, *, over: Any = None) -> Array:
        """Report a quantity beside the parameters, with its draws or its standard error.

        Args:
            name: What results call it.
            value: Any array computed from parameters and data.
            over: The labels of its leading axes, given as for `param`.

        Returns:
            The value, as a JAX array.

        Example:
            >>> m.derive("odds_ratio", jnp.exp(slope))
        """
        self._ledger.claim(name)
        value = jnp.asarray(as_array(value))
        axes = as_over(name, over)
        sizes = tuple(map(len, axes))
        if value.shape[: len(axes)] != sizes:
            counts = " by ".join(map(str, sizes))
            raise ShapeError(f"{name!r} has shape {value.shape}, but over= has {counts} labels.")
        return self._ledger.enter_derived(name, value, axes)

    def network(self, name: str, network: Any, prior: Distribution | Support) -> Any:
        """Declare a network's weights as one vector parameter, which starts at their values.

        Args:
            name: What results call the vector.
            network: A callable pytree, such as `pj.nn.mlp(...)` or an Equinox module.
            prior: Of each weight, as for `param`.

        Returns:
            The function from a batch of rows to the network's outputs for them.

        Example:
            >>> mean = m.network("weights", pj.nn.mlp(2, [8], 1), pj.Normal(0, 1))(X)[:, 0]
        """
        arrays, rebuild = split_weights(network)
        join = jnp if any(isinstance(array, Tracer) for array in arrays) else np
        start = join.concatenate([join.asarray(array, float).ravel() for array in arrays])
        weights = self.param(name, prior, shape=start.shape, start=start)
        pieces = jnp.split(weights, np.cumsum([array.size for array in arrays])[:-1])
        loaded = rebuild([p.reshape(a.shape) for p, a in zip(pieces, arrays, strict=True)])
        return lambda x: apply_to_rows(loaded, jnp.asarray(as_array(x)))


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
