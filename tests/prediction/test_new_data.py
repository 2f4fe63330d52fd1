import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import probjax as pj
from tests.prediction.known import Known, sharp

pytestmark = pytest.mark.unoptimised

EFFECTS = {"a": -10.0, "b": 0.0, "c": 10.0}
TABLE = pd.DataFrame({"g": list("abc") * 2, "x": np.arange(6.0), "y": np.zeros(6)})
VALUES = {"mu": 100.0, "alpha": list(EFFECTS.values()), "beta": 2.0}


@pj.model
def lines(m, g, x, y):
    mu = m.param("mu", pj.Normal(0, 1))
    alpha = m.param("alpha", pj.Normal(mu, 3), over=g)
    mean = alpha[g.codes] + m.param("beta", pj.Normal(0, 1)) * x
    m.derive("doubled", 2 * alpha, over=g)
    m.derive("residual", y - mean)
    m.observe("y", sharp(mean), y)


@pytest.mark.parametrize("form", [dict, pd.DataFrame, pl.DataFrame])
def test_labels_are_matched_and_unseen_ones_drawn_once(form):
    new = form({"g": ["c", "new", "a", "new"], "x": [1, 0, 2, 1]})
    found = Known(lines.from_table(TABLE), **VALUES).predict(new, draws=4000)
    assert list(found) == ["doubled", "y"]  # The residual needs the response.
    y = found["y"]
    np.testing.assert_allclose(y[:, [0, 2]], np.tile([12, -6], (4000, 1)), atol=1e-6)
    np.testing.assert_allclose(y[:, 3] - y[:, 1], 2, atol=1e-6)
    assert stats.kstest(y[:, 1], stats.norm(100, 3).cdf).pvalue > 1e-3
    np.testing.assert_allclose(found["doubled"][0], [-20, 20, 2 * y[0, 1]], atol=1e-6)


def test_keywords_fixed_values_and_dropped_draws():
    fixed = lines.from_table(TABLE).fix(alpha=VALUES["alpha"])
    result = Known(fixed, beta=2.0)  # As if mu had not been kept.
    np.testing.assert_allclose(result.predict(x=0)["y"][0], [-10, 0, 10] * 2, atol=1e-6)
    assert result.predict(g=["c"], x=[1.0])["y"][0] == pytest.approx([12])
    with pytest.raises(pj.ModelError, match=r"'mu'.*keep="):
        result.predict(g=["new"], x=[1.0])


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ({"g": ["a"] * 6}, "no 'x'"),
        ({"x": [1.0]}, "no 'g'"),
        ({"g": ["A "], "x": [1.0]}, "only in case"),
        ({"g": ["a"], "x": [np.nan]}, "missing from 'x'"),
        ({"g": ["a"], "x": ["1,5"]}, "1,5"),
        ({"g": ["a"], "x": [1.0, 2.0]}, "2 rows"),
        ({"z": [1.0]}, "None of the table's columns"),
    ],
)
def test_faulty_tables_are_refused(new, message):
    with pytest.raises(pj.DataError, match=message):
        Known(lines.from_table(TABLE), **VALUES).predict(new)


@pytest.mark.parametrize(
    ("fitted", "new"), [(pd.Timestamp("2020-01-02"), "2020-01-02"), ("007", 7)]
)
def test_a_label_read_as_another_type_is_not_a_new_group(fitted, new):
    result = Known(lines(pj.groups([fitted]), [0.0], [0.0]), mu=0, alpha=[1], beta=0)
    with pytest.raises(pj.DataError, match="or type"):
        result.predict(g=[new])


@pytest.mark.slow
def test_nested_groups_through_per_group():
    @pj.model
    def nested(m, region, g, y):
        top = m.param("top", pj.Normal(50, 4), over=region)
        low = m.param("low", pj.Normal(top[g.per_group(region).codes], 3), over=g)
        m.observe("y", sharp(low[g.codes]), np.log(y))

    result = Known(nested(list("NNS"), list("abc"), np.ones(3)), top=[-20, 20], low=[1, 2, 3])
    new = {"region": ["S", "S", "E", "E"], "g": ["c", "d", "e", "f"]}
    y = result.predict(new, draws=4000)["y"]
    np.testing.assert_allclose(y.mean(0), [3, 20, 50, 50], atol=4 * 5 / 4000**0.5)
    assert np.corrcoef(y[:, 2], y[:, 3])[0, 1] == pytest.approx(16 / 25, abs=0.04)


@pytest.mark.slow
def test_groups_made_inside_are_matched_or_refused():
    @pj.model
    def inside(m, ids, y, labelled):
        g = pj.groups(ids)
        alpha = m.param("alpha", **({"over": g} if labelled else {"shape": len(g)}))
        m.observe("y", sharp(alpha[g.codes]), y)

    right, wrong = (Known(inside([5, 7, 9], np.ones(3), k), alpha=[1, 2, 3]) for k in (True, False))
    assert right.predict({"ids": [9, 7]})["y"][0] == pytest.approx([3, 2])
    with pytest.raises(pj.DataError, match="flat"):
        right.predict({"ids": [8]})
    for ids in ([9, 7], [7, 9, 11]):
        with pytest.raises(pj.ModelError, match="over="):
            wrong.predict({"ids": ids})


