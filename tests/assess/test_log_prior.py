import arviz
import numpy as np
import pytest
from scipy import stats

import probjax as pj
from tests.assess.exact import posterior_of


@pj.model
def mixed(m, site, y):
    sd = m.param("sd", pj.HalfNormal(2))
    u = m.param("u", pj.Normal(0, sd), over=site)
    m.param("shares", pj.Dirichlet(np.array([2.0, 3.0])))
    m.param("contrasts", pj.ZeroSumNormal(), shape=2)
    m.add("pull", -abs(m.param("flat")), prior_of="flat")
    m.observe("y", pj.Normal(u[site.codes], 1), y)


@pytest.mark.slow
def test_log_priors_are_densities_of_the_values_as_written():
    model = mixed(list("abab"), np.arange(4.0))
    rng = np.random.default_rng(0)
    draws = {
        "sd": rng.uniform(0.5, 3, 200),
        "u": rng.normal(size=(200, 2)),
        "shares": rng.dirichlet([1, 1], 200),
        "contrasts": rng.normal(size=(200, 1)) * [1, -1],
        "flat": np.full(200, 0.5),
    }
    tree = posterior_of(model, draws).to_arviz(log_prior=True)
    exact = {
        "sd": stats.halfnorm.logpdf(draws["sd"], 0, 2),
        "u": stats.norm.logpdf(draws["u"], 0, draws["sd"][:, None]),
        "shares": stats.dirichlet.logpdf(draws["shares"].T, [2, 3]),
        "contrasts": stats.norm.logpdf(np.sqrt(2) * draws["contrasts"][:, 0]),
        "pull": np.full(200, -0.5),
    }
    assert set(tree.log_prior.data_vars) == set(exact)
    for name, values in exact.items():
        np.testing.assert_allclose(np.ravel(tree.log_prior[name]), values.ravel())
    assert tree.log_prior["u"].site.values.tolist() == ["a", "b"]
    with pytest.raises(pj.ModelError, match="keep="):
        posterior_of(model, {"sd": draws["sd"]}).to_arviz(log_prior=True)


@pytest.mark.skipif(not hasattr(arviz, "psense"), reason="This ArviZ has no prior sensitivity")
def test_arviz_finds_the_prior_that_holds_an_estimate_back():
    @pj.model
    def means(m, site, y):
        mu = m.param("mu", pj.Normal(0, np.array([0.5, 100.0])), over=site)
        sigma = m.param("sigma", pj.Uniform(0.999, 1.001))
        m.observe("y", pj.Normal(mu[site.codes], sigma), y)

    rng = np.random.default_rng(0)
    precision = 4 + 1 / np.array([0.5, 100.0]) ** 2
    mu = rng.normal(12 / precision, precision**-0.5, (4000, 2))
    draws = {"mu": mu, "sigma": rng.uniform(0.999, 1.001, 4000)}
    post = posterior_of(means(list("ab") * 4, np.full(8, 3.0)), draws)
    tree = post.to_arviz(log_prior=True, log_likelihood=True)
    held, free = arviz.psense(tree, group="prior")["mu"].values
    assert free < 0.05 < held  # ArviZ's threshold.
    assert "conflict" in arviz.psense_summary(tree).diagnosis["mu[a]"]
