from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, signal, special, stats

import probjax as pj
from probjax.assess.bridge import bridge
from probjax.assess.evidence import _in_chains
from tests.assess.exact import draw_hierarchy, posterior_of

Y = np.array([3, 0, 2, 5, 1, 4])


def assert_close(found, exact, largest_se):
    assert found.se < largest_se
    assert abs(found.log_evidence - exact) < 4 * found.se


@pj.model
def counts(m, y, weights=None):
    rate = m.param("rate", pj.Gamma(m.param("shape", pj.positive), 1.0))
    m.observe("y", pj.Poisson(rate), y, weights=weights)


def poisson_posterior(weights):
    draws = np.random.default_rng(0).gamma(2 + weights @ Y, 1 / (1 + weights.sum()), 2000)
    return posterior_of(counts(Y, weights).fix(shape=2.0), {"rate": draws})


@pytest.mark.slow
def test_a_conjugate_model_with_weights_and_a_fixed_parameter(tmp_path):
    weights = np.array([1.0, 2, 0, 1, 3, 1])
    shape = 2 + weights @ Y
    exact = special.gammaln(shape) - shape * np.log(1 + weights.sum())
    post = poisson_posterior(weights)
    found = pj.evidence(post)
    assert_close(found, exact - weights @ special.gammaln(Y + 1), 0.005)
    found.save(tmp_path / "evidence")
    assert repr(pj.load(tmp_path / "evidence")) == repr(found) == repr(pj.evidence(post))

    with pytest.warns(pj.InferenceWarning, match="fractional"):
        pj.evidence(poisson_posterior(weights / 2))
    unmixed = replace(post, problems=(pj.Problem("not_mixed", ("rate",), "The chains disagree."),))
    with pytest.warns(pj.InferenceWarning, match="disagree"):
        assert pj.evidence(unmixed).problems == unmixed.problems


@pytest.mark.slow
def test_every_kind_of_prior_integrates_to_one():
    areas = pj.adjacency([("a", "b"), ("b", "c")], labels=list("abcd"))

    @pj.model
    def priors(m, area, time):
        m.param("shares", pj.Dirichlet(np.array([4.0, 5.0, 6.0])))
        m.param("chol", pj.LKJCholesky(3, 4.0))
        top = m.param("top", pj.Truncated(pj.Normal(2, 1), 1, 3))
        m.param("below", pj.Uniform(0, top))
        m.param("contrasts", pj.ZeroSumNormal(0.7), shape=3)
        m.process("icar", pj.ICAR(areas, 0.6), at=area)
        m.process("bym2", pj.BYM2(areas, 0.8, 0.5), at=area)
        m.process("gaps", pj.AR(np.array([0.5, 0.2]), top), at=time)

    model = priors(list("abcd"), np.array([0, 1, 4, 6]))
    assert_close(pj.evidence(posterior_of(model, model.simulate(2000))), 0.0, 0.03)


@pytest.mark.slow
def test_ordered_priors_are_renormalised():
    @pj.model
    def cuts(m):
        m.param("alike", pj.Normal(0, 1), shape=4, support=pj.ordered)
        m.param("positive", pj.Normal(0, 1), shape=2, support=pj.positive_ordered)
        m.param("apart", pj.Normal(np.array([0.0, 1.0]) * gap(m), 1), support=pj.ordered)

    def gap(m):
        return m.param("gap", pj.Normal(1, 1))

    rng = np.random.default_rng(0)
    gaps = rng.normal(1, 1, 4000)
    apart = rng.normal(np.outer(gaps, [0, 1]))
    kept = np.flatnonzero(apart[:, 0] < apart[:, 1])[:2000]
    draws = {
        "alike": np.sort(rng.normal(size=(2000, 4))),
        "positive": np.sort(np.abs(rng.normal(size=(2000, 2)))),
        "gap": gaps[kept],
        "apart": apart[kept],
    }
    found = pj.evidence(posterior_of(cuts(), draws))
    assert_close(found, 0.0, 0.03)
    mass = stats.norm.cdf(1 / np.sqrt(3)) / 24 / 8
    assert found.log_prior_mass == pytest.approx(np.log(mass), abs=4 * 0.005)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["normal", "bernoulli"])
