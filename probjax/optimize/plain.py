"""`pj.optimize`: the minimum of a plain function, with the path to it and a verdict."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.optimize.descent import run_optax
from probjax.optimize.function import Compiled, Point, lower
from probjax.optimize.search import best, judge, search
from probjax.optimize.verdict import put_into_words, spoiled
from probjax.program.core import Program, trace
from probjax.runtime.devices import find_place, running_on
from probjax.runtime.errors import require_count
from probjax.runtime.problems import Problem, warn_of
from probjax.runtime.pytree import Pytree


@dataclass(frozen=True, eq=False)
class Optimum:
    """`x` has the form of the start, as has `path`, with a first axis for the points visited."""

    x: Any
    value: float
    converged: bool
    problems: tuple[Problem, ...]
    path: Any
    path_values: np.ndarray


class _Loss(Pytree):
    """A function in multiples of `unit`, of coordinates whose bounds (if any) are at infinity."""

    def __init__(self, function: Program, limits: np.ndarray | None, unit: float) -> None:
        self.function, self.limits, self.unit = function, limits, unit

    def __call__(self, u: Array) -> Array:
        return self.function(_constrain(jnp, u, self.limits)) / self.unit


def minimize(
    function: Callable[..., Any],
    start: Any,
    *,
    args: tuple[Any, ...] = (),
    bounds: tuple[Any, Any] | None = None,
    starts: int = 1,
    optimizer: Any = None,
    steps: int | None = None,
    seed: int = 0,
    device: Any = None,
) -> Optimum:
    """Minimise `function(x, *args)`, where `x` is a number, an array or a dict of these.

    `bounds` is `(low, high)`, each None, a number or something like `start`. With `starts` above
    1 the search is repeated from random points. An optax `optimizer` or a step rule takes the
    first steps, and Newton's method the rest; but given `steps`, it takes that many and no more.
    """
    args = tuple(args) if isinstance(args, tuple | list) else (args,)
    if steps is not None and optimizer is None:
        raise ValueError("steps= needs an optimizer, such as pj.optimize.constant(0.1).")
    leaves, structure = jax.tree.flatten(start, is_leaf=lambda node: isinstance(node, list))
    shapes = [np.shape(leaf) for leaf in leaves]
    x = np.concatenate([np.ravel(np.asarray(leaf, float)) for leaf in leaves] or [np.zeros(0)])
    cuts = np.cumsum([math.prod(shape) for shape in shapes])[:-1]

    def unflatten(flat: Any) -> Any:
        pieces = zip(
            (jnp if isinstance(flat, Array) else np).split(flat, cuts, -1), shapes, strict=True
        )
        arrays = [piece.reshape(flat.shape[:-1] + shape)[()] for piece, shape in pieces]
        return jax.tree.unflatten(structure, arrays)

    def flat_function(flat: Array) -> Array:
        value = jnp.asarray(function(unflatten(flat), *args), float)
        if value.size != 1:
            raise ValueError(f"The function must return one number, not shape {value.shape}.")
        return value.reshape(())

    limits = None if bounds is None else _limits(bounds, structure, shapes)
    ends = np.zeros((2, len(x)), bool) if limits is None else np.isfinite(limits)
    rng, program = np.random.default_rng(require_count(seed, "seed", 0)), trace(flat_function, x)
    with running_on(find_place(device, lambda: program.work)), np.errstate(all="ignore"):
        raw = Compiled(_Loss(program, limits, 1.0), ends)
        u = _unconstrain(x, limits)
        if not (len(u) and np.isfinite(u).all()) or (first := raw.at(u)).value == math.inf:
            raise ValueError(
                "The start must be finite and inside any bounds, and the function and its "
                "gradient must be finite there."
            )
        unit = _unit(raw, first)
        scaled = Compiled(_Loss(program, limits, unit), ends)
        spread = np.where(ends.any(axis=0), 1.0, np.maximum(np.abs(first.x), 1.0))
        solutions = []
        for k in range(require_count(starts, "starts")):
            point = scaled.at(first.x + min(k, 1) * spread * rng.uniform(-2, 2, len(x)))
            if point.value == math.inf:
                continue
            path = [point]
            if optimizer is not None:
                count = 1000 if steps is None else require_count(steps, "steps")
                visited = run_optax(raw, point, optimizer, count)
                path = [p._replace(value=p.value / unit) for p in visited]
            if steps is not None:
                solutions.append(judge(scaled, path))
                continue
            rest = search(scaled, lower(scaled.at(path[-1].x), point), point.x, given=True)
            solutions.append(rest._replace(path=path[:-1] + rest.path))
        solution = best(solutions)
        # A unit that suits the top of an exponential wall is too coarse for its foot.
        while (
            steps is None and unit > 1 and (finer := _unit_near(raw, solution.point.x)) < unit / 10
        ):
            scaled = Compiled(_Loss(program, limits, finer), ends)
            rest = search(scaled, scaled.at(solution.point.x), first.x, given=True)
            path = [p._replace(value=p.value * (unit / finer)) for p in solution.path[:-1]]
            solution, unit = rest._replace(path=path + rest.path), finer
        route = _constrain(np, np.array([point.x for point in solution.path]), limits)
    values = unit * np.array([point.value for point in solution.path])
    masks = {kind: np.zeros(len(x), bool) for kind in solution.kinds}
    for finding in solution.findings:
        masks[finding.kind][finding.coordinate] = True
    if solution.root is not None and "unidentified" in masks:
        masks |= spoiled(solution, np.eye(len(x)), np.linalg.norm(solution.root, axis=1))
    # A minimum at a bound or a corner is no fault here, where there are no errors to spoil.
    masks = {kind: mask for kind, mask in masks.items() if kind not in ("boundary", "wall", "kink")}
    problems = put_into_words(masks, *_names(structure, shapes))
    warn_of(problems if steps is None else ())
    end = unflatten(route[-1].copy())
    return Optimum(end, float(values[-1]), solution.converged, problems, unflatten(route), values)


def _unit(function: Compiled, point: Point) -> float:
    """A unit in which the function varies about as much as a log likelihood does."""
    change = float(np.abs(point.gradient) @ np.maximum(np.abs(point.x), 1.0))
    size = max(abs(point.value), change) or 1.0
    return size / min(max(size, 1.0), 1e12)


def _unit_near(function: Compiled, x: np.ndarray) -> float:
    """The same at a minimum, where the slope says nothing; but never below 1."""
    sizes = np.maximum(np.abs(x), 1.0)
    bend = sizes @ np.abs(function.hessian_times(x, sizes[:, None])[:, 0])
    return max(abs(function.at(x).value), float(bend), 1e12) / 1e12


def _limits(bounds: Any, structure: Any, shapes: list[Any]) -> np.ndarray:
    if len(bounds) != 2 or (isinstance(bounds, list) and isinstance(bounds[0], tuple)):
        raise ValueError("bounds is (low, high), each like the start: not a pair for each entry.")
    rows = []
    for bound, far in zip(bounds, (-np.inf, np.inf), strict=True):
        if isinstance(bound, dict):
            bound = dict.fromkeys(structure.unflatten(shapes)) | bound
        alike = bound is None or np.isscalar(bound)
        parts = [bound] * len(shapes) if alike else structure.flatten_up_to(bound)
        arrays = [
            np.broadcast_to(np.array(p, float), s) for p, s in zip(parts, shapes, strict=True)
        ]
        row = np.concatenate([array.ravel() for array in arrays])
        rows.append(np.where(np.isnan(row), far, row))  # None has become NaN.
    return np.array(rows)


def _constrain(xp: Any, u: Any, limits: Any) -> Any:
    if limits is None:
        return u
    has_low, has_high = xp.isfinite(limits)
    low, high = xp.where(xp.isfinite(limits), limits, 0.0)
    growth = xp.exp(xp.where(has_low == has_high, 0.0, xp.where(has_low, u, -u)))
    between = low + (high - low) * xp.exp(-xp.logaddexp(0.0, -u))
    if_low = xp.where(has_high, between, low + growth)
    return xp.where(has_low, if_low, xp.where(has_high, high - growth, u))


def _unconstrain(x: np.ndarray, limits: np.ndarray | None) -> np.ndarray:
    if limits is None:
        return x
    inset = 0.01 * np.minimum(limits[1] - limits[0], np.maximum(np.abs(x), 1.0))
    x = x + inset * (x == limits[0]) - inset * (x == limits[1])  # A bound itself is at infinity.
    above, below = np.where(np.isfinite(limits), np.log([x - limits[0], limits[1] - x]), 0.0)
    return np.where(np.isfinite(limits).any(axis=0), above - below, x)


def _names(structure: Any, shapes: list[Any]) -> tuple[list[str], list[str]]:
    """For each coordinate, the name of its array and its own."""
    paths = jax.tree.leaves_with_path(structure.unflatten(range(len(shapes))))
    arrays = [jax.tree_util.keystr(path, simple=True, separator=".") or "x" for path, _ in paths]
    places = [(name, at) for name, s in zip(arrays, shapes, strict=True) for at in np.ndindex(s)]
    return [name for name, _ in places], [f"{name}{list(at) or ''}" for name, at in places]
