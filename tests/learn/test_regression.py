import itertools

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn import linear_model

import probjax as pj
from probjax import learn


@pytest.mark.parametrize("intercept", [True, False])
def test_least_squares_agrees_with_statsmodels(X, y, intercept):
    design = sm.add_constant(X) if intercept else X
    fit, peer = learn.least_squares(X, y, intercept=intercept), sm.OLS(y, design).fit()
    expected = np.column_stack([peer.params, peer.bse, peer.conf_int(), peer.tvalues, peer.pvalues])
    assert_allclose(fit.summary(), expected, rtol=1e-8)
    assert list(fit.summary().index) == ["intercept"] * intercept + list(X)
    assert_allclose(fit.cov, peer.cov_params(), rtol=1e-8)
    assert_allclose([fit.log_likelihood, fit.r_squared], [peer.llf, peer.rsquared])
    assert_allclose(fit.residuals, peer.resid)
    for noise in (True, False):
        limits = peer.get_prediction(design).conf_int(obs=noise, alpha=0.1)
        assert_allclose(np.transpose(fit.predict_interval(X, 0.9, noise=noise)), limits)


def test_redundant_columns_are_named_and_the_rest_keep_their_errors(X, y):
    with pytest.warns(pj.InferenceWarning, match="'a', 'b', 'sum', 'flat' are constant or coll"):
        fit = learn.least_squares(wider := X.assign(sum=X.a + X.b, flat=0.1), y)
    clean = learn.least_squares(X, y)
    assert not fit.converged
    assert_allclose(fit.predict(wider), clean.predict(X))
    assert_allclose(fit.se[["c", "d"]], clean.se[["c", "d"]])
    assert fit.se[["a", "b", "sum", "flat"]].isna().all()


def test_too_few_rows(X, y):
    with pytest.raises(pj.DataError, match=r"more coefficients \(5\) than rows \(4\)"):
        learn.least_squares(X[:4], y[:4])
    with pytest.warns(pj.InferenceWarning, match="exact"):
        assert learn.least_squares(X[:5], y[:5]).se.isna().all()


def test_large_offsets_and_tiny_units_are_not_collinearity(X, y):
    fit = learn.least_squares(X.assign(a=X.a + 1.7e9, c=X.c * 1e-30), y)
    expected = learn.least_squares(X, y).coefficients * [1, 1, 1e30, 1]
    assert_allclose(fit.coefficients, expected, rtol=1e-4)


@pytest.mark.parametrize("rows", [120, 3])
def test_ridge_agrees_with_scikit_learn(X, y, rows):
    X, y = X[:rows].assign(flat=2.0), y[:rows]
    path = learn.ridge_path(X, y, [30, 0.5])
    for i, penalty in enumerate(path.penalties):
        fit, peer = learn.ridge(X, y, penalty), linear_model.Ridge(penalty).fit(X, y)
        assert_allclose(fit.params, [peer.intercept_, *peer.coef_], atol=1e-9)
        assert_allclose(path.predict(X)[:, i], peer.predict(X))


def test_ridge_errors_are_those_of_its_linear_map(X, y):
    fit, design = learn.ridge(X, y, 50), sm.add_constant(X).to_numpy()
    gain = np.linalg.solve(design.T @ design + np.diag([0, 50, 50, 50, 50]), design.T)
    assert_allclose(fit.cov, fit.sigma**2 * gain @ gain.T)
    assert fit.df == pytest.approx(np.sum((np.eye(len(y)) - design @ gain) ** 2))


def test_lasso_agrees_with_scikit_learn(X, y):
    for penalty in (1, 60, 3000):
        peer = linear_model.LassoLars(penalty / 2 / len(y)).fit(X, y)
        fit = learn.lasso(X, y, penalty)
        assert_allclose(fit.params, [peer.intercept_, *peer.coef_], rtol=1e-7)  # Zeros are exact.
    assert list(fit.summary()) == ["estimate"]


@pytest.mark.parametrize("kind", ["wide", "copies", "indicators", "units", "powers"])
def test_lasso_path_is_optimal_on_awkward_designs(rng, kind):
    Z = rng.normal(size=(40, 6))
    X = {
        "wide": rng.normal(size=(40, 300)),
        "copies": np.column_stack([Z, Z, -Z[:, 0], Z.sum(axis=1), np.ones(40)]),
        "indicators": np.eye(8)[np.arange(40) % 8],
        "units": Z * 10.0 ** np.arange(-3, 3),
        "powers": rng.random((40, 1)) ** np.arange(1, 13),
    }[kind]
    y = X[:, :3] @ [1, -2, 3] + rng.normal(size=40)
    path = learn.lasso_path(X, y)
    # The slope of the RSS balances the penalty, or for a coefficient of 0 does not outweigh it.
    slopes, signs = 2 * (y[:, None] - path.predict(X)).T @ X, np.sign(path.coefficients)
    excess = np.abs(slopes - path.penalties[:, None] * signs) - path.penalties[:, None] * (
        signs == 0
    )
    assert np.all(excess < 1e-10 * np.linalg.norm(X, axis=0) * np.linalg.norm(y))
    cold = learn.lasso(X, y, path.penalties[-1])
    assert_allclose(cold.predict(X), path.predict(X)[:, -1], atol=1e-6)


