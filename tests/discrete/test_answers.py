"""Models with discrete unknowns, as a user runs them."""

import itertools
import re

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

import probjax as pj
from probjax.modeling.analysis import analyse
from probjax.transforms.summing.truncation import find_truncations

pytestmark = pytest.mark.slow


def close_to(post, name, exact, errors=4):
    """Whether each mean is within so many Monte Carlo errors. A rare value may not be seen."""
    error = np.fmax(pj.mcse(post[name]), 1 / post[name][..., None].shape[1])
    return np.all(np.abs(post[name].mean(axis=(0, 1)) - exact) < errors * error)


@pj.model
def change_point(m, t, y):
    k = m.param("k", pj.DiscreteUniform(0, 30))
    rates = m.param("rates", pj.Gamma(2, 1), shape=2)
    m.observe("y", pj.Poisson(jnp.where(t < k, rates[0], rates[1])), y)


def change_point_logs(y, counted):
    """Each change point's prior times its likelihood, with the conjugate rates integrated out."""
    logs = np.full(31, -np.log(31) - special.gammaln(y[counted] + 1).sum())
    for k in range(31):
        for side in (np.arange(30) < k, np.arange(30) >= k):
            shape, rate = 2 + y[side & counted].sum(), 1 + (side & counted).sum()
            logs[k] += special.gammaln(shape) - shape * np.log(rate)
    return logs


def test_a_change_point_has_its_exact_posterior_evidence_and_loo():
    y = np.random.default_rng(0).poisson(np.repeat([4, 1], [12, 18]))
    post = pj.sample(change_point(np.arange(30), y))
    logs = change_point_logs(y, np.ones(30, bool))
    chances = special.softmax(logs)
    assert post["k"].dtype.kind == "i" and post.info["summed"] == ("k",)
    assert close_to(post, "k", chances @ np.arange(31))
    early = (2 + np.append(0, y.cumsum())) / (1 + np.arange(31))
    assert close_to(post, "rates[0]", chances @ early)

    found = pj.evidence(post)
    assert abs(found.log_evidence - special.logsumexp(logs)) < 4 * found.se
    without = [special.logsumexp(change_point_logs(y, np.arange(30) != i)) for i in range(30)]
    np.testing.assert_allclose(pj.loo(post).pointwise, special.logsumexp(logs) - without, atol=0.05)
    later = post.predict({"t": [100]})["y"]
    assert abs(later.mean() - post["rates[1]"].mean()) < 4 * later.std() / np.sqrt(later.size)


@pj.model
def occupancy(m, site, y=None):
    psi = m.param("psi", pj.Beta(1, 1))
    p = m.param("p", pj.Beta(1, 1))
    z = m.param("z", pj.Bernoulli(psi), over=site)
    m.derive("occupied", z.sum())
    m.observe("y", pj.Bernoulli(z[site.codes] * p), y)


RNG = np.random.default_rng(1)
SITE = RNG.permutation(np.repeat(np.arange(40), 5))
SEEN = RNG.binomial(1, 0.5 * RNG.binomial(1, 0.6, 40)[SITE])
SURVEY = occupancy(pj.groups(SITE), SEEN)


def by_site(psi, p, counted=True):
    """Each site's likelihood, along a last axis."""
    found, visits = (np.bincount(SITE, x * counted) for x in (SEEN, np.ones(200)))
    psi, p = np.expand_dims(psi, -1), np.expand_dims(p, -1)
    return psi * p**found * (1 - p) ** (visits - found) + (1 - psi) * (found == 0)


