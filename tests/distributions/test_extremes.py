"""Shapes and counts so large that textbook formulas cancel, and derivatives at special points."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from scipy import special, stats

import probjax as pj
from tests.compiling import quick
from tests.distributions.oracles import CASES, beta_binomial

pytestmark = pytest.mark.slow

POINTS = {  # x, then the parameters
    "Poisson": [(1e12 + 2e6, 1e12), (3, 1e15), (1e15, 1e-300)],
    "Poisson(log_rate)": [(1e10 + 1e5, np.log(1e10)), (2, -1e4)],
    "Binomial": [(3e11 + 1e6, 1e12, 0.3), (2, 1e15, 1e-15)],
    "NegativeBinomial": [(3, 2, 1e25), (1e12, 1e12, 1e12), (7, 1e15, 1e-12)],
    "BetaBinomial": [(3e8, 1e9, 3e15, 7e15), (5e8, 1e9, 0.5, 0.5), (0, 3, 1e-12, 1e-9)],
    "Gamma": [(1 + 1e-6, 1e12, 1e12), (1e-300, 1e-12, 1)],
    "Beta": [(0.25 + 1e-7, 1e12, 3e12), (1e-20, 2, 1e20)],
    "StudentT": [(1e200, 3, 0, 1), (5, 1e15, 0, 1), (1, 1e-10, 0, 1)],
    "Weibull": [(1e-300, 5, 1e300)],
}


def test_log_prob_at_huge_parameters():
    def run(points):
        return {n: CASES[n].make(*p.T[1:]).log_prob(p[:, 0]) for n, p in points.items()}

    found = quick(run)({name: np.array(points, float) for name, points in POINTS.items()})
    with mp.workdps(80):
        for name, points in POINTS.items():
            density = beta_binomial if name == "BetaBinomial" else CASES[name].density
            expected = [float(mp.log(density(*map(mp.mpf, p)))) for p in points]
            np.testing.assert_allclose(found[name], expected, rtol=1e-9, err_msg=name)


def test_tails_at_huge_and_degenerate_parameters():
    def run(x, rate):
        size = jnp.full_like(rate, jnp.inf)
        return pj.Poisson(rate).sf(x), pj.NegativeBinomial(rate, size).sf(x)

    x, rate = np.array([1e10, 1e7 + 1e4, 0, 2]), np.array([1e10, 1e7, 0, 1e-50])
    expected = [float(CASES["Poisson"].tails(mp.mpf(x[1]), mp.mpf(1e7))[1]), 0, 1e-150 / 6]
    # At its mean, Ramanujan's series gives a Poisson's tail.
    centre = 0.5 - 2 / 3 / np.sqrt(2 * np.pi * 1e10)
    np.testing.assert_allclose(quick(run)(x, rate), [[centre, *expected]] * 2, rtol=1e-9)


def test_draws_at_huge_parameters_keep_their_spread():
    def run(n, key):
        return pj.Poisson(n).sample(key, 4000) - n, pj.Gamma(n, 1).sample(key, 4000) - n

    for draws in quick(run)(1e14, jax.random.key(0, impl="rbg")):
        assert stats.kstest(np.array(draws) / 1e7, "norm").pvalue > 1e-3


def test_gamma_draws_move_with_their_shape():
    def draws(alpha):
        return pj.Gamma(alpha, 1).sample(jax.random.key(0, impl="rbg"), 20)

    x, slope = quick(lambda a: jax.jvp(draws, (a,), (1.0,)))(0.6)
    u = special.gammainc(0.6, np.array(x))
    expected = (special.gammaincinv(0.6 + 1e-6, u) - special.gammaincinv(0.6 - 1e-6, u)) / 2e-6
    np.testing.assert_allclose(slope, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "point"),
    [
        ("Bernoulli(logits)", (1, 0)),
        ("Poisson(log_rate)", (1, 0)),
        ("NegativeBinomial", (3, 3, 8)),
        ("Binomial(logits)", (2, 4, 0)),
    ],
)
def test_third_derivatives_where_formulas_switch(name, point):
    case = CASES[name]
    which = case.counts + 1

    def moved(t):
        return [t if i == which else v for i, v in enumerate(point)]

    third = jax.grad(jax.jacfwd(jax.grad(lambda t: case.make(*moved(t)[1:]).log_prob(point[0]))))
    with mp.workdps(40):
        expected = mp.diff(lambda t: mp.log(case.density(*map(mp.mpf, moved(t)))), point[which], 3)
    assert quick(third)(float(point[which])) == pytest.approx(float(expected), 1e-7, 1e-14)
