import arviz as az
import numpy as np
import pytest
from scipy import signal

import probjax as pj


def autoregressive(coefficient, shape, seed=0):
    noise = np.random.default_rng(seed).normal(size=shape)
    return signal.lfilter([1], [1, -coefficient], noise, axis=1)


CHAINS = {
    "independent": autoregressive(0, (4, 1000)),
    "sticky": autoregressive(0.95, (4, 1000)),
    "antithetic": autoregressive(-0.3, (4, 1000)),
    "odd length": autoregressive(0.5, (3, 333)),
    "heavy tails": autoregressive(0.5, (4, 500)) ** 5,
    "ties": np.round(autoregressive(0.6, (4, 500))),
    "apart": autoregressive(0.5, (4, 500)) + np.arange(4)[:, None],
    "unequal spread": autoregressive(0.2, (4, 500)) * np.array([1, 1, 1, 3])[:, None],
}


@pytest.mark.parametrize("name", CHAINS)
def test_diagnostics_match_arviz(name):
    x = CHAINS[name]
    ours = [
        pj.r_hat(x),
        pj.ess(x),
        pj.ess(x, "tail"),
        pj.ess(x, "mean"),
        pj.mcse(x),
        pj.mcse(x, "sd"),
    ]
    data = {"x": x}
    theirs = [
        az.rhat(data),
        az.ess(data, method="bulk"),
        az.ess(data, method="tail", prob=(0.05, 0.95)),
        az.ess(data, method="mean"),
        az.mcse(data, method="mean"),
        az.mcse(data, method="sd"),
    ]
    np.testing.assert_allclose(ours, [float(result["x"]) for result in theirs], rtol=1e-6)


def test_each_scalar_of_an_array_is_judged_alone():
    x = autoregressive(0.5, (4, 1000, 6, 7))
    x[:, :, 0, 0], x[0, 0, 1, 1] = 3.0, np.inf
    ess = pj.ess(x)
    assert ess.shape == (6, 7) and np.isnan(ess).sum() == 2
    assert ess[5, 6] == pytest.approx(pj.ess(x[:, :, 5, 6]))


@pytest.mark.parametrize(
    "draws", [np.ones((4, 100)), [[0, 1, 0, 1]] * 2, [[0, 1] * 50] * 2, np.zeros((2, 0))]
)
def test_degenerate_chains_have_no_ess(draws):
    assert np.isnan(pj.ess(draws))


def test_antithetic_draws_count_for_more_up_to_a_cap():
    assert 4000 < pj.ess(autoregressive(-0.55, (4, 1000))) <= 4000 * np.log10(4000) + 1e-6
    assert pj.ess(autoregressive(-0.9, (4, 1000))) == pytest.approx(4000 * np.log10(4000))


def test_draws_need_a_chain_axis():
    with pytest.raises(ValueError, match=r"\(chain, draw, \.\.\.\)"):
        pj.r_hat(np.zeros(10))
