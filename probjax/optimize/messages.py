"""Turn findings about coordinates into problems that name the user's own quantities."""

from collections.abc import Mapping, Sequence

import numpy as np

from probjax.optimize.findings import Solution
from probjax.runtime.errors import list_some
from probjax.runtime.problems import Problem

_LEAST_SHIFT = 1e-3  # In standard errors. A quantity that a finding moves by less is unaffected.
_CANCELLATION = 1e-9  # What is left of terms that cancel, as in an estimable contrast.

_MESSAGES = {
    "boundary": (
        "The estimate of {} is on the edge of its range, where a standard error means nothing. "
        "The other errors take it as known."
    ),
    "wall": (
        "The estimate of {} is at the last point where the objective is finite, so a standard "
        "error means nothing. The other errors take it as known."
    ),
    "kink": (
        "The objective has a corner in {} at the estimate, or is otherwise far from a parabola, "
        "so its Hessian gives no standard error. The other errors take it as known."
    ),
    "unidentified": (
        "Other values of {} do exactly as well, so the values given are arbitrary. Remove a "
        "redundant term or column, or fix one of them."
    ),
    "runaway": (
        "There is no finite estimate of {}: the objective keeps improving, ever more slowly, "
        "towards infinity. The values given are only where the search stopped."
    ),
    "unbounded": (
        "The objective improves without limit as {} goes on, so it has no optimum. The values "
        "given are only where the search stopped."
    ),
    "not_converged": (
        "The search stopped short of an optimum in {}. Try another start, or several with "
        "starts=. Look for a jump or noise in the objective, or for a constraint that is written "
        "as an infinite value and could be a bound."
    ),
}


def moved_scalars(
    solution: Solution, jacobian: np.ndarray, se: np.ndarray
) -> dict[str, np.ndarray]:
    """For each kind of finding, which reported scalars it moves by a part of their errors."""
    masks: dict[str, np.ndarray] = {}
    for kind, _, direction in solution.findings:
        shift = np.abs(np.nan_to_num(jacobian @ direction, nan=np.inf))
        terms = np.nan_to_num(np.abs(jacobian) @ np.abs(direction))
        moved = shift > _LEAST_SHIFT * se + _CANCELLATION * terms
        masks[kind] = masks.get(kind, False) | moved
    return masks


def describe_findings(
    masks: Mapping[str, np.ndarray],
    owners: Sequence[str],
    scalars: Sequence[str],
    advice: Mapping[str, str] | None = None,
) -> tuple[Problem, ...]:
    """A problem for each kind. Scalar `i` is called `scalars[i]` and is part of `owners[i]`."""
    problems = []
    for kind, mask in masks.items():
        places = np.flatnonzero(mask).tolist()
        message = _MESSAGES[kind].format(list_some((scalars[i] for i in places), most=10))
        message = f"{message} {(advice or {}).get(kind, '')}".strip()
        names = tuple(dict.fromkeys(owners[i] for i in places))
        problems.append(Problem("boundary" if kind == "wall" else kind, names, message))
    return tuple(problems)
