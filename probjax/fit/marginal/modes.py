"""The mode of the effects given the free parameters, and the Hessian H there."""

import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import sparse

from probjax.fit.marginal.integrand import Integrand, outputs_and_slopes, second_order, third_order
from probjax.fit.marginal.probing import find_entries, strands_of
from probjax.fit.marginal.structure import Factor, Structure
from probjax.runtime.compiling import compiled
from probjax.runtime.devices import current_place

_MOST_STEPS = 100


class Local(NamedTuple):
    """The integrand at a point. The gradient, and its `change` along a direction, start with x."""

    value: float
    gradient: np.ndarray
    change: np.ndarray

    @property
    def finite(self) -> bool:
        return all(np.isfinite(part).all() for part in self)


class Mode(NamedTuple):
    z: np.ndarray
    local: Local
    factor: Factor


def _compile_meanwhile(*jobs: tuple[Any, ...]) -> list[Future[Any]]:
    """Compiling is most of a first fit, and leaves the other cores and Python itself idle."""
    pool, device = ThreadPoolExecutor(1), current_place().local
    futures = [pool.submit(jax.default_device(device)(compiled), *job) for job in jobs]
    pool.shutdown(wait=False)
    return futures


class Effects:
    """Derivatives of an integrand, on the host. It remembers where H has entries, and the last H.

    Every evaluation also multiplies H by a random `witness`. That shows whether the last H still
    holds, and whether the entries read through the structure are really all there are.
    """

    def __init__(self, integrand: Integrand, structure: Structure | None = None) -> None:
        self.integrand, self.free = jax.device_put(integrand), integrand.free.size
        self.strands = strands_of(block.shape for block in integrand.effects.blocks)
        x, z = np.zeros(self.free), np.zeros(len(self.strands))
        self.witness = np.random.default_rng(0).uniform(1, 2, len(z))
        probes = np.zeros((np.clip(2**18 // len(z), 2, 64), len(z)))
        self._batch_shape, self._zero = probes.shape, x
        self._no_weights = np.zeros(sum(q.size for q in integrand.target.layout.quantities))
        self._third, self._outputs = _compile_meanwhile(
            (third_order, self.integrand, x, z, probes, probes, 0),
            (outputs_and_slopes, self.integrand, x, z, x, z, self._no_weights),
        )
        self._second = compiled(second_order, self.integrand, x, z, x, z, probes, 0)
        # The loop over probes stores every intermediate array, on pages that are mapped afresh in
        # each call if they are many. Then a program with no loop is worth its compiling.
        few = probes[:0] if integrand.target.program.largest_array > 500_000 else probes
        self._plain = compiled(second_order, self.integrand, x, z, x, z, few, 0)
        self._few_probes = jax.device_put(few)
        nowhere = np.zeros(0, int)
        self.structure = structure or Structure(nowhere, nowhere, self.strands)
        self._factor: Any = None
        self.calls = 0
        self._seen, self._sizes, self._slack = z + np.nan, z + 1, 1e-9

    def at(self, x: np.ndarray, z: np.ndarray, dz: Any = None, dx: Any = None) -> Local:
        """The direction is the witness unless another is given."""
        self.calls += 1
        direction = (self._zero if dx is None else dx, self.witness if dz is None else dz)
        value, gradient, change, _ = self._plain(
            self.integrand, x, z, *direction, self._few_probes, 0
        )
        return Local(float(value), np.asarray(gradient), np.asarray(change))

    def products(self, x: np.ndarray, z: np.ndarray, probes: Iterable[Any]) -> Iterator[np.ndarray]:
        """H times each probe."""
        for batch, count in self._batches(probes):
            products = self._second(self.integrand, x, z, self._zero, z, batch, count)[3]
            yield from np.asarray(products)[:count]

    def weighted_gradient(self, x: np.ndarray, z: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The gradient, in x and then z, of a weighted sum of the structure's entries of H."""
        s = self.structure
        left = np.zeros((s.labels.max() + 1, s.size))
        left[s.colours, s.probed] = weights
        pairs = zip(self._batches(left), self._batches(self._probes()), strict=True)
        third = self._third.result()
        parts = [third(self.integrand, x, z, a, b, count) for (a, count), (b, _) in pairs]
        return np.sum(jax.device_get(parts), axis=0)

    def outputs(self, x: Any, z: Any, dx: Any = None, dz: Any = None, weights: Any = None) -> Any:
        """See `outputs_and_slopes`. What is not given is 0."""
        pairs = ((dx, self._zero), (dz, 0 * z), (weights, self._no_weights))
        directions = (zero if given is None else given for given, zero in pairs)
        return jax.device_get(self._outputs.result()(self.integrand, x, z, *directions))

    def survey(self, x: np.ndarray, z: np.ndarray) -> None:
        """Add to the structure the entries that H has at this point."""
        rows, columns, _ = find_entries(lambda probes: self.products(x, z, probes), self.strands)
        old = self.structure
        rows = np.concatenate([rows, old.order[old.rows]])
        columns = np.concatenate([columns, old.order[old.columns]])
        self.structure = Structure(rows, columns, self.strands)

    def hessian(self, x: np.ndarray, z: np.ndarray) -> sparse.csr_array:
        """H itself, in the order of the effects."""
        s = self.structure
        places = s.order[s.rows], s.order[s.columns]
        half = self._entries(x, z) / (1 + (s.rows == s.columns))
        triangle = sparse.csr_array((half, places), (s.size, s.size))
        return (triangle + triangle.T).tocsr()

    def least_determined(self) -> np.ndarray:
        """The effects along which the last H was weakest, to blame when there is no mode."""
        if not self._factor:
            return np.ones(len(self.witness), bool)
        variances = np.empty(len(self.witness))
        variances[self.structure.order] = self._factor.inverse_entries[self.structure.diagonal]
        return ~(variances < 1e-4 * variances.max())

    def drift(self, local: Local, since: np.ndarray | None = None) -> float:
        """How far H has moved, relatively, since it was last read or since another product."""
        gap = np.abs(local.change[self.free :] - (self._seen if since is None else since))
        return float(np.nan_to_num(np.max(gap / self._sizes), nan=np.inf))

    def find_mode(self, x: np.ndarray, z: np.ndarray) -> Mode | None:
        """Newton's method from z, keeping an old H for as long as it serves. None if it fails."""
        local, previous, renew = self.at(x, z), np.inf, False
        if not local.finite:
            return None
        for _ in range(_MOST_STEPS):
            drift, gradient = self.drift(local), local.gradient[self.free :]
            if drift > (1e-13 if renew or not self._factor or self._factor.damping else 0.02):
                self._factor, drift = self._factorise(x, z, local), 0.0
            if not self._factor:
                return None
            step = -self._factor.solve(gradient)
            decrement, fresh = -gradient @ step, drift <= 1e-13
            rounding = 1e-13 * (len(z) + abs(local.value))
            if decrement < 1e-20 * len(z) or 0.5 * previous < decrement < rounding:
                if fresh:
                    return None if self._factor.damping else Mode(z, local, self._factor)
                renew = True
            elif not fresh and decrement > 0.01 * previous:
                renew = True
            elif moved := self._line_search(x, z, step, local, rounding):
                (z, local), previous, renew = moved, decrement, False
            else:
                return None
        return None

    def _line_search(
        self, x: np.ndarray, z: np.ndarray, step: np.ndarray, start: Local, noise: float
    ) -> tuple[np.ndarray, Local] | None:
        """Each independent group gets a step length of its own, judged by its own slope."""
        group = self.structure.components

        def slopes(local: Local) -> np.ndarray:
            return np.bincount(group, local.gradient[self.free :] * step)

        falls = -slopes(start)
        lengths = np.ones(len(falls))
        for _ in range(40):
            trial = self.at(x, z + lengths[group] * step)
            ends = slopes(trial)
            if np.any(too_far := ~(ends < 0.8 * falls + 1e-3)):
                secant = np.nan_to_num(falls / (falls + ends)).clip(0.1, 0.5)
                lengths *= np.where(too_far, secant, 1)
            elif not (trial.finite and trial.value <= start.value - 1e-4 * lengths @ falls + noise):
                lengths *= 0.3
            else:
                break
        else:
            return None
        # On an exponential wall Newton's step is one e-fold, however high the wall.
        steep = (lengths == 1) & (ends < -0.3 * falls) & (falls > 10)
        while steep.any():
            further = self.at(x, z + (lengths * (1 + steep))[group] * step)
            if not (further.finite and further.value < trial.value):
                break
            trial, lengths, steep = further, lengths * (1 + steep), steep & (slopes(further) < -10)
        return z + lengths[group] * step, trial

    def _factorise(self, x: np.ndarray, z: np.ndarray, local: Local) -> Factor | None:
        """H, with as much damping as makes it positive definite."""
        entries, error = self._read(x, z, local)
        if error > self._slack:
            self.survey(x, z)
            entries, error = self._read(x, z, local)
            self._slack = max(self._slack, min(10 * error, 1e-4))  # What is left is rounding.
        if error <= self._slack:
            for damping in (0.0, 1e-8, 1e-4, 1e-2, *(2 * 10.0 ** np.arange(-1, 12))):
                try:
                    return Factor(self.structure, entries, damping)
                except np.linalg.LinAlgError:
                    continue
        self._seen = self._seen + np.nan
        return None

    def _read(self, x: np.ndarray, z: np.ndarray, local: Local) -> tuple[np.ndarray, float]:
        """The entries of H, and how far they are from explaining its product with the witness."""
        s = self.structure
        entries = self._entries(x, z)
        self._sizes = s.times(np.abs(entries), self.witness) + 1e-300
        self._seen = local.change[self.free :]
        return entries, self.drift(local, s.times(entries, self.witness))

    def _entries(self, x: np.ndarray, z: np.ndarray) -> np.ndarray:
        products = np.array(list(self.products(x, z, self._probes())))
        return products[self.structure.colours, self.structure.probed]

    def _probes(self) -> Iterator[np.ndarray]:
        labels = self.structure.labels
        return (labels == label for label in range(labels.max() + 1))

    def _batches(self, vectors: Iterable[Any]) -> Iterator[tuple[np.ndarray, int]]:
        vectors = iter(vectors)
        while some := list(itertools.islice(vectors, self._batch_shape[0])):
            batch = np.zeros(self._batch_shape)
            batch[: len(some)] = some
            yield batch, len(some)
