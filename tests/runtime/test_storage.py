import datetime as dt
import errno
import json
import pickle
import tracemalloc
import zipfile
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from probjax import Problem
from probjax.runtime import storage

VALUES = [
    *(None, True, 3, 10**30, -0.0, 0.1, float("nan"), float("-inf"), "é \n\ud800", b"\0a"),
    *(np.float32(0.1), np.float64("nan"), np.int8(3), np.True_, np.datetime64("2020-02")),
    *([1, (2, [])], (), {"tuple": [1], 2: {}, (1, "a"): None}, Decimal("1.50")),
    *(dt.date(2020, 2, 29), dt.time(1, 2), dt.timedelta(-1, 2, 3), dt.datetime(2020, 1, 2, 3)),
    dt.datetime(2020, 6, 1, tzinfo=ZoneInfo("Europe/Paris")),
    pd.Timestamp("2020-01-02 03:04:05.000000006"),
    pd.Timestamp("2020-06-01", tz=ZoneInfo("Europe/Paris")),
    *(pd.Timedelta(5), pd.Period("2020Q3"), pd.Period("2020-01-08", "W"), pd.Interval(0.5, 2.0)),
    Problem("boundary", ("tau",), "At zero."),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "result"


def test_values_come_back_with_their_types(path):
    storage.write(path, "test", VALUES)
    assert list(map(repr, storage.read(path, "test", [Problem]))) == list(map(repr, VALUES))
    assert storage.kind_of(path) == "test"
    assert list(path.parent.iterdir()) == [path]
    json.loads(zipfile.ZipFile(path).read("probjax.json"), parse_constant=pytest.fail)


def test_arrays_come_back(path):
    grid = np.arange(12, dtype=np.float32).reshape(3, 4)
    arrays = [grid, grid.T, grid[::2, 1], grid[:0], np.array(True), np.array(["a", "bc"])]
    arrays += [np.array([["a", None]], object), np.array(["2020-01-01"], "datetime64[D]")]
    storage.write(path, "test", arrays)
    for found, array in zip(storage.read(path, "test"), arrays, strict=True):
        np.testing.assert_array_equal(found, array, strict=True)


def test_memory_is_not_doubled(path):
    array = np.ones((4000, 4000))[:, ::2]
    tracemalloc.start()
    storage.write(path, "test", array)
    writing = tracemalloc.get_traced_memory()[1]
    storage.read(path, "test")
    reading = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert writing < 0.6 * array.nbytes and reading < 1.1 * array.nbytes


def test_a_damaged_file_never_gives_other_content(path):
    storage.write(path, "test", {"x": np.arange(5.0), "n": 17})
    whole = path.read_bytes()
    for i in range(len(whole)):
        path.write_bytes(whole[:i])
        with pytest.raises(ValueError, match="cut short"):
            storage.read(path, "test")
        path.write_bytes(whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :])
        try:
            found = storage.read(path, "test")
        except ValueError as error:
            assert str(path) in str(error)
        else:
            assert found["n"] == 17 and found["x"].tolist() == [0, 1, 2, 3, 4]


def test_foreign_newer_and_other_files_are_refused(path, monkeypatch):
    path.write_bytes(pickle.dumps([1]))
    np.savez(path.with_suffix(".npz"), x=1)
    for foreign in (path, path.with_suffix(".npz")):
        with pytest.raises(ValueError, match="not a file that probjax saved"):
            storage.kind_of(foreign)
    storage.write(path, "fit", VALUES[-1])
    with pytest.raises(ValueError, match="holds a saved fit, not a posterior"):
        storage.read(path, "posterior")
    with pytest.raises(ValueError, match="'Problem', which is not expected"):
        storage.read(path, "fit")
    monkeypatch.setattr(storage, "FORMAT", 0)
    with pytest.raises(ValueError, match="newer probjax"):
        storage.kind_of(path)


def test_a_failed_write_keeps_the_old_file(path, monkeypatch):
    def full_disk(*args, **kwargs):
        raise OSError(errno.ENOSPC, "No space left on device")

    storage.write(path, "test", "old")
    with pytest.raises(TypeError, match="Cannot save"):
        storage.write(path, "test", [print])
    monkeypatch.setattr(np.lib.format, "write_array", full_disk)
    with pytest.raises(OSError, match="No space"):
        storage.write(path, "test", np.ones(3))
    assert storage.read(path, "test") == "old"
    assert list(path.parent.iterdir()) == [path]


def test_a_path_that_cannot_be_a_file_is_named(path):
    with pytest.raises(FileNotFoundError, match="no folder"):
        storage.write(path / "inner", "test", 1)
    with pytest.raises(ValueError, match="is a folder"):
        storage.write(path.parent, "test", 1)
