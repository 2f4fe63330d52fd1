"""Compositions keep masses apart from densities, add up to 1, and have the right moments."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import probjax as pj
from probjax.program.core import on_host
from tests.compiling import quick

KEY = jax.random.key(5, impl="rbg")
DRAWS = 2000
KNOTS = np.arange(-30.0, 61.0)  # Every limit and atom is one of these.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)
BETWEEN = (KNOTS[:-1, None] + (1 + _NODES) / 2).ravel()
WIDTHS = np.tile(_WEIGHTS / 2, len(KNOTS) - 1)


def varied(shape, *values):
    """Values that differ between the states of each mixture around them."""
    return np.resize(np.array(values, float), shape)


# Each makes a distribution of a given batch shape. The limits fall on, and beside, inner atoms.
BASES = {
    "continuous": lambda shape: pj.Logistic(varied(shape, 1.5, 0.5, 2.5), 0.7),
    "count": lambda shape: pj.Geometric(varied(shape, 0.5, 0.6, 0.7)),
    "mixed": lambda shape: pj.Censored(pj.Exponential(0.6), varied(shape, 1, -1, 2), 4),
}
WRAPPERS = {
    "Truncated": lambda inner, shape: pj.Truncated(inner(shape), varied(shape, 0, 1), 4),
    "Censored": lambda inner, shape: pj.Censored(
        inner(shape), varied(shape, 0, 1, -1), varied(shape, 3, 4)
    ),
    "ZeroInflated": lambda inner, shape: pj.ZeroInflated(inner(shape), varied(shape, 0.3, 0.1)),
    "Mixture": lambda inner, shape: pj.Mixture([0.3, 0.7], inner((*shape, 2))),
}


def is_atom_at(d, x):
    """Whether each `log_prob(x)` is the log of a mass. A sequence's is if every step's is."""
    shape = jax.eval_shape(lambda: d.log_prob(x)).shape
    return jnp.broadcast_to(d._dimension_at(jnp.asarray(x)) == 0, shape)


@pytest.mark.slow
@pytest.mark.parametrize("base", BASES)
@pytest.mark.parametrize("inner", WRAPPERS)
@pytest.mark.parametrize("outer", WRAPPERS)
def test_every_composition_is_a_distribution_with_its_own_moments(outer, inner, base):
    batch = (2,) * (2 - [outer, inner].count("Mixture"))  # So every base has the same shape.
    d = WRAPPERS[outer](lambda shape: WRAPPERS[inner](BASES[base], shape), batch)
    x = np.r_[KNOTS, BETWEEN].reshape(-1, *(1,) * len(batch))

    def run(d, x):
        return d.log_prob(x), is_atom_at(d, x), d._read(x), d.cdf(x), d._mean_and_variance()

    found = on_host(run, d, x)  # Compiling each case would take several times as long.
    logs, is_atom, read, cdf, moments = (np.reshape(a, (len(a), -1)) for a in found)
    x = x.reshape(-1, 1)
    measure = np.where(
        is_atom, np.r_[KNOTS * 0 + 1, WIDTHS * 0][:, None], np.r_[KNOTS * 0, WIDTHS][:, None]
    )
    masses = np.exp(logs) * measure * (read == x)  # A value beyond a limit only stands for it.
    mean = (masses * x).sum(0)
    np.testing.assert_allclose(masses.sum(0), 1, rtol=1e-10)
    np.testing.assert_allclose(cdf[: len(KNOTS)], (KNOTS[:, None] >= x.T) @ masses, atol=1e-10)
    np.testing.assert_allclose(moments, [mean, (masses * (x - mean) ** 2).sum(0)], rtol=1e-9)


@pytest.mark.slow
def test_limits_on_an_inner_atom_keep_it_in_masses_and_draws():
    inner = pj.ZeroInflated(pj.Censored(pj.Normal(1, 1), high=2), 0.3)
    zero, top, below = 0.3, 0.7 * stats.norm.sf(1), 0.7 * stats.norm.cdf(-1)
    cases = [
        (pj.Truncated(inner, 0, 2), np.array([zero, top]) / (1 - below)),
        (pj.Censored(inner, 0, 2), np.array([zero + below, top])),
    ]
    for d, masses in cases:
        logs, draws = quick(lambda d: (d.log_prob([0, 2]), d.sample(KEY, DRAWS)))(d)
        np.testing.assert_allclose(np.exp(logs), masses)
        for atom, mass in zip([0, 2], masses, strict=True):
            assert stats.binomtest(int(np.sum(draws == atom)), DRAWS, mass).pvalue > 1e-3


@pytest.mark.slow
def test_extra_zeros_add_only_to_a_mass_and_keep_gradients_finite():
    def log_mass(shape):
        base = pj.Censored(pj.Gamma(shape, 1), np.array([-1.0, 1.0]), 3)
        return pj.ZeroInflated(base, 0.3).log_prob(0.0)

    logs, slopes = quick(lambda a: (log_mass(a), jax.jacrev(log_mass)(a)))(0.5)
    np.testing.assert_allclose(np.exp(logs), 0.3)
    np.testing.assert_array_equal(slopes, 0)


@pytest.mark.slow
def test_a_mass_outweighs_a_density_in_every_hidden_state():
    initial, transition = np.array([0.6, 0.4]), np.array([[0.9, 0.1], [0.3, 0.7]])
    x, norm = np.array([0.0, -1.0, 0.5, -7.0]), stats.norm
    emitted = np.array(
        [[0, norm.cdf(-1)], [norm.pdf(-1), 0], norm.pdf([0.5, -0.5]), [norm.cdf(-5), 0]]
    )

    def run(loc):
        parts = pj.Censored(pj.Normal(loc, 1), low=np.array([-5.0, 0.0]))
        both = pj.Mixture(initial, parts), pj.HiddenMarkov(initial, transition, parts)
        found = [(d.log_prob(x), d.state_probabilities(x), is_atom_at(d, x)) for d in both]
        return sum(jnp.sum(logs) for logs, _, _ in found), found

    slope, (mixture, chain) = quick(jax.grad(run, has_aux=True))(np.array([0.0, 1.0]))
    joint = initial * emitted
    np.testing.assert_allclose(np.exp(mixture[0]), joint.sum(1))
    np.testing.assert_allclose(mixture[1], joint / joint.sum(1, keepdims=True))
    assert mixture[2].tolist() == [True, False, False, True] and not chain[2]
    paths = np.array(list(itertools.product([0, 1], repeat=4)))
    joint = initial[paths[:, 0]] * transition[paths[:, :-1], paths[:, 1:]].prod(1)
    joint *= emitted[range(4), paths].prod(1)
    np.testing.assert_allclose(np.exp(chain[0]), joint.sum())
    np.testing.assert_allclose(chain[1][:, 1], joint @ paths / joint.sum(), atol=1e-15)
    assert np.isfinite(slope).all()


def test_a_divergence_from_an_atom_to_a_density_is_infinite():
    p = pj.Censored(pj.Normal(), low=0.0)
    q = pj.Censored(pj.Normal(), low=np.array([-1.0, 0.0, 1.0]))
    divergences = quick(lambda p, q: pj.kl_divergence(p, q, draws=100))(p, q)
    np.testing.assert_allclose(divergences, [np.inf, 0, np.inf], atol=1e-12)


mean_and_variance = functools.partial(on_host, lambda d: d._mean_and_variance())


@pytest.mark.slow
def test_truncated_counts_have_their_moments_at_any_size():
    mean, size = np.meshgrid([1e-3, 50, 2000, 1e6, 1e11], [1e-3, 0.05, 0.5, 30, 1e4])
    kept = -np.expm1(-size * np.log1p(mean / size))
    found = mean_and_variance(pj.Truncated(pj.NegativeBinomial(mean, size), low=1))
    square = (mean + mean**2 * (1 + 1 / size)) / kept
    np.testing.assert_allclose(found, [mean / kept, square - (mean / kept) ** 2], rtol=1e-8)


def test_a_censored_count_is_summed_up_to_a_distant_limit():
    high, k = np.array([2560, 2561, 2576, 2600, 50_001]), np.arange(50_001)[:, None]
    survival = stats.geom.sf(k, 1e-4) * (k < high)
    mean = survival.sum(0)
    found = mean_and_variance(pj.Censored(pj.Geometric(1e-4), high=high))
    np.testing.assert_allclose(found, [mean, ((2 * k + 1) * survival).sum(0) - mean**2], rtol=1e-9)


def test_barely_finite_moments_are_finite():
    alpha = np.array([0.3, 1, 1.01, 2, 2.01])
    found = mean_and_variance(pj.Truncated(pj.Pareto(alpha, 1), low=2))
    np.testing.assert_allclose(found, stats.pareto(alpha, 0, 2).stats(), rtol=1e-9)


def test_moments_of_separate_modes_and_of_a_corner():
    d = pj.Truncated(pj.Mixture([0.3, 0.7], pj.Laplace([0, 1000], 1)), -1)
    left = 0.3 * (1 - np.exp(-1) / 2)
    mean = (0.3 * np.exp(-1) + 700) / (left + 0.7)
    square = (0.3 * (2 - 2.5 * np.exp(-1)) + 0.7 * (1e6 + 2)) / (left + 0.7)
    np.testing.assert_allclose(mean_and_variance(d), [mean, square - mean**2], rtol=1e-12)


class Evens(pj.Distribution):
    """Twice a geometric count: no smooth rule can sum its masses."""

    support = pj.Geometric(0.5).support

    def __init__(self, p):
        self.p = p

    def log_prob(self, x):
        return pj.Geometric(self.p).log_prob(x / 2)

    def log_sf(self, x):
        return pj.Geometric(self.p).log_sf(x / 2)


@pytest.mark.slow
def test_a_moment_that_cannot_be_computed_is_nan():
    mean, _ = mean_and_variance(Evens(np.array([0.1, 1e-5])))
    np.testing.assert_allclose(mean, [20, np.nan])
    mean, variance = mean_and_variance(pj.Truncated(pj.LogNormal(0, np.array([3, 15])), 1))
    np.testing.assert_allclose(mean[0], 2 * np.exp(4.5) * special.ndtr(3))
    assert np.isnan(variance[1])


def test_a_limit_that_gathers_no_mass_is_no_atom():
    parts = pj.Censored(pj.Uniform(0, [1, 5.0]), high=[2, 10.0])
    assert np.exp(pj.Mixture([0.5, 0.5], parts).log_prob(2.0)) == pytest.approx(0.1)


@pytest.mark.slow
def test_a_heavy_tail_cut_off_far_out_has_its_variance():
    high = 1e9
    mean = np.log(high) / (1 - 1 / high)
    assert pj.Truncated(pj.Pareto(1.0, 1.0), high=high).variance == pytest.approx(high - mean**2)
