"""Figures from Burridge and Tosh, and from Tkachuk, that the learners must reproduce."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import probjax as pj
from probjax import learn

pytestmark = pytest.mark.slow


def assert_printed(found, printed):
    """Each number rounds to the digits that were printed."""
    for value, text in zip(np.ravel(found), printed.split(), strict=True):
        assert f"{value:.{len(text.partition('.')[2])}f}" == text


@pytest.fixture(scope="module")
def read(reference_data):
    return lambda name: pd.read_csv(reference_data / "textbook" / name)


@pytest.fixture(scope="module")
def bodyfat(read):
    table = read("bodyfat.csv")
    return table.drop(columns=["BodyFat", "Weight"]), table.BodyFat


@pytest.fixture(scope="module")
def held_out(bodyfat):
    order = np.random.RandomState(1).permutation(248)
    train, test = ([part.iloc[rows] for part in bodyfat] for rows in (order[100:], order[:100]))
    return train, test, np.repeat(np.arange(10), [15] * 8 + [14] * 2)


def test_queens_polynomials(read):
    queens = read("queens.csv")
    tuned = learn.tune(
        learn.polynomial, queens.x, queens.y, degree=[0, 3, 13, 15], folds="leave_one_out"
    )
    assert_printed(tuned.scores, "139.51 15.329 11.492 1229.98")
    assert tuned.best == 13


def test_treasure_mixtures(read):
    treasure, spherical = (
        read("treasure.csv"),
        partial(learn.gaussian_mixture, covariance="spherical"),
    )
    found = [spherical(treasure, k).log_likelihood for k in (1, 2, 3)]
    assert_printed(found, "-245.28 -203.17 -176.12")
    from_kmeans = partial(spherical, starts=1, tolerance=1e-5)
    tuned = learn.tune(
        from_kmeans, treasure.to_numpy(), k=[2, 3, 4], score="log_density", folds="leave_one_out"
    )
    assert tuned.best == 3
    assert tuned.scores[0] < tuned.scores[2] > tuned.scores[1] - tuned.se[1]


def test_bodyfat_on_abdomen(held_out):
    (X, y), test, folds = held_out
    fit = learn.least_squares(X[["Abdomen"]], y)
    scaled = learn.least_squares(X[["Abdomen"]], y, standardize=True)
    cv = pj.cross_validate(learn.least_squares, X[["Abdomen"]], y, score="mse", folds=folds)
    found = [*fit.coefficients, *scaled.coefficients, cv.mean**0.5, fit.r_squared]
    assert_printed([*found, pj.scores.mse(fit, *test) ** 0.5], "0.6359 6.1600 4.7916 0.6335 4.6669")


def test_bodyfat_on_all(held_out):
    (X, y), _, folds = held_out
    cv = pj.cross_validate(learn.least_squares, X, y, score="mse", folds=folds)
    assert_printed([cv.mean**0.5, learn.least_squares(X, y).r_squared], "4.8218 0.7022")


def test_bodyfat_forward_selection(held_out):
    (X, y), test, folds = held_out
    scaled = partial(learn.least_squares, standardize=True)
    chosen = learn.forward_selection(X, y, learner=scaled, folds=folds)
    assert chosen.best == ("Abdomen", "Height", "Wrist")
    assert_printed(chosen.fit.params, "18.5385 7.1221 -1.0955 -1.1704")
    assert_printed(pj.scores.mse(chosen, *test) ** 0.5, "4.1721")


def test_bodyfat_penalties(bodyfat):
    ridge = learn.ridge(*bodyfat, 10, standardize=True).params
    assert_printed(ridge[["Abdomen", "Wrist"]], "6.1034 -1.5445")
    lasso = learn.lasso(*bodyfat, 100, standardize=True).params.drop("intercept")
    assert list(lasso[lasso != 0].index) == ["Age", "Height", "Neck", "Abdomen", "Wrist"]
    assert_printed(lasso[lasso != 0], "0.4809 -0.7963 -0.1759 7.1742 -1.0410")
    path = learn.lasso_path(*bodyfat, standardize=True)
    assert_printed(path.penalties[0], "3256.21")
    assert [row.any() for row in path.coefficients[:2]] == [False, True]


def test_bodyfat_posterior_and_partial_correlation(bodyfat):
    posterior = learn.bayesian_regression(*bodyfat, standardize=True)
    assert_printed(posterior.summary().sd["Abdomen"], "0.9161")
    assert_printed(learn.partial_correlation(bodyfat[0]).Height["BMI"], "-0.837")


def test_diabetes(read):
    table = read("diabetes.csv")
    names = ["FastingBloodSugar", "HbA1c", "Hypertension"]
    alone = [learn.logistic(table[name], table.Diagnosis) for name in names]
    assert_printed([fit.coefficients for fit in alone], "0.028800 0.581874 0.729651")
    assert_printed([fit.se.iloc[1] for fit in alone], "0.00159 0.0334 0.1293")
    names = [*names[:2], "CholesterolTriglycerides", "Hypertension", "SocioeconomicStatus"]
    fit = learn.logistic(table[names], table.Diagnosis, 0.7, standardize=True)
    assert_printed(fit.coefficients, "1.584 1.494 0.103 0.588 0.102")


@pytest.mark.parametrize(
    ("learner", "printed"),
    [
        (partial(learn.logistic, penalty=0.1), "90.8"),
        (partial(learn.nearest_neighbors, k=4), "89.2"),
    ],
)
def test_vowels(read, learner, printed):
    table = read("vowels.csv").query("Target not in ['frogs', 'logs']")
    X = learn.one_hot(table[["Backness", "Height", "duration", "Dialect"]])
    assert X.shape == (2371, 9)
    # The figures are of one shuffle into folds, so they vary as other shuffles do.
    scaled = partial(learner, standardize=True)
    runs = [
        100 * pj.cross_validate(scaled, X, table.Target, score="accuracy", folds=5, seed=seed).mean
        for seed in range(6)
    ]
    assert abs(np.mean(runs) - float(printed)) < 3 * np.std(runs, ddof=1) + 0.05


def test_sixes_and_nines(read):
    table = read("sixes_and_nines.csv.gz").to_numpy()
    X, y = table[:, 1:] / 255, table[:, 0]
    fit = learn.pca(X, 0.9)
    assert len(fit.components) == 70
    assert_printed(fit.variances[:2], "7.26122 4.47435")
    for count, percent in [(1, 94.0), (2, 97.5)]:
        scores = fit.encode(X)[:, :count]
        accuracy = pj.scores.accuracy(learn.logistic(scores, y), scores, y)
        assert 100 * accuracy == pytest.approx(percent, abs=0.5)


def test_small_clusters_and_components():
    table = learn.elbow([(1, 4), (1, 3), (0, 4), (5, 1), (6, 2), (4, 0)], 2)
    assert table.inertia[2] == pytest.approx(16 / 3)
    assert_printed(table.gap[2], "1.420847")
    assert learn.pca([(1, 1), (4, 3), (3, 4)]).variances == pytest.approx([25 / 9, 1 / 3])