def test_occupancy_is_fitted_by_its_summed_likelihood(tmp_path):
    fit = pj.fit_mle(SURVEY)
    best = optimize.minimize(
        lambda x: -np.log(by_site(*x)).sum(), [0.5, 0.5], method="Nelder-Mead", tol=1e-10
    )
    psi, p = best.x
    assert fit.log_likelihood == pytest.approx(-best.fun)
    assert [fit.params["psi"], fit.params["p"]] == pytest.approx(best.x, abs=1e-6)
    assert (fit.parameter_count, fit.observation_count) == (2, 200)

    chances = 1 - (1 - psi) * (np.bincount(SITE, SEEN) == 0) / by_site(psi, p)
    np.testing.assert_array_equal(fit.params["z"], chances > 0.5)
    spread = np.sqrt(chances @ (1 - chances))
    assert abs(fit.params["occupied"] - chances.sum()) < 4 * spread / np.sqrt(4000)
    assert fit.se["occupied"] > spread
    with pytest.raises(pj.ModelError, match="discrete unknown"):
        fit.interval("occupied", method="profile")

    # Means and scores average over each site's state, whose mode would rule a sighting out.
    error = 4 * np.sqrt(chances * (1 - chances) / 1000)
    means = pj.expected(fit, {"site": np.arange(40)}, draws=1)[0]
    assert np.all(np.abs(means / p - chances) < error + 1e-5)
    empty = int(np.argmin(chances))
    visit = {"site": [empty], "y": [1]}
    assert abs(np.exp(pj.scores.log_density(fit, visit)) / p - chances[empty]) < error[empty]
    assert abs((1 - np.sqrt(pj.scores.mse(fit, visit))) / p - chances[empty]) < error[empty]

    fit.save(tmp_path / "fit")
    drawn = pj.load(tmp_path / "fit", SURVEY).predict({"site": ["new"]}, draws=4000)["y"]
    assert abs(drawn.mean() - psi * p) < 4 * drawn.std() / np.sqrt(4000)


def test_a_sandwich_takes_the_rows_that_share_an_unknown_together():
    fit = pj.fit_mle(SURVEY, information="sandwich")
    x, step = np.array([fit.params["psi"], fit.params["p"]]), 1e-4 * np.eye(2)

    def scores(x):
        return np.array([np.log(by_site(*x + h) / by_site(*x - h)) / 2e-4 for h in step])

    bread = np.linalg.inv([(scores(x + h) - scores(x - h)).sum(axis=1) / 2e-4 for h in step])
    np.testing.assert_allclose(fit.cov, bread @ scores(x) @ scores(x).T @ bread, rtol=1e-4)
    with pytest.raises(pj.DataError, match="different clusters"):
        pj.fit_mle(SURVEY, information="sandwich", cluster=np.arange(200) % 20)


def test_visits_and_sites_are_left_out_with_occupancy_summed():
    post = pj.sample(SURVEY)
    grid = np.meshgrid(*[(np.arange(60) + 0.5) / 60] * 2)

    def log_evidence(counted):
        return np.log(by_site(*grid, counted).prod(axis=-1).mean())

    whole = log_evidence(True)
    visits = [whole - log_evidence(np.arange(200) != row) for row in range(200)]
    np.testing.assert_allclose(pj.loo(post).pointwise, visits, atol=0.03)
    sites = [whole - log_evidence(site != SITE) for site in range(40)]
    np.testing.assert_allclose(pj.loo(post, by="site").pointwise, sites, atol=0.03)


def test_a_mean_is_averaged_over_the_unknowns_of_its_row():
    @pj.model
    def counts(m, x, y=None):
        slope = m.param("slope", pj.Normal(0, 1))
        present = m.param("present", pj.Bernoulli(logits=slope * x))
        n = m.param("n", pj.Binomial(4, 0.5 * present))
        m.observe("y", pj.Normal(n[:, None], 1), y)

    x = np.linspace(-2, 2, 12)
    post = pj.sample(counts(x, np.outer(x > 0, [1.5, 2.5])))
    slope = post["slope"].reshape(-1, 1)
    for table, rows in ((None, x), ({"x": [0.0, 3.0]}, [0, 3])):
        np.testing.assert_allclose(
            pj.expected(post, table)[..., 0], 2 * special.expit(slope * rows)
        )
    change = pj.contrast(post, "x", [0, 1])
    np.testing.assert_allclose(change["estimate"], np.mean(2 * special.expit(slope) - 1))


