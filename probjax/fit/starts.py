"""Where a fit's searches begin."""

from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.fit.joint import Joint, Loss, weigh
from probjax.fit.objective import Objective
from probjax.modeling.model import Model
from probjax.modeling.starts import Region, best_start, explain_no_start
from probjax.modeling.target import total
from probjax.modeling.terms import Observation
from probjax.optimize.damped import newton
from probjax.optimize.function import Compiled, Point
from probjax.optimize.search import MOST_DENSE, Solution


def starting_points(
    objective: Objective, whole: Region, count: int, rng: np.random.Generator, model: Model
) -> Iterator[Point]:
    """Next to the region's centre, and then anywhere in it or about the values given."""
    region = Region(*(objective.free_part(part) for part in whole))

    def anywhere(region: Region, tries: int) -> Point | None:
        x = best_start(
            region, lambda xs: -np.array([objective.at(x).value for x in xs]), rng, tries
        )
        return None if x is None else objective.at(x)

    centre = objective.at(region.centre)
    # A nudge breaks the symmetry of, say, a mixture. It must be small in the model's own units.
    nudge = region.spread * rng.uniform(-0.1, 0.1, len(region.spread))
    nudged = (objective.at(region.centre + nudge * 1e-3**k) for k in range(6))
    limit = centre.value + 1 + 0.1 * abs(centre.value)
    first = next((point for point in nudged if point.value < limit), centre)
    if first.value == np.inf and not (first := anywhere(region, 16)):  # type: ignore[assignment]
        objective.explain_failure(region.centre)
        explain_no_start(objective.target, whole.centre, model.data)
    yield first
    logs = objective.ends.any(axis=0)
    spread = np.where(logs | (first.x == 0), 1.0, np.abs(first.x) / 2)
    wider = Region(first.x, np.where(region.spread > 0, region.spread, spread))
    for _ in range(count - 1):
        yield anywhere(wider, 2) or first


def revive(
    objective: Objective, solution: Solution, first: Point, rng: np.random.Generator
) -> Point | None:
    """Another start, if entries of a vector have drifted out of play: beside the other entries.

    From a start far from the data, that is the fate of all but one component of a mixture.
    """
    if solution.root is None or not solution.kinds >= {"boundary", "unidentified"}:
        return None
    x, se = first.x.copy(), np.linalg.norm(solution.root, axis=1)
    for block in objective.layout.slices.values():
        if (alive := se[block] > 0).any():
            centre, spread = (np.median(each[block][alive]) for each in (solution.point.x, se))
            x[block] = centre + 3 * spread * rng.permutation(np.linspace(-1, 1, len(alive)))
    return point if (point := objective.at(x)).value < np.inf else None


def sorted_start(objective: Objective, first: Point) -> Point | None:
    """For a model with hidden states, the fit that gives each an equal share of the sorted data."""
    program = objective.target.program
    hidden = any(map(_has_states, program.outputs.observations.values()))
    if not (hidden and isinstance(objective, Joint)) or len(first.x) > MOST_DENSE / 10:
        return None
    labelled = Compiled(
        _SortedLoss(objective.target, objective.priors), objective.ends, program.largest_array
    )
    if (start := labelled.at(first.x)).value == np.inf:
        return None
    point = objective.at(newton(labelled, start, steps=100).path[-1].x)
    return point if point.value < np.inf else None


def _has_states(term: Observation) -> bool:
    return term.distribution._has_hidden_states()


class _SortedLoss(Loss):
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
    state = jnp.sum(keys > jnp.nanquantile(keys, np.arange(1, states) / states), -1, keepdims=True)
    # Every state gets a little of every row, so that none can collapse onto tied values.
    shares = jnp.where(jnp.isfinite(logs), logs, 0.0) * ((state == np.arange(states)) + 0.01)
    return weigh(
        term, shares.sum(range(value.ndim - term.distribution.support.event_ndim, logs.ndim))
    )
