"""What holds for every learner: the forms that data may take, immutability and saving."""

import dataclasses
from functools import partial

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import preprocessing

import probjax as pj
from probjax import learn

LEARNERS = {
    "least_squares": learn.least_squares,
    "ridge": partial(learn.ridge, standardize=True),
    "lasso": learn.lasso,
    "bayesian_regression": learn.bayesian_regression,
    "lasso_path": partial(learn.lasso_path, penalties=[1, 9]),
    "ridge_cv": partial(learn.ridge_cv, folds=2),
    "best_subset": partial(learn.best_subset, folds=2),
    "logistic": lambda X, y: learn.logistic(X, np.asarray(y) > -2),
    "nearest_neighbors": learn.nearest_neighbors,
    "additive_model": partial(learn.additive_model, penalty=1.0, knots=4),
    "local_regression": partial(learn.local_regression, k=30),
    "local_logistic": lambda X, y: learn.local_logistic(X, np.asarray(y) > -2, k=30, penalty=1),
    "kmeans": lambda X, y: learn.kmeans(X, 2, starts=1),
    "gaussian_mixture": lambda X, y: learn.gaussian_mixture(X, 2, tolerance=1e-3),
    "pca": lambda X, y: learn.pca(X, 2),
    "histogram": lambda X, y: learn.histogram(X, 2),
    "kernel_density": lambda X, y: learn.kernel_density(X),
}
every_learner = pytest.mark.parametrize("learner", LEARNERS.values(), ids=LEARNERS)


@pytest.mark.slow
@every_learner
def test_every_form_of_data_gives_the_same_fit(learner, X, y):
    X, y = (8 * X).round(), y.astype("float32")
    fit = learner(X, y)
    expected, polars = fit.predict(X[:5]), pl.DataFrame(X.to_dict("list"))
    forms = [
        (X.to_numpy("int16"), y.to_numpy()),
        (X.to_numpy().tolist(), y.tolist()),
        (X.astype("Int64"), y.astype("Float32").to_frame()),
        (polars, pl.Series(y.to_numpy())),
        (X.to_dict("list"), jnp.asarray(y.to_numpy())),
    ]
    for form in forms:
        assert_allclose(learner(*form).predict(X[:5]), expected, rtol=1e-9)
    assert_allclose(fit.predict(X[:5][["d", "c", "b", "a"]].assign(note="x")), expected)
    assert_allclose(fit.predict(polars[:5]), expected)
    for row in (X.to_numpy()[0], X.iloc[0][::-1]):
        assert_allclose(fit.predict(row), expected[:1])


@every_learner
def test_results_are_private_immutable_and_saved(learner, X, y, tmp_path):
    rows, responses = X.to_numpy().copy(), y.to_numpy().copy()
    fit = learner(rows, responses)
    expected = fit.predict(X[:5])
    assert_array_equal(rows, X)
    rows[:], responses[:] = 0, 0
    fit.save(tmp_path / "fit")
    loaded = pj.load(tmp_path / "fit")
    assert_allclose(loaded.predict(X[:5]), expected, rtol=1e-12)
    assert repr(loaded) == repr(fit)
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit._inputs = None
    assert not any(x.flags.writeable for x in vars(loaded).values() if isinstance(x, np.ndarray))


def test_faults_in_data_are_named(X, y):
    faults = {
        r"column 'c'\) in row 7": (X.assign(c=X.c.mask(X.index == 7)), y),
        "'y' in row 0": (X, [np.inf, *y[1:]]),
        "'town' holds text.*one_hot": (X.assign(town="Ely"), y),
        "120 rows, but y has 119": (X, y[1:]),
        "y must be one column": (X, X),
        "needs rows and columns": (X[:0], y[:0]),
        "differ in length": ({"a": [1, 2], "b": [1]}, y),
    }
    for message, data in faults.items():
        with pytest.raises(pj.DataError, match=message):
            learn.ridge(*data)
    with pytest.raises(pj.DataError, match=r"no column 'a'. Did you mean 'A '"):
        learn.ridge(X, y).predict(X.rename(columns={"a": "A "}))
    with pytest.raises(pj.DataError, match="3 columns, but the fit was to 4"):
        learn.ridge(X, y).predict(np.ones((2, 3)))
    with pytest.raises(ValueError, match="penalty must be"):
        learn.lasso(X, y, -1)


def test_standardize_uses_the_training_rows(X):
    X = X.assign(flat=0.1)
    expected = preprocessing.StandardScaler().fit(X[:50]).transform(X[50:])
    found = learn.standardize(X[50:], like=X[:50])
    assert_allclose(found, expected, atol=1e-12)
    assert (list(found), found.index[0]) == (list(X), 50)
    assert_allclose(learn.standardize([1, 3]), [-1, 1])


def test_polynomial_features_agree_with_scikit_learn(X):
    peer = preprocessing.PolynomialFeatures(3, include_bias=False).fit(X)
    found = learn.polynomial_features(X, 3)
    assert_allclose(found, peer.transform(X))
    assert list(found) == list(peer.get_feature_names_out())
    assert list(learn.polynomial_features(X[["a", "b"]], interactions=False))[2:] == ["a^2", "b^2"]
    with pytest.raises(pj.DataError, match="too many"):
        learn.polynomial_features(X, 200)


def test_one_hot():
    train = pd.DataFrame({"size": [1.5, 2, 3], "color": ["red", "blue", "red"], "zone": [7, 8, 9]})
    coded = learn.one_hot(train, columns="zone", drop_first=True)
    assert list(coded) == ["size", "color[red]", "zone[8]", "zone[9]"]
    assert_array_equal(coded, pd.get_dummies(train, columns=["color", "zone"], drop_first=True))
    assert_array_equal(learn.one_hot(train[2:], like=train), [[3, 0, 1, 9]])
    assert_array_equal(learn.one_hot(train, columns=train.columns[1:], drop_first=True), coded)
    assert_array_equal(learn.one_hot([["a", "b"], ["c", "b"]]), [[1, 0, 1], [0, 1, 1]])
    assert_array_equal(learn.one_hot([5, 3, 5]), [[0, 1], [1, 0], [0, 1]])
    with pytest.raises(pj.DataError, match=r"new label 'Red'. Did you mean 'red'"):
        learn.one_hot(train.assign(color="Red"), like=train)


def test_correlations(X):
    pd.testing.assert_frame_equal(learn.correlation(X), X.corr())
    a, b = (sm.OLS(X[name], sm.add_constant(X[["c", "d"]])).fit().resid for name in "ab")
    assert learn.partial_correlation(X).a["b"] == pytest.approx(a.corr(b))
    for function in (learn.correlation, learn.partial_correlation):
        with pytest.raises(pj.DataError, match=r"constant.*'flat'"):
            function(X.assign(flat=0.1))