def test_a_mixture_far_from_the_origin_reaches_the_higher_maximum():
    @pj.model
    def mixture(m, y):
        z = m.param("z", pj.Bernoulli(m.param("share", pj.unit_interval)), shape=len(y))
        means, sds = m.param("means", shape=2), m.param("sds", pj.positive, shape=2)
        m.observe("y", pj.Normal(means[z], sds[z]), y)

    for seed in range(6):
        y = np.random.default_rng(seed).normal(np.repeat([54, 80], [100, 170]), 6)
        at_truth = np.log(stats.norm.pdf(y[:, None], [54, 80], 6) @ [10 / 27, 17 / 27]).sum()
        assert pj.fit_mle(mixture(y)).log_likelihood > at_truth


def test_a_model_of_discrete_unknowns_alone_is_sampled():
    @pj.model
    def lawn(m, wet):
        rain = m.param("rain", pj.Bernoulli(0.2))
        hose = m.param("hose", pj.Bernoulli(jnp.array([0.4, 0.01])[rain]))
        m.observe("wet", pj.Bernoulli(jnp.array([[0, 0.8], [0.9, 0.99]])[hose, rain]), wet)

    dry, rainy = 0.8 * 0.4 * 0.9, 0.2 * (0.99 * 0.8 + 0.01 * 0.99)
    post = pj.sample(lawn(1))
    assert list(post) == ["rain", "hose"]
    assert close_to(post, "rain", rainy / (dry + rainy))
    assert pj.evidence(post).log_evidence == pytest.approx(np.log(dry + rainy))
    assert lawn(1).fix(hose=0).log_density({"rain": 1}) == pytest.approx(np.log(0.2 * 0.8))


@pj.model
def selection(m, X, y):
    included = m.param("included", pj.Bernoulli(0.3), shape=X.shape[1])
    beta = m.param("beta", pj.Normal(0, 0.5), shape=X.shape[1])
    m.observe("y", pj.Normal(X @ (included * beta), 1), y)


X = RNG.normal(size=(30, 5)) + RNG.normal(size=(30, 1)) / 2
SELECTION = selection(X, X @ [1, 0.4, 0, 0, -0.3] + RNG.normal(size=30))


@pytest.mark.parametrize("vectorize", [False, True])
def test_selection_has_the_exact_inclusion_probabilities(vectorize):
    subsets = np.array(list(itertools.product((0, 1), repeat=5)))
    logs = [
        stats.multivariate_normal(cov=np.eye(30) + (X * kept) @ X.T / 4).logpdf(SELECTION.data["y"])
        + stats.bernoulli.logpmf(kept, 0.3).sum()
        for kept in subsets
    ]
    post = pj.sample(SELECTION, draws=2000, vectorize=vectorize)
    assert post.info["gibbs"] == ("included",)
    assert close_to(post, "included", special.softmax(logs) @ subsets)
    # A sweep is no leapfrog step, and a tree of depth d has at least 2^(d - 1) of those.
    depth = post.to_arviz().sample_stats["tree_depth"].values
    assert not np.any(2 ** (depth - 1) > post.stats["steps"] - 1)


def test_a_fit_refuses_coupled_unknowns():
    with pytest.raises(pj.ModelError, match=r"included cannot be.*pj\.sample"):
        pj.fit_mle(SELECTION)


