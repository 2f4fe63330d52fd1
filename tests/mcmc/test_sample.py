"""`pj.sample` against closed forms, with tolerances in Monte Carlo errors."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

import probjax as pj
from models import hierarchical


def assert_moments(draws, mean, sd, errors=4):
    assert np.all(pj.ess(draws) > 400)
    assert np.all(np.abs(draws.mean((0, 1)) - mean) < errors * pj.mcse(draws))
    assert np.all(np.abs(draws.std((0, 1)) - sd) < errors * pj.mcse(draws, "sd"))


@pj.model
def proportions(m, group, trials, successes):
    p = m.param("p", pj.unit_interval, over=group)
    m.derive("gap", p[0] - p[1])
    m.derive("constant", 2.0)
    m.observe("successes", pj.Binomial(trials, p[group.codes]), successes)


SMALL = proportions(["a", "b"], [9, 20], [6, 1])
EXACT = stats.beta([7, 2], [4, 20])


@pytest.fixture(scope="module")
def post():
    return pj.sample(SMALL)


@pytest.mark.slow
def test_a_healthy_run(post):
    assert post.converged and post.problems == ()
    assert post["p"].shape == (4, 1000, 2) and post["gap"].shape == (4, 1000)
    assert_moments(post["p"], EXACT.mean(), EXACT.std())
    np.testing.assert_allclose(post["gap"], post["p"][..., 0] - post["p"][..., 1], atol=1e-15)
    assert post.gradient_count > post.stats["steps"].sum() >= 4000
    assert not post.stats["divergent"].any()
    assert np.all(post.stats["energy"] >= -post.stats["log_density"])
    p = post["p"][2, 17]
    expected = SMALL.log_density({"p": p}) + np.sum(np.log(p * (1 - p)))
    assert post.stats["log_density"][2, 17] == pytest.approx(expected)


@pytest.mark.slow
def test_the_summary(post):
    table = post.summary()
    assert list(table.index) == ["p[a]", "p[b]", "gap", "constant"]
    assert list(table) == ["mean", "sd", "lower", "upper", "mcse", "ess_bulk", "ess_tail", "r_hat"]
    x = post["gap"]
    expected = [x.mean(), x.std(ddof=1), *np.quantile(x, [0.025, 0.975])]
    expected += [pj.mcse(x), pj.ess(x), pj.ess(x, "tail"), pj.r_hat(x)]
    np.testing.assert_allclose(table.loc["gap"], expected)
    assert table.loc["constant", "mean"] == 2 and "p[a]" in repr(post)


def test_intervals(post):
    error = 4 * np.sqrt(0.05 * 0.95 / pj.ess(post["p"], "tail"))
    lower, upper = post.interval("p", 0.9)
    assert np.all(np.abs(EXACT.cdf([lower, upper]) - [[0.05], [0.95]]) < error)
    low, high = post.interval("p", 0.9, method="hdi")
    assert np.all(np.abs(EXACT.cdf(high) - EXACT.cdf(low) - 0.9) < 1.5 * error)
    assert np.all(high - low <= upper - lower) and high[1] < upper[1]
    with pytest.raises(ValueError, match="between 0 and 1"):
        post.interval("p", 95)
    with pytest.raises(KeyError, match="Did you mean 'gap'"):
        post.interval("gaps")


def test_the_seed_alone_decides_the_draws(post, capsys, monkeypatch):
    monkeypatch.setattr("probjax.mcmc.runner.SECONDS_A_CALL", 1e-3)
    again = pj.sample(SMALL, progress=True)
    assert "100%" in capsys.readouterr().err
    np.testing.assert_array_equal(again["p"], post["p"])
    assert again.gradient_count == post.gradient_count
    assert not np.array_equal(pj.sample(SMALL, seed=1)["p"], post["p"])


def test_new_data_of_a_very_different_scale_compile_nothing(post, compilations):
    large = pj.sample(proportions(["x", "y"], [20_000_000, 2000], [10_000_000, 200]))
    assert compilations == [] and large.summary().index[0] == "p[x]"
    assert_moments(large["p"], [0.5, 0.1003996], [1.11803e-4, 0.00671507])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "draws"),
    [
        ("hmc", 1000),
        (pj.HMC(steps=3), 2000),
        ("metropolis", 6000),
        (pj.Metropolis(step=0.8), 6000),
        (pj.NUTS(metric="diagonal", target_accept=0.95), 1000),
    ],
)
def test_each_method(method, draws):
    result = pj.sample(SMALL, method=method, draws=draws)
    assert_moments(result["p"], EXACT.mean(), EXACT.std())
    if getattr(method, "step", None):
        assert np.all(result.stats["step_size"] == 0.8)
    if getattr(method, "steps", None):
        assert np.all(result.stats["steps"] == 3)
    assert not result.stats["cut_short"].any()


@pytest.mark.slow
def test_metropolis_needs_no_gradient():
    def log_density(x):
        shape = jax.ShapeDtypeStruct((), float)
        return jax.pure_callback(lambda x: -np.abs(np.asarray(x)), shape, x)

    with pytest.warns(pj.InferenceWarning, match="few_draws"):
        result = pj.sample(
            pj.from_log_density(log_density, {"x": 0.0}), method="metropolis", draws=300
        )
    assert abs(np.abs(result["x"]).mean() - 1) < 4 * pj.mcse(np.abs(result["x"]))


def test_thinning_keeps_every_third_draw_and_counts_all_the_work(post):
    whole, thinned = pj.sample(SMALL, draws=1500), pj.sample(SMALL, draws=500, thin=3, keep="gap")
    assert list(thinned) == ["gap"]
    np.testing.assert_array_equal(thinned["gap"], whole["gap"][:, 2::3])
    assert thinned.stats["steps"].sum() == whole.stats["steps"].sum()


@pytest.mark.slow
def test_sampling_until_an_effective_size():
    table = pj.sample(SMALL, draws=100, until_ess=6000).summary().drop("constant")
    assert table[["ess_bulk", "ess_tail"]].min(axis=None) >= 6000 and table.r_hat.max() < 1.01


@pytest.mark.filterwarnings("ignore::probjax.InferenceWarning")
@pytest.mark.parametrize(
    ("chains", "warmup", "draws"), [(1, 0, 1), (2, 3, 5), (7, 50, 20), (1, 777, 9)]
)
def test_any_counts_are_honoured(chains, warmup, draws):
    result = pj.sample(SMALL, chains=chains, warmup=warmup, draws=draws)
    assert result["p"].shape == (chains, draws, 2) and result.info["warmup"] == warmup
    assert "few_draws" in [problem.kind for problem in result.problems] and not result.converged
    assert len(result.summary()) == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"draws": 0}, "draws must be"),
        ({"chains": 2.5}, "chains must be"),
        ({"method": "nut"}, "Did you mean 'nuts'"),
        ({"keep": ["q"]}, "keep names 'q'"),
        ({"start": {"q": 1}}, "start names 'q'"),
        ({"start": {"p": 1.5}}, "strictly inside"),
        ({"start": [{}, {}], "chains": 3}, "2 entries"),
        ({"device": "tpu"}, "no device 'tpu'"),
        ({"draws": 10**12}, "GB"),
        ({"method": pj.NUTS}, r"method=pj.NUTS\(\)"),
        ({"until_ess": "many"}, "until_ess must be"),
        ({"keep": 3}, "keep names 3"),
        ({"keep": []}, "at least one"),
        ({"start": []}, "empty list"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        pj.sample(SMALL, **arguments)


@pytest.mark.parametrize("name", ["target_accept", "step", "metric"])
@pytest.mark.parametrize("value", ["high", np.eye(2), -1])
def test_bad_settings_are_refused(name, value):
    with pytest.raises(ValueError, match=name):
        pj.NUTS(**{name: value})


@pytest.mark.parametrize("diagnostic", [pj.r_hat, pj.ess, pj.mcse])
def test_a_diagnostic_does_not_take_a_table_of_draws_for_chains(post, diagnostic):
    for draws in (post, post.draws, post.to_frame()):
        with pytest.raises(pj.DataError, match="array of one quantity"):
            diagnostic(draws)


@pytest.mark.slow
def test_priors_far_from_zero_and_of_wild_scales_need_no_start():
    @pj.model
    def far(m):
        m.param("a", pj.Normal(5000, 1))
        m.param("b", pj.Uniform(1e6, 1e6 + 1))
        m.param("c", pj.Gamma(1e4, 1e-3))
        m.observe("y", pj.Normal(m.param("d", shape=3), [1e-7, 1, 1e7]), [3e-3, -2e5, 1e9])

    result = pj.sample(far())
    assert_moments(result["a"], 5000, 1)
    assert_moments(result["b"], 1e6 + 0.5, 12**-0.5)
    assert_moments(result["c"], 1e7, 1e5)
    assert_moments(result["d"], [3e-3, -2e5, 1e9], [1e-7, 1, 1e7])


@pj.model
def regression(m, X, y):
    beta, sigma = m.param("beta", shape=X.shape[1]), m.param("sigma", pj.positive)
    m.observe("y", pj.Normal(X @ beta, sigma), y)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_a_badly_scaled_regression(seed):
    rng = np.random.default_rng(seed)
    year, income = rng.uniform(1990, 2020, 80), rng.lognormal(11, 0.5, 80)
    X = np.stack([np.ones(80), year, year**2, income, 1e-5 * rng.normal(size=80)], axis=1)
    y = 1e6 + 300 * year + 2 * income + 5e3 * rng.normal(size=80)
    inverse, free = np.linalg.pinv(X / X.max(0)) / X.max(0)[:, None], 80 - 5 - 1
    squares = np.sum((y - X @ inverse @ y) ** 2)
    sd = np.sqrt(squares / (free - 2) * np.sum(inverse**2, axis=1))
    assert_moments(pj.sample(regression(X, y), seed=seed)["beta"], inverse @ y, sd)


@pytest.mark.slow
def test_a_large_rotated_normal_gets_a_dense_metric():
    root = stats.ortho_group.rvs(80, random_state=0) * np.logspace(-1.5, 1.5, 80)
    inverse = np.linalg.inv(root)
    model = pj.model(
        lambda m: m.add("normal", -jnp.sum((inverse @ m.param("x", shape=80)) ** 2) / 2)
    )
    result = pj.sample(model())
    assert result.info["metric"] == "dense" and result.stats["steps"].mean() < 20
    assert_moments(result["x"], 0, np.linalg.norm(root, axis=1), errors=4.5)


def exact_schools():
    """Mean and sd of tau, with theta and mu integrated out in closed form."""
    y, sigma = (np.array(hierarchical.SCHOOLS[name]) for name in ("y", "sigma"))

    def weight(tau, power):
        marginal = stats.multivariate_normal(cov=np.diag(sigma**2 + tau**2) + 25)
        return tau**power * stats.halfcauchy.pdf(tau, scale=5) * marginal.pdf(y) * 1e14

    mass, first, second = (integrate.quad(weight, 0, 500, args=(k,))[0] for k in range(3))
    return first / mass, np.sqrt(second / mass - (first / mass) ** 2)


def test_a_centred_hierarchy_is_sampled_without_its_funnel():
    model = hierarchical.eight_schools(**hierarchical.SCHOOLS)
    result = pj.sample(model)
    assert_moments(result["tau"], *exact_schools())
    assert np.all(result.info["centering"]["theta"] < 0.3)
    draw = {name: result[name][1, 5] for name in result}
    expected = model.log_density(draw) + np.log(draw["tau"])
    assert result.stats["log_density"][1, 5] == pytest.approx(expected)


@pytest.mark.slow
def test_without_centring_the_funnel_is_reported():
    with pytest.warns(pj.InferenceWarning) as caught:
        result = pj.sample(hierarchical.eight_schools(**hierarchical.SCHOOLS), auto_center=False)
    assert len(caught) == 1 and not result.converged
    assert any("tau" in problem.names for problem in result.problems)


@pytest.mark.slow
def test_centring_of_every_kind_of_prior_leaves_the_prior_as_it_is():
    @pj.model
    def nested(m, y):
        top = m.param("top", pj.Normal(3, 1))
        scale = m.param("scale", pj.LogNormal(0, 0.7))
        middle = m.param("middle", pj.StudentT(12, top, scale), shape=2)
        m.param("leaf", pj.Normal(middle, scale), shape=(2, 2))
        m.param("size", pj.LogNormal(top, scale))
        chol = scale * np.array([[1.0, 0.0], [0.8, 0.6]])
        m.param("pair", pj.MultivariateNormal(middle, chol=chol), shape=(2, 2))
        # One element is pinned down by data, so that it alone should stay centred.
        free = m.param("free", pj.Normal(0, m.param("other", pj.LogNormal(0, 0.7))), shape=2)
        m.observe("y", pj.Normal(free[0], 0.01), y)

    result = pj.sample(nested(1.0))
    square = np.exp(2 * 0.7**2)
    assert_moments(result["leaf"], 3, np.sqrt(1 + 2.2 * square))
    assert_moments(np.log(result["size"]), 3, np.sqrt(1 + square))
    standard = (result["pair"] - result["middle"][:, :, None]) / result["scale"][..., None, None]
    assert_moments(standard[..., 0] - standard[..., 1], 0, np.sqrt(0.4))
    assert result.info["centering"]["free"][0] > 0.8 > 0.3 > result.info["centering"]["free"][1]


@pytest.mark.slow
def test_single_precision_when_the_user_asks_for_it():
    script = (
        "import probjax as pj, jax\n"
        "x = pj.sample(pj.model(lambda m: m.param('x', pj.Normal(3, 2), shape=2))())['x']\n"
        "assert not jax.config.jax_enable_x64\n"
        "assert (abs(x.mean((0, 1)) - 3) < 4 * pj.mcse(x)).all()\n"
    )
    environment = os.environ | {"JAX_ENABLE_X64": "0"}
    subprocess.run(
        [sys.executable, "-W", "error::UserWarning", "-c", script], env=environment, check=True
    )


def test_a_long_python_loop_is_pointed_out_before_anything_compiles(compilations):
    @pj.model
    def loop(m):
        for i in range(200):
            m.param(f"x{i}", pj.Normal(0, 1))

    with pytest.raises(pj.InferenceWarning, match="shape= or over="):  # Tests make it an error.
        pj.sample(loop())
    assert not any("fill_page" in name for name in compilations)
