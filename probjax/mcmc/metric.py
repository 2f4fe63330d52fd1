"""The metric: a linear map under which the posterior looks like a standard normal.

It is learnt from draws and their gradients (Seyboldt, Carlson and Carpenter, arXiv:2603.18845):
the covariance S that solves S Cov(g) S = Cov(x). For a normal posterior that is exact for any
draws at all, which is why warm-up can be short. All of it is NumPy in float64.
"""

from typing import NamedTuple

import numpy as np

from probjax.transforms.choice import MOST_FOR_A_METRIC, WORK_A_COORDINATE

# Past this the automatic choice is diagonal or low rank: a dense metric outgrows the CPU's cache.
LARGEST_DENSE = 1000
_MOST_DIRECTIONS = 16  # Of the widest, and as many of the stiffest, in a low-rank metric.
_DRAWS_A_LOW_RANK_DIRECTION = 8

# A small dense metric needs this many draws for each coordinate, and a few to spare.
_DRAWS_A_SMALL_COORDINATE = 1.2
_SPARE_DRAWS = 4
_DRAWS_A_LARGE_COORDINATE = 1.6  # The same, once some are held out.
_HELD_OUT = 4  # One draw in this many judges the metrics that the rest have given.
_LEAST_GAIN = 1.5  # A richer metric must cut the time of a trajectory by this factor.
_WORK_AN_ENTRY = 0.8  # Of a metric, measured in units of a model's work.

_WALK_MEMORY = 3.0  # A random walk takes about this many draws a coordinate to forget where it was.
_WALK_VARIANCE = 1e-2  # What its variances are shrunk towards, in units of the diagonal's.

# These only keep the arithmetic finite where the draws miss a direction.
_SCALE_LIMIT = 1e100
_STRETCH_LIMIT = 1e8
_RIDGE = 1e-7


class Metric(NamedTuple):
    """x = scale * (z, stretched by `stretch` along each orthonormal column of `basis`)."""

    scale: np.ndarray
    basis: np.ndarray
    stretch: np.ndarray

    def unwhiten(self, z: np.ndarray) -> np.ndarray:
        return self.scale * self._stretched(z, self.stretch)

    def whiten(self, x: np.ndarray) -> np.ndarray:
        return self._stretched(x / self.scale, 1 / self.stretch)

    def unwhiten_gradient(self, g: np.ndarray) -> np.ndarray:
        return self._stretched(g, 1 / self.stretch) / self.scale

    def whiten_gradient(self, g: np.ndarray) -> np.ndarray:
        return self._stretched(g * self.scale, self.stretch)

    @property
    def log_volume(self) -> float:
        """The log determinant of `unwhiten`."""
        return float(np.log(self.scale).sum() + np.log(self.stretch).sum())

    @property
    def kind(self) -> str:
        size, rank = self.basis.shape
        return "diagonal" if rank == 0 else "low rank" if 2 * rank <= size else "dense"

    def factors(self) -> tuple[np.ndarray, ...]:
        """`unwhiten` for compiled code, in one of three shapes so that few programs are needed.

        They are (scale,), (matrix,), and (scale, left, right) for scale * z + left @ right @ z.
        """
        size, rank = self.basis.shape
        if size <= MOST_FOR_A_METRIC or rank > 2 * _MOST_DIRECTIONS:
            return (self.unwhiten(np.eye(size)).T.copy(),)
        if rank == 0:
            return (self.scale,)
        padding = ((0, 0), (0, 2 * _MOST_DIRECTIONS - rank))
        left = np.pad(self.scale[:, None] * self.basis * (self.stretch - 1), padding)
        return self.scale, left, np.pad(self.basis, padding).T.copy()

    def _stretched(self, z: np.ndarray, by: np.ndarray) -> np.ndarray:
        return z + (z @ self.basis * (by - 1)) @ self.basis.T if by.size else z


def diagonal(scale: np.ndarray) -> Metric:
    return Metric(scale, np.zeros((len(scale), 0)), np.zeros(0))


def deviations(draws: np.ndarray) -> np.ndarray:
    """(chain, draw, size) as rows, about each chain's own mean: chains may be in separate modes."""
    draws = np.asarray(draws, np.float64)
    shifted = draws - draws[:, :1]  # Exactly 0 for a chain that has not moved.
    return (shifted - shifted.mean(axis=1, keepdims=True)).reshape(-1, draws.shape[-1])


