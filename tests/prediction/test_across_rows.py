"""What a model computes across its rows keeps its fitted value, or the prediction is refused."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import probjax as pj
from tests.prediction.known import Known, sharp

pytestmark = pytest.mark.unoptimised

X = np.array([3.0, 1.0, 4.0, 1.5, 9.0, 2.5])
NEW = np.array([7.0, 0.5, 2.0])


def through(transform, x=X):
    @pj.model
    def line(m, x, y=None):
        m.observe("y", sharp(m.derive("mu", m.param("b") * transform(x))), y)

    return Known(line(x, np.zeros(len(x))), b=2.0)


def mean(result, *table, name="mu", **data):
    return result.predict(*table, draws=1, **data)[name][0]


SUMMARIES = {
    "centre": (lambda x: x - x.mean(), lambda x: x - X.mean()),
    "jax scale": (lambda x: x / jnp.std(x), lambda x: x / X.std()),
    "numpy scale": (lambda x: (x - np.mean(x)) / np.std(x), lambda x: (x - X.mean()) / X.std()),
    "first": (lambda x: x - x[0], lambda x: x - X[0]),
    "last": (lambda x: np.log(x) - np.log(x)[-1], lambda x: np.log(x / X[-1])),
    "length": (lambda x: x / len(x), lambda x: x / 6),
    "median": (lambda x: x - np.median(x), lambda x: x - np.median(X)),
    "share": (lambda x: x / x.sum(), lambda x: x / X.sum()),
    "python number": (lambda x: x - float(x.max()), lambda x: x - 9),
    "pandas": (lambda x: x - pd.Series(np.asarray(x)).median(), lambda x: x - np.median(X)),
    "scipy": (lambda x: special.expit(x - x.mean()), lambda x: special.expit(x - X.mean())),
    "knots": (
        lambda x: np.abs(x[:, None] - np.quantile(x, [0.2, 0.7])).sum(axis=1),
        lambda x: np.abs(x[:, None] - np.quantile(X, [0.2, 0.7])).sum(axis=1),
    ),
    "design": (
        lambda x: np.column_stack([np.ones(len(x)), x - x.mean()]) @ np.array([1.0, 3.0]),
        lambda x: 1 + 3 * (x - X.mean()),
    ),
    "map": (lambda x: jax.lax.map(jnp.sin, x - x.min()), lambda x: np.sin(x - 1)),
    "jit": (jax.jit(lambda x: x - x.mean()), lambda x: x - X.mean()),
    "unfollowed": (lambda x: np.array([v**2 for v in x]), lambda x: x**2),
    "numpy row numbers": (lambda x: jnp.stack([x, -x], 1)[np.arange(len(x)), 1], lambda x: -x),
    "bins": (lambda x: np.digitize(x, np.quantile(x, [0.5])), lambda x: x >= 2.75),
    "table": (lambda x: np.interp(x - x.mean(), [-9, 9], [0, 18]), lambda x: x - X.mean() + 9),
    "flattened": (
        lambda x: jnp.repeat(x - x[0], 2).reshape(-1, 2).sum(1),
        lambda x: 2 * (x - X[0]),
    ),
    "row numbers": (lambda x: jnp.stack([x, -x], 1)[jnp.arange(len(x)), 1], lambda x: -x),
}


@pytest.mark.slow
@pytest.mark.parametrize(("inside", "expected"), SUMMARIES.values(), ids=SUMMARIES)
def test_summaries_keep_their_fitted_values(inside, expected):
    result = through(inside)
    assert mean(result, {"x": NEW}) == pytest.approx(2 * expected(NEW))
    assert mean(result, {"x": 7.0}) == pytest.approx(2 * expected(NEW[:1]))
    assert mean(result, x=X + 1) == pytest.approx(2 * expected(X + 1))
    assert mean(result, x=5.0) == pytest.approx(2 * expected(np.full(6, 5.0)))


OBSTACLES = {
    "QR": lambda x: jnp.linalg.qr(jnp.stack([x, x**2], 1))[0][:, 0],
    "rank": lambda x: jnp.argsort(jnp.argsort(x)),
    "running total": jnp.cumsum,
    "matrix product": lambda x: jnp.exp(-((x[:, None] - x) ** 2)) @ jnp.ones(len(x)),
    "distinct values": lambda x: np.searchsorted(np.unique(x), x),
    "own numbers": lambda x: x * jnp.arange(len(x)),
    "cannot be followed": lambda x: stats.zscore(np.asarray(x)),
    "not computed from its arguments": lambda x: x * np.arange(6.0),
}


@pytest.mark.slow
@pytest.mark.parametrize(("cause", "inside"), OBSTACLES.items(), ids=OBSTACLES)
@pytest.mark.parametrize("new", [NEW, X[::-1] ** 2])
def test_what_cannot_keep_its_value_is_refused_with_the_cause(cause, inside, new):
    with pytest.raises(pj.ModelError, match=cause):
        through(inside).predict({"x": new})


def test_the_fitted_rows_can_always_be_asked_for():
    result = through(OBSTACLES["QR"])
    assert mean(result, {"x": X}) == pytest.approx(mean(result))
    assert np.abs(mean(result)) == pytest.approx(2 * X / np.linalg.norm(X))


def test_altered_rows_are_still_a_series():
    assert mean(through(jnp.cumsum), x=X + 1) == pytest.approx(2 * np.cumsum(X + 1))
    with pytest.raises(pj.ModelError, match="rank"):
        through(OBSTACLES["rank"]).predict(x=X[::-1])


@pytest.mark.parametrize("how", ["matrix product", "distinct values"])
def test_centres_and_categories_do_not_move_with_altered_rows(how):
    with pytest.raises(pj.ModelError, match=how):
        through(OBSTACLES[how]).predict(x=X + 0.25)


def test_distinct_values_serve_rows_that_are_among_them():
    assert mean(through(OBSTACLES["distinct values"]), {"x": [9.0, 1.5]}) == pytest.approx([10, 2])


def test_balanced_bins_that_cannot_be_followed_are_not_made_again():
    result = through(lambda x: pd.qcut(np.asarray(x), 2, labels=False))
    with pytest.raises(pj.ModelError, match="cannot be followed"):
        result.predict({"x": [20.0, 30.0]})


def test_complete_cases_may_be_picked_inside():
    @pj.model
    def complete(m, x, y):
        seen = ~np.isnan(y)
        m.observe("y", sharp(m.param("b") * (x[seen] - x[seen].mean())), y[seen])

    result = Known(complete(X, np.where(X > 3, np.nan, X)), b=2.0)
    assert mean(result, {"x": NEW}, name="y") == pytest.approx(
        2 * (NEW - X[X <= 3].mean()), abs=1e-7
    )


@pytest.mark.slow
@pytest.mark.parametrize("new", [NEW[:2], X + 1])
def test_coefficients_that_are_reshaped_with_the_rows_keep_their_values(new):
    @pj.model
    def panel(m, t, y):
        level = m.param("level", pj.Normal(0, 50), shape=3)
        m.observe("y", sharp((level[:, None] + t).ravel()), y.ravel())

    @pj.model
    def seasonal(m, t, y):
        season = m.param("season", pj.Normal(0, 50), shape=2)
        m.observe("y", sharp(jnp.tile(season, len(t) // 2) + t), y)

    found = mean(Known(panel(X, np.ones((3, 6))), level=[10, 20, 30]), {"t": new}, name="y")
    assert found == pytest.approx(np.add.outer([10, 20, 30], new).ravel())
    found = mean(Known(seasonal(X, X), season=[10, 20]), {"t": new}, name="y")
    assert found == pytest.approx(np.resize([10, 20], len(new)) + new)


def test_a_measurement_that_cannot_inform_its_row_is_reported():
    @pj.model
    def measured(m, x, y):
        true = m.param("true", pj.Normal(0, 3), shape=len(x))
        m.observe("x", pj.Normal(true, 0.1), x)
        m.observe("y", sharp(2 * true), y)

    with pytest.warns(pj.InferenceWarning, match="'x' tell a prediction nothing about 'true'"):
        assert mean(Known(measured(X, X), true=X), x=X + 3, name="y") == pytest.approx(2 * X)


def test_a_recursion_on_new_rows_says_that_it_starts_afresh():
    @pj.model
    def decay(m, x, y):
        keep = m.param("keep")
        _, level = jax.lax.scan(lambda old, new: (keep * old + new,) * 2, 0.0, x - x.min())
        m.observe("y", sharp(level), y)

    with pytest.warns(pj.InferenceWarning, match="series of their own"):
        y = mean(Known(decay(X, X), keep=0.5), {"x": [4.0, 1.0]}, name="y")
    assert y == pytest.approx([3, 1.5])


def test_each_row_of_a_new_series_is_predicted_from_its_real_lag():
    @pj.model
    def autoregression(m, y):
        m.observe("next", sharp(m.param("phi") * (y[:-1] - y.mean())), y[1:])

    assert mean(Known(autoregression(X), phi=0.5), {"y": NEW}, name="next") == pytest.approx(
        (NEW[:-1] - X.mean()) / 2
    )


def test_group_means_are_the_fitted_ones():
    @pj.model
    def within(m, g, x, y=None):
        means = jax.ops.segment_sum(x, g.codes, len(g)) / jnp.bincount(g.codes, length=len(g))
        m.observe("y", sharp(m.derive("mu", m.param("b") * (x - means[g.codes]))), y)

    result = Known(within(list("aaabbb"), X, X), b=1.0)
    assert mean(result, {"g": ["b", "a"], "x": [0.0, 0.0]}) == pytest.approx([-13 / 3, -8 / 3])
    with pytest.raises(pj.ModelError, match="none for 'c'"):
        result.predict({"g": ["c"], "x": [0.0]})


def test_a_derived_average_follows_altered_rows_but_not_new_ones():
    @pj.model
    def average(m, x, y=None):
        mu = m.param("b") * (x - m.derive("centre", x.mean()))
        m.derive("average", mu.mean())
        m.derive("spread", jnp.var(mu))
        m.derive("total", jnp.cumsum(mu))
        m.observe("y", sharp(mu), y)

    result = Known(average(X, X), b=2.0)
    altered = result.predict(x=2 * X, draws=1)
    assert altered["centre"] == pytest.approx(X.mean())
    assert altered["average"] == pytest.approx(2 * X.mean())
    assert altered["spread"] == pytest.approx(16 * X.var())
    with pytest.warns(pj.InferenceWarning, match="'total' is left out"):
        new = result.predict({"x": NEW}, draws=1)
    assert new["average"] == pytest.approx(0, abs=1e-12)
    assert new["y"][0] == pytest.approx(2 * (NEW - X.mean()))


@pytest.mark.slow
def test_shares_across_altered_rows_add_up_to_one():
    @pj.model
    def choice(m, x, y=None):
        m.observe("y", pj.Poisson(100 * m.derive("mu", jax.nn.softmax(m.param("b") * x))), y)

    result = Known(choice(X, np.ones(6, int)), b=0.3)
    assert mean(result, x=X[::-1] * 2) == pytest.approx(special.softmax(0.6 * X[::-1]))
    with pytest.raises(pj.ModelError, match="shares"):
        result.predict({"x": NEW})


def test_a_mean_of_exponentials_is_no_share():
    @pj.model
    def relative(m, x, y):
        risk = jnp.exp(m.param("b") * x)
        m.observe("y", sharp(risk / risk.mean()), y)

    found = mean(Known(relative(X, X), b=0.3), {"x": NEW}, name="y")
    assert found == pytest.approx(np.exp(0.3 * NEW) / np.exp(0.3 * X).mean())


@pj.model
def noisy(m, x, y=None, prior=pj.Normal(0, 3)):  # noqa: B008
    m.observe("y", sharp(x + m.param("e", prior, shape=len(x))), y)


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, 6])
def test_a_parameter_for_each_row_is_drawn_for_new_rows_and_kept_for_altered_ones(count):
    result = Known(noisy(X, X), e=X)
    y = result.predict({"x": np.zeros(count)}, draws=2000)["y"]
    assert y.shape == (2000, count)
    assert stats.kstest(y.ravel(), stats.norm(0, 3).cdf).pvalue > 1e-3
    assert mean(result, x=np.ones(6), name="y") == pytest.approx(X + 1)
    with pytest.raises(pj.ModelError, match="flat"):
        Known(noisy(X, X, pj.real), e=X).predict({"x": np.zeros(count)})


@pj.model
def tied(m, x, y, how):
    covariance = jnp.exp(-((x[:, None] - x) ** 2)) + m.param("noise") * jnp.eye(len(x))
    process = pj.MultivariateNormal(jnp.zeros(len(x)), covariance)
    if how == "likelihood":
        return m.observe("y", process, y)
    f = m.param("f", process if how == "prior" else pj.Normal(0, 1), shape=len(x))
    if how == "added":
        m.add("walk", pj.Normal(0, 1).log_prob(jnp.diff(f)), prior_of="f")
    mu = {"factor": jnp.linalg.cholesky(covariance) @ f, "sum": jnp.cumsum(f) + x}.get(how, f + x)
    return m.observe("y", sharp(mu), y)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["likelihood", "prior", "added", "factor", "sum"])
@pytest.mark.parametrize("new", [NEW, X + 1])
def test_rows_that_are_tied_together_point_to_a_process(how, new):
    with pytest.raises(pj.ModelError, match=r"m\.process"):
        Known(tied(X, X, how), noise=0.1, f=X).predict({"x": new})


@pytest.mark.parametrize("how", ["likelihood", "factor"])
def test_a_gaussian_process_cannot_be_moved_by_keyword_either(how):
    with pytest.raises(pj.ModelError, match=r"m\.process"):
        Known(tied(X, X, how), noise=0.1, f=X).predict(x=X * 2)


def test_a_predictor_that_only_a_kept_parameters_prior_reads_is_reported():
    @pj.model
    def latent(m, x, y):
        m.observe("y", sharp(m.param("theta", pj.Normal(2 * x, 1e-9))), y)

    result = Known(latent(X, X), theta=X)
    assert mean(result, {"x": NEW}, name="y") == pytest.approx(2 * NEW)
    with pytest.warns(pj.InferenceWarning, match="'theta' keeps its fitted values"):
        result.predict(x=X + 1)


@pytest.mark.parametrize("root", [jnp.sqrt, np.sqrt])
def test_a_response_given_by_keyword_feeds_the_later_terms(root):
    @pj.model
    def chain(m, t, mediator, y):
        mediator = m.observe("mediator", sharp(m.param("a") * root(t)), mediator)
        m.observe("y", sharp(10 * (mediator - mediator.mean())), y)

    result = Known(chain(X, X, X), a=2.0)
    table = {"t": [4.0, 9.0], "mediator": [-3.0, np.nan]}
    assert mean(result, table, name="y") == pytest.approx(10 * (np.array([4, 6]) - X.mean()))
    held = result.predict(table, mediator=table["mediator"], draws=1)
    assert held["mediator"][0] == pytest.approx([4, 6])
    assert held["y"][0] == pytest.approx(10 * (np.array([-3, 6]) - X.mean()))


def test_a_new_setting_changes_the_summaries_of_the_fitted_rows():
    @pj.model
    def power(m, x, y, power, exposure=1.0):
        m.observe("y", sharp(m.param("b") * exposure * (x**power - jnp.mean(x**power))), y)

    result = Known(power(X, X, 1), b=1.0)
    found = mean(result, {"x": NEW, "exposure": [1, 2, 3]}, power=2, name="y")
    assert found == pytest.approx([1, 2, 3] * (NEW**2 - np.mean(X**2)))


def test_a_count_of_rows_may_be_given_with_them():
    @pj.model
    def counted(m, x, n, y=None):
        m.observe("y", sharp(m.param("b") * jnp.ones(n) + x), y)

    assert mean(Known(counted(X, 6, X), b=1.0), x=NEW, n=3, name="y") == pytest.approx(NEW + 1)


def test_integers_may_be_followed_by_fractions():
    result = through(lambda x: x - x[0], np.arange(2000, 2006))
    assert mean(result, {"x": [2010.5]}) == pytest.approx([21])


def test_a_model_without_predictors_takes_its_count_of_rows_from_any_column():
    @pj.model
    def constant(m, x, y):
        m.observe("y", sharp(m.param("a")), y)

    assert mean(Known(constant(X, X), a=4.0), {"x": NEW}, name="y") == pytest.approx([4] * 3)


def test_new_rows_of_the_same_shape_compile_nothing(compilations):
    result = through(lambda x: x - x.mean())
    result.predict({"x": NEW})
    compilations.clear()
    assert result.predict({"x": NEW + 1})["mu"][0] == pytest.approx(2 * (NEW + 1 - X.mean()))
    assert not compilations
