"""A likelihood-ratio test compares only likelihoods of the same thing."""

import jax.numpy as jnp
import numpy as np
import pytest

import probjax as pj

pytestmark = pytest.mark.unoptimised

rng = np.random.default_rng(2)
BATCH = np.repeat(list("abcdef"), 5)
X, Z = rng.normal(size=(2, 30))
Y = 9 + 2 * X + np.repeat(rng.normal(size=6), 5) + rng.normal(size=30)
ALL = np.ones(30, bool)


@pj.model
def line(m, x, y, where=ALL, censored=~ALL):
    mean = m.param("a") + m.param("b") * x
    m.observe("y", pj.Normal(mean, m.param("sd", pj.positive)), y, where=where, censored=censored)


@pytest.fixture(scope="module")
def level():
    return pj.fit_mle(line(X, Y).fix(b=0))


@pytest.mark.slow
def test_rows_may_come_in_another_order(level):
    order = np.argsort(Z)
    test = pj.likelihood_ratio_test(level, pj.fit_mle(line(X[order], Y[order])))
    assert test.statistic == pytest.approx(-30 * np.log(1 - np.corrcoef(X, Y)[0, 1] ** 2))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"y": np.log(Y)}, "do not observe the same values"),
        ({"where": np.arange(30) > 0}, "30 and 29 observations"),
        ({"censored": np.arange(30) < 3}, "censor different rows"),
    ],
)
def test_other_data_are_refused_in_a_saved_fit_too(level, changes, cause, tmp_path):
    other = pj.fit_mle(line(**{"x": X, "y": Y} | changes))
    other.save(tmp_path / "fit")
    for fit in (other, pj.load(tmp_path / "fit")):
        with pytest.raises(pj.DataError, match=cause):
            pj.likelihood_ratio_test(level, fit)


def test_a_mass_is_not_tested_against_a_density():
    @pj.model
    def counts(m, y):
        m.observe("y", pj.Poisson(m.param("rate", pj.positive)), y)

    y = np.round(Y)
    with pytest.raises(pj.DataError, match="mass where the other has a density"):
        pj.likelihood_ratio_test(pj.fit_mle(counts(y)), pj.fit_mle(line(X, y)))


def test_a_likelihood_written_by_hand_is_checked_by_what_it_reads(level):
    @pj.model
    def by_hand(m, x, y, scale):
        normal = pj.Normal(m.param("a") + m.param("b") * x, m.param("sd", pj.positive))
        m.add("y", normal.log_prob(scale(y)))

    assert pj.likelihood_ratio_test(level, pj.fit_mle(by_hand(X, Y, jnp.asarray))).df == 1
    with pytest.warns(pj.InferenceWarning, match="may not be of the same data"):
        pj.likelihood_ratio_test(level, pj.fit_mle(by_hand(X, Y, jnp.log)))


@pytest.mark.slow
def test_no_link_offset_or_variance_function_changes_a_design():
    @pj.model
    def counts(m, x, offset, y, overdispersed):
        log_mean = m.param("a") + m.param("b") * x + offset
        family = pj.Poisson(log_rate=log_mean)
        if overdispersed:
            mean = jnp.exp(log_mean)
            family = pj.NegativeBinomial(mean, mean * m.param("c", pj.positive))
        m.observe("y", family, y)

    y = np.random.default_rng(0).negative_binomial(2, 2 / (2 + np.exp(3 + X / 2 + Z / 4)))
    fits = [pj.fit_mle(counts(X, Z / 4, y, each), integrate=["a", "b"]) for each in (False, True)]
    assert pj.likelihood_ratio_test(*fits).p_value < 0.01


@pj.model
def pooled(m, design, y):
    m.observe("y", pj.Normal(design @ m.param("b", shape=2), m.param("sd", pj.positive)), y)


@pytest.fixture(scope="module")
def mixed():
    """Its intercept acts through the mean of the batches."""

    @pj.model
    def centred(m, x, batch, y):
        level = m.param("u", pj.Normal(m.param("a"), m.param("tau", pj.positive)), over=batch)
        mean = level[batch.codes] + m.param("b") * x
        m.observe("y", pj.Normal(mean, m.param("sd", pj.positive)), y)

    return pj.fit_mle(centred(X, BATCH, Y), integrate=["a", "b", "u"])


def restricted(*columns):
    return pj.fit_mle(pooled(np.column_stack(columns), Y), integrate="b")


@pytest.mark.slow
@pytest.mark.parametrize("columns", [(ALL, X), (X, ALL), (ALL, X + 1000)])
def test_reml_fits_of_one_design_compare_however_it_is_written(mixed, columns):
    design = np.column_stack([ALL, X])
    variance = np.linalg.lstsq(design, Y)[1].item() / 28
    exact = -14 * (np.log(2 * np.pi * variance) + 1) - np.linalg.slogdet(design.T @ design)[1] / 2
    test = pj.likelihood_ratio_test(restricted(*columns), mixed)
    assert test.statistic == pytest.approx(2 * (mixed.log_likelihood - exact), abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("columns", "cause"), [((ALL, Z), "different predictors"), ((ALL, 10 * X), "same units")]
)
def test_reml_fits_of_other_designs_are_refused(mixed, columns, cause, tmp_path):
    restricted(*columns).save(tmp_path / "fit")
    with pytest.raises(pj.ModelError, match=cause):
        pj.likelihood_ratio_test(pj.load(tmp_path / "fit"), mixed)
