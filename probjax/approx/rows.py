"""The density of a model with many rows, added up a chunk at a time, so that nothing is copied."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.approx.space import Space
from probjax.fit.batches import Batch, RowBatches, on_batch, row_batches
from probjax.modeling.starts import Region
from probjax.modeling.structure import Structure
from probjax.modeling.target import Target, total
from probjax.optimize.minibatch import device_room
from probjax.runtime.compiling import compiled
from probjax.runtime.devices import current_place, on_all_cores
from probjax.runtime.errors import ModelError

_NUMBERS_A_CHUNK = 2**17  # Of the data: a CPU's cache holds them while many points are evaluated.
_LEAST_CHUNK = 256  # Rows.
_POINTS_FOR_VALUES = 32  # In one call.
_TASKS = 8  # Among which the chunks are shared, whatever the cores, since sums depend on order.
# A subsample has at least so many rows, and so many for each parameter.
_SUBSAMPLE = (50_000, 200)
_SAME = 1e-10  # The relative difference that rounding may leave between two ways to one density.
_OFF_CENTRE = 0.3


class Chunks(NamedTuple):
    """One chunk's target, and the columns that chunks are cut from. A row counts `weight` times."""

    part: Target
    columns: Batch
    rows: int
    size: int
    weight: float = 1.0


class Rows(Space):
    """A target's density, from `chunks` of its rows."""

    def __init__(self, target: Target, region: Region, chunks: Chunks) -> None:
        work = chunks.part.program.work * chunks.rows / chunks.size
        super().__init__(target, target.layout, region, work, ())
        self.chunks = chunks
        self._part = jax.device_put(chunks.part)

    def subsample(self, rng: np.random.Generator) -> "Rows":
        """A cheaper density with about the same curvature, and a peak not far off."""
        _, columns, rows, size, _ = self.chunks
        count = max(_SUBSAMPLE[0], _SUBSAMPLE[1] * self.size, size)
        if 2 * count > rows:
            return self
        chosen = np.sort(rng.choice(rows, count, replace=False))
        cut = {number: column[chosen] for number, column in columns.items()}
        chunks = self.chunks._replace(columns=cut, rows=count, weight=rows / count)
        return Rows(self.target, self.region, chunks)

    def _values(self, points: np.ndarray) -> np.ndarray:
        if len(points) < _POINTS_FOR_VALUES // 8:
            return self._gradients(points)[0]
        return self._added_up(_chunk_values, points, _POINTS_FOR_VALUES)[:, 0]

    def _gradients(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = self._added_up(_chunk_gradients, points, 1)
        return rows[:, 0], rows[:, 1:]

    def _added_up(self, job: Callable[..., Array], points: np.ndarray, width: int) -> np.ndarray:
        _, columns, rows, size, weight = self.chunks
        groups = np.resize(points, (-(-len(points) // width), width, self.size))

        def arguments(first: int) -> tuple[object, ...]:
            start = min(first, rows - size)  # The last chunk is filled up with rows that are done.
            batch = {number: column[start : start + size] for number, column in columns.items()}
            return self._part, batch, np.array([first - start, weight, first == 0], float)

        program = compiled(job, *arguments(0), groups[0], large_arrays=True, one_core=True)

        @jax.enable_x64(True)
        def task(firsts: np.ndarray) -> np.ndarray:
            sums = np.zeros(())
            for first in firsts:
                chunk = arguments(first)
                sums = sums + np.vstack([program(*chunk, group) for group in groups])
            return sums

        parts = on_all_cores(task, np.array_split(np.arange(0, rows, size), _TASKS))
        return functools.reduce(np.add, parts)[: len(points)]


def in_chunks(structure: Structure, target: Target, region: Region) -> Rows:
    """Raises `ModelError` unless the target's density is the sum of its chunks'."""
    one_row = sum(np.prod(column.shape[1:], dtype=int) for column in structure.columns)
    batches = row_batches(
        structure, target, max(int(_NUMBERS_A_CHUNK // max(one_row, 1)), _LEAST_CHUNK)
    )
    columns: Batch = batches.columns
    is_small = sum(column.nbytes for column in columns.values()) <= device_room()
    if is_small and current_place().local.platform != "cpu":
        columns = jax.device_put(columns)
    space = Rows(target, region, Chunks(batches.part, columns, batches.rows, batches.size))
    _require_same_density(space)
    return space


def log_likelihood(batches: RowBatches, batch: Batch, x: Array) -> Array:
    """An unbiased estimate of the whole log likelihood, from one batch."""
    terms = on_batch(batches.part, batch).evaluate(x, lambda run: run.log_likelihoods)
    return total(terms.values()) * batches.rows / batches.size


def log_prior(part: Target, x: Array) -> Array:
    """With the Jacobians."""
    return part.log_prior(part.evaluate(x))


def _require_same_density(space: Rows) -> None:
    """A model that centres a column, say, would centre each batch on its own."""
    target = space.target
    centre, spread = space.region
    slots = target.program.outputs
    for reach in (_OFF_CENTRE, _OFF_CENTRE / 100):
        x = centre + reach * np.maximum(spread, _OFF_CENTRE) * np.sin(1.0 + np.arange(space.size))
        wanted = [slots.log_likelihoods, slots.log_priors, slots.log_jacobians]
        terms = jax.tree.leaves(target.program.evaluate(wanted, target.layout.split(x)))
        whole = sum(term.sum() for term in terms)
        if np.isfinite(whole):
            if np.isclose(space.values(x[None])[0], whole, rtol=_SAME, atol=_SAME):
                return
            break
    raise ModelError(
        "batch_size= needs a log likelihood for each row that depends on that row alone, and "
        "priors that do not read the rows. This model's density differs when its rows are taken in "
        "batches, as it does if it uses x.mean(), len(y) or a lag, or is not finite near its "
        "start. Work such values out beforehand and pass them as data, or leave batch_size out."
    )


def _chunk_density(part: Target, batch: Batch, controls: Array, x: Array) -> Array:
    """`controls` are the rows to skip, the weight of each other, and whether the priors count."""
    skipped, weight, is_first = controls
    terms = on_batch(part, batch).evaluate(x, lambda run: run.log_likelihoods)
    by_row = sum(term.reshape(len(term), -1).sum(axis=1) for term in terms.values())
    counted = jnp.where(jnp.arange(len(by_row)) >= skipped, by_row, 0.0)
    return weight * counted.sum() + is_first * log_prior(part, x)


def _chunk_values(part: Target, batch: Batch, controls: Array, points: Array) -> Array:
    return jax.vmap(functools.partial(_chunk_density, part, batch, controls))(points)[:, None]


def _chunk_gradients(part: Target, batch: Batch, controls: Array, points: Array) -> Array:
    density = functools.partial(_chunk_density, part, batch, controls)
    value, gradient = jax.value_and_grad(density)(points[0])
    return jnp.concatenate([value[None], gradient])[None]
