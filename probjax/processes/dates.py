"""Count dates in the largest calendar step that all the fitted ones fall on."""

import datetime
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from probjax.processes.base import Labels
from probjax.runtime.errors import DataError, list_some

_HOUR = 3_600_000_000  # Every duration here is in microseconds.
_DAY = 24 * _HOUR
_SHORT_UNITS = {"hour": _HOUR, "minute": 60_000_000, "second": 1_000_000, "microsecond": 1}
_MONTHS = {"year": 12, "quarter": 3, "month": 1}
_LAST_DAY = 31  # Of a month, however long it is.


@dataclass(frozen=True)
class Calendar:
    """A way to count dates, from the first fitted one.

    Attributes:
        unit: The step, in words.
        origin: The first fitted date.
        duration: Of a step, unless that is some months.
        months: In a step; or 0.
        day: Of the month, on which such steps fall.
        wanders: Whether the fitted dates' time of day moves by an hour, as another zone's does.
    """

    unit: str
    origin: pd.Timestamp
    duration: int = _DAY
    months: int = 0
    day: int = 0
    wanders: bool = False

    def count(self, labels: Labels, name: str) -> np.ndarray:
        """How many steps each date is after the origin, with a fraction if it is between two."""
        elapsed = _elapsed(labels, self.origin, name)
        if self.duration >= _DAY:
            elapsed = _on_the_clock(elapsed, self.origin)
        if self.wanders:
            elapsed = _without_clock_changes(elapsed)
        if not self.months:
            return elapsed / self.duration
        days = elapsed / _DAY
        reach = int(np.abs(days).max() // 28) + 2
        months = np.arange(-reach, reach + 1)
        return np.interp(days, _days_to(self.origin, months, self.day), months) / self.months


def find_calendar(labels: Labels, name: str) -> Calendar:
    """The calendar of some fitted dates."""
    origin = as_timestamp(labels[int(np.argmin(_instants(labels, name)))])
    exact = np.unique(_elapsed(labels, origin, name))
    elapsed = _on_the_clock(exact, origin)
    if wanders := origin.tz is not None and bool(np.any(elapsed % _DAY)):
        elapsed = _without_clock_changes(elapsed)
    if np.any(elapsed % _DAY) or np.any(np.diff(elapsed) == 0):
        duration = int(np.gcd.reduce(exact))
        unit = next(unit for unit, length in _SHORT_UNITS.items() if duration % length == 0)
        count = duration // _SHORT_UNITS[unit]
        return Calendar(unit if count == 1 else f"{count} {unit}s", origin, duration)
    days = [_LAST_DAY, origin.day] if origin.is_month_end else [origin.day]
    daily = Calendar("day", origin, wanders=wanders)
    candidates = [
        *(replace(daily, unit=unit, months=n, day=d) for unit, n in _MONTHS.items() for d in days),
        replace(daily, unit="week", duration=7 * _DAY),
    ]
    fitting = (c for c in candidates if not np.any(c.count(labels, name) % 1))
    return next(fitting, daily)


def _days_to(origin: pd.Timestamp, months: np.ndarray, day: int) -> np.ndarray:
    """From the origin to this day of each of some later months, or to the end of a shorter one."""
    start = np.datetime64(origin.date())
    firsts, nexts = (start.astype("M8[M]") + n.astype("m8[M]") for n in (months, months + 1))
    return np.minimum((firsts - start).astype(int) + day, (nexts - start).astype(int)) - 1


def _on_the_clock(elapsed: np.ndarray, origin: pd.Timestamp) -> np.ndarray:
    """These lengths of time from the origin, as the clocks of its zone would show them."""
    if origin.tz is None:
        return elapsed
    later = origin + pd.to_timedelta(elapsed, "us")
    return (later.tz_localize(None) - origin.tz_localize(None)).as_unit("us").asi8


def _without_clock_changes(elapsed: np.ndarray) -> np.ndarray:
    """Across the start or end of summer time, some whole days last an hour less or more."""
    whole = (elapsed + _DAY // 2) // _DAY * _DAY
    return np.where(np.abs(elapsed - whole) == _HOUR, whole, elapsed)


def _elapsed(labels: Labels, origin: pd.Timestamp, name: str) -> np.ndarray:
    instants = _instants(labels, name)
    if any((as_timestamp(label).tz is None) != (origin.tz is None) for label in labels):
        raise DataError(
            f"Some dates in at= of {name!r}, fitted or new, have a time zone and others have "
            "none, so they cannot be compared. Give all of them one (tz_localize), or none."
        )
    return instants - _instants((origin,), name)[0]


def _instants(labels: Labels, name: str) -> np.ndarray:
    """Since 1970 in UTC. Text must be in ISO 8601, as "01/02/2020" could be either of two days."""
    plain = [as_timestamp(x) if isinstance(x, pd.Period) else x for x in labels]
    known = [x if isinstance(x, str | datetime.date | np.datetime64) else None for x in plain]
    text = [x.strip() if isinstance(x, str) else x for x in known]
    dates = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
    if dates.hasnans:
        wrong = (repr(labels[place]) for place in np.flatnonzero(dates.isna()))
        raise DataError(
            f"at= of {name!r} must hold numbers or dates, but it has {list_some(wrong, 3)}. "
            "Convert it with pandas.to_numeric or pandas.to_datetime."
        )
    if np.any(dates.nanosecond):
        raise DataError(
            f"at= of {name!r} has dates finer than a microsecond. Round them, or give numbers."
        )
    return dates.as_unit("us").asi8


def as_timestamp(label: object) -> pd.Timestamp:
    """A date in any form. A period stands for its start."""
    return label.to_timestamp() if isinstance(label, pd.Period) else pd.Timestamp(label)
