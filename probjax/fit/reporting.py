"""From a solution in unconstrained coordinates to estimates, errors and problems by name."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from probjax.distributions import supports
from probjax.fit.objective import Objective
from probjax.modeling.layout import Quantity, scalar_names, scalar_owners
from probjax.modeling.target import Target
from probjax.optimize.search import Solution
from probjax.optimize.verdict import put_into_words, spoiled
from probjax.runtime.problems import Problem

_ADVICE = {
    "boundary": 'For an interval use method="profile".',
    "kink": 'Use pj.bootstrap, or information="expected".',
    "unidentified": "With Model.fix, or a prior and fit_map, the fit is unique.",
    "runaway": (
        "A predictor may separate the outcomes, a group may have no events, or a simpler model may "
        'be the limit. Use a prior and fit_map, or method="profile" for a one-sided interval.'
    ),
    "unbounded": "A scale can collapse onto data that the model fits exactly; a prior prevents it.",
}


class Report(NamedTuple):
    """Every reported scalar's estimate and error, and the free parameters' covariance."""

    estimates: np.ndarray
    se: np.ndarray
    covariance: np.ndarray | None
    problems: tuple[Problem, ...]


def report(objective: Objective, solution: Solution, priors: bool) -> Report:
    """Apply the delta method, and blank the errors of whatever the findings touch."""
    x, layout = solution.point.x, objective.target.layout
    estimates = np.array(objective.report(x), float)
    owners = scalar_owners(layout.quantities)
    free, se = np.isin(owners, objective.layout.names), np.full(len(estimates), np.nan)
    covariance, masks = None, {kind: np.zeros(len(se), bool) for kind in sorted(solution.kinds)}
    if solution.root is not None:
        jacobian = objective.jacobian(x)
        spread = jacobian @ solution.root
        se = np.sqrt(np.einsum("ij,ij->i", spread, spread) + objective.conditional_variance(x))
        masks = spoiled(solution, jacobian, np.nan_to_num(se))
        covariance = spread[free] @ spread[free].T
    for kind, mask in masks.items():
        held = [finding.coordinate for finding in solution.findings if finding.kind == kind]
        for name in objective.layout.owners(held):
            own = owners == name
            if not mask[own].any():  # As when two entries of an ordered vector meet.
                touched = own & (covariance is not None and jacobian[:, held].any(axis=1))
                mask |= touched if touched.any() else own
        se[mask | (kind in ("unbounded", "not_converged"))] = np.nan
    if covariance is not None:
        covariance[np.isnan(se[free])] = covariance[:, np.isnan(se[free])] = np.nan
    if "boundary" in masks:
        limits = bounds(objective.target)
        width = np.minimum(limits[1] - limits[0], 1e4 * np.abs(jacobian).sum(axis=1))
        for limit in limits:  # What is within a few e-folds' moves of a limit is at that limit.
            near = np.abs(estimates - limit) < 1e-3 * width
            estimates = np.where(masks["boundary"] & free & near, limit, estimates)
    if not masks:
        return Report(estimates, se, covariance, ())
    named = {kind: mask & free for kind, mask in masks.items()}
    advice = _ADVICE | _hierarchy_advice(
        objective, {k: owners[m] for k, m in named.items()}, priors
    )
    problems = put_into_words(named, owners.tolist(), scalar_names(layout.quantities), advice)
    return Report(estimates, se, covariance, problems)


def _hierarchy_advice(objective: Objective, names: dict[str, Any], priors: bool) -> dict[str, str]:
    """Where the parameters at fault shape other parameters' priors, those should be integrated."""
    program, advice = objective.target.program, {}
    sources = program.sources(
        {program.outputs.values[name]: name for name in objective.layout.names}
    )
    for kind in names.keys() & {"unbounded", "unidentified"}:
        effects = [
            name
            for name, slot in program.outputs.log_priors.items()
            if name in objective.layout.names and (sources[slot] - {name}) & set(names[kind])
        ]
        if effects:
            cause = "has no useful joint mode" if priors else "loses its priors in fit_mle"
            advice[kind] = f"A hierarchy {cause}: integrate its effects out, integrate={effects}."
    return advice


def bounds(target: Target) -> np.ndarray:
    """The least and the greatest value of each reported scalar, where those are constants."""
    program = target.program

    def limits(support: Any) -> tuple[Any, ...]:
        if isinstance(support, supports.Interval):
            pairs = ((support.low, -np.inf), (support.high, np.inf))
            return tuple(
                far if slot is None or slot in program.varying else program.evaluate(slot)
                for slot, far in pairs
            )
        if isinstance(support, supports.Ordered | supports.OrderedWithin):
            return limits(*vars(support).values())
        known = {supports.Simplex: (0.0, 1.0), supports.CorrelationCholesky: (-1.0, 1.0)}
        return known.get(type(support), (-np.inf, np.inf))

    blocks = [
        [np.broadcast_to(limit, q.shape).ravel() for limit in limits(support)]
        for q in target.layout.quantities
        for support in [getattr(program.outputs.priors.get(q.name), "support", None)]
    ]
    return np.concatenate(blocks, axis=1, dtype=float)


def by_name(quantities: Iterable[Quantity], flat: np.ndarray) -> dict[str, Any]:
    """Split the last axis of `flat` among the quantities. The pieces are read-only."""
    flat, pieces, end = np.array(flat), {}, 0
    flat.flags.writeable = False
    for quantity in quantities:
        piece, end = flat[..., end : end + quantity.size], end + quantity.size
        pieces[quantity.name] = piece.reshape(flat.shape[:-1] + quantity.shape)[()]
    return pieces


def joined(quantities: Iterable[Quantity], values: Mapping[str, Any]) -> np.ndarray:
    """One value of each quantity, flat and joined."""
    return np.concatenate([np.ravel(values[quantity.name]) for quantity in quantities])


def link(value: Any, low: Any, high: Any) -> Any:
    """A value on the scale (plain, log or logit) on which its bounds are at infinity."""
    with np.errstate(all="ignore"):
        above = np.where(np.isfinite(low), np.log(value - low), 0.0)
        below = np.where(np.isfinite(high), np.log(high - value), 0.0)
        return np.where(np.isfinite(low) | np.isfinite(high), above - below, value)


def link_slope(value: Any, low: Any, high: Any) -> Any:
    """The derivative of `link`."""
    with np.errstate(all="ignore"):
        slope = 1 / (value - low) + 1 / (high - value)
        return np.where(np.isfinite(low) | np.isfinite(high), slope, 1.0)


def unlink(u: Any, low: Any, high: Any) -> Any:
    """The inverse of `link`."""
    with np.errstate(all="ignore"):
        both = low + (high - low) / (1 + np.exp(-u))
        if_low = np.where(np.isfinite(high), both, low + np.exp(u))
        return np.where(np.isfinite(low), if_low, np.where(np.isfinite(high), high - np.exp(-u), u))
