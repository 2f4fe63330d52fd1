from decimal import Decimal
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from probjax import DataError
from probjax.runtime.arrays import as_finite, as_numbers, as_rows, as_series

MASKED = np.ma.masked_values([1, -9, 0], -9)
WITH_A_GAP = {
    "masked integers": MASKED,
    "masked floats": MASKED.astype("float32"),
    "masked booleans": MASKED.astype(bool),
    "masked objects": MASKED.astype(object),
    "a masked array's entries": list(MASKED),
    "None": (1, None, 0),
    "NA": [1, pd.NA, 0.0],
    "objects": np.array([1, None, 0]),
    "decimals": [Decimal(1), None, Decimal(0)],
    "fractions and booleans": np.array([Fraction(1), None, False]),
    **{name: pd.Series([1, None, 0], dtype=name) for name in ("Int8", "Float32", "boolean")},
    "extension array": pd.array([1, None, 0]),
    "polars integers": pl.Series([1, None, 0]),
    "polars booleans": pl.Series([True, None, False]),
}
TABLE = pd.DataFrame({"a": [1.0, 4.0], "b": [2, 5], "c": [3.0, 6.0]}, index=[7, 3])
OTHER_ORDER = TABLE[["c", "a", "b"]].assign(note="text")


@pytest.mark.parametrize("value", WITH_A_GAP.values(), ids=WITH_A_GAP)
def test_a_missing_value_is_nan_alone_in_a_list_and_in_a_table(value):
    assert_array_equal(as_numbers(value, "x"), [1, np.nan, 0])
    assert_array_equal(as_numbers([value, value], "x"), [[1, np.nan, 0]] * 2)
    with pytest.raises(DataError, match=r"missing.*'x' in row 1\."):
        as_finite(value, "x")
    with pytest.raises(DataError, match=r"'X' \(column 'b'\) in row 1\."):
        as_rows({"a": [1, 2, 3], "b": value}, "X")


@pytest.mark.parametrize("value", [None, pd.NA, np.ma.masked])
def test_one_missing_number(value):
    assert_array_equal(as_numbers(value, "x"), np.array(np.nan), strict=True)


def test_types_are_kept_and_plain_arrays_are_not_copied():
    pixels = np.zeros((2, 3), np.uint8)
    assert as_rows(pixels, "X") is pixels
    for value, dtype in [
        (np.ma.array([1, 2], mask=False), int),
        (pd.Series([2**62 + 1], dtype="Int64"), int),
        (pd.Series([1, None], dtype="Float32"), np.float32),
        (pd.Series([True], dtype="boolean"), bool),
        (jnp.ones(2, "float32"), np.float32),
        ([10**30], float),
    ]:
        found = as_numbers(value, "x")
        assert type(found) is np.ndarray and found.dtype == dtype


def test_a_masked_label_is_missing():
    assert as_series(np.ma.masked_equal(["a", "?"], "?")).isna().tolist() == [False, True]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([1, "2"], "text or categories, such as '2'"),
        (pd.Series([1, 2], dtype="category"), "text or categories"),
        (np.array(["2020-01-01"], "datetime64[ns]"), "not real numbers"),
        (np.ma.array(np.ones(2, "datetime64[ns]"), mask=[0, 1]), "not real numbers"),
        (np.ma.array(np.ones(1, "f8,f8"), mask=[(0, 1)]), "structured array"),
        ([1j], "not real numbers"),
        ({"a": 1}, "not real numbers"),
        ([[1, 2], [3]], "rows of different lengths"),
    ],
)
def test_what_is_not_numbers_is_named(value, message):
    with pytest.raises(DataError, match=message):
        as_numbers(value, "x")


def test_labelled_rows_and_tables_are_matched_by_name():
    columns, rows = tuple(TABLE), [row for _, row in OTHER_ORDER.iterrows()]
    records, tuples = OTHER_ORDER.to_dict("records"), list(OTHER_ORDER.itertuples())
    for table in (OTHER_ORDER, pl.DataFrame(records), rows, records, tuples):
        assert_array_equal(as_rows(table, "X", columns), TABLE)
    for row in (rows[0], records[0], tuples[0]):
        assert_array_equal(as_rows(row, "X", columns), [[1, 2, 3]])
    assert_array_equal(as_rows(pd.Series([3, 1, 2], [2, 0, 1]), "X", (0, 1, 2)), [[1, 2, 3]])


def test_a_series_with_no_labels_or_of_the_only_column_goes_by_position():
    assert_array_equal(as_rows(pd.Series([3, 1, 2]), "X", tuple(TABLE)), [3, 1, 2])
    assert_array_equal(as_rows(TABLE.a, "X", ("a",)), [1, 4])
    assert_array_equal(as_rows(TABLE.iloc[1], "X", ("a",)), [[4]])


@pytest.mark.parametrize("labels", ["xyz", "xbc", "aab"])
def test_a_row_with_other_labels_is_refused(labels):
    with pytest.raises(DataError, match=r"no column 'a'|more than one column named 'a'"):
        as_rows(pd.Series([1, 2, 3], list(labels)), "X", tuple(TABLE))


def test_a_polars_struct_is_a_column_of_labelled_rows():
    rows = pl.DataFrame({"b": [2.0], "a": [1.0]}).to_struct()
    assert as_rows(rows, "X", ("a", "b")).tolist() == [[1.0, 2.0]]
