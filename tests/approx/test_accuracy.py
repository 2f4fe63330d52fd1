"""Each method against a closed form or quadrature, within the Monte Carlo errors that it shows."""

import numpy as np
import pytest
from scipy import special, stats

import probjax as pj
from probjax.approx import nested
from probjax.approx.importance import resample
from probjax.approx.normals import Mixture, Normal
from probjax.approx.paths import normal_at
from probjax.modeling.analysis import target_of
from probjax.optimize.function import Point
from probjax.optimize.lbfgs import lbfgs, side_by_side

ERRORS = 4


def assert_moments(draws, mean, sd):
    assert np.all(np.abs(draws.mean(axis=(0, 1)) - mean) < ERRORS * pj.mcse(draws))
    assert np.all(np.abs(draws.std(axis=(0, 1)) - sd) < ERRORS * pj.mcse(draws, "sd"))


def moments(values, weights):
    mean = np.sum(weights * values)
    return mean, np.sqrt(np.sum(weights * (values - mean) ** 2))


@pj.model
def regression(m, X, y):
    beta = m.param("beta", shape=X.shape[1])
    m.observe("y", pj.Normal(X @ beta, m.param("sigma", pj.positive)), y)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "pathfinder", "advi"])
def test_a_badly_scaled_regression_has_its_exact_posterior(method):
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(20), rng.normal(2000, 5, 20), rng.normal(0, 1e-3, 20)])
    y = X @ [30, 0.5, 900] + rng.normal(0, 2, 20)
    post = pj.approximate(regression(X, y), method=method)

    # Under flat priors sigma² is inverse gamma, and beta is normal given it.
    estimate, (squares,), _, _ = np.linalg.lstsq(X, y)
    variance = stats.invgamma((20 - 3 - 1) / 2, scale=squares / 2)
    sigma = variance.expect(np.sqrt)
    assert_moments(post["sigma"], sigma, np.sqrt(variance.mean() - sigma**2))
    sd = np.sqrt(variance.mean() * np.diag(np.linalg.inv(X.T @ X)))
    assert_moments(post["beta"], estimate, sd)
    assert post.info["method"] == {"auto": "laplace"}.get(method, method)
    assert post.converged


@pj.model
def schools(m, y, sigma):
    tau = m.param("tau", pj.HalfNormal(10))
    theta = m.param("theta", pj.Normal(0, tau), shape=len(y))
    m.observe("y", pj.Normal(theta, sigma), y)


def test_a_funnel_of_normal_effects_is_collapsed():
    y, sigma = np.array([20.0, 0, -11, -1, -9, -7, 10, 4]), np.array([15.0, 10, 16, 11] * 2)
    post = pj.approximate(schools(y, sigma))

    tau = np.linspace(0.005, 60, 6000)
    likelihood = stats.norm.logpdf(y, 0, np.hypot(tau[:, None], sigma)).sum(axis=1)
    weights = special.softmax(likelihood + stats.halfnorm.logpdf(tau, scale=10))
    assert_moments(post["tau"], *moments(tau, weights))
    shrinkage = tau**2 / (tau**2 + sigma[0] ** 2)
    mean, between = moments(shrinkage * y[0], weights)
    sd = np.sqrt(between**2 + weights @ shrinkage * sigma[0] ** 2)
    assert_moments(post["theta"][..., 0], mean, sd)
    assert post.info["collapsed"] == ("theta",)


@pj.model
def groups(m, trials, y):
    sd = m.param("sd", pj.HalfNormal(3))
    u = m.param("u", pj.Normal(0, sd), shape=len(y))
    m.observe("y", pj.Binomial(trials, logits=u), y)


def binomial_groups(trials, sd):
    """The model, and by quadrature the posterior moments of its sd and of its first effect."""
    rng = np.random.default_rng(0)
    y = rng.binomial(trials, special.expit(rng.normal(0, sd, 400)))
    sds, z = np.linspace(0.01, 6, 600), np.linspace(-8, 8, 321)
    u = sds[:, None] * z
    joint = stats.binom.pmf(np.arange(trials + 1)[:, None, None], trials, special.expit(u))
    joint *= stats.norm.pdf(z)
    log_marginal = np.bincount(y, minlength=trials + 1) @ np.log(joint.sum(axis=2))
    weights = special.softmax(log_marginal + stats.halfnorm.logpdf(sds, scale=3))
    first = weights[:, None] * joint[y[0]] / joint[y[0]].sum(axis=1, keepdims=True)
    return groups(np.full(len(y), trials), y), moments(sds, weights), moments(u, first)


