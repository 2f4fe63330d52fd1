"""The files beside this one are of format 1. Every release must read them: never replace one.

For a new kind of result, add it to RESULTS and run `python tests/saved/test_files.py`, which writes
the files that are missing and records their figures in figures.json.
"""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import stats

import probjax as pj
from probjax import learn, loading, nn  # noqa: F401 (it registers every kind of result)
from probjax.learn.base import Result
from probjax.modeling.analysis import analyse
from probjax.modeling.observations import observations_of, require_same
from probjax.runtime import saving, storage

HERE = Path(__file__).parent
LABELS = ["$5 & $6", "<b>'x\"</b>", "Ωμέγα"]
X = {"x": np.array([0.0, 1.0, 2.0, 3.0, 5.0, 4.0])}
Y = np.array([1.0, 2.0, 4.0, 1.5, 3.0, 5.0])
IMAGES = np.arange(6 * 36).reshape(6, 6, 6) % 5


@pj.model
def means(m, g, y, prior=10.0):
    m.observe("y", pj.Normal(m.param("mu", pj.Normal(0, prior), over=g)[g.codes], 1), y)


MODEL = means(LABELS * 2, Y)


def sampled():
    return pj.sample(MODEL, chains=2, draws=500)


def every_layer():
    image = [nn.Embedding(5, 2), nn.Conv(2, 3, padding="valid"), jax.nn.relu, nn.MaxPool()]
    return nn.Sequential(*image, nn.Flatten(), nn.Residual(jax.nn.tanh), nn.Dense(12, 3))


def summary(*columns):
    return lambda result: result.summary()[list(columns)]


def predictions(result):
    return result.predict(X)


def probabilities(result):
    return result.probabilities(X)


def intervals(result):
    return result.predict_interval(X)


# How each file was made, and the figures that it must go on giving.
RESULTS = {
    "Posterior": (sampled, summary("mean", "sd", "lower", "upper", "ess_bulk", "r_hat")),
    "Fit": (lambda: pj.fit_mle(MODEL), summary("estimate", "se", "lower", "upper", "z")),
    "Bootstrap": (
        lambda: pj.bootstrap(pj.fit_mle(MODEL), 40, kind="parametric"),
        lambda boot: [boot.se["mu"], *boot.interval("mu")],
    ),
    "Loo": (lambda: pj.loo(sampled()), lambda loo: [loo.elpd, loo.se, *loo.pareto_k]),
    "Evidence": (lambda: pj.evidence(sampled()), lambda found: [found.log_evidence, found.se]),
    "PredictiveCheck": (
        lambda: pj.predictive_check(sampled(), np.std, draws=50),
        lambda check: [check.observed, check.p_value],
    ),
    "CrossValidation": (
        lambda: pj.cross_validate(learn.ridge, X, Y, score="mse", folds=3),
        lambda run: [run.mean, run.se, *run.folds],
    ),
    "Calibration": (
        lambda: pj.calibrate(MODEL, 10, chains=1, draws=100),
        summary("mean_rank", "coverage", "p"),
    ),
    "Graph": (
        lambda: pj.Graph([LABELS[:2], LABELS[1:]], observed=LABELS[2:]),
        lambda graph: [graph.d_separated(*LABELS[::2], given) for given in ((), LABELS[1])],
    ),
    "Trained": (
        lambda: nn.train(every_layer(), IMAGES, LABELS * 2, epochs=2),
        lambda net: [*net.predict(IMAGES).logits[0], net.labels.index("Ωμέγα"), *net.history.loss],
    ),
    "LanguageModel": (
        lambda: nn.language_model(LABELS, context=2, embedding=2, hidden=[], epochs=2),
        lambda words: [words.log_prob(label) for label in LABELS],
    ),
    "Regression": (lambda: learn.ridge(X, Y, standardize=True), intervals),
    "BayesianRegression": (lambda: learn.bayesian_regression(X, Y), summary("mean", "sd")),
    "LogisticRegression": (lambda: learn.logistic(X, LABELS * 2, 1.0), probabilities),
    "Path": (lambda: learn.lasso_path(X, Y, [1, 5]), predictions),
    "Selection": (lambda: learn.best_subset(X, Y, folds=3), predictions),
    "Spline": (lambda: learn.smoothing_spline(X, Y, 1.0), intervals),
    "Neighbors": (lambda: learn.nearest_neighbors(X, Y, 3), predictions),
    "LocalRegression": (lambda: learn.local_regression(X, Y, 2.0), predictions),
    "LocalLogistic": (lambda: learn.local_logistic(X, Y > 2, 2.0, penalty=1), probabilities),
    "KMeans": (lambda: learn.kmeans(X, 2), predictions),
    "GaussianMixture": (lambda: learn.gaussian_mixture(X, 2), probabilities),
    "FamilyMixture": (
        lambda: learn.mixture({"x": [0, 1, 2, 1, 9, 8, 12]}, pj.Poisson, {"rate": [1, 9]}),
        probabilities,
    ),
    "PCA": (lambda: learn.pca(X), predictions),
    "Histogram": (lambda: learn.histogram(X), predictions),
    "KernelDensity": (lambda: learn.kernel_density(X), predictions),
}


def recorded():
    return json.loads((HERE / "figures.json").read_text())


