"""Sums, draws and left-out densities, against going through every joint value of small models."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import probjax as pj
from probjax.modeling.analysis import target_of
from probjax.modeling.discrete import ranges_of
from probjax.transforms.summing.left_out import left_out_densities
from probjax.transforms.summing.plan import plan_sums
from probjax.transforms.summing.recovery import Recovery
from probjax.transforms.summing.summed import sum_out

A = 0.3  # Every model's one continuous parameter.
Y = np.array([0.4, -1.1, 2.0, 0.9])
SEEN = np.array([0, 1, 0, 0, 0])
SITE = np.array([2, 0, 0, 1, 2])


def labels(m, a):
    z = m.param("z", pj.Categorical(logits=jnp.array([0, a, -a])), shape=4)
    m.observe("y", pj.Normal(jnp.array([-1, a, 2])[z], jnp.array([1, 0.5, 2])[z]), Y)


def change_point(m, a):
    k = m.param("k", pj.DiscreteUniform(1990, 1996))
    year = np.array([1994, 1991, 1991, 1999])
    m.observe("y", pj.Normal(jnp.where(year >= k, a, -1.0), 1), Y)


def change_point_in_order(m, a):
    k = m.param("k", pj.DiscreteUniform(0, 3))
    m.observe("y", pj.Poisson(jnp.where(np.arange(4) < k, 0.0, 1 + a)), np.array([0, 0, 2, 1]))


def hinge(m, a):
    k = m.param("k", pj.DiscreteUniform(0, 4))
    t = np.arange(4)
    m.observe("y", pj.Normal(jnp.where(t > k, a * (t - k), 0), 1), Y)


def window(m, a):
    k = m.param("k", pj.DiscreteUniform(0, 4))
    t = np.arange(4)
    m.observe("y", pj.Normal(a * ((t >= k) & (t < k + 2)), 1), Y)


def two_change_points(m, a):
    first = m.param("first", pj.DiscreteUniform(0, 2))
    second = m.param("second", pj.DiscreteUniform(first + 1, 4))
    t = np.arange(4)
    m.observe("y", pj.Normal(a * (t >= first) + 1.0 * (t >= second), 1), Y)


def occupancy(m, a):
    z = m.param("z", pj.Bernoulli(logits=a), shape=4)  # The last site has no visit.
    m.observe("y", pj.Bernoulli(z[SITE] * jax.nn.sigmoid(a)), SEEN)


def n_mixture(m, a):
    n = m.param("n", pj.Truncated(pj.Poisson(log_rate=a), np.array([0, 1, 0]), np.array([4, 3, 5])))
    m.observe("y", pj.Binomial(n[:, None], logits=a), np.array([[1, 2], [0, 0], [3, 1]]))


def latent_classes(m, a):
    z = m.param("z", pj.Bernoulli(0.3), shape=3)
    chances = jax.nn.sigmoid(a * jnp.array([[1, -2], [3, 0.5]]))
    m.observe("y", pj.Bernoulli(chances[z]), np.array([[1, 0], [0, 0], [1, 1]]))
    m.observe("w", pj.Normal(z * a, 1), Y[:3])


def by_cell(m, a):
    z = m.param("z", pj.Bernoulli(logits=a), shape=(2, 2))
    m.observe("y", pj.Normal(z * 2.0, 1), Y.reshape(2, 2))


def nested_in_long_form(m, a):
    site = m.param("site", pj.Bernoulli(logits=a), shape=3)
    visit = m.param("visit", pj.Bernoulli(0.7 * site[SITE]))
    m.observe("y", pj.Bernoulli(visit * jax.nn.sigmoid(a)), SEEN)


def nested_in_a_row(m, a):
    site = m.param("site", pj.Bernoulli(logits=a), shape=2)
    visit = m.param("visit", pj.Bernoulli(0.7 * site[:, None]), shape=(2, 2))
    m.observe("y", pj.Bernoulli(visit * jax.nn.sigmoid(a)), np.array([[0, 1], [0, 0]]))


def a_scalar_over_labels(m, a):
    k = m.param("k", pj.Binomial(2, 0.4))
    z = m.param("z", pj.Bernoulli(logits=a + k), shape=4)
    m.observe("y", pj.Normal(z * (k - a), 1), Y)


def a_chain_of_scalars(m, a):
    state, means = 0, []
    for t in range(4):
        state = m.param(f"s{t}", pj.Bernoulli(jnp.array([0.2, 0.9])[state]))
        means.append(state * a)
    m.observe("y", pj.Normal(jnp.stack(means), 1), Y)


def some_rows(m, a):
    z = m.param("z", pj.Bernoulli(0.4), shape=2)
    x = jnp.array([1.0, 0, 0, 1]).at[np.array([2, 1])].set(z)
    m.observe("y", pj.Normal(a * x, 1), Y, where=np.array([True, True, True, False]))


def censored_rows(m, a):
    z = m.param("z", pj.Bernoulli(0.4), shape=4)
    m.observe("y", pj.Gamma(1 + a + z, 2), np.abs(Y), censored=Y < 0.5)


def in_a_loop(m, a):
    z = m.param("z", pj.Bernoulli(0.4), shape=2)
    _, path = jax.lax.scan(lambda x, _: (a * x + z, x), jnp.ones(2), length=2)
    m.add("y", pj.Normal(path.T, 1).log_prob(Y.reshape(2, 2)))


def weighted_visits(m, a):
    z = m.param("z", pj.Bernoulli(0.4), shape=2)
    m.observe("y", pj.Normal(a + z[np.array([0, 0, 1, 1])], 1), Y, weights=np.array([1, 3, 2, 1]))


SUMMABLE = [
    *(labels, change_point, change_point_in_order, hinge, window, two_change_points, occupancy),
    *(n_mixture, latent_classes, by_cell, nested_in_long_form, nested_in_a_row),
    *(a_scalar_over_labels, a_chain_of_scalars, some_rows, censored_rows, in_a_loop),
    weighted_visits,
]


def each(function, points):
    quickly = {"xla_backend_optimization_level": 0}
    return jax.device_get(jax.jit(jax.vmap(function), compiler_options=quickly)(points))


@functools.cache
def built(body):
    return target_of(pj.model(lambda m: body(m, m.param("a")))())


@functools.cache
def every_value(body):
    """Each joint value of the discrete unknowns; its log density, and each row's of "y"."""
    target = built(body)
    ranges = ranges_of(target).values()
    low, high = (np.hstack([np.ravel(limits[end]) for limits in ranges]) for end in (0, 1))
    grid = np.array(list(itertools.product(*map(np.arange, low, high + 1))))

    def at(x):
        return target.log_density(x), target.evaluate(x).log_likelihoods["y"]

    logs, rows = each(at, np.column_stack([np.full(len(grid), A), grid]))
    return grid, logs, rows


