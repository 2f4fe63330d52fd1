"""Labels are honoured wherever they enter."""

import unicodedata

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import probjax as pj
from probjax.modeling.analysis import target_of
from probjax.modeling.starts import starting_region

FIELDS = pd.DataFrame({"g": ["south", "north"] * 2, "y": [9.0, -1, 11, 1]})


@pj.model
def fields(m, g, y, start=None):
    a = m.param("a", over=g, start=start and dict(start))
    m.observe("y", pj.Normal(m.derive("mu", a[g.codes]), m.param("s", pj.positive)), y)


@pytest.mark.parametrize("form", [dict, pd.Series])
def test_values_with_labels_are_matched_by_them(form):
    model = fields.from_table(FIELDS)
    means = form({"south": 10.0, "north": 0.0})
    assert pj.fit_mle(model.fix(a=means)).params["mu"] == pytest.approx([10, 0, 10, 0])
    assert model.simulate(1, params={"a": means, "s": 1})["mu"][0] == pytest.approx([10, 0, 10, 0])
    assert model.log_density({"a": means, "s": 1}) == model.log_density({"a": [0, 10], "s": 1})
    assert starting_region(target_of(model), {"a": means}).centre[:2] == pytest.approx([0, 10])
    with pytest.raises(pj.DataError, match="no entry for 'north'"):
        model.fix(a=form({"south": 10.0, "North": 0.0}))


def test_a_start_declared_by_label():
    model = fields.from_table(FIELDS, start={"south": 10, "north": 0})
    assert starting_region(target_of(model)).centre[:2] == pytest.approx([0, 10])


@pj.model
def teams(m, home, away, y):
    s = m.param("s", pj.Normal(0, 5), over=home)
    m.observe("y", pj.Normal(s[home.codes] - s[away.codes], 0.01), y)


def test_another_columns_codes_are_matched_by_label_or_refused():
    margins = np.array([2.0, 4, 2, -2])
    fit = pj.fit_map(teams(list("AABC"), list("BCCB"), margins))
    assert fit.params["s"] == pytest.approx([2, 0, -2], abs=1e-3)
    with pytest.raises(pj.ModelError, match="labels="):
        pj.fit_map(teams(list("BCCB"), list("AABC"), -margins))
    home, away = (pj.groups(list(column), labels="C B A".split()) for column in ("BCCB", "AABC"))  # noqa: SIM905
    fit = pj.fit_map(teams(home, away, -margins))
    assert fit.summary()["estimate"].to_dict() == pytest.approx(
        {"s[C]": -2, "s[B]": 0, "s[A]": 2}, abs=1e-3
    )
    with pytest.raises(pj.DataError, match="'D' in row 1"):
        pj.groups(["A", "D"], labels=["A", "B"])


def test_two_labelled_axes(tmp_path):
    @pj.model
    def cells(m, g, h, y):
        m.observe("y", pj.Normal(m.param("cell", over=(g, h))[g.codes, h.codes], 1), y)

    model = cells(list("aabb"), list("qpqp"), [1.0, 2, 3, 4])
    pj.fit_mle(model).save(tmp_path / "fit")
    assert pj.load(tmp_path / "fit", model).summary()["estimate"].to_dict() == pytest.approx(
        {"cell[a,p]": 2, "cell[a,q]": 1, "cell[b,p]": 4, "cell[b,q]": 3}
    )
    frame = pd.DataFrame([[3.0, 4], [1, 2]], list("ba"), list("qp"))
    assert model.log_density({"cell": frame}) == pytest.approx(-2 * np.log(2 * np.pi))


def slope_on(column, **data):
    @pj.model
    def line(m, y, **data):
        m.observe("y", pj.Normal(m.param("b") * column(**data), 1), y)

    return pj.fit_mle(line(**data)).params["b"]


def test_columns_are_compared_row_by_row():
    table = pd.DataFrame({"x": [1.0, 2, 3, -9]})
    assert slope_on(
        lambda X: jnp.where(X == -9, 0, X)[:, 0], X=table, y=[2.0, 4, 6, 5]
    ) == pytest.approx(2)
    data = {"one": list("abc"), "other": list("bbc"), "y": [50.0, 2, 4]}
    assert slope_on(lambda one, other: one == other, **data) == pytest.approx(3)
    with pytest.warns(pj.InferenceWarning, match="without .codes"):
        slope_on(lambda one, other: one.codes != other.codes, **data)


def test_a_negative_index_counts_from_the_end_with_a_warning():
    with pytest.warns(pj.InferenceWarning, match="code -1"):
        slope = slope_on(lambda k: jnp.array([1.0, 2.0])[k], k=[0, -1], y=[3.0, 6.0])
    assert slope == pytest.approx(3)


def test_labels_in_two_unicode_forms_are_reported():
    with pytest.warns(pj.InferenceWarning, match="Unicode"):
        pj.groups(["Süd", unicodedata.normalize("NFD", "Süd")])


@pytest.mark.parametrize("order", [("x", "y"), ("y", "x")])
def test_scores_give_y_to_the_response_whatever_the_order_of_arguments(order):
    @pj.model
    def line(m, **data):
        m.observe("y", pj.Normal(m.param("b") * data["x"], 1), data["y"])

    data = {"x": np.array([1.0, 2.0]), "y": np.array([2.0, 4.0])}
    fit = pj.fit_mle(line(**{name: data[name] for name in order}))
    assert pj.scores.mse(fit, np.array([3.0, 4.0]), np.array([7.0, 7.0])) == pytest.approx(1)


def test_the_choices_in_a_message_keep_their_case():
    with pytest.raises(pj.DataError, match="X, x"):
        pj.model(lambda m, X, x: None)(other=1)
