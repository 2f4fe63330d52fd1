"""The covariance of a fit's estimate, of the kind asked for, and any reason to doubt it.

A covariance is held as a *root*: a matrix R for which R Rᵀ is the covariance of the unconstrained
coordinates. The search has already found the root for the observed information.
"""

from typing import NamedTuple

import numpy as np

from probjax.fit.fisher import expected_root
from probjax.fit.integration_error import judge_integration
from probjax.fit.joint import Joint
from probjax.fit.objective import Objective
from probjax.fit.record import Info
from probjax.fit.sandwich import sandwich
from probjax.fit.units import Units
from probjax.optimize.findings import Solution
from probjax.optimize.search import MOST_DENSE
from probjax.runtime.problems import Problem


class Errors(NamedTuple):
    """A fit's covariance, and what its checks found.

    Attributes:
        solution: The search's, with the root of the covariance that was asked for.
        problems: With that covariance, or with the integral over the effects.
        info: For `Fit.info`.
        unknown: Which reported scalars that covariance gives no meaningful error.
        lack: For a sandwich, the share of each reported scalar's variance that it misses.
    """

    solution: Solution
    problems: tuple[Problem, ...]
    info: Info
    unknown: np.ndarray | bool = False
    lack: np.ndarray | None = None


def find_errors(
    objective: Objective, solution: Solution, information: str, units: Units | None
) -> Errors:
    """The errors from this kind of `information`. `units` is None except for a sandwich."""
    if solution.root is None:
        return Errors(solution, (_too_large(objective),), {})
    if solution.failed:
        return Errors(solution, (), {})
    if not isinstance(objective, Joint):  # Effects are integrated out, perhaps not exactly.
        return Errors(solution, *judge_integration(objective, solution.point.x, solution.root))
    if units is not None:
        found = sandwich(objective, solution.point.x, solution.root, units)
        robust = solution._replace(root=found.root)
        return Errors(robust, found.problems, found.info, found.collapsed, found.lack)
    if information == "expected":
        return _from_expected_information(objective, solution)
    return Errors(solution, (), {})


def _from_expected_information(objective: Joint, solution: Solution) -> Errors:
    # Averaging over the data smooths the likelihood's corners away, but not those of a prior.
    findings = tuple(f for f in solution.findings if f.kind != "kink" or objective.priors)
    free = np.ones(len(solution.point.x), bool)
    free[[finding.coordinate for finding in findings]] = False
    if (root := expected_root(objective, solution.point, free)) is not None:
        return Errors(Solution(solution.path, findings, root), (), {})
    message = (
        "Fisher's information is singular here, or cannot be computed accurately, so no "
        'standard error is given. Use information="observed".'
    )
    problem = Problem("no_information", objective.layout.names, message)
    no_root = np.full((len(free), 1), np.nan)
    return Errors(Solution(solution.path, findings, no_root), (problem,), {})


def _too_large(objective: Objective) -> Problem:
    message = (
        f"No standard errors are given: they need a dense Hessian, and {objective.layout.size:,} "
        f"parameters are past the limit of {MOST_DENSE:,}. Use integrate= for group effects."
    )
    return Problem("too_large", objective.layout.names, message)