@pytest.mark.slow
@pytest.mark.parametrize("body", SUMMABLE)
def test_a_sum_is_that_over_every_joint_value(body):
    target = built(body)
    plan = plan_sums(target)
    assert not plan.coupled
    _, logs, _ = every_value(body)
    summed = sum_out(target, plan)
    step = 1e-6
    points = A + np.array([[0], [-step], [step]])
    (value, below, above), slopes = each(jax.value_and_grad(summed.log_density), points)
    assert value == pytest.approx(special.logsumexp(logs), abs=1e-10)
    assert slopes[0, 0] == pytest.approx((above - below) / (2 * step), abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "body", [change_point, two_change_points, nested_in_long_form, a_scalar_over_labels]
)
def test_draws_have_the_joint_posterior_and_the_mode_is_its_peak(body):
    target = built(body)
    plan = plan_sums(target)
    grid, logs, _ = every_value(body)
    recovery, count = Recovery(target, plan), 20_000

    def flat(draws):
        return np.hstack([draws[name].reshape(len(draws[name]), -1) for name in plan.summed])

    drawn = flat(recovery.draw({"a": [A]}, plan.summed, count, seed=1))
    seen = np.array([np.all(drawn == row, axis=1).sum() for row in grid])
    chances = special.softmax(logs)
    assert seen.sum() == count and not seen[chances == 0].any()
    assert np.all(np.abs(seen - count * chances) <= 4.5 * np.sqrt(count * chances) + 1)
    mode = flat(recovery.draw({"a": [A]}, plan.summed, 1, seed=0, modal=True))
    assert logs[np.all(grid == mode, axis=1)] == pytest.approx(logs.max())


