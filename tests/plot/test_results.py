import io
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import probjax as pj

LABELS = [r"$\oops$", "<b>'x\"</b>", "Ωμέγα"]
X = np.linspace(-1, 1, 18)
Y = 2 * X + np.resize([0.0, 1.0, 3.0], 18) + np.random.default_rng(0).normal(0, 0.5, 18)


@pj.model
def lines(m, g, x, y):
    level = m.param("level", pj.Normal(0, 5), over=g)
    m.observe("y", pj.Normal(level[g.codes] + m.param("slope", pj.Normal(0, 5)) * x, 0.5), y)


MODEL = lines(LABELS * 6, X, Y)


@pytest.fixture(autouse=True)
def figures():
    plt.switch_backend("Agg")
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def post():
    return pj.sample(MODEL)


@pytest.fixture(scope="module")
def fit():
    return pj.fit_mle(MODEL)


def rendered(axes):
    file = io.StringIO()
    with plt.rc_context({"svg.fonttype": "none"}):
        np.ravel(axes)[0].figure.savefig(file, format="svg")
    return file.getvalue()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["trace", "ranks", "marginals", "pairs", "forest"])
def test_labels_stay_text(post, name):
    picture = rendered(getattr(pj.plot, name)(post, [f"level[{LABELS[0]}]", "slope"]))
    assert r"level[$\oops$]</text>" in picture


@pytest.mark.slow
def test_shrinkage_matches_estimates_by_label(post):
    ax = pj.plot.shrinkage(post, "level", pd.Series([7.0, 9.0, 8.0], LABELS[::-1]))
    assert ax.get_yticklabels()[0].get_text() == f"level[{LABELS[1]}]"
    assert ax.lines[0].get_xdata()[0] == pytest.approx(post["level"][..., 1].mean())
    assert list(ax.lines[1].get_xdata()) == [9, 8, 7]


@pytest.mark.slow
def test_a_fit_is_drawn_where_least_squares_puts_it(fit):
    design = np.column_stack([np.tile(np.eye(3), (6, 1)), X])
    beta = np.linalg.lstsq(design, Y)[0]
    mean, data = pj.plot.curve(fit, "x", g=LABELS[2]).lines
    np.testing.assert_allclose(mean.get_ydata(), beta[2] + beta[3] * mean.get_xdata(), atol=1e-6)
    np.testing.assert_array_equal(data.get_ydata(), Y[2::3])
    residuals = pj.plot.residuals(fit).lines[1].get_ydata()
    np.testing.assert_allclose(residuals, Y - design @ beta, atol=1e-6)
    value, height = pj.plot.profile(fit, "slope").lines[0].get_data()
    np.testing.assert_allclose(height, -(((value - beta[3]) / fit.se["slope"]) ** 2) / 2, atol=1e-4)


def test_assessments_show_their_figures(post):
    check = pj.predictive_check(post, np.std)
    assert pj.plot.predictive_check(check).lines[0].get_xdata()[0] == pytest.approx(Y.std())
    table = pd.DataFrame({"elpd_diff": [0, -3.0], "se_diff": [0, 1.0]}, LABELS[:2])
    assert r"$\oops$</text>" in rendered(pj.plot.comparison(table))
    calibration = pj.load(Path(__file__).parents[1] / "saved" / "Calibration.probjax")
    bars = pj.plot.calibration(calibration)[0].containers[0]
    assert sum(bar.get_height() for bar in bars) == len(calibration.ranks)


def test_learning_curves_show_the_history():
    data = X[:, None], Y
    trained = pj.nn.train(pj.nn.mlp(1, [], 1), *data, likelihood="normal", validation=data)
    validation = pj.plot.learning_curves(trained).lines[1].get_ydata()
    np.testing.assert_array_equal(validation, trained.history["validation_loss"])


def test_a_drawing_shades_observed_nodes_and_has_plates():
    ax = pj.plot.graph(MODEL)
    nodes = {text.get_text(): text.get_bbox_patch() for text in ax.texts}
    assert nodes["y"].get_facecolor() != nodes["slope"].get_facecolor()
    assert {"g (3)", "18"} <= nodes.keys()
    assert r"$\oops$</text>" in rendered(pj.plot.graph(pj.Graph([LABELS[:2]])))


@pytest.mark.slow
def test_a_learners_regression_has_residuals_and_a_forest(fit):
    line = pj.learn.least_squares({"x": X}, Y, standardize=True)
    along, residuals = pj.plot.residuals(line, x="x").lines[1].get_data()
    np.testing.assert_allclose([along, residuals], [X, line.residuals])
    np.testing.assert_allclose(pj.plot.forest(line).lines[0].get_xdata(), line.params)
    with pytest.raises(TypeError, match="draws"):
        pj.plot.trace(fit)


@pytest.mark.slow
def test_a_curve_holds_a_group_predictor_at_that_of_its_group():
    @pj.model
    def grouped(m, g, u, x, y):
        level = m.param("a") * g.per_group(u)
        m.observe("y", pj.Normal(level[g.codes] + x, 1), y)

    u = np.tile([0.0, 1, 10], 2)
    x = np.arange(6.0)
    mean = pj.plot.curve(pj.fit_mle(grouped(list("abcabc"), u, x, u + x)), "x", g="c").lines[0]
    assert mean.get_ydata() == pytest.approx(10 + mean.get_xdata())


def test_a_level_or_a_list_that_does_not_fit_is_refused(post):
    with pytest.raises(ValueError, match="level must lie between 0 and 1"):
        pj.plot.marginals(post, level=95)
    with pytest.raises(pj.DataError, match="unpooled has 2 values, but 'level' has 3"):
        pj.plot.shrinkage(post, "level", [1.0, 2.0])


@pytest.mark.slow
def test_the_curve_of_a_fit_averages_over_a_change_point():
    @pj.model
    def change(m, x, y):
        at = m.param("at", pj.DiscreteUniform(1, 3))
        m.observe("y", pj.Normal(m.param("jump") * (x >= at), 1), y)

    x, y = np.arange(4), np.array([0.0, 0.9, 1.1, 2.0])
    fit = pj.fit_mle(change(x, y))
    means = fit.params["jump"] * (x >= np.c_[[1, 2, 3]])
    weights = np.exp(-((y - means) ** 2).sum(axis=1) / 2)
    drawn = pj.plot.curve(fit, "x").lines[0].get_ydata()
    # Four standard errors of a share of 1,000 draws.
    np.testing.assert_allclose(drawn, weights @ means / weights.sum(), atol=0.064 * means.max())


def test_a_curve_along_labels_points_to_contrasts(fit):
    with pytest.raises(pj.ModelError, match=r"Use pj\.plot\.contrast"):
        pj.plot.curve(fit, "g")


def test_residuals_are_drawn_along_labels_and_dates(fit):
    ax = pj.plot.residuals(fit, x="g")
    ax.figure.canvas.draw()
    assert [x.replace(r"\$", "$") for x in ax.lines[1].get_xdata()] == LABELS * 6
    days = np.tile(pd.date_range("2030-01-01", periods=3), 6)
    ax = pj.plot.residuals(pj.fit_mle(lines(days, X, Y)), x="g")
    np.testing.assert_array_equal(ax.lines[1].get_xdata(), days)
