"""Recognise a model by what it computes, since a file or a pickle holds no traced code.

A fingerprint has the parameters' names, shapes and labels, and each term's total at one point.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from probjax.modeling.checks import require_responses
from probjax.modeling.densities import evaluate_at
from probjax.modeling.layout import Quantity, arbitrary_point
from probjax.modeling.structure import Structure
from probjax.modeling.target import Target
from probjax.runtime.compiling import call

Fingerprint = Mapping[str, Any]

# The relative and absolute difference that rounding may leave between two runs of one model.
_SLACK = {np.dtype(np.float64): 1e-9, np.dtype(np.float32): 1e-4}


def describe(quantities: Iterable[Quantity]) -> list[dict[str, Any]]:
    """Quantities as plain content for a file."""
    return [
        {"name": q.name, "shape": q.shape, "labels": q.labels}
        | ({"more_labels": q.more_labels} if q.more_labels else {})
        for q in quantities
    ]


def quantities_from(content: Iterable[Mapping[str, Any]]) -> tuple[Quantity, ...]:
    """The reverse of `describe`."""
    return tuple(
        Quantity(q["name"], q["shape"], q["labels"], q.get("more_labels", ())) for q in content
    )


def fingerprint(structure: Structure, point: Mapping[str, np.ndarray]) -> Fingerprint:
    """A model's parameters, some values of them, and what it computes at those values."""
    target = structure.target
    if point.keys() != set(target.layout.names):
        point = call(_parameters, target, arbitrary_point(target.layout.size))
    terms, derived = evaluate_at(structure, point)
    return {
        "parameters": describe(target.layout.parameters),
        "point": dict(point),
        "terms": {name: np.asarray(total) for name, total in terms.items()},
        "derived": derived,
    }


def difference(saved: Fingerprint, structure: Structure) -> str:
    """How a model departs from a fingerprint; "" if it does not. It may derive more, or less."""
    require_responses(structure)
    before = {q.name: q for q in quantities_from(saved["parameters"])}
    now = {q.name: q for q in structure.target.layout.parameters}
    if before.keys() != now.keys():
        return f"its parameters are {', '.join(now)}, not {', '.join(before)}"
    for name, quantity in before.items():
        if quantity.shape != now[name].shape:
            return f"{name!r} has shape {now[name].shape}, not {quantity.shape}"
        if quantity.axis_labels != now[name].axis_labels:
            return f"{name!r} has other labels, or another order of them"
    terms, derived = evaluate_at(structure, saved["point"])
    if terms.keys() != saved["terms"].keys():
        return f"its terms are {', '.join(terms)}, not {', '.join(saved['terms'])}"
    for name, total in saved["terms"].items():
        if not _agree(terms[name], total):
            return f"the distribution or the data of {name!r} differ"
    for name, total in saved.get("derived", {}).items():
        if name in derived and not _agree(derived[name], total):
            return f"{name!r} is derived in another way, or from other data"
    return ""


def _agree(one: np.ndarray, other: np.ndarray) -> bool:
    slack = max(_SLACK[one.dtype], _SLACK[other.dtype])
    return bool(np.isclose(one, other, slack, slack, equal_nan=True))


def _parameters(target: Target, x: Any) -> dict[str, Any]:
    values = target.evaluate(x).values
    return {name: values[name] for name in target.layout.names}
