"""Everything public has help that names its arguments and its result, and an example that runs."""

import dataclasses
import doctest
import inspect
import re

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import probjax as pj
from tests.test_release import Surface, is_ours

# The reference says that its examples assume these.
IMPORTS = {"pj": pj, "np": np, "pd": pd, "jax": jax, "jnp": jnp}


class Public(Surface):
    """Public functions and classes, each once, by the first path that leads to it."""

    def __init__(self):
        self.functions = {}
        self.classes = {}
        self.exported = {}
        super().__init__()

    def add_export(self, path, thing):
        if inspect.isclass(thing) or inspect.isfunction(thing):
            self.exported.setdefault(thing, path)
        super().add_export(path, thing)

    def add_function(self, path, function, method=False):
        function = getattr(function, "__func__", function)
        if path.startswith("m."):
            self.exported.setdefault(function, path)
        if not function.__name__.startswith("_") or function.__name__ == "__call__":
            self.functions.setdefault(function, path)
        super().add_function(path, function, method)

    def add_members(self, path, cls, names):
        self.classes.setdefault(cls, (path, names))
        super().add_members(path, cls, names)


PUBLIC = Public()


def cases(paths):
    return [pytest.param(thing, id=path) for thing, path in paths.items()]


def entries(text, heading):
    """The names that a section of Google-style help describes."""
    sections = re.findall(rf"^{heading}:\n((?:    .*\n?|\n)+)", text or "", re.MULTILINE)
    return set(re.findall(r"^    \**(\w+)(?: \(.*?\))?: ", "".join(sections), re.MULTILINE))


def arguments_of(function):
    names = inspect.signature(function).parameters
    return {name for name in names if name not in ("self", "cls") and not name.startswith("_")}


@pytest.mark.parametrize("function", cases(PUBLIC.functions))
def test_a_function_describes_its_arguments_and_its_result(function):
    text = inspect.getdoc(function)
    assert text
    assert entries(text, "Args") == arguments_of(function)
    if inspect.signature(function).return_annotation not in (None, "None"):
        assert "\nReturns:\n" in text


@pytest.mark.parametrize("cls", cases({cls: path for cls, (path, _) in PUBLIC.classes.items()}))
def test_a_class_describes_its_arguments_and_its_attributes(cls):
    assert cls.__doc__
    ours = [base for base in cls.__mro__ if is_ours(base)]
    texts = [inspect.cleandoc(base.__doc__ or "") for base in ours]
    described = set().union(*(entries(text, "(?:Args|Attributes)") for text in texts))
    _, members = PUBLIC.classes[cls]
    for name in members:
        member = inspect.getattr_static(cls, name, None)
        if isinstance(member, property):
            assert name in described or inspect.getdoc(getattr(cls, name)), name
    if dataclasses.is_dataclass(cls):
        assert {field.name for field in dataclasses.fields(cls)} & set(members) <= described
    elif cls in PUBLIC.exported and inspect.isfunction(cls.__init__):
        assert arguments_of(cls.__init__) <= described


@pytest.mark.parametrize("thing", cases(PUBLIC.exported))
def test_what_is_exported_has_an_example(thing):
    assert "\nExamples:\n    " in inspect.cleandoc(thing.__doc__)
    assert ">>> " in thing.__doc__


def with_examples():
    paths = {cls: path for cls, (path, _) in PUBLIC.classes.items()} | PUBLIC.functions
    return {thing: path for thing, path in paths.items() if ">>> " in (thing.__doc__ or "")}


@pytest.mark.slow
@pytest.mark.unoptimised
@pytest.mark.parametrize("thing", cases(with_examples()))
def test_an_example_prints_what_it_shows(thing, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(thing.__doc__, IMPORTS, thing.__name__, None, 0)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    outcome = runner.run(example)
    plt.close("all")
    assert outcome.attempted > 0
    assert outcome.failed == 0
