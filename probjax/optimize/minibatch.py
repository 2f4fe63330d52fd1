"""The one mini-batch loop: any optax optimiser, on any pytree of parameters."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probjax.program.core import Program, trace
from probjax.runtime.compiling import call, compiled
from probjax.runtime.devices import current_place
from probjax.runtime.errors import require_count

# One call runs a block of batches: long enough to hide the call's cost, and short enough for Ctrl-C
# to be heard. Data too large for the device stay on the host, and are sent a block at a time.
_BLOCK_BYTES = 24 << 20
_BLOCK_STEPS = 256


class Epoch(NamedTuple):
    """Where descent stands after `number` passes through the data."""

    number: int
    params: Any
    optimizer_state: Any
    loss: float = math.nan
    """The mean over the epoch's rows, each at the parameters of its own step."""
    failed_step: int | None = None
    """The step, counted from 1 over all epochs, that was not finite."""


def begin(params: Any, optimizer: Any) -> Epoch:
    """The state before the first epoch."""
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise ValueError(
            f"optimizer must be an optax optimiser, such as optax.adam(1e-3), not {optimizer!r}."
        )
    return Epoch(0, params, call(Program.__call__, trace(optimizer.init, params), params))


def descend(
    loss: Callable[[Any, Any], Any],
    start: Epoch,
    data: Any,
    *,
    optimizer: Any,
    batch_size: int,
    seed: int = 0,
    penalty: Callable[[Any], Any] = lambda params: 0,
    advance: Callable[[int], Any] = lambda rows: None,
) -> Iterator[Epoch]:
    """Minimise the mean of `loss(params, batch)`, and yield after each epoch, without end.

    `data` is a pytree of NumPy arrays that share their first axis, and a batch is that pytree cut
    to some rows. `loss` gives one number a row. `penalty(params)` is added to their mean, but not
    reported. `start` is `begin(...)`, or an epoch yielded earlier: the rows' order depends only on
    `seed` and the epoch's number. `advance` hears how many more rows are done.

    On several devices, each takes a share of every batch. If a step is not finite, one last
    `Epoch` comes, with `failed_step` and the latest parameters that gave a finite loss.
    """
    rows, place = len(jax.tree.leaves(data)[0]), current_place()
    size = min(require_count(batch_size, "batch_size"), rows)
    seed, steps = require_count(seed, "seed", 0), math.ceil(rows / size)
    batch = jax.tree.map(lambda column: np.asarray(column[:size]), data)
    batch_bytes = sum(column.nbytes for column in jax.tree.leaves(batch))
    most = np.clip(_BLOCK_BYTES // max(batch_bytes, 1), 1, _BLOCK_STEPS)
    if batch_bytes * steps <= _device_room():
        data = place.put(data)
    length = math.ceil(steps / math.ceil(steps / most))
    state: Any = start.params, start.optimizer_state
    step = stage_step(loss, penalty, optimizer, start, batch)
    split = place.sharding(split=True) if len(place) > 1 else None
    state, run, good = place.put(state), None, None

    def epoch(loss: float, failed_step: int | None = None) -> Epoch:
        params, memory = jax.device_get(state) if split else state
        return Epoch(number, params, memory, loss, failed_step)

    for number in itertools.count(start.number + 1):
        order = np.random.default_rng([seed, number]).permutation(rows)
        blocks = _blocks(data, order, size, length)
        upcoming, total, done = next(blocks), 0.0, (number - 1) * steps
        while upcoming:
            arguments, counts = (step, state, *upcoming), upcoming[-1]
            wanted = np.count_nonzero(counts)
            run = run or compiled(
                _run_block, *arguments, np.int32(wanted), large_arrays=True, split=split
            )
            state, losses, finite = run(*arguments, np.int32(wanted))
            upcoming = next(blocks, ())  # Gathered while the device works.
            losses = np.asarray(losses)[:wanted]
            passed = int(np.cumprod(np.isfinite(losses)).sum())
            if passed:
                good = arguments, passed - 1
            if passed < wanted or not finite:
                # Replaying costs nothing until it is needed, unlike a spare copy at every step.
                state = run(*good[0], np.int32(good[1]))[0] if good else arguments[1]
                yield epoch(math.nan, done + min(passed + 1, int(wanted)))
                return
            total += float(losses.astype(float) @ counts[:wanted])
            done += passed
            advance(int(counts.sum()))
        yield epoch(total / rows)


def _blocks(data: Any, order: np.ndarray, size: int, length: int) -> Iterator[tuple[Any, ...]]:
    """`length` batches at a time: a pool of rows, each batch's places in it, and how many count.

    Repeats fill up the short last batch and the last block, so that one program serves them all.
    """
    for first in range(0, len(order), size * length):
        index, pool = order[first : first + size * length], data
        counts = np.clip(len(index) - size * np.arange(length), 0, size).astype(np.int32)
        index = np.pad(index, (0, size * length - len(index)), "edge")
        if isinstance(jax.tree.leaves(data)[0], np.ndarray):
            pool = jax.tree.map(lambda column, index=index: np.asarray(column[index]), data)
            index = np.arange(len(index))
        yield pool, index.reshape(length, size), counts


def _device_room() -> int:
    """The bytes of data worth copying to the device: on a CPU the copy doubles their memory."""
    return (current_place().local.memory_stats() or {}).get("bytes_limit", 2 << 30) // 4


def stage_step(loss: Any, penalty: Any, optimizer: Any, start: Epoch, batch: Any) -> Program:
    """One step, traced: (state, batch, how many of its rows count) -> (state, mean loss)."""
    import optax

    update = optax.with_extra_args_support(optimizer).update

    def step(state: Any, batch: Any, count: Any) -> Any:
        def objective(params: Any) -> Any:
            losses = loss(params, batch)
            counted = jnp.arange(len(losses), dtype=count.dtype) < count
            mean = jnp.where(counted, losses, 0).sum() / count.astype(losses.dtype)
            return mean + penalty(params), mean

        params, memory = state
        (value, mean), grad = jax.value_and_grad(objective, has_aux=True)(params)
        # Line searches and Polyak steps need the extra arguments; the others ignore them.
        extra = {"value": value, "grad": grad, "value_fn": lambda params: objective(params)[0]}
        change, memory = update(grad, memory, params, **extra)
        moved = optax.apply_updates(params, change), memory
        return jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), moved, state), mean

    return trace(step, (start.params, start.optimizer_state), batch, np.int32(1))


def _run_block(
    step: Program, state: Any, pool: Any, index: Any, counts: Any, steps: Any, *, split: Any
) -> Any:
    def body(i: Any, carry: Any) -> Any:
        batch = jax.tree.map(lambda column: jnp.take(column, index[i], axis=0, mode="clip"), pool)
        if split:
            batch = jax.lax.with_sharding_constraint(batch, split)
        state, value = step(carry[0], batch, counts[i])
        return state, carry[1].at[i].set(value.astype(float))

    state, losses = jax.lax.fori_loop(np.int32(0), steps, body, (state, jnp.zeros(len(counts))))
    finite = [jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(state[0])]
    return state, losses, jnp.stack(finite).all()
