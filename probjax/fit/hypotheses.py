"""Large-sample tests: of one fit by Wald's statistic, and of two by their likelihood ratio."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from probjax.fit.coverage import LEAST_COVERAGE, coverage
from probjax.fit.objective import Objective
from probjax.fit.rebuilding import revisit
from probjax.fit.record import FitRecord
from probjax.fit.reml import require_same_design
from probjax.fit.reporting import joined
from probjax.modeling.identity import has_all_rows
from probjax.modeling.layout import scalar_owners, select, selected_places
from probjax.modeling.observations import require_same
from probjax.runtime.arrays import UserArray, as_finite
from probjax.runtime.errors import DataError, ModelError
from probjax.runtime.problems import warn

_SEARCH_NOISE = 1e-4  # A likelihood-ratio statistic may be negative by this much.
# An error in that statistic matters if it is above both of these: outright, and as a share.
_LARGEST_CHANGE = 1.0
_LARGEST_SHARE = 0.2
_COUNT_ROUNDING = 1e-6
_RANK_TOLERANCE = 1e-10  # Of a root of a correlation matrix.
_LEAST_EIGENVALUE = 1e-12  # Of a correlation matrix itself.
_SOLVED = 1e-6  # In standard errors.


class ChiSquaredTest(NamedTuple):
    """The result of `Fit.wald_test` or `pj.likelihood_ratio_test`, as a named tuple.

    Attributes:
        statistic: The test statistic, which is about chi-squared if the null hypothesis holds.
        df: Its degrees of freedom.
        p_value: The probability of a larger statistic under the null hypothesis.
    """

    statistic: float
    df: int
    p_value: float


def likelihood_ratio_test(smaller: FitRecord, larger: FitRecord) -> ChiSquaredTest:
    """Test a model against a larger one that contains it as a special case.

    The statistic is twice the gain in log likelihood. It is compared with the chi-squared
    distribution whose degrees of freedom are the difference in the numbers of free parameters. If
    the smaller model holds a parameter on its boundary, such as a variance at 0, the p-value is
    too large.

    The test checks that both fits are of the same data. It cannot check that they are nested.

    Args:
        smaller: A result of `pj.fit_mle`.
        larger: Another, for the same data. The order does not matter: the fit with more parameters
            is taken as the larger.

    Returns:
        A `ChiSquaredTest`: the `statistic`, its degrees of freedom `df`, and the `p_value`.

    Raises:
        DataError: If the responses, rows, weights or censoring differ, or if one model gives a
            response a probability where the other gives it a density.
        ModelError: If either is not from `pj.fit_mle`, they have equally many parameters, the
            larger fits worse, or they are REML fits with different fixed-effect designs.

    Warns:
        InferenceWarning: If a fit did not converge, has clusters or rests on a poor approximation,
            or if it cannot be established that the data are the same.

    Examples:
        >>> table = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.4, 3.8, 5.3, 5.7, 7.4, 7.9]}
        >>> model = pj.formula("y ~ x", table)
        >>> test = pj.likelihood_ratio_test(pj.fit_mle(model.fix(sigma=0.5)), pj.fit_mle(model))
        >>> print(round(test.statistic, 2), test.df, round(test.p_value, 3))
        4.57 1 0.033
    """
    if not (isinstance(smaller, FitRecord) and isinstance(larger, FitRecord)):
        raise ModelError("A likelihood-ratio test compares two results of fit_mle.")
    smaller, larger = sorted((smaller, larger), key=lambda fit: fit.parameter_count)
    if smaller.settings["priors"] or larger.settings["priors"]:
        raise ModelError("A likelihood-ratio test compares fits by fit_mle, not fit_map.")
    _require_same_likelihood(smaller, larger)
    if smaller.parameter_count == larger.parameter_count:
        raise ModelError("The fits have as many parameters as each other, so neither is nested.")
    statistic = 2 * (larger.log_likelihood - smaller.log_likelihood)
    if statistic < -_SEARCH_NOISE:
        raise ModelError(
            "The larger model fits worse, so it does not contain the smaller one, or its fit is "
            "only a local optimum."
        )
    for fit in (smaller, larger):
        if not fit.converged or any(p.kind == "poor_approximation" for p in fit.problems):
            warn(f"The test is unreliable, as it rests on a {fit._title()}.")
    _check_integrals(smaller, larger, statistic)
    clustered = smaller if smaller.info.get("clustered") else larger
    clustered._warn_if_clustered("A likelihood-ratio test", "Use .wald_test.")
    return _chi_squared(max(statistic, 0.0), larger.parameter_count - smaller.parameter_count)


def wald_test(fit: FitRecord, names: str | Sequence[str], value: UserArray) -> ChiSquaredTest:
    """See `Fit.wald_test`."""
    names = [names] if isinstance(names, str) else list(names)
    places = selected_places(select(fit._quantities, names, "The call"))
    values = as_finite(value, "value").ravel()
    if not places.size or values.size not in (1, places.size):
        raise ValueError(f"value must be one number, or one for each of the {places.size} tested.")
    se = joined(fit._quantities, fit.se)[places]
    if not np.all(se > 0):
        raise ModelError(
            f"A Wald test needs standard errors, and {names} lacks some in a {fit._title()}."
        )
    z = (joined(fit._quantities, fit.params)[places] - values) / se
    if len(z) == 1:
        return _chi_squared(z[0] ** 2, 1)

    fit._require_smooth(places, "A joint test")
    with revisit(fit, "A joint test") as (objective, x):
        _require_no_random_effects(objective, places)
        gradients = objective.jacobian(x)[places] / se[:, None]
        conditional = objective.conditional_covariance(x, places) / se / se[:, None]
    # A root of the scalars' correlation matrix. Under REML, most of it is the conditional part.
    values, vectors = np.linalg.eigh(conditional)
    kept = values > _LEAST_EIGENVALUE
    root = np.hstack([gradients @ fit._root, vectors[:, kept] * np.sqrt(values[kept])])
    # Tied quantities, such as effects that sum to 0, have fewer degrees of freedom than entries.
    weights, _, rank, _ = np.linalg.lstsq(root, z, rcond=_RANK_TOLERANCE)
    if fit._lack is not None:
        df = int(np.linalg.matrix_rank(gradients))
        _require_enough_units(fit.info["sandwich_units"], float(fit._lack[places].mean()), df)
    if not np.allclose(root @ weights, z, atol=_SOLVED):
        raise ModelError(f"The model ties {names} together, so they cannot all equal {value}.")
    return _chi_squared(weights @ weights, int(rank))


def _require_no_random_effects(objective: Objective, places: np.ndarray) -> None:
    """Estimates that a prior has shrunk give no χ² statistic. REML's coefficients have no prior."""
    program, layout = objective.target.program, objective.target.layout
    random = {name for _, owners in layout.prior_of for name in owners} & {*objective.integrated}
    sources = program.sources(layout.marks(program.free_slots))
    for name in dict.fromkeys(scalar_owners(layout.quantities)[places].tolist()):
        if behind := sorted(sources[program.outputs.values[name]] & random):
            raise ModelError(
                f"A joint test cannot include {name!r}, since {behind[0]!r} is integrated out "
                "under a prior that shrinks it. To test whether such effects differ, compare fits "
                "with and without them by pj.likelihood_ratio_test."
            )


