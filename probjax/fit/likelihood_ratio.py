"""The large-sample test of two nested fits, by their likelihood ratio."""

import math

from probjax.fit.hypotheses import ChiSquaredTest, chi_squared
from probjax.fit.reml import require_same_design
from probjax.fit.result import Fit
from probjax.modeling.identity import has_all_rows
from probjax.modeling.observations import require_same
from probjax.runtime.errors import DataError, ModelError
from probjax.runtime.problems import warn

_SEARCH_NOISE = 1e-4  # A likelihood-ratio statistic may be negative by this much.
# An error in that statistic matters if it is above both of these: outright, and as a share.
_LARGEST_CHANGE = 1.0
_LARGEST_SHARE = 0.2
_COUNT_ROUNDING = 1e-6


def likelihood_ratio_test(smaller: Fit, larger: Fit) -> ChiSquaredTest:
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
    if not (isinstance(smaller, Fit) and isinstance(larger, Fit)):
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
    return chi_squared(max(statistic, 0.0), larger.parameter_count - smaller.parameter_count)


def _require_same_likelihood(smaller: Fit, larger: Fit) -> None:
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


def _check_integrals(smaller: Fit, larger: Fit, statistic: float) -> None:
    """Warn if the errors of two approximate integrals do not cancel."""
    errors = [fit.info.get("integration_error", 0.0) for fit in (smaller, larger)]
    se = math.hypot(*(fit.info.get("integration_error_se", 0.0) for fit in (smaller, larger)))
    change = 2 * (errors[1] - errors[0])
    if abs(change) - 4 * se > max(_LARGEST_CHANGE, _LARGEST_SHARE * statistic):
        warn(
            f"The statistic would be about {statistic + change:.1f}, not {statistic:.1f}, if the "
            "integrals were exact. Give both fits the same quadrature=, such as 25."
        )
