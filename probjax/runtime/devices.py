"""Where a job runs: on one device, or on several, which may belong to several processes."""

import contextlib
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from probjax.runtime.digests import digest_of_leaves
from probjax.runtime.errors import DataError
from probjax.runtime.keys import is_key
from probjax.runtime.pytree import Pytree
from probjax.runtime.settings import is_double_precision

AXIS = "devices"


class Shareable(Pytree):
    """A function of arrays, whose rows several devices may share. Any may come back `Padded`."""


class Padded(Pytree):
    """An array's first `rows`. The rest only let it divide evenly among devices."""

    def __init__(self, array: jax.Array, rows: int) -> None:
        self.array = array
        self.rows = rows


@dataclass(frozen=True)
class Place:
    """The devices of one job. With several processes, each makes the same calls on all of them."""

    devices: tuple[jax.Device, ...]

    def __str__(self) -> str:
        return ", ".join(f"{device.platform}:{device.id}" for device in self.devices)

    def __len__(self) -> int:
        return len(self.devices)

    @property
    def local(self) -> jax.Device:
        """The first of the devices that is this process's own."""
        return next(d for d in self.devices if d.process_index == jax.process_index())

    @property
    def is_cpu(self) -> bool:
        """Every choice between code for a CPU and code for a GPU asks this."""
        return bool(self.devices[0].platform == "cpu")

    @property
    def distributed(self) -> bool:
        return len(self.processes) > 1

    @property
    def processes(self) -> list[int]:
        """The numbers of those that its devices belong to, in order."""
        return sorted({device.process_index for device in self.devices})

    @property
    def rank(self) -> int:
        """Where this process stands among those."""
        return self.processes.index(jax.process_index())

    def devices_of(self, process: int) -> list[jax.Device]:
        return [device for device in self.devices if device.process_index == process]

    @property
    def writes_files(self) -> bool:
        return self.devices[0].process_index == jax.process_index()

    def sharding(self, split: bool) -> NamedSharding:
        """An array's first axis shared out among the devices, or a whole copy on each."""
        return NamedSharding(Mesh(self.devices, (AXIS,)), PartitionSpec(*[AXIS] * split))

    def put(self, tree: Any, split_rows: bool = False) -> Any:
        """Send arrays to the devices. With `split_rows`, a traced function's data are shared out.

        The compiler adds whatever exchanges the function then needs, so any function stays right.
        """
        if len(self) == 1:
            return jax.device_put(tree, self.local)
        if self.distributed:
            self._require_same(tree)

        def put_node(node: Any) -> Any:
            if not isinstance(node, Shareable):
                return self._put_array(node, split=False)
            arrays, structure = jax.tree.flatten(node)
            rows = max((len(x) for x in arrays if np.ndim(x)), default=0)
            placed = [self._put_array(x, split_rows and np.shape(x)[:1] == (rows,)) for x in arrays]
            return jax.tree.unflatten(structure, placed)

        return jax.tree.map(put_node, tree, is_leaf=lambda node: isinstance(node, Shareable))

    def agree(self, number: float) -> float:
        """The largest of all the processes' numbers, so that their clocks cannot part them."""
        if not self.distributed:
            return number
        return float(self.gather(np.float32(number)).max())

    def gather(self, own: np.ndarray | np.generic) -> np.ndarray:
        """Every process's array, along a new first axis. They must have one shape and type."""
        shape = (len(self), *own.shape)
        spread = jax.make_array_from_callback(
            shape, self.sharding(True), lambda _: np.asarray(own)[None]
        )
        by_device = np.asarray(jax.jit(_unchanged, out_shardings=self.sharding(False))(spread))
        return by_device[[self.devices.index(self.devices_of(p)[0]) for p in self.processes]]

    def _put_array(self, value: Any, split: bool) -> Any:
        if is_spread(value) and value.sharding == self.sharding(True):
            return value
        if is_key(value):
            words = self._put_array(jax.random.key_data(value), split=False)
            return jax.random.wrap_key_data(words, impl=jax.random.key_impl(value))
        array = np.asarray(value)
        spare = -len(array) % len(self) if split else 0
        shape = (len(array) + spare, *array.shape[1:]) if split else array.shape

        def part(index: Any) -> np.ndarray:
            if not split:
                return array
            return array.take(np.arange(shape[0])[index[0]], axis=0, mode="clip")

        placed = jax.make_array_from_callback(shape, self.sharding(split), part)
        return Padded(placed, len(array)) if spare else placed

    def _require_same(self, tree: Any) -> None:
        digest = digest_of_leaves([x for x in jax.tree.leaves(tree) if not is_spread(x)])
        if np.ptp(self.gather(np.frombuffer(digest.encode(), np.uint8)), axis=0).any():
            raise DataError(
                "The processes hold different data. If each has loaded its own rows, say so with "
                "local_rows=True. Otherwise give every process all the rows, and the same seed."
            )


