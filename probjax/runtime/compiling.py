"""The one cache of compiled code: bounded, and safe to use from threads."""

import functools
import threading
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata
from jax.sharding import NamedSharding, PartitionSpec, Sharding
from jax.tree_util import PyTreeDef

from probjax.runtime.determinism import FIXED_ORDER, gpu_options, in_fixed_order
from probjax.runtime.devices import Place, current_place
from probjax.runtime.disk_cache import disk_cache
from probjax.runtime.pytree import is_traced
from probjax.runtime.settings import trace_settings

_Pairs = tuple[tuple[str, Any], ...]  # A dict's items, as part of the cache's key.

_MOST_PROGRAMS = 64

# XLA's YNN library costs microseconds a call, more than it saves on the arrays of a statistical
# model, and its older CPU emitters compile twice as fast. Any setting that it refuses is dropped.
_CPU_OPTIONS: dict[str, Any] = {"xla_cpu_experimental_ynn_fusion_type": ""}
if jax.__version_info__ < (0, 12):
    _CPU_OPTIONS["xla_cpu_use_fusion_emitters"] = False
# In a loop that runs a small gradient a million times: sums stay fused with what they add up,
# and exp and log use the widest vectors.
_LOOP_OPTIONS: dict[str, Any] = {
    "xla_disable_hlo_passes": "tree_reduction_rewriter",
    "xla_cpu_prefer_vector_width": 512,
}
_unknown_options: set[str] = set()
# Tracing holds Python's lock and compiling does not. In turns, one job's compiling starts sooner.
_tracing = threading.RLock()

# JAX 0.10 can make one kernel of a loop whose arrays are this small and whose operations are these.
_SMALL_ARRAY = 4096
_PLAIN = """abs add add_any and broadcast_in_dim concatenate convert_element_type cos cumsum
custom_jvp_call div dot_general eq exp expm1 floor ge gt integer_pow iota is_finite jit le lgamma
log log1p logistic lt max min mul name ne neg not or pad pow reduce_and reduce_max reduce_or
reduce_sum reshape rev rsqrt scan select_n sign sin slice split sqrt square squeeze stack
stop_gradient sub tanh transpose unstack""".split()  # noqa: SIM905


class Operation(NamedTuple):
    """A primitive that a program calls, and the number of entries in each of its inputs."""

    name: str
    sizes: list[int]


class _Type(NamedTuple):
    """Of an argument. It is made and hashed far faster than JAX's `ShapeDtypeStruct`."""

    shape: tuple[int, ...]
    dtype: np.dtype
    sharding: Sharding | None


def compiled(
    function: Callable[..., Any],
    *args: Any,
    large_arrays: bool = False,
    hot_loop: bool = False,
    one_core: bool = False,
    unoptimised: bool = False,
    **static: Any,
) -> Callable[..., Any]:
    """`function(*args, **static)`, compiled for any arguments of these types and shapes.

    `function` is part of the key, so it must be defined once, at module level, and read nothing
    that changes. Pass it a user's function as a `Program` argument. `large_arrays` keeps XLA's
    own settings, which are faster at a network's matrix products; `hot_loop` suits a sampler;
    `one_core` stops it sharing each loop among cores that the caller will keep busy anyway;
    `unoptimised` halves the time to compile, and about triples the time to run.
    """
    leaves, structure = jax.tree.flatten(args)
    types = tuple(map(_type_of, leaves))
    place = current_place()
    # An argument that is committed to a device takes the program there.
    held = (device for t in types if t.sharding for device in t.sharding.device_set)
    is_for_cpu = place.is_cpu and Place((next(held, place.devices[0]),)).is_cpu
    options = (
        _cpu_options(large_arrays, hot_loop, one_core, unoptimised) if is_for_cpu else gpu_options()
    )
    settings = (tuple(static.items()), tuple(options.items()), (place, trace_settings()))
    program = _compile(function, structure, types, *settings)
    whole = None if is_for_cpu else _whole(types)
    # Across processes an explicit transfer would first compare their copies, in every call.
    if is_for_cpu or (whole and not whole.is_fully_addressable):
        return lambda *args: program(*jax.tree.leaves(args))
    return lambda *args: program(*_sent(jax.tree.leaves(args), whole))


def call(function: Callable[..., Any], *args: Any, **static: Any) -> Any:
    """Run `compiled(function, ...)` and bring its result to the host as NumPy arrays."""
    if is_traced(args):
        return function(*args, **static)  # The caller's own jit, grad or vmap is in charge.
    return jax.device_get(compiled(function, *args, **static)(*args))


