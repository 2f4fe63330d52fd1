"""A Gaussian Markov chain at some times: its density, its draws, and its gaps given the rest.

Each value is a linear function of the few before it, plus noise. So the precision is a band. See
Rue and Held (2005), Gaussian Markov Random Fields, chapters 2 and 3.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from scipy import sparse

from probjax.distributions.arrays import Shape
from probjax.distributions.composed_supports import RealVector
from probjax.distributions.declarations import LocationScale
from probjax.distributions.fields import GaussianField, Sparse, normal_log_density
from probjax.distributions.special import LOG_ROOT_2PI
from probjax.linalg import Factor, Precision
from probjax.processes.base import Process, Static, per_copy
from probjax.processes.coordinates import Located
from probjax.processes.patterns import pattern_of
from probjax.runtime.devices import current_place


class Steps(NamedTuple):
    """A value is the sum of each coefficient times its lag, plus `spread` times the innovation.

    All broadcast to (copy, step), and the innovation's sd is the process's scale.
    """

    coefficients: list[ArrayLike]
    spread: ArrayLike


class Start(NamedTuple):
    """`matrix` (None for I) times the first values is normal, with independent entries.

    `weight` is the process's scale over `sd`, which has a limit as the scale goes to 0.
    """

    matrix: Array | None
    mean: ArrayLike
    sd: ArrayLike
    weight: ArrayLike


class NullSpace(NamedTuple):
    """A basis for the paths that a series can take with no noise, such as straight lines.

    Each path is 1 at one of the times numbered in `pins`, and 0 at the others.
    """

    pins: np.ndarray
    paths: np.ndarray  # (pin, time)


class Markov(Process[Located]):
    """A process that follows one recursion, about its `loc`, forwards and backwards in time."""

    loc: Array
    scale: Array

    @property
    def _order(self) -> int:
        """How many values before it each one reads."""
        raise NotImplementedError

    def _steps(self, gaps: np.ndarray | None) -> Steps:
        """The recursion over these lengths of time: None if each is 1, as it is beyond order 1."""
        raise NotImplementedError

    def _start(self) -> Start | None:
        """The distribution of the first `_order` values less `loc`; None if it is flat."""
        raise NotImplementedError

    def _null_space(self, times: np.ndarray) -> NullSpace | None:
        """The noiseless paths at these times; None for a stationary process."""
        raise NotImplementedError


class Timeline(Static):
    """The `times` of a chain's entries, of which the `known` ones make up a value.

    Only a chain of order 1 can step over a gap. Any other has an entry for every whole time.
    """

    def __init__(self, known: np.ndarray, order: int, others: np.ndarray) -> None:
        if order == 1:
            self.times = np.union1d(known, others)
        else:
            self.times = np.arange(max(known[-1] + 1, order + 1))
        self.known = np.searchsorted(self.times, known)
        self.unknown = np.setdiff1d(np.arange(len(self.times)), self.known)
        super().__init__(self.times, self.known)

    @property
    def gaps(self) -> np.ndarray | None:
        gaps = np.diff(self.times)
        return None if np.all(gaps == 1) else gaps


class KnownTimes(RealVector):
    """The support of a chain, whose block has every time, and whose value has the known ones."""

    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline

    def constrain(self, u: ArrayLike) -> Array:
        u = jnp.asarray(u)
        return u[..., self.timeline.known] if len(self.timeline.unknown) else u

    def unconstrain(self, x: ArrayLike) -> Array:
        """A latent entry takes the last known one before it."""
        entries = np.arange(len(self.timeline.times))
        return jnp.asarray(x)[..., np.searchsorted(self.timeline.known, entries, "right") - 1]

    def unconstrained_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], len(self.timeline.times))


class Chain(GaussianField):
    """A `Markov` process at the known times of a timeline."""

    def __init__(self, process: Markov, timeline: Timeline, lacks: str = "") -> None:
        self.process = process
        self.timeline = timeline
        self.loc = per_copy(process.loc)
        self.scale = per_copy(process.scale)
        self.support = KnownTimes(timeline)
        self._lacks = lacks

    @property
    def event_shape(self) -> Shape:
        return (len(self.timeline.known),)

    @property
    def batch_shape(self) -> Shape:
        lags = (np.shape(x)[:-1] for x in self.process._by_lag_or_axis())
        return np.broadcast_shapes(*map(np.shape, self.process._by_copy()), *lags)

    def log_prob(self, x: ArrayLike) -> Array:
        """The density with the latent entries u integrated out: p(x, u) / p(u | x), at any u."""
        x = jnp.asarray(x, float)
        if not (count := len(self.timeline.unknown)):
            return self._log_prob_of_block(x)
        whole, log_determinant = self.filled(x, jnp.zeros((*x.shape[:-1], count)))
        log_volume = count * (jnp.log(self.process.scale) + LOG_ROOT_2PI) - log_determinant / 2
        return self._log_prob_of_block(whole) + log_volume

    def sample_like(self, key: Array, value_shape: Shape) -> Array:
        """Independent draws of exactly this shape."""
        order, start = self.process._order, self.process._start()
        assert start is not None
        noise = jax.random.normal(key, self.support.unconstrained_shape(value_shape))
        first = noise[..., :order] * start.sd + start.mean
        if start.matrix is not None:
            first = jnp.linalg.solve(start.matrix, first[..., None])[..., 0]
        later = run_forward(self.process, first, self.timeline.gaps, noise[..., order:])
        return self.support.constrain(self.loc + jnp.concatenate([first, later], axis=-1))

    def filled(self, value: Array, noise: Array) -> tuple[Array, Array]:
        """Every entry, with the latent ones drawn given the value from this standard noise.

        Also the log determinant of their conditional precision, for a scale of 1.
        """
        timeline = self.timeline
        whole = jnp.zeros(self.support.unconstrained_shape(value.shape))
        centred = whole.at[..., timeline.known].set(value - self.loc)
        rows, means = self._rows(centred.shape)

        def one_copy(rows: Array, means: Array, centred: Array, noise: Array) -> tuple[Array, ...]:
            factor = _conditional(timeline, rows, means, centred)
            return factor.draw(noise), factor.log_determinant

        each_copy = jnp.vectorize(one_copy, signature="(n,p),(n),(n),(m)->(m),()")
        latent, log_determinant = each_copy(rows, means, centred, self.scale * noise)
        return self.loc + centred.at[..., timeline.unknown].set(latent), log_determinant

    def _log_prob_of_block(self, block: Array) -> Array:
        centred = block - self.loc
        return self._of_steps(centred, self.scale) + self._of_start(centred, self.process._start())

    def _location_scale(self) -> LocationScale | None:
        if self.process._null_space(self.timeline.times) is not None:
            return None
        return LocationScale(self.loc, self.scale, tuple(self.process._by_lag_or_axis()))

    def _flat_directions(self) -> np.ndarray:
        null_space = self.process._null_space(self.timeline.times)
        assert null_space is not None
        return np.linalg.solve(null_space.paths[:, : len(null_space.pins)], null_space.paths)

    def _has_sparse_form(self, scales_may_vanish: bool) -> bool:
        return scales_may_vanish or self._location_scale() is not None

    def _sparse(self, coordinates: Array) -> Sparse:
        """A noiseless path, plus the scale times a standard chain, so that the scale may be 0."""
        start, null_space = self.process._start(), self.process._null_space(self.timeline.times)
        if null_space is None:
            assert start is not None
            standard = coordinates
            block = self.loc + self.scale * standard
            first = self._of_start(standard, start._replace(sd=1 / start.weight))
        else:
            standard = coordinates * ~np.isin(np.arange(coordinates.shape[-1]), null_space.pins)
            block = coordinates[..., null_space.pins] @ null_space.paths + self.scale * standard
            first = self._of_start(block, start)
        return Sparse(block, self.support.constrain(block), first + self._of_steps(standard, 1.0))

    def _of_steps(self, centred: Array, scale: ArrayLike) -> Array:
        """The log density of the later values given the first."""
        order, size = self.process._order, centred.shape[-1]
        coefficients, spread = self.process._steps(self.timeline.gaps)
        residual = centred[..., order:]
        for lag, coefficient in enumerate(coefficients, 1):
            residual -= coefficient * centred[..., order - lag : size - lag]
        return normal_log_density(residual, scale * spread)

    def _of_start(self, centred: Array, start: Start | None) -> Array | float:
        """The log density of the first values."""
        if start is None:
            return 0.0
        first = centred[..., : self.process._order]
        if start.matrix is not None:
            first = jnp.sum(start.matrix * first[..., None, :], axis=-1)
        return normal_log_density(first - start.mean, start.sd)

    def _rows(self, shape: Shape) -> tuple[Array, Array]:
        """Each entry's weights on its lags, from 0 up, and that sum's mean. Its sd is the scale."""
        *copies, size = shape
        order, start = self.process._order, self.process._start()
        coefficients, spread = self.process._steps(self.timeline.gaps)
        weights = [jnp.asarray(1.0), *map(jnp.negative, coefficients)]
        later = [jnp.broadcast_to(w / spread, (*copies, size - order)) for w in weights]
        rows = jnp.zeros((*shape, order + 1)).at[..., order:, :].set(jnp.stack(later, axis=-1))
        if start is None:
            return rows, jnp.zeros(shape)
        matrix = jnp.eye(order) if start.matrix is None else start.matrix
        weight = jnp.broadcast_to(start.weight, (*copies, order))
        row, column = np.tril_indices(order)
        rows = rows.at[..., row, row - column].set(weight[..., row] * matrix[..., row, column])
        return rows, jnp.zeros(shape).at[..., :order].set(weight * start.mean)


def run_forward(process: Markov, last: Array, gaps: np.ndarray | None, noise: Array) -> Array:
    """The values after the `last` few, one for each standard normal. All are less `loc`."""
    coefficients, spread = process._steps(gaps)
    weights = jnp.stack([jnp.broadcast_to(c, noise.shape) for c in coefficients[::-1]], axis=-1)
    innovations = per_copy(process.scale) * spread * noise

    def step(window: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        value = jnp.sum(inputs[0] * window, axis=-1) + inputs[1]
        return jnp.concatenate([window[..., 1:], value[..., None]], axis=-1), value

    inputs = (jnp.moveaxis(weights, -2, 0), jnp.moveaxis(innovations, -1, 0))
    # With more lags, products of the steps' matrices lose every digit if roots repeat near 1.
    if current_place().is_cpu or len(coefficients) > 1:
        return jnp.moveaxis(jax.lax.scan(step, last, inputs)[1], 0, -1)
    return _composed(last, weights[..., 0], innovations)


def _composed(last: Array, weights: Array, innovations: Array) -> Array:
    """The values of one lag in log₂ n rounds, by a prefix scan of affine maps (Blelloch, 1990)."""

    def compose(first: tuple[Array, Array], then: tuple[Array, Array]) -> tuple[Array, Array]:
        return then[0] * first[0], then[0] * first[1] + then[1]

    steps = tuple(jnp.broadcast_arrays(weights, innovations))
    slopes, shifts = jax.lax.associative_scan(compose, steps, axis=steps[0].ndim - 1)
    return slopes * last + shifts


def _conditional(timeline: Timeline, rows: Array, means: Array, centred: Array) -> Factor:
    """The distribution of one copy's latent entries, which are 0 in `centred`, given the rest."""
    size, width = rows.shape
    count = len(timeline.unknown)
    read = np.arange(size)[:, None] - np.arange(width)
    numbers = np.full(size, -1)
    numbers[timeline.unknown] = np.arange(count)
    row, lag = np.nonzero((read >= 0) & (numbers[read] >= 0))
    latent, weights = numbers[read[row, lag]], rows[row, lag]
    # Two weights of one row add their product to the precision.
    in_row = sparse.csr_array((np.ones(len(row)), (np.arange(len(row)), row)))
    one, other = sparse.tril(in_row @ in_row.T, format="coo").coords
    pattern = pattern_of(latent[one], latent[other], count)
    add_up = functools.partial(jax.ops.segment_sum, mode="promise_in_bounds")
    places = pattern.places(latent[one], latent[other])
    entries = add_up(weights[one] * weights[other], places, sum(pattern.lengths))
    residuals = means - jnp.sum(rows * centred[np.maximum(read, 0)], axis=-1)
    return Precision(pattern, entries).factor(add_up(weights * residuals[row], latent, count))
