"""The progress bar of long jobs."""

from typing import Any

from tqdm.auto import tqdm


def progress_bar(total: int, description: str, progress: bool | None) -> Any:
    """A tqdm bar. With `progress=None` it shows only once the job has run for two seconds."""
    automatic = progress is None
    hidden = not (automatic or progress)
    return tqdm(
        total=total, desc=description, disable=hidden, delay=2 * automatic, leave=not automatic
    )
