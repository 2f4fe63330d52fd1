"""The model that a result came from, as it was when it was fitted.

A result keeps its model's `Structure`, and works from that. In a file or a pickle it has a
`Fingerprint` instead, against which the model is checked.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypedDict, cast

import numpy as np
import pandas as pd

from probjax.modeling.analysis import analyse
from probjax.modeling.common_labels import with_labels
from probjax.modeling.encoded import Encoded
from probjax.modeling.fingerprint import (
    Fingerprint,
    describe,
    difference,
    fingerprint,
    quantities_from,
)
from probjax.modeling.labels import Labels
from probjax.modeling.record import ModelRecord
from probjax.modeling.structure import Structure
from probjax.runtime.devices import current_place
from probjax.runtime.errors import ModelError, list_some
from probjax.runtime.placement import Resident, placed
from probjax.runtime.problems import Problem
from probjax.runtime.results import Saved
from probjax.runtime.saving import Content
from probjax.runtime.settings import is_double_precision


class Pooling(TypedDict, total=False):
    """What a result's `info` says if each process loaded its own rows."""

    local_rows: dict[str, tuple[int, ...]]
    """For each such term, how many rows each process held."""
    responses: str
    """A digest of all the processes' observed values, and of how each counts."""
    common_labels: dict[str, Labels]
    """For each column whose labels differed among the processes, all of them."""


class Fitted(Protocol):
    """A `Posterior` or a `Fit`."""

    @property
    def model(self) -> ModelRecord | None: ...

    def _pooled(self) -> dict[str, np.ndarray]:
        """The stored values, each of shape (draw, ...). A fit has one draw."""


