import pickle
from dataclasses import replace
from pathlib import Path

import arviz
import jax.numpy as jnp
import numpy as np
import pytest
import xarray

import probjax as pj

Y = np.random.default_rng(0).normal(size=6)


@pj.model
def survey(m, site, chain, y, z, total):
    a = m.param("a", pj.Normal(0, 1), over=site)
    b = m.param("b", pj.Normal(0, 1), over=site)
    effect = m.param("chain", pj.Normal(0, 1), over=chain)
    m.derive("a/b", a / (1 + b**2))
    m.derive("gaps", a[:, None] - a, over=(site, site))
    m.derive("three", jnp.arange(3) * a[0])  # As long as the sites, but not over them.
    mean = m.derive("mean", a[site.codes] + effect[chain.codes])
    m.observe("y", pj.Normal(mean, 1), y)
    m.observe("z", pj.Normal(mean, 1), z)
    m.observe("some", pj.Normal(mean, 1), -z, where=np.arange(6) > 1)
    m.observe("total", pj.Normal(b, 1), total)


@pytest.fixture(scope="module")
def post():
    return pj.sample(survey(list("ABC") * 2, list("uuuvvv"), Y, Y[::-1], Y[:3]))


@pytest.fixture(scope="module")
def exported(post):
    return post.to_arviz(log_likelihood=True, predictions=True)


@pytest.mark.slow
def test_groups_and_rows_are_each_one_dimension(post, exported):
    draws, data = exported.posterior, exported.observed_data
    np.testing.assert_array_equal(draws["a"] + draws["b"], post["a"] + post["b"])
    np.testing.assert_array_equal(draws["a"].sel(site="B"), post["a[B]"])
    assert draws["gaps"].dims == ("chain", "draw", "site", "gaps_dim_1")
    assert draws["three"].dims == ("chain", "draw", "three_dim_0")
    assert (draws["b"] - data["total"]).dims == ("chain", "draw", "site")
    np.testing.assert_array_equal(draws["mean"] - data["z"], post["mean"] - Y[::-1])
    assert (exported.log_likelihood["y"] + exported.log_likelihood["z"]).shape == (4, 1000, 6)
    assert exported.posterior_predictive["some"].shape == (4, 1000, 4)


@pytest.mark.slow
@pytest.mark.parametrize("shared", [True, False])
def test_the_released_dimensions_still_select(post, shared):
    exported = post.to_arviz(shared_dims=shared)
    draws = exported.posterior
    np.testing.assert_array_equal(draws["b"].sel(b_dim_0="C"), post["b[C]"])
    np.testing.assert_array_equal(draws.b.sel(b_dim_0="C"), post["b[C]"])
    np.testing.assert_array_equal(draws.sel(b_dim_0="C")["b"], post["b[C]"])
    rows = xarray.DataArray(["C", "A", "C"], dims="row")
    assert draws.sel(b_dim_0=rows)["b"].dims == ("chain", "draw", "row")
    np.testing.assert_array_equal(draws["mean"].sel(mean_dim_0=4), post["mean[4]"])
    assert list(draws["a"]["a_dim_0"]) == list("ABC")
    assert exported.observed_data["total"].sel(total_dim_0=2) == Y[2]
    assert exported.observed_data["some"].sel(some_dim_0=5) == -Y[0]


def test_the_released_dimensions_follow_a_selection_and_a_pickle(exported):
    data = pickle.loads(pickle.dumps(exported)).observed_data.sel(site=["C", "A"])
    assert data["total"].sel(total_dim_0=2) == Y[2]
    assert data["total"].sel(total_dim_0=0) == Y[0]
    assert data.sel(site="C")["total"] == Y[2]


def test_arviz_summarises_a_variable_that_the_user_adds(post):
    exported = post.to_arviz()
    exported.posterior["odds"] = np.exp(exported.posterior["a"])
    mean = float(arviz.summary(exported).loc["odds[B]", "mean"])
    assert mean == pytest.approx(np.exp(post["a[B]"]).mean(), abs=0.01)


def test_awkward_names_export_and_arviz_reads_the_result(post, exported):
    ratio = "a/b" if arviz.__version__.startswith("0.") else "a_b"
    np.testing.assert_array_equal(exported.posterior[ratio], post["a/b"])
    np.testing.assert_array_equal(exported.posterior["chain_"].sel(chain_dim="v"), post["chain[v]"])
    mean = float(arviz.summary(exported).loc["a[B]", "mean"])
    assert mean == pytest.approx(post["a[B]"].mean(), abs=0.01)
    assert arviz.extract(exported, var_names="a").shape == (3, 4000)


def test_statistics_have_the_names_that_arviz_reads(post, exported):
    stats = exported.sample_stats
    names = {"diverging", "energy", "lp", "n_steps", "step_size", "acceptance_rate", "cut_short"}
    assert names <= set(stats.data_vars)
    np.testing.assert_array_equal(stats["reached_max_treedepth"], post.stats["cut_short"])
    whole = post.stats["refined"] == 0
    steps, depth = post.stats["steps"][whole], stats["tree_depth"].values[whole]
    assert np.all((2 ** (depth - 1) <= steps) & (steps < 2**depth))


def test_a_file_keeps_the_dimensions_without_its_model(post, tmp_path):
    post.save(tmp_path / "post")
    assert pj.load(tmp_path / "post").to_arviz().posterior["b"].dims[-1] == "site"
    assert replace(post, _dimensions=None).to_arviz().posterior["b"].dims[-1] == "site"
    old = pj.load(Path(__file__).parents[1] / "saved" / "Posterior.probjax")
    assert old.to_arviz().posterior["mu"].dims[-1] == "mu_dim_0"
