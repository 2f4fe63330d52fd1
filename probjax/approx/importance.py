"""Adaptive multiple importance sampling (Cornuet, Marin, Mira and Robert 2012), with PSIS.

Each round draws from a mixture of t's, which is then refitted to all the weighted draws so far.
Every draw is weighed against all the rounds' mixtures together, so an early poor one does no harm.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from probjax.approx.normals import Candidate, Mixture, Normal
from probjax.approx.space import Space
from probjax.results.psis import smooth

_NEGLIGIBLE = 12.0  # A candidate whose log mass is this far below the best is left out.

# Draws are added until their effective number is the one asked for, and at least `_GOOD_ESS`. Once
# they have cost `_WORK` operations, `_FAIR_ESS` is enough. At `_MOST_WORK` they stop in any case.
_GOOD_ESS = 2000
_FAIR_ESS = 400
_WORK = 2e9
_MOST_WORK = 4e10
_WORK_A_COORDINATE = 100  # Of drawing a point and weighing it.
_LEAST_FIRST_DRAWS = 256
_MOST_FIRST_DRAWS = 2000
_LEAST_TRIAL = 128  # Draws that can show a proposal to be nearly exact.
_LEAST_MORE = 64  # Draws in a later round.
_MOST_FOR_EACH = 10  # Draws, for each effective one that is wanted.
_MOST_NUMBERS = 2e7  # That the draws may hold, unless the result itself has more.
_MOST_ROUNDS = 8
_HOPELESS = 0.01  # An effective share that further rounds will not mend.
_LEAST_ROUNDS = 3  # Before that is concluded, if the mixture can be refitted.
# Draws are also added until Pareto's k is below `_SAFE_K`; or after `_WORK`, `_FAIR_K`.
_SAFE_K = 0.5
_FAIR_K = 0.6

# The t's degrees of freedom grow with the dimension. With fewer, most draws in many dimensions
# would be too near the centre or too far from it.
_LEAST_DF = 4.0
_DF_A_COORDINATE = 0.5
_MOST_REFITTED = 200  # Coordinates.
_TAIL_SHARE = 0.3  # Of the draws, for the component that is added where the error is largest.
_EVENNESS = 0.5  # This share of the draws goes equally to the components, whose masses are rough.
_LOWEST = np.finfo(float).min
# Ratios whose relative variance is under this move no mean by more than its root, in sds.
_NEARLY_EXACT = 0.03
_USELESS_ESS = 20  # With less, resampling would leave a handful of distinct draws, and no spread.


class Weighted(NamedTuple):
    """Importance draws.

    Attributes:
        points: One a row.
        log_ratios: Of the density to the proposal; -inf where the density fails.
        weights: Pareto-smoothed, with a sum of 1.
        pareto_k: The shape of the ratios' tail.
        unweighted: A proposal whose own draws are to be used instead. Either it is nearly exact
            and the density is costly, or it is so poor that the weights are useless.
    """

    points: np.ndarray
    log_ratios: np.ndarray
    weights: np.ndarray
    pareto_k: float
    unweighted: Mixture | None = None

    @property
    def ess(self) -> float:
        """Kish's effective sample size."""
        return float(1 / (self.weights @ self.weights))

    @property
    def squares(self) -> np.ndarray:
        """One plus each draw's mean square distance from the mean, in standard deviations."""
        squares = (self.points - self.weights @ self.points) ** 2
        return 1 + np.nan_to_num(squares / (self.weights @ squares), posinf=0.0).mean(axis=1)

    @property
    def worst_k(self) -> float:
        """A variance needs its own k (Vehtari and others 2024), which a narrow proposal spoils."""
        if self.unweighted:
            return self.pareto_k
        return max(
            self.pareto_k, weigh(self.points, self.log_ratios + np.log(self.squares)).pareto_k
        )


def weigh(points: np.ndarray, log_ratios: np.ndarray) -> Weighted:
    """Smooth the ratios. If none is finite, the draws count equally, and k is infinite."""
    if not np.isfinite(log_ratios).any():
        return Weighted(points, log_ratios, np.full(len(points), 1 / len(points)), math.inf)
    (log_weights,), (k,) = smooth(log_ratios[None], efficiency=1.0)
    weights = np.where(np.isfinite(log_ratios), np.exp(log_weights), 0.0)
    return Weighted(points, log_ratios, weights / weights.sum(), float(k))


