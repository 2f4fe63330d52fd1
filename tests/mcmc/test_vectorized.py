"""The path that a GPU takes, run on the CPU: all chains in one loop, ChEES and nested R-hat."""

from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import signal, special, stats

import probjax as pj
from probjax.mcmc import runner, sampler
from probjax.mcmc.chees import chees_factor
from probjax.mcmc.engines import vectorized
from probjax.mcmc.engines.pages import Controls
from probjax.mcmc.kernels.refinement import MOST_HALVINGS


@pj.model
def funnel(m):
    log_scale = m.param("log_scale", pj.Normal(0, 1.5))
    m.param("x", pj.Normal(0, jnp.exp(log_scale)), shape=2)
    m.param("waiting", pj.Gamma(3, 2))


def assert_right(post):
    standard = post["x"] / np.exp(post["log_scale"])[..., None]
    cases = (post["log_scale"], 0, 1.5), (standard, 0, 1), (post["waiting"], 1.5, 0.75**0.5)
    for draws, mean, sd in cases:
        assert np.all(np.abs(draws.mean((0, 1)) - mean) < 4 * pj.mcse(draws))
        assert np.all(np.abs(draws.std((0, 1)) - sd) < 4 * pj.mcse(draws, "sd"))


@pytest.fixture(scope="module")
def post():
    return pj.sample(funnel(), vectorize=True)


@pytest.mark.slow
def test_a_few_vectorized_chains(post):
    assert_right(post)
    assert post.info["execution"] == "vectorized chains" and post.info["superchains"] is None
    assert len(np.unique(post["waiting"][:, -1])) == 4


@pytest.mark.slow
def test_where_the_calls_stop_does_not_change_the_draws(post, monkeypatch, tmp_path):
    monkeypatch.setattr(runner, "SECONDS_A_CALL", 1e-3)
    for _ in range(2):  # The second run reads the first one's checkpoint.
        again = pj.sample(funnel(), vectorize=True, checkpoint=tmp_path / "run")
        np.testing.assert_array_equal(again["x"], post["x"])


def a_few_draws(step):
    with pytest.warns(pj.InferenceWarning):
        return pj.sample(funnel(), vectorize=True, method=pj.NUTS(step=step), warmup=0, draws=25)


@pytest.mark.slow
def test_no_chain_waits_for_the_tree_of_another(monkeypatch):
    turns, tasks = [], vectorized.VectorizedEngine.tasks

    def in_one_call(engine, order):
        (task,) = tasks(engine, order)

        def advance(rows, budget):
            after, taken = task.advance(rows, np.inf)
            turns.append(taken)
            return after, taken

        return [task._replace(advance=advance)]

    monkeypatch.setattr(vectorized.VectorizedEngine, "tasks", in_one_call)
    steps = a_few_draws(0.1).stats["steps"]
    assert turns[0] == steps.sum(axis=1).max() < steps.max(axis=0).sum()


@pytest.mark.slow
def test_the_loop_of_a_gpu_makes_the_same_draws(monkeypatch):
    splitting = {"most_halvings": MOST_HALVINGS}  # Which a fixed step would turn off.
    monkeypatch.setattr(sampler, "Controls", lambda **given: Controls(**given | splitting))
    expected = [a_few_draws(step) for step in (0.05, 0.8)]
    # Trees deeper than one turn tests, and split steps.
    assert expected[0].stats["steps"].max() > 63 and expected[1].stats["refined"].any()

    gpu = SimpleNamespace(is_cpu=False)
    loop_for = vectorized._loop_for
    monkeypatch.setattr(vectorized, "_loop_for", lambda place, *rest: loop_for(gpu, *rest))
    monkeypatch.setattr(runner, "SECONDS_A_CALL", 1e-3)
    for step, post in zip((0.05, 0.8), expected, strict=True):
        again = a_few_draws(step)
        np.testing.assert_allclose(again["x"], post["x"], rtol=1e-6)
        for name, values in post.stats.items():
            np.testing.assert_allclose(again.stats[name], values, rtol=1e-6)


@pytest.mark.slow
def test_many_short_chains_of_hmc():
    post = pj.sample(funnel(), method="hmc", chains=256, draws=20)
    assert_right(post)
    assert post.converged and post.info["superchains"] == 8
    assert np.ptp(post.stats["step_size"], axis=0).max() == 0
    assert post.stats["acceptance"].mean() == pytest.approx(0.8, abs=0.05)
    assert post.summary().r_hat["waiting"] == pj.r_hat(post["waiting"], 8) < 1.01
    assert pj.r_hat(post["waiting"]) > 1.01  # The usual one mistakes short chains for stuck ones.


@pytest.mark.parametrize("length", [0.2, 2.3])
def test_chees_finds_about_a_quarter_period(length):
    # A normal's exact flow is a rotation, and its ChEES, sin² of the length, peaks at π/2.
    rng = np.random.default_rng(0)
    for _ in range(10):
        x, momentum = rng.normal(size=(2, 4000, 5))
        time = length * rng.uniform(0.5, 1.5, (4000, 1))
        draws = np.stack([x, x * np.cos(time) + momentum * np.sin(time)], axis=1)
        length *= chees_factor(draws, time.repeat(2, axis=1), np.zeros((4000, 2)))
    assert 1.2 < length < np.pi / 2


def test_nested_r_hat_follows_its_definition():
    rng = np.random.default_rng(0)
    x = (
        signal.lfilter([1], [1, -0.8], rng.normal(size=(40, 10)))
        + 0.5 * (np.arange(40) % 4)[:, None]
    )
    z = special.ndtri((stats.rankdata(x).reshape(10, 4, 10) - 3 / 8) / (x.size + 1 / 4))
    between = z.mean((0, 2)).var(ddof=1)
    within = np.mean(z.mean(2).var(0, ddof=1) + z.var(2, ddof=1).mean(0))
    assert pj.r_hat(x, superchains=4) == pytest.approx(np.sqrt(1 + between / within))
    with pytest.raises(ValueError, match="two chains each"):
        pj.r_hat(x, superchains=30)


def test_nested_r_hat_sees_groups_that_scatter_over_the_same_modes():
    x = np.random.default_rng(0).normal(size=(64, 100)) + 50 * (np.arange(64) // 32)[:, None]
    assert pj.r_hat(x, superchains=8) > 1.5
