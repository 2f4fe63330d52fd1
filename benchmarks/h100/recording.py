"""The programs that a job would compile on a GPU, found by running it on the CPU.

Every choice between code for a CPU and code for a GPU asks `Place.is_cpu`, and every program goes
through `runtime/compiling.py`. So the job is told that it is not on a CPU, and the second is
watched. Nothing here needs the CUDA packages.
"""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

import jax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

import probjax as pj
from probjax.runtime import compiling
from probjax.runtime.devices import Place


@dataclass(frozen=True)
class Recorded:
    """A program, traced with the choices that the library makes for a GPU."""

    name: str
    arguments: tuple[Any, ...]  # As the library passed them, with a shape for each array.
    jaxpr: ClosedJaxpr
    options: dict[str, Any]  # Of the compiler.
    x64: bool
    static: dict[str, Any]  # The library's other arguments.
    steps_a_turn: int = 1  # Of its main loop, for a job to set.

    @property
    def shapes(self) -> list[jax.ShapeDtypeStruct]:
        return jax.tree.leaves(self.arguments)

    def run(self, *leaves: jax.Array) -> list[jax.Array]:
        """A function of arrays like `shapes`, to lower or export where x64 is set as it was."""
        return jaxpr_as_fun(self.jaxpr)(*leaves)


class _Found(BaseException):
    """Ends a job. It is no `Exception`, lest the library take it for a fault in the model."""


@contextlib.contextmanager
def as_on_a_gpu() -> Iterator[None]:
    """Have the library take the paths that it takes on a GPU."""
    with mock.patch.object(Place, "is_cpu", False):
        yield


@contextlib.contextmanager
def with_xla_sums() -> Iterator[None]:
    """Leave scatter-adds as they are written, so that XLA's option alone puts them in order."""

    def as_written(function: Callable[..., Any], *args: Any, is_spread: bool) -> Any:
        return function(*args)

    with mock.patch.object(compiling, "in_fixed_order", as_written):
        yield


def trace(
    function: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any], **static: Any
) -> Recorded:
    """`function(*arguments, **static)`, whose arguments have a shape for each array."""
    shapes, structure = jax.tree.flatten(arguments)
    flat = compiling._flat(function, structure, static, options, is_spread=False)
    jaxpr = jax.make_jaxpr(flat)(*shapes)
    return Recorded(function.__name__, arguments, jaxpr, options, jax.config.jax_enable_x64, static)


def record(job: Callable[[], object], until: str | tuple[str, ...] = ()) -> list[Recorded]:
    """The distinct programs that `job()` compiles, in order.

    The job is abandoned at the first program with a name in `until`, which is recorded and not run.
    Its shapes may then be far too large for a CPU.
    """
    programs: list[Recorded] = []
    last = {until} if isinstance(until, str) else set(until)
    compile_afresh = compiling._compile.__wrapped__  # The library's cache is left as it was.

    @functools.cache
    def watch(
        function: Any, structure: Any, types: Any, static: Any, options: Any, *context: Any
    ) -> Any:
        shapes = [jax.ShapeDtypeStruct(kind.shape, kind.dtype) for kind in types]
        arguments = jax.tree.unflatten(structure, shapes)
        programs.append(trace(function, arguments, dict(options), **dict(static)))
        if function.__name__ in last:
            raise _Found
        return compile_afresh(function, structure, types, static, options, *context)

    with (
        as_on_a_gpu(),
        mock.patch.object(compiling, "_compile", watch),
        warnings.catch_warnings(action="ignore", category=pj.InferenceWarning),
        contextlib.suppress(_Found),
    ):
        job()
    if last and last.isdisjoint(program.name for program in programs):
        names = sorted({program.name for program in programs})
        raise LookupError(f"The job compiled no {until!r}, only {names}.")
    return programs
