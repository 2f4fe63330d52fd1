"""The bootstrap, against the exact distribution of its replicas."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import probjax as pj

Y = np.random.default_rng(0).gamma(2, size=40) + np.repeat(np.arange(8.0), 5)
GROUP = np.repeat(list("abcdefgh"), 5)
REPLICAS = 1000
SD_ERROR = 4 / np.sqrt(2 * REPLICAS)  # Four Monte Carlo errors of an sd, relative to it.


@pj.model
def normal(m, y, group):
    m.observe("y", pj.Normal(m.param("mu"), m.param("sigma", pj.positive)), y)


@pytest.fixture(scope="module")
def fit():
    return pj.fit_mle(normal(Y, GROUP))


@pytest.mark.slow
def test_rows_give_exact_refits_and_compile_once(fit, compilations):
    boot = pj.bootstrap(fit, REPLICAS)
    assert boot.failed == 0 and boot["mu"].shape == (REPLICAS,)
    assert boot.se["mu"] == pytest.approx(Y.std() / np.sqrt(40), rel=SD_ERROR)
    assert boot.interval("mu") == pytest.approx(np.quantile(boot["mu"], [0.025, 0.975]))
    assert list(boot.summary()) == ["estimate", "se", "lower", "upper"]
    plain = pj.bootstrap(lambda y: {"mu": y.mean(), "sigma": y.std()}, 2, data=Y)
    assert (plain["mu"][0], plain["sigma"][0]) == pytest.approx((boot["mu"][0], boot["sigma"][0]))
    compilations.clear()
    assert pj.bootstrap(fit, 30, seed=1)["mu"][0] != boot["mu"][0]
    assert not compilations


@pytest.mark.slow
def test_whole_groups(fit):
    between = Y.reshape(8, 5).mean(axis=1).std() / np.sqrt(8)
    assert pj.bootstrap(fit, REPLICAS, by="group").se["mu"] == pytest.approx(between, rel=SD_ERROR)


@pytest.mark.slow
def test_parametric_replicas_follow_the_sampling_distribution(fit):
    boot = pj.bootstrap(fit, REPLICAS, kind="parametric")
    assert stats.kstest(40 * boot["sigma"] ** 2 / Y.var(), stats.chi2(39).cdf).pvalue > 0.001
    assert stats.kstest(boot["mu"], stats.norm(Y.mean(), fit.se["mu"]).cdf).pvalue > 0.001


@pytest.mark.slow
def test_replicas_with_no_estimate_are_counted():
    @pj.model
    def rare(m, y, count):
        m.observe("y", pj.Bernoulli(logits=m.param("logit")), y, weights=count)

    with pytest.warns(pj.InferenceWarning, match="runaway in"):
        boot = pj.bootstrap(pj.fit_mle(rare([0, 1], [18, 2])), 200)
    chance = 0.9**20
    assert abs(boot.failed - 200 * chance) < 4 * np.sqrt(200 * chance * (1 - chance))
    successes = 20 / (1 + np.exp(-boot["logit"]))
    assert len(successes) == 200 - boot.failed and successes.min() > 0.5
    np.testing.assert_allclose(successes, np.round(successes), atol=1e-6)


def test_a_plain_statistic():
    x = np.sort(Y[:9])
    chances = np.diff(stats.binom.sf(4, 9, np.arange(10) / 9))  # That the median is each value.
    medians = pj.bootstrap(np.median, REPLICAS, data=x)["statistic"]
    exact = stats.rv_discrete(values=(np.arange(9), chances))
    assert abs(np.searchsorted(x, medians).mean() - 4) < 4 * exact.std() / np.sqrt(REPLICAS)
    table = pd.DataFrame({"y": Y, "group": GROUP})
    sizes = pj.bootstrap(
        lambda rows: rows["group"].value_counts().max() % 5, 20, data=table, by="group"
    )
    assert not sizes["statistic"].any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kind": "wild"}, "kind must be"),
        ({"by": "grup"}, "Did you mean 'group'"),
        ({"by": [1, 2, 3]}, "label 3 rows"),
        ({"data": Y}, "a fit, or a function"),
    ],
)
def test_bad_settings_are_refused(fit, settings, message):
    with pytest.raises(ValueError, match=message):
        pj.bootstrap(fit, **settings)


def test_a_dict_of_columns_and_one_row_of_the_summary():
    boot = pj.bootstrap(lambda d: np.quantile(d["y"], [0.2, 0.8]), 50, data={"y": Y})
    np.testing.assert_array_equal(boot["statistic[1]"], boot["statistic"][:, 1])
    assert boot.interval("statistic[1]") == tuple(boot.summary().iloc[1][["lower", "upper"]])
