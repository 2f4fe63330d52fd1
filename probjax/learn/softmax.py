"""The penalised cross-entropy of a linear classifier, and its minimum."""

import itertools
from typing import Literal, NamedTuple

import numpy as np

from probjax.learn.active_set import solve_definite, solve_lasso
from probjax.learn.design import square_root
from probjax.optimize.backtracking import Backtracking
from probjax.optimize.function import Function, Point
from probjax.optimize.newton_loop import Quadratic, newton

_MOST_STEPS = 200
_RUNAWAY_LOGITS = 0.01  # A last step that still moves a logit this far shows separation.

# For L-BFGS.
_TYPICAL_VARIANCE = 0.02  # Of a class's indicator, to guess the coefficients' standard errors.
_OPTIONS = {"ftol": 1e-12, "maxcor": 30}


def log_probabilities(logits: np.ndarray, count: int) -> np.ndarray:
    """The log softmax of each column. If a class is missing, it is the first, whose logit is 0."""
    logits = np.vstack([np.zeros((count - len(logits), logits.shape[1])), logits])
    logits -= logits.max(axis=0)
    return logits - np.log(np.exp(logits).sum(axis=0))


class CrossEntropy(Function):
    """A function of the weights, flat, with a row for each of the last `modelled` classes.

    Z's first column is the intercept, which has no penalty. A column of `targets` sums to its row's
    weight. The derivatives leave out a lasso's penalty, which has none at 0.
    """

    def __init__(
        self, Z: np.ndarray, targets: np.ndarray, modelled: int, penalty: float, kind: str
    ) -> None:
        costs = np.full((modelled, Z.shape[1]), float(penalty))
        costs[:, 0] = 0.0
        self.Z = Z
        self.targets = targets
        self.shape = costs.shape
        self.penalty = penalty
        self.kind = kind
        self.ridge = costs.ravel() * (kind == "ridge")
        self.lasso = costs.ravel() * (kind == "lasso")
        self.ends = np.zeros((2, costs.size), bool)
        self._totals = targets.sum(axis=0)
        self._latest = (np.zeros(0), np.zeros(0))

    def value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        logs, probabilities = self._predict(x)
        value = self.ridge @ x**2 + self.lasso @ np.abs(x) - np.sum(self.targets * logs)
        errors = probabilities * self._totals - self.targets[-len(probabilities) :]
        return value, np.ravel(errors @ self.Z) + 2 * self.ridge * x

    def hessian_times(self, x: np.ndarray, directions: np.ndarray) -> np.ndarray:
        return self.hessian(self.information(x)) @ directions

    def information(self, x: np.ndarray) -> np.ndarray:
        """The Hessian of the cross-entropy alone."""
        at, probabilities = self._latest
        if at is not x:
            probabilities = self._predict(x)[1]
        blocks = np.empty(self.shape + self.shape)
        for a, b in itertools.combinations_with_replacement(range(len(probabilities)), 2):
            covariances = self._totals * probabilities[a] * ((a == b) - probabilities[b])
            blocks[a, :, b] = blocks[b, :, a] = self.Z.T * covariances @ self.Z
        return blocks.reshape(len(x), len(x))

    def hessian(self, information: np.ndarray) -> np.ndarray:
        """The Hessian of the cross-entropy and the ridge penalty together."""
        modelled, columns = self.shape
        hessian = information + np.diag(2 * self.ridge)
        if modelled == len(self.targets):  # Only differences of intercepts matter: keep their sum.
            hessian[::columns, ::columns] += 1.0
        return hessian

    def _predict(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every class's log probabilities, and the modelled ones' probabilities."""
        logs = log_probabilities(x.reshape(self.shape) @ self.Z.T, len(self.targets))
        probabilities = np.exp(logs[-self.shape[0] :])
        self._latest = x, probabilities  # The Hessian is wanted next, at the same point.
        return logs, probabilities


class Minimum(NamedTuple):
    """The `weights`, a row a class; the `step` that would come next; and a covariance's `root`."""

    weights: np.ndarray
    status: Literal["converged", "runaway", "not_converged"]
    step: np.ndarray
    root: np.ndarray | None


class _ReweightedLeastSquares(Backtracking[np.ndarray]):
    """Newton's step; for a lasso, the proximal one (Lee, Sun and Saunders 2014).

    Its `Quadratic` holds the information, without the penalty, for the standard errors.
    """

    def quadratic(self, function: Function, point: Point) -> Quadratic[np.ndarray]:
        assert isinstance(function, CrossEntropy)
        information = function.information(point.x)
        hessian = function.hessian(information)
        if function.kind == "lasso":  # Minimise the same quadratic, with the kinks left in.
            linear = hessian @ point.x - point.gradient
            step = solve_lasso(square_root(hessian), linear, function.lasso, point.x) - point.x
        else:
            step = -solve_definite(hessian, point.gradient)
        return Quadratic(step, float(step @ hessian @ step), np.zeros(len(step)), information)


def by_newton(loss: CrossEntropy) -> Minimum:
    """The minimum, by iteratively reweighted least squares."""
    start = loss.at(np.zeros(len(loss.ridge)))
    path, quadratic, stationary = newton(loss, start, _ReweightedLeastSquares(), steps=_MOST_STEPS)
    weights = path[-1].x.reshape(loss.shape)
    step = quadratic.step.reshape(loss.shape)
    root = None
    if loss.kind != "lasso":
        information = quadratic.hessian
        root = solve_definite(loss.hessian(information), square_root(information).T)
    if not stationary:
        return Minimum(weights, "not_converged", step, root)
    # Near a minimum the steps shrink at once. With separation they go on, and gain nothing.
    runaway = not loss.penalty and np.abs(step @ loss.Z.T).max() > _RUNAWAY_LOGITS
    return Minimum(weights, "runaway" if runaway else "converged", step, root)


def by_gradients(loss: CrossEntropy) -> Minimum:
    """The minimum under a ridge penalty, by L-BFGS, for when a Hessian would be too large."""
    from scipy.optimize import minimize

    squares = np.tile(np.einsum("ij,ij->j", loss.Z, loss.Z), loss.shape[0])
    unit = (_TYPICAL_VARIANCE * squares + 2 * loss.ridge) ** -0.5

    def scaled(u: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = loss.value_and_gradient(u * unit)
        return value, gradient * unit

    found = minimize(scaled, np.zeros(len(unit)), jac=True, method="L-BFGS-B", options=_OPTIONS)
    weights = (found.x * unit).reshape(loss.shape)
    return Minimum(weights, "converged" if found.success else "not_converged", 0 * weights, None)
