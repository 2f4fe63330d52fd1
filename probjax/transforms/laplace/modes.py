"""The mode of the effects given the free parameters, by Newton's method."""

from typing import NamedTuple

import numpy as np

from probjax.optimize.function import SUFFICIENT_DECREASE
from probjax.transforms.laplace.hessian import Hessian
from probjax.transforms.laplace.integrand import Derivatives, Local, dot
from probjax.transforms.laplace.sparsity import Cholesky

_MOST_STEPS = 200
# Squared Newton decrements, for each effect. The second will do once steps have stopped gaining.
_CONVERGED = 1e-20
_ROUNDING = 1e-13
_FLOAT_GAP = float(np.finfo(float).eps)
_EXACT_GRADIENT = 1e-8  # An error in the gradient that is not worth a solve to correct.
_STALLED = 0.5  # A step that leaves this share of the decrement has stopped gaining.
# An old factor is kept while each step leaves under the first share, as in the chord method; or
# under the second, if a new one takes the work of so many gradients.
_CHORD = 1e-4
_SLOW_CHORD = 0.1
_DEAR_FACTOR = 10
_DAMPINGS = (0.0, 1e-8, 1e-4, 1e-2, *(2 * 10.0 ** np.arange(-1, 12)))  # Times the diagonal.

_MOST_TRIALS = 40
_OVERSHOOT = 0.8  # A step is too long if it ends uphill at this share of its first slope,
_SLIGHT_SLOPE = 1e-3  # and more.
_CUTS = (0.1, 0.5)  # The range of the secant's cut of such a step.
_BACKTRACK = 0.3
_STILL_FALLING = 0.3  # The share of its first slope at which a step is doubled,
_STEEP = 10.0  # if that was at least this.


class Mode(NamedTuple):
    """Where a search ended, with H there. Unless it `is_peak`, the search failed."""

    u: np.ndarray
    local: Local
    hessian: Hessian
    cholesky: Cholesky
    is_peak: bool
    is_exact: bool = False  # Whether a further step would change nothing.

    @property
    def scale(self) -> np.ndarray:
        """One over each effect's standard deviation, given all the others."""
        return np.sqrt(self.cholesky.entries[self.hessian.algebra.sparsity.diagonal])

    @property
    def squared_size(self) -> float:
        """The squared length of u, with each effect in its conditional standard deviations."""
        diagonal = self.cholesky.entries[self.hessian.algebra.sparsity.diagonal]
        return dot(self.u**2, np.abs(diagonal))

    @property
    def resolution(self) -> float:
        """The squared Newton decrement that rounding u to floats leaves, at most."""
        return _FLOAT_GAP**2 * self.squared_size

    def solve(self, vector: np.ndarray) -> np.ndarray:
        """H⁻¹ times a vector."""
        return self.hessian.algebra.solve(self.cholesky, vector)


