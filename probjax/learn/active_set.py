"""The exact minimum of a quadratic plus a lasso penalty, for linear and logistic regression."""

import numpy as np

_TOLERANCE = 1e-11  # For the optimality conditions, as a share of the largest gradient at 0.
_ACTIVE_PER_ENTRANT = 8  # A round admits one coefficient, and one more for so many active ones.
_JITTER = 1e-14  # The share by which a diagonal is raised, so that a singular matrix can be solved.


def solve_lasso(
    root: np.ndarray, linear: np.ndarray, costs: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """The exact minimiser of ½‖root β‖² - linear·β + Σ costs |β|, by an active-set method.

    While the signs of β stay fixed the problem is a quadratic. Step towards its minimum, and drop
    any coefficient that reaches 0 on the way. At the minimum, admit the zero coefficients whose
    gradient exceeds their cost, and so breaks the optimality (KKT) conditions.
    """
    beta = start.copy()
    signs = np.sign(start)
    free = costs == 0
    size = np.maximum(np.linalg.norm(root, axis=0), 1e-150)
    tolerance = _TOLERANCE * np.abs(linear / size).max()
    lowest = np.inf
    while True:
        active = np.flatnonzero((signs != 0) | free)
        columns = root[:, active]
        descent = (linear - costs * signs)[active] - columns @ beta[active] @ columns
        step = solve_definite(columns.T @ columns, descent)
        shrinking = (step * signs[active] < 0) & ~free[active]
        room = np.divide(-beta[active], step, out=np.full(len(step), np.inf), where=shrinking)
        length = room.min(initial=1.0)
        beta[active] += length * step
        if (stopped := active[room <= length]).size:
            beta[stopped] = signs[stopped] = 0.0
            continue
        descent = linear - root @ beta @ root
        excess = np.where((signs == 0) & ~free, (np.abs(descent) - costs) / size, 0.0)
        value = costs @ np.abs(beta) - (linear + descent) @ beta / 2
        if excess.max() <= tolerance or value >= lowest:  # Or only rounding is left.
            return beta
        lowest = value
        best = np.argsort(-excess, kind="stable")[: 1 + len(active) // _ACTIVE_PER_ENTRANT]
        best = best[excess[best] > tolerance]
        signs[best] = np.sign(descent[best])


def solve_definite(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    """matrix⁻¹ right. Where the matrix is singular, the answer is huge along its null space."""
    return np.linalg.solve(matrix + np.diag(_JITTER * np.diag(matrix) + 1e-150), right)
