"""Checks that `test_cluster.py` runs in each of two processes, which must both pass."""

import re
import sys
import warnings
from pathlib import Path

import jax
import numpy as np
import optax
import pandas as pd
import pytest

import probjax as pj

ADDRESS, NUMBER = sys.argv[2], int(sys.argv[-1])
jax.distributed.initialize(ADDRESS, 2, NUMBER, coordinator_bind_address=ADDRESS)
warnings.simplefilter("error", pj.InferenceWarning)
OWN_ROWS = {"device": "all", "local_rows": True, "progress": False}


@pj.model
def normal(m, y):
    m.observe("y", pj.Normal(m.param("mu"), 1), y)


@pj.model
def regression(m, X, y):
    m.observe("y", pj.Normal(X @ m.param("beta", shape=X.shape[1]), 1), y)


@pj.model
def sites(m, site, dose, y, known):
    level = m.param("level", pj.Normal(0, 2), over=site)
    slope = m.param("slope", pj.Normal(0, 2))
    m.observe("y", pj.Normal(level[site.codes] + slope * dose, 1), y, where=~jax.numpy.isnan(dose))
    m.observe("known", pj.Normal(slope, 1), known)


def each_holds_about_half_of_the_data():
    """The peak only rises, so half the rows come first, and then all of them in this process."""

    def peak_after(halves, rows, **options):
        X = np.empty((len(halves), rows, 20))
        for half, part in zip(halves, X, strict=True):
            np.random.default_rng(half).random(out=part)
        X = X.reshape(-1, 20)
        fit = pj.fit_mle(regression(X, X[:, 0] + X[:, 1] ** 2), **options)
        # `getrusage` would start from the peak of the process that started this one.
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]), fit

    idle, _ = peak_after([NUMBER], 100, **OWN_ROWS)
    half, shared = peak_after([NUMBER], 400_000, **OWN_ROWS)
    whole, alone = peak_after([0, 1], 400_000, progress=False)
    np.testing.assert_allclose(shared.summary()["estimate"], alone.summary()["estimate"], atol=1e-8)
    assert 0 < half - idle < 0.6 * (whole - idle)


def uneven_rows_with_other_labels_give_the_exact_posterior():
    rng = np.random.default_rng(0)
    site = np.array(list("ddddbbbbccccaaaacc" + "aeeee"))
    table = pd.DataFrame({"site": site, "dose": rng.integers(4, size=23), "y": rng.normal(size=23)})
    table["dose"] = table["dose"].where(table.index != 3)
    own = table[:18] if NUMBER == 0 else table[18:].astype({"dose": int})
    model = sites.from_table(own, known=[0.5, 1.5])

    kept = table.dropna()
    design = np.column_stack([pd.get_dummies(kept["site"]), kept["dose"]]).astype(float)
    precision = design.T @ design + np.diag([0.25] * 5 + [2.25])
    covariance = np.linalg.inv(precision)
    mean = covariance @ (design.T @ kept["y"] + 2 * np.eye(6)[5])

    options = OWN_ROWS | {"local_rows": "y"}
    fit = pj.fit_map(model, **options)
    assert list(fit.summary().index) == [*(f"level[{label}]" for label in "abcde"), "slope"]
    np.testing.assert_allclose(fit.summary()["estimate"], mean, atol=1e-7)
    np.testing.assert_allclose(fit.cov, covariance, atol=1e-7)
    assert fit.observation_count == 22 + 2 and fit.info["local_rows"] == {"y": (18, 5)}

    post = pj.sample(model, draws=300, checkpoint="run", **options)
    summary = post.summary()
    assert np.all(np.abs(summary["mean"] - mean) < 4 * summary["mcse"])
    errors = np.abs(summary["sd"] ** 2 / np.diag(covariance) - 1)
    assert np.all(errors < 4 * np.sqrt(2 / summary["ess_tail"]))
    resumed = pj.sample(model, draws=300, checkpoint="run", **options)
    np.testing.assert_array_equal(resumed["level"], post["level"])
    other = sites.from_table(own.assign(y=own["y"] + NUMBER), known=[0.5, 1.5])
    with pytest.raises(ValueError, match="another run: it differs in the processes' rows"):
        pj.sample(other, draws=300, checkpoint="run", **options)
    with pytest.raises(pj.DataError, match="the very same rows of 'known'"):
        pj.fit_map(model, **OWN_ROWS)
    with pytest.raises(pj.DataError, match="differ in 'known', but only the rows of 'y'"):
        pj.fit_map(sites.from_table(own, known=[0.5, NUMBER]), **options)
    return model, fit, post


