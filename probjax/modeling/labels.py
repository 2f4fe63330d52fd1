"""Match labels with labels: those of new data, or of a user's values, with a model's own."""

import itertools
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from probjax.runtime.arrays import unmasked
from probjax.runtime.errors import DataError, list_some
from probjax.runtime.problems import warn

Labels = tuple[Hashable, ...]
# A user's value for a parameter: an array in the order of its labels, or entries by label.
ParameterValue = ArrayLike | pd.Series | pd.DataFrame | Mapping[Any, Any]

UNSEEN = -1  # The place of a label that is not among the known ones.


def places_of(labels: Iterable[Hashable], known: Labels) -> np.ndarray:
    """Where each label is among the `known` ones, or `UNSEEN`."""
    exact = {label: place for place, label in enumerate(known)}
    # 0.1 read as a float32 is 0.10000000149. Two floats match if either is the other, so rounded.
    floats = {label: place for label, place in exact.items() if isinstance(label, float)}
    rounded = {_as_float32(label): place for label, place in floats.items()}

    def find(label: Hashable) -> int:
        if label in exact:
            return exact[label]
        if isinstance(label, float):
            return floats.get(_as_float32(label), rounded.get(label, UNSEEN))
        return UNSEEN

    return np.array([find(label) for label in labels], np.int64)


def unseen_among(labels: Iterable[Hashable], known: Labels, name: str) -> Labels:
    """The labels that are not known, each once. One that only looks new is an error."""
    distinct = list(dict.fromkeys(labels))
    is_unseen = places_of(distinct, known) == UNSEEN
    unseen = tuple(distinct[i] for i in np.flatnonzero(is_unseen))
    _refuse_lookalikes(name, unseen, known)
    return unseen


def _refuse_lookalikes(name: str, unseen: Sequence[Hashable], known: Labels) -> None:
    """A label that is new only in its case, spaces or type would be taken for a new group."""
    spellings = {_spelling_of_any_type(label): label for label in known if unseen}
    for label in unseen:
        if (spelling := _spelling_of_any_type(label)) in spellings:
            raise DataError(
                f"The label {label!r} of {name!r} is new, but differs from the fitted "
                f"{spellings[spelling]!r} only in case, outer spaces, Unicode form or type. Write "
                "it as it was fitted, or give a new group a name of its own."
            )


def warn_of_lookalikes(name: str, labels: Iterable[Hashable]) -> None:
    """Warn of labels that are probably one label, typed in two ways."""
    spellings = defaultdict(list)
    for label in labels:
        spellings[spelling_of(label)].append(label)
    alike = [same for same in spellings.values() if len(same) > 1]
    if alike:
        pairs = (" and ".join(map(ascii, same)) for same in alike)
        warn(
            f"{name!r} has labels that differ only in case, outer spaces or Unicode form: "
            f"{list_some(pairs)}. They count as different groups; if they are the same, spell "
            "them the same."
        )


def warn_of_other_spellings(names: tuple[str, str], one: Labels, other: Labels) -> None:
    """Warn of labels that two compared columns have in different forms, such as 1 and "1"."""
    spellings = {_spelling_of_any_type(label): label for label in one}
    unseen = (other[place] for place in np.flatnonzero(places_of(other, one) == UNSEEN))
    for label in (label for label in unseen if _spelling_of_any_type(label) in spellings):
        warn(
            f"{names[0]!r} has the label {spellings[_spelling_of_any_type(label)]!r} and "
            f"{names[1]!r} has {label!r}, which count as different. If they are the same, give "
            "the columns the same type and spelling."
        )
        break


def has_labels(value: object) -> bool:
    """Whether a value comes with labels of its own."""
    return isinstance(value, pd.Series | pd.DataFrame | Mapping)


def in_order_of(value: Any, labels: Sequence[Labels | None], name: str) -> Any:
    """A user's value for a quantity, in the order of the quantity's labels.

    Args:
        value: A Series, a data frame or a dict is matched by label. Anything else stays as it is.
        labels: Those of the quantity's leading axes; None for an axis that has none.
        name: The quantity's.
    """
    if len(labels) > 1 and all(labels) and _is_by_cell(value, labels, name):
        cells = tuple(",".join(map(str, cell)) for cell in itertools.product(*labels))  # type: ignore[arg-type]
        keys = [",".join(map(str, k)) if isinstance(k, tuple) else k for k in value.keys()]  # noqa: SIM118
        entries = np.array(unmasked([entry for _, entry in value.items()]))
        matched = entries[_matching(pd.Index(keys), cells, name)]
        return matched.reshape(*map(len, labels), *entries.shape[1:])  # type: ignore[arg-type]
    if isinstance(value, Mapping) and any(labels):
        rows = _matching(pd.Index(list(value), tupleize_cols=False), labels[0], name)
        parts = unmasked(list(value.values()))
        return np.array([in_order_of(parts[row], labels[1:], name) for row in rows])
    if not isinstance(value, pd.Series | pd.DataFrame):
        return value
    if len(labels) > value.ndim:
        labels = labels[-value.ndim :]  # As in broadcasting.
    for axis, (index, wanted) in enumerate(zip(value.axes, labels, strict=False)):
        value = value.take(_matching(index, wanted, name), axis=axis)
    return value


def _is_by_cell(value: Any, labels: Sequence[Labels | None], name: str) -> bool:
    """Whether a value's keys are combinations of labels: tuples, or the rows of a summary."""
    if not isinstance(value, pd.Series | Mapping) or not len(value):
        return False
    key = next(iter(value.keys()))
    return len(key) == len(labels) if isinstance(key, tuple) else str(key).startswith(f"{name}[")


def _matching(index: pd.Index, wanted: Labels | None, name: str) -> np.ndarray:
    """For each wanted label, its position in a pandas index."""
    positions = np.arange(len(index))
    if wanted is None:
        return positions
    own = tuple(index.tolist())
    spellings = [wanted, [f"{name}[{label}]" for label in wanted]]  # The second is a summary's.
    if isinstance(index, pd.MultiIndex):  # As `groups` labels the combinations of columns.
        own = tuple(":".join(map(str, parts)) for parts in own)
    for spelling in spellings:
        places = places_of(spelling, own)
        if (places != UNSEEN).all() and index.is_unique:
            return places
    if index.equals(pd.RangeIndex(len(index))):  # The index that pandas makes when given none.
        return positions
    missing = [wanted[i] for i in np.flatnonzero(places_of(wanted, own) == UNSEEN)]
    shared = set(map(_spelling_of_any_type, own)) & set(map(_spelling_of_any_type, wanted))
    if shared or len(index) not in (1, len(wanted)):
        fault = f"has no entry for {list_some(map(repr, missing))}" if missing else "repeats labels"
        raise DataError(
            f"The value given for {name!r} {fault}. Its labels are {list_some(map(repr, own))}. "
            "Give one entry for each label, or an array in the labels' order."
        )
    warn(
        f"The value given for {name!r} has the labels {list_some(map(repr, own))}, but {name!r} "
        f"has {list_some(map(repr, wanted))}. They are paired by position."
    )
    return positions


def _as_float32(label: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(label))


def spelling_of(label: Hashable) -> str:
    """The same for labels that differ only in case, outer spaces or Unicode form."""
    return unicodedata.normalize("NFKC", str(label)).strip().casefold()


def _spelling_of_any_type(label: Hashable) -> str:
    """The same for a date or a code such as "007", whether or not it was read as text."""
    text = spelling_of(label).removesuffix(" 00:00:00")
    return text.lstrip("0") if text.isdigit() else text
