"""Labels are honoured wherever they enter."""

import unicodedata

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import probjax as pj
from probjax.modeling.analysis import target_of
from probjax.modeling.common_labels import with_labels
from probjax.modeling.starts import starting_region

FIELDS = pd.DataFrame({"g": ["south", "north"] * 2, "y": [9.0, -1, 11, 1]})


@pj.model
def fields(m, g, y, start=None):
    a = m.param("a", over=g, start=start and dict(start))
    m.observe("y", pj.Normal(m.derive("mu", a[g.codes]), m.param("s", pj.positive)), y)


@pytest.mark.slow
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


def test_values_may_be_given_cell_by_cell():
    @pj.model
    def cells(m, a, b):
        m.param("u", pj.Normal(0, 1), over=(a, b))

    model = cells(list("pq"), list("xy"))
    given = {("q", "y"): 4.0, ("p", "x"): 1.0, ("q", "x"): 3.0, ("p", "y"): 2.0}
    rows = {f"u[{a},{b}]": value for (a, b), value in given.items()}
    for form in (given, pd.Series(given), pd.Series(rows)):
        assert model.simulate(1, params={"u": form})["u"][0].tolist() == [[1, 2], [3, 4]]
    with pytest.raises(pj.DataError, match="no entry for 'q,y'"):
        model.log_density({"u": pd.Series(given).iloc[1:]})


PICKS = {
    "escaped": lambda u, codes: u[np.asarray(codes)],
    "stacked": lambda u, codes: u[jnp.stack([codes, codes])][0],
    "one-hot": lambda u, codes: (codes[:, None] == jnp.arange(3)) @ u,
    "rotated": lambda u, codes: (jnp.eye(3) @ u)[codes],
}


@pytest.mark.parametrize("pick", PICKS.values(), ids=PICKS)
def test_codes_that_reach_a_parameter_indirectly_are_reported(pick):
    @pj.model
    def visit(m, home, away):
        m.derive("z", pick(m.param("u", over=home), away.codes))

    with pytest.warns(pj.InferenceWarning, match="'away' .* seem to pick entries of 'u'"):
        visit(list("abc"), list("cbb")).simulate(1, params={"u": [1, 2, 3]})
    away = pj.groups(list("cbb"), labels=list("abc"))
    found = visit(list("abc"), away).simulate(1, params={"u": [1, 2, 3]})
    assert found["z"].tolist() == [[3, 2, 2]]


COPIES = {
    "loop": lambda u, codes: jnp.stack([u[code] for code in codes]),
    "unstack": lambda u, codes: jnp.stack([u[code] for code in jnp.unstack(codes)]),
    "split": lambda u, codes: jnp.concatenate([u[part] for part in jnp.split(codes, [1])]),
    "tile": lambda u, codes: u[jnp.tile(codes, 2)][3:],
}


@pytest.mark.parametrize("pick", COPIES.values(), ids=COPIES)
def test_copies_of_codes_are_matched_by_label(pick):
    @pj.model
    def visit(m, home, away):
        m.derive("z", pick(m.param("u", over=home), away.codes))

    found = visit(list("abc"), list("cbb")).simulate(1, params={"u": [1, 2, 3]})
    assert found["z"].tolist() == [[3, 2, 2]]


def test_columns_that_only_share_labels_are_left_alone():
    @pj.model
    def survey(m, before, after, y):
        u = m.param("u", pj.Normal(0, 1), over=before)
        v = m.param("v", pj.Normal(0, 1), over=after)
        m.observe("y", pj.Normal(u[before.codes] + v[after.codes] + (after == "no"), 1), y)

    assert pj.fit_map(survey(["maybe", "no", "yes"], ["no", "yes", "no"], np.ones(3))).converged


def test_a_spare_label_leaves_the_column_as_it_is():
    @pj.model
    def spare(m, g, y):
        u = m.param("u", pj.Normal(0, 1), over=[*g.labels, "other"])
        m.observe("y", pj.Normal(m.derive("mu", u[g.codes] + len(g)), 1), y)

    fit = pj.fit_map(spare(list("ab"), [4.0, 6.0]))
    assert fit.params["u"] == pytest.approx([1, 2, 0], abs=1e-8)
    assert fit.predict({"g": ["other", "b"]}, draws=1)["mu"][0] == pytest.approx([2, 4])
    with pytest.raises(pj.DataError, match="by position"):
        fit.predict({"g": ["c"]})


def test_a_list_that_renames_labels_goes_by_position_with_a_warning():
    @pj.model
    def numbered(m, g, y):
        m.observe("y", pj.Normal(m.param("u", over=range(len(g)))[g.codes], 1), y)

    with pytest.warns(pj.InferenceWarning, match="by position"):
        fit = pj.fit_mle(numbered(pj.groups([2, 1, 3]), [5.0, 4.0, 6.0]))
    assert fit.params["u"] == pytest.approx([4, 5, 6])


def test_columns_of_different_types_are_not_compared_in_silence():
    with pytest.warns(pj.InferenceWarning, match="count as different"):
        assert not (pj.groups([1, 2]) == pj.groups(["1", "2"])).any()


def test_a_reference_level_may_be_left_out_of_a_parameter():
    @pj.model
    def contrasts(m, g):
        u = m.param("u", over=g.labels[1:])
        m.derive("z", jnp.concatenate([jnp.zeros(1), u])[g.codes])

    found = contrasts(list("cabb")).simulate(1, params={"u": {"b": 2.0, "c": 3.0}})
    assert found["z"][0].tolist() == [3, 0, 2, 2]


def test_values_fixed_by_label_follow_the_labels_of_other_processes():
    @pj.model
    def levels(m, site, y):
        m.observe("y", pj.Normal(m.param("level", over=site)[site.codes] + m.param("shift"), 1), y)

    share = levels(["c", "a"], [30.0, 10.0])
    every = {"site": ("a", "b", "c")}
    fixed = share.fix(level={"c": 3, "b": 2, "a": 1})
    np.testing.assert_array_equal(fixed.fixed["level"], [1, 3])
    np.testing.assert_array_equal(with_labels(fixed, every).fixed["level"], [1, 2, 3])
    np.testing.assert_array_equal(with_labels(fixed.fix(level=5), every).fixed["level"], 5)
    with pytest.raises(pj.DataError, match="no entry for 'b'"):
        with_labels(share.fix(level={"c": 3, "a": 1}), every)
