"""The density of a model with many rows, added up a chunk at a time, so that nothing is copied."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.approx.space import Space
from probjax.fit.batches import Batch, RowBatches, on_batch, row_batches
from probjax.fit.units import row_counts
from probjax.modeling.starts import Region
from probjax.modeling.structure import Structure
from probjax.modeling.target import Target, total
from probjax.optimize.minibatch import device_room
from probjax.runtime.compiling import compiled, to_host
from probjax.runtime.devices import current_place
from probjax.runtime.errors import ModelError
from probjax.runtime.threads import on_all_cores

_NUMBERS_A_CHUNK = 2**17  # Of the data: a CPU's cache holds them while many points are evaluated.
_LEAST_CHUNK = 256  # Rows.
_POINTS_FOR_VALUES = 32  # In one call.
_FEW_POINTS = 4  # Their gradients are quicker than a whole call's values.
_TASKS = 8  # Among which the chunks are shared, whatever the cores, since sums depend on order.
_LEAST_SUBSAMPLE = 50_000  # Rows.
_ROWS_A_PARAMETER = 200  # That a subsample has at least.
_SAME = 1e-10  # The relative difference that rounding may leave between two ways to a value.
_OFF_CENTRE = 0.3  # Batches are compared this far from the start, where zeros could hide a change.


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
        count = max(_LEAST_SUBSAMPLE, _ROWS_A_PARAMETER * self.size, size)
        if 2 * count > rows:
            return self
        chosen = np.sort(rng.choice(rows, count, replace=False))
        cut = {number: column[chosen] for number, column in columns.items()}
        chunks = self.chunks._replace(columns=cut, rows=count, weight=rows / count)
        return Rows(self.target, self.region, chunks)

    def _values(self, points: np.ndarray) -> np.ndarray:
        if len(points) <= _FEW_POINTS:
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
            batch = _chunk(columns, start, size)
            return self._part, batch, np.array([first - start, weight, first == 0], float)

        program = compiled(job, *arguments(0), groups[0], large_arrays=True, one_core=True)

        def task(firsts: np.ndarray) -> np.ndarray:
            sums = np.zeros(())
            for first in firsts:
                chunk = arguments(first)
                sums = sums + np.vstack(to_host([program(*chunk, group) for group in groups]))
            return sums

        firsts = np.arange(0, rows, size)
        parts = on_all_cores(task, np.array_split(firsts, min(len(firsts), _TASKS)))
        return functools.reduce(np.add, parts)[: len(points)]


def in_chunks(structure: Structure, target: Target, region: Region) -> Rows:
    """Raises `ModelError` unless each row's terms are the same in any batch."""
    one_row = sum(math.prod(column.shape[1:]) for column in structure.columns)
    rows = max((count or 0 for count in row_counts(target).values()), default=0)
    # With a single chunk there would be nothing to compare.
    size = min(max(_NUMBERS_A_CHUNK // max(one_row, 1), _LEAST_CHUNK), rows // 2 + 1)
    batches = row_batches(structure, target, size)
    _require_rows_apart(target, batches, region)
    columns: Batch = batches.columns
    fits = sum(column.nbytes for column in columns.values()) <= device_room()
    if fits and not current_place().is_cpu:
        columns = jax.device_put(columns)
    return Rows(target, region, Chunks(batches.part, columns, batches.rows, batches.size))


def log_likelihood(batches: RowBatches, batch: Batch, x: Array) -> Array:
    """An unbiased estimate of the whole log likelihood, from one batch."""
    terms = on_batch(batches.part, batch).evaluate(x, lambda run: run.log_likelihoods)
    return total(terms.values()) * batches.rows / batches.size


def log_prior(part: Target, x: Array) -> Array:
    """With the Jacobians."""
    return part.log_prior(part.evaluate(x))


def _chunk(columns: Batch, start: int, size: int) -> Batch:
    """These rows, cut out where the columns are kept."""
    if all(isinstance(column, np.ndarray) for column in columns.values()):
        return {number: column[start : start + size] for number, column in columns.items()}
    first = np.int64(start)
    return compiled(_slices, columns, first, size=size)(columns, first)


def _slices(columns: Batch, start: Array, size: int) -> Batch:
    return jax.tree.map(lambda column: jax.lax.dynamic_slice_in_dim(column, start, size), columns)


def _require_rows_apart(whole: Target, batches: RowBatches, region: Region) -> None:
    """A model that centres a column, say, would centre each batch on its own.

    The terms' arguments are compared, since their densities would take far more memory.
    """
    offsets = np.maximum(region.spread, _OFF_CENTRE) * np.sin(1.0 + np.arange(whole.layout.size))
    blocks = whole.layout.split(region.centre + _OFF_CENTRE * offsets)

    def arguments(target: Target) -> list[np.ndarray]:
        slots = target.program.outputs
        terms = slots.log_likelihoods | slots.observations
        wanted = jax.tree.leaves([terms, slots.log_priors, slots.log_jacobians])
        return target.program.evaluate(wanted, blocks)

    def agree(of_all: np.ndarray, of_some: np.ndarray, rows: slice) -> bool:
        sizes = zip(of_all.shape, of_some.shape, strict=False)
        cut = of_all[tuple(slice(None) if one == other else rows for one, other in sizes)]
        return cut.shape == of_some.shape and np.allclose(
            cut, of_some, _SAME, _SAME, equal_nan=True
        )

    expected = arguments(whole)
    for first in range(0, batches.rows, batches.size):
        start = min(first, batches.rows - batches.size)
        rows = slice(start, start + batches.size)
        batch = {number: column[rows] for number, column in batches.columns.items()}
        found = arguments(on_batch(batches.part, batch))
        if not all(agree(*pair, rows) for pair in zip(expected, found, strict=True)):
            raise ModelError(
                "batch_size= needs a log likelihood for each row that depends on that row alone, "
                "and priors that do not read the rows. This model differs when its rows are taken "
                "in batches, as it does if it uses x.mean(), len(y) or a lag. Work such values out "
                "beforehand and pass them as data, or leave batch_size out."
            )


def _chunk_density(part: Target, batch: Batch, controls: Array, x: Array) -> Array:
    """`controls` are the rows to skip, the weight of each other, and whether the priors count."""
    skipped, weight, is_first = controls
    terms = on_batch(part, batch).evaluate(x, lambda run: run.log_likelihoods)
    by_row = jnp.hstack([term.reshape(len(term), -1) for term in terms.values()]).sum(axis=1)
    counted = jnp.where(jnp.arange(len(by_row)) >= skipped, by_row, 0.0)
    return weight * counted.sum() + is_first * log_prior(part, x)


def _chunk_values(part: Target, batch: Batch, controls: Array, points: Array) -> Array:
    return jax.vmap(functools.partial(_chunk_density, part, batch, controls))(points)[:, None]


def _chunk_gradients(part: Target, batch: Batch, controls: Array, points: Array) -> Array:
    density = functools.partial(_chunk_density, part, batch, controls)
    value, gradient = jax.value_and_grad(density)(points[0])
    return jnp.concatenate([value[None], gradient])[None]
