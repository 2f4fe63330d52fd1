"""An approximate posterior serves wherever a sampled one does, and bad arguments are refused."""

import pickle

import jax
import matplotlib.pyplot as plt
import numpy as np
import optax
import pytest

import probjax as pj

X = np.linspace(-1, 1, 40)
MODEL = pj.formula("y ~ x", {"x": X, "y": 1 + 2 * X + np.sin(37 * X)})


@pytest.fixture(scope="module")
def post():
    return pj.approximate(MODEL, draws=1000)


def test_the_summary_has_no_r_hat_and_the_title_says_what_it_is(post):
    summary = post.summary()
    assert summary["r_hat"].isna().all()
    assert summary.drop(columns="r_hat").notna().all().all()
    assert repr(post).startswith("Posterior: 1000 approximate draws by laplace, Pareto k")
    assert post.to_frame().shape == (1000, len(summary))


@pytest.mark.slow
def test_the_tools_accept_it(post):
    assert post.predict(x=[0.0, 1.0])["y"].shape == (1000, 2)
    assert pj.expected(post).shape == (1000, 40)
    assert pj.contrast(post, "x")["estimate"].item() == pytest.approx(post["coef[x]"].mean(), 0.02)
    assert 0 < pj.predictive_check(post, np.std, draws=100).p_value < 1
    assert len(pj.compare({"one": pj.loo(post), "same": post})) == 2
    assert post.to_arviz(log_likelihood=True).posterior["sigma"].shape == (1, 1000)
    for plot in (pj.plot.trace, pj.plot.pairs, pj.plot.marginals):
        assert plot(post, "sigma").size == 1
    plt.close("all")


def test_it_survives_saving_and_pickling(post, tmp_path):
    post.save(tmp_path / "post")
    for copy in (pj.load(tmp_path / "post", MODEL), pickle.loads(pickle.dumps(post))):
        assert copy.summary().equals(post.summary())
        assert copy.info["attempts"] == post.info["attempts"]
        assert repr(copy) == repr(post)


def test_a_seed_fixes_the_draws_on_any_device(post):
    device = jax.devices()[-1]
    again = pj.approximate(MODEL, draws=1000, device=device)
    assert again.device == f"cpu:{device.id}"
    assert np.array_equal(again["sigma"], post["sigma"])
    assert not np.array_equal(pj.approximate(MODEL, draws=1000, seed=1)["sigma"], post["sigma"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "pathfindr"}, "Did you mean 'pathfinder'"),
        ({"draws": 0}, "draws must be"),
        ({"draws": 10**12}, "Lower draws="),
        ({"batch_size": 2.5}, "batch_size must be"),
        ({"optimizer": "adam"}, "optax optimiser"),
        ({"method": "laplace", "optimizer": optax.sgd(0.1)}, 'are for method="advi"'),
        ({"device": "all"}, "runs on one device"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        pj.approximate(MODEL, **options)


def test_single_precision_is_refused():
    with jax.enable_x64(False), pytest.raises(ValueError, match="double precision"):
        pj.approximate(MODEL)


def test_a_hessian_past_the_limit_is_refused():
    model = pj.model(lambda m: m.param("x", pj.Cauchy(0, 1), shape=1001))()
    with pytest.raises(pj.ModelError, match="the limit is 1,000"):
        pj.approximate(model, method="laplace")


def test_a_model_with_no_start_names_its_faulty_term():
    @pj.model
    def negative_scale(m):
        m.observe("y", pj.Normal(0, -m.param("s", pj.HalfNormal(1))), X)

    with pytest.raises(pj.ModelError, match=r"No starting point was found.*'y'"):
        pj.approximate(negative_scale())
