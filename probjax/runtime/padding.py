"""Feed any number of rows to compiled code that takes a fixed number at a time."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np


def padded_batches(rows: Iterable[np.ndarray], size: int) -> Iterator[tuple[np.ndarray, int]]:
    """Arrays of `size` rows, each with the count of its real rows. Zeros fill up the last."""
    rows = iter(rows)
    while some := list(itertools.islice(rows, size)):
        batch = np.zeros((size, *some[0].shape))
        batch[: len(some)] = some
        yield batch, len(some)
