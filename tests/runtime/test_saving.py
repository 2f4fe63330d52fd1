from dataclasses import dataclass

import pytest

import probjax as pj
from probjax.runtime import saving, storage


@dataclass(frozen=True)
class Detail:
    rows: int
    unit: str = "row"


@dataclass(frozen=True, eq=False)
class Example(saving.Storable):
    kind = "example"
    _records = (Detail,)

    value: float
    _detail: Detail | None = None


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setitem(saving.CLASSES, "example", [Example])
    return tmp_path / "result"


def test_fields_are_saved_by_name(path):
    Example(0.5, Detail(3)).save(path)
    assert storage.read(path, "example", [Detail]) == {"value": 0.5, "detail": Detail(3)}
    assert vars(pj.load(path)) == {"value": 0.5, "_detail": Detail(3)}


def test_a_field_that_an_older_file_lacks_takes_its_default(path):
    storage.write(path, "example", {"value": 0.5})
    assert vars(pj.load(path)) == {"value": 0.5, "_detail": None}


def test_a_field_from_a_newer_version_is_not_dropped(path):
    storage.write(path, "example", {"value": 0.5, "weights": [1, 2]})
    with pytest.raises(ValueError, match="'weights', from a newer probjax"):
        pj.load(path)
