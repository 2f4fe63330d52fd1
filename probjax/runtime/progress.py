"""The progress bar of long jobs: text in a terminal, and in a notebook a widget if it has them."""

import warnings
from typing import Any

from tqdm import TqdmWarning

with warnings.catch_warnings(action="ignore", category=TqdmWarning):
    from tqdm.auto import tqdm  # In a notebook with no ipywidgets it warns, and then draws text.

_SECONDS_HIDDEN = 2.0


class ProgressBar(tqdm):
    """A tqdm bar whose `total` may be set, or grow, while it runs."""

    def display(self, *args: Any, **options: Any) -> bool | None:
        # tqdm scales a notebook's widget only once. Made with no total, it is full from the start.
        if self.total and hasattr(self, "container"):
            _, meter, _ = self.container.children
            meter.max = self.total
            if meter.bar_style == "info":
                meter.bar_style = ""
                meter.layout.width = None
        return super().display(*args, **options)

    def set_postfix_str(self, s: str = "", refresh: bool = True) -> None:
        """Put text after the count. Unlike tqdm's own, this does not show a bar before its time."""
        is_shown = not self.disable and self.last_print_t >= self.start_t + self.delay
        super().set_postfix_str(s, refresh=refresh and is_shown)

    def close(self) -> None:
        # A widget that ends short of its total, as after early stopping, would stay, in red.
        if not self.disable and not self.leave:
            self.total = self.n
        super().close()


def progress_bar(total: int | None, description: str, progress: bool | None) -> ProgressBar:
    """A bar to use in a `with` statement.

    Args:
        total: The number of steps, or None for a count with no end.
        description: What stands before the bar.
        progress: Whether to show it. With None it shows after two seconds, and goes at the end.
    """
    automatic = progress is None
    return ProgressBar(
        total=total,
        desc=description,
        disable=not (automatic or progress),
        delay=_SECONDS_HIDDEN if automatic else 0,
        leave=not automatic,
        miniters=0,  # Otherwise tqdm learns from fast steps to skip slow ones.
    )
