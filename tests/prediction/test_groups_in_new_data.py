"""New rows are matched with fitted groups by label, never by position or by length."""

import datetime

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import probjax as pj
from tests.prediction.known import Known, sharp

pytestmark = pytest.mark.unoptimised

U = np.array([1.0, 2.0, 3.0, 4.0])


def first(result, *table, **data):
    return result.predict(*table, draws=1, **data)["y"][0]


@pj.model
def county(m, g, u, y=None):
    m.observe("y", sharp(m.param("c") * (u - u.mean())[g.codes]), y)


@pytest.mark.parametrize("rows", [4, 8])
@pytest.mark.parametrize(
    "u", [[100.0, -100.0], {"Y": -100, "Z": 100}, pd.Series({"Y": -100.0, "Z": 100.0})]
)
def test_a_group_predictor_by_keyword_follows_the_rows_or_its_own_labels(rows, u):
    result = Known(county(np.resize(list("ABCD"), rows), U, np.zeros(rows)), c=1.0)
    assert first(result, g=["Z", "Y"], u=u) == pytest.approx([97.5, -102.5])
    assert first(result, g=["D", "A"]) == pytest.approx([1.5, -1.5])


def test_a_group_predictor_can_be_altered_alone():
    result = Known(county(list("ABCDAB"), U, np.zeros(6)), c=1.0)
    assert first(result, u=U + 1) == pytest.approx((U - 1.5)[[0, 1, 2, 3, 0, 1]])
    assert first(result, u={"B": 12.5})[:3] == pytest.approx([-1.5, 10, 0.5])
    with pytest.raises(pj.DataError, match="varies within 'A'"):
        result.predict({"g": ["A", "A"], "u": [1.0, 2.0]})


def test_two_factors_of_one_size_keep_their_own_predictors():
    @pj.model
    def crossed(m, g, h, u, v, y):
        m.observe("y", sharp(m.param("a") * u[g.codes] + v[h.codes]), y)

    i, j = np.arange(16) % 4, np.arange(16) // 4
    model = crossed(np.array(list("ABCD"))[i], np.array(list("pqrs"))[j], U, 10 * U, np.zeros(16))
    table = {"g": ["A", "D"], "h": ["s", "p"], "u": [1.0, 4.0], "v": [40.0, 10.0]}
    assert first(Known(model, a=1.0), table) == pytest.approx([41, 14])


def test_per_group_keeps_fitted_values_and_takes_new_ones():
    @pj.model
    def uranium(m, g, u, y):
        level = g.per_group(u)
        m.observe("y", sharp(m.param("c") * (level - level.mean())[g.codes]), y)

    result = Known(uranium(list("aab"), [1.0, 1.0, 3.0], np.zeros(3)), c=1.0)
    assert first(result, {"g": ["b"]}) == pytest.approx([1])
    assert first(result, {"g": ["z", "a"], "u": [9, 1]}) == pytest.approx([7, -1])
    with pytest.raises(pj.DataError, match="no 'u'"):
        result.predict({"g": ["z"]})


def test_groups_inside_a_dict_keep_their_codes():
    @pj.model
    def dose(m, data):
        m.observe("y", sharp(m.param("b") * data["g"].codes), data["y"])

    result = Known(dose({"g": list("ABCD"), "y": U}), b=1.0)
    assert first(result, data={"g": ["D", "C"], "y": [0.0, 0.0]}) == pytest.approx([3, 2])
    assert first(result, pd.DataFrame({"g": ["D", "C"]})) == pytest.approx([3, 2])
    with pytest.raises(pj.DataError, match="no key 'G'"):
        result.predict(data={"G": ["D"]})


@pj.model
def means(m, g, y=None):
    m.observe("y", sharp(m.param("a", pj.Normal(0, 1), over=g)[g.codes]), y)


