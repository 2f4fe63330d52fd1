"""Tell a proper minimum from the places where a gradient merely vanishes, or descent stops.

A minimum is proper if the Hessian still holds a little way off in every direction, for then an
exact one lies close by (Kantorovich's theorem). Coordinates are set aside until that is true of the
rest. Each of those is then followed both ways, to see whether and how the function rises. Lengths
are standard errors, factors or e-folds, so no verdict depends on units.
"""

import math
from typing import NamedTuple

import numpy as np

from probjax.optimize.curvature import Curvature
from probjax.optimize.damped import newton, noise
from probjax.optimize.function import Function, Point, Restricted, precision

_RISE = 1e-3  # A change in log density that is real, though too small to matter.
_MOST_PROFILES = 12  # How many coordinates may be followed round bends, which takes refitting.


class Finding(NamedTuple):
    """What is amiss with a coordinate. `direction` is the move, of telling size, that shows it.

    The kinds: `boundary`, `wall` (the function stops being finite), `runaway`, `unidentified`,
    `kink`, `unbounded`, `not_converged`.
    """

    kind: str
    coordinate: int
    direction: np.ndarray


class Diagnosis(NamedTuple):
    """`root @ root.T` inverts the Hessian with the coordinates of `findings` held.

    `better` is a lower point that was met on the way, which voids the rest.
    """

    findings: tuple[Finding, ...]
    root: np.ndarray
    better: Point | None = None


class _Lower(Exception):
    """Carries a point that is lower than the supposed minimum."""


def diagnose(
    function: Function, point: Point, curvature: Curvature, start: np.ndarray, walls: np.ndarray
) -> Diagnosis:
    """Examine a stationary point, reached from `start`, at which `walls` block some coordinates."""
    free, faded, block = _regular_part(function, point, curvature, ~walls)
    size = len(free)
    root = np.zeros((size, free.sum()))
    root[free] = block.root
    findings = _along_axes("wall", walls, curvature)
    lost, slack = faded & (np.diag(curvature.matrix) != 0), 1e-10 + noise(point, curvature)
    # In a separation the coefficients can grow only together, so try that before each by itself.
    ray = np.where(lost & ~function.ends.any(axis=0), point.x, 0.0)
    if ray.any() and function.at(point.x + ray).value < point.value + slack:
        back = [function.at(point.x - ray * (1 - 0.6**k)).value - point.value for k in range(1, 12)]
        if max(back) > _RISE and any(slack < rise < _RISE for rise in back):
            axes = np.diag(ray)
            findings += [Finding("runaway", int(j), axes[j]) for j in np.flatnonzero(ray)]
    done = [finding.coordinate for finding in findings]
    held = np.setdiff1d(np.flatnonzero(~free), done).astype(int)
    for count, j in enumerate(held):
        direction = np.eye(1, size, j)[0]
        if not faded[j]:
            direction -= root @ (curvature.matrix[j] @ root)
        others = ~walls & (np.arange(size) != j) & (count < _MOST_PROFILES)
        walk = _Walk(function, point, direction, others, slack)
        try:
            kind, outward = walk.judge(j, start[j], 1 / curvature.scale[j])
        except _Lower as lower:
            return Diagnosis((), root, lower.args[0])
        findings.append(Finding(kind, j, direction * outward))
    if any(finding.kind == "runaway" for finding in findings):
        # Once some rows are predicted perfectly, every coefficient that only they inform fades too.
        for i, (kind, j, direction) in enumerate(findings):
            if lost[j] and kind in ("unidentified", "kink"):
                findings[i] = Finding("runaway", j, direction)
    return Diagnosis(tuple(findings), root)


def diagnose_failure(
    function: Function, point: Point, curvature: Curvature, start: np.ndarray
) -> Diagnosis:
    """Say why descent stopped short: the function has no floor, or the optimiser just failed."""
    logs = function.ends.any(axis=0)
    travel, spike = point.x - start, curvature.rounding(point.x) > 1e-3
    still_falling = point.gradient * np.sign(travel) * np.where(logs, 1, np.abs(point.x)) < -0.01
    far = np.where(logs, np.abs(travel) > 60, np.abs(point.x) > 1e50 * (1 + np.abs(start)))
    culprits = far & still_falling | function.collapsing(point.x)
    if spike.any():  # Some scale has shrunk to the spacing of floats.
        culprits |= logs & (np.abs(travel) > 10)
        culprits |= spike & ~culprits.any()
    kind = "unbounded" if culprits.any() else "not_converged"
    if not culprits.any():
        pull = np.abs(curvature.step(point.gradient) * curvature.scale)
        culprits = ~(pull < 0.1 * pull.max())
    return Diagnosis(tuple(_along_axes(kind, culprits, curvature)), np.zeros((len(start), 0)))


