"""Laplace's approximation as an objective, with its exact gradient.

With f the integrand, ẑ its mode in the effects and H its Hessian there, the objective is
f + ½ log det (H / 2π). Hold W = H⁻¹ fixed and let g be the gradient of f + ½⟨W, H⟩ in x and z.
Since ẑ moves with x as -W ∂x∇z f, the objective's gradient is g_x - ∂x(W g_z · ∇z f).
"""

import copy
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import sparse

from probjax.fit.marginal.importance import Sampler, is_normal
from probjax.fit.marginal.integrand import Integrand
from probjax.fit.marginal.modes import Effects, Mode
from probjax.fit.marginal.pooled import pooled_starts
from probjax.fit.marginal.probing import TooCoupled, find_entries, strands_of
from probjax.fit.marginal.quadrature import MOST_NODES, correction
from probjax.fit.objective import IntegrationError, Objective
from probjax.modeling.layout import scalar_names
from probjax.modeling.target import Target
from probjax.optimize.bfgs import bfgs
from probjax.optimize.curvature import measure
from probjax.optimize.function import Point, lower
from probjax.program.flow import Slot
from probjax.runtime.errors import ModelError, list_some, require_count, require_known
from probjax.runtime.problems import warn

_STEP = 1e-3  # Of differences for the Hessian: in standard errors, and at most in e-folds.
_MOST_WASTED = 50_000  # Evaluations in searches for the modes that fail, before giving up.
_STEEPEST_COLLAPSE = 10  # A gain per e-fold, for each element of the largest array.
_FAR = 1e4  # The same gain, at a start that is far from the scale of the data.
_ERROR_STEP = 0.5  # Of differences for the slope of the approximation's error, in standard errors.
_SLIGHT_ERROR = 0.1  # So small an error in the log likelihood cannot move an estimate far.


class Solution(NamedTuple):
    """The objective at `x`. `spread` is the gradient of all but f, with the effects held."""

    x: np.ndarray
    value: float
    gradient: np.ndarray
    mode: Mode
    spread: np.ndarray


class Bend(NamedTuple):
    """The objective's Hessian at `x`, and the steps of the differences behind it."""

    x: np.ndarray
    steps: np.ndarray
    matrix: np.ndarray


def marginal_objective(
    target: Target,
    integrate: tuple[str, ...],
    *,
    priors: bool,
    quadrature: int | None,
    start: np.ndarray,
) -> Objective:
    """The objective with these parameters integrated out. `start` is a whole flat vector."""
    require_known(integrate, target.layout.names, "integrate")
    nodes = 1 if quadrature is None else require_count(quadrature, "quadrature")
    if nodes > MOST_NODES:
        raise ValueError(f"quadrature is the number of nodes: at most {MOST_NODES}, often 15.")
    if jax.dtypes.canonicalize_dtype(float) != np.float64:
        raise ModelError("integrate= needs 64-bit floats. Unset JAX_ENABLE_X64, or set it to 1.")
    program = target.program
    sources = program.sources(target.layout.marks(program.free_slots))
    for name, term in program.outputs.observations.items():
        corner = term.distribution._corner()
        if isinstance(corner, Slot) and sources[corner] & set(integrate):
            raise ModelError(
                f"Cannot integrate under {name!r}: a Laplace density has a corner and no smooth "
                "peak. Use StudentT or Logistic, or pj.sample."
            )
    return Marginal(target, integrate, priors, nodes, start)


def _laplace_value(mode: Mode) -> float:
    z, local, factor = mode
    return local.value + (factor.log_determinant - len(z) * math.log(2 * math.pi)) / 2


