"""Say whether the error of an approximate integral could change a fit's answer."""

import numpy as np

from probjax.fit.objective import IntegrationError, Objective
from probjax.fit.record import Info
from probjax.modeling.layout import scalar_names
from probjax.runtime.problems import Problem

_SURE = 2.0  # An error must pass its limit by this many of its own Monte Carlo errors.
_LARGEST_SHIFT = 0.5  # Of an estimate, in standard errors. A 95% interval then covers 92%.
# The log likelihood may be off by the larger of these. A slight error in each of many groups is
# much the same in any two models of them, and a likelihood-ratio test checks that it is.
_LARGEST_ERROR = 1.0
_LARGEST_ERROR_PER_EFFECT = 0.02
_MOST_FOLLOWED = 4  # Parameters whose shift is found. Each repeats the sampling.


def judge_integration(
    objective: Objective, x: np.ndarray, root: np.ndarray
) -> tuple[tuple[Problem, ...], Info]:
    """The problem, if any, and the figures behind it. `root` is that of the covariance of `x`."""
    se = np.linalg.norm(root, axis=1)
    # Scales come first, since Laplace's approximation biases them most.
    by_priority = np.argsort(~objective.is_log, kind="stable")
    followed = by_priority[se[by_priority] > 0][:_MOST_FOLLOWED]
    # One Newton step on the exact objective moves x[j], in its standard errors, by the error's
    # slope along this direction.
    directions = root @ root[followed].T / se[followed]
    error = objective.integration_error(x, directions)
    info: Info = {
        "integration_error": error.value,
        "integration_error_se": error.se,
        "integration_checked": error.checked,
    }
    effects = objective.target.layout.size - len(x)
    limit = max(_LARGEST_ERROR, _LARGEST_ERROR_PER_EFFECT * effects)
    shifted = np.abs(error.slopes) - _SURE * error.slopes_se > _LARGEST_SHIFT
    if not (abs(error.value) - _SURE * error.se > limit or shifted.any()):
        return (), info
    message = _message(objective, error, followed, shifted)
    return (Problem("poor_approximation", objective.integrated, message),), info


def _message(
    objective: Objective, error: IntegrationError, followed: np.ndarray, shifted: np.ndarray
) -> str:
    side = "low" if error.value > 0 else "high"
    message = (
        f"The integral over {', '.join(objective.integrated)} is only approximate, and importance "
        f"sampling finds the log likelihood too {side} by {abs(error.value):.1f} ± {error.se:.1f}."
    )
    if shifted.any():
        worst = np.argmax(np.abs(error.slopes) * shifted)
        name = scalar_names(objective.layout.blocks)[followed[worst]]
        message += (
            f" The exact estimate of {name} is about {abs(error.slopes[worst]):.1f} standard "
            "errors from this one."
        )
    return (
        f"{message} Given the data, the effects are far from normal: they are skewed, as with few "
        "binary rows a group, or have several modes. For skew, with one effect a group, use "
        "quadrature=25 or more. Otherwise use pj.sample."
    )
