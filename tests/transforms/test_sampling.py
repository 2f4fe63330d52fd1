"""What `pj.sample` gives when it rewrites the target, against exact answers."""

import warnings

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import probjax as pj
from models import latent
from probjax.mcmc import checkpoint

pytestmark = pytest.mark.slow

rng = np.random.default_rng(3)
GROUP = np.repeat(np.arange(8), 3)
Y = rng.normal(size=8)[GROUP] + rng.normal(size=24)
COUNTS = np.array([0, 0, 1, 3, 0, 7, 2, 12])


def assert_moments(draws, weights, values):
    """Against values on a grid, which have these weights."""
    mean = np.tensordot(weights, values, 1) / weights.sum()
    assert np.all(np.abs(draws.mean((0, 1)) - mean) < 4 * pj.mcse(draws))


@pj.model
def levels(m, group, y, mu_prior=pj.real, tau_prior=None):
    tau = m.param("tau", tau_prior or pj.HalfNormal(1))
    a = m.param("a", pj.Normal(m.param("mu", mu_prior), tau), shape=8)
    m.derive("gap", a[0] - a[1])
    m.observe("y", pj.Normal(a[group], 1), y)


@pj.model
def rates(m, y):
    a = m.param("a", pj.Normal(0, m.param("tau", pj.HalfNormal(2))), shape=len(y))
    m.observe("y", pj.Poisson(log_rate=a), y)


def assert_density_as_written(model, post):
    for chain, draw in ((0, 0), (3, 777)):
        point = {name: post[name][chain, draw] for name in post}
        expected = model.log_density(point) + np.log(point["tau"])
        assert post.stats["log_density"][chain, draw] == pytest.approx(expected)


def test_collapsed_effects_are_drawn_afterwards():
    model = levels(GROUP, Y, pj.Normal(0, 5))
    post = pj.sample(model)
    assert post.info["collapsed"] == ("mu", "a") and not post.info["standardized"]
    taus, design = np.linspace(0.005, 5, 500), np.eye(8)[GROUP]
    weights, means, squares = [], [], []
    for tau in taus:
        prior = 25 + tau**2 * np.eye(8)
        marginal = stats.multivariate_normal(cov=design @ prior @ design.T + np.eye(24))
        weights.append(marginal.pdf(Y) * stats.halfnorm.pdf(tau))
        covariance = np.linalg.inv(np.linalg.inv(prior) + design.T @ design)
        means.append(covariance @ design.T @ Y)
        squares.append(np.diag(covariance) + means[-1] ** 2)
    weights = np.array(weights)
    assert_moments(post["tau"], weights, taus)
    assert_moments(post["a"], weights, means)
    assert_moments(post["a"] ** 2, weights, squares)
    # The effects go with the scale of their own draw.
    assert_moments(post["tau"] * post["a"][..., 0], weights, taus * np.array(means)[:, 0])
    np.testing.assert_allclose(post["gap"], post["a"][..., 0] - post["a"][..., 1])
    assert_density_as_written(model, post)
    kept = pj.sample(model, keep="gap", thin=2, draws=500)
    assert list(kept) == ["gap"]
    assert_moments(kept["gap"], weights, np.array(means) @ np.r_[1, -1, np.zeros(6)])


def test_standardised_effects_of_small_counts_and_resuming(tmp_path):
    """A count of 0 is as far from a quadratic as a Poisson curve gets."""
    post = pj.sample(rates(COUNTS), checkpoint=tmp_path / "run")
    assert post.info["standardized"] == ("a",)
    taus, a = np.linspace(0.05, 10, 400), np.linspace(-40, 6, 4001)
    joint = stats.norm.pdf(a, 0, taus[:, None, None]) * stats.poisson.pmf(
        COUNTS[:, None], np.exp(a)
    )
    weights = joint.sum(axis=2).prod(axis=1) * stats.halfnorm.pdf(taus, scale=2)
    assert_moments(post["tau"], weights, taus)
    for power in (1, 2):
        assert_moments(post["a"] ** power, weights, joint @ a**power / joint.sum(axis=2))
    assert_density_as_written(rates(COUNTS), post)
    again = pj.sample(rates(COUNTS), checkpoint=tmp_path / "run")
    np.testing.assert_array_equal(again["a"], post["a"])


def test_a_run_with_a_map_resumes_from_between_two_pages(tmp_path, monkeypatch):
    unbroken = pj.sample(rates(COUNTS))
    advance = checkpoint.Journal.advance_to

    def stop(self, snapshot):
        advance(self, snapshot)
        if snapshot.stored.made:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.warns(pj.InferenceWarning, match="interrupted"):
        patch.setattr(checkpoint.Journal, "advance_to", stop)
        pj.sample(rates(COUNTS), checkpoint=tmp_path / "run")
    resumed = pj.sample(rates(COUNTS), checkpoint=tmp_path / "run")
    np.testing.assert_array_equal(resumed["a"], unbroken["a"])


