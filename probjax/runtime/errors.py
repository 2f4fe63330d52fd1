"""Faults that stop a job before it starts, and the wording that their messages share."""

import contextlib
import difflib
from collections.abc import Hashable, Iterable, Iterator
from contextvars import ContextVar
from typing import SupportsFloat

import numpy as np
from numpy.typing import ArrayLike

_KEPT_ROWS: ContextVar[np.ndarray | None] = ContextVar("kept_rows", default=None)


class DataError(ValueError):
    """The data cannot be used as they are.

    It is raised before any work is done, and its message names the column, the rows and a cure.
    It is a kind of `ValueError`.

    Examples:
        >>> try:
        ...     pj.formula("y ~ x", {"x": [1, 2, 3], "y": [0.5, None, 2.0]})
        ... except pj.DataError as error:
        ...     print("missing" in str(error))
        True
    """


class ModelError(ValueError):
    """The model cannot be used as it is written, or a call names something that it lacks.

    Its message names the statement or the argument at fault. It is a kind of `ValueError`.

    Examples:
        >>> @pj.model
        ... def noise(m):
        ...     m.param("sigma", pj.HalfNormal(1))
        >>> try:
        ...     pj.sample(noise(), keep="sgima")
        ... except pj.ModelError as error:
        ...     print("Did you mean 'sigma'?" in str(error))
        True
    """


class ShapeError(DataError, ModelError):
    """Sizes or indices disagree, which either the data or the model may be to blame for."""


def list_some(items: Iterable[object], most: int = 6) -> str:
    """The first few items, and a count of the rest."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def list_rows(faulty: ArrayLike) -> str:
    """Name the rows (positions on the first axis, from 0) where a mask is true."""
    faulty = np.atleast_1d(faulty)
    rows = np.flatnonzero(faulty.reshape(len(faulty), -1).any(axis=1))
    if (kept := _KEPT_ROWS.get()) is not None and len(faulty) == kept.sum():
        rows = np.flatnonzero(kept)[rows]
    return f"row{'s' * (len(rows) > 1)} {list_some(rows)}"


@contextlib.contextmanager
def naming_rows_among(kept: np.ndarray | None) -> Iterator[None]:
    """Work on the `kept` rows of a user's table, with `list_rows` giving their places in it."""
    token = _KEPT_ROWS.set(kept)
    try:
        yield
    finally:
        _KEPT_ROWS.reset(token)


def suggest(name: str, known: Iterable[Hashable]) -> str:
    """A sentence to follow the report of an unknown name."""
    known = list(dict.fromkeys(known))
    by_spelling = {str(other).strip().casefold(): other for other in known}
    close = difflib.get_close_matches(str(name).strip().casefold(), by_spelling, n=1)
    if close:
        return f"Did you mean {by_spelling[close[0]]!r}?"
    return f"The choices are: {list_some(known, most=20) or 'none'}."


def require_known(names: Iterable[str], known: Iterable[str], argument: str) -> None:
    """Refuse a name, given in `argument`, that the model does not have."""
    known = list(known)
    for name in names:
        if not isinstance(name, Hashable):
            raise ModelError(f"{argument} takes a name, not several values. {suggest('', known)}")
        if name not in known:
            raise ModelError(f"{argument} names {name!r}, which is unknown. {suggest(name, known)}")


def require_count(value: object, name: str, least: int = 1) -> int:
    """The argument as an int, if it is a whole number of at least `least`."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def random_generator(seed: int) -> np.random.Generator:
    """NumPy's generator for a user's `seed`. Whatever NumPy takes will do, such as None."""
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        return np.random.default_rng(require_count(seed, "seed", 0))


def require_level(level: float) -> float:
    """The argument, if it can be the probability that an interval covers."""
    is_number = isinstance(level, SupportsFloat) and np.ndim(level) == 0
    if not is_number or not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    return float(level)