def test_a_constant_response_has_no_slopes(X):
    for learner in (learn.least_squares, learn.ridge, learn.lasso, learn.lasso_path):
        assert_allclose(learner(X, np.full(len(X), 0.1)).coefficients, 0, atol=1e-15)


def test_cross_validated_penalties_agree_with_scikit_learn(X, y):
    folds, penalties = np.arange(120) // 30, np.geomspace(300, 0.3, 12)
    chosen = learn.lasso_cv(X, y, penalties, folds=folds)
    peer = linear_model.LassoCV(alphas=penalties / 180, cv=4, tol=1e-12, max_iter=10**5).fit(X, y)
    assert_allclose(chosen.scores, peer.mse_path_.mean(axis=1), rtol=1e-7)
    assert chosen.best == pytest.approx(180 * peer.alpha_) == chosen.fit.penalty
    chosen = learn.ridge_cv(X, y, penalties, folds="leave_one_out")
    peer = linear_model.RidgeCV(penalties).fit(X, y)
    assert chosen.scores.min() == pytest.approx(-peer.best_score_)
    assert_allclose(chosen.predict(X), peer.predict(X))


def test_tune_follows_the_direction_of_its_score(X, y):
    for score in ("mse", pj.scores.r_squared):
        assert learn.tune(learn.ridge, X, y, penalty=[1e6, 0.1], score=score).best == 0.1
    with pytest.raises(ValueError, match="maximize"):
        learn.tune(learn.ridge, X, y, penalty=[1], score=lambda *_: 0)
    with pytest.raises(ValueError, match="one list of values"):
        learn.tune(learn.ridge, X, y, penalty=1)


def test_forward_selection_agrees_with_scikit_learn(X, y):
    from sklearn.feature_selection import SequentialFeatureSelector

    chosen = learn.forward_selection(X, y, folds=np.arange(120) // 30)
    settings = {"n_features_to_select": 3, "scoring": "neg_mean_squared_error", "cv": 4}
    peer = SequentialFeatureSelector(linear_model.LinearRegression(), **settings).fit(X, y)
    assert sorted(chosen.values[2]) == list(peer.get_feature_names_out())
    expected = learn.least_squares(X[list(chosen.best)], y).predict(X)
    assert_allclose(chosen.predict(X.to_numpy()), expected)
    assert_allclose(chosen.predict(X[list(chosen.best)]), expected)


def test_best_subset_finds_the_least_rss_of_each_size(X, y):
    for subset in learn.best_subset(X, y, folds=3).values:
        rivals = itertools.combinations(X, len(subset))
        assert subset == min(rivals, key=lambda names: learn.least_squares(X[list(names)], y).rss)


@pytest.mark.parametrize("search", [learn.forward_selection, learn.best_subset])
def test_searches_pass_over_subsets_that_cannot_be_fitted(X, y, search):
    chosen = search(X.assign(copy=X.a, flat=1.0), y, folds=3)
    assert [len(subset) for subset in chosen.values] == [1, 2, 3, 4]
    assert max(map(len, search(X[:6], y[:6], folds=3).values)) == 2
    with pytest.raises(pj.DataError, match="constant"):
        search(np.ones(len(y)), y)


def test_too_many_subsets_are_refused(rng):
    with pytest.raises(pj.DataError, match="max_size"):
        learn.best_subset(rng.normal(size=(50, 30)), rng.normal(size=50))


@pytest.mark.slow
def test_exact_posterior_agrees_with_sampling_its_model(X, y):
    exact = learn.bayesian_regression(X[:15], y[:15], standardize=True)
    post, table = pj.sample(exact.model, progress=False), exact.summary()
    sampled = post.summary().loc[["intercept", *(f"beta[{name}]" for name in X)]]
    assert np.all(np.abs(sampled["mean"].to_numpy() - table["mean"]) < 4 * sampled.mcse.to_numpy())
    variance = post["sigma"] ** 2
    assert abs(variance.mean() - exact.posterior["variance"].mean) < 4 * pj.mcse(variance)
    draws = exact.sample(100_000)
    assert_allclose(draws["beta"].std(axis=0), table.sd[1:], rtol=0.012)  # Four standard errors.
    assert_allclose(np.mean(draws["sigma"] ** 2), exact.rss / (exact.df - 2), rtol=0.008)


@pytest.mark.slow
@pytest.mark.parametrize("learner", [learn.ridge, learn.lasso])
def test_a_penalty_is_its_models_prior(X, y, learner):
    fit = learner(X, y, 40.0)
    model, power = fit.model, 2 if learner is learn.ridge else 1

    def both(beta):
        loss = np.sum((y - 1 - X @ beta) ** 2) + 40 * np.sum(np.abs(beta) ** power)
        return model.log_density({"intercept": 1.0, "beta": beta, "sigma": 1.5}) + loss / 4.5

    assert both(fit.coefficients) == pytest.approx(both(np.ones(4)))


@pytest.mark.slow
def test_a_standardised_model_takes_raw_rows(X, y):
    for fit in (
        learn.ridge(X, y, 5.0, standardize=True),
        learn.logistic(X, y > y.median(), 5.0, standardize=True),
    ):
        means = pj.expected(pj.fit_map(fit.model), X[:3], draws=1)[0]
        if means.ndim == 1:
            assert_allclose(means, fit.predict(X[:3]), rtol=1e-5)
        else:
            assert_allclose(means, fit.probabilities(X[:3]), rtol=1e-5)
