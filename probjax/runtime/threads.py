"""Worker threads that go on where their caller is: in its place, and with its settings."""

import contextvars
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from typing import ParamSpec, TypeVar

from probjax.runtime.machine import core_count
from probjax.runtime.settings import thread_settings, with_settings

Arguments = ParamSpec("Arguments")
Item = TypeVar("Item")
Result = TypeVar("Result")


class Pool(ThreadPoolExecutor):
    """Each task gets the context variables and the JAX settings that it was submitted with."""

    def submit(
        self,
        function: Callable[Arguments, Result],
        /,
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Future[Result]:
        settings = thread_settings()

        def task() -> Result:
            with with_settings(settings):
                return function(*args, **kwargs)

        return super().submit(contextvars.copy_context().run, task)


def on_all_cores(function: Callable[[Item], Result], items: Collection[Item]) -> list[Result]:
    """`map`, on a thread for each core, for a function that lets go of Python's lock."""
    if len(items) < 2:
        return list(map(function, items))
    with Pool(core_count()) as pool:
        return list(pool.map(function, items))
