"""Choose a job's place, and keep the whole job inside it.

Every public function that may reach JAX is `@placed`. Its place is the first of these:

1. its `device=`;
2. that of the job which calls it;
3. that of the result which it is given;
4. JAX's default device, if the user has set one, or calls from their own `jit`, `grad` or `vmap`;
5. the CPU, unless `settle_place` then finds the job worth a GPU.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

import jax
from jax.extend.core import get_opaque_trace_state

from probjax.runtime.devices import (
    Place,
    current_place,
    default_place,
    find_place,
    host_place,
    job_place,
    place_after,
    running_on,
)
from probjax.runtime.problems import warning_once
from probjax.runtime.settings import with_settings

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# A GPU takes about as long to launch one step's kernels as a CPU takes over this many numbers.
_WORTH_A_GPU = 1e6

# The place of a job that is on the CPU only because nothing has yet said where it should be.
_PROVISIONAL: ContextVar[Place | None] = ContextVar("provisional", default=None)

with jax.ensure_compile_time_eval():
    _UNTRANSFORMED = get_opaque_trace_state()


class Resident:
    """A result of a job. Whatever follows from it runs where the job did, in its precision."""

    def _place_text(self) -> str:
        """The job's `Place`, as text."""
        return self.device  # type: ignore[attr-defined]

    def _is_double_precision(self) -> bool | None:
        """Whether it holds code or arrays that need JAX's 64-bit mode on, or off. None: neither."""
        return None


class _WorthAGpu(BaseException):
    """Not an error: it takes `settle_place`'s finding back to the start of the job."""


def placed(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run all of a function in its place, and in the precision of the result that it is given."""
    takes_device = "device" in inspect.signature(function).parameters

    @functools.wraps(function)
    def job(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        results = [x for x in (*args, *kwargs.values()) if isinstance(x, Resident)]
        # Of several results, each is left to the placed functions that work on it.
        result = results[0] if len(results) == 1 else None
        place = _given_place(kwargs.get("device") if takes_device else None, result)
        with _in_precision_of(result), _explaining_tracers():
            if place is not None:
                with running_on(place):
                    return function(*args, **kwargs)
            with warning_once() as start_again:
                with contextlib.suppress(_WorthAGpu), _provisionally_on_the_host():
                    return function(*args, **kwargs)
                start_again()
                with running_on(Place((jax.local_devices()[0],))):
                    return function(*args, **kwargs)

    return job


def settle_place(work: Callable[[], float], several: bool = True) -> Place:
    """The place of the `@placed` function that calls this, now that its size is known.

    If that is a GPU and no one had said so, the function starts again there, since what it has
    traced was traced for a CPU. So call this early, before anything is written or compiled.

    Args:
        work: Gives about how many numbers one step of the job goes through.
        several: Whether the job can use more than one device.
    """
    place = current_place()
    if len(place) > 1 and not several:
        raise ValueError(f"This job runs on one device, but device= names {len(place)}.")
    if place is _PROVISIONAL.get():
        if place.is_cpu and jax.default_backend() != "cpu" and work() >= _WORTH_A_GPU:
            raise _WorthAGpu
        _PROVISIONAL.set(None)
    return place


def _given_place(device: object, result: Resident | None) -> Place | None:
    if device is not None:
        return find_place(device)
    callers = job_place()
    if callers is not None and callers is not _PROVISIONAL.get():
        return Place((callers.local,))
    if result is not None:
        return place_after(result._place_text())
    has_default = jax.config.jax_default_device is not None  # type: ignore[attr-defined]
    return default_place() if callers is None and (has_default or _is_transformed()) else None


def _is_transformed() -> bool:
    return get_opaque_trace_state() != _UNTRANSFORMED


@contextlib.contextmanager
def _explaining_tracers() -> Iterator[None]:
    """A job reads numbers as it goes, which the user's own `jit`, `grad` or `vmap` hides."""
    is_inside_users = job_place() is None and _is_transformed()
    try:
        yield
    except jax.errors.JAXTypeError as error:
        if not is_inside_users:
            raise
        raise TypeError(
            "This call cannot run inside jax.jit, jax.grad or jax.vmap, because it looks at its "
            "numbers as it goes. Make it from plain Python, in a loop if need be. It compiles "
            "its own work, and reuses that code for data of the same shapes."
        ) from error


@contextlib.contextmanager
def _provisionally_on_the_host() -> Iterator[None]:
    place = host_place()
    token = _PROVISIONAL.set(place)
    try:
        with running_on(place):
            yield
    finally:
        _PROVISIONAL.reset(token)


def _in_precision_of(result: Resident | None) -> contextlib.AbstractContextManager[None]:
    is_double = None if result is None else result._is_double_precision()
    return with_settings({} if is_double is None else {"enable_x64": is_double})
