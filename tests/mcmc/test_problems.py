"""A run that cannot be trusted says why."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import probjax as pj
from benchmarks.reliability.judge import estimate, misses
from models.hard import TARGETS

pytestmark = pytest.mark.slow


def troubled(model, **arguments):
    with pytest.warns(pj.InferenceWarning) as caught:
        post = pj.sample(model, **arguments)
    assert len(caught) == 1 and caught[0].filename == __file__
    return post, {problem.kind: problem for problem in post.problems}


@pj.model
def linear(m, X, y):
    mu, beta = m.param("mu", pj.Normal(0, 1)), m.param("beta", shape=2)
    m.observe("y", pj.Bernoulli(logits=mu + X @ beta), y)


@pytest.mark.parametrize(
    "X",
    [
        [[1, 0], [2, 0], [3, 0], [4, 0]],  # No row uses the second coefficient.
        [[1, 1], [2, 2], [3, 3], [4, 4]],  # Only their sum matters.
        [[1, -2], [2, -1], [-1, 0.4], [-1, 2]],  # Together they separate the outcomes.
    ],
)
def test_flat_directions_are_improper(X):
    post, problems = troubled(linear(np.array(X, float), [0, 1, 0, 1]))
    assert problems["improper"].names == ("beta",) and not post.converged
    assert post.gradient_count < 300_000


@pytest.mark.parametrize("support", [pj.real, pj.positive])
def test_an_unused_flat_parameter_is_improper(support):
    model = pj.model(lambda m: (m.param("mu", pj.Normal(0, 1)), m.param("spare", support)))()
    post, problems = troubled(model)
    assert problems["improper"].names == ("spare",) and post.gradient_count < 100_000


@pj.model
def two_modes(m, handicap):
    x = m.param("x")
    m.add("modes", jnp.logaddexp(-((x - 30) ** 2) / 2, -((x + 30) ** 2) / 2 - handicap))


def test_a_wall_gives_divergences_that_name_the_parameter():
    @pj.model
    def walled(m):
        m.param("other", pj.Normal(0, 1))
        x = m.param("x", pj.Normal(0, 1))
        m.add("wall", jnp.where(x > -0.5, 0.0, -jnp.inf))

    post, problems = troubled(walled())
    assert problems["divergences"].names == ("x",) and "high" not in problems["divergences"].message
    assert "values of x." in problems["divergences"].message
    assert post["x"].min() > -0.5 and post.stats["steps"].mean() < 20
    assert abs(post["x"].mean() - stats.truncnorm(-0.5, np.inf).mean()) < 4 * pj.mcse(post["x"])


@pj.model
def cliff(m):
    x = m.param("x", pj.Normal(0, 1))
    m.add("cliff", -60 * jnp.maximum(x - 2, 0) ** 2 * (1 + x**2))


def test_steps_are_split_where_they_would_diverge():
    post = pj.sample(cliff(), draws=5000)
    assert post.stats["refined"].any() and not post.stats["divergent"].any()
    grid = np.linspace(-8, 4, 120_001)
    density = stats.norm.pdf(grid) * np.exp(-60 * np.maximum(grid - 2, 0) ** 2 * (1 + grid**2))
    near = (post["x"] > 1.8).astype(float)
    assert abs(near.mean() - np.average(grid > 1.8, weights=density)) < 4 * pj.mcse(near)


def test_a_given_step_is_kept_and_its_divergences_are_reported():
    post, problems = troubled(cliff(), method=pj.NUTS(step=1.0))
    assert problems["divergences"].message.startswith(f"{post.stats['divergent'].sum()} of 4000")
    assert np.all(post.stats["step_size"] == 1) and not post.stats["refined"].any()


def test_divergences_in_a_neck_say_which_side_it_is_on():
    @pj.model
    def neck(m):
        v = m.param("v", pj.Normal(0, 3))
        m.param("x", pj.Normal(0, jnp.exp(v / 2)))

    _, problems = troubled(neck(), method=pj.NUTS(step=0.5), auto_center=False)
    assert "low values of v" in problems["divergences"].message


def test_a_neck_that_splitting_does_not_cure_is_reported():
    # Every run warns. About one in five names another symptom, and which depends on rounding.
    runs = (
        troubled(TARGETS["funnel"].bind(), seed=seed, auto_center=False)[1] for seed in range(6)
    )
    problems = next(problems for problems in runs if "curvature" in problems)
    assert "low values of v" in problems["curvature"].message


def test_the_odd_split_step_is_no_problem_however_draws_are_thinned():
    post = pj.sample(pj.model(lambda m: m.param("x", pj.Normal(0, 1)))(), thin=20)
    assert post.converged and post.stats["refined"].mean() > 0.2


@pytest.mark.parametrize("name", ["funnel", "mild_funnel", "mildest_funnel"])
def test_the_tails_of_a_funnel_have_their_mass(name):
    post = pj.sample(TARGETS[name].bind(), draws=5000)
    assert post.converged and not misses(estimate(TARGETS[name].statistics, post))


def test_trees_cut_short_are_reported_but_not_wrong():
    post, problems = troubled(
        two_modes(1e4), method=pj.NUTS(max_depth=2, step=0.3), start={"x": 30}, warmup=0, draws=3000
    )
    assert list(problems) == ["tree_depth"] and post.converged


def test_a_parameter_that_never_moves_fails_the_check():
    _, problems = troubled(two_modes(0.0), method=pj.NUTS(step=1e4), start={"x": 30.5}, warmup=0)
    assert "never moved" in problems["not_mixed"].message


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (lambda x: jnp.log(-1 - x**2), "value of the term 'broken' is nan"),
        (lambda x: jnp.sqrt(0 * x), "'broken' is finite, but its gradient in x"),
    ],
)
def test_no_finite_start_names_the_term(term, message):
    model = pj.model(lambda m: m.add("broken", term(m.param("x", pj.Normal(0, 1)))))()
    with pytest.raises(pj.ModelError, match=message):
        pj.sample(model)