@pytest.mark.parametrize(
    ("fitted", "asked"),
    [
        (np.float32([0.1, 0.3]), 0.3),
        (np.array([0.1, 0.3]), np.float32(0.3)),
        ([datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)], datetime.date(2020, 1, 2)),
        (pd.to_datetime(["2020-01-01", "2020-01-02"]), pd.Timestamp("2020-01-02")),
    ],
)
def test_floats_and_dates_are_labels_too(fitted, asked):
    result = Known(means(pj.groups(fitted), [0.0, 0.0]), a=[10.0, 30.0])
    assert first(result, {"g": asked}) == pytest.approx([30])
    assert first(result, g=asked) == pytest.approx([30, 30])


@pytest.mark.slow
def test_a_sequence_of_labels_can_only_be_continued():
    @pj.model
    def walk(m, year, y=None):
        m.observe("y", sharp(jnp.cumsum(m.param("step", sharp(10), over=year))[year.codes]), y)

    result = Known(walk(pj.groups([2000, 2001, 2003, 2004]), U), step=U)
    assert first(result, {"year": [2006, 2001, 2005]}) == pytest.approx([30, 3, 20])
    with pytest.raises(pj.DataError, match=r"order of 'year'.*m\.process"):
        result.predict({"year": [2002]})
    with pytest.warns(pj.InferenceWarning, match="one step after"):
        result.predict({"year": [2010]})


def test_an_unseen_label_that_is_only_compared_is_reported():
    @pj.model
    def two(m, sex, y=None):
        m.observe("y", sharp(m.param("b") * (sex == "M")), y)

    result = Known(two(["F", "M"], [0.0, 0.0]), b=5.0)
    assert first(result, {"sex": ["F"]}) == pytest.approx([0], abs=1e-6)
    with pytest.warns(pj.InferenceWarning, match="'Male'"):
        result.predict({"sex": ["M", "Male"]})


def test_two_columns_share_an_unseen_label():
    @pj.model
    def games(m, home, away, y):
        skill = m.param("skill", pj.Normal(0, 1), over=home)
        m.observe("y", sharp(skill[home.codes] - skill[away.codes]), y)

    result = Known(games(list("ABC"), list("BCB"), np.zeros(3)), skill=[1.0, 2.0, 4.0])
    y = result.predict({"home": ["C", "N", "A"], "away": ["A", "A", "N"]}, draws=2000)["y"]
    assert y[:, 0] == pytest.approx(3)
    assert y[:, 1] == pytest.approx(-y[:, 2], abs=1e-6)
    assert stats.kstest(y[:, 1] + 1, "norm").pvalue > 1e-3


def test_a_parameter_over_two_factors_is_drawn_only_where_a_label_is_unseen():
    @pj.model
    def cells(m, g, h, y):
        cell = m.param("cell", sharp(7), over=(g, h))
        m.derive("double", 2 * cell, over=(g, h))
        m.observe("y", sharp(cell[g.codes, h.codes]), y)

    result = Known(cells(list("aabb"), list("pqpq"), U), cell=U.reshape(2, 2))
    found = result.predict({"g": ["b", "z", "b"], "h": ["p", "p", "r"]}, draws=1)
    assert found["y"][0] == pytest.approx([3, 7, 7])
    assert found["double"][0] == pytest.approx(np.array([[6, 14], [14, 14]]))


def test_centred_effects_keep_the_fitted_centre_beside_an_unseen_group():
    @pj.model
    def centred(m, g, y):
        a = m.param("a", sharp(10), over=g)
        m.observe("y", sharp((a - a.mean())[g.codes]), y)

    result = Known(centred(list("abcd"), U), a=U)
    assert first(result, {"g": ["a", "z"]}) == pytest.approx([-1.5, 7.5])


def test_an_array_picked_from_by_number_is_not_a_column_of_rows():
    @pj.model
    def numbered(m, k, u, y):
        m.observe("y", sharp(m.param("c") * u[k]), y)

    result = Known(numbered([0, 1, 2, 3], U, U), c=1.0)
    assert first(result, {"k": [3, 3, 0, 1]}) == pytest.approx([4, 4, 1, 2])
    assert first(result, k=[4], u=[1.0, 2, 3, 4, 50]) == pytest.approx([50])
    with pytest.raises(pj.DataError, match="by number"):
        result.predict({"k": [1, 0], "u": [2.0, 1.0]})
