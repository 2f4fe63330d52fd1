import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from sklearn import cluster, decomposition, mixture, neighbors

import probjax as pj
from probjax import learn


def test_kmeans_agrees_with_scikit_learn(blobs):
    fit, peer = learn.kmeans(blobs + 1e8, 3), cluster.KMeans(3, n_init=10, tol=0, random_state=0)
    assert fit.inertia == pytest.approx(peer.fit(blobs).inertia_)
    assert_array_equal(fit.predict(blobs + 1e8), fit.labels)
    assert learn.elbow(blobs, 5).gap.idxmax() == 3


@pytest.mark.parametrize("standardize", [False, True])
def test_kmeans_ends_at_a_fixed_point_of_lloyds_algorithm(rng, standardize):
    X = rng.random((3000, 3)) * [1, 2, 3]
    fit = learn.kmeans(X, 12, starts=2, standardize=standardize)
    squares = np.sum(((X[:, None] - fit.centers) / (X.std(axis=0) if standardize else 1)) ** 2, 2)
    assert_array_equal(fit.labels, squares.argmin(axis=1))
    assert_allclose(fit.centers, [X[fit.labels == j].mean(axis=0) for j in range(12)])
    assert fit.inertia == pytest.approx(squares.min(axis=1).sum())


@pytest.mark.parametrize("learner", [learn.kmeans, learn.gaussian_mixture])
def test_more_clusters_than_points(blobs, learner):
    with pytest.raises(pj.DataError, match="only 3 rows"):
        learner(blobs[:3], 4)
    with pytest.raises(pj.DataError, match="only 3 distinct rows"):
        learner(np.tile(blobs[:3], (7, 1)), 4)
    assert learn.kmeans(np.tile(blobs[:3], (7, 1)), 3).inertia < 1e-20


@pytest.mark.slow
@pytest.mark.parametrize("form", ["spherical", "diagonal", "full"])
def test_gaussian_mixture_agrees_with_scikit_learn(blobs, form):
    fit = learn.gaussian_mixture(blobs, 3, covariance=form, tolerance=1e-14)
    settings = {"covariance_type": form.replace("onal", ""), "reg_covar": 0, "tol": 1e-14}
    peer = mixture.GaussianMixture(3, means_init=fit.means.round(), **settings).fit(blobs)
    assert_allclose(fit.log_density(blobs), peer.score_samples(blobs), rtol=1e-6)
    assert_allclose(fit.probabilities(blobs), peer.predict_proba(blobs), atol=1e-6)
    assert fit.bic == pytest.approx(peer.bic(blobs))
    assert np.diff(fit.history).min() > -1e-10
    model = fit.model
    assert model.terms(model.data["start"])["X"] == pytest.approx(fit.log_likelihood)


@pytest.mark.slow
def test_errors_of_well_separated_components(rng):
    fit = learn.gaussian_mixture(np.r_[rng.normal(0, 1, 100), rng.normal(50, 2, 300)], 2)
    sd, rows = np.sqrt(fit.covariances[:, 0]), 400 * fit.weights[:, None]
    assert_allclose(fit.se["means"], sd / np.sqrt(rows), rtol=1e-6)
    assert_allclose(fit.se["weights"], np.sqrt(0.25 * 0.75 / 400), rtol=1e-6)


def test_the_floor_is_reported_and_follows_the_units(blobs):
    with pytest.warns(pj.InferenceWarning, match="collapsed"):
        fit = learn.gaussian_mixture([*blobs, *[[40, 40]] * 3], 4, starts=1)
    assert not fit.converged
    assert np.isfinite(fit.log_likelihood)
    with pytest.warns(pj.InferenceWarning, match="'x2' is constant"):
        learn.gaussian_mixture(np.column_stack([blobs, np.ones(300)]), 2)
    scaled = learn.gaussian_mixture(blobs * [1e-9, 1e9], 3)
    assert scaled.log_likelihood == pytest.approx(learn.gaussian_mixture(blobs, 3).log_likelihood)


