"""Reasons not to trust a result that is returned all the same."""

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass


class InferenceWarning(UserWarning):
    """A result, or the data behind it, should be looked at before it is trusted.

    A result that has problems comes with one such warning, which lists them all. The same
    problems stay on the result, as its `problems`.

    Examples:
        Make a script stop at the first doubtful result:

        >>> import warnings
        >>> warnings.simplefilter("error", pj.InferenceWarning)
    """


@dataclass(frozen=True)
class Problem:
    """One reason not to trust a result. Each result lists its own in `problems`.

    Attributes:
        kind: A short name for a program to test, such as `"divergences"`. The manual's page of
            problems lists them all.
        names: The parameters concerned. It is empty if the problem is with the whole result.
        message: The cause, and what to do about it.

    Examples:
        Here `x` separates the outcomes, so its coefficient has no finite estimate.

        >>> import warnings
        >>> table = {"x": [1, 2, 3, 4], "y": [0, 0, 1, 1]}
        >>> with warnings.catch_warnings(action="ignore", category=pj.InferenceWarning):
        ...     fit = pj.fit_mle(pj.formula("y ~ x", table, family="bernoulli"))
        >>> [problem.kind for problem in fit.problems]
        ['runaway']
    """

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
