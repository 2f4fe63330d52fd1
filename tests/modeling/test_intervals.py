"""`upper=`: values that are known only to lie in an interval."""

import jax
import mpmath
import numpy as np
import pytest
from scipy import stats

import probjax as pj
from probjax.modeling.analysis import analyse, target_of
from probjax.modeling.observations import observations_of, require_same
from probjax.modeling.terms import Observation
from probjax.transforms.merging import merge_rows
from probjax.transforms.reducing import reduce_rows

INF = np.inf


@pj.model
def normal(m, low, high=None, censored=None, where=None, weights=None, missing="raise"):
    family = pj.Normal(m.param("mu"), m.param("sigma", pj.positive))
    options = {"censored": censored, "where": where, "weights": weights, "missing": missing}
    m.observe("y", family, low, upper=high, **options)


@pj.model
def lifetimes(m, low, high):
    family = pj.Weibull(m.param("alpha", pj.positive), m.param("scale", pj.positive))
    m.observe("t", family, low, upper=high)


@pj.model
def counts(m, low, high=None):
    m.observe("y", pj.Poisson(m.param("rate", pj.positive)), low, upper=high)


@pytest.mark.slow
def test_a_fit_is_scipys_and_tools_that_need_exact_values_refuse():
    t = 3 * np.random.default_rng(0).weibull(1.7, 80)
    low, high = np.floor(t), np.ceil(t)
    low[:20] = high[:20] = t[:20]
    low[low == 0] = -INF
    high[high > 5] = INF
    data = stats.CensoredData(interval=np.column_stack([low, high]))
    alpha, _, scale = stats.weibull_min.fit(data, floc=0)
    fit = pj.fit_mle(lifetimes(low, high))
    np.testing.assert_allclose([fit.params["alpha"], fit.params["scale"]], [alpha, scale], 1e-4)
    best = stats.weibull_min(fit.params["alpha"], 0, fit.params["scale"])
    rows = np.log(np.where(low == high, best.pdf(t), best.cdf(high) - best.cdf(low)))
    assert fit.log_likelihood == pytest.approx(rows.sum())
    new = {"low": low[15:30], "high": high[15:30]}
    assert pj.scores.log_density(fit, new) == pytest.approx(rows[15:30].mean())
    assert np.all(fit.predict(draws=3)["t"] % 1 > 0)
    for refused in (
        lambda: pj.scores.mse(fit, new),
        lambda: pj.plot.residuals(fit),
        lambda: pj.predictive_check(fit, np.mean),
        lambda: pj.bootstrap(fit, kind="parametric"),
        lambda: pj.fit_mle(fit.model, information="expected"),
    ):
        with pytest.raises(ValueError, match=r"censored|interval"):
            refused()


@pytest.mark.slow
def test_far_tails_and_narrow_intervals_keep_their_digits():
    ends = [(40, 41), (-41, -40), (300, INF), (-INF, -300), (-INF, INF), (1, 1 + 1e-12)]
    ends += [(35, 35 + 1e-9), (-35 - 1e-4, -35), (-1e-200, 1e-200), (0.3, 0.302), (-9, 9)]
    low, high = np.array(ends, float).T

    def rows(mu):
        return Observation("y", pj.Normal(mu, 1.0), low, upper=high).log_likelihood()

    def exact(a, b):
        side = -1 if a > 0 else 1
        mass = abs(mpmath.ncdf(side * b) - mpmath.ncdf(side * a))
        slope = (mpmath.npdf(a) - mpmath.npdf(b)) / mass
        moment = sum(s * x * mpmath.npdf(x) for s, x in ((1, a), (-1, b)) if mpmath.isfinite(x))
        return [float(x) for x in (mpmath.log(mass), slope, moment / mass - slope**2)]

    with mpmath.workdps(260):
        expected = np.array([exact(mpmath.mpf(a), mpmath.mpf(b)) for a, b in ends]).T
    slope = jax.jacfwd(rows)
    found = jax.jit(lambda mu: (rows(mu), jax.jacrev(rows)(mu), jax.jacfwd(slope)(mu)))(0.0)
    for own, wanted, rtol in zip(found, expected, (1e-11, 1e-9, 1e-6), strict=True):
        np.testing.assert_allclose(own, wanted, rtol, atol=1e-15)


@pytest.mark.slow
def test_a_count_excludes_its_lower_end():
    low, high = np.array([2, 2, -INF, 1.5, 60]), np.array([2, 5, 0, 2, INF])
    poisson = stats.poisson(3)
    masses = [poisson.pmf(k).sum() for k in (2, [3, 4, 5], 0, 2, range(61, 200))]
    assert counts(low, high).terms({"rate": 3})["y"] == pytest.approx(np.log(masses).sum())


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (normal([1, 2.0], [3, 1.0]), "below its value in row 1"),
        (normal([1, 2.0], [np.nan, 3]), "missing in row 0"),
        (normal([1, np.nan], [2, 3]), "missing in row 1"),
        (normal([1, np.nan], [2, 3], missing="impute"), "missing in row 1"),
        (normal([1, INF], [2, INF]), "inf in row 1"),
        (normal([1, 2.0], [2, 3], censored=[True, False]), "both censored= and upper="),
        (normal([1, 2.0], [2, 3, 4]), "upper= of 'y' has shape"),
        (lifetimes([1, -3.0], [2, 0]), "no possible value .* row 1"),
        (counts([1, 2.2], [2, 2.8]), "no possible value .* row 1"),
    ],
)
def test_faulty_ends_are_named(model, message):
    with pytest.raises(ValueError, match=message):
        target_of(model)


def test_rows_that_are_left_out_or_imputed_need_no_ends():
    low, high = [0, np.nan, np.nan, 1], [2, 5, np.nan, 1]
    model = normal(low, high, where=[1, 0, 1, 1], weights=[3, 1, 1, 2], missing="impute")
    terms = model.terms({"mu": 0, "sigma": 1, "y_missing": [0.5]})
    mass = stats.norm.cdf(2) - 0.5
    assert terms["y"] == pytest.approx(3 * np.log(mass) + 2 * stats.norm.logpdf(1))
    assert terms["y_missing"] == pytest.approx(stats.norm.logpdf(0.5))


def test_large_terms_are_merged_by_both_ends_and_never_reduced():
    low = np.tile([0.0, 0.0, 0.0, 1.0], 10_000)
    target = target_of(normal(low, low + np.tile([0, 1, 2, INF], 10_000)))
    assert reduce_rows(target) is target
    merged = merge_rows(target)
    masses = [stats.norm.pdf(0), *(stats.norm.cdf([1, 2]) - 0.5), stats.norm.sf(1)]
    assert merged is not target
    total = jax.jit(type(merged).log_density)(merged, np.zeros(2))
    assert total == pytest.approx(10_000 * np.log(masses).sum())


def test_only_the_same_intervals_are_the_same_data():
    def compare(one, other):
        a, b = (observations_of(analyse(model)) for model in (one, other))
        require_same(a, b, "ab", ordered=True)

    y = np.array([1.0, 2.0, 3.0])
    compare(normal(y, y), normal(y))
    compare(normal(y, [1, INF, 3]), normal(y, censored=[0, 1, 0]))
    compare(normal(y, y + 1), lifetimes(y, y + 1))
    for pair in (
        (normal(y, y + 1), normal(y, y + 2)),
        (normal(y, [1, INF, 3]), normal(y)),
        (normal([1, -INF, 3], y), normal(y)),
        (counts([1, -INF, 3], y), counts(y)),
    ):
        with pytest.raises(pj.DataError, match="not of the same data"):
            compare(*pair)