def find_mode(
    derivatives: Derivatives,
    hessian: Hessian,
    x: np.ndarray,
    u: np.ndarray,
    old: Cholesky | None = None,
) -> Mode | None:
    """Search from `u`. None if the integrand or H is not finite there.

    If H is constant, the first step is the closed form, and any others are iterative refinement.

    Args:
        derivatives: Of the integrand.
        hessian: H.
        x: The free parameters.
        u: The effects to start from.
        old: A factor of H at a point nearby, which may serve for the first steps.
    """
    local = derivatives.at(x, u)
    if not local.is_finite:
        return None
    is_dear = has_dear_factor(derivatives, hessian)
    chord = _SLOW_CHORD if is_dear else _CHORD
    mode: Mode | None
    if old and is_dear and not hessian.is_constant:
        mode = Mode(u, local, hessian, old, is_peak=False)
        is_current = False  # Whether the factor is that of H at `mode.u`.
    else:
        mode = _factorised(hessian, x, u, local)
        is_current = True
    previous = np.inf
    for _ in range(_MOST_STEPS):
        if mode is None or (hessian.is_constant and mode.cholesky.damping):
            break
        step = -mode.solve(mode.local.gradient.u)
        decrement = -dot(mode.local.gradient.u, step)
        rounding = _ROUNDING * (len(u) + abs(mode.local.value)) + mode.resolution
        has_stalled = decrement > _STALLED * previous
        is_negligible = decrement < _CONVERGED * len(u)
        has_ended = is_negligible or (has_stalled and decrement < rounding)
        if has_ended and is_current:
            is_solved = hessian.is_constant and is_negligible and previous < np.inf
            # The gradient in a log scale multiplies the mode's error by the mode's size.
            is_exact = is_solved and decrement * mode.squared_size < _EXACT_GRADIENT**2
            return mode._replace(is_peak=not mode.cholesky.damping, is_exact=is_exact)
        if not is_current and (has_ended or mode.cholesky.damping or decrement > chord * previous):
            mode = _factorised(mode.hessian, x, mode.u, mode.local)
            is_current = True
            continue
        if hessian.is_constant:
            moved = None if has_stalled else _move(derivatives, x, mode, step)
        else:
            moved = _line_search(derivatives, x, mode, step, rounding)
        if moved is None or not moved.local.is_finite:
            if is_current:
                break
            mode = _factorised(mode.hessian, x, mode.u, mode.local)
            is_current = True
            continue
        mode = moved
        previous = decrement
        is_current = hessian.is_constant
    return mode


def has_dear_factor(derivatives: Derivatives, hessian: Hessian) -> bool:
    """Whether it is worth spending gradients to save a factorisation."""
    return hessian.work > _DEAR_FACTOR * derivatives.work


def _factorised(hessian: Hessian, x: np.ndarray, u: np.ndarray, local: Local) -> Mode | None:
    """H, with as much of Levenberg's damping as makes it positive definite."""
    hessian, entries = hessian.read(x, u)
    if np.isfinite(entries[:-1]).all():
        for damping in _DAMPINGS:
            if cholesky := hessian.algebra.factorise(entries, damping):
                return Mode(u, local, hessian, cholesky, is_peak=False)
    return None


def _move(derivatives: Derivatives, x: np.ndarray, start: Mode, step: np.ndarray) -> Mode:
    u = start.u + step
    return start._replace(u=u, local=derivatives.at(x, u))


def _line_search(
    derivatives: Derivatives, x: np.ndarray, start: Mode, step: np.ndarray, noise: float
) -> Mode | None:
    """Each independent group gets a step length of its own, judged by its own slope."""
    group = start.hessian.algebra.sparsity.components

    def slopes(mode: Mode) -> np.ndarray:
        return np.bincount(group, mode.local.gradient.u * step)

    falls = -slopes(start)
    lengths = np.ones(len(falls))
    for _ in range(_MOST_TRIALS):
        trial = _move(derivatives, x, start, lengths[group] * step)
        ends = slopes(trial)
        highest = start.local.value - SUFFICIENT_DECREASE * dot(lengths, falls) + noise
        if np.any(too_far := ~(ends < _OVERSHOOT * falls + _SLIGHT_SLOPE)):
            secant = np.nan_to_num(falls / (falls + ends)).clip(*_CUTS)
            lengths *= np.where(too_far, secant, 1)
        elif not (trial.local.is_finite and trial.local.value <= highest):
            lengths *= _BACKTRACK
        else:
            break
    else:
        return None
    # On an exponential wall Newton's step is one e-fold, however high the wall.
    steep = (lengths == 1) & (ends < -_STILL_FALLING * falls) & (falls > _STEEP)
    while steep.any():
        lengths = lengths * (1 + steep)
        further = _move(derivatives, x, start, lengths[group] * step)
        if not (further.local.is_finite and further.local.value < trial.local.value):
            break
        trial = further
        steep &= slopes(further) < -_STEEP
    return trial
