"""The normalising constant of a density, from draws of it, by bridge sampling.

This is Meng and Wong's (1996) optimal bridge to a normal proposal, as in Gronau and others (2017):
the first half of each chain fits the proposal, and the second half enters the estimate. The density
is made symmetric about the proposal's mean, which is Meng and Schilling's (2002) Warp-III. The
error is Frühwirth-Schnatter's (2004).

One departure: the bridge equation is monotone, so it is solved by bracketing, which always
converges, and not by the fixed-point iteration, which stalls where the overlap is small.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, special

from probjax.distributions.special import LOG_ROOT_2PI
from probjax.results.diagnostics import ess

LogDensity = Callable[[np.ndarray], np.ndarray]  # Of each row.

_PROPOSALS_A_DRAW = 2  # For each draw in the estimate. They cost less than those did.
_MOST_CORRELATED = 2000  # Coordinates. The proposal takes any more to be independent.
_SHRINKAGES = np.geomspace(1e-12, 1, 49)  # Of the correlations towards 0: the candidates.
_HELD_OUT = 0.25  # The share of the fitting draws that chooses among them.
_BRACKET_MARGIN = 50.0  # Beyond the extreme log ratios, where every term is saturated.


class Estimate(NamedTuple):
    """A log normalising constant. Its `se` cannot be relied on unless it is well below 1."""

    log_constant: float
    se: float


class _Proposal(NamedTuple):
    """A normal distribution. `factor` is the Cholesky factor of the `coupled` correlations."""

    mean: np.ndarray
    sd: np.ndarray
    coupled: np.ndarray
    factor: np.ndarray

    def offsets(self, noise: np.ndarray) -> np.ndarray:
        """From the mean, of the points with these standard coordinates."""
        standard = noise.copy()
        standard[:, self.coupled] = noise[:, self.coupled] @ self.factor.T
        return self.sd * standard

    def log_density(self, offsets: np.ndarray) -> np.ndarray:
        noise = offsets / self.sd
        if self.coupled.any():
            coupled = noise[:, self.coupled].T
            noise[:, self.coupled] = linalg.solve_triangular(self.factor, coupled, lower=True).T
        log_volume = np.log(self.sd).sum() + np.log(np.diag(self.factor)).sum()
        return -0.5 * np.sum(noise**2, axis=1) - log_volume - len(self.sd) * LOG_ROOT_2PI


def bridge(
    log_density: LogDensity, draws: np.ndarray, standard: np.ndarray, rng: np.random.Generator
) -> Estimate:
    """Estimate the log of the integral of a density.

    Args:
        log_density: Unnormalised. NaN counts as a density of 0.
        draws: Of shape (chain, draw, coordinate).
        standard: Which coordinates are known to be nearly independent standard normals.
        rng: For the proposal's draws.
    """
    chains, length, size = draws.shape
    first, second = (x.reshape(-1, size) for x in np.split(draws, [length // 2], axis=1))
    proposal = _fit_proposal(first, standard)

    def log_ratios(offsets: np.ndarray) -> np.ndarray:
        sides = np.array([log_density(proposal.mean + sign * offsets) for sign in (1, -1)], float)
        symmetric = np.logaddexp(*np.where(np.isnan(sides), -np.inf, sides)) - math.log(2)
        return symmetric - proposal.log_density(offsets)

    at_draws = log_ratios(second - proposal.mean).reshape(chains, -1)
    noises = (rng.standard_normal(second.shape) for _ in range(_PROPOSALS_A_DRAW))
    at_proposals = np.concatenate([log_ratios(proposal.offsets(noise)) for noise in noises])
    return _solve(at_draws, at_proposals)


def _fit_proposal(x: np.ndarray, standard: np.ndarray) -> _Proposal:
    mean = x.mean(axis=0)
    sd = x.std(axis=0, ddof=1)
    mean[standard] = _pooled(mean[standard], 1 / len(x))
    sd[standard] = np.exp(_pooled(np.log(sd[standard]), 0.5 / len(x)))
    coupled = ~standard & (np.sum(~standard) <= _MOST_CORRELATED)
    correlations = _shrunk_correlations(((x - mean) / sd)[:, coupled])
    return _Proposal(mean, sd, coupled, np.linalg.cholesky(correlations))


def _pooled(estimates: np.ndarray, variance: float) -> np.ndarray:
    """James and Stein's shrinkage towards 0, without which many small errors would add up."""
    squares = float(estimates @ estimates)
    return estimates * max(0.0, 1 - len(estimates) * variance / squares) if squares else estimates


def _shrunk_correlations(x: np.ndarray) -> np.ndarray:
    """Of standardised draws, shrunk by as much as best predicts some that are held out."""
    held_out, rest = np.split(x, [math.ceil(_HELD_OUT * len(x))])
    variances, directions = np.linalg.eigh(rest.T @ rest / len(rest))
    observed = np.mean((held_out @ directions) ** 2, axis=0)
    candidates = np.outer(1 - _SHRINKAGES, variances.clip(0)) + _SHRINKAGES[:, None]
    deviances = np.sum(np.log(candidates) + observed / candidates, axis=1)
    shrinkage = _SHRINKAGES[np.argmin(deviances)]
    return (1 - shrinkage) * (x.T @ x / len(x)) + shrinkage * np.eye(x.shape[1])


def _solve(at_draws: np.ndarray, at_proposals: np.ndarray) -> Estimate:
    """From the log ratios of the density to the proposal, at (chain, draw) and at proposals."""
    if not (np.isfinite(at_draws).all() and np.isfinite(at_proposals.max())):
        return Estimate(math.nan, math.inf)
    # Correlated draws deserve less weight than their number would give them.
    log_odds = math.log(_effective_size(at_draws) / len(at_proposals))

    def terms(log_constant: float) -> tuple[np.ndarray, np.ndarray]:
        """The logs of two sets of terms, whose means are equal at the solution."""
        of_draws = special.log_expit(log_constant - at_draws - log_odds)
        of_proposals = special.log_expit(at_proposals + log_odds - log_constant) - log_odds
        return of_draws, of_proposals

    def imbalance(log_constant: float) -> float:
        one, other = (special.logsumexp(x) - math.log(x.size) for x in terms(log_constant))
        return float(one - other)

    ratios = np.append(at_draws, at_proposals.max())
    bracket = ratios.min() - _BRACKET_MARGIN, ratios.max() + _BRACKET_MARGIN
    log_constant = optimize.brentq(imbalance, *bracket, maxiter=10_000)
    of_draws, of_proposals = (np.exp(x - x.max()) for x in terms(log_constant))
    variance = of_draws.var() / of_draws.mean() ** 2 / _effective_size(of_draws)
    variance += of_proposals.var() / of_proposals.mean() ** 2 / len(of_proposals)
    return Estimate(log_constant, math.sqrt(variance))


def _effective_size(series: np.ndarray) -> float:
    size = float(ess(series, "mean"))
    return min(size, series.size) if math.isfinite(size) else series.size
