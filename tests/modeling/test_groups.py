import numpy as np
import pandas as pd
import polars as pl
import pytest

import probjax as pj


@pytest.mark.parametrize(
    ("column", "labels", "codes"),
    [
        (["b", "a", "b"], ("a", "b"), [1, 0, 1]),
        ([10, 9, 10], (9, 10), [1, 0, 1]),
        (np.array([10.0, 9.0, 10.0]), (9, 10), [1, 0, 1]),
        (pd.Categorical(["lo", "hi", "lo"], ["lo", "mid", "hi"]), ("lo", "hi"), [0, 1, 0]),
        (
            pl.Series(["lo", "hi", "lo"], dtype=pl.Enum(["lo", "mid", "hi"])),
            ("lo", "hi"),
            [0, 1, 0],
        ),
    ],
)
def test_labels_are_sorted_unless_categories_give_an_order(column, labels, codes):
    groups = pj.groups(column)
    assert repr(groups.labels) == repr(labels) and len(groups) == 2
    np.testing.assert_array_equal(groups.codes, codes)


def test_combinations_that_occur():
    groups = pj.groups(["b", "a", "a", "b"], [1, 2, 1, 1])
    assert groups.labels == ("a:1", "a:2", "b:1")
    np.testing.assert_array_equal(groups.codes, [2, 1, 0, 2])


def test_one_value_a_group():
    groups = pj.groups(["b", "a", "b"])
    np.testing.assert_array_equal(groups.per_group([5.0, 7.0, 5.0]), [7, 5])
    np.testing.assert_array_equal(groups.per_group(pj.groups(["x", "y", "x"])).codes, [1, 0])
    with pytest.raises(pj.DataError, match="varies within 'b'"):
        groups.per_group([5, 7, 6])


def test_comparing_with_a_label_marks_its_rows():
    groups = pj.groups(["b", "a", "b"])
    np.testing.assert_array_equal(groups == "b", [True, False, True])
    with pytest.raises(pj.DataError, match="'B'"):
        _ = groups != "B"


def test_lookalike_labels_are_reported_and_kept_apart():
    with pytest.warns(pj.InferenceWarning, match="'Anoka' and 'anoka '") as caught:
        groups = pj.groups(["Anoka", "anoka ", "Cook"])
    assert len(groups) == 3 and caught[0].filename == __file__


def test_two_combinations_never_share_a_label():
    with pytest.raises(pj.DataError, match="share the label 'a:b:c'"):
        pj.groups(["a:b", "a"], ["c", "b:c"])