def a_result_never_takes_its_own_rows_for_all(model, fit, post):
    new = {"site": ["e", "b"], "dose": [1.0, 0.0]}
    fit.save(f"fit{NUMBER}")
    expected = [fit.params["level"][4] + fit.params["slope"], fit.params["level"][1]]
    for result in (fit, pj.load(f"fit{NUMBER}", model)):
        drawn = result.predict(new)["y"]
        np.testing.assert_allclose(drawn.mean(axis=0), expected, atol=4 / np.sqrt(len(drawn)))
    for job in (
        lambda: pj.loo(post),
        lambda: pj.evidence(post),
        lambda: pj.predictive_check(post, np.mean, "y"),
        lambda: pj.contrast(post, "dose", term="y"),
        lambda: pj.bootstrap(fit),
        lambda: fit.profile("slope"),
        lambda: fit.interval("slope", method="profile"),
    ):
        with pytest.raises(pj.ModelError, match="needs all the fitted rows"):
            job()


def a_fault_in_one_process_stops_both():
    rows = [1.0, 2.0 + NUMBER]
    with pytest.raises(pj.DataError, match="missing"):
        pj.fit_mle(normal([1.0, np.nan] if NUMBER else rows), **OWN_ROWS)
    root = pj.model(lambda m, x, y: m.observe("y", pj.Normal(m.param("b") * x**0.5, 1), y))
    with pytest.raises(pj.ModelError, match="term 'y' is nan in row 1"):
        pj.fit_mle(root([1.0, 0.5 - NUMBER], rows), **OWN_ROWS)
    with pytest.raises(pj.DataError, match="different data"):
        pj.fit_mle(normal(rows), device="all")
    with pytest.raises(ValueError, match='Give it device="all"'):
        pj.fit_mle(normal(rows), local_rows=True)
    with pytest.raises(ValueError, match="differ in seed"):
        pj.sample(normal(rows), seed=NUMBER, **OWN_ROWS)
    scaled = pj.model(lambda m, y: m.observe("y", pj.Normal(m.param("mu"), 1 + NUMBER), y))
    with pytest.raises(pj.ModelError, match="not the same in every process"):
        pj.fit_mle(scaled(rows), **OWN_ROWS)
    columns = pd.DataFrame(np.eye(2) + NUMBER, columns=["b", "a"] if NUMBER else ["a", "b"])
    with pytest.raises(pj.DataError, match="the columns of 'X'"):
        pj.fit_mle(regression(columns, rows), **OWN_ROWS)


def nothing_may_be_worked_out_from_a_process_s_own_rows():
    y = np.arange(4.0 + NUMBER)
    fit = pj.fit_mle(normal(y), optimizer=optax.sgd(0.1), **OWN_ROWS)
    assert fit.params["mu"] == pytest.approx(16 / 9)
    settings = OWN_ROWS | {"optimizer": optax.sgd(0.1 / len(y))}
    with pytest.raises(ValueError, match="differ in the optimizer"):
        pj.fit_mle(normal(y), **settings)
    with pytest.raises(ValueError, match="differ in the optimizer"):
        pj.nn.train(pj.nn.mlp(1, [], 1), y[:, None], y, likelihood="normal", **settings)


def fits_are_compared_by_the_rows_of_all():
    @pj.model
    def line(m, x, y, use, has_slope):
        mean = m.param("mu") + (m.param("slope") * x if has_slope else 0)
        m.observe("y", pj.Normal(mean, 1), y, where=use)

    # The second process has no row that counts, and the smaller model ignores x.
    x, y = [np.nan] * 2 if NUMBER else [-1.0, 0, 1], [1.0, 2, 6][NUMBER:]
    use = np.isfinite(x)
    smaller, larger = (pj.fit_mle(line(x, y, use, slope), **OWN_ROWS) for slope in (False, True))
    assert pj.likelihood_ratio_test(smaller, larger).statistic == pytest.approx(12.5)
    other = pj.fit_mle(line(x, y, use | NUMBER, False), **OWN_ROWS)
    with pytest.raises(pj.DataError, match="must be of the same data"):
        pj.likelihood_ratio_test(other, larger)


def classes_keep_their_order_though_no_process_has_them_all():
    y = pd.Categorical(["sick", "sick"] if NUMBER else ["well", "well"], ["well", "sick"])
    X = np.array([[1], [2]]) if NUMBER else np.array([[-0.5], [-1.5]])
    trained = pj.nn.train(pj.nn.mlp(1, [], 1), X, y, likelihood="bernoulli", epochs=1, **OWN_ROWS)
    assert trained.labels == ("well", "sick")


def processes_that_hold_all_the_rows_share_the_chains():
    post = pj.sample(normal([1.0, 3.0]), device="all", chains=3, progress=False)
    assert abs(post["mu"].mean() - 2) < 4 * pj.mcse(post["mu"]) and post["mu"].shape == (3, 1000)


each_holds_about_half_of_the_data()
a_result_never_takes_its_own_rows_for_all(*uneven_rows_with_other_labels_give_the_exact_posterior())
a_fault_in_one_process_stops_both()
nothing_may_be_worked_out_from_a_process_s_own_rows()
fits_are_compared_by_the_rows_of_all()
classes_keep_their_order_though_no_process_has_them_all()
processes_that_hold_all_the_rows_share_the_chains()
