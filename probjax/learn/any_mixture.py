"""EM for a mixture of any family, whose M step is a few steps of Newton's method."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.flatten_util import ravel_pytree

from probjax import distributions as d
from probjax.distributions.family import Family
from probjax.distributions.supports import Support
from probjax.fit.estimate import fit_mle
from probjax.learn import base
from probjax.learn.em import MixtureFit, expect, run_em
from probjax.modeling.analysis import target_of
from probjax.modeling.model import Model, model
from probjax.optimize.compiled import Compiled
from probjax.optimize.levenberg_marquardt import LevenbergMarquardt
from probjax.optimize.newton_loop import newton
from probjax.program.core import Program, trace
from probjax.runtime.arrays import UserArray, as_finite
from probjax.runtime.compiling import call
from probjax.runtime.errors import DataError, list_rows, require_known, suggest
from probjax.runtime.placement import placed

_TOLERANCE = 1e-6  # EM stops when a step gains less log likelihood than this for each row.
_NEWTON_STEPS = 5  # In each M step.
_LEAST_WEIGHT = 1e-12  # So that the final fit starts inside the simplex.


@base.result
class FamilyMixture(MixtureFit):
    """A mixture of any one family of distributions, from `mixture`.

    Attributes:
        X: The training rows, of shape (rows, columns).
        weights: The mixing proportions, of shape (k,).
        log_likelihood: That of the training rows, at the estimates.
        history: The log likelihood after each step of EM.
        problems: Reasons not to trust the estimates.
        family: The name of a built-in family, or else the function that was given.
        params: Each parameter's estimates by name, with an entry for each component. It has
            "weights" too.
        se: The standard errors, in the same form.
    """

    family: Any
    params: dict[str, Any]
    se: dict[str, Any]
    _supports: dict[str, Any]

    @property
    def model(self) -> Model:
        """The mixture as a `Model` with flat priors, which starts at this fit."""
        return _family_model(self.X, self.family, self.params, self._supports)

    def summary(self) -> pd.DataFrame:
        """Each component's weight and parameters.

        Returns:
            A data frame with a row for each component.
        """
        return pd.DataFrame({name: x.tolist() for name, x in self.params.items()})

    def _is_of_counts(self) -> bool:
        return _components(self.family, self.X, self._component_params())[0].support.integer

    def _component_params(self) -> dict[str, np.ndarray]:
        return {name: x for name, x in self.params.items() if name != "weights"}

    @placed
    def _logs(self, X: np.ndarray) -> np.ndarray:
        params = self._component_params()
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


def _declared_range(family: Any, parameter: str) -> Support:
    """That which a built-in family declares. A user's own function has declared none."""
    own = getattr(d, family) if isinstance(family, str) else None
    is_family = isinstance(own, type) and issubclass(own, Family)
    return own._range_of(parameter) if own and is_family else d.real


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
    y: UserArray,
    family: Callable[..., d.Distribution],
    start: Mapping[str, UserArray],
    *,
    supports: Mapping[str, Support] | None = None,
) -> FamilyMixture:
    """Fit a mixture of any one family of distributions by expectation-maximisation (EM).

    There is one start, which you give. After EM, `pj.fit_mle` refines the estimates and finds their
    standard errors.

    Args:
        y: The observations, of shape (rows,), or (rows, columns) for a multivariate family.
        family: A family such as `pj.Poisson`, or any function that gives the components when it is
            called as `family(**start)`. Use a function to hold an argument fixed, as in
            `lambda p: pj.Binomial(10, p)`.
        start: For each parameter to estimate, a list of starting values, one for each component.
        supports: The ranges of those parameters, such as `{"p": pj.unit_interval}`. Those of a
            built-in family are known. Those of your own function are unbounded by default.

    Returns:
        The weights and the parameters, with their standard errors.

    Raises:
        DataError: If `y` holds text or missing values, or a value that no starting component can
            give.
        ValueError: If `start` does not give a value for each component, or `supports` names
            something that is not in it.

    Warns:
        InferenceWarning: For any problem that `pj.fit_mle` finds, such as a weight of 0.

    Examples:
        >>> counts = [0, 1, 1, 2, 28, 30, 32, 30]
        >>> fit = pj.learn.mixture(counts, pj.Poisson, {"rate": [2, 20]})
        >>> fit.params["rate"].round(1)
        array([ 1., 30.])
    """
    X, inputs = base.features(y)
    family = _name(family)
    if isinstance(family, str) and family not in d.__all__:
        raise ValueError(f"family={family!r} is unknown. {suggest(family, d.__all__)}")
    if not isinstance(start, Mapping):
        raise ValueError('start must be a dict by parameter, such as {"rate": [1, 5]}.')
    require_known(supports or {}, start, "supports")
    start = {name: as_finite(value, name).astype(float) for name, value in start.items()}
    bounds = {name: _declared_range(family, name) for name in start} | dict(supports or {})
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

    def expected(X: Any, responsibilities: Any, x: Any) -> Any:
        return -jnp.sum(jnp.where(responsibilities > 0, responsibilities * evaluate(X, x)[1], 0.0))

    program = trace(evaluate, X, x, bound=1)
    densities, responsibilities = expect(weights, call(Program.__call__, program, x)[1])
    if not np.isfinite(densities).all():
        raise DataError(f"No component at the start can give {list_rows(~np.isfinite(densities))}.")
    loss = trace(expected, X, responsibilities, x, bound=2)
    bounded = [np.full(u.size, names[name] != "real") for name, u in unravel(x).items()]
    ends = np.tile(np.concatenate(bounded), (2, 1))

    def maximize(responsibilities: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        function = Compiled(Program(loss.code, loss.constants, [X, responsibilities]), ends)
        x = newton(function, function.at(x), LevenbergMarquardt(), steps=_NEWTON_STEPS).path[-1].x
        return x, call(Program.__call__, program, x)[1]

    with np.errstate(all="ignore"):
        history, weights, x = run_em(maximize, responsibilities, _TOLERANCE, np.asarray(x))
    params = {
        "weights": np.maximum(weights, _LEAST_WEIGHT),
        **call(Program.__call__, program, x)[0],
    }
    fit = fit_mle(_family_model(X, family, params, names))
    return FamilyMixture(
        _inputs=inputs,
        X=X.copy(),
        weights=fit.params["weights"],
        log_likelihood=fit.log_likelihood,
        history=history,
        problems=fit.problems,
        family=family,
        params=fit.params,
        se=fit.se,
        _supports=names,
    )
