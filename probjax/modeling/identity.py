"""Recognise the model that a saved result came from. A file holds no code, so go by behaviour."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from probjax.modeling.layout import Quantity
from probjax.modeling.model import Model, target_of
from probjax.modeling.target import Target
from probjax.runtime.compiling import call
from probjax.runtime.errors import ModelError


def describe(quantities: Iterable[Quantity]) -> list[dict[str, Any]]:
    """Quantities as plain content for a file."""
    return [{"name": q.name, "shape": q.shape, "labels": q.labels} for q in quantities]


def quantities_from(content: Iterable[Mapping[str, Any]]) -> tuple[Quantity, ...]:
    """The reverse of `describe`."""
    return tuple(Quantity(q["name"], q["shape"], q["labels"]) for q in content)


def identify(result: Any) -> dict[str, Any] | None:
    """The `fingerprint` of a result's model, if it has one."""
    if "_identity" in vars(result) or result.model is None:
        return vars(result).get("_identity")
    try:
        target = target_of(result.model)
    except Exception:  # The function has been broken since, which must not cost the result.
        return None
    return fingerprint(result.model, target, result._pooled())


def fingerprint(model: Model, target: Target, draws: Mapping[str, Any]) -> dict[str, Any]:
    """A model's parameters, some values of them, and each term's log density at those values."""
    layout = target.layout
    if draws.keys() >= set(layout.names):
        point = {name: np.array(draws[name][0]) for name in layout.names}
    else:
        point = call(_parameters, target, np.sin(np.arange(1.0, layout.size + 1)) / 4)
    terms = {name: np.asarray(x) for name, x in model.terms(point).items()}
    return {"parameters": describe(layout.parameters), "point": point, "terms": terms}


def restore(result: Any, identity: Mapping[str, Any] | None) -> Any:
    """A result just read, if its model is the one that it came from."""
    vars(result)["_identity"] = identity  # So that it can be saved again without its model.
    if result.model and identity and (cause := difference(identity, result.model)):
        raise ModelError(
            f"This is not the model that the result came from: {cause}. Give pj.load the "
            "same function with the same data, and give new data to .predict."
        )
    return result


def difference(identity: Mapping[str, Any], model: Model) -> str:
    """How a model departs from a `fingerprint`; "" if it does not."""
    saved = {q.name: q for q in quantities_from(identity["parameters"])}
    given = {q.name: q for q in target_of(model).layout.parameters}
    if saved.keys() != given.keys():
        return f"its parameters are {', '.join(given)}, not {', '.join(saved)}"
    for name, quantity in saved.items():
        if quantity.shape != given[name].shape:
            return f"{name!r} has shape {given[name].shape}, not {quantity.shape}"
        if quantity.labels != given[name].labels:
            return f"{name!r} has other labels, or another order of them"
    terms = model.terms(identity["point"])
    if terms.keys() != identity["terms"].keys():
        return f"its terms are {', '.join(terms)}, not {', '.join(identity['terms'])}"
    for name, value in identity["terms"].items():
        slack = 1e-9 if value.dtype == terms[name].dtype == np.float64 else 1e-4
        if not np.isclose(terms[name], value, slack, slack, equal_nan=True):
            return f"the distribution or the data of {name!r} differ"
    return ""


def _parameters(target: Target, x: Any) -> dict[str, Any]:
    values = target.evaluate(x).values
    return {name: values[name] for name in target.layout.names}