def test_a_hidden_chain_is_swept_from_an_impossible_start():
    """A state of 0 rules a detection out, so nearly every random start is impossible."""
    y = np.tile([1, 0, 0, 0, 0, 1, 1, 0], 3)
    moves = np.array([[0.8, 0.2], [0.3, 0.7]])

    @pj.model
    def chain(m, y):
        z = m.param("z", pj.Bernoulli(0.5), shape=len(y))
        m.add("moves", jnp.log(moves)[z[:-1], z[1:]], prior_of="z")
        m.observe("y", pj.Bernoulli(0.6 * z), y)

    emitted = stats.bernoulli.pmf(y[:, None], [0, 0.6])
    forward, backward = [emitted[0]], [np.ones(2)]
    for t in range(1, len(y)):
        forward.append(forward[-1] @ moves * emitted[t])
        backward.insert(0, moves @ (emitted[-t] * backward[0]))
    smoothed = np.multiply(forward, backward)
    post = pj.sample(chain(y))
    assert close_to(post, "z", smoothed[:, 1] / smoothed.sum(axis=1))
    with pytest.warns(pj.InferenceWarning, match="given the draws of 'z'"):
        pj.loo(post)


def test_chains_that_gibbs_steps_cannot_bring_together_are_reported():
    @pj.model
    def either(m):
        z = m.param("z", pj.Bernoulli(0.5), shape=6)
        m.observe("y", pj.Normal(z.sum(), 0.05), 3.0)

    with pytest.warns(pj.InferenceWarning, match="Gibbs steps change z"):
        assert not pj.sample(either(), draws=100).converged


@pj.model
def abundance(m, y, high, from_responses=False):
    prior = pj.Poisson(m.param("rate", pj.Gamma(2, 0.1)))
    n = m.param("n", pj.Truncated(prior, y if from_responses else None, high), shape=len(y))
    m.observe("y", pj.Binomial(n, 0.5), y)


COUNTS = RNG.poisson(5, 30)


def test_a_distant_limit_leaves_the_fit_as_it_is():
    fit = pj.fit_mle(abundance(COUNTS, 45))  # A thinned Poisson count is a Poisson count.
    assert fit.params["rate"] == pytest.approx(2 * COUNTS.mean(), rel=1e-6)


@pytest.mark.parametrize(
    ("model", "drawn", "message"),
    [
        (abundance(COUNTS, 15), 15, "reaches the upper limit of 'n'"),
        (abundance(COUNTS, 15), 12, r"a prior that is being estimated, for n\[0\] \(5%\)"),
        (abundance(COUNTS, 45, True), 12, "lower limit of 'n' comes from the responses"),
    ],
)
def test_a_limit_that_cuts_off_mass_is_a_problem(model, drawn, message):
    draws = {"rate": np.full(5, 10.0), "n": np.full((5, 30), drawn)}
    [problem] = find_truncations(analyse(model), lambda *_: draws)
    assert problem.kind == "truncation" and re.search(message, problem.message)


def test_a_truncation_is_found_though_its_unknown_is_not_kept():
    @pj.model
    def tanks(m):
        n = m.param("n", pj.Truncated(pj.Geometric(0.01), high=80))
        m.derive("half", n / 2)
        m.observe("y", pj.DiscreteUniform(1, n), np.array([60, 12]))

    with pytest.warns(pj.InferenceWarning, match="upper limit of 'n'"):
        assert not pj.sample(tanks(), keep="half").converged


Y = np.arange(4.0)


