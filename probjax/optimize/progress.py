"""The progress bar of a search, which cannot know how long it will take."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from probjax.optimize.function import Observer
from probjax.runtime.progress import progress_bar


@contextmanager
def watching(description: str, progress: bool | None, label: str, sign: int) -> Iterator[Observer]:
    """An observer that counts evaluations, and shows `sign` times the least value under `label`."""
    least = math.inf
    with progress_bar(None, description, progress) as bar:

        def observe(value: float) -> None:
            nonlocal least
            if value < least:
                least = value
                bar.set_postfix_str(f"{label} {sign * least:.8g}", refresh=False)
            bar.update()

        yield observe
