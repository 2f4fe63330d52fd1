"""The pattern of a process's own precision."""

import numpy as np

from probjax.linalg import Pattern
from probjax.linalg.ordering import find_ordering, links_of


def pattern_of(rows: np.ndarray, columns: np.ndarray, size: int) -> Pattern:
    """The pattern of a symmetric matrix with entries at these places, and no dense rows."""
    links = links_of(rows, columns, size)
    return Pattern(links, find_ordering(links, np.zeros(size), np.zeros(size, bool)))