@pytest.mark.slow
@pytest.mark.parametrize(
    "body",
    [
        *(two_change_points, occupancy, latent_classes, by_cell, nested_in_long_form),
        *(nested_in_a_row, a_scalar_over_labels, some_rows, weighted_visits),
    ],
)
def test_a_row_is_predicted_from_the_sum_without_it(body):
    target = built(body)
    plan = plan_sums(target, switch=False)
    grid, logs, rows = every_value(body)
    copies = np.array([1, 3, 2, 1]) if body is weighted_visits else np.ones(rows.shape[1])

    def without_y(x):
        run = target.evaluate(x)
        others = (term.sum() for name, term in run.log_likelihoods.items() if name != "y")
        return target.log_prior(run) + sum(others)

    rest = each(without_y, np.column_stack([np.full(len(grid), A), grid]))
    expected = []
    for row, count in enumerate(copies):
        kept = rows[:, row] * (count - 1) / count if count > 1 else 0
        without = rest + np.delete(rows, row, axis=1).sum(axis=1) + kept
        expected.append(count * (special.logsumexp(logs) - special.logsumexp(without)))
    found = left_out_densities(target, plan, "y", copies, {"a": np.array([A])})
    np.testing.assert_allclose(found[0], expected, atol=1e-6)


def test_an_n_mixture_matches_scipy():
    summed = sum_out(target := built(n_mixture), plan_sums(target))
    total = 0.0
    for low, high, y in [(0, 4, [1, 2]), (1, 3, [0, 0]), (0, 5, [3, 1])]:
        n = np.arange(low, high + 1)
        prior = stats.poisson.pmf(n, np.exp(A))
        seen = stats.binom.pmf(y, n[:, None], special.expit(A)).prod(axis=1)
        total += np.log(prior @ seen / prior.sum())
    assert each(summed.log_density, np.array([[A]]))[0] == pytest.approx(total, abs=1e-11)


def test_work_is_in_proportion_to_the_rows():
    @pj.model
    def series(m, t, y):
        k = m.param("k", pj.DiscreteUniform(0, len(t)))
        m.observe("y", pj.Normal(jnp.where(t < k, 0, m.param("a")), 1), y)

    @pj.model
    def sites(m, t, y):
        z = m.param("z", pj.Bernoulli(0.5), shape=len(t) // 4)
        m.observe("y", pj.Normal(m.param("a") * z[t % len(z)], 1), y)

    for function in (series, sites):
        targets = [target_of(function(np.arange(n), np.zeros(n))) for n in (1000, 100_000)]
        small, large = (sum_out(target, plan_sums(target)).program.work for target in targets)
        assert large < 101 * small


def selection(m, a):
    z = m.param("z", pj.Bernoulli(0.5), shape=2)
    m.observe("y", pj.Normal(np.arange(8.0).reshape(4, 2) @ z, 1), Y)


def neighbours(m, a):
    z = m.param("z", pj.Bernoulli(0.5), shape=4)
    m.observe("y", pj.Normal(z + jnp.roll(z, 1), 1), Y)


def centred(m, a):
    z = m.param("z", pj.Bernoulli(0.5), shape=4)
    m.observe("y", pj.Normal(z - z.mean(), 1), Y)


def carried(m, a):
    z = m.param("z", pj.Bernoulli(0.5), shape=4)
    m.observe("y", pj.Normal(jax.lax.scan(lambda x, z: (a * x + z, x), 0.0, z)[1], 1), Y)


def sorted_labels(m, a):
    z = m.param("z", pj.Bernoulli(0.5), shape=4)
    m.observe("y", pj.Normal(jnp.sort(z), 1), Y)


def picked_by_a_parameter(m, a):
    z = m.param("z", pj.Bernoulli(0.5), shape=4)
    m.observe("y", pj.Normal(z + z[(a > 0).astype(int)], 1), Y)


def crossed(m, a):
    row, column = (m.param(name, pj.Bernoulli(0.5), shape=2) for name in ("z", "column"))
    m.observe("y", pj.Normal(row[:, None] * column, 1), Y.reshape(2, 2))


def a_moving_bound(m, a):
    z = m.param("z", pj.Bernoulli(0.5))
    m.observe("y", pj.Normal(m.param("b", pj.Uniform(0, 1 + z)), 1), Y)


@pytest.mark.parametrize(
    "body",
    [
        *(selection, neighbours, centred, carried, sorted_labels, picked_by_a_parameter),
        *(crossed, a_moving_bound),
    ],
)
def test_coupled_unknowns_are_not_summed_as_if_they_were_apart(body):
    assert "z" in plan_sums(built(body)).coupled