def test_columns_are_matched_by_label_and_every_row_is_drawn():
    @pj.model
    def regression(m, X, y, seen, w):
        m.observe("y", sharp(X @ m.param("b", over=X.columns)), y, where=seen, weights=w)

    X = pd.DataFrame({"u": [1.0, 0.0], "v": [0.0, 1.0]})
    result = Known(regression(X, [1, np.nan], [True, False], [2, 1]), b=[1, 10])
    new = pd.DataFrame({"v": [1, 2, 3], "other": list("pqr"), "u": [0, 1, 0]})
    for found in (result.predict(new), result.predict(X=new)):
        assert found["y"][0] == pytest.approx([10, 21, 30])
    assert result.predict()["y"][0] == pytest.approx([1, 10])


def test_indices_and_centring_inside_are_not_silent():
    @pj.model
    def centred(m, i, x, y):
        m.observe("y", sharp(m.param("a", shape=2)[i] + x - x.mean()), y)

    result = Known(centred([0, 1], [1.0, 2.0], [0.0, 0.0]), a=[1, 2])
    assert result.predict(x=[5.0, 6.0])["y"][0] == pytest.approx([1 + 5 - 1.5, 2 + 6 - 1.5])
    with pytest.raises(pj.DataError, match="out of range"):
        result.predict(i=[0, 2])


def test_one_row_a_group_needs_its_codes():
    @pj.model
    def schools(m, g, y):
        m.observe("y", sharp(m.param("theta", over=g)), y)

    with pytest.raises(pj.ModelError, match=r"g\.codes"):
        Known(schools(["a", "b"], [1.0, 2.0]), theta=[1, 2]).predict(g=["b", "a"])


@pytest.mark.slow
def test_prediction_takes_little_more_memory_than_its_result():
    result = Known(lines.from_table(TABLE), **VALUES)
    new = {"g": np.resize(list("abc"), 10_000), "x": np.zeros(10_000)}
    tracemalloc.start()
    size = result.predict(new, draws=1000)["y"].nbytes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * size
    with pytest.raises(ValueError, match="fewer draws"):
        result.predict(new, draws=1_000_000)


def test_a_single_row():
    result, row = Known(lines.from_table(TABLE), **VALUES), {"g": "c", "x": 1.0}
    for form in (row, pd.Series(row)):
        assert result.predict(form)["y"][0] == pytest.approx([12])


def test_a_group_level_predictor_is_needed_for_unseen_groups():
    @pj.model
    def counties(m, g, u, y):
        m.observe("y", sharp(m.param("a", sharp(10 * u), over=g)[g.codes]), y)

    result = Known(counties(list("aabb"), [1.0, 2.0], np.zeros(4)), a=[1, 2])
    assert result.predict({"g": ["z", "b"], "u": [7, 2]})["y"][0] == pytest.approx([70, 2])
    with pytest.raises(pj.DataError, match="Give 'u' too"):
        result.predict(g=["z", "b"])


@pytest.mark.slow
@pytest.mark.parametrize("family", [pj.Poisson, pj.HalfNormal])
def test_rows_with_no_distribution_are_nan_and_warned_of(family):
    @pj.model
    def linear(m, x, y):
        m.observe("y", family(m.param("a") + x), y)

    with pytest.warns(pj.InferenceWarning, match="out of range"):
        y = Known(linear([1.0], [1]), a=1).predict(x=[-5.0, 5.0])["y"]
    assert np.isnan(y[:, 0]).all() and (y[:, 1] >= 0).all()


def test_a_fit_is_scored_on_the_mean_of_an_unseen_group():
    result = Known(lines.from_table(TABLE), **VALUES)
    table = {"g": list("pqrstuvw"), "x": np.zeros(8), "y": np.full(8, 100.0)}
    assert pj.scores.mse(result, table) < 4 * 9 / 1000  # With one draw of each, it is about 9.


@pytest.mark.slow
def test_simulation_follows_the_priors():
    @pj.model
    def prior(m, y=None):
        scale = m.param("scale", pj.positive)
        pair = m.param("pair", pj.Normal(0, scale), shape=2, support=pj.ordered)
        m.observe("y", pj.Normal(pair[1], 1), y, shape=3)

    found = prior().simulate(4000, params={"scale": 2})
    assert found["y"].shape == (4000, 3)
    assert stats.kstest(found["pair"][:, 1], lambda x: stats.norm.cdf(x / 2) ** 2).pvalue > 1e-3
    assert stats.kstest((found["y"] - found["pair"][:, 1:]).ravel(), "norm").pvalue > 1e-3
    with pytest.raises(pj.ModelError, match="flat prior"):
        prior().simulate()
    with pytest.raises(pj.ModelError, match="outside its support"):
        prior().simulate(params={"scale": -2})