def to_host(results: Any) -> Any:
    """`jax.device_get`, for a loop. A CPU has nothing to transfer, and is quicker without it."""
    if current_place().is_cpu:
        return jax.tree.map(np.asarray, results)
    return jax.device_get(results)


def as_one_kernel(loop: Callable[..., Any], operations: Iterable[Operation]) -> Callable[..., Any]:
    """Have XLA compile a whole loop around a few small `operations` as one CPU function.

    That saves about 7 µs a turn of dispatching operations one by one. Later releases do it
    unasked; JAX 0.10 must be asked, and can do it only for plain arithmetic.
    """
    plain = jax.__version__.startswith("0.10.") and current_place().is_cpu
    if not plain or not all(
        name in _PLAIN and max(sizes, default=0) <= _SMALL_ARRAY for name, sizes in operations
    ):
        return loop

    def fused(*args: Any) -> Any:
        first, *rest = jax.tree.leaves(result := jax.jit(loop)(*args))
        # Metadata on a value goes to the operation that made it: here, the call.
        first = set_xla_metadata(first, xla_cpu_small_call="true", inlineable="false")
        return jax.tree.unflatten(jax.tree.structure(result), [first, *rest])

    return fused


def _cpu_options(
    large_arrays: bool, hot_loop: bool, one_core: bool, unoptimised: bool
) -> dict[str, Any]:
    options = ({} if large_arrays else _CPU_OPTIONS) | (_LOOP_OPTIONS if hot_loop else {})
    if one_core:
        passes = [options.get("xla_disable_hlo_passes"), "cpu-parallel-task-assigner"]
        options["xla_disable_hlo_passes"] = ",".join(filter(None, passes))
        options["xla_cpu_multi_thread_eigen"] = False
    if unoptimised:
        options["xla_backend_optimization_level"] = 0
    return options


def _type_of(leaf: Any) -> _Type:
    if isinstance(leaf, jax.ShapeDtypeStruct):
        return _Type(leaf.shape, leaf.dtype, leaf.sharding)
    kind = jax.typeof(leaf)
    sharding = leaf.sharding if getattr(leaf, "committed", False) else None
    return _Type(kind.shape, kind.dtype, sharding)


def _whole(types: Iterable[_Type]) -> NamedSharding | None:
    """A copy on each device, if any argument is on several."""
    spread = (t.sharding for t in types if t.sharding and t.sharding.num_devices > 1)
    first: Any = next(spread, None)
    return None if first is None else NamedSharding(first.mesh, PartitionSpec())


def _sent(leaves: list[Any], whole: NamedSharding | None) -> list[Any]:
    """The arguments, with those on the host sent explicitly, as `jax.transfer_guard` asks."""
    on_host = {i: leaf for i, leaf in enumerate(leaves) if not isinstance(leaf, jax.Array)}
    sent = jax.device_put(on_host, whole)
    return [sent.get(i, leaf) for i, leaf in enumerate(leaves)]


def _flat(
    function: Callable[..., Any],
    structure: PyTreeDef,
    static: _Pairs,
    options: _Pairs,
    is_spread: bool,
) -> Callable[..., Any]:
    """The function of the arguments' leaves that is compiled."""

    def as_written(*leaves: Any) -> Any:
        return function(*jax.tree.unflatten(structure, leaves), **dict(static))

    def ordered(*leaves: Any) -> Any:
        return in_fixed_order(as_written, *leaves, is_spread=is_spread)

    program = ordered if FIXED_ORDER in dict(options) else as_written
    program.__name__ = function.__name__
    return program


@functools.lru_cache(maxsize=_MOST_PROGRAMS)
def _compile(
    function: Callable[..., Any],
    structure: PyTreeDef,
    types: tuple[_Type, ...],
    static: _Pairs,
    options: _Pairs,
    context: Hashable,
) -> jax.stages.Compiled:
    """`context` is not read. It keeps programs for other places or JAX settings apart."""
    # Every process gives the other arguments whole, and reads the whole result.
    whole = _whole(types)
    program = _flat(function, structure, static, options, is_spread=whole is not None)
    shapes = [jax.ShapeDtypeStruct(t.shape, t.dtype, sharding=t.sharding or whole) for t in types]
    with _tracing:
        lowered = jax.jit(program, out_shardings=whole).lower(*shapes)
    while True:
        known = {name: value for name, value in options if name not in _unknown_options}
        try:
            with disk_cache():
                return lowered.compile(compiler_options=known)
        except jax.errors.JaxRuntimeError as error:
            if not (refused := [name for name in known if name in str(error)]):
                raise
            _unknown_options.update(refused)
