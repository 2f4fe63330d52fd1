"""`pj.optimize`: the minimum of a plain function, with the path to it and a diagnosis."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from probjax.optimize.bounds import link, unlink
from probjax.optimize.compiled import Compiled
from probjax.optimize.findings import SOUND_KINDS, Solution, best
from probjax.optimize.first_order import run_optax
from probjax.optimize.flattening import Form, Tree
from probjax.optimize.function import Observer, Point, lower
from probjax.optimize.messages import describe_findings, moved_scalars
from probjax.optimize.progress import watching
from probjax.optimize.search import judge, search
from probjax.program.core import Program, trace
from probjax.runtime.errors import require_count
from probjax.runtime.placement import placed, settle_place
from probjax.runtime.problems import Problem, warn_of
from probjax.runtime.pytree import Pytree

if TYPE_CHECKING:
    from optax import GradientTransformation

_OPTIMIZER_STEPS = 1000  # Before Newton's method takes over.
_START_RADIUS = 2.0  # Of random starts: in e-folds, or in multiples of a coordinate's size.
_INSET = 0.01  # A start on a bound moves inside by this share of its range or size.
# The search's tolerances suit a function that varies by between 1 and this much.
_LARGEST_VARIATION = 1e12
_WORTH_RESCALING = 10


@dataclass(frozen=True, eq=False)
class Optimum:
    """The result of `pj.optimize`: the minimum of a function, and the path that led to it.

    Attributes:
        x: The point reached, in the form of the start: a number, an array or a dict of these.
        value: The function's value there.
        converged: Whether `x` is a local minimum with no other point beside it that is as good. A
            minimum on a bound or at a corner counts.
        problems: If it is not, a `Problem` for each reason. Otherwise empty.
        path: The points visited, from the start to `x`. It has the form of the start, with an extra
            first axis on each array.
        path_values: The function's value at each of those points, of shape (point,).

    Examples:
        >>> best = pj.optimize(lambda w: w**2, 1.0, optimizer=pj.optimize.constant(0.25), steps=3)
        >>> print(best.path, best.value, best.converged)
        [1.    0.5   0.25  0.125] 0.015625 False
    """

    x: Tree
    value: float
    converged: bool
    problems: tuple[Problem, ...]
    path: Tree
    path_values: np.ndarray


@placed
def minimize(
    function: Callable[..., ArrayLike],
    start: Tree,
    *,
    args: tuple[object, ...] = (),
    bounds: tuple[Tree, Tree] | None = None,
    starts: int = 1,
    optimizer: "GradientTransformation | None" = None,
    steps: int | None = None,
    seed: int = 0,
    device: str | jax.Device | Sequence[str | jax.Device] | None = None,
    progress: bool | None = None,
) -> Optimum:
    """Minimise a function, with gradients and Hessians from JAX.

    `pj.optimize(...)` is short for `pj.optimize.minimize(...)`. It uses the same search as
    `pj.fit_mle`, finds a local minimum, and checks that it is one.

    Args:
        function: Called as `function(x, *args)`. It must be written in `jax.numpy`, and return one
            number.
        start: The first `x`: a number, an array or a dict of these.
        args: The function's other arguments, which stay fixed.
        bounds: The limits `(low, high)`. Each is None for no limit, one number for all entries, or
            in the form of `start`. A dict may leave out names that have no limit.
        starts: The number of searches. Any after the first begin at random points around `start`,
            and the best result is kept.
        optimizer: An optax optimiser, or a step rule such as `pj.optimize.momentum(0.1)`, that
            takes up to 1,000 first steps. Newton's method takes the rest, and by default all.
        steps: If given, `optimizer` takes at most this many steps, and Newton's method takes none.
        seed: The seed of the random starting points.
        device: `"cpu"`, `"gpu"` or a JAX device. By default the CPU, or a GPU if there is one and
            the function is large.
        progress: Whether to show a progress bar. By default it appears after two seconds.

    Returns:
        An `Optimum`, with the minimum `x`, its `value` and the `path` to it.

    Raises:
        ValueError: If the start is outside the bounds, the function or its gradient is not finite
            there, the function returns more than one number, or `steps` has no `optimizer`.

    Warns:
        InferenceWarning: If the result has `problems`, unless `steps` is given.

    Examples:
        >>> def bowl(p):
        ...     return (p["a"] - 3) ** 2 + (p["b"] + 1) ** 2
        >>> best = pj.optimize(bowl, {"a": 0.0, "b": 1.0}, bounds=({"b": 0}, None))
        >>> print(best.x["a"].round(4), best.x["b"].round(4), best.converged)
        3.0 0.0 True
    """
    args = tuple(args) if isinstance(args, tuple | list) else (args,)
    if steps is not None and optimizer is None:
        raise ValueError("steps= needs an optimizer, such as pj.optimize.constant(0.1).")
    steps = None if steps is None else require_count(steps, "steps")
    starts = require_count(starts, "starts")
    rng = np.random.default_rng(require_count(seed, "seed", 0))
    form, x = Form.of(start)
    limits = None if bounds is None else form.limits(bounds)

    def flat_function(flat: Array) -> Array:
        value = jnp.asarray(function(form.unflatten(flat), *args), float)
        if value.size != 1:
            raise ValueError(f"The function must return one number, not shape {value.shape}.")
        return value.reshape(())

    program = trace(flat_function, x)
    settle_place(lambda: program.work)
    with (
        watching("optimize", progress, "value", 1) as observer,
        np.errstate(all="ignore"),
    ):
        task = _Task(program, limits, len(x), observer)
        raw = task.in_units_of(1.0)
        first = _first_point(raw, x, limits)
        unit = _unit_at_start(first)
        scaled = task.in_units_of(unit)
        solutions = []
        for point in _starting_points(scaled, first.x, starts, rng):
            path = [point]
            if optimizer is not None:
                path = _divided(run_optax(raw, point, optimizer, steps or _OPTIMIZER_STEPS), unit)
            solutions.append(_finish(scaled, path, point) if steps is None else judge(scaled, path))
        solution = best(solutions)
        if steps is None:
            solution, unit = _refine(task, solution, unit, first.x)

    route = np.array([point.x for point in solution.path])
    route = route if limits is None else unlink(route, *limits)
    values = unit * np.array([point.value for point in solution.path])
    problems = _problems(solution, form)
    if steps is None:
        warn_of(problems)
    return Optimum(
        x=form.unflatten(route[-1].copy()),
        value=float(values[-1]),
        converged=solution.converged,
        problems=problems,
        path=form.unflatten(route),
        path_values=values,
    )


class _Loss(Pytree):
    """A function in multiples of `unit`, of coordinates whose bounds (if any) are at infinity."""

    def __init__(self, function: Program, limits: np.ndarray | None, unit: float) -> None:
        self.function = function
        self.limits = limits
        self.unit = unit

    def __call__(self, u: Array) -> Array:
        x = u if self.limits is None else unlink(u, self.limits[0], self.limits[1], jnp)
        return self.function(x) / self.unit


class _Task(NamedTuple):
    """The user's function of `size` numbers, before a unit is chosen for its values."""

    program: Program
    limits: np.ndarray | None
    size: int
    observer: Observer

    def in_units_of(self, unit: float) -> Compiled:
        ends = np.zeros((2, self.size), bool) if self.limits is None else np.isfinite(self.limits)
        function = Compiled(_Loss(self.program, self.limits, unit), ends)
        function.observer = lambda value: self.observer(value * unit)
        return function