@pytest.mark.slow
def test_nested_laplace_is_right_for_large_groups():
    model, sd, first = binomial_groups(trials=40, sd=0.5)
    post = pj.approximate(model, draws=2000)
    assert post.info["integrated"] == ("u",)
    assert post.info["effects_reweighted"]
    assert_moments(post["sd"], *sd)
    assert_moments(post["u"][..., 0], *first)


@pytest.mark.slow
def test_the_bias_of_nested_laplace_for_binary_pairs_is_reported_though_k_passes():
    model, (mean, sd), _ = binomial_groups(trials=2, sd=2.0)
    with pytest.warns(pj.InferenceWarning, match="Laplace's approximation is poor for u"):
        post = pj.approximate(model, draws=2000)
    assert post.info["pareto_k"] < 0.7
    assert not post.converged
    assert post.info["integration_bias"] > 1
    assert abs(post["sd"].mean() - mean) / sd > 0.3  # Even after its correction.


@pytest.mark.slow
def test_a_small_bias_is_corrected_where_the_effects_cannot_be_reweighted(monkeypatch):
    monkeypatch.setattr(nested, "_MOST_NUMBERS", 0)
    model, sd, _ = binomial_groups(trials=12, sd=1.5)
    post = pj.approximate(model, draws=2000)
    assert not post.info["effects_reweighted"]
    assert post.info["integration_bias"] * sd[1] > ERRORS * pj.mcse(post["sd"])
    assert_moments(post["sd"], *sd)


@pytest.mark.slow
def test_the_compiled_integrals_are_those_of_the_host():
    from probjax.transforms.laplace.approximation import laplace
    from probjax.transforms.laplace.many import DRAWS_A_POINT, Many

    target = target_of(binomial_groups(trials=2, sd=2.0)[0])
    host = laplace(target, ["u"], np.zeros(401), priors=True, jacobians=True)
    many = Many(host.integrand, host.hessian)
    x, starts = np.array([[-3.0], [0.5], [3.0]]), np.full((3, 400), 5.0)
    found = many.gradients(x, starts)
    means = many.draws(x, starts, np.zeros((3, DRAWS_A_POINT, 400))).draws[:, 0]
    for i, at in enumerate(map(host.at, x)):
        assert found.values[i] == pytest.approx(at.value, abs=1e-6)
        assert found.gradients[i] == pytest.approx(at.gradient, rel=1e-3)
        assert means[i] == pytest.approx(at.mode.u - at.pull, abs=1e-3)


def test_the_errors_shown_allow_for_repeats():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 500))  # Each row is a run, from N(0, 1) to N(0.7, 1).
    draws = np.array([row[resample(special.softmax(0.7 * row), 4000, rng)] for row in x]).T[None]
    actual = np.sqrt(np.mean((draws.mean(axis=(0, 1)) - 0.7) ** 2))
    shown = np.sqrt(np.mean(pj.mcse(draws) ** 2))
    assert actual > 4 / np.sqrt(4000)  # Far more than that of independent draws.
    assert shown == pytest.approx(actual, rel=ERRORS / np.sqrt(2 * 400))


@pytest.mark.parametrize("df", [5.0, np.inf])
def test_a_proposal_has_the_density_and_the_covariance_that_it_claims(df):
    rng = np.random.default_rng(0)
    root, mean = rng.normal(size=(3, 3)), np.array([1.0, 2, 3])
    mixture = Mixture([Normal.of(mean, root)], np.ones(1), df)
    points = mixture.draw(2000, rng)
    expected = stats.multivariate_t(mean, root @ root.T, df)
    assert mixture.log_density(points) == pytest.approx(expected.logpdf(points))
    first = (points[:, 0] - 1) / np.linalg.norm(root[0])
    assert stats.kstest(first, stats.t(df).cdf).pvalue > 1e-4


def test_lbfgs_finds_a_minimum_and_its_normal_has_its_inverse_hessian():
    from scipy.optimize import rosen, rosen_der

    def evaluate(rows):
        return [Point(x, rosen(x), rosen_der(x)) for x in rows]

    starts = evaluate(np.array([[-1.2, 1.0], [3.0, -2.0]]))
    searches = [lbfgs(s, np.zeros(2, bool), history=5, steps=200, tolerance=1e-14) for s in starts]
    for path in side_by_side(searches, evaluate):
        assert path[-1].point.x == pytest.approx(1, abs=1e-5)
        root = normal_at(path[3]).root
        assert root @ root.T == pytest.approx(np.array(list(map(path[3].solve, np.eye(2)))))
