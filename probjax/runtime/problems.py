"""Reasons not to trust a result that is returned all the same."""

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass


class InferenceWarning(UserWarning):
    """A result, or the data behind it, should be looked at before it is trusted."""


@dataclass(frozen=True)
class Problem:
    """What went wrong (`kind`), with which parameters (`names`), and its cause and cure."""

    kind: str
    names: tuple[str, ...]
    message: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


# The messages given so far in a job, and those from before it started again.
_MESSAGES: ContextVar[tuple[list[str], list[str]] | None] = ContextVar("messages", default=None)


@contextlib.contextmanager
def warning_once() -> Iterator[Callable[[], None]]:
    """For a job that may start again. Once it has called what this gives, no warning repeats."""
    given: list[str] = []
    earlier: list[str] = []
    token = _MESSAGES.set((given, earlier))
    try:
        yield lambda: earlier.extend(given)
    finally:
        _MESSAGES.reset(token)


def warn(message: str) -> None:
    """Issue a warning that points at the caller's own line, however deep it arose."""
    given, earlier = _MESSAGES.get() or ([], [])
    if message in earlier:
        return
    given.append(message)
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("probjax."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, InferenceWarning, stacklevel=level)


def warn_of(problems: Sequence[Problem]) -> None:
    """Issue the single warning that a result with problems comes with."""
    if problems:
        warn("\n".join(map(str, problems)))
