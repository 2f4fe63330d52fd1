"""Points as numbers: their coordinates, the distinct ones, and which of those each point is."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from probjax.processes.base import Domain, Labels, Points
from probjax.processes.dates import Calendar, find_calendar
from probjax.runtime.errors import DataError, list_rows

# Points closer than this share of their range differ by rounding alone, as 0.1 + 0.2 and 0.3 do.
_ROUNDING = 1e-12
_COMPACT_DATE = re.compile(r"[12]\d{3}[01]\d[0-3]\d")  # ISO 8601's YYYYMMDD.
_LARGEST_WHOLE = 2**53  # That a float holds exactly.


@dataclass(frozen=True, eq=False)
class Measured(Domain):
    """A domain of numbers, or of dates that its `calendar` turns into numbers."""

    calendar: Calendar | None

    @property
    def unit(self) -> str:
        return "" if self.calendar is None else self.calendar.unit


@dataclass(frozen=True, eq=False)
class Located(Measured):
    """A domain with an entry for each distinct point, whose sorted `coordinates` it keeps."""

    coordinates: np.ndarray


def calendar_of(at: Points) -> Calendar | None:
    """The calendar of the fitted points; None if they are numbers."""
    if at.labels is None or _as_numbers(at.labels) is not None:
        return None
    return find_calendar(at.labels, at.name)


def measure(at: Points, calendar: Calendar | None) -> np.ndarray:
    """The coordinates of each row, checked, in NumPy."""
    if at.labels is not None:
        return _measure_labels(at.labels, calendar, at.name)[np.asarray(at.values)]
    if calendar is not None:
        raise _not_dates(at.name)
    coordinates = np.asarray(at.values, float)
    if (wrong := ~np.isfinite(coordinates)).any():
        raise DataError(
            f"at= of {at.name!r} is missing or infinite in {list_rows(wrong)}. Drop those rows."
        )
    is_large = np.abs(coordinates).max() > _LARGEST_WHOLE
    if is_large and len(np.unique(coordinates)) < len(np.unique(at.values)):
        raise DataError(
            f"The numbers in at= of {at.name!r} are too large to tell apart. Subtract the least."
        )
    return coordinates


def at_each_row(function: Callable[[Array], Array], at: Points, calendar: Calendar | None) -> Array:
    """A function of the coordinates of traced points. For labels it is worked out once each."""
    if at.labels is None:
        return function(jnp.asarray(at.values, float))
    return function(jnp.asarray(_measure_labels(at.labels, calendar, at.name)))[at.values]


def locate(at: Points) -> Located:
    """The distinct fitted points. A label that has no rows is one too."""
    calendar = calendar_of(at)
    if at.labels is not None:
        at = at._replace(values=np.arange(len(at.labels)))
    coordinates = measure(at, calendar)
    distinct, firsts = np.unique(coordinates, axis=0, return_index=True)
    if distinct.ndim == 1:
        is_apart = np.diff(distinct, prepend=-np.inf) > _ROUNDING * np.ptp(distinct)
        distinct, firsts = distinct[is_apart], firsts[is_apart]
    labels = _as_labels(distinct) if at.labels is None else tuple(at.labels[i] for i in firsts)
    return Located(len(distinct), labels, calendar, distinct)


def nearest(distinct: np.ndarray, points: Array) -> Array:
    """The number of the nearest of some sorted points to each of others, which may be traced."""
    if distinct.ndim > 1:
        return jnp.argmin(jnp.sum(jnp.abs(points[:, None] - distinct), axis=-1), axis=1)
    if np.all(np.diff(distinct) == 1):
        steps = jnp.round(points - distinct[:1])
        return jnp.clip(steps, 0, len(distinct) - 1).astype(int)
    return jnp.searchsorted((distinct[1:] + distinct[:-1]) / 2, points)


def with_new(fitted: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct points that were not fitted, sorted; and each point's place after `fitted`."""
    if fitted.ndim == 1:
        close = fitted[np.searchsorted((fitted[1:] + fitted[:-1]) / 2, points)]
        points = np.where(np.abs(points - close) <= _ROUNDING * np.ptp(fitted), close, points)
    both = np.concatenate([fitted, points])
    distinct, firsts, numbers = np.unique(both, True, True, axis=0)
    is_new = firsts >= len(fitted)
    places = np.where(is_new, len(fitted) + np.cumsum(is_new) - 1, firsts)
    return distinct[is_new], places[numbers.ravel()[len(fitted) :]]


def label_of(at: Points, row: int) -> str:
    """A row's point as the user wrote it, for a message."""
    value = np.asarray(at.values)[row]
    return str(value if at.labels is None else at.labels[value])


def _measure_labels(labels: Labels, calendar: Calendar | None, name: str) -> np.ndarray:
    if calendar is not None:
        if any(isinstance(label, int | float) for label in labels):
            raise _not_dates(name)
        return calendar.count(labels, name)
    if (numbers := _as_numbers(labels)) is None:
        raise DataError(f"{name!r} was fitted at numbers, so its new points must be numbers too.")
    return numbers


def _not_dates(name: str) -> DataError:
    return DataError(f"{name!r} is a process at dates, so its points must be dates, not numbers.")


def _as_numbers(labels: Labels) -> np.ndarray | None:
    """Categories or text that are all numbers."""
    if not all(isinstance(label, int | float | str) for label in labels):
        return None
    if all(isinstance(label, str) and _COMPACT_DATE.fullmatch(label) for label in labels):
        return None
    numbers = np.asarray(pd.to_numeric(pd.Series(labels, dtype=object), errors="coerce"), float)
    return numbers if np.isfinite(numbers).all() else None


def _as_labels(distinct: np.ndarray) -> Labels:
    is_whole = not np.any(distinct % 1) and np.abs(distinct).max() < _LARGEST_WHOLE
    numbers = (distinct.astype(int) if is_whole else distinct).tolist()
    return tuple(numbers if distinct.ndim == 1 else map(tuple, numbers))