def _first_point(function: Compiled, x: np.ndarray, limits: np.ndarray | None) -> Point:
    if limits is not None:
        low, high = limits
        inset = _INSET * np.minimum(high - low, np.maximum(np.abs(x), 1.0))
        x = link(x + inset * (x == low) - inset * (x == high), low, high)
    if len(x) and np.isfinite(x).all() and (point := function.at(x)).value < math.inf:
        return point
    raise ValueError(
        "The start must be finite and inside any bounds, and the function and its gradient must "
        "be finite there."
    )


def _starting_points(
    function: Compiled, first: np.ndarray, count: int, rng: np.random.Generator
) -> Iterator[Point]:
    """The first, and those of the random ones about it at which the function is finite."""
    spread = np.where(function.is_log, 1.0, np.maximum(np.abs(first), 1.0))
    offsets = rng.uniform(-_START_RADIUS, _START_RADIUS, (count, len(first)))
    offsets[0] = 0.0
    points = (function.at(first + spread * offset) for offset in offsets)
    return (point for point in points if point.value < math.inf)


def _finish(function: Compiled, path: list[Point], start: Point) -> Solution:
    """Search on from the end of a path, or from its `start` if that is lower."""
    rest = search(function, lower(function.at(path[-1].x), start), start.x, given=True)
    return rest._replace(path=path[:-1] + rest.path)


def _refine(
    task: _Task, solution: Solution, unit: float, origin: np.ndarray
) -> tuple[Solution, float]:
    """Search on, in finer units of the function's value, while those are much finer.

    A unit that suits a start high on a steep exponential is too coarse near the minimum.
    """
    while unit > 1:
        finer = _unit_at_minimum(task.in_units_of(1.0), solution.point.x)
        if not finer < unit / _WORTH_RESCALING:
            break
        function = task.in_units_of(finer)
        rest = search(function, function.at(solution.point.x), origin, given=True)
        solution = rest._replace(path=_divided(solution.path[:-1], finer / unit) + rest.path)
        unit = finer
    return solution, unit


def _unit_at_start(point: Point) -> float:
    """A unit in which the function varies about as much as a log likelihood does."""
    change = float(np.abs(point.gradient) @ np.maximum(np.abs(point.x), 1.0))
    variation = max(abs(point.value), change) or 1.0
    return variation / min(max(variation, 1.0), _LARGEST_VARIATION)


def _unit_at_minimum(function: Compiled, x: np.ndarray) -> float:
    """The same where the slope says nothing; but never below 1."""
    sizes = np.maximum(np.abs(x), 1.0)
    change = float(sizes @ np.abs(function.hessian_times(x, sizes[:, None])[:, 0]))
    return max(abs(function.at(x).value), change, _LARGEST_VARIATION) / _LARGEST_VARIATION


def _divided(path: list[Point], unit: float) -> list[Point]:
    return [point._replace(value=point.value / unit) for point in path]


def _problems(solution: Solution, form: Form) -> tuple[Problem, ...]:
    size = len(solution.point.x)
    masks = {kind: np.zeros(size, bool) for kind in solution.kinds}
    for finding in solution.findings:
        masks[finding.kind][finding.coordinate] = True
    if solution.root is not None and "unidentified" in masks:
        masks |= moved_scalars(solution, np.eye(size), np.linalg.norm(solution.root, axis=1))
    # A minimum at a bound or a corner is no fault here, where there are no errors to spoil.
    faults = {kind: mask for kind, mask in masks.items() if kind not in SOUND_KINDS}
    return describe_findings(faults, *form.names())
