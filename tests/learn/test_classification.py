import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model, neighbors

import probjax as pj
from probjax import learn


def test_logistic_agrees_with_statsmodels(X, classes):
    fit = learn.logistic(X, classes == "cat")
    peer = sm.Logit(classes == "cat", sm.add_constant(X)).fit(disp=False)
    expected = np.column_stack([peer.params, peer.bse, peer.conf_int(), peer.tvalues, peer.pvalues])
    assert_allclose(fit.summary(), expected, rtol=1e-7)
    assert fit.log_likelihood == pytest.approx(peer.llf)
    assert_array_equal(fit.predict(X), peer.predict() > 0.5, strict=True)


@pytest.mark.slow
def test_softmax_agrees_with_statsmodels_and_with_its_model(X, classes):
    fit, peer = learn.logistic(X, classes), sm.MNLogit(classes, sm.add_constant(X)).fit(disp=False)
    assert_allclose(fit.params, peer.params.T.to_numpy().ravel(), rtol=1e-7)
    assert_allclose(fit.cov, peer.cov_params(), rtol=1e-6)
    assert_allclose(fit.probabilities(X), peer.predict())
    assert fit.params["b[eel]"] == fit.coefficients[1, 2]
    general = pj.fit_mle(fit.model)
    assert_allclose(general.params["beta"], fit.coefficients[:, 1:], rtol=1e-6)
    assert general.se["beta"][1, 1] == pytest.approx(fit.se["b[eel]"])


@pytest.mark.slow
@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("kind", ["ridge", "lasso"])
def test_penalties_agree_with_scikit_learn(X, classes, binary, kind):
    X, y = learn.standardize(X), classes == "dog" if binary else classes
    fit = learn.logistic(X, y, 3.0, kind=kind)
    settings = {"C": 1 / 3, "l1_ratio": 1} if kind == "lasso" else {"C": 1 / 6}
    peer = linear_model.LogisticRegression(solver="saga", tol=1e-11, max_iter=10**5, **settings)
    peer.fit(X, y)
    assert_allclose(fit.coefficients, np.squeeze(peer.coef_.T), rtol=1e-5)  # Zeros are exact.
    assert_allclose(fit.probabilities(X), peer.predict_proba(X), rtol=1e-6)
    assert_array_equal(fit.predict(X), peer.predict(X))
    penalty = 3 * np.sum(np.abs(fit.coefficients) ** (1 if kind == "lasso" else 2))
    at = {"intercept": fit.intercept, "beta": fit.coefficients}
    terms, origin = fit.model.terms(at), fit.model.terms(at | {"beta": 0 * fit.coefficients})
    assert_allclose([terms["y"], origin["beta"] - terms["beta"]], [fit.log_likelihood, penalty])


def test_soft_labels(rng, X, classes):
    chance = rng.random(len(X))
    peer = sm.GLM(chance, sm.add_constant(X), sm.families.Binomial()).fit()
    assert_allclose(learn.logistic(X, chance).params, peer.params, rtol=1e-6)
    soft = learn.logistic(X, pd.get_dummies(classes))
    assert_array_equal(soft.predict(X), learn.logistic(X, classes).predict(X))
    with pytest.raises(pj.DataError, match="neither labels"):
        learn.logistic(X, 2 * chance)


@pytest.mark.parametrize("unit", [1e-8, 1.0, 1e8])
def test_complete_separation_is_reported(X, unit):
    with pytest.warns(pj.InferenceWarning, match="Separation.*'a'"):
        fit = learn.logistic(X * unit, X.a > 0)
    assert [problem.kind for problem in fit.problems] == ["runaway"]
    assert_array_equal(fit.predict(X * unit), X.a > 0)
    assert learn.logistic(X * unit, X.a > 0, 1.0).converged


@pytest.mark.parametrize("binary", [True, False])
def test_partial_separation_names_only_its_column(X, classes, binary):
    rare = (classes == "dog") & (np.arange(len(X)) < 20)
    with pytest.warns(pj.InferenceWarning, match="Separation"):
        fit = learn.logistic(X.assign(rare=rare), classes == "dog" if binary else classes)
    assert fit.problems[0].names == ("rare",)
    assert list(fit.se.isna()) == [name.startswith("rare") for name in fit.se.index]


