"""Divergences against SciPy's sums and integrals."""

import jax
import numpy as np
import pytest
from scipy import special, stats

import probjax as pj
from probjax.distributions.divergence import has_closed_form_kl
from tests.compiling import quick
from tests.distributions.oracles import CASES

NAMES = """Normal Cauchy Laplace Gumbel HalfNormal LogNormal Exponential Gamma InverseGamma
ChiSquared Weibull Rayleigh Uniform Beta Bernoulli Binomial Poisson(log_rate) Geometric Categorical
OrderedLogistic""".split()  # noqa: SIM905


def pair(name):
    case = CASES[name]
    first = case.settings[0]
    return first, (*first[: case.counts], *(1.1 * p for p in first[case.counts :]))


@pytest.mark.slow
def test_closed_forms_of_scalar_families():
    pairs = [[CASES[name].make(*setting) for setting in pair(name)] for name in NAMES]
    assert all(has_closed_form_kl(p, q) for p, q in pairs)
    found = quick(lambda pairs: [pj.kl_divergence(p, q) for p, q in pairs])(pairs)
    for name, value in zip(NAMES, found, strict=True):
        p, q = (CASES[name].scipy(*setting) for setting in pair(name))
        if hasattr(p.dist, "pmf"):
            expected = special.rel_entr(p.pmf(np.arange(200)), q.pmf(np.arange(200))).sum()
        else:
            u = special.expit(np.linspace(-30, 30, 60_001))
            expected = np.average(p.logpdf(p.ppf(u)) - q.logpdf(p.ppf(u)), weights=u * (1 - u))
        assert value == pytest.approx(expected, rel=1e-5), name


def test_closed_forms_of_vectors():
    cov, other, shift = np.array([[2, 0.5], [0.5, 1]]), np.array([[1, -0.2], [-0.2, 3]]), np.ones(2)
    pairs = [
        (pj.MultivariateNormal(shift, cov), pj.MultivariateNormal(0, other)),
        (pj.Dirichlet([2, 3]), pj.Dirichlet([1, 1])),
        (pj.Multinomial(5, [0, 1]), pj.Multinomial(5, [0.5, 0.5])),
    ]
    found = quick(lambda pairs: [pj.kl_divergence(p, q) for p, q in pairs])(pairs)
    ratio = np.linalg.solve(other, cov)
    normal = (
        np.trace(ratio) + shift @ np.linalg.solve(other, shift) - 2 - np.linalg.slogdet(ratio)[1]
    )
    np.testing.assert_allclose(found, [normal / 2, -stats.beta.entropy(2, 3), 5 * np.log(2)])


def test_curvature_at_equality_is_the_fisher_information():
    def total(t):
        trial = pj.kl_divergence(pj.Bernoulli(logits=0.0), pj.Bernoulli(logits=t[0]))
        return trial + pj.kl_divergence(pj.Laplace(0, 2), pj.Laplace(t[1], 2))

    np.testing.assert_allclose(quick(jax.hessian(total))(np.zeros(2)), np.eye(2) / 4)


@pytest.mark.slow
def test_monte_carlo_serves_the_rest():
    p, q, peer = pj.Truncated(pj.Normal(0, 1), 0), pj.Exponential(1), stats.halfnorm()
    assert not has_closed_form_kl(p, q)
    assert not has_closed_form_kl(pj.Binomial(3, 0.5), pj.Binomial(4, 0.5))
    entropy, divergence = quick(lambda p, q: (p.entropy(), pj.kl_divergence(p, q)))(p, q)
    # Each averages 10,000 terms whose standard deviation is at most √½.
    assert entropy == pytest.approx(peer.entropy(), abs=4 * np.sqrt(0.5 / 10_000))
    assert divergence == pytest.approx(peer.mean() - peer.entropy(), abs=4 * np.sqrt(0.5 / 10_000))
