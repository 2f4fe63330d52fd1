import inspect

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probjax as pj
from probjax import learn

plt.switch_backend("Agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def legend_of(ax):
    ax.figure.canvas.draw()  # Fails if a label is taken for broken mathematics.
    return [text.get_text().replace(r"\$", "$") for text in ax.get_legend().get_texts()]


def test_validation_curve(X, y):
    chosen = learn.ridge_cv(X, y, [100, 1, 10], folds=3)
    ax = pj.plot.validation_curve(chosen)
    assert_allclose(ax.lines[0].get_xydata().T, [[1, 10, 100], chosen.scores[[1, 2, 0]]])
    assert (ax.get_xscale(), ax.lines[1].get_xdata()[0]) == ("log", chosen.best)
    ax = pj.plot.validation_curve(learn.best_subset(X, y, folds=2))
    assert_allclose(ax.lines[0].get_xdata(), [1, 2, 3, 4])


def test_coefficient_path_keeps_names_as_text(X, y):
    names = ["$a^$", "_b", "<c>", "d"]
    path = learn.lasso_path(X.set_axis(names, axis=1), y)
    ax = pj.plot.coefficient_path(path)
    drawn = dict(zip(legend_of(ax), ax.lines, strict=True))
    assert_allclose([drawn[name].get_ydata()[::-1] for name in names], path.coefficients.T)


@pytest.mark.slow
def test_decision_regions_match_the_points_colours(blobs):
    X = pd.DataFrame(blobs, columns=["east", "north"])
    y = np.where(X.north > 3, "_up", "$down^$")
    ax = pj.plot.decision_regions(learn.logistic(X, y, 0.1), X[["north", "east"]], y)
    assert (legend_of(ax), ax.get_xlabel()) == (["$down^$", "_up"], "east")
    image = ax.images[0].get_array()
    assert_allclose(image[[0, -1], 75], [dots.get_facecolor()[0] for dots in ax.collections])
    network = pj.nn.train(pj.nn.Dense(2, 2), X, y, epochs=1)
    assert pj.plot.decision_regions(network, X[["north", "east"]], y).get_xlabel() == "east"
    with pytest.raises(pj.DataError, match="2 columns"):
        pj.plot.decision_regions(learn.logistic(X.east, y), X.east, y)


def test_clusters_and_densities(blobs):
    fit = learn.gaussian_mixture(blobs, 3)
    assert_allclose(pj.plot.clusters(fit, blobs).collections[-1].get_offsets(), fit.means)
    contours = pj.plot.density(fit, blobs).collections[-1]
    heights = np.exp(fit.log_density(contours.get_paths()[2].vertices))
    assert_allclose(heights, contours.levels[2], rtol=0.02)
    x, height = pj.plot.density(learn.kernel_density(blobs[:, 0]), blobs[:, 0]).lines[0].get_data()
    assert np.trapezoid(height, x) == pytest.approx(1, abs=0.005)


def test_component_images(rng):
    fit = learn.pca(rng.normal(size=(20, 6)), 5)
    axes = pj.plot.component_images(fit, (2, 3))
    assert_allclose(axes[1, 0].images[0].get_array().ravel(), fit.components[4])


@pytest.mark.slow
@pytest.mark.parametrize("start", [{"u": 1.0, "v": 2.0}, {"u": 1.0}])
def test_optimizer_path(start):
    def bowl(x):
        return x["u"] ** 2 + 3 * x.get("v", 0) ** 2

    found = pj.optimize(bowl, start, optimizer=pj.optimize.constant(0.1), steps=3)
    x, y = pj.plot.optimizer_path(found, bowl).lines[-1].get_data()
    assert_allclose(x, 0.8 ** np.arange(4))
    assert_allclose(y, 2 * 0.4 ** np.arange(4) if "v" in start else x**2)


@pytest.mark.slow
def test_a_mixture_of_counts_is_drawn_at_the_whole_numbers():
    counts = [0, 1, 1, 2, 28, 30, 32, 30]
    x, heights = (
        pj.plot.density(learn.mixture(counts, pj.Poisson, {"rate": [2, 20]}), counts)
        .lines[0]
        .get_data()
    )
    assert set(range(33)) <= set(x)
    assert_allclose(heights, (stats.poisson.pmf(x, 1) + stats.poisson.pmf(x, 30)) / 2, atol=1e-5)


@pytest.mark.parametrize("name", sorted(set(pj.plot.__all__) - {"contrast"}))
def test_a_plot_refuses_a_result_of_the_wrong_kind(name):
    plot = getattr(pj.plot, name)
    required = [p for p in inspect.signature(plot).parameters.values() if p.default is p.empty]
    others = ["x" for p in required[1:] if p.kind is p.POSITIONAL_OR_KEYWORD]
    with pytest.raises(TypeError, match=r"not (a )?ndarray"):
        plot(np.zeros(3), *others)
    assert not plt.get_fignums()
