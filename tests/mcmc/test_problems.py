"""A run that cannot be trusted says why."""

import jax.numpy as jnp
import numpy as np
import pytest

import probjax as pj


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


def test_chains_in_separate_modes_are_not_mixed():
    _, problems = troubled(two_modes(100.0), start=[{"x": -30}, {"x": 30}] * 2)
    assert problems["not_mixed"].names == ("x",) and "modes" in problems["not_mixed"].message


def test_a_chain_in_a_negligible_mode_is_rescued_and_that_is_recorded():
    @pj.model
    def trap(m):
        x = m.param("x")  # Both modes look alike from the starting box.
        m.add(
            "modes",
            500 * (jnp.abs(x) / 30)
            - (x / 30) ** 2 * 250
            + 100 * (x > 20) * (x - 20) / 10 / (1 + (x - 20) ** 2 / 100),
        )

    post = pj.sample(trap(), chains=12)
    assert post.info["rescued_chains"] and post["x"].min() > 0


def test_a_wall_gives_divergences_that_name_the_parameter():
    @pj.model
    def walled(m):
        m.param("other", pj.Normal(0, 1))
        x = m.param("x", pj.Normal(0, 1))
        m.add("wall", jnp.where(x > -0.5, 0.0, -jnp.inf))

    post, problems = troubled(walled())
    assert problems["divergences"].names == ("x",) and "x is low" in problems["divergences"].message
    assert post["x"].min() > -0.5 and post.stats["steps"].mean() < 20


def test_the_step_shortens_by_itself_when_draws_diverge():
    @pj.model
    def cliff(m):
        x = m.param("x", pj.Normal(0, 1))
        m.add("cliff", -60 * jnp.maximum(x - 2, 0) ** 2 * (1 + x**2))

    post = pj.sample(cliff())
    assert not post.stats["divergent"].any()
    _, problems = troubled(cliff(), method=pj.NUTS(step=1.0))
    assert "divergences" in problems and post.stats["step_size"][0, -1] < 0.7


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