def test_other_responses_compile_nothing(compilations):
    pj.sample(rates(COUNTS))
    pj.sample(levels(GROUP, Y))
    compilations.clear()
    pj.sample(rates(COUNTS[::-1] + 1))
    pj.sample(levels(GROUP, np.append(0.0, 2 * Y[1:])))
    assert not compilations


def test_loo_has_every_row_of_a_merged_term():
    kind = np.arange(12_000) % 3
    y = np.random.default_rng(0).random(12_000) < 0.2 + 0.2 * kind

    @pj.model
    def shares(m, kind, y):
        m.observe("y", pj.Bernoulli(m.param("p", pj.Beta(1, 1), shape=3)[kind]), y)

    post = pj.sample(shares(kind, y), draws=300)
    assert post.info["merged_rows"] == {"y": 3}
    alike = np.bincount(2 * kind + y)[2 * kind + y]
    assert pj.loo(post).elpd == pytest.approx(np.log(alike / 4001).sum(), abs=0.5)


def test_the_map_is_given_up_where_it_would_lose_its_digits():
    """The groups lie a million times further apart than the rows of one."""

    @pj.model
    def precise(m, group, y):
        a = m.param("a", pj.Normal(m.param("mu"), m.param("tau", pj.LogNormal(0, 1))), shape=8)
        m.observe("y", pj.Normal(a[group], m.param("sigma", pj.LogNormal(0, 20))), y)

    y = GROUP + 1e-7 * Y
    post = pj.sample(precise(GROUP, y))
    assert post.info["not_standardized"] == ("mu", "a") and not post.info["collapsed"]
    squares = np.sum((y - y.reshape(8, 3).mean(axis=1)[GROUP]) ** 2)
    expected = (np.log(squares / 2) - special.digamma(8)) / 2
    assert np.log(post["sigma"]).mean() == pytest.approx(expected, abs=0.02)


def test_an_improper_posterior_is_still_named():
    @pj.model
    def separated(m, group, x, y):
        a = m.param("a", pj.Normal(0, m.param("tau", pj.HalfNormal(1))), shape=8)
        m.observe("y", pj.Bernoulli(logits=a[group] + m.param("slope") * x), y)

    @pj.model
    def collinear(m, group, y):
        a = m.param("a", pj.Normal(0, m.param("tau", pj.HalfNormal(1))), shape=8)
        m.observe("y", pj.Normal(a[group] + m.param("slope") + m.param("twin"), 1), y)

    for model in (separated(GROUP, Y, Y > 0), collinear(GROUP, Y)):
        with pytest.warns(pj.InferenceWarning, match="improper"):
            post = pj.sample(model, draws=200)
        assert "slope" in post.problems[0].names


def test_effects_that_may_have_two_modes_are_left_as_written():
    @pj.model
    def roots(m, y):
        a = m.param("a", pj.Normal(0, m.param("tau", pj.LogNormal(0.5, 0.2))), shape=3)
        m.observe("y", pj.Normal(jnp.square(a), 0.2), y)

    with pytest.warns(pj.InferenceWarning, match="multimodal"):
        post = pj.sample(roots(np.full(3, 4.0)))
    assert not post.info["standardized"]


def test_a_walk_agrees_with_the_model_as_written():
    model = latent.MODELS["walk_from_zero"]
    post = pj.sample(model, vectorize=True)
    with warnings.catch_warnings(action="ignore"):
        written = pj.sample(model, auto_center=False, draws=4000)
    assert post.info["standardized"] and not written.info["standardized"]
    for name in ("s", "drift", "mu"):
        error = np.hypot(pj.mcse(post[name]), pj.mcse(written[name]))
        assert abs(post[name].mean() - written[name].mean()) < 4 * error


@pytest.mark.parametrize(("method", "seed"), [("nuts", 1), ("nuts", 2), ("metropolis", 0)])
def test_rounding_makes_no_wall_where_a_walks_steps_die_away(method, seed):
    """Past a decay of about a half, the states' precision spans more than sixteen digits."""
    times = np.arange(40)
    y = 1 + 0.5 * np.random.default_rng(0).normal(size=40)

    @pj.model
    def fading(m, y):
        decay, z = m.param("decay", pj.Uniform(0, 1)), m.param("z", pj.Normal(0, 1), shape=40)
        m.observe("y", pj.Normal(jnp.cumsum(z * jnp.exp(-decay * times)), 0.5), y)

    with warnings.catch_warnings(action="ignore", category=pj.InferenceWarning):
        post = pj.sample(fading(y), method=method, seed=seed)
    assert not post.info["collapsed"]
    if method == "nuts":
        decays, shared = np.linspace(0.005, 0.995, 100), np.minimum.outer(times, times)
        covariances = [np.cumsum(np.exp(-2 * d * times))[shared] + np.eye(40) / 4 for d in decays]
        weights = np.array([stats.multivariate_normal(cov=c).pdf(y) for c in covariances])
        assert_moments(post["decay"], weights, decays)
