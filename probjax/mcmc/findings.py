"""What warm-up saw and did, kept until the result can report it."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Findings:
    warmup: int = 0  # How many draws each chain made.
    rescued: tuple[int, ...] = ()  # The chains that were moved out of negligible regions.
    abandoned_share: float | None = None  # The most mass that any region left behind may hold.
    improper: tuple[str, ...] = ()
    # If there were several modes of some weight, a point of each, in coordinates as written.
    landmarks: tuple[np.ndarray, ...] = ()
    # Effects that were not standardised after all, since that was inaccurate or gave no start.
    unstandardised: tuple[str, ...] = ()
    redrawn: bool = False  # The run began under the first release, which discarded divergences.