def test_many_group_effects_against_quadrature(family):
    @pj.model
    def hierarchy(m, group, y):
        u = m.param("u", pj.Normal(0, m.param("tau", pj.HalfNormal(1))), over=group)[group.codes]
        m.observe("y", pj.Normal(u, 1) if family == "normal" else pj.Bernoulli(logits=u), y)

    rng = np.random.default_rng(0)
    effects = np.repeat(rng.normal(size=(200, 1)), 4, axis=1)
    y = rng.normal(effects) if family == "normal" else rng.binomial(1, special.expit(effects))
    taus, u = np.linspace(0.3, 2, 200), np.linspace(-8, 8, 400)
    each = y[..., None]
    rows = stats.norm.pdf(each, u) if family == "normal" else special.expit((2 * each - 1) * u)
    likelihoods = rows.prod(axis=1)
    groups = likelihoods @ stats.norm.pdf(u[:, None], 0, taus) * (u[1] - u[0])
    log_joint = np.log(groups).sum(axis=0) + stats.halfnorm.logpdf(taus)
    exact = special.logsumexp(log_joint) + np.log(taus[1] - taus[0])
    tau, u = draw_hierarchy(taus, special.softmax(log_joint), u, likelihoods, 2000)
    model = hierarchy(pj.groups(np.repeat(np.arange(200), 4)), y.ravel())
    found = pj.evidence(posterior_of(model, {"tau": tau, "u": u}))
    assert_close(found, exact, 0.03)
    assert (found.collapsed if family == "normal" else found.standardized) == ("u",)


@pytest.mark.slow
def test_the_error_is_calibrated_for_correlated_and_for_resampled_draws():
    def log_density(x):
        return stats.loggamma.logpdf(x, 2).sum(axis=1)

    def correlated(rng):
        noise = rng.normal(size=(2, 1100, 3)) * np.sqrt(1 - 0.8**2)
        chains = signal.lfilter([1], [1, -0.8], noise, axis=1)[:, 100:]
        return np.log(special.gammaincinv(2, special.ndtr(chains)))

    def resampled(rng):
        return _in_chains(rng.choice(np.log(rng.gamma(2, size=(400, 3))), 2000), 1, rng)

    for make in (correlated, resampled):
        rngs = map(np.random.default_rng, range(60))
        found = np.array([bridge(log_density, make(rng), np.zeros(3, bool), rng) for rng in rngs])
        z = found[:, 0] / found[:, 1]
        assert abs(z.mean()) < 4 / np.sqrt(60)
        assert abs(z.std() - 1) < 4 / np.sqrt(120)


def test_poor_overlap_is_a_problem():
    @pj.model
    def heavy(m):
        m.param("x", pj.StudentT(2, 0, 1), shape=300)

    draws = {"x": np.random.default_rng(0).standard_t(2, (400, 300))}
    with pytest.warns(pj.InferenceWarning, match="poor_overlap"):
        pj.evidence(posterior_of(heavy(), draws))


def test_unknown_constants_are_problems():
    class Bell(pj.Distribution):
        support = pj.real

        def log_prob(self, x):
            return -0.5 * x**2

    @pj.model
    def loose(m):
        m.param("own", Bell())
        m.add("bell", -0.5 * m.param("free") ** 2, prior_of="free")
        m.observe("y", pj.Normal(0, m.param("scale", pj.Normal(0, 1))), 1.0)

    rng = np.random.default_rng(0)
    grid = np.linspace(0.01, 6, 100_000)
    density = stats.norm.pdf(grid) * stats.norm.pdf(1, 0, grid)
    draws = {name: rng.normal(size=1000) for name in ("own", "free")}
    draws["scale"] = rng.choice(grid, 1000, p=density / density.sum())
    with pytest.warns(pj.InferenceWarning, match="unnormalized"):
        found = pj.evidence(posterior_of(loose(), draws))
    assert [problem.names for problem in found.problems] == [("bell",), ("own",), ("scale",)]
    assert_close(found, np.log(2 * np.pi * integrate.trapezoid(density, grid)), 0.02)


def test_refusals():
    @pj.model
    def walk(m, time, by_hand):
        if by_hand:
            m.add("steps", pj.Normal().log_prob(jnp.diff(m.param("x", shape=3))), prior_of="x")
        else:
            m.process("x", pj.RandomWalk(1.0), at=time)

    noise = np.random.default_rng(0).uniform(1, 2, (100, 3))
    formula = pj.formula("y ~ 1", {"y": Y}, priors={"sigma": pj.positive})
    known = counts(Y).fix(shape=2.0)
    cases = [
        (counts(Y), {"rate": noise[:, 0], "shape": noise[:, 1]}, "'shape' is flat"),
        (formula, {"coef": noise[:, :1], "sigma": noise[:, 1]}, "'sigma' is flat"),
        (walk(np.arange(3), False), {"x": noise}, "without initial="),
        (walk(np.arange(3), True), {"x": noise}, "shifted together"),
        (pj.formula("y ~ 1", {"y": Y}), {"sigma": noise[:, 0]}, "'coef'.*keep="),
        (known, {"rate": np.ones(100)}, "do not vary"),
        (known, {"rate": np.arange(100.0)}, "near a bound"),
    ]
    for model, draws, message in cases:
        with pytest.raises(pj.ModelError, match=message):
            pj.evidence(posterior_of(model, draws))