class Marginal(Objective):
    """The search for the modes starts from those of the lowest point so far, which is quicker."""

    def __init__(
        self, target: Target, integrate: tuple[str, ...], priors: bool, nodes: int, start: Any
    ) -> None:
        super().__init__(target, integrate)
        self.nodes, self.effects = nodes, Effects(Integrand(target, self.layout, priors))
        self._best: Solution | None = None
        self._last: Solution | None = None
        self._bend: Bend | None = None
        self._latest_hessian = (b"", np.zeros((0, 0)))
        self._wasted = 0
        self._memory: dict[str, tuple[bytes, Any]] = {}
        integrand, blocks = self.effects.integrand, target.layout.split(np.array(start, float))
        blocks |= {name: 0 * blocks[name] for name in integrand.standardised}
        self._first_guess = integrand.effects.join(blocks)
        self._survey(self.layout.join({name: blocks[name] for name in self.layout.names}))

    def _survey(self, x: np.ndarray) -> None:
        """Find the structure near the start, where no entry vanishes by symmetry."""
        effects, rng, z = self.effects, np.random.default_rng(0), self._first_guess
        for reach in (0.1, 1e-3, 1e-6, 0.0):
            near = [part + reach * rng.uniform(-1, 1, len(part)) for part in (x, z)]
            if effects.at(*near).finite:
                effects.survey(*near)
                break
        self._require_one_effect_a_group()

    def _require_one_effect_a_group(self) -> None:
        s = self.effects.structure
        if self.nodes > 1 and len(s.rows) > s.size:
            first = np.argmax(s.rows != s.columns)
            names = scalar_names(self.effects.integrand.effects.blocks)
            raise ModelError(
                "quadrature= needs one effect a group, and independent groups, but "
                f"{names[s.order[s.rows[first]]]} and {names[s.order[s.columns[first]]]} depend "
                "on each other. Leave quadrature= out to use Laplace's approximation."
            )

    def explain_failure(self, x: np.ndarray) -> None:
        if self.effects.at(x, self._first_guess).finite and not self._solve(x):
            raise self._no_peak()

    def _no_peak(self) -> ModelError:
        names = np.array(scalar_names(self.effects.integrand.effects.blocks))
        return ModelError(
            f"Cannot integrate out {list_some(names[self.effects.least_determined()])}: the "
            "density has no smooth peak in them. With a flat prior, the data alone must "
            "determine each one: look for collinear columns, separation or an empty group, or "
            "give a proper prior. A density with a corner, as Laplace's has, needs pj.sample."
        )

    def rebind(self, target: Target) -> "Marginal":
        other, old = copy.copy(self), self.effects
        other.target, other._best, other._last, other._memory = target, None, None, {}
        other._bend, other._wasted, other._latest_hessian = None, 0, (b"", np.zeros((0, 0)))
        other.effects = Effects(Integrand(target, self.layout, old.integrand.priors), old.structure)
        return other

    def value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        found = self._solve(x)
        return (found.value, found.gradient) if found else (math.nan, np.full(len(x), np.nan))

    def collapsing(self, x: np.ndarray) -> np.ndarray:
        """A scale that is still falling when the modes have become too sharp to find.

        As a scale collapses, each e-fold gains at most about 1 for each term of the density. A
        steeper slope shows a scale that is far too small for the data, which sharpens them too.
        """
        if found := self._solve(x):
            z, _, factor = found.mode
            size = np.median(np.abs(z[factor.structure.order]) * factor.scale)
            pull = found.gradient * self.is_log
            steepest = _STEEPEST_COLLAPSE * self.target.program.largest_array
            sharp = size > (1e5 if self._wasted > 2000 else 1e9)  # In conditional standard errors.
            if sharp and np.abs(pull).max(initial=0.0) < steepest:
                pull = pull if pull.max(initial=0.0) > 0.4 else -pull  # A precision grows instead.
                return pull >= pull.max(initial=0.4)
        return super().collapsing(x)

    def _solve(self, x: np.ndarray) -> Solution | None:
        for known in (self._last, self._best):
            if known and np.array_equal(known.x, x):
                return known
        before = self.effects.calls
        found = self._best and self._solve_from(x, self._best.mode.z)
        found = self._last = found or self._solve_from(x, self._first_guess)
        if found and not (self._best and self._best.value < found.value):
            self._best = found
        elif not found:
            self._wasted += self.effects.calls - before
            if self._wasted > _MOST_WASTED:
                raise self._no_peak()
        return found

    @np.errstate(all="ignore")
    def _solve_from(self, x: np.ndarray, guess: np.ndarray) -> Solution | None:
        effects, x, free = self.effects, np.array(x, float), len(x)
        self.notify()
        if not (mode := effects.find_mode(x, guess)):
            return None
        (z, local, factor), s = mode, effects.structure
        value = _laplace_value(mode)
        weights = factor.inverse_entries / (1 + (s.rows == s.columns))
        spread: Any = 0.0
        if self.nodes > 1:
            self._require_one_effect_a_group()
            curvature = factor.scale[np.argsort(s.order)] ** 2
            extra = correction(effects, x, z, curvature, self.nodes)
            value, spread = value + extra.value, extra.gradient
            weights = weights + extra.by_curvature[s.order]
        spread = spread + effects.weighted_gradient(x, z, weights)
        pull = factor.solve((local.gradient + spread)[free:])
        gradient = (local.gradient + spread - effects.at(x, z, pull).change)[:free]
        value -= pull @ local.gradient[free:]  # What the last, untaken Newton step would change.
        # A density that only levels off, far out, has no mode: its H changes in no distance at all.
        peaked = np.abs(pull * spread[free:]).max() < 1e10
        usable = peaked and np.isfinite(value) and np.isfinite(gradient).all()
        return Solution(x, float(value), gradient, mode, spread) if usable else None

    def integration_error(self, x: np.ndarray, directions: np.ndarray) -> IntegrationError:
        at = self._solve(x)
        if at is None or is_normal(self.effects, x, at.mode):
            return super().integration_error(x, directions)
        sampler = Sampler(self.effects, self.notify)
        rounds, ratio = sampler.choose(x, at.mode)
        checked = sum(len(cells.members) for cells in rounds) / len(at.mode.z)
        slopes, slopes_se = np.zeros((2, directions.shape[1]))
        if self.nodes > 1 and checked < 1:  # The quadrature's gain is known only for all together.
            return IntegrationError(0.0, 0.0, slopes, slopes_se, 0.0)
        error = ratio.value + at.value - _laplace_value(at.mode)
        for j, direction in enumerate(directions.T):
            if abs(error) + ratio.se < _SLIGHT_ERROR:
                break
            # A logarithm is moved by half an e-fold at most, however large its error.
            step = _ERROR_STEP / np.abs(direction[self.is_log]).max(initial=1.0)
            if near := self._solve_from(x + step * direction, at.mode.z):
                other = sampler.log_ratio(near.x, near.mode, rounds)
                slopes[j] = (other.value + near.value - _laplace_value(near.mode) - error) / step
                slopes_se[j] = np.linalg.norm(other.influence - ratio.influence) / step
        return IntegrationError(float(error), ratio.se, slopes, slopes_se, checked)

    def _remembered(self, job: Callable[[Solution], Any], x: np.ndarray, shape: Any) -> Any:
        """`job` at the solution for `x`, computed once; NaN of this shape if there is none."""
        if self._memory.get(job.__name__, [None])[0] != x.tobytes():
            found = self._solve(x)
            with np.errstate(all="ignore"):
                result = job(found) if found else np.full(shape, np.nan)
            self._memory[job.__name__] = (x.tobytes(), result)
        return self._memory[job.__name__][1]

    def _moves(self, at: Solution) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """A unit move of each free parameter, with the move of the modes that it brings."""
        z, _, factor = at.mode
        for dx in np.eye(len(at.x)):
            yield dx, -factor.solve(self.effects.at(at.x, z, 0 * z, dx).change[len(dx) :])

    def head_start(self, point: Point) -> Point:
        """BFGS, since a Hessian costs two gradients a parameter."""
        logs = self.ends.any(axis=0)
        # From there, heavy-tailed effects would take up the data, and lead the search astray.
        steepest = np.abs(point.gradient[logs]).max(initial=0.0)
        if steepest > _FAR * self.target.program.largest_array:
            guesses = pooled_starts(self.effects, point.x, self._first_guess, self.ends)
            self._best = None  # Its modes are no guess at the new ones.
            point = lower(point, *map(self.at, guesses))
        for _ in range(10 * logs.any()):  # While the variances move far, so do all the scales.
            before, point = point, self._bfgs(point, 4)
            if np.abs(point.x - before.x)[logs].max() < 0.5:
                break
        return self._bfgs(point, 60 + len(logs))

    def _bfgs(self, point: Point, steps: int) -> Point:
        """It starts from the Hessian of f at its modes, which is cheap."""
        logs, at = self.ends.any(axis=0), self._solve(point.x)
        if not (at and logs.size):
            return point
        rows = [self.effects.at(at.x, at.mode.z, dz, dx).change for dx, dz in self._moves(at)]
        matrix = np.array(rows)[:, : len(logs)]
        # That says little of a variance, whose first step is therefore kept to one e-fold.
        cautious = np.abs([np.diag(matrix), point.gradient, logs]).max(axis=0)
        model = measure(np.where(logs | logs[:, None], np.diag(cautious), matrix).__matmul__, point)
        root = model.vectors / np.sqrt(np.abs(model.values) + 1e-8)
        return [point, *bfgs(self, point, root, steps, tolerance=1e-13)][-1]

    def hessian_times(self, x: np.ndarray, directions: np.ndarray) -> np.ndarray:
        if self._latest_hessian[0] != x.tobytes():
            self._latest_hessian = x.tobytes(), self.hessian(x)
        return self._latest_hessian[1] @ directions

    def hessian(self, x: np.ndarray) -> np.ndarray:
        """The symmetric matrix of second derivatives, which is the observed information."""
        # So close to the last, the difference would be lost in the differences' own error.
        if not (self._bend and np.all(np.abs(x - self._bend.x) <= 3e-3 * self._bend.steps)):
            if not (found := self._solve(x)):
                return np.full((len(x), len(x)), np.nan)
            self._bend = self._hessian(found)
        return self._bend.matrix

    @np.errstate(all="ignore")
    def _hessian(self, at: Solution) -> Bend:
        """Central differences of the gradient; exact for a parameter that H does not depend on."""
        effects, x, z, free = self.effects, at.x, at.mode.z, len(at.x)
        matrix, steps, real = np.zeros((free, free)), np.zeros(free), ~self.ends.any(axis=0)
        for j, (dx, dz) in enumerate(self._moves(at)):
            matrix[j] = effects.at(x, z, dz, dx).change[:free]
            step = float(_STEP / np.sqrt(abs(matrix[j, j])))
            safe = _STEP * (max(1.0, abs(x[j])) if real[j] else 1.0)
            step = step if real[j] and step < np.inf else min(safe, step)
            steps[j] = min(step, safe)
            if not (at.spread[j] or at.spread[free:].any()):
                moved = effects.at(x + step * dx, z + step * dz)
                if effects.drift(moved, at.mode.local.change[free:]) < 1e-13:
                    continue
            for h in (step, steps[j] / 10, steps[j] / 1e3):
                ahead, behind = (self._solve_from(x + k * dx, z + k * dz) for k in (h, -h))
                if not (ahead and behind):
                    matrix[j] = np.nan
                    continue
                matrix[j] = (ahead.gradient - behind.gradient) / (2 * h)
                skew = (ahead.gradient + behind.gradient - 2 * at.gradient)[j] / h
                if h <= safe or abs(skew) < 0.01 * abs(matrix[j, j]):
                    break
        return Bend(x, steps, (matrix + matrix.T) / 2)

    def _values(self, at: Solution) -> np.ndarray:
        """The whole flat vector, the reported scalars and the log likelihood, joined."""
        whole, reported, log_prior = self.effects.outputs(at.x, at.mode.z)[0]
        return np.concatenate([whole, reported, [-at.value - log_prior]])

    def _slopes(self, at: Solution) -> np.ndarray:
        columns = [self.effects.outputs(at.x, at.mode.z, *move)[1][1] for move in self._moves(at)]
        return np.reshape(columns, (len(at.x), self._reported_size)).T

    def _variances(self, at: Solution) -> np.ndarray:
        """J H⁻¹ Jᵀ, where J is found as the corner of the symmetric matrix [[0, Jᵀ], [J, 0]]."""
        z, size, quantities = at.mode.z, len(at.mode.z), self.target.layout.quantities

        def products(probes: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
            for probe in probes:
                _, changes, gradient = self.effects.outputs(at.x, z, None, *np.split(probe, [size]))
                yield np.concatenate([gradient, changes[1]])

        strands = strands_of(q.shape for q in (*self.effects.integrand.effects.blocks, *quantities))
        shape = (len(strands) - size, size)
        try:
            columns, rows, values = find_entries(products, strands)
        except TooCoupled:
            warn(
                "The integrated and derived quantities have no standard errors, because too many "
                f"of {list_some(q.name for q in quantities if q.size > 1)} each depend on many "
                "effects. Derive fewer."
            )
            return np.full(shape[0], np.nan)
        return at.mode.factor.variances(sparse.csr_array((values, (rows - size, columns)), shape))

    @functools.cached_property
    def _reported_size(self) -> int:
        return sum(q.size for q in self.target.layout.quantities)

    def _all_values(self, x: np.ndarray) -> np.ndarray:
        return self._remembered(self._values, x, self.target.layout.size + self._reported_size + 1)

    def complete(self, x: np.ndarray) -> np.ndarray:
        return self._all_values(x)[: self.target.layout.size]

    def report(self, x: np.ndarray) -> np.ndarray:
        return self._all_values(x)[self.target.layout.size : -1]

    def log_likelihood(self, x: np.ndarray) -> float:
        return float(self._all_values(x)[-1])

    def jacobian(self, x: np.ndarray) -> np.ndarray:
        return self._remembered(self._slopes, x, (self._reported_size, len(x)))

    def conditional_variance(self, x: np.ndarray) -> np.ndarray:
        return self._remembered(self._variances, x, self._reported_size)
