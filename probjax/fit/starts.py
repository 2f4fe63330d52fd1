"""Where a fit's searches begin."""

import math
from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.fit.joint import Joint, Loss, weigh
from probjax.fit.objective import Objective
from probjax.modeling.data import Data
from probjax.modeling.starts import Region, best_start, explain_no_start
from probjax.modeling.target import total
from probjax.modeling.terms import Observation
from probjax.optimize.compiled import Compiled
from probjax.optimize.findings import Solution
from probjax.optimize.function import Point, lower
from probjax.optimize.levenberg_marquardt import LevenbergMarquardt
from probjax.optimize.newton_loop import newton

# A nudge breaks the symmetry of, say, a mixture. It must be small in the model's own units, so
# ever smaller ones are tried, until one costs under 1 plus a share of the objective.
_NUDGE = 0.1
_NUDGE_SCALES = 1e-3 ** np.arange(6)
_NUDGE_COST = 0.1
_TRIES_FOR_FIRST = 16
_TRIES_FOR_OTHERS = 2

_REVIVED_SPREAD = 3  # In standard errors.

_RAISED_OFFSETS = (-4.0, -2.0, 0.0, 2.0)  # From the log scale that has risen most.
_MOST_RAISED = 5
LEAST_GAIN = 1e-3
_FAR_MOVE = math.log(100)  # Of a log scale, from its start.

_MOST_SORTED = 300  # Coordinates, since that start takes a search of its own.
_SORTED_STEPS = 100
_STRAY_SHARE = 0.01  # Every state gets this much of every row, lest it collapse onto tied values.


def starting_points(
    objective: Objective, whole: Region, count: int, rng: np.random.Generator, data: Data
) -> Iterator[Point]:
    """Next to the region's centre, and then anywhere in it or about the values given."""
    region = Region(objective.free_part(whole.centre), objective.free_part(whole.spread))
    first = _near_centre(objective, region, rng) or _anywhere(
        objective, region, _TRIES_FOR_FIRST, rng
    )
    if first is None:
        objective.explain_failure(region.centre)
        explain_no_start(objective.target, whole.centre, data)
    yield first

    about_given = np.where(objective.is_log | (first.x == 0), 1.0, np.abs(first.x) / 2)
    wider = Region(first.x, np.where(region.spread > 0, region.spread, about_given))
    for _ in range(count - 1):
        yield _anywhere(objective, wider, _TRIES_FOR_OTHERS, rng) or first


def revived_start(
    objective: Objective, solution: Solution, first: Point, rng: np.random.Generator
) -> Point | None:
    """Another start, if some entries of a vector no longer affect the likelihood.

    From a start far from the data, that happens to all but one component of a mixture. The new
    start spreads every vector's entries around those that still have a standard error.
    """
    if solution.root is None or not solution.kinds >= {"boundary", "unidentified"}:
        return None
    x = first.x.copy()
    se = np.linalg.norm(solution.root, axis=1)
    for block in objective.layout.slices.values():
        if (alive := se[block] > 0).any():
            centre = np.median(solution.point.x[block][alive])
            spread = _REVIVED_SPREAD * np.median(se[block][alive])
            x[block] = centre + spread * rng.permutation(np.linspace(-1, 1, len(alive)))
    return _if_finite(objective.at(x))


def recentred_start(objective: Objective, solution: Solution, centre: np.ndarray) -> Point | None:
    """Another start, if a scale seems to collapse: the scales are kept, and the rest are reset.

    For a response in tiny units, the integrated effects must cancel a slightly wrong intercept to
    the last digit. Their modes then become too sharp to find before the scale is small enough.
    """
    if not (objective.integrated and "unbounded" in solution.kinds) or objective.is_log.all():
        return None
    return _if_finite(objective.at(np.where(objective.is_log, solution.point.x, centre)))


def raised_start(objective: Objective, solution: Solution, first: Point) -> Point | None:
    """Another start, if a scale of integrated effects has vanished but fits better when raised.

    For a response in large units, the search raises the residual scale first. The other scales are
    then so small beside it that the likelihood is flat in them.
    """
    logs = np.flatnonzero(objective.is_log)
    if not (objective.integrated and len(logs) and solution.kinds & {"boundary", "unidentified"}):
        return None
    x = solution.point.x
    level = first.x + np.max((x - first.x)[logs], initial=0, where=np.isfinite(x[logs]))
    behind = logs[x[logs] < level[logs] + _RAISED_OFFSETS[0]][:_MOST_RAISED]
    places = np.arange(len(x))
    raised = (np.where(places == j, level + by, x) for j in behind for by in _RAISED_OFFSETS)
    lowest = lower(solution.point, *map(objective.at, raised))
    return lowest if lowest.value < solution.point.value - LEAST_GAIN else None


