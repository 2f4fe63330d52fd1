"""From a solution in unconstrained coordinates to estimates, errors and problems by name."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from probjax.distributions import supports
from probjax.fit.objective import Objective
from probjax.modeling.encoded import Encoded
from probjax.modeling.layout import Quantity, scalar_names, scalar_owners
from probjax.modeling.record import ModelRecord
from probjax.modeling.target import Target
from probjax.optimize.findings import Solution
from probjax.optimize.messages import describe_findings, moved_scalars
from probjax.program.core import Program
from probjax.runtime.problems import Problem

# An estimate on a boundary is set to a limit that is within both of these.
_NEAR_SHARE = 1e-3  # Of its range.
_NEAR_SLOPES = 10  # Times its slope in the coordinates, which near a limit is its distance from it.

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

_Masks = dict[str, np.ndarray]  # For each kind of finding, the reported scalars that it touches.


class Report(NamedTuple):
    """Every reported scalar's estimate and error, and the free parameters' covariance."""

    estimates: np.ndarray
    se: np.ndarray
    covariance: np.ndarray | None
    problems: tuple[Problem, ...]


def report(
    objective: Objective,
    solution: Solution,
    bounds: np.ndarray,
    priors: bool,
    unknown: np.ndarray | bool,
) -> Report:
    """Carry the solution to the scale of the model, with errors by the delta method.

    Args:
        objective: What was minimised.
        solution: Its minimum. A scalar that depends on one of its findings gets no error.
        bounds: From `constant_bounds`.
        priors: Whether the fit kept the priors, for the wording of the advice.
        unknown: Further reported scalars that get no error.
    """
    x = solution.point.x
    estimates = np.array(objective.report(x), float)
    owners = scalar_owners(objective.target.layout.quantities)
    free = np.isin(owners, objective.layout.names)
    if solution.root is None:
        blamed = np.isin(owners, objective.layout.owners(f.coordinate for f in solution.findings))
        problems = _problems(objective, dict.fromkeys(solution.kinds, blamed), priors)
        return Report(estimates, np.full(len(owners), np.nan), None, problems)

    jacobian = objective.jacobian(x)
    root = jacobian @ solution.root
    se = np.sqrt(np.einsum("ij,ij->i", root, root) + objective.conditional_variance(x))
    masks = _touched(objective, solution, jacobian, np.nan_to_num(se))
    for mask in (*masks.values(), np.broadcast_to(unknown | solution.failed, len(se))):
        se[mask] = np.nan
    covariance = root[free] @ root[free].T
    covariance[np.isnan(se[free])] = np.nan
    covariance[:, np.isnan(se[free])] = np.nan
    if "boundary" in masks:
        estimates = _at_limits(estimates, bounds, jacobian, masks["boundary"] & free)
    named = {kind: mask & free for kind, mask in masks.items()}
    return Report(estimates, se, covariance, _problems(objective, named, priors))


def constant_bounds(target: Target, model: ModelRecord) -> np.ndarray:
    """The least and the greatest value (two rows) of each reported scalar, where constant."""
    priors = target.program.outputs.priors
    declared = model.function.outline.bounds if isinstance(model.function, Encoded) else {}
    blocks = []
    for quantity in target.layout.quantities:
        support = priors[quantity.name].support if quantity.name in priors else None
        limits = declared.get(quantity.name) or _limits(target.program, support)
        blocks.append([np.broadcast_to(limit, quantity.shape).ravel() for limit in limits])
    return np.concatenate(blocks, axis=1, dtype=float)


def by_name(quantities: Iterable[Quantity], flat: np.ndarray) -> dict[str, np.ndarray]:
    """Split the last axis of `flat` among the quantities. The pieces are read-only."""
    flat = np.array(flat)
    flat.flags.writeable = False
    pieces = {}
    first = 0
    for quantity in quantities:
        piece = flat[..., first : first + quantity.size]
        pieces[quantity.name] = piece.reshape(flat.shape[:-1] + quantity.shape)[()]
        first += quantity.size
    return pieces


def joined(quantities: Iterable[Quantity], values: Mapping[str, np.ndarray]) -> np.ndarray:
    """One value of each quantity, flat and joined."""
    return np.concatenate([np.ravel(values[quantity.name]) for quantity in quantities])


def _touched(
    objective: Objective, solution: Solution, jacobian: np.ndarray, se: np.ndarray
) -> _Masks:
    """The scalars that each kind of finding affects: at least one of each parameter concerned."""
    owners = scalar_owners(objective.target.layout.quantities)
    masks = moved_scalars(solution, jacobian, se)
    for kind, mask in masks.items():
        held = [finding.coordinate for finding in solution.findings if finding.kind == kind]
        for name in objective.layout.owners(held):
            own = owners == name
            if not mask[own].any():  # As when two entries of an ordered vector meet.
                dependent = own & jacobian[:, held].any(axis=1)
                mask |= dependent if dependent.any() else own
    return masks


def _at_limits(
    estimates: np.ndarray, limits: np.ndarray, jacobian: np.ndarray, chosen: np.ndarray
) -> np.ndarray:
    """The `chosen` estimates moved onto a limit that they have all but reached."""
    by_range = _NEAR_SHARE * (limits[1] - limits[0])
    by_slope = _NEAR_SLOPES * np.abs(jacobian).sum(axis=1)
    for limit in limits:
        near = np.abs(estimates - limit) < np.minimum(by_range, by_slope)
        estimates = np.where(chosen & near, limit, estimates)
    return estimates


def _problems(objective: Objective, masks: _Masks, priors: bool) -> tuple[Problem, ...]:
    if not masks:
        return ()
    quantities = objective.target.layout.quantities
    owners = scalar_owners(quantities)
    advice = dict(_ADVICE)
    for kind in masks.keys() & {"unbounded", "unidentified"}:
        if effects := _effects_of(objective, set(owners[masks[kind]])):
            cause = "has no useful joint mode" if priors else "loses its priors in fit_mle"
            advice[kind] = f"A hierarchy {cause}: integrate its effects out, integrate={effects}."
    return describe_findings(masks, owners.tolist(), scalar_names(quantities), advice)


def _effects_of(objective: Objective, names: set[str]) -> list[str]:
    """The free parameters whose priors depend on any of these."""
    program = objective.target.program
    free = objective.layout.names
    sources = program.sources({program.outputs.values[name]: name for name in free})
    return [
        name
        for name, slot in program.outputs.log_priors.items()
        if name in free and (sources[slot] - {name}) & names
    ]


def _limits(
    program: Program, support: supports.Support | None
) -> tuple[float | np.ndarray, float | np.ndarray]:
    def constant(slot: object, otherwise: float) -> float | np.ndarray:
        is_constant = slot is not None and slot not in program.varying
        return program.evaluate(slot) if is_constant else otherwise

    if isinstance(support, supports.Interval):
        return constant(support.low, -np.inf), constant(support.high, np.inf)
    if isinstance(support, supports.Ordered | supports.OrderedWithin):
        [of_entries] = vars(support).values()
        return _limits(program, of_entries)
    if isinstance(support, supports.Simplex):
        return 0.0, 1.0
    if isinstance(support, supports.CorrelationCholesky):
        return -1.0, 1.0
    return -np.inf, np.inf
