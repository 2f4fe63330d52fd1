"""The usual mistakes in a call get a plain error, and what NumPy takes for a seed still works."""

import jax
import numpy as np
import pandas as pd
import pytest

import probjax as pj

TABLE = pd.DataFrame({"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.4, 3.8, 5.3, 5.7, 7.4, 7.9]})
X, Y = TABLE[["x"]], TABLE["y"]
MODEL = pj.formula("y ~ x", TABLE)


@pytest.fixture(scope="module")
def fit():
    return pj.fit_mle(MODEL)


SEEDED = {
    "simulate": lambda fit, seed: MODEL.simulate(2, seed=seed)["y"],
    "predict": lambda fit, seed: fit.predict(seed=seed)["y"],
    "check": lambda fit, seed: pj.predictive_check(fit, np.mean, seed=seed).replicated,
    "split": lambda fit, seed: pj.split(np.arange(99), seed=seed)[0],
    "regression": lambda fit, seed: pj.learn.bayesian_regression(X, Y).sample(seed=seed)["sigma"],
}


@pytest.mark.slow
@pytest.mark.parametrize("call", SEEDED.values(), ids=SEEDED)
def test_a_seed_is_a_count_or_none(fit, call):
    assert not np.array_equal(call(fit, None), call(fit, None))
    for seed in (-1, "a", jax.random.key(0)):
        with pytest.raises(ValueError, match="seed must be a whole number"):
            call(fit, seed)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pj.learn.kmeans(X, 2, seed=-1), "seed must be"),
        (lambda: pj.learn.gaussian_mixture(X, 2, seed="a"), "seed must be"),
        (lambda: pj.kl_divergence(pj.Normal(0, 1), pj.Logistic(0, 1), seed="a"), "seed must be"),
        (lambda: pj.learn.histogram(Y, 0), "bins must be a whole number"),
        (lambda: pj.learn.histogram(Y, "scot"), "Did you mean 'scott'"),
        (lambda: pj.learn.histogram(Y, [9, 0]), "two or more rising"),
        (lambda: pj.Normal([0, 1], [1, 2, 3]), r"loc has shape \(2,\), scale has shape \(3,\)"),
        (lambda: pj.Truncated(pj.Normal([0, 1], 1), [1, 2, 3]), r"low has shape \(3,\)"),
        (lambda: pj.Multinomial([1, 2], np.eye(3)), "do not broadcast"),
        (lambda: pj.Mixture(np.full((3, 2), 0.5), pj.Poisson(np.ones((4, 2)))), "do not broadcast"),
        (lambda: pj.contrast(TABLE, "x"), "Expected a Posterior or a Fit"),
        (lambda: pj.predictive_check(TABLE, np.mean), "Expected a Posterior or a Fit"),
        (lambda: pj.expected(MODEL), "pj.fit_mle first"),
        (lambda: pj.model("y ~ x"), "use pj.formula"),
        (lambda: pj.plot.contrast(TABLE), "from pj.contrast"),
        (lambda: pj.plot.comparison(TABLE), "from pj.compare"),
        (lambda: pj.formula("y ~ x", pj.learn.least_squares(X, Y)), "Expected a data frame"),
    ],
)
def test_a_slip_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_model_is_not_a_result():
    with pytest.raises(AttributeError, match="Fit it first"):
        MODEL.predict(TABLE)


def test_shapes_that_disagree_in_a_model_quote_its_line():
    @pj.model
    def wrong(m):
        m.param("a", pj.Normal([0, 1], [1, 2, 3]))

    with pytest.raises(pj.ModelError, match=r'(?s)m.param\("a".*scale has shape \(3,\)'):
        wrong().simulate()


def test_values_are_not_a_name(fit):
    with pytest.raises(pj.ModelError, match="takes a name"):
        pj.contrast(fit, TABLE["x"])


@pytest.mark.filterwarnings("ignore:.*(left out|not scored)")
def test_an_error_names_the_users_row_after_others_are_dropped():
    table = pd.concat([TABLE[:1].assign(y=np.nan), TABLE], ignore_index=True)
    fit = pj.fit_mle(pj.formula("y ~ log(x)", table, missing="drop"))
    gappy = table["x"].where(table.index != 5)
    for call in (
        lambda: pj.scores.mse(fit, table.assign(x=gappy.fillna(-1))),
        lambda: pj.contrast(fit, "x", by=gappy),
        lambda: pj.fit_mle(fit.model, information="sandwich", cluster=gappy),
    ):
        with pytest.raises(pj.DataError, match="in row 5"):
            call()
