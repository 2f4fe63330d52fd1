"""What the processes of one job tell each other, and arrays of which each holds some rows.

Every process of a place must call these in the same order, or the others wait for ever. So none
may raise alone: work that can fail in just one of them goes inside `together`.
"""

import contextlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self, TypeVar

import jax
import numpy as np
from jax.typing import ArrayLike

from probjax.runtime import storage
from probjax.runtime.checkpoint import Checkpoint
from probjax.runtime.devices import Place
from probjax.runtime.digests import digest_of_leaves
from probjax.runtime.errors import DataError, ModelError, list_some
from probjax.runtime.problems import Problem

Content = TypeVar("Content")

_SHORTEST_MESSAGE = 4096  # Bytes. Each length is compiled for, so they are powers of two.


def exchange(place: Place, content: Content) -> list[Content]:
    """Every process's content, in the processes' order. It may be whatever a file can hold."""
    if not place.distributed:
        return [content]
    message = np.frombuffer(storage.to_bytes(content), np.uint8)
    lengths = place.gather(np.int32(len(message)))
    room = max(_SHORTEST_MESSAGE, 1 << int(lengths.max()).bit_length())
    messages = place.gather(np.pad(message, (0, room - len(message))))
    sent = (padded[:length].tobytes() for padded, length in zip(messages, lengths, strict=True))
    return [storage.from_bytes(one, [Problem]) for one in sent]


@contextlib.contextmanager
def together(place: Place) -> Iterator[None]:
    """If the block raises in any process, it raises in all. It must exchange nothing itself."""
    try:
        yield
    except Exception as error:
        exchange(place, (isinstance(error, ModelError), f"{type(error).__name__}: {error}"))
        raise
    for process, failure in zip(place.processes, exchange(place, None), strict=True):
        if failure is not None:
            is_of_the_model, text = failure
            kind = ModelError if is_of_the_model else DataError
            raise kind(f"Process {process} stopped the job with {text}")


def differing(place: Place, parts: Mapping[str, object]) -> list[str]:
    """The names of the pytrees that are not the same in every process."""
    if not place.distributed:
        return []
    digests = exchange(place, {name: digest_of_leaves(part) for name, part in parts.items()})
    names = dict.fromkeys(name for own in digests for name in own)
    return [name for name in names if len({own.get(name) for own in digests}) > 1]


def require_same_call(place: Place, arguments: Mapping[str, object]) -> None:
    """Devices add up each other's results, which means nothing unless all take the same steps."""
    if names := differing(place, arguments):
        raise ValueError(
            f"The processes differ in {list_some(names)}. They work on one job, so each must make "
            "the same call, with the same seed, and with nothing worked out from its own rows."
        )


def common_type(place: Place, own: ArrayLike) -> np.dtype:
    """That of all the processes' rows joined. Some may happen to hold only whole numbers."""
    return np.result_type(*exchange(place, np.asarray(own).dtype.name))


def distinct_digests(place: Place, own: object, what: str, cure: str) -> list[str]:
    """Each process's digest of its rows. Two that match have most likely loaded the same ones."""
    digests = exchange(place, digest_of_leaves(own))
    if len(set(digests)) < len(digests):
        raise DataError(
            f"Two processes hold the very same rows of {what}, which would then count twice. Give "
            f"each process its own. If each is meant to have them all, {cure}."
        )
    return digests


def require_same_file(place: Place, checkpoint: Checkpoint) -> None:
    """Refuse to go on if the processes would resume from different points."""
    if differing(place, {"saved": checkpoint.saved}):
        raise ValueError(
            f"The processes do not all see the same checkpoint {str(checkpoint.path)!r}. Only the "
            "first writes it, so keep it on a file system that they share, or copy it to the rest."
        )


def require_other_processes(place: Place) -> None:
    """For `local_rows=`, which would otherwise leave every other process's rows out."""
    if jax.process_count() > 1 and not place.distributed:
        raise ValueError(
            f"local_rows= joins the rows of several processes, but this job is on {place} alone. "
            'Give it device="all".'
        )


def problems_of_all(place: Place, own: tuple[Problem, ...]) -> tuple[Problem, ...]:
    """Those that any process has found in its own rows, which each then reports."""
    found = exchange(place, own)
    merged = {}
    for process, problems in zip(place.processes, found, strict=True):
        for problem in problems:
            is_common = all(problem in others for others in found)
            message = problem.message if is_common else f"In process {process}: {problem.message}"
            merged[message] = Problem(problem.kind, problem.names, message)
    return tuple(merged.values())


@dataclass(frozen=True)
class Shares:
    """How one table lies on a place's devices, when its processes hold so many rows: `counts`.

    XLA needs the same number of rows on every device. So each process fills its devices up with
    copies of its own rows, on which the model is as well behaved as on the real ones.
    """

    place: Place
    counts: tuple[int, ...]

    @classmethod
    def among(cls, place: Place, count: int) -> Self:
        """Those of a table of which this process holds so many rows."""
        return cls(place, tuple(exchange(place, count)))

    @property
    def rows_a_device(self) -> int:
        shares = zip(self.place.processes, self.counts, strict=True)
        return max(math.ceil(count / len(self.place.devices_of(p))) for p, count in shares)

    @property
    def length(self) -> int:
        """Of the array that all the devices hold between them."""
        return self.rows_a_device * len(self.place)

    def spread(self, own: np.ndarray) -> jax.Array:
        """That array, from this process's rows. Nothing is sent to another process."""
        size = self.rows_a_device
        parts = []
        for number, device in enumerate(self.place.devices_of(jax.process_index())):
            part = own[number * size :][:size]
            if len(part) < size:
                part = own.take(number * size + np.arange(size), axis=0, mode="wrap")
            parts.append(jax.device_put(part, device))
        shape = (self.length, *own.shape[1:])
        return jax.make_array_from_single_device_arrays(shape, self.place.sharding(True), parts)

    def real_rows(self) -> jax.Array:
        """Which of its rows are not copies."""
        room = self.rows_a_device * len(self.place.devices_of(jax.process_index()))
        return self.spread(np.arange(room) < self.counts[self.place.rank])

    def positions(self, rows: np.ndarray) -> np.ndarray:
        """Where it has these rows, which are numbered through one process after another."""
        place = self.place
        numbers = [place.devices.index(d) for p in place.processes for d in place.devices_of(p)]
        rooms = [self.rows_a_device * len(place.devices_of(p)) for p in place.processes]
        copies_before = np.cumsum([0, *np.subtract(rooms, self.counts)])
        owners = np.searchsorted(np.cumsum(self.counts), rows, side="right")
        device, row = np.divmod(rows + copies_before[owners], self.rows_a_device)
        return np.take(numbers, device) * self.rows_a_device + row