class Origin(Resident):
    """A result's `model`, with its structure, its fingerprint or both. Each is made only once."""

    def __init__(
        self,
        model: ModelRecord | None,
        known: Fingerprint | None = None,
        structure: Structure | None = None,
        point: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self.model = model
        self._fingerprint = known
        self._structure = structure
        self._point = point or {}
        # Where the structure was traced, and in what precision.
        self._place = str(current_place())
        self._is_double = None if structure is None else is_double_precision()

    @classmethod
    def of(cls, model: ModelRecord, structure: Structure, values: Mapping[str, Any]) -> "Origin":
        """That of a new result. `values` are some at which the model's density is finite."""
        names = (name for name in structure.target.layout.names if name in values)
        return cls(model, None, structure, {name: np.array(values[name]) for name in names})

    @classmethod
    def from_file(cls, model: ModelRecord | None, saved: Fingerprint | None) -> "Origin":
        """That of a result just read, if `model` is the one that it came from."""
        structure = None if model is None else analyse(model)
        if structure and saved and (cause := difference(saved, structure)):
            raise ModelError(
                f"This is not the model that the result came from: {cause}. Give pj.load the "
                "same function with the same data, and give new data to .predict."
            )
        return cls(model, saved, structure)

    def __reduce__(self) -> tuple[Any, ...]:
        return Origin, (self.model, self.fingerprint())

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self  # Like its model, it cannot change. A copy thus keeps the model as fitted.

    def _place_text(self) -> str:
        return self._place

    def _is_double_precision(self) -> bool | None:
        return self._is_double

    def fingerprint(self) -> Fingerprint | None:
        if self._fingerprint is None and self._structure is not None:
            self._fingerprint = self._take_fingerprint(self._structure)
        return self._fingerprint

    @placed
    def _take_fingerprint(self, structure: Structure) -> Fingerprint:
        return fingerprint(structure, self._point)

    def structure(self) -> Structure:
        """The model as it was fitted."""
        if self._structure is None:
            self._structure = self.require_unchanged()
            self._place = str(current_place())
            self._is_double = is_double_precision()
        elif not self._structure.is_self_contained:
            self.require_unchanged()
        return self._structure

    def require_unchanged(self) -> Structure:
        """Trace the function again, and raise if it no longer computes what was fitted."""
        assert self.model is not None
        now = analyse(self.model)
        before = self._structure
        if before and now.target.program.computes_the_same_as(before.target.program):
            return now
        if (saved := self.fingerprint()) and (cause := difference(saved, now)):
            raise ModelError(
                f"This needs the model function, which has changed since the fit: {cause}. It may "
                "read a global variable that has another value now. Restore that, or fit again."
            )
        return now


@dataclass(frozen=True, eq=False, repr=False)
class ModelResult(Saved, Resident):
    """A result with the fields `model`, `_origin` and `_quantities`.

    Its file holds the model's fingerprint in place of the first two.
    """

    def _is_double_precision(self) -> bool | None:
        origin: Origin | None = getattr(self, "_origin", None)
        return None if origin is None else origin._is_double_precision()

    def _parts(self) -> tuple[str, pd.DataFrame | None, list[str]]:
        """A formula's result prints its coefficients and scales, and not its many effects."""
        result: Any = self
        if not isinstance(function := getattr(result.model, "function", None), Encoded):
            return super()._parts()
        kept, outline = [quantity.name for quantity in result._quantities], function.outline
        names = [row for name, rows in outline.headline.items() if name in kept for row in rows]
        notes = function.notes()
        if hidden := [name for name in outline.integrated if name in kept]:
            notes.append(f"summary() also has {list_some(hidden)}.")
        return self._title(), result.summary(names=names or None), [*notes, *self._notes()]

    def _to_content(self) -> Content:
        content = super()._to_content()
        del content["origin"]
        content["model"] = origin_of(cast(Fitted, self)).fingerprint()
        content["quantities"] = describe(content["quantities"])
        return content

    @classmethod
    def _from_content(cls, content: Content, model: ModelRecord | None) -> Self:
        if model is not None and (labels := content.get("info", {}).get("common_labels")):
            model = with_labels(model, labels)
        rebuilt = {
            "model": model,
            "origin": Origin.from_file(model, content["model"]),
            "quantities": quantities_from(content["quantities"]),
        }
        return super()._from_content(content | rebuilt, model)


@dataclass(frozen=True)
class StandIn:
    """Draws that take the place of a result's own values, for prediction."""

    model: ModelRecord | None
    values: dict[str, np.ndarray]
    _origin: Origin
    problems: tuple[Problem, ...] = ()

    def _pooled(self) -> dict[str, np.ndarray]:
        return self.values


def is_fitted(result: object) -> bool:
    """Whether this follows the protocol `Fitted`."""
    return hasattr(result, "_pooled")


def origin_of(result: Fitted) -> Origin:
    """A result's origin. If its `model` has been replaced, that is the model as it is now."""
    origin = getattr(result, "_origin", None)
    if origin is not None and (result.model is None or origin.model is result.model):
        return origin
    return Origin(result.model, structure=None if result.model is None else analyse(result.model))


def origin_with_model(result: Fitted) -> Origin:
    """The same, for work that cannot be done without the model."""
    if not is_fitted(result):
        cure = " Give it to pj.sample or pj.fit_mle first." * isinstance(result, ModelRecord)
        raise TypeError(f"Expected a Posterior or a Fit, not {type(result).__name__}.{cure}")
    if result.model is None:
        raise ModelError("This needs the result's model. Read it with pj.load(path, model).")
    return origin_of(result)


def structure_of(result: Fitted) -> Structure:
    """The model behind a result, as it was fitted."""
    return origin_with_model(result).structure()


def has_all_rows(result: object) -> bool:
    """False if several processes loaded the rows, so that its model has those of only one."""
    info = getattr(result, "info", None)
    counts = info.get("local_rows", {}) if isinstance(info, Mapping) else {}
    return all(len(by_process) == 1 for by_process in counts.values())


def require_all_rows(result: object, purpose: str, cure: str = "") -> None:
    """Refuse work that would take one process's rows for all that were fitted."""
    if not has_all_rows(result):
        raise ModelError(
            f"{purpose} needs all the fitted rows, but under local_rows= a result has those of "
            f"only one process. {cure}".strip()
        )


def info_of(structure: Structure) -> dict[str, Any]:
    """For a result's `info`: how the model read its data, where the user did not say."""
    function = structure.model.function
    units = {name: p.domain.unit for name, p in structure.placings.items() if p.domain.unit}
    info = function.outline.info if isinstance(function, Encoded) else {}
    imputed = {term: structure.sites[name].shape[0] for name, term in structure.imputed.items()}
    found = {"time_units": units, "imputed": imputed}
    return info | {key: value for key, value in found.items() if value}
