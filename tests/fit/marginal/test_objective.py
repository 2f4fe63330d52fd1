"""The marginal objective against closed forms, at given parameters."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import probjax as pj
from probjax.fit.marginal import marginal_objective
from probjax.modeling.analysis import target_of
from probjax.transforms.laplace.declared import Declared
from probjax.transforms.laplace.integrand import Derivatives, Integrand
from probjax.transforms.noncentring import sparse_form

pytestmark = pytest.mark.slow


def objective_of(model, *integrate, quadrature=None):
    target = target_of(model)
    start = np.zeros(target.layout.size)
    return marginal_objective(target, integrate, priors=False, quadrature=quadrature, start=start)


def check(objective, exact, x, tolerance=1e-9):
    """The value, gradient and Hessian are those of `exact`, a log likelihood."""
    x = np.array(x, float)
    steps = 1e-4 * np.eye(len(x))

    def slope(x):
        return np.array([exact(x - h) - exact(x + h) for h in steps]) / 2e-4

    value, gradient = objective.value_and_gradient(x)
    assert value == pytest.approx(-exact(x), rel=tolerance)
    np.testing.assert_allclose(gradient, slope(x), rtol=1e-6, atol=1e3 * tolerance)
    hessian = np.array([slope(x + h) - slope(x - h) for h in steps]) / 2e-4
    np.testing.assert_allclose(objective.hessian(x), hessian, rtol=1e-4, atol=2e-3)


def normal_log_likelihood(y, mean, cov):
    return stats.multivariate_normal.logpdf(y - mean, cov=cov)


def same(codes):
    return codes[:, None] == codes


def test_nested_and_crossed_effects_stay_exact_as_a_variance_vanishes():
    @pj.model
    def pupils(m, room, school_of_room, marker, y):
        mu, sd = m.param("mu"), m.param("sd", pj.positive, shape=4)
        schools = m.param("schools", pj.Normal(mu, sd[0]), shape=20)
        rooms = m.param("rooms", pj.Normal(schools[school_of_room], sd[1]))
        markers = m.param("markers", pj.Normal(0, sd[2]), shape=9)
        m.observe("y", pj.Normal(rooms[room] + markers[marker], sd[3]), y)

    rng = np.random.default_rng(0)
    room, marker = rng.integers(0, 75, 150), rng.integers(0, 9, 150)  # Five rooms have no rows.
    y = 1000 + rng.normal(size=150)
    model = pupils(room, np.arange(80) // 4, marker, y)
    objective = objective_of(model, "schools", "rooms", "markers")
    parts = np.array([same(room // 4), same(room), same(marker), np.eye(150)])

    def exact(x):
        return normal_log_likelihood(y, x[0], np.tensordot(np.exp(2 * x[1:]), parts, 1))

    for log_sd in (-0.5, -30.0):
        check(objective, exact, [1000.2, -1, log_sd, -0.7, 0.1])
    # Near zero the slope in a log sd is proportional to the variance, and must keep its digits.
    near, nearer = (objective.at(np.array([1000, -1, s, -1, 0.0])).gradient[2] for s in (-15, -25))
    assert nearer / near == pytest.approx(np.exp(-20), rel=1e-6)


def test_a_chain_written_as_a_plain_term_and_its_conditional_variances():
    @pj.model
    def local_level(m, y):
        step, noise = m.param("step", pj.positive), m.param("noise", pj.positive)
        level = m.param("level", shape=len(y))
        m.add("walk", pj.Normal(0, step).log_prob(jnp.diff(level, prepend=0)), prior_of="level")
        m.derive("rise", level[-1] - level[0])
        m.add("y", pj.Normal(level, noise).log_prob(y).sum())

    y, time = np.random.default_rng(1).normal(size=200).cumsum(), np.arange(1, 201)
    objective, walk = objective_of(local_level(y), "level"), np.minimum.outer(time, time)

    def exact(x):
        return normal_log_likelihood(y, 0, np.exp(2 * x[0]) * walk + np.exp(2 * x[1]) * np.eye(200))

    check(objective, exact, [0.1, -0.5])
    cov = np.linalg.inv(np.linalg.inv(walk) + np.eye(200))
    variances = [0, 0, *np.diag(cov), cov[0, 0] + cov[-1, -1] - 2 * cov[0, -1]]
    np.testing.assert_allclose(objective.conditional_variance(np.zeros(2)), variances, rtol=1e-9)
    np.testing.assert_allclose(objective.report(np.zeros(2))[2:-1], cov @ y, atol=1e-9)


def test_fully_coupled_effects_with_a_flat_mean_give_the_restricted_likelihood():
    @pj.model
    def process(m, t, y):
        length, mean = m.param("length", pj.positive), m.param("mean")
        kernel = jnp.exp(-jnp.abs(t[:, None] - t) / length)
        m.observe("y", pj.Normal(m.param("f", pj.MultivariateNormal(mean + 0 * t, kernel)), 0.5), y)

    rng = np.random.default_rng(2)
    t, y = np.sort(rng.uniform(0, 10, 30)), rng.normal(size=30)

    def exact(x):
        cov = np.exp(-np.abs(t[:, None] - t) / np.exp(x[0])) + 0.25 * np.eye(30)
        weights = np.linalg.solve(cov, np.ones(30))
        width = np.sqrt(2 * np.pi / weights.sum())
        return normal_log_likelihood(y, weights @ y / weights.sum(), cov) + np.log(width)

    check(objective_of(process(t, y), "mean", "f"), exact, [0.3])


def test_a_coupling_that_is_absent_at_the_start_is_noticed_when_it_appears():
    @pj.model
    def spillover(m, y):
        share = jnp.maximum(m.param("share") - 1, 0)
        u = m.param("u", pj.Normal(0, 1), shape=len(y))
        m.observe("y", pj.Normal(u + share * jnp.roll(u, 1), 1), y)

    y = np.random.default_rng(3).normal(size=80)
    objective = objective_of(spillover(y), "u")

    def exact(x):
        design = np.eye(80) + max(x[0] - 1, 0) * np.roll(np.eye(80), 1, axis=0)
        return normal_log_likelihood(y, 0, design @ design.T + np.eye(80))

    check(objective, exact, [0.5])
    check(objective, exact, [1.7])


def test_gamma_effects_by_laplace_and_by_quadrature():
    @pj.model
    def rates(m, y):
        a, b = m.param("a", pj.positive), m.param("b", pj.positive)
        m.observe("y", pj.Poisson(m.param("rate", pj.Gamma(a, b), shape=len(y))), y)

    y = np.array([0, 1, 4, 2, 9, 0, 3, 60])

    def exact(x):
        return stats.nbinom.logpmf(y, np.exp(x[0]), special.expit(x[1])).sum()

    def by_stirling(x):  # Laplace's method on the log scale is Stirling's formula for Γ(a + y).
        s = np.exp(x[0]) + y
        stirling = (s - 0.5) * np.log(s) - s + np.log(2 * np.pi) / 2
        return exact(x) + np.sum(stirling - special.gammaln(s))

    check(objective_of(rates(y), "rate"), by_stirling, [1.2, -0.4])
    check(objective_of(rates(y), "rate", quadrature=40), exact, [1.2, -0.4], tolerance=1e-8)


def lattice(side):
    """The two ends of each edge."""
    cells = np.arange(side**2).reshape(side, side)
    across = (np.append(cells[:-1], cells[:, :-1]), np.append(cells[1:], cells[:, 1:]))
    return np.array(across)


@pj.model
def field_of_counts(m, edges, x, y):
    """A field that is flat in its level, with a slope, and noise of its own in each cell."""
    field = m.param("field", shape=len(y))
    step = pj.Normal(0, m.param("step", pj.positive))
    m.add("smooth", step.log_prob(field[edges[0]] - field[edges[1]]).sum(), prior_of="field")
    own = m.param("own", pj.Normal(0, m.param("sd", pj.positive)), shape=len(y))
    m.observe("y", pj.Poisson(log_rate=field + own + m.param("slope") * x), y)


def test_a_field_of_counts_against_dense_algebra_in_any_order():
    rng = np.random.default_rng(4)
    edges, x, y = lattice(10), rng.normal(size=100), rng.poisson(3.0, 100)
    objective = objective_of(field_of_counts(edges, x, y), "field", "own", "slope")
    assert isinstance(objective.laplace.hessian, Declared)
    design = np.column_stack([np.eye(100), np.eye(100), x])
    differences = np.eye(201)[edges[0]] - np.eye(201)[edges[1]]
    rows = np.vstack([differences, np.eye(201)[100:200]])

    def exact(logs):
        scales = np.repeat(np.exp(logs), [len(differences), 100])
        prior = rows.T @ (rows / scales[:, None] ** 2)
        u = np.append(np.ones(100), np.zeros(101))
        for _ in range(9):
            rates = np.exp(design @ u)
            hessian = prior + design.T @ (rates[:, None] * design)
            u += np.linalg.solve(hessian, design.T @ (y - rates) - prior @ u)
        joint = stats.poisson.logpmf(y, rates).sum() + stats.norm.logpdf(rows @ u, 0, scales).sum()
        return joint - np.linalg.slogdet(hessian / (2 * np.pi))[1] / 2

    anchored = objective.near(objective.at(np.array([-0.6, -1.2])))
    first = anchored.at(np.array([-0.5, -1.0]))
    check(anchored, exact, first.x)
    for log_step in (-3.0, -2.0, 0.0, 1.0):
        anchored.at(np.array([log_step, 0.0]))
    assert anchored.at(first.x).value == first.value
    # The prior is one sum, and yet most of the effects are checked.
    assert anchored.integration_error(first.x, np.zeros((2, 0))).checked > 0.5


def test_a_factor_that_would_not_fit_is_refused_at_once(monkeypatch):
    monkeypatch.setattr("probjax.transforms.laplace.sparsity.MOST_ENTRIES", 20_000)
    model = field_of_counts(lattice(30), np.zeros(900), np.ones(900))
    with pytest.raises(pj.ModelError, match=r"entries, and the limit is 20,000"):
        objective_of(model, "field", "own")


def test_the_declared_hessian_is_that_of_automatic_differentiation():
    """The design has effects that few rows and all rows read, times functions of each row."""

    @pj.model
    def medley(m, group, other, x, y):
        sd, rate = m.param("sd", pj.positive, shape=3), m.param("rate")
        factor = jnp.array([[sd[0], 0], [rate, sd[1]]])
        lines = m.param("lines", pj.MultivariateNormal(jnp.zeros(2), chol=factor), shape=(61, 2))
        grown = m.param("grown", pj.Normal(0, sd[2]), shape=30)[other] * jnp.exp(rate * x)
        kernel = jnp.exp(-jnp.abs(np.arange(12.0)[:, None] - np.arange(12)) / sd[2])
        smooth = m.param("smooth", pj.MultivariateNormal(jnp.zeros(12), kernel))[other % 12]
        slope = m.param("slope") * sd[2] + lines[group, 1]
        m.observe("y", pj.Poisson(log_rate=lines[group, 0] + slope * x + grown + smooth), y)

    rng = np.random.default_rng(5)
    x = rng.normal(size=240) * (rng.random(240) < 0.6)
    model = medley(rng.integers(0, 60, 240), rng.integers(0, 30, 240), x, rng.poisson(2.0, 240))
    effects = ("lines", "grown", "smooth", "slope")
    integrand = Integrand(sparse_form(target_of(model), effects), effects, priors=False)
    point = (rng.normal(0, 0.3, 4), rng.normal(0, 0.3, integrand.effects.size))
    hessian, entries = Declared(integrand, *point).read(*point)
    vector = rng.normal(size=len(point[1]))
    expected = Derivatives(integrand).along(*point, du=vector).u
    found = hessian.algebra.sparsity.matrix(entries) @ vector
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-11)
