"""EM for a mixture of any family, whose M step is a few steps of Newton's method."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.flatten_util import ravel_pytree

from probjax import distributions as d
from probjax.fit.estimate import fit_mle
from probjax.learn import base
from probjax.learn.mixtures import MixtureFit, expect, run_em
from probjax.modeling.analysis import target_of
from probjax.modeling.model import Model, model
from probjax.optimize.compiled import Compiled
from probjax.optimize.levenberg_marquardt import LevenbergMarquardt
from probjax.optimize.newton_loop import newton
from probjax.program.core import Program, trace
from probjax.runtime.arrays import as_finite
from probjax.runtime.compiling import call
from probjax.runtime.errors import DataError, list_rows
from probjax.runtime.placement import placed

_POSITIVE = ("scale", "rate", "alpha", "beta", "df", "mean", "concentration")
_SUPPORTS = dict.fromkeys(_POSITIVE, d.positive) | {"p": d.unit_interval}


@base.result
class FamilyMixture(MixtureFit):
    """`params` and `se` hold "weights" too. `family` is a built-in's name, or the user's own."""

    family: Any
    params: dict[str, Any]
    se: dict[str, Any]
    _supports: dict[str, Any]

    @property
    def model(self) -> Model:
        """The mixture as a `Model` with flat priors, which starts at this fit."""
        return _family_model(self.X, self.family, self.params, self._supports)

    def summary(self) -> pd.DataFrame:
        """Each component's weight and parameters."""
        return pd.DataFrame({name: x.tolist() for name, x in self.params.items()})

    @placed
    def _logs(self, X: np.ndarray) -> np.ndarray:
        params = {name: x for name, x in self.params.items() if name != "weights"}
        return call(
            Program.__call__, trace(functools.partial(_logs, self.family), X, params), X, params
        )


def _components(family: Any, X: Any, params: Mapping[str, Any]) -> tuple[Any, Any]:
    """The components, and the rows in the shape that they take."""
    components = (getattr(d, family) if isinstance(family, str) else family)(**params)
    if not components.support.event_ndim and X.shape[1] > 1:
        raise DataError(f"The family is of single numbers, but y has {X.shape[1]} columns.")
    return components, X if components.support.event_ndim else X[:, 0]


def _logs(family: Any, X: Any, params: Mapping[str, Any]) -> Any:
    components, y = _components(family, X, params)
    return components.log_prob(y[:, None]).T


def _support(name: Any) -> Any:
    return getattr(d, name) if isinstance(name, str) else name


def _name(thing: Any) -> Any:
    """What the library calls this family or support, if it is one of its own, for saving."""
    return next((name for name in d.__all__ if getattr(d, name) is thing), thing)


@model
def _family_model(m: Any, X: Any, family: Any, start: Any, supports: Any) -> None:
    params = {
        name: m.param(name, _support(supports[name]), shape=x.shape, start=x)
        for name, x in start.items()
    }
    weights = params.pop("weights")
    components, y = _components(family, X, params)
    m.observe("y", d.Mixture(weights, components), y)


@placed
def mixture(
    y: Any,
    family: Callable[..., Any],
    start: Mapping[str, Any],
    *,
    supports: Mapping[str, Any] | None = None,
) -> FamilyMixture:
    """EM for any family: `mixture(y, pj.Poisson, {"rate": [1, 5]})` has two components.

    `pj.fit_mle` ends the climb, and gives the errors.

    Args:
        y: The observations.
        family: `family(**start)` makes the components.
        start: For each parameter, a value for each component.
        supports: The bounds of the parameters of a function of your own.

    Returns:
        The fitted weights and parameters, with their standard errors.
    """
    (X, inputs), family = base.features(y), _name(family)
    start = {name: as_finite(value, name).astype(float) for name, value in start.items()}
    known = (_SUPPORTS if isinstance(family, str) else {}) | dict(supports or {})
    bounds = {name: known.get(name, d.real) for name in start}
    batch = _components(family, X, start)[0].batch_shape
    if len(batch) != 1:
        raise ValueError("start needs a list for each parameter, with a value for each component.")
    k = base.require_k(batch[0], len(X))
    names = {name: _name(support) for name, support in (bounds | {"weights": d.simplex}).items()}
    weights = np.full(k, 1 / k)
    target_of(_family_model(X, family, start | {"weights": weights}, names))  # Checks the data.
    x, unravel = ravel_pytree({name: bounds[name].unconstrain(start[name]) for name in start})

    def evaluate(X: Any, x: Any) -> tuple[Any, Any]:
        params = {name: bounds[name].constrain(u) for name, u in unravel(x).items()}
        return params, _logs(family, X, params)

    def expected(X: Any, shares: Any, x: Any) -> Any:
        return -jnp.sum(jnp.where(shares > 0, shares * evaluate(X, x)[1], 0.0))

    program = trace(evaluate, X, x, bound=1)
    densities, shares = expect(weights, call(Program.__call__, program, x)[1])
    if not np.isfinite(densities).all():
        raise DataError(f"No component at the start can give {list_rows(~np.isfinite(densities))}.")
    loss = trace(expected, X, shares, x, bound=2)
    bounded = [np.full(u.size, names[name] != "real") for name, u in unravel(x).items()]
    ends = np.tile(np.concatenate(bounded), (2, 1))

    def maximize(shares: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        function = Compiled(Program(loss.code, loss.constants, [X, shares]), ends)
        x = newton(function, function.at(x), LevenbergMarquardt(), steps=5).path[-1].x
        return x, call(Program.__call__, program, x)[1]

    with np.errstate(all="ignore"):
        history, weights, x = run_em(maximize, shares, 1e-6, np.asarray(x))
    params = {"weights": np.maximum(weights, 1e-12), **call(Program.__call__, program, x)[0]}
    fit = fit_mle(_family_model(X, family, params, names))
    found = (fit.params["weights"], fit.log_likelihood, history, fit.problems)
    return FamilyMixture(inputs, X.copy(), *found, family, fit.params, fit.se, names)