def normal_rows(prior, mean=lambda z: z, **options):
    def function(m):
        z = m.param("z", prior(m) if callable(prior) else prior, shape=4)
        m.observe("y", pj.Normal(mean(z), m.param("s", pj.positive)), Y, **options)

    return pj.model(function)()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (normal_rows(pj.DiscreteUniform(1, 10**7)), r"40,000,000 numbers \(10,000,000 values"),
        (normal_rows(pj.DiscreteUniform(1, 10**8), jnp.cumsum), "Gibbs sweep.*400,000,000 times"),
        (normal_rows(pj.DiscreteUniform(1, 3), lambda z: jnp.ones(3)[z]), "index 3, which 'z'"),
        (normal_rows(pj.Bernoulli(0.5), lambda z: jnp.ones(2)[z - 3]), "index -3, which 'z'"),
        (normal_rows(pj.Bernoulli(0.5), weights=Y), "not clear whether the copies"),
        (normal_rows(pj.ZeroInflated(pj.Normal(0, 1), 0.5)), "point masses and a density"),
        (normal_rows(pj.Multinomial(3, np.ones(4) / 4)), "of whole vectors"),
        (normal_rows(pj.Binomial(np.array([1, 2, np.inf, 1]), 0.5)), "finite range"),
        (normal_rows(lambda m: pj.DiscreteUniform(0, m.param("b") // 1)), "depend on b"),
        (normal_rows(pj.Bernoulli(0.5)).fix(z=0.5), "whole number"),
        (normal_rows(pj.Bernoulli(0.5)).fix(z=2), "outside its support"),
    ],
)
def test_faults_are_named(model, message):
    with pytest.raises(pj.ModelError, match=message):
        pj.sample(model)


def test_a_value_with_no_distribution_is_named():
    with pytest.raises(pj.ModelError, match=r"'y' is undefined .* when 'z' is 0"):
        pj.sample(normal_rows(pj.Bernoulli(0.5), lambda z: 0 / z))


def test_removals_rule_out_small_populations_and_a_uniform_cap_is_checked():
    @pj.model
    def removal(m, caught, most):
        n = m.param("n", pj.DiscreteUniform(0, most))
        m.observe("caught", pj.Binomial(n - jnp.cumsum(caught) + caught, 0.4), caught)

    caught, n = np.array([8, 5, 2]), np.arange(15, 41)
    each = stats.binom.pmf(caught, n[:, None] - [0, 8, 13], 0.4)
    post = pj.sample(removal(caught, 40))
    assert close_to(post, "n", np.average(n, weights=each.prod(axis=1)))
    last = (
        each.prod(axis=1).sum()
        / stats.binom.pmf([8, 5], np.arange(13, 41)[:, None] - [0, 8], 0.4).prod(axis=1).sum()
    )
    assert pj.loo(post).pointwise[2] == pytest.approx(np.log(last))
    with pytest.warns(pj.InferenceWarning, match="upper limit of 'n'"):
        pj.sample(removal(caught, 19))


def test_chains_begin_in_each_arm_of_an_indicator():
    """Both models are as probable, and under such vague priors no chain passes between them."""

    @pj.model
    def either(m, y):
        z = m.param("z", pj.Bernoulli(0.5))
        slopes = m.param("slopes", pj.Normal(0, 1e4), shape=2)
        m.observe("y", pj.Normal(jnp.where(z == 1, slopes[0], -slopes[1]), 0.1), y)

    with pytest.warns(pj.InferenceWarning, match=r"disagree about.*z|multimodal"):
        assert 0 < pj.sample(either(3.0), draws=200)["z"].mean() < 1


def test_a_narrow_spike_traps_neither_a_fit_nor_all_the_chains():
    @pj.model
    def spike(m, y):
        slab = m.param("slab", pj.Bernoulli(0.5), shape=3)
        m.observe("y", pj.Normal(m.param("b", pj.Normal(0, jnp.where(slab, 10, 1e-3))), 0.1), y)

    model = spike(np.array([1.0, 2.0, -1.0]))
    assert pj.fit_map(model).params["slab"].all()
    with pytest.warns(pj.InferenceWarning, match="disagree about"):
        pj.sample(model, draws=200)
    with pytest.raises(pj.ModelError, match="drops the prior of 'b'"):
        pj.fit_mle(model)


def test_an_approximation_and_a_score_sum_the_unknowns_out():
    post = pj.approximate(abundance(COUNTS, 45))
    assert post["n"].dtype.kind == "i"
    shape, rate = 2 + COUNTS.sum(), 0.1 + len(COUNTS) / 2
    assert close_to(post, "rate", shape / rate)
    assert close_to(post, "n[0]", COUNTS[0] + shape / rate / 2)
    exact = stats.poisson.pmf(25, post["rate"] / 2).mean()
    assert pj.scores.log_density(post, {"y": [25]}) == pytest.approx(np.log(exact), abs=1e-3)
