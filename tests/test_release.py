"""Programs written against a release keep working: its names and signatures stay.

Each `release_N.txt` has a line a name. It records a release, so it is never made again from later
code. With an export of the release first on PYTHONPATH, running this file prints it.
"""

import ast
import dataclasses
import inspect
import typing
from pathlib import Path

import pytest

import probjax as pj

RECORDS = ("release_1.txt", "release_2.txt")
PACKAGES = ("conjugate", "distributions", "kernels", "learn", "nn", "optimize", "plot", "scores")
OPERATORS = ("__call__", "__contains__", "__getitem__", "__iter__", "__len__")
STATEMENTS = ("param", "observe", "add", "derive", "network", "process")
SUPPORT_METHODS = ("contains", "constrain", "unconstrain", "log_jacobian")
# These pass other keywords on to the model, so a new one would capture a model's argument.
CLOSED = ("pj.Fit.predict", "pj.Posterior.predict")


def is_ours(thing):
    return (getattr(thing, "__module__", None) or "").partition(".")[0] == "probjax"


class Verbatim(str):
    __repr__ = str.__str__


def signature_of(function, method=False):
    """The parameters as text, less annotations, `self` and those named with an underscore."""
    kept = []
    for parameter in list(inspect.signature(function).parameters.values())[method:]:
        default = parameter.default
        if default is not parameter.empty and callable(default):
            default = Verbatim(default.__name__)  # Its repr holds an address.
        elif repr(default) == "<factory>":
            default = Verbatim("factory")
        if not parameter.name.startswith("_"):
            kept.append(parameter.replace(annotation=parameter.empty, default=default))
    return str(inspect.Signature(kept))


def members_of(cls):
    """Public methods, properties and fields, but not those inherited from Python's own types."""
    names = {name for base in cls.__mro__ if is_ours(base) for name in vars(base)}
    if dataclasses.is_dataclass(cls):
        names |= {field.name for field in dataclasses.fields(cls)}
    return sorted(name for name in names if not name.startswith("_") or name in OPERATORS)


def classes_in(annotation):
    if inspect.isclass(annotation) and is_ours(annotation):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from classes_in(argument)


def class_of_m():
    seen = []

    @pj.model
    def probe(m):
        seen.append(type(m))
        m.param("x", pj.Normal(0, 1))

    probe().log_density({"x": 0.0})
    return seen[0]


class Surface:
    """`lines` maps each public name to its signature, or to "" if it is not called."""

    def __init__(self):
        self.lines = {"pj.__version__": ""} if hasattr(pj, "__version__") else {}
        self.returned = []
        self.described = set()
        for name in pj.__all__:
            self.add_export(f"pj.{name}", getattr(pj, name))
        for package in PACKAGES:
            module = getattr(pj, package)
            for name in module.__all__:
                self.add_export(f"pj.{package}.{name}", getattr(module, name))
        model_function = type(pj.model(lambda m: None))
        self.add_members("m", class_of_m(), STATEMENTS)
        self.add_members("model_function", model_function, ("__call__", "from_table"))
        for cls in self.returned:  # The list grows as results lead to further results.
            if cls not in self.described:
                self.add_result(cls)

    def add_export(self, path, thing):
        if inspect.isclass(thing):
            own_init = inspect.isfunction(thing.__init__)
            self.lines[path] = signature_of(thing.__init__, method=True) if own_init else ""
            if thing not in self.described:
                self.add_members(path, thing, members_of(thing))
        elif inspect.ismodule(thing):
            self.lines[path] = signature_of(thing.__call__) if callable(thing) else ""
        elif callable(thing):
            self.add_function(path, thing)
        else:
            self.lines[path] = ""
            if path.count(".") == 1:
                self.add_members(path, type(thing), SUPPORT_METHODS)

    def add_result(self, cls):
        if issubclass(cls, tuple):  # Users unpack it, so the order of its fields counts.
            self.lines[cls.__name__] = signature_of(cls)
        self.add_members(cls.__name__, cls, members_of(cls))
        if dataclasses.is_dataclass(cls):  # A function may return a subclass of what it says.
            self.returned += filter(is_ours, cls.__subclasses__())

    def add_function(self, path, function, method=False):
        self.lines[path] = signature_of(function, method)
        self.returned += classes_in(inspect.signature(function).return_annotation)

    def add_members(self, path, cls, names):
        self.described.add(cls)
        is_record = dataclasses.is_dataclass(cls)
        fields = {field.name: field.type for field in dataclasses.fields(cls)} if is_record else {}
        for name in names:
            member = inspect.getattr_static(cls, name, None)
            if name in fields:
                self.lines[f"{path}.{name}"] = ""
                self.returned += classes_in(fields[name])
            elif inspect.isfunction(member):
                self.add_function(f"{path}.{name}", member, method=True)
            elif isinstance(member, classmethod | staticmethod):
                self.add_function(f"{path}.{name}", getattr(cls, name))
            elif hasattr(cls, name):
                self.lines[f"{path}.{name}"] = ""
                if isinstance(member, property):
                    self.returned += classes_in(member.fget.__annotations__.get("return"))