def _require_same_likelihood(smaller: FitRecord, larger: FitRecord) -> None:
    is_shared = not (has_all_rows(smaller) and has_all_rows(larger))
    if is_shared and smaller.info.get("responses") != larger.info.get("responses"):
        raise DataError(
            "The fits must be of the same data. Under local_rows=, every process must give both "
            "the same responses, in the same order, with the same where=, weights= and censoring."
        )
    one, other = smaller._what_was_fitted(), larger._what_was_fitted()
    if one is not None and other is not None:
        names = ("the smaller model", "the larger")
        require_same(one.observations, other.observations, names, ordered=False)
        require_same_design(one.design, other.design)
    elif abs(smaller.observation_count - larger.observation_count) > _COUNT_ROUNDING:
        counts = f"{smaller.observation_count:g} and {larger.observation_count:g}"
        raise DataError(f"The fits must be of the same data, but have {counts} observations.")
    else:
        warn(
            "One fit's file does not say what data it is of, so the test takes on trust that both "
            "have the same. To have that checked, read it with pj.load(path, model)."
        )


def _check_integrals(smaller: FitRecord, larger: FitRecord, statistic: float) -> None:
    """Warn if the errors of two approximate integrals do not cancel."""
    errors = [fit.info.get("integration_error", 0.0) for fit in (smaller, larger)]
    se = math.hypot(*(fit.info.get("integration_error_se", 0.0) for fit in (smaller, larger)))
    change = 2 * (errors[1] - errors[0])
    if abs(change) - 4 * se > max(_LARGEST_CHANGE, _LARGEST_SHARE * statistic):
        warn(
            f"The statistic would be about {statistic + change:.1f}, not {statistic:.1f}, if the "
            "integrals were exact. Give both fits the same quadrature=, such as 25."
        )


def _require_enough_units(units: float, lack: float, df: int) -> None:
    """A sandwich's rank is less than its units, and its χ² test fails well before that."""
    if df >= units:
        raise ModelError(
            f"A sandwich from {units:g} clusters cannot test {df} quantities at once. Test fewer, "
            "or compare two fits with pj.likelihood_ratio_test."
        )
    # The degrees of freedom of Pustejovsky and Tipton (2018), if the units inform the test equally.
    effective = (df + 1) / (df / units + lack)
    if (covered := float(coverage(effective, lack, df))) < LEAST_COVERAGE:
        warn(
            f"The p-value is too small: with {df} quantities and only {units:g} clusters or rows, "
            f"a 5% sandwich test rejects a true hypothesis about {1 - covered:.0%} of the time."
        )


def _chi_squared(statistic: float, df: int) -> ChiSquaredTest:
    from scipy.special import chdtrc

    return ChiSquaredTest(float(statistic), df, float(chdtrc(df, statistic)))
