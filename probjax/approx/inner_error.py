"""How wrong a nested Laplace approximation is, when its effects are too many to reweight.

Pareto's k sees only the other parameters, under a marginal density that is itself approximate. So
two more things are measured, at a central draw. The slope of that marginal's error gives the bias
of the other parameters, which weights then remove to first order. Stein's identities give the error
of each effect's mean and variance.
"""

from typing import NamedTuple

import numpy as np

from probjax.fit.marginal.importance import Sampler, measure_error
from probjax.modeling.layout import scalar_names
from probjax.runtime.errors import list_some
from probjax.runtime.problems import Problem
from probjax.transforms.laplace.approximation import Integral, Laplace

# Of a mean, in standard deviations. A larger bias needs more than a first-order correction.
_LARGEST_BIAS = 0.4
# It is measured an effect at a time. Where effects can stand in for each other, as in a series or
# with nested factors, that understates it. So it is not corrected, and has this limit.
_LARGEST_ROUGH_BIAS = 0.15
_LEAST_FACTOR = 16  # Effects.
_LARGEST_BIAS_SE = 0.25  # The bias's own Monte Carlo error.
# Of an effect's mean and its sd, in sds. They too are of first order, so these leave a margin.
_LARGEST_SHIFT = 0.2
_LARGEST_STRETCH = 0.15
_SURE = 3.0  # An effect's error must pass its limit by this many Monte Carlo errors.
_MOST_FOLLOWED = 8  # Of the other parameters. Each repeats the sampling.
_MOST_TILT = 2.0  # Of a log weight.
_PAIRS = 128  # Of antithetic draws.
_DRAWS_A_CALL = 8


class Errors(NamedTuple):
    """For each effect, those of its mean and its sd, in sds, that are beyond Monte Carlo error."""

    shift: np.ndarray
    stretch: np.ndarray


class Inner(NamedTuple):
    """The log weight that corrects each draw's bias, any problem, and the figures behind it."""

    log_weights: np.ndarray
    problems: tuple[Problem, ...]
    figures: dict[str, object]


def judge_inner(
    laplace: Laplace,
    at: Integral | None,
    draws: np.ndarray,
    is_log: np.ndarray,
    rng: np.random.Generator,
) -> Inner:
    """`draws` are of the other parameters, and `at` is the integral at a central one."""
    effects = laplace.integrand.effects
    if at is None:
        problem = _problem(effects.names, "It fails at the centre of the posterior.")
        return Inner(np.zeros(len(draws)), (problem,), {})
    biases, bias_ses = _biases(laplace, at, draws, is_log)
    shift, stretch = (np.nan_to_num(x, nan=np.inf) for x in _errors_of_effects(laplace, at, rng))
    figures: dict[str, object] = {
        "integration_bias": float(np.abs(biases).max()),
        "effects_mean_error": float(shift.max()),
        "effects_sd_error": float(stretch.max()),
    }
    factors = sum(block.size >= _LEAST_FACTOR for block in effects.blocks)
    are_groups = factors <= 1 and not at.mode.hessian.algebra.plan.pattern.band
    figures["bias_corrected"] = are_groups
    limit = _LARGEST_BIAS if are_groups else _LARGEST_ROUGH_BIAS
    findings = []
    if (is_biased := ~(np.abs(biases) < limit) | ~(bias_ses < _LARGEST_BIAS_SE)).any():
        worst = np.argmax(np.abs(biases) * is_biased)
        findings.append(
            f"It moves {scalar_names(laplace.integrand.free.blocks)[worst]} by "
            f"{abs(biases[worst]):.1f} ± {bias_ses[worst]:.1f} standard deviations."
        )
    if (is_off := (shift > _LARGEST_SHIFT) | (stretch > _LARGEST_STRETCH)).any():
        names = list_some(np.array(scalar_names(effects.blocks))[is_off], 3)
        findings.append(f"It gives {names} the wrong centre or spread.")
    problems = (_problem(effects.names, " ".join(findings)),) if findings else ()
    return Inner(_tilt(draws, np.nan_to_num(biases) * are_groups), problems, figures)


def _tilt(draws: np.ndarray, biases: np.ndarray) -> np.ndarray:
    """The linear log weight that moves the means so far, or as far as few draws would allow."""
    if not len(moved := np.flatnonzero(biases)):
        return np.zeros(len(draws))
    z = (draws - draws.mean(axis=0))[:, moved] / draws.std(axis=0)[moved]
    slopes = np.linalg.lstsq(z.T @ z / len(z), biases[moved])[0]
    # The weights are held level in the tails, where the error's slope was not measured.
    return np.clip(z @ slopes / max(np.std(z @ slopes), 1.0), -_MOST_TILT, _MOST_TILT)


def _problem(names: tuple[str, ...], finding: str) -> Problem:
    message = (
        f"Laplace's approximation is poor for {list_some(names)}. {finding} Given the data, these "
        "effects are far from normal: they are skewed, as with few binary rows or small counts a "
        "group, or have several modes. Use pj.sample."
    )
    return Problem("poor_approximation", names, message)


def _biases(
    laplace: Laplace, at: Integral, draws: np.ndarray, is_log: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How far the exact marginal would move each mean, in sds; and the Monte Carlo errors."""
    covariance = np.atleast_2d(np.cov(draws.T, ddof=0))
    sd = np.sqrt(np.diag(covariance))
    by_priority = np.argsort(~is_log, kind="stable")  # Scales are biased most.
    followed = by_priority[sd[by_priority] > 0][:_MOST_FOLLOWED]
    directions = covariance[:, followed] / sd[followed]
    error = measure_error(laplace, Sampler(laplace.integrand), at, directions, is_log, lambda: None)
    biases, bias_ses = np.zeros((2, len(sd)))
    if error is not None:
        biases[followed], bias_ses[followed] = error.slopes, error.slopes_se
    return biases, bias_ses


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
