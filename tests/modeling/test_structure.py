"""Axes are known by following the data, and the checks hold however the function reads them."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import probjax as pj
from probjax.modeling.analysis import analyse

FOUR = np.array([1.0, 2.0, 4.0, 3.0])


@pytest.mark.parametrize("xp", [jnp, np])
def test_equal_lengths_prove_nothing(xp):
    @pj.model
    def square(m, g, h, u, v, x, knots, y):
        basis = xp.abs(x[:, None] - knots) @ m.param("w", shape=4)
        m.observe("y", pj.Normal(xp.log(u)[g.codes] + v[h.codes] + basis, 1), y)

    structure = analyse(square(list("abcd"), list("dcba"), *[FOUR] * 5))
    axes = structure.axes
    columns = {column.name: column for column in structure.columns}
    assert {name for name, column in columns.items() if axes.has_rows(column)} == set("ghxy")
    assert axes.of(columns["u"]) == (axes.levels_of(columns["g"]),)
    assert axes.of(columns["v"]) == (axes.levels_of(columns["h"]),) != axes.of(columns["u"])
    assert axes.of(columns["knots"]) == axes.graph.of(structure.slot("w"))


@pytest.mark.slow
@pytest.mark.parametrize("root", [jnp.sqrt, np.sqrt])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"variance": [1, np.nan, 2, 3]}, r"data\['variance'\].* row 1"),
        ({"k": [0, 1, 2, 1]}, "out of range"),
        ({"y": [1, 2, -1, 0]}, "row 2"),
        ({"variance": [1, np.inf, 1, 1]}, r"data\['variance'\]"),
    ],
)
def test_checks_see_through_dicts_and_numpy(root, change, message):
    @pj.model
    def counts(m, data):
        effect = m.param("a", shape=2)[data["k"]] + m.param("b") * (data["x"] > 2)
        m.observe("y", pj.Poisson(log_rate=effect + root(data["variance"])), data["y"])

    data = {"x": FOUR, "k": [0, 1, 0, 1], "variance": FOUR, "y": [1, 2, 3, 1]}
    with pytest.raises(pj.DataError, match=message):
        pj.fit_mle(counts(data | change))


@pytest.mark.parametrize("padding", [0.0, np.nan])
def test_a_row_that_is_left_out_cannot_spoil_the_gradient(padding):
    @pj.model
    def pooled(m, se, effect):
        m.observe("effect", pj.Normal(m.param("mu"), se), effect, where=~jnp.isnan(effect))

    fit = pj.fit_mle(pooled([1.0, padding, 0.5], [1.0, np.nan, 2.0]))
    assert fit.params["mu"] == pytest.approx(9 / 5)
    assert fit.se["mu"] == pytest.approx(5**-0.5)


def test_a_tuple_of_integers_is_a_shape_or_else_a_column():
    @pj.model
    def line(m, x, y, shape):
        m.observe("y", pj.Normal(m.param("b", shape=shape) * x, 1), y)

    assert pj.fit_mle(line((1, 2, 3), [2.0, 4, 6], (1,))).params["b"] == pytest.approx([2])


def test_a_users_distribution_may_be_over_vectors():
    class Pair(pj.Distribution):
        support, event_shape, batch_shape = pj.real, (2,), (1,)

        def __init__(self, loc):
            self.loc = loc

        def log_prob(self, x):
            return pj.Normal(self.loc[..., None], 1).log_prob(x).sum(axis=-1)

    @pj.model
    def chain(m, y):
        m.observe("y", pj.HiddenMarkov([1.0], [[1.0]], Pair(m.param("mu", shape=1))), y)

    y = FOUR.reshape(2, 2)
    assert chain(y).log_density({"mu": [0.5]}) == pytest.approx(stats.norm(0.5).logpdf(y).sum())


def test_every_statement_has_help_for_each_argument():
    for name in ("param", "observe", "add", "derive", "network"):
        statement = getattr(pj.Recorder, name)
        arguments = list(inspect.signature(statement).parameters)[1:]
        assert all(f"{argument}:" in statement.__doc__ for argument in arguments)


def slope_through(transform, x, y):
    @pj.model
    def line(m, x, y):
        m.observe("y", pj.Normal(m.param("b") * transform(x), 1), y)

    return pj.fit_mle(line(x, y)).params["b"]


PLAIN_HABITS = {
    "isinstance": lambda x: np.log(x) - (1 if isinstance(x, np.ndarray) else 0),
    "isscalar": lambda x: np.log(x) / (x.std() if np.isscalar(x.std()) else 1),
    "text": lambda x: np.log(x) * {"4.0": 2}.get(str(x.max()), 1),
    "list": lambda x: np.log(x) * len([0] * np.argmax(x)),
    "argsort": lambda x: x[np.argsort(x)],
    "clip": lambda x: np.take(np.log(x), np.arange(2, 6), mode="clip"),
}


@pytest.mark.parametrize("habit", PLAIN_HABITS.values(), ids=PLAIN_HABITS)
def test_a_function_that_calls_numpy_does_what_it_would_with_plain_arrays(habit):
    assert slope_through(habit, FOUR, 3 * habit(FOUR)) == pytest.approx(3)


def test_gaps_that_numpy_fills_are_reported_unless_they_are_tested_for():
    x = np.array([1, np.nan, 2, 3])
    y = [2, 0, 4, 6]
    assert slope_through(lambda x: np.where(np.isnan(x), 0, x), x, y) == pytest.approx(2)
    with pytest.warns(pj.InferenceWarning, match="missing from 'x' in row 1"):
        assert slope_through(lambda x: np.fmax(x, 0), x, y) == pytest.approx(2)


def test_an_index_out_of_range_inside_a_loop_is_reported():
    @pj.model
    def looped(m, k, y):
        u = m.param("u", pj.Normal(0, 1), shape=3)
        m.observe("y", pj.Normal(jax.lax.map(lambda i: u[i], k), 1), y)

    assert pj.fit_map(looped([0, 1, 2, 0], FOUR)).converged
    with pytest.warns(pj.InferenceWarning, match="'k' is out of range in row 2"):
        pj.fit_map(looped([1, 2, 3, 1], FOUR))
