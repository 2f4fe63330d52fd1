"""Wrong answers are reported, above all those that Pareto's k alone would pass."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import probjax as pj
from models.hard import TARGETS

X = np.linspace(-1, 1, 30)


def reported(model, **options):
    with pytest.warns(pj.InferenceWarning):
        post = pj.approximate(model, **options)
    assert not post.converged
    return post, {problem.kind: problem for problem in post.problems}


@pytest.mark.parametrize("method", ["auto", "pathfinder"])
def test_a_low_wide_mode_with_most_of_the_mass_is_found(method):
    target = TARGETS["wide_mode"]
    post, problems = reported(target.bind(), method=method)
    assert problems["multimodal"].names == ("x",)
    if method == "auto":
        is_left = target.statistics[0].of(post) * 1.0
        assert abs(is_left.mean() - target.statistics[0].exact) < 4 * pj.mcse(is_left)


@pytest.mark.slow
def test_heavy_tails_defeat_every_method_and_each_attempt_is_recorded():
    post, problems = reported(TARGETS["cauchy"].bind(), draws=500)
    assert problems["poor_approximation"].names == ("x",)
    assert "pj.sample" in problems["poor_approximation"].message
    assert [one["method"] for one in post.info["attempts"]] == ["laplace", "pathfinder", "advi"]
    assert "All were poor" in post.info["reason"]
    for seed in range(1, 5):  # Pareto's k alone passes some of these.
        reported(TARGETS["cauchy"].bind(), method="laplace", draws=500, seed=seed)


@pytest.mark.slow
def test_a_mean_field_that_is_too_narrow_is_reported():
    @pj.model
    def chain(m):
        x = m.param("x", pj.StudentT(30, 0, 10), shape=320)
        m.add("steps", pj.Normal(0, 1).log_prob(jnp.diff(x)), prior_of="x")

    post, problems = reported(chain(), method="advi", draws=500)
    assert "poor_approximation" in problems
    # The weights are useless, so the draws are the fit's own, and not a few repeated.
    assert not post.info["resampled"]
    assert len(np.unique(post["x"][0, :, 0])) == 500


@pytest.mark.slow
def test_advi_that_cannot_move_does_not_claim_to_have_converged():
    post, problems = reported(TARGETS["cauchy"].bind(), optimizer=optax.sgd(1e-9), draws=500)
    assert post.info["method"] == "advi"
    assert not post.info["advi_converged"]
    assert "not_converged" in problems


@pj.model
def separated(m):
    m.observe("y", pj.Bernoulli(logits=m.param("b") * X), X > 0)


@pj.model
def collinear(m):
    m.observe("y", pj.Normal((m.param("a") + 2 * m.param("b")) * X, 1), np.sin(9 * X))


@pj.model
def level_tail(m):
    """It has a fine peak, but as the scale goes to 0 its likelihood levels off."""
    m.observe("y", pj.Normal(0, jnp.hypot(1, jnp.exp(m.param("b")))), 3 * X)


@pytest.mark.slow
@pytest.mark.parametrize("model", [separated, collinear, level_tail])
def test_an_improper_posterior_is_reported(model):
    _, problems = reported(model())
    assert "b" in problems["improper"].names


@pytest.mark.slow
def test_so_is_a_separating_coefficient_among_integrated_effects():
    @pj.model
    def mixed(m, g, x, y):
        u = m.param("u", pj.Normal(0, m.param("sd", pj.HalfNormal(1))), over=g)
        m.observe("y", pj.Bernoulli(logits=m.param("b") * x + u[g.codes]), y)

    row = np.arange(60)
    _, problems = reported(
        mixed(pj.groups(row % 5), row < 9, (row < 9) | (row % 2 == 0)), draws=500
    )
    assert problems["improper"].names == ("b",)


@pytest.mark.slow
def test_a_peak_at_the_origin_is_not_taken_for_an_improper_one():
    for seed in range(6):
        assert pj.approximate(TARGETS["mildest_funnel"].bind(), seed=seed, draws=500).converged


def test_too_few_draws_are_reported():
    _, problems = reported(TARGETS["mildest_funnel"].bind(), draws=20)
    assert list(problems) == ["few_draws"]


def test_a_problem_of_the_model_is_reported():
    @pj.model
    def censored(m, y):
        m.observe("y", pj.Censored(pj.Normal(m.param("mu"), 1), high=0.7), y)

    _, problems = reported(censored(np.minimum(2 * X, 0.7).astype(np.float32)))
    assert list(problems) == ["missed_limit"]


@pytest.mark.slow
def test_a_second_peak_of_an_integrated_effect_is_reported():
    @pj.model
    def groups(m, y):
        level = m.param("level", pj.Normal(0, m.param("sd", pj.HalfNormal(2))), shape=len(y))
        m.observe("y", pj.StudentT(3, level[:, None], 0.2), y)

    rng = np.random.default_rng(0)
    y = rng.normal(0, 2, (10, 1)) + 0.2 * rng.standard_t(3, (10, 10))
    y[0] = np.repeat([-1.2, 1.8], 5)  # The search begins at 0, on the slope of the first.
    post, problems = reported(groups(y), method="laplace")
    assert post.info["integrated"] == ("level",)
    assert "level[0]" in problems["multimodal"].message


@pytest.mark.slow
def test_a_later_method_does_not_erase_what_an_earlier_one_found():
    @pj.model
    def location(m, y):
        m.observe("y", pj.Cauchy(m.param("mu", pj.Normal(0, 100)), 1), y)

    # Nearly all the mass is at 100, which only the tails of a proposal reach.
    model = location(np.array([0, 0.3, 0.5, 100, 100.2, 100.4, 100.6]))
    for seed in range(4):
        reported(model, seed=seed)


def test_a_given_start_does_not_end_the_search_for_modes():
    @pj.model
    def root(m, y):
        m.observe("y", pj.Normal(m.param("a", pj.Normal(0, 3), start=1.0) ** 2, 0.3), y)

    assert "multimodal" in reported(root(np.full(20, 4.0)))[1]
