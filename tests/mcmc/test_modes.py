"""Separate modes are found, weighed by their mass, and never hidden."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import probjax as pj
from models.hard import TARGETS, two_modes
from probjax.mcmc.metric import diagonal
from probjax.mcmc.modes.mass import NEGLIGIBLE, log_mass
from probjax.mcmc.state import Block


def mixture(left_share, centres=(-1.0, 1.0), widths=(0.1, 0.1)):
    return two_modes(left_share, np.array(centres)[:, None], np.array(widths)[:, None])


def multimodal(model, **arguments):
    with pytest.warns(pj.InferenceWarning, match="multimodal"):
        post = pj.sample(model, **arguments)
    assert not post.converged
    return post, next(problem for problem in post.problems if problem.kind == "multimodal")


def share_of_left(post):
    return sum(mode["share"] for mode in post.info["modes"] if mode["start"]["x"][0] < 0)


def test_the_mass_of_a_normal_region_needs_no_equilibrium():
    sds, heights = np.array([[0.1, 0.1, 0.1], [1.0, 30.0, 2.0]]), np.array([5.0, -3.0])
    x = np.random.default_rng(0).normal(size=(2, 50, 3)) * sds[:, None] * 0.5
    x -= x.mean(axis=1, keepdims=True)
    log_density = heights[:, None] - np.sum((x / sds[:, None]) ** 2, axis=2) / 2
    block = Block(x, -x / sds[:, None] ** 2, {"log_density": log_density})
    mass = log_mass(block, diagonal(np.array([1.0, 2.0, 3.0])))
    exact = heights + np.log(sds).sum(axis=1)
    np.testing.assert_allclose(mass.estimate, exact)
    assert np.all((mass.lower <= exact) & (exact <= mass.upper))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "left_share"), [("unequal_modes", 0.8), ("wide_mode", 0.01), ("narrow_mode", 0.01)]
)
@pytest.mark.parametrize("seed", range(3))
def test_shares_go_by_mass_and_not_by_density(name, left_share, seed):
    post, problem = multimodal(TARGETS[name].bind(), seed=seed, draws=200)
    assert problem.names == ("x",) and "differ in x[0]." in problem.message
    assert share_of_left(post) == pytest.approx(left_share, rel=0.05)
    assert not post.info["rescued_chains"]


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [{"chains": 1}, {"start": {"x": 1.0}, "chains": 1}])
def test_one_chain_is_told_of_the_mode_that_it_is_not_in(arguments):
    @pj.model
    def signs(m):
        m.param("x", pj.Normal(1, 0.1))
        y = m.param("y", pj.Normal(0, 1))
        m.observe("square", pj.Normal(y**2, 0.1), 2.0)

    post, problem = multimodal(signs(), **arguments)
    assert problem.names == ("y",)
    assert [mode["share"] for mode in post.info["modes"]] == pytest.approx([0.5, 0.5], abs=0.1)


@pytest.mark.slow
def test_each_mode_can_be_sampled_alone_from_its_start():
    model = mixture(0.3)
    post, _ = multimodal(model, draws=200)
    for mode, centre in zip(post.info["modes"], (1, -1), strict=True):
        x = pj.sample(model, start=mode["start"])["x"][..., 0]
        assert abs(x.mean() - centre) < 4 * pj.mcse(x)


@pytest.mark.slow
def test_swapped_labels_name_what_is_swapped_whatever_is_kept():
    @pj.model
    def unordered(m, y):
        mu = m.param("mu", pj.Normal(0, 5), shape=2)
        sigma = m.param("sigma", pj.HalfNormal(2))
        m.add("y", jnp.logaddexp(*pj.Normal(mu[:, None], sigma).log_prob(y)))

    y = stats.norm.ppf((np.arange(40) + 0.5) / 40)
    post, problem = multimodal(unordered(np.r_[y - 3, y + 3]), keep="sigma", draws=200)
    assert problem.names == ("mu",) and len(post.info["modes"]) == 2


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_overlap_in_what_is_kept_is_not_taken_for_crossing(seed):
    @pj.model
    def signs(m):
        mu = m.param("mu", pj.Normal(0, 2))
        m.param("u", pj.Normal(0.2 * mu, 1))
        m.observe("square", pj.Normal(mu**2, 0.2), 4.0)

    _, problem = multimodal(signs(), keep="u", seed=seed)
    assert problem.names == ("mu",)


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        {"method": "hmc", "chains": 128, "draws": 20},
        {"vectorize": True, "draws": 200},
        {"method": "metropolis"},
        {"until_ess": 10_000, "draws": 200},
    ],
)
def test_every_way_of_sampling_reports_modes(arguments):
    post, _ = multimodal(mixture(0.8, widths=(0.05, 0.05)), **arguments)
    assert share_of_left(post) == pytest.approx(0.8, abs=0.15)
    assert post["x"].shape[1] == arguments.get("draws", 1000)  # More draws would not help.


def test_only_a_negligible_mode_is_abandoned_and_that_is_recorded():
    post = pj.sample(mixture(1e-7), chains=12)
    assert post.converged and post["x"].min() > 0 and post.info["rescued_chains"]
    assert 1e-7 <= post.info["abandoned_share"] < NEGLIGIBLE
    post, _ = multimodal(mixture(1e-3), chains=12, draws=200)
    assert not post.info["rescued_chains"] and post.info["abandoned_share"] is None


def test_chains_with_starts_of_their_own_are_never_moved():
    post, _ = multimodal(
        mixture(1e-9, widths=(0.02, 0.02)), start=[{"x": [-1.0]}, {"x": [1.0]}] * 2, draws=200
    )
    assert np.all(np.sign(post["x"][..., 0]).T == [-1, 1, -1, 1])
    assert [mode["chains"] for mode in post.info["modes"]] == [(1, 3), (0, 2)]
    assert (post.problems[1].kind, post.problems[1].names) == ("not_mixed", ("x",))
    assert "They are in separate modes." in post.problems[1].message


def test_modes_that_the_chains_cross_freely_are_no_problem():
    post = pj.sample(mixture(0.3, widths=(0.45, 0.45)), draws=3000)
    left = (post["x"][..., 0] < 0).astype(float)
    exact = stats.norm([-1, 1], 0.45).cdf(0) @ [0.3, 0.7]
    assert post.converged and abs(left.mean() - exact) < 4 * pj.mcse(left)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:curvature")  # It is sharply curved.
@pytest.mark.parametrize("seed", range(4))
def test_a_ring_is_not_a_set_of_modes(seed):
    @pj.model
    def ring(m):
        x = m.param("x", shape=2)
        m.add("ring", pj.Normal(3, 0.3).log_prob(jnp.linalg.norm(x)), prior_of="x")

    assert not pj.sample(ring(), seed=seed, draws=2000).info["modes"]


def test_slow_mixing_is_not_called_multimodal():
    @pj.model
    def wide(m):
        m.param("x", pj.Normal(0, 1), shape=3)

    with pytest.warns(pj.InferenceWarning, match="No separate modes were found"):
        post = pj.sample(wide(), method=pj.Metropolis(step=0.01))
    assert {problem.kind for problem in post.problems} == {"not_mixed", "few_draws"}


@pytest.mark.slow
def test_a_badly_scaled_regression_needs_no_settings():
    @pj.model
    def regression(m, X, y):
        beta, sigma = m.param("beta", shape=3), m.param("sigma", pj.positive)
        m.observe("y", pj.Normal(X @ beta, sigma), y)

    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(200), rng.normal(2000, 10, 200), rng.normal(0, 1e-4, 200)])
    y = X @ [5e5, -200, 3e7] + rng.normal(0, 1e3, 200)
    post = pj.sample(regression(X, y))
    errors = post["beta"].mean(axis=(0, 1)) - np.linalg.lstsq(X, y)[0]
    assert post.converged and np.all(np.abs(errors) < 4 * pj.mcse(post["beta"]))


def test_modes_survive_saving_and_resuming(tmp_path):
    post, _ = multimodal(mixture(0.8), draws=200, checkpoint=tmp_path / "run")
    resumed, _ = multimodal(mixture(0.8), draws=200, checkpoint=tmp_path / "run")
    post.save(tmp_path / "post")
    for again in (resumed, pj.load(tmp_path / "post")):
        assert again.problems == post.problems
        np.testing.assert_equal(again.info["modes"], post.info["modes"])