def parse(signature):
    """The positional parameters and the keyword-only ones, and whether `*` and `**` are taken."""
    given = ast.parse(f"def f{signature}: pass").body[0].args
    names = [(a.arg, "positional only") for a in given.posonlyargs]
    names += [(a.arg, "either") for a in given.args]
    defaults = [None] * (len(names) - len(given.defaults)) + [*map(ast.unparse, given.defaults)]
    positional = [(*name, default) for name, default in zip(names, defaults, strict=True)]
    keywords = {
        a.arg: default and ast.unparse(default)
        for a, default in zip(given.kwonlyargs, given.kw_defaults, strict=True)
    }
    return positional, keywords, bool(given.vararg), bool(given.kwarg)


def is_compatible(old, new, closed=False):
    """Whether every use of `old` still means the same. `new` is None for a name that has gone."""
    if new is None or not (old and new):
        return old == new
    old_positional, old_keywords, old_star, old_stars = parse(old)
    new_positional, new_keywords, new_star, new_stars = parse(new)
    if new_positional[: len(old_positional)] != old_positional:
        return False
    if not old_keywords.items() <= new_keywords.items():
        return False
    if (old_star and not new_star) or (old_stars and not new_stars):
        return False
    appended = new_positional[len(old_positional) :]
    if appended and old_star:  # It would take a value that went to *args.
        return False
    added = [default for _, _, default in appended]
    added += [default for name, default in new_keywords.items() if name not in old_keywords]
    return not added if closed else None not in added


def breaks(recorded, current):
    return [
        f"{name}{old} is now {current.get(name, 'missing') or 'not callable'}"
        for name, old in recorded.items()
        if not is_compatible(old, current.get(name), closed=name in CLOSED)
    ]


def read_record(file):
    lines = Path(__file__).with_name(file).read_text("utf-8").splitlines()
    parts = (line.partition("(") for line in lines)
    return {name: bracket + rest for name, bracket, rest in parts}


@pytest.mark.parametrize("file", RECORDS)
def test_every_released_name_and_signature_stays(file):
    assert breaks(read_record(file), Surface().lines) == []


@pytest.mark.parametrize("file", RECORDS)
def test_the_record_covers_what_is_handed_out_as_well_as_what_is_exported(file):
    expected = {"m.param", "model_function.from_table", "Regression.predict", "pj.Normal.cdf"}
    expected |= {"ChiSquaredTest.p_value", "pj.Fit.params", *CLOSED}
    assert expected <= read_record(file).keys()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        pytest.param("(a)", None, id="function removed"),
        pytest.param("", None, id="attribute removed"),
        pytest.param("(a)", "", id="method made a property"),
        pytest.param("", "()", id="property made a method"),
        pytest.param("(a, b=1)", "(a)", id="parameter removed"),
        pytest.param("(a, *, b=1)", "(a)", id="keyword removed"),
        pytest.param("(a, b)", "(a, c)", id="renamed"),
        pytest.param("(*, a=1)", "(*, b=1)", id="keyword renamed"),
        pytest.param("(a, b)", "(b, a)", id="reordered"),
        pytest.param("(a, b=1)", "(a, c=2, b=1)", id="inserted"),
        pytest.param("(a, b=1)", "(a, *, b=1)", id="made keyword only"),
        pytest.param("(a, *, b=1)", "(a, b=1)", id="made positional"),
        pytest.param("(a, b)", "(a, /, b)", id="made positional only"),
        pytest.param("(a=1)", "(a=2)", id="default changed"),
        pytest.param("(*, a='x')", "(*, a=None)", id="keyword's default changed"),
        pytest.param("(a=None)", "(a)", id="default removed"),
        pytest.param("(a)", "(a, b)", id="new required parameter"),
        pytest.param("(a)", "(a, *, b)", id="new required keyword"),
        pytest.param("(a, *rest)", "(a)", id="*args removed"),
        pytest.param("(a, *rest)", "(a, b=1, *rest)", id="*args captured"),
        pytest.param("(a, **rest)", "(a)", id="**kwargs removed"),
    ],
)
def test_a_break_is_rejected(old, new):
    assert breaks({"pj.f": old}, {} if new is None else {"pj.f": new})


@pytest.mark.parametrize(
    "new", ["(a, b=1, d=None, *, c=2)", "(a, b=1, *, d=None, c=2)", "(a, b=1, *, c=2, **rest)"]
)
def test_growth_is_allowed(new):
    assert not breaks({"pj.f": "(a, b=1, *, c=2)"}, {"pj.f": new, "pj.g": "(x)"})


@pytest.mark.parametrize("name", CLOSED)
@pytest.mark.parametrize("new", ["(table=None, *, by=0, **data)", "(table=None, by=0, **data)"])
def test_predict_may_gain_no_keyword(name, new):
    old = "(table=None, **data)"
    assert breaks({name: old}, {name: new})
    assert not breaks({"pj.f": old}, {"pj.f": new})


def test_annotations_and_private_parameters_are_ignored():
    def function(a: int, _b: str, *, c: float = 1.0, _d=None) -> int: ...

    assert signature_of(function) == "(a, *, c=1.0)"


if __name__ == "__main__":
    for name, signature in sorted(Surface().lines.items()):
        print(name + signature)
