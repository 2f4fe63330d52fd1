"""The Hessian of the marginal objective in the free parameters: the observed information."""

from typing import NamedTuple

import numpy as np

from probjax.transforms.laplace.approximation import Integral, Laplace

_STEP = 1e-3  # Of differences: in standard errors, and at most in e-folds.
_RETREATS = (10, 1e3)  # What a step is divided by, if the gradient fails or is skewed along it.
_MOST_SKEW = 0.01  # The gradient's second difference, as a share of its first.
_LONG_STEP = 0.3  # In e-folds, for a logarithm whose gradient changes by little more than rounding.
_CLEAR_CHANGE = 10  # Times the noise.
_SAME_PLACE = 3e-3  # In steps. The differences' own error would hide so small a move.


class Information(NamedTuple):
    """The Hessian at `x`, and the steps of the differences behind it."""

    x: np.ndarray
    steps: np.ndarray
    matrix: np.ndarray
    moves: np.ndarray  # As in `Profile`.

    def holds_at(self, x: np.ndarray) -> bool:
        return bool(np.all(np.abs(x - self.x) <= _SAME_PLACE * self.steps))


@np.errstate(all="ignore")
def observed_information(laplace: Laplace, at: Integral, is_log: np.ndarray) -> Information:
    """Central differences of the gradient; exact for a parameter that H does not depend on."""
    matrix, moves = laplace.profile(at)
    relative = max(_STEP, np.cbrt(at.noise))  # It balances truncation against rounding.
    safe = relative * np.where(is_log, 1.0, np.maximum(1.0, np.abs(at.x)))
    steps = relative / np.sqrt(np.abs(np.diag(matrix)))
    steps = np.where(is_log | ~(steps < np.inf), np.fmin(safe, steps), steps)
    is_exact = ~at.mode.hessian.moves_with & (laplace.nodes == 1)
    for j in np.flatnonzero(~is_exact).tolist():
        shortest = min(steps[j], safe[j])
        for step in (steps[j], *(shortest / retreat for retreat in _RETREATS)):
            matrix[j], skew = _differences(laplace, at, j, moves[j], step)
            if abs(skew) < _MOST_SKEW * abs(matrix[j, j]) or (step <= safe[j] and skew == skew):
                break
        if is_log[j] and abs(matrix[j, j]) * step < _CLEAR_CHANGE * at.noise:
            row, _ = _differences(laplace, at, j, moves[j], _LONG_STEP)
            matrix[j] = row if np.isfinite(row).all() else matrix[j]
    matrix[np.ix_(~is_exact, is_exact)] = matrix[np.ix_(is_exact, ~is_exact)].T
    return Information(at.x, np.minimum(steps, safe), (matrix + matrix.T) / 2, moves)


def _differences(
    laplace: Laplace, at: Integral, j: int, move: np.ndarray, step: float
) -> tuple[np.ndarray, float]:
    """Row `j` of the Hessian, and the second difference of the gradient's entry `j`."""
    gradients = []
    for signed in (step, -step):
        x = at.x + signed * np.eye(1, len(at.x), j)[0]
        near = laplace.at(x, at.mode._replace(u=at.mode.u + signed * move))
        if near is None:
            return np.full(len(x), np.nan), np.nan
        gradients.append(near.gradient)
    ahead, behind = gradients
    return (ahead - behind) / (2 * step), (ahead + behind - 2 * at.gradient)[j] / step
