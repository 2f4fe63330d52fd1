"""How wrong a nested Laplace approximation is, when its effects are too many to reweight.

Pareto's k sees only the other parameters, under a marginal density that is itself approximate. So
two more things are measured, at a central draw. The slope of that marginal's error gives the bias
of the other parameters. Stein's identities give the error of each effect's mean and variance.
"""

from typing import NamedTuple

import numpy as np

from probjax.fit.marginal.importance import Sampler, measure_error
from probjax.modeling.layout import scalar_names
from probjax.runtime.errors import list_some
from probjax.runtime.problems import Problem
from probjax.transforms.laplace.approximation import Integral, Laplace

# Of a mean, in standard deviations; and of a standard deviation, as a share of itself. The errors
# are estimated only to first order, so these leave a margin.
_LARGEST_SHIFT = 0.2
_LARGEST_STRETCH = 0.15
_SURE = 3.0  # An effect's error must pass its limit by this many Monte Carlo errors.
_MOST_FOLLOWED = 8  # Of the other parameters. Each repeats the sampling.
_PAIRS = 128  # Of antithetic draws.
_DRAWS_A_CALL = 8


class Errors(NamedTuple):
    """For each effect, those of its mean and its sd, in sds, that are beyond Monte Carlo error."""

    shift: np.ndarray
    stretch: np.ndarray


def judge_inner(
    laplace: Laplace,
    at: Integral | None,
    draws: np.ndarray,
    is_log: np.ndarray,
    rng: np.random.Generator,
) -> tuple[tuple[Problem, ...], dict[str, object]]:
    """The problem, if any, and the figures behind it. `draws` are of the other parameters."""
    effects = laplace.integrand.effects
    if at is None:
        return (_problem(effects.names, "It fails at the centre of the posterior."),), {}
    biases = np.nan_to_num(_biases(laplace, at, draws, is_log), nan=np.inf)
    shift, stretch = (np.nan_to_num(x, nan=np.inf) for x in _errors_of_effects(laplace, at, rng))
    figures: dict[str, object] = {
        "integration_bias": float(biases.max()),
        "effects_mean_error": float(shift.max()),
        "effects_sd_error": float(stretch.max()),
    }
    findings = []
    if biases.max() > _LARGEST_SHIFT:
        name = scalar_names(laplace.integrand.free.blocks)[np.argmax(biases)]
        findings.append(f"It moves {name} by about {biases.max():.1f} standard deviations.")
    if (is_off := (shift > _LARGEST_SHIFT) | (stretch > _LARGEST_STRETCH)).any():
        names = list_some(np.array(scalar_names(effects.blocks))[is_off], 3)
        findings.append(f"It gives {names} the wrong centre or spread.")
    return ((_problem(effects.names, " ".join(findings)),) if findings else ()), figures


def _problem(names: tuple[str, ...], finding: str) -> Problem:
    message = (
        f"Laplace's approximation is poor for {list_some(names)}. {finding} Given the data, these "
        "effects are far from normal: they are skewed, as with few binary rows or small counts a "
        "group, or have several modes. Use pj.sample."
    )
    return Problem("poor_approximation", names, message)


def _biases(laplace: Laplace, at: Integral, draws: np.ndarray, is_log: np.ndarray) -> np.ndarray:
    """How far the exact marginal would move each mean, in standard deviations."""
    covariance = np.atleast_2d(np.cov(draws.T, ddof=0))
    sd = np.sqrt(np.diag(covariance))
    by_priority = np.argsort(~is_log, kind="stable")  # Scales are biased most.
    followed = by_priority[sd[by_priority] > 0][:_MOST_FOLLOWED]
    directions = covariance[:, followed] / sd[followed]
    error = measure_error(laplace, Sampler(laplace.integrand), at, directions, is_log, lambda: None)
    biases = np.zeros(len(sd))
    if error is not None:
        biases[followed] = np.maximum(np.abs(error.slopes) - error.slopes_se, 0)
    return biases


def _errors_of_effects(laplace: Laplace, at: Integral, rng: np.random.Generator) -> Errors:
    """One Newton step towards the best normal (Opper and Archambeau 2009), from the one drawn from.

    For a draw with deviation d and gradient g, let r = H⁻¹g - d, which is zero if f is quadratic.
    The step takes E[r] from the mean, and E[d r] from each variance.
    """
    mode, algebra = at.mode, at.mode.hessian.algebra
    sd = np.sqrt(at.inverse_entries[algebra.sparsity.diagonal])
    noise = rng.standard_normal((_PAIRS // _DRAWS_A_CALL, _DRAWS_A_CALL, len(sd)))
    deviations = np.vstack([algebra.deviations(mode.cholesky, rows) for rows in noise])

    def residual(deviation: np.ndarray) -> np.ndarray:
        gradient = laplace.derivatives.at(at.x, mode.u - at.pull + deviation).gradient.u
        return (mode.solve(gradient) - deviation) / sd

    ahead, behind = (np.array([residual(d) for d in side]) for side in (deviations, -deviations))

    def beyond_noise(terms: np.ndarray) -> np.ndarray:
        return np.maximum(np.abs(terms.mean(axis=0)) - _SURE * terms.std(axis=0) / _PAIRS**0.5, 0)

    even = (ahead + behind) / 2
    odd = (ahead - behind) / 2
    return Errors(beyond_noise(even), beyond_noise(odd * deviations / sd / 2))