def _along_axes(kind: str, chosen: np.ndarray, curvature: Curvature) -> list[Finding]:
    steps = np.diag(1 / curvature.scale)
    return [Finding(kind, int(j), steps[j]) for j in np.flatnonzero(chosen)]


def _regular_part(
    function: Function, point: Point, curvature: Curvature, free: np.ndarray
) -> tuple[np.ndarray, np.ndarray, Curvature]:
    """The coordinates with a proper minimum, those that fail even alone, and the former's block."""
    from scipy.linalg import qr

    gaps = np.linalg.norm(curvature.rounding(point.x))
    reach = min(max(precision() ** 0.25, 100 * gaps), 0.3)

    def holds(direction: np.ndarray, among: np.ndarray, root: np.ndarray) -> bool:
        """Whether the gradient changes as the Hessian says, along `root @ direction`."""
        step = np.zeros(len(among))
        step[among] = root @ direction
        length = min(max(reach, 10 * abs(point.gradient @ step)), 0.3)
        for signed in (length, -length):
            near = function.at(point.x + signed * step)
            change = (near.gradient - point.gradient)[among] @ root / signed
            if near.value == math.inf or not np.linalg.norm(change - direction) < 0.5:
                return False
        return True

    def all_hold(block: Curvature) -> bool:
        mixed = np.random.default_rng(0).uniform(0.3, 1.5, free.sum()) / math.sqrt(free.sum() or 1)
        return all((block.values > 0) & ~block.flat) and holds(mixed, free, block.root)

    faded, block = np.zeros(len(free), bool), curvature.block(free)
    if all_hold(block):
        return free, faded, block
    for j, bend in enumerate(np.diag(curvature.matrix)):
        alone = np.arange(len(free)) == j
        faded[j] = free[j] and not (bend > 0 and holds(np.ones(1), alone, np.eye(1) / bend**0.5))
    free = free & ~faded
    while not all_hold(block := curvature.block(free)):
        root, bad = block.root, (block.values <= 0) | block.flat
        for k in np.flatnonzero(~bad & (block.values < 0.1)):
            bad[k] = not holds(np.ones(1), free, root[:, [k]])
        if not bad.any():
            break
        mixtures = block.vectors[:, bad] * block.scale[:, None]
        pivots = qr(mixtures.T, mode="r", pivoting=True)[1][: bad.sum()]
        free[np.flatnonzero(free)[pivots]] = False
    return free, faded, block


class _Walk(NamedTuple):
    """A walk from `origin` along `direction`. The `others` are refitted where the valley bends."""

    function: Function
    origin: Point
    direction: np.ndarray
    others: np.ndarray
    noise: float

    def judge(self, j: int, start: float, unit: float) -> tuple[str, float]:
        """The kind of fault in coordinate `j`, and a telling step in it, outwards."""
        x, ends = self.origin.x[j], self.function.ends[:, j]
        if ends.any():
            outward = unit = math.copysign(1.0, x - start if abs(x - start) > 3 else x)
            back = np.arange(1.0, min(abs(x - start), 100) + 40)
        else:
            outward, back = x, 1 - 0.6 ** np.arange(1, 41)
        behind = self.rise(-outward * back)
        if behind is None and ends.any() and (behind := self.rise(outward * back)):
            outward = -outward
        if behind is None:  # But a walk towards 0 is no walk at all if it starts there.
            sharp = self.rise(np.array([unit])) and self.rise(np.array([-unit]))
            return "kink" if sharp else "unidentified", max(abs(outward), abs(unit))
        if self.rise(outward * np.array([0.25, 1.0])):
            return "kink", outward
        if behind == "at once":
            return "unidentified", outward
        return "boundary" if ends[int(outward > 0)] else "runaway", outward

    def rise(self, offsets: np.ndarray) -> str | None:
        """Whether the function rises "at once" from a level stretch, "by degrees" or never."""
        point, reached = self.origin, 0.0
        for offset in offsets:
            trial = self.function.at(point.x + (offset - reached) * self.direction)
            if trial.value > self.origin.value + _RISE + self.noise:
                trial = self.refit(trial)
            if trial.value < self.origin.value - 1e-7 - 10 * self.noise:
                raise _Lower(trial)
            if trial.value > self.origin.value + _RISE + self.noise:
                level = self.refit(point).value < self.origin.value + self.noise
                return "at once" if level else "by degrees"
            point, reached = trial, offset
        return None

    def refit(self, point: Point) -> Point:
        goal = self.origin.value + self.noise / 2
        if not (self.others.any() and goal < point.value < math.inf):
            return point
        part = Restricted(self.function, point.x, self.others)
        end = newton(part, part.at(point.x[self.others]), steps=100, goal=goal).path[-1]
        return self.function.at(part.embed(end.x))