def test_every_kind_of_result_has_a_file():
    assert {storage.kind_of(HERE / f"{name}.probjax") for name in RESULTS} == set(saving.CLASSES)
    assert {cls.__name__ for cls in Result._records if hasattr(cls, "predict")} - set(RESULTS) == {
        "MixtureFit"  # Only a base class.
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", RESULTS)
def test_an_old_file_gives_its_figures_and_survives_another_saving(name, tmp_path):
    result = pj.load(HERE / f"{name}.probjax")
    result.save(tmp_path / "again")
    again = pj.load(tmp_path / "again")
    tolerance = 1e-5 if name in ("Trained", "LanguageModel") else 1e-9  # These are in float32.
    for loaded in (result, again):
        assert type(loaded).__name__ == name
        found = np.ravel(RESULTS[name][1](loaded))
        np.testing.assert_allclose(found, recorded()[name], tolerance, tolerance)
    assert repr(again) == repr(result)
    assert "<b>'x" not in getattr(result, "_repr_html_", str)()


@pytest.mark.parametrize("name", ["Posterior", "Fit"])
def test_a_loaded_result_predicts_with_its_own_model_only(name, tmp_path):
    pj.load(HERE / f"{name}.probjax").save(path := tmp_path / "again")
    result = pj.load(path, MODEL)
    assert list(result.summary().index) == [f"mu[{label}]" for label in LABELS]
    assert "&lt;b&gt;" in result._repr_html_()
    predicted = result.predict(g=LABELS[::-1], draws=1000)["y"]
    np.testing.assert_allclose(predicted.mean(axis=0), [4.5, 2.5, 1.25], atol=0.25)
    with pytest.raises(pj.ModelError, match="needs the result's model"):
        pj.load(path).predict()
    others = means(list("abcabc"), Y), means(LABELS * 2, Y[::-1]), means(LABELS * 2, Y, 5.0)
    for other in others:
        with pytest.raises(pj.ModelError, match="not the model"):
            pj.load(path, other)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Posterior", "Fit", "Bootstrap"])
def test_a_new_result_has_the_same_summary_when_loaded(name, tmp_path):
    result = RESULTS[name][0]()
    result.save(tmp_path / "result")
    assert pj.load(tmp_path / "result", MODEL).summary().equals(result.summary())


def test_files_with_later_fields_keep_them():
    old, new = (pj.load(HERE / f"{name}.probjax") for name in ("Loo", "Loo_with_observations"))
    with pytest.warns(pj.InferenceWarning, match="pareto_k"):
        assert pj.compare({"old": old, "new": new}).elpd_diff.min() > -0.5
    require_same(new._observations, observations_of(analyse(MODEL)), ["a", "b"], ordered=True)
    post = pj.load(HERE / "Posterior_with_dimensions.probjax")
    assert post.to_arviz().posterior["mu"].dims[-1] == "g"
    assert pj.load(HERE / "CrossValidation_with_weights.probjax").weights.tolist() == [3, 7, 11]
    assert not pj.load(HERE / "Calibration_with_runs.probjax").converged.any()


def test_a_file_of_left_out_groups_keeps_them():
    groups, rows = (pj.load(HERE / f"{name}.probjax") for name in ("Loo_by_group", "Loo"))
    assert list(groups.to_frame().index) == LABELS
    assert groups.integrated == ("mu",)
    # The groups share no parameter, so each is predicted by the prior alone.
    exact = stats.multivariate_normal(cov=np.eye(2) + 100).logpdf(Y.reshape(2, 3).T)
    np.testing.assert_allclose(groups.pointwise, exact)
    with pytest.raises(pj.DataError, match="same groups"):
        pj.compare({"groups": groups, "rows": rows})


def test_a_fit_is_tested_by_what_its_file_says_it_fitted():
    old, new = (pj.load(HERE / f"{name}.probjax") for name in ("Fit", "Fit_with_likelihood"))

    @pj.model
    def level(m, y):
        m.observe("y", pj.Normal(m.param("mu"), 1), y)

    smaller = pj.fit_mle(level(Y))
    between_groups = 2 * np.sum((Y.reshape(2, 3).mean(axis=0) - Y.mean()) ** 2)
    assert pj.likelihood_ratio_test(smaller, new).statistic == pytest.approx(between_groups)
    with pytest.raises(pj.DataError, match="same values"):
        pj.likelihood_ratio_test(pj.fit_mle(level(2 * Y)), new)
    with pytest.warns(pj.InferenceWarning, match="on trust"):
        assert pj.likelihood_ratio_test(smaller, old).statistic == pytest.approx(between_groups)


def test_other_files_are_refused(tmp_path):
    (tmp_path / "cut").write_bytes((HERE / "Fit.probjax").read_bytes()[:300])
    storage.write(tmp_path / "new", "oracle", {})
    for path, message in [("cut", "cut short"), ("new", "Upgrade"), (__file__, "not a file that")]:
        with pytest.raises(ValueError, match=message):
            pj.load(tmp_path / path)


if __name__ == "__main__":
    figures = recorded()
    for name, (make, read) in RESULTS.items():
        if not (HERE / f"{name}.probjax").exists():
            result = make()
            figures[name] = np.ravel(read(result)).astype(float).tolist()
            result.save(HERE / f"{name}.probjax")
    lines = (f'"{name}": {json.dumps(values)}' for name, values in figures.items())
    (HERE / "figures.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
