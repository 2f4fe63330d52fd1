from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from scipy import stats
from sklearn import linear_model, metrics, model_selection

import probjax as pj

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 2))
Y = X @ [1.0, -2.0] + RNG.normal(size=40)


@pytest.mark.parametrize(
    ("score", "metric"), [("mse", metrics.mean_squared_error), ("r_squared", metrics.r2_score)]
)
def test_scores_agree_with_scikit_learn(score, metric):
    found = pj.cross_validate(pj.learn.least_squares, X, Y, score=score, folds=4)
    folds, scoring = model_selection.PredefinedSplit(found.folds), metrics.make_scorer(metric)
    peer = linear_model.LinearRegression()
    expected = model_selection.cross_val_score(peer, X, Y, cv=folds, scoring=scoring)
    np.testing.assert_allclose(found.scores, expected)
    assert found.se == pytest.approx(stats.sem(expected))


def test_scores_of_classes():
    labels = np.where(Y > 0, "up", "down")
    fit = pj.learn.logistic(X, labels, penalty=1.0)
    expected = metrics.log_loss(labels, fit.probabilities(X))
    assert pj.scores.cross_entropy(fit, X, labels) == pytest.approx(expected)
    assert pj.scores.accuracy(fit, X, labels) == metrics.accuracy_score(labels, fit.predict(X))


def test_a_model_is_scored_on_a_table():
    @pj.model
    def mean(m, y):
        m.observe("y", pj.Normal(m.param("mu"), 1), y)

    def learner(table):
        return pj.fit_mle(mean.from_table(table))

    def both(fit, table):
        return pj.scores.mse(fit, table), pj.scores.log_density(fit, table)

    found = pj.cross_validate(
        learner, pl.DataFrame({"y": Y[:4]}), score=both, folds="leave_one_out"
    )
    errors = (Y[:4] - Y[:4].mean()) * 4 / 3
    np.testing.assert_allclose(found.scores.T, [errors**2, stats.norm.logpdf(errors)], rtol=1e-6)


def test_folds_share_out_classes_and_keep_groups_whole():
    def folds(y, **options):
        return pj.cross_validate(lambda *_: 0, X, y, score=lambda *_: 0, folds=4, **options).folds

    labels, family = np.repeat(["a", "b"], [8, 32]), np.arange(40) // 5
    assert (pd.crosstab(folds(labels), labels) == [2, 8]).all(axis=None)
    assert (pd.Series(folds(Y, by=family)).groupby(family).nunique() == 1).all()
    with pytest.raises(pj.DataError, match="4 groups"):
        folds(Y, by=labels)
    with pytest.raises(pj.DataError, match="number of rows"):
        folds(Y[1:])


def test_classes_stored_as_floats_are_stratified():
    y = np.repeat([0.0, 1.0], [8, 32])
    run = pj.cross_validate(pj.learn.nearest_neighbors, X, y, score="accuracy", folds=4)
    assert (pd.crosstab(run.folds, y) == [2, 8]).all(axis=None)


def test_split():
    table = pd.DataFrame({"kind": np.repeat(["a", "b"], [10, 30])}, index=np.arange(40)[::-1])
    parts = pj.split(table, test=0.2, validation=0.3, stratify="kind")
    assert [part.kind.value_counts().tolist() for part in parts] == [[15, 5], [9, 3], [6, 2]]
    assert sorted(pd.concat(parts).index) == list(range(40))


def test_scores_use_a_learners_distribution():
    fit, high = pj.learn.least_squares(X, Y), 1.0 * (Y > 0)
    expected = stats.norm.logpdf(Y, fit.predict(X), fit.sigma).mean()
    assert pj.scores.log_density(fit, X, Y) == pytest.approx(expected)
    chosen = pj.learn.tune(pj.learn.logistic, X, high, penalty=[1, 2], folds=2)
    chances = chosen.fit.probabilities(X)[:, 1]
    assert pj.scores.mse(chosen, X, high) == pytest.approx(metrics.brier_score_loss(high, chances))
    loss = pj.scores.cross_entropy(chosen, X, high)
    assert loss == pytest.approx(metrics.log_loss(high, chances))