def test_an_outlier_or_a_slight_overlap_is_not_separation(X, classes):
    x, y = X.a.to_numpy(), classes == "cat"
    clean = learn.logistic(x, y)
    far = learn.logistic([*x, 1e7 * np.sign(clean.coefficients[0])], [*y, True])
    assert_allclose(far.params, clean.params, rtol=1e-5)
    assert learn.logistic([-2, -1, 1e-3, -1e-3, 1, 2], [0, 0, 0, 1, 1, 1]).converged


def test_collinear_constant_and_wide_designs(rng, X, classes):
    with pytest.warns(pj.InferenceWarning, match="'a', 'twice', 'flat' are constant or collinear"):
        fit = learn.logistic(wider := X.assign(twice=2 * X.a, flat=3), classes)
    assert_allclose(fit.probabilities(wider), learn.logistic(X, classes).probabilities(X))
    for kind in ("ridge", "lasso"):
        assert not learn.logistic(wider, classes, 1.0, kind=kind).coefficients[-1].any()
    with pytest.raises(pj.DataError, match="more coefficients"):
        learn.logistic(rng.normal(size=(120, 150)), classes)
    with pytest.raises(pj.DataError, match="two classes"):
        learn.logistic(X, ["cat"] * len(X))


def test_many_coefficients(rng, classes):
    wide = rng.normal(size=(120, 700))
    peer = linear_model.LogisticRegression(C=0.5, tol=1e-10, max_iter=1000).fit(wide, classes)
    assert_allclose(learn.logistic(wide, classes, 1.0).coefficients, peer.coef_.T, atol=1e-5)
    with pytest.raises(pj.DataError, match="only a ridge"):
        learn.logistic(wide, classes, 1.0, kind="lasso")


@pytest.mark.parametrize("columns", [3, 20])
@pytest.mark.parametrize("p", [1, 2, 3, np.inf])
def test_neighbors_agree_with_scikit_learn(rng, columns, p):
    X, new = rng.normal(size=(500, columns)), rng.normal(size=(40, columns))
    y, classes = rng.normal(size=500), rng.choice(["a", "b", "c"], 500)
    peer = neighbors.KNeighborsClassifier(4, p=p, algorithm="ball_tree").fit(X, classes)
    fit = learn.nearest_neighbors(X + 1e6, classes, 4, p=p)
    assert_array_equal(fit.neighbors(new + 1e6), peer.kneighbors(new)[1])
    assert_allclose(fit.probabilities(new + 1e6), peer.predict_proba(new))
    assert_array_equal(fit.predict(new + 1e6), peer.predict(new))
    expected = y[peer.kneighbors(new)[1]].mean(axis=1)
    assert_allclose(learn.nearest_neighbors(X, y, 4, p=p).predict(new), expected)


def test_neighbors_ask_about_ambiguous_responses(X):
    counts = np.arange(len(X))
    with pytest.raises(pj.DataError, match="classes or amounts"):
        learn.nearest_neighbors(X, counts, 1)
    assert_allclose(learn.nearest_neighbors(X, counts, 1, task="regression").predict(X), counts)
    assert learn.nearest_neighbors(X, counts % 2 * 1.0, 1).classes == (0, 1)
    with pytest.raises(pj.DataError, match="only 120 rows"):
        learn.nearest_neighbors(X, counts % 2, 121)


@pytest.mark.parametrize("dtype", [int, float])
def test_neighbors_warn_before_voting_on_many_whole_numbers(dtype):
    x = np.arange(400)
    years = (x // 20).astype(dtype)
    with pytest.warns(pj.InferenceWarning, match="20 different whole numbers.*task="):
        assert len(learn.nearest_neighbors(x, years).classes) == 20
    assert len(learn.nearest_neighbors(x, pj.groups(years)).classes) == 20


def test_groups_serve_as_labels(X, classes):
    expected = learn.logistic(X, classes).probabilities(X)
    assert_array_equal(learn.logistic(X, pj.groups(classes)).probabilities(X), expected)