def levelled_start(objective: Objective, solution: Solution, first: Point) -> Point | None:
    """Another start, if a scale has vanished in a search that began in quite the wrong units.

    On its long way the search may have passed a higher maximum inside the range. In the new start
    the vanished scales have moved as far as the largest of the others.
    """
    if not (objective.integrated and "boundary" in solution.kinds) or solution.root is None:
        return None
    x = solution.point.x
    is_regular = np.linalg.norm(solution.root, axis=1) > 0
    moves = (x - first.x)[objective.is_log & is_regular]
    if not len(moves) or abs(moves.max()) < _FAR_MOVE:
        return None
    level = first.x + moves.max()
    vanished = objective.is_log & ~is_regular & (x < level)
    return _if_finite(objective.at(np.where(vanished, level, x))) if vanished.any() else None


def sorted_start(objective: Objective, first: Point) -> Point | None:
    """For a model with hidden states, the fit that gives each an equal share of the sorted data."""
    program = objective.target.program
    has_states = any(map(_has_states, program.outputs.observations.values()))
    if not (has_states and isinstance(objective, Joint)):
        return None
    return descended_start(objective, _SortedLoss(objective.target, objective.priors), first)


def descended_start(objective: Objective, loss: Loss, first: Point) -> Point | None:
    """Where another loss of the same coordinates leads from the `first` start."""
    if len(first.x) > _MOST_SORTED:
        return None
    labelled = Compiled(loss, objective.ends, loss.target.program.largest_array)
    if (start := _if_finite(labelled.at(first.x))) is None:
        return None
    descent = newton(labelled, start, LevenbergMarquardt(), steps=_SORTED_STEPS)
    return _if_finite(objective.at(descent.path[-1].x))


def _near_centre(objective: Objective, region: Region, rng: np.random.Generator) -> Point | None:
    centre = objective.at(region.centre)
    nudge = region.spread * rng.uniform(-_NUDGE, _NUDGE, len(region.spread))
    highest = centre.value + 1 + _NUDGE_COST * abs(centre.value)
    nudged = (objective.at(region.centre + nudge * scale) for scale in _NUDGE_SCALES)
    return _if_finite(next((point for point in nudged if point.value < highest), centre))


def _anywhere(
    objective: Objective, region: Region, tries: int, rng: np.random.Generator
) -> Point | None:
    def score(points: np.ndarray) -> np.ndarray:
        return -np.array([objective.at(x).value for x in points])

    x = best_start(region, score, rng, tries)
    return None if x is None else objective.at(x)


def _if_finite(point: Point) -> Point | None:
    return point if point.value < math.inf else None


def _has_states(term: Observation) -> bool:
    return term.distribution._has_hidden_states()


class _SortedLoss(Loss):
    """The loss as if each row's hidden state were known, from the rank of its value."""

    def __call__(self, x: Array) -> Array:
        run = self.target.evaluate(x)
        terms = {name: _as_sorted(t) for name, t in run.observations.items() if _has_states(t)}
        return -total((run.log_likelihoods | terms).values()) - self.log_prior(x)


def _as_sorted(term: Observation) -> Array:
    value = term.usable_value()
    logs = term.distribution._state_logs(value)
    *shape, states = logs.shape
    keys = jnp.reshape(value, (*shape, -1))[..., :1].astype(logs.dtype)
    if (included := term.included()) is not None:
        keys = jnp.where(included.T, keys.T, jnp.nan).T
    cuts = jnp.nanquantile(keys, np.arange(1, states) / states)
    state = jnp.sum(keys > cuts, axis=-1, keepdims=True)
    shares = (state == np.arange(states)) + _STRAY_SHARE
    weighted = jnp.where(jnp.isfinite(logs), logs, 0.0) * shares
    batch_ndim = value.ndim - term.distribution.support.event_ndim
    return weigh(term, weighted.sum(range(batch_ndim, logs.ndim)))