@pytest.mark.slow
def test_a_mixture_of_any_family_reaches_the_maximum_likelihood(rng, tmp_path):
    y = rng.poisson(rng.choice([2, 9], 300, p=[0.3, 0.7]))
    fit = learn.mixture(y, pj.Poisson, {"rate": [1, 5]})

    def joint(x):
        return stats.poisson.pmf(y[:, None], x[1:]) * [x[0], 1 - x[0]]

    peer = optimize.minimize(
        lambda x: -np.log(joint(x).sum(axis=1)).sum(), [0.3, 2, 9], method="Nelder-Mead", tol=1e-9
    )
    assert_allclose([fit.weights[0], *fit.params["rate"]], peer.x, rtol=1e-5)
    assert np.diff(fit.history).min() > 0
    assert fit.history[-1] == pytest.approx(-peer.fun, abs=0.01)
    fit.save(tmp_path / "fit")
    expected = joint(peer.x) / joint(peer.x).sum(axis=1, keepdims=True)
    assert_allclose(pj.load(tmp_path / "fit").probabilities(y), expected, atol=1e-5)
    with pytest.raises(pj.DataError, match="row 0"):
        learn.mixture([-1, *y[1:]], pj.Poisson, {"rate": [1, 5]})


@pytest.mark.parametrize("rows", [120, 3])
def test_pca_agrees_with_scikit_learn(X, rows):
    X = X[:rows].assign(flat=0.1, copy=X.a[:rows])
    fit, peer = learn.pca(X + 1e5, 2), decomposition.PCA(2, svd_solver="full").fit(X)
    assert_allclose(fit.variances, peer.explained_variance_ * (rows - 1) / rows)
    assert_allclose(fit.shares, peer.explained_variance_ratio_)
    assert_allclose(fit.encode(X + 1e5), peer.transform(X), atol=1e-8)
    whole = learn.pca(X, standardize=True)
    assert_allclose(whole.decode(whole.encode(X)), X)
    with pytest.raises(pj.DataError, match="k is 7"):
        learn.pca(X, 7)


def test_kernel_density_agrees_with_scipy_and_scikit_learn(blobs):
    for X in (blobs, blobs[:, 0]):
        expected = stats.gaussian_kde(X.T).logpdf(3 * X.T)
        assert_allclose(learn.kernel_density(X).log_density(3 * X), expected)
    expected = neighbors.KernelDensity(bandwidth=0.4).fit(blobs).score_samples(blobs)
    assert_allclose(learn.kernel_density(blobs, 0.4).log_density(blobs), expected)
    with pytest.raises(pj.DataError, match="constant"):
        learn.kernel_density(np.ones(9))


def test_histogram(blobs):
    fit = learn.histogram([0, 0.5, 1, 3], [0, 1, 3])
    assert_allclose(fit.predict([-1, 0, 0.9, 1, 3, 3.1]), [0, 0.5, 0.5, 0.25, 0.25, 0])
    assert_allclose(learn.histogram(blobs, 6).heights, np.histogramdd(blobs, 6, density=True)[0])
    with pytest.raises(pj.DataError, match="bins"):
        learn.histogram(np.tile(blobs, 5))


def test_one_wild_row_does_not_blur_the_others(blobs, rng):
    clean, fit = learn.kmeans(blobs, 3), learn.kmeans(np.vstack([blobs, [1e9, 1e9]]), 4)
    assert fit.inertia == pytest.approx(clean.inertia)
    assert (fit.predict(blobs) == fit.labels[:-1]).all()
    rows = np.vstack([rng.normal(size=(200, 20)), np.full(20, 1e12)])
    near = learn.nearest_neighbors(rows, np.arange(201.0), 1)
    assert (near.predict(rows[:200]) == np.arange(200)).all()


def test_many_distinct_floats_are_amounts_even_if_whole():
    x = np.arange(100.0)
    assert learn.nearest_neighbors(x, 3 * x, 2).predict([0.4]) == [1.5]


def test_a_share_of_one_keeps_all_the_variance(X):
    assert learn.pca(X, 1.0).shares.sum() == pytest.approx(1)
    assert len(learn.pca(X, 1).shares) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda y: learn.mixture(y, pj.Poisson, [1, 5]), "start must be a dict"),
        (lambda y: learn.mixture(y, "poisson", {"rate": [1, 5]}), "Did you mean 'Poisson'"),
        (lambda y: learn.mixture(y, pj.Poisson, {"rate": [1]}, supports={"r": pj.real}), "'r'"),
        (lambda y: learn.gaussian_mixture(y, 2, tolerance=np.nan), "tolerance must be"),
        (learn.elbow, "max_k is 10"),
    ],
)
def test_a_mistaken_argument_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call([0, 1, 5, 6])


@pytest.mark.slow
def test_a_mixture_takes_a_parameters_range_from_its_family():
    """This `p` is on a simplex. A mixture of these is just one, with the observed shares."""
    fit = learn.mixture([0, 0, 0, 1, 1, 2], pj.Categorical, {"p": [[0.2, 0.3, 0.5]]})
    np.testing.assert_allclose(fit.params["p"], [[1 / 2, 1 / 3, 1 / 6]], atol=1e-5)
