"""Points and maps as users hold them, and the errors for those that cannot be used."""

import datetime
import io
from collections import abc
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import probjax as pj
from probjax.modeling.analysis import analyse, checked_structure
from tests.processes import dense

STEPS = np.array([7, 0, 3, 1, 3, 10])
WALK = pj.RandomWalk(1.0, initial=pj.Normal(0, 1))
PAIRS = [("a", "b"), ("b", "c"), ("c", "d")]
MAP = pj.adjacency(PAIRS, labels=list("abcde"))


def dates(start, frequency, **options):
    return pd.Series(pd.date_range(start, periods=11, freq=frequency, **options)[STEPS])


SPRING = dates("2021-03-24", "D", tz="Europe/Berlin")
TIMES = {
    "integers": (STEPS + 1990, ""),
    "nullable": (pd.Series(STEPS, dtype="Int32"), ""),
    "float32": (STEPS.astype(np.float32) + 0.5, ""),
    "categories": (pd.Categorical(STEPS, categories=STEPS[[0, 1, 2, 3, 5]]), ""),
    "numbers as text": ([str(step + 5) for step in STEPS], ""),
    "years": (dates("1990-07-01", "YS-JUL"), "year"),
    "quarter ends": (dates("1990-03-31", "QE"), "quarter"),
    "mid-month": (dates("1990-01-01", "MS") + pd.Timedelta(days=14), "month"),
    "month ends": (dates("2020-02-29", "ME"), "month"),
    "periods": (dates("1990-01-01", "MS").dt.to_period("M"), "month"),
    "text": (dates("1990-01-01", "MS").dt.strftime("%Y-%m-%d"), "month"),
    "compact text": (dates("1990-01-28", "D").dt.strftime("%Y%m%d"), "day"),
    "weeks": (dates("2020-01-05", "W").dt.date, "week"),
    "polars": (pl.Series(dates("2020-02-25", "D").dt.date.tolist()), "day"),
    "summer time": (SPRING, "day"),
    "summer time in UTC": (SPRING.dt.tz_convert("UTC"), "day"),
    "months in UTC": (dates("2021-01-01", "MS", tz="Europe/London").dt.tz_convert("UTC"), "month"),
    "the repeated hour": (dates("2021-10-30 23:00", "h", tz="Europe/Berlin"), "hour"),
    "quarter hours": (dates("2021-10-30", "15min").to_numpy("M8[s]"), "15 minutes"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TIMES)
def test_times_in_any_form_count_the_same_steps(name):
    at, unit = TIMES[name]
    structure = analyse(dense.model_of(pj.AR([0.5, 0.2], 1.0), at))
    domain = structure.placings["x"].domain
    np.testing.assert_array_equal(domain.coordinates - domain.coordinates[0], [0, 1, 3, 7, 10])
    design = structure.evaluate(structure.slots.inspection.processes["x"].design)
    np.testing.assert_array_equal(design, [3, 0, 2, 1, 2, 4])
    assert domain.unit == unit


def test_times_that_differ_by_rounding_are_one():
    assert analyse(dense.model_of(WALK, [0.1 + 0.2, 0.3, 1.0])).sites["x"].shape == (2,)


MATRIX = np.eye(5, k=1) * [0, 1, 1, 1, 0]
NEIGHBOURS = {"b": ["a", "c"], "d": {"c"}, "e": []}


class Edges(dict, abc.Set):
    """As NetworkX has them: a set of pairs, and a mapping from each to its attributes."""


MAPS = {
    "libpysal": (SimpleNamespace(neighbors=NEIGHBOURS), None),
    "networkx": (SimpleNamespace(neighbors=NEIGHBOURS.get, adj=NEIGHBOURS), None),
    "edges": (Edges({pair: {} for pair in PAIRS}), list("abcde")),
    "repeats": ([*PAIRS, ("b", "a"), ("a", "b"), ("c", "c")], list("edcba")),
    "mapping": (NEIGHBOURS, None),
    "frame": (pd.DataFrame(PAIRS).astype("category"), list("abcde")),
    "polars": (pl.DataFrame(PAIRS, orient="row"), list("abcde")),
    "array": (np.array(PAIRS), np.array(list("abcde"))),
    "triangle": (sparse.csr_matrix(MATRIX), list("abcde")),
    "dense": ((MATRIX + MATRIX.T > 0)[::-1, ::-1], list("edcba")),
    "labelled": (pd.DataFrame(MATRIX, list("abcde"), list("abcde")).iloc[:, ::-1], list("bacde")),
}


@pytest.mark.parametrize("name", MAPS)
def test_maps_in_any_form_are_the_same(name):
    pairs, labels = MAPS[name]
    found = pj.adjacency(pairs, labels=labels)
    assert (found.labels, found.pairs) == (tuple("abcde"), PAIRS)


def test_a_numbered_matrix_may_have_its_rows_in_another_order():
    assert pj.adjacency(pd.DataFrame(MATRIX).iloc[::-1]).pairs == [(0, 1), (1, 2), (2, 3)]


def test_two_pairs_of_numbers_are_no_matrix():
    assert pj.adjacency(np.array([[0, 1], [1, 2]])).pairs == [(0, 1), (1, 2)]


@pytest.mark.parametrize(
    ("pairs", "labels", "cause"),
    [
        (MATRIX / 2, None, "either neighbours"),
        (sparse.eye(3), "ab", "shape"),
        (PAIRS, list("abc"), "'d', which labels= has not"),
        ([("a", "b"), ("B ", "c")], None, "differ only in case"),
        ([("a", None)], None, "no label"),
        ([("a", "b", "c"), ("b", "a")], None, "two labels"),
        ({"a": "bc"}, None, "list of labels"),
        ({"from": ["a", "b"], "to": ["b", "c"]}, None, "two columns of pairs"),
        ([(["a"], ["b"])], None, "text or a number"),
        ([("a", "b")], 3, "list of the areas"),
        (pd.Series({0: [1, 2], 1: [0, 2], 2: [0, 1]}), None, "to_dict"),
        (None, None, "takes pairs of labels"),
    ],
)
def test_a_faulty_map(pairs, labels, cause):
    with pytest.raises(pj.DataError, match=cause):
        pj.adjacency(pairs, labels=labels)


RBF = pj.kernels.RBF(1.0, 1.0)
NAIVE_AND_AWARE = [datetime.datetime(2020, 1, 1).isoformat(), "2020-01-02T00:00+01:00"]


@pytest.mark.parametrize(
    ("process", "at", "cause"),
    [
        (pj.ICAR(MAP, 1.0), ["a", "f"], r"'f' \(row 1\), which is not on the map"),
        (pj.ICAR(MAP, 1.0), ["A ", "b"], "The map has 'a'"),
        (pj.BYM2(pj.adjacency([(1, 2), (2, 4)]), 1.0, 0.5), [1, 3], "not on the map"),
        (pj.BYM2(MAP, 1.0, 1.5), ["a"], "mixing must be from 0 to 1"),
        (pj.AR(0.5, 1.0), [0, 1, 2.5], r"2.5 \(row 2\) is off the grid"),
        (pj.AR(1.0, 1.0), STEPS, "stationary"),
        (pj.AR([0.6, 0.5], 1.0), STEPS, "stationary"),
        (pj.AR(partial=[0.6, -1.2], scale=1.0), STEPS, "partial autocorrelations"),
        (pj.AR([0.5, 0.1], 1.0), STEPS * 86_400, "rescale"),
        (pj.Seasonal(7, 1.0), [0, 1, 2, 3, 4, 7, 8], "only 5 of its 7 seasons"),
        (pj.RandomWalk(-1.0), STEPS, "scale cannot be negative"),
        (pj.RandomWalk(np.ones(6)), STEPS, "must be one number"),
        (WALK, [0, np.nan], "missing or infinite in row 1"),
        (WALK, ["01/02/2020", "02/02/2020"], "numbers or dates"),
        (WALK, NAIVE_AND_AWARE, "time zone"),
        (WALK, pd.date_range("2020", periods=3, freq="100ns"), "microsecond"),
        (WALK, np.arange(3) + 1_600_000_000_000_000_000, "too large"),
        (WALK, np.ones((3, 2)), "one column"),
        (pj.GP(RBF), np.arange(3001), "basis="),
        (pj.GP(RBF, basis=20), np.random.default_rng(0).random((9, 3)), "8,000 basis functions"),
        (pj.GP(RBF * RBF, basis=20), STEPS, "exact process"),
        (pj.GP(pj.kernels.RBF(1, [1, 2])), STEPS, "one for each column"),
        (pj.GP(pj.kernels.RBF(1, 0) + RBF), STEPS, "length of its kernel"),
        (pj.Spline(1.0), STEPS, "only 5 distinct"),
        (pj.Normal(0, 1), STEPS, "needs a process"),
    ],
)
def test_bad_input_names_its_cause(process, at, cause):
    with pytest.raises((pj.DataError, pj.ModelError), match=cause):
        checked_structure(dense.model_of(process, at))


def test_points_may_be_computed_but_not_from_a_parameter():
    @pj.model
    def computed(m, x, xp, learn):
        stretch = m.param("stretch", pj.positive) if learn else 2.0
        m.process("f", pj.GP(RBF), at=xp.column_stack([stretch * xp.abs(x), x**2]))

    for xp in (jnp, np):
        site = analyse(computed(np.array([-1.0, 1.0, 0.25]), xp, False)).sites["f"]
        assert site.quantity.labels == ((0.5, 0.0625), (2.0, 1.0))
    with pytest.raises(pj.ModelError, match="depends on a parameter"):
        analyse(computed(np.array([-1.0, 1.0, 0.25]), jnp, True))


def test_a_coefficient_for_each_copy_is_not_taken_for_lags():
    @pj.model
    def panel(m, time, firm, index):
        phi = m.param("phi", pj.Uniform(-0.4, 0.4), over=firm)
        m.process("x", pj.AR(phi[index], 1.0), at=time, by=firm)

    firm = list("aabbab")
    assert checked_structure(panel(STEPS, firm, np.s_[:, None])).sites["x"].shape == (2, 5)
    with pytest.raises(pj.ModelError, match=r"phi\[:, None\]"):
        checked_structure(panel(STEPS, firm, np.s_[:]))


def test_simulation_refuses_a_flat_part_and_a_non_stationary_value():
    with pytest.raises(pj.ModelError, match="no initial="):
        dense.model_of(pj.RandomWalk(1.0), STEPS).simulate()
    with pytest.raises(pj.ModelError, match="no slope="):
        dense.model_of(pj.Spline(1.0, k=4), STEPS).simulate()

    @pj.model
    def series(m):
        m.process("x", pj.AR(m.param("phi", pj.Normal(0, 1)), 1.0), at=range(5))

    with pytest.raises(pj.ModelError, match="stationary"):
        series().simulate(params={"phi": 1.1})


def test_an_hour_off_a_daily_grid_is_no_change_of_the_clocks():
    calendar = analyse(dense.model_of(WALK, SPRING)).placings["x"].domain.calendar
    later = pd.to_datetime(["2021-06-01 00:00", "2021-06-01 01:00"]).tz_localize("Europe/Berlin")
    np.testing.assert_allclose(calendar.count(tuple(later), "x"), [69, 69 + 1 / 24])


def test_a_zero_sum_has_one_scale_a_vector():
    with pytest.raises(pj.ModelError, match="does not broadcast"):
        analyse(pj.model(lambda m: m.param("a", pj.ZeroSumNormal([1, 2]), over=["x", "y"]))())


@pj.model
def seasons(m, date, y):
    m.observe("y", pj.Normal(m.process("s", pj.Seasonal(12, 0.5), at=date), 1), y)


@pytest.mark.parametrize(("frequency", "apart"), [("MS", 31), ("W", 7)])
def test_one_date_off_the_grid_is_warned_of(frequency, apart):
    date = pd.Series(pd.date_range("1920-01-01", periods=24, freq=frequency))
    checked_structure(seasons(date, np.ones(24)))
    date[12] += pd.Timedelta(days=1)
    with pytest.warns(pj.InferenceWarning, match=f"day.*about {apart} such steps apart"):
        checked_structure(seasons(date, np.ones(24)))


def test_dates_that_are_really_uneven_are_not_warned_of():
    days = np.cumsum([3, 9, 4, 17, 6, 8, 5, 13] * 5).astype("m8[D]")
    structure = checked_structure(seasons(np.datetime64("2020-01-01") + days, np.ones(40)))
    assert structure.placings["s"].domain.unit == "day"


def test_a_labelled_matrix_keeps_its_map_through_a_file_or_a_dict():
    path = pd.DataFrame([[0, 1, 0], [1, 0, 1], [0, 1, 0]], index=[1, 0, 2], columns=[1, 0, 2])
    read = pd.read_csv(io.StringIO(path.to_csv()), index_col=0)
    for given in (read, read.iloc[::-1], path.to_dict()):
        assert pj.adjacency(given).pairs == [(0, 1), (0, 2)]
    with pytest.raises(pj.DataError, match="columns of a matrix"):
        pj.adjacency(path.to_dict("list"))
    with pytest.raises(pj.DataError, match="other labels on its columns"):
        pj.adjacency(path.set_axis(["V1", "V2", "V3"], axis=1))


def test_gaps_that_share_a_factor_are_warned_of():
    with pytest.warns(pj.InferenceWarning, match="multiples of 2 such steps.*sign"):
        checked_structure(dense.model_of(pj.AR(0.5, 1.0), 1900 + 2 * np.arange(8)))