def is_spread(leaf: object) -> bool:
    """Whether this is an array of which each of several devices holds a part."""
    return isinstance(leaf, jax.Array) and not leaf.is_fully_replicated


_PLACE: ContextVar[Place | None] = ContextVar("place", default=None)


def find_place(device: object) -> Place:
    """The devices that `device=` names. It may be the text of a `Place`."""
    if isinstance(device, str) and device.strip().lower() == "all":
        device = jax.devices()
    elif isinstance(device, str) and "," in device:
        device = [found or name for name, found in _listed_devices(device).items()]
    listed = device if isinstance(device, list | tuple) else [device]
    devices = tuple(dict.fromkeys(map(_find_device, listed)))
    if len({device.platform for device in devices}) != 1:
        raise ValueError(f"device must name one device, or several of one kind, not {device!r}.")
    if not any(map(_is_own, devices)):
        raise ValueError(f"device must include one of this process's own, not only {device!r}.")
    return Place(devices)


def place_after(names: str) -> Place:
    """For work that follows a job: the first of its devices that is this process's, or the CPU.

    It is a single device, because the other processes may not make the same call.
    """
    own = [device for device in _listed_devices(names).values() if device and _is_own(device)]
    return Place((own[0],)) if own else host_place()


def host_place() -> Place:
    """The CPU, unless JAX_PLATFORMS has left it out."""
    try:
        return Place((jax.local_devices(backend="cpu")[0],))
    except RuntimeError:
        return Place((jax.local_devices()[0],))


def default_place() -> Place:
    """Where JAX puts work that names no device."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return Place((_find_device(chosen or jax.local_devices()[0]),))


@contextlib.contextmanager
def running_on(place: Place) -> Iterator[None]:
    """Make `place` this thread's `current_place`."""
    token = _PLACE.set(place)
    try:
        with jax.default_device(place.local):
            yield
    finally:
        _PLACE.reset(token)


def job_place() -> Place | None:
    """That of the job in progress, unless a user's code inside it has chosen another device."""
    place = _PLACE.get()
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return place if place is not None and chosen in place.devices else None


def current_place() -> Place:
    """Where the job in progress runs; outside any job, JAX's default device."""
    return job_place() or default_place()


def full_precision() -> contextlib.AbstractContextManager[object]:
    """A context to trace in, lest a GPU multiply float32 matrices to only three digits.

    A CPU keeps every digit anyway, and is four times slower if asked to.
    """
    exact = is_double_precision() or current_place().is_cpu
    return contextlib.nullcontext() if exact else jax.default_matmul_precision("highest")


def _unchanged(array: jax.Array) -> jax.Array:
    return array


def _find_device(device: object) -> jax.Device:
    """One device. The number in a name is its id or, failing that, its index in this process."""
    if isinstance(device, jax.Device):
        return device
    name = str(device).strip().lower()
    platform, _, index = name.partition(":")
    try:
        own = jax.local_devices(backend=platform)
        return _by_name(own).get(name) or own[int(index or 0)]
    except (RuntimeError, IndexError, ValueError):
        raise ValueError(
            f"There is no device {device!r} here; JAX sees {Place(tuple(jax.local_devices()))}. "
            "An NVIDIA GPU needs probjax installed with its `cuda` extra."
        ) from None


def _listed_devices(names: str) -> dict[str, jax.Device | None]:
    """Any process's device for each name in the text of a `Place`; None if it is not here."""
    found = {}
    for name in map(str.strip, names.lower().split(",")):
        try:
            found[name] = _by_name(jax.devices(name.partition(":")[0])).get(name)
        except RuntimeError:
            found[name] = None
    return found


def _by_name(devices: Iterable[jax.Device]) -> dict[str, jax.Device]:
    return {str(Place((device,))): device for device in devices}


def _is_own(device: jax.Device) -> bool:
    return bool(device.process_index == jax.process_index())