@pytest.mark.slow
def test_a_network_is_scored_under_any_likelihood():
    labels = np.where(Y > 0, "up", "down")
    for likelihood in ("bernoulli", lambda out: pj.Bernoulli(logits=out[:, 0])):
        trained = pj.nn.train(pj.nn.mlp(2, [], 1), X, labels, likelihood=likelihood, epochs=1)
        logits = trained.network(X)[:, 0]
        assert pj.scores.accuracy(trained, X, labels) == np.mean((logits > 0) == (Y > 0))
        assert trained.predict(X[0]).logits == pytest.approx(logits[:1], rel=1e-5)


def test_a_network_is_scored_by_its_labels_and_not_their_codes():
    grades = pd.Series(np.where(Y > 0, 5, 2)).astype(pd.CategoricalDtype([5, 2]))
    trained = pj.nn.train(pj.nn.mlp(2, [], 1), X, grades, likelihood="bernoulli", epochs=1)
    twos = np.ravel(trained.predict(X).p)
    squares = metrics.mean_squared_error(grades.astype(int), 5 - 3 * twos)
    assert pj.scores.mse(trained, X, grades.astype(int)) == pytest.approx(squares, rel=1e-5)
    loss = pj.scores.cross_entropy(trained, X, grades.to_frame())
    assert loss == pytest.approx(metrics.log_loss(grades == 2, twos), rel=1e-5)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: pj.split(X, 0.2), "by keyword"),
        (lambda: pj.split(X, test="a"), "shares of the rows"),
        (lambda: pj.split(X, seed=-1), "seed must be"),
        (lambda: pj.cross_validate(pj.formula("y ~ 1", {"y": Y}), X, score="mse"), "a function"),
        (lambda: pj.cross_validate(print, X, Y, score=None), "no score None"),
        (lambda: pj.cross_validate(print, X, score="mse", stratify=True), "needs y"),
        (lambda: pj.scores.mse(Y, Y), "takes a fitted result"),
    ],
)
def test_an_argument_in_the_wrong_place_is_named(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()


@pytest.mark.slow
def test_a_formulas_text_classes_have_no_squared_error_and_an_unused_y_is_reported():
    table = {"y": np.where(Y > 0, "up", "down")}
    fit = pj.fit_mle(pj.formula("y ~ 1", table, family="categorical"))
    with pytest.raises(TypeError, match="no mean"):
        pj.scores.mse(fit, table)
    commonest = max(np.mean(Y > 0), np.mean(Y <= 0))
    assert pj.scores.accuracy(fit, table, table["y"]) == commonest
    with pytest.warns(pj.InferenceWarning, match="y is ignored"):
        assert pj.scores.accuracy(fit, table, np.full(40, "up")) == commonest


def test_scores_that_would_mean_nothing_are_refused():
    with pytest.raises(TypeError, match="amounts"):
        pj.scores.accuracy(pj.learn.least_squares(X, Y), X, Y)
    with pytest.raises(pj.DataError, match="form that the learner"):
        pj.scores.accuracy(pj.learn.logistic(X, Y > 0, 1.0), X, np.where(Y > 0, "1", "0"))


@pj.model
def counted(m, w, kept, y=None):
    m.observe("y", pj.Normal(m.param("mu"), 1), y, weights=w, where=kept)


def fit_counted(rows):
    return pj.fit_mle(counted.from_table(rows))


@pytest.mark.slow
@pytest.mark.parametrize("folds", ["leave_one_out", [0, 0, 1, 1, 2, 2]])
def test_rows_count_by_their_weights_across_folds(folds):
    y, kept = Y[:6], np.arange(6) != 2
    table = {"y": np.where(kept, y, np.nan), "w": np.array([40, 3, 9, 30, 0, 1]), "kept": kept}
    w, fold = table["w"] * kept, np.arange(6) if folds == "leave_one_out" else np.array(folds)
    errors = y - [np.average(y, weights=w * (fold != k)) for k in fold]
    for score, each in (("mse", errors**2), ("log_density", stats.norm.logpdf(errors))):
        found = pj.cross_validate(fit_counted, table, score=score, folds=folds)
        peer = sm.WLS(each[w > 0], np.ones(4), w[w > 0])
        peer = peer.fit(cov_type="cluster", cov_kwds={"groups": fold[w > 0]})
        np.testing.assert_allclose([found.mean, found.se], [*peer.params, *peer.bse], rtol=1e-6)
        np.testing.assert_array_equal(found.weights, np.bincount(fold, w))


def test_equal_weights_change_nothing_and_unreadable_ones_are_reported():
    table, folds = {"y": Y[:6], "w": np.full(6, 2), "kept": np.ones(6, bool)}, [0, 0, 0, 0, 1, 1]
    found = pj.cross_validate(fit_counted, table, score="mse", folds=folds)
    assert found.mean == pytest.approx(found.scores.mean())

    def renaming(rows):
        return fit_counted({"y": rows["y"], "w": rows["count"], "kept": rows["kept"]})

    table["count"] = table.pop("w")
    with pytest.warns(pj.InferenceWarning, match="unweighted"):
        pj.cross_validate(renaming, table, score=lambda *_: 0.0, folds=folds)


def test_masked_and_nullable_values_are_never_taken_as_numbers():
    fit, hidden = pj.learn.least_squares(X, Y), np.arange(40) == 3
    assert pj.scores.mse(fit, X, pd.array(Y, "Float64")) == pj.scores.mse(fit, X, Y)
    classifier = pj.learn.logistic(X, Y > 0, 1.0)
    for score, result, y in (("mse", fit, Y), ("accuracy", classifier, Y > 0)):
        with pytest.raises(pj.DataError, match="missing in row 3"):
            getattr(pj.scores, score)(result, X, np.ma.array(y, mask=hidden))
    with pytest.raises(pj.DataError, match="shape"):
        pj.scores.cross_entropy(classifier, X, Y[:5] > 0)
    draws = np.ma.array(X.reshape(2, 20, 2), mask=np.arange(80).reshape(2, 20, 2) == 0)
    np.testing.assert_array_equal(pj.ess(draws), [np.nan, pj.ess(draws.data[..., 1])])


def test_a_model_is_scored_on_a_labelled_row():
    fit = fit_counted({"y": Y[:3], "w": np.ones(3), "kept": np.ones(3, bool)})
    row = pd.Series({"kept": True, "y": 2.0, "w": 1.0})
    assert pj.scores.mse(fit, row) == pytest.approx((2 - Y[:3].mean()) ** 2)


def test_a_score_says_what_it_takes_a_users_attribute_for():
    rows, y = np.arange(4.0), np.array([0.5, 1, 2, 2])
    own = SimpleNamespace(predict=lambda rows: rows, sigma=2.0)
    assert pj.scores.mse(own, rows, y) == 1.25 / 4
    with pytest.warns(pj.InferenceWarning, match="sigma for the sd"):
        found = pj.scores.log_density(own, rows, y)
    assert found == pytest.approx(stats.norm.logpdf(y, rows, 2).mean())
    with pytest.warns(pj.InferenceWarning, match="ignores y"):
        pj.scores.log_density(SimpleNamespace(log_density=stats.norm.logpdf), rows, y)


def test_a_classifier_is_scored_on_categories_and_warns_of_their_codes():
    rows, y = np.arange(4.0), pd.Categorical([10, 20, 10, 20])
    fit = pj.learn.nearest_neighbors(rows, y, k=4)
    assert pj.scores.mse(fit, rows, y) == 25
    with pytest.warns(pj.InferenceWarning, match="among the fitted classes"):
        pj.scores.accuracy(fit, rows, y.codes)


def test_a_squared_error_sums_over_each_rows_discrete_unknown():
    @pj.model
    def shifted(m, y):
        z = m.param("z", pj.Bernoulli(0.25), shape=len(y))
        m.observe("y", pj.Normal(m.param("a", pj.real) + 4 * z, 1), y)

    y = np.array([-0.3, 0.1, 0.4, 4.2])
    fit = pj.fit_mle(shifted(y))
    assert pj.scores.mse(fit, {"y": y}) == pytest.approx(np.mean((y - fit.params["a"] - 1) ** 2))
