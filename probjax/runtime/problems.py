"""Reasons not to trust a result that is returned all the same."""

import sys
import warnings
from collections.abc import Sequence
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


def warn(message: str) -> None:
    """Issue a warning that points at the caller's own line, however deep it arose."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("probjax."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, InferenceWarning, stacklevel=level)


def warn_of(problems: Sequence[Problem]) -> None:
    """Issue the single warning that a result with problems comes with."""
    if problems:
        warn("\n".join(map(str, problems)))