def learn_metric(
    x: np.ndarray, g: np.ndarray | None, previous: Metric, form: str, work: int | None
) -> Metric:
    """The metric for these `deviations` of draws, and of gradients if there are any.

    A large posterior gets more than a diagonal only if the sampler is struggling, for which it
    gives the model's `work`. The richer metric must also repay its own cost, on draws that it was
    not learnt from.
    """
    with np.errstate(all="ignore"):
        spread = np.sqrt(np.mean(x * x, axis=0))
        scale = spread if g is None else np.sqrt(spread / np.sqrt(np.mean(g * g, axis=0)))
        # A flat direction has no gradient.
        scale = np.asarray(np.where(np.isfinite(scale), scale, spread))
        if not np.all((scale > 1 / _SCALE_LIMIT) & (scale < _SCALE_LIMIT)):
            return previous
        x, g = x / scale, None if g is None else g * scale
        count, size = x.shape
        if form == "diagonal" or not (g is None or np.isfinite(g).all()):
            return diagonal(scale)
        if form == "dense" or size <= MOST_FOR_A_METRIC:
            if count < _DRAWS_A_SMALL_COORDINATE * size + _SPARE_DRAWS:
                return diagonal(scale)
            return Metric(scale, *_dense(x, g))
        if g is None or work is None:
            return diagonal(scale)
        return Metric(scale, *_best_correction(x, g, work))


def _best_correction(x: np.ndarray, g: np.ndarray, work: int) -> tuple[np.ndarray, np.ndarray]:
    """The basis and stretch that most shorten the time of a trajectory: none, low rank or dense."""
    count, size = x.shape
    fit, held = slice(0, -count // _HELD_OUT), slice(-count // _HELD_OUT, None)
    learners = [_low_rank]
    if _DRAWS_A_LARGE_COORDINATE * size < count and size <= LARGEST_DENSE:
        learners.append(_dense)
    trials = [Metric(np.ones(size), *learn(x[fit], g[fit])) for learn in learners]
    costs = [_condition(trial, x[held], g[held]) * _slowdown(trial, work) for trial in trials]
    plain = diagonal(np.ones(size))
    if _LEAST_GAIN * min(costs) > _condition(plain, x[held], g[held]):
        return plain.basis, plain.stretch
    learn = learners[-1] if costs[-1] < costs[0] / _LEAST_GAIN else _low_rank
    return learn(x, g)


def _condition(metric: Metric, x: np.ndarray, g: np.ndarray) -> float:
    """Widest direction times stiffest: proportional to the steps that a trajectory needs."""
    return float(np.linalg.norm(metric.whiten(x), 2) * np.linalg.norm(metric.whiten_gradient(g), 2))


def _slowdown(metric: Metric, work: int) -> float:
    """The time of a step with this metric, over that with a diagonal one."""
    entries = sum(factor.size for factor in metric.factors())
    return 1 + _WORK_AN_ENTRY * entries / (work + WORK_A_COORDINATE * len(metric.scale))


def _dense(x: np.ndarray, g: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    count, size = x.shape
    if g is None:
        trust = count / (count + _WALK_MEMORY * size)
        shrunk = trust * x.T @ x / count + (1 - trust) * _WALK_VARIANCE * np.eye(size)
        variances, basis = np.linalg.eigh(shrunk)
        return basis, np.sqrt(variances)
    # With Cov(x) = RᵀR and Cov(g) = QᵀQ, S = Rᵀ U Σ⁻¹ Uᵀ R for R Qᵀ = U Σ Vᵀ. Working with these
    # roots keeps the digits that forming the covariances would lose.
    ridge = _RIDGE * np.sqrt(np.linalg.norm(x) * np.linalg.norm(g) / size) * np.eye(size)
    r, q = (np.asarray(np.linalg.qr(np.vstack([rows, ridge]), mode="r")) for rows in (x, g))
    u, singular, _ = np.linalg.svd(r @ q.T)
    floor = singular[0] / _STRETCH_LIMIT**2
    basis, stretch, _ = np.linalg.svd(r.T @ u / np.sqrt(np.maximum(singular, floor)))
    return basis, np.clip(stretch, 1 / _STRETCH_LIMIT, _STRETCH_LIMIT)


def _low_rank(x: np.ndarray, g: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The dense solution within the few widest and stiffest directions."""
    subspace = np.linalg.qr(np.hstack([_leading_directions(x), _leading_directions(g)]))[0]
    basis, stretch = _dense(x @ subspace, g @ subspace)
    return subspace @ basis, stretch


def _leading_directions(rows: np.ndarray) -> np.ndarray:
    """Columns that span the first principal components, from the smaller of two Gram matrices."""
    count, size = rows.shape
    if count >= size:
        return np.linalg.eigh(rows.T @ rows)[1][:, -_MOST_DIRECTIONS:]
    wanted = min(_MOST_DIRECTIONS, count // _DRAWS_A_LOW_RANK_DIRECTION + 1)
    return rows.T @ np.linalg.eigh(rows @ rows.T)[1][:, -wanted:]