def importance_sample(
    space: Space, candidates: Sequence[Candidate], draws: int, rng: np.random.Generator
) -> Weighted:
    """Weighted draws, enough to resample so many `draws` from if the work allows."""
    work = space.work + _WORK_A_COORDINATE * space.size
    wanted = max(draws, _GOOD_ESS)
    most = min(_MOST_FOR_EACH * wanted, max(wanted, _MOST_NUMBERS / space.size))
    most = min(most, max(_WORK / work, _MOST_FOR_EACH * _FAIR_ESS), _MOST_WORK / work)
    count = int(np.clip(_WORK / work / 2, _LEAST_FIRST_DRAWS, _MOST_FIRST_DRAWS))
    core = mixture = _first_mixture(candidates, _EVENNESS)
    normals = _first_mixture(candidates, evenness=0.0)._replace(df=math.inf)
    may_skip = _WORK / work < draws and space.draws_freely
    if may_skip and (trial := _if_nearly_exact(space, normals, rng)):
        return trial

    rounds: list[tuple[Mixture, int]] = []
    points = np.zeros((0, space.size))
    log_densities = np.zeros(0)
    log_proposals = np.zeros(0)  # Of the rounds' densities, each times its count.
    while True:
        new = mixture.draw(count, rng)
        rounds.append((mixture, count))
        earlier = np.logaddexp(log_proposals, math.log(count) + mixture.log_density(points))
        latest = special.logsumexp([math.log(n) + m.log_density(new) for m, n in rounds], axis=0)
        points = np.vstack([points, new])
        log_densities = np.append(log_densities, space.values(new))
        log_proposals = np.append(earlier, latest)
        found = weigh(points, log_densities - log_proposals + math.log(len(points)))

        can_refit = space.size <= _MOST_REFITTED
        goal = np.clip(_WORK / work * found.ess / len(points), _FAIR_ESS, wanted)
        highest_k = _SAFE_K if len(points) * work < _WORK else _FAIR_K
        is_enough = found.ess >= goal and found.worst_k < highest_k
        has_tried = len(rounds) >= _LEAST_ROUNDS or not can_refit
        is_hopeless = has_tried and found.ess < _HOPELESS * len(points)
        if is_enough or is_hopeless or len(points) >= most or len(rounds) == _MOST_ROUNDS:
            break
        if can_refit:
            core = _refitted(core, found)
            mixture = _with_tail(core, found)
        needed = len(points) * (goal / found.ess - 1) if found.ess < goal else len(points) / 2
        count = int(min(needed, len(points), most - len(points))) + _LEAST_MORE

    if found.ess < _USELESS_ESS and space.draws_freely:
        return found._replace(unweighted=normals)
    order = rng.permutation(len(points))  # Or the draws would change from round to round.
    return Weighted(points[order], found.log_ratios[order], found.weights[order], found.pareto_k)


def resample(weights: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
    """The numbers of so many draws, by systematic resampling.

    They come in order, so repeats lie side by side, as in a Metropolis chain. Any estimate of an
    effective sample size from autocorrelations then allows for them.
    """
    ends = np.cumsum(weights)
    return np.searchsorted(ends, (np.arange(draws) + rng.random()) / draws * ends[-1])


def _first_mixture(candidates: Sequence[Candidate], evenness: float) -> Mixture:
    masses = np.nan_to_num([candidate.log_mass for candidate in candidates], nan=_LOWEST)
    kept = np.flatnonzero(masses >= masses.max() - _NEGLIGIBLE)
    shares = (1 - evenness) * special.softmax(masses[kept]) + evenness / len(kept)
    normals = [candidates[number].normal for number in kept.tolist()]
    return Mixture(normals, shares, _LEAST_DF + _DF_A_COORDINATE * len(normals[0].mean))


def _if_nearly_exact(space: Space, mixture: Mixture, rng: np.random.Generator) -> Weighted | None:
    count = max(int(_WORK / space.work / 2), _LEAST_TRIAL)
    points = mixture.draw(count, rng)
    found = weigh(points, space.values(points) - mixture.log_density(points))
    is_close = found.ess > count / (1 + _NEARLY_EXACT) and found.pareto_k < _SAFE_K
    return found._replace(unweighted=mixture) if is_close else None


def _refitted(mixture: Mixture, found: Weighted) -> Mixture:
    """One step of EM (Cappé and others 2008), as far as the draws can be believed."""
    normals, masses = [], []
    responsibilities = special.softmax(mixture.log_parts(found.points), axis=0)
    for old, weights in zip(mixture.normals, responsibilities * found.weights, strict=True):
        masses.append(weights.sum())
        normals.append(_moved(old, found.points, weights / masses[-1]) if masses[-1] else old)
    shares = (1 - _EVENNESS) * np.array(masses) + _EVENNESS / len(masses)
    return Mixture(normals, shares / shares.sum(), mixture.df)


def _with_tail(core: Mixture, found: Weighted) -> Mixture:
    """One more component, where the draws add most to the error (after Raftery and Bao 2010)."""
    errors = (found.weights * found.squares) ** 2
    worst = found.points[[np.argmax(errors)]]
    nearest = core.normals[int(np.argmax(core.log_parts(worst)))]
    tail = _moved(nearest, found.points, errors / errors.sum())
    shares = np.append(core.shares * (1 - _TAIL_SHARE), _TAIL_SHARE)
    return Mixture([*core.normals, tail], shares, core.df)


def _moved(old: Normal, points: np.ndarray, weights: np.ndarray) -> Normal:
    """The old normal counts for as many effective draws as there are numbers to estimate."""
    size = len(old.mean)
    ess = 1 / (weights @ weights)
    z = old.whitened(points)
    mean = weights @ z * ess / (ess + size)
    share = ess / (ess + size * (size + 1) / 2)
    covariance = share * ((z - mean).T * weights) @ (z - mean) + (1 - share) * np.eye(size)
    if not np.isfinite(covariance).all():
        return old
    variances, axes = np.linalg.eigh(covariance)
    root = axes * np.sqrt(np.maximum(variances, 1 - share))
    return Normal.of(old.mean + old.deviations(mean), old.root @ root)
