"""Expectation-maximisation (EM) for mixtures, and what every fitted mixture can do."""

from collections.abc import Callable
from typing import Any

import numpy as np

from probjax.learn import base
from probjax.runtime.arrays import UserArray
from probjax.runtime.problems import Problem
from probjax.runtime.results import Predictions

MOST_STEPS = 5000
_LONGEST_EXTRAPOLATION = 30  # SQUAREM's step length is kept between 1 and this.


@base.result
class MixtureFit(base.Learned):
    """What all fitted mixtures share. A subclass gives its components' log densities."""

    X: np.ndarray
    weights: np.ndarray
    log_likelihood: float
    history: np.ndarray
    problems: tuple[Problem, ...]

    @property
    def converged(self) -> bool:
        """Whether there are no `problems`."""
        return not self.problems

    def log_density(self, X: UserArray) -> np.ndarray:
        """The mixture's log density at each point.

        Args:
            X: The points. A table's columns are matched by name.

        Returns:
            An array of shape (rows,).
        """
        return expect(self.weights, self._logs(self._inputs.read(X)))[0]

    def probabilities(self, X: UserArray) -> np.ndarray:
        """The probability that each row came from each component, known as its responsibility.

        Args:
            X: New rows, in the data's own units. A table's columns are matched by name.

        Returns:
            An array of shape (rows, k).
        """
        return expect(self.weights, self._logs(self._inputs.read(X)))[1].T

    def predict(self, X: UserArray) -> np.ndarray:
        """The number of each row's most probable component, from 0.

        Args:
            X: New rows, in the data's own units. A table's columns are matched by name.

        Returns:
            An array of shape (rows,).
        """
        return self.probabilities(X).argmax(axis=1)

    def _logs(self, X: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _predictions(self) -> Predictions:
        return Predictions(is_density=True)


def expect(weights: np.ndarray, logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The E step: each row's log density under the mixture, and the responsibilities.

    `logs` holds the components' log densities. It and the responsibilities are (component, row).
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        joint = logs + np.log(weights)[:, None]
        top = np.maximum(joint.max(axis=0), -1e300)
        responsibilities = np.exp(joint - top)
        total = responsibilities.sum(axis=0)
        return top + np.log(total), responsibilities / total


def run_em(
    maximize: Callable[..., Any], responsibilities: np.ndarray, tolerance: float, params: Any = None
) -> tuple[np.ndarray, np.ndarray, Any]:
    """Run EM, with an extrapolation after every two steps that is kept only if it gains.

    Args:
        maximize: The M step: from the responsibilities and the parameters to new parameters,
            and the components' log densities under them.
        responsibilities: Those to start from.
        tolerance: Stop when a step gains less log likelihood than this for each row.
        params: Where the first M step starts, if it iterates.

    Returns:
        The log likelihood after each step, the weights, and the parameters.
    """
    history = [-np.inf]
    recent = [responsibilities]
    while len(history) <= MOST_STEPS:
        extrapolating = len(recent) == 3
        given = _extrapolate(*recent) if extrapolating else recent[-1]
        new, logs = maximize(given, params)
        densities, responsibilities = expect(given.mean(axis=1), logs)
        gain = densities.sum() - history[-1]
        if extrapolating and not gain > 0:
            recent = recent[-1:]
            continue
        weights, params = given.mean(axis=1), new
        recent = [responsibilities] if extrapolating else [*recent, responsibilities]
        history.append(densities.sum())
        if not (extrapolating or gain > tolerance * len(densities)):
            break
    return np.array(history[1:]), weights, params


def _extrapolate(first: np.ndarray, second: np.ndarray, third: np.ndarray) -> np.ndarray:
    """Where two steps of EM are heading, if each falls short by the same ratio (SQUAREM)."""
    step = second - first
    curvature = third - 2 * second + first
    length = np.clip(
        np.linalg.norm(step) / (np.linalg.norm(curvature) + 1e-100), 1, _LONGEST_EXTRAPOLATION
    )
    responsibilities = np.maximum(first + 2 * length * step + length**2 * curvature, third / 10)
    return responsibilities / responsibilities.sum(axis=0)
