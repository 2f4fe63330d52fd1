"""Wald's large-sample test of one fit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from probjax.fit.coverage import LEAST_COVERAGE, coverage
from probjax.fit.objective import Objective
from probjax.fit.rebuilding import revisit
from probjax.fit.record import FitRecord
from probjax.fit.reporting import joined
from probjax.modeling.layout import scalar_owners, select, selected_places
from probjax.runtime.arrays import UserArray, as_finite
from probjax.runtime.errors import ModelError
from probjax.runtime.problems import warn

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
        return chi_squared(z[0] ** 2, 1)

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
    return chi_squared(weights @ weights, int(rank))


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


def chi_squared(statistic: float, df: int) -> ChiSquaredTest:
    """The test that has this statistic."""
    from scipy.special import chdtrc

    return ChiSquaredTest(float(statistic), df, float(chdtrc(df, statistic)))
