"""The one mini-batch loop: any optax optimiser, on any pytree of parameters."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Sharding

from probjax.optimize.agreement import require_same_steps
from probjax.program.core import Program, trace
from probjax.runtime.cluster import Shares
from probjax.runtime.compiling import call, compiled, to_host
from probjax.runtime.devices import current_place
from probjax.runtime.errors import require_count
from probjax.runtime.machine import memory_size

if TYPE_CHECKING:
    from optax import GradientTransformation

Tree = Any  # Any pytree of arrays: parameters, a state, or the columns of some rows.

# One call runs a block of batches: long enough to hide the call's cost, and short enough for Ctrl-C
# to be heard. Data too large for the device stay on the host, and are sent a block at a time.
_BLOCK_BYTES = 24 << 20
_BLOCK_STEPS = 256


class Epoch(NamedTuple):
    """Where descent stands after `number` passes through the data."""

    number: int
    params: Tree
    optimizer_state: Tree
    loss: float = math.nan
    """The mean over the epoch's rows, each at the parameters of its own step."""
    failed_step: int | None = None
    """The step, counted from 1 over all epochs, that was not finite."""
    loss_state: Tree = None
    """The state of a `CarryingLoss`. The optimiser never sees it."""

    @property
    def state(self) -> tuple[Tree, Tree, Tree]:
        """All that a step changes."""
        return self.params, self.optimizer_state, self.loss_state


class CarryingLoss(NamedTuple):
    """A loss with a state, such as a network's running statistics, that each step moves on.

    What a step learns for the state comes back with the gradient, as the state's cotangent.
    """

    losses: Callable[[Tree, Tree, Tree], Array]
    """`(params, batch, state)` to one number a row."""
    reporting: Callable[[Tree, Tree, Tree], Array]
    """The same numbers, from a function whose derivative in the state is what `carry` needs."""
    carry: Callable[[Tree, Tree], Tree]
    """`(state, that derivative)` to the next state."""


Loss = Callable[[Tree, Tree], Array] | CarryingLoss
Penalty = Callable[[Tree], Array | float]


def require_optimizer(optimizer: object) -> None:
    """Refuse anything but an optax transformation."""
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise ValueError(
            f"optimizer must be an optax optimiser, such as optax.adam(1e-3), not {optimizer!r}."
        )


def begin(params: Tree, optimizer: "GradientTransformation", loss_state: Tree = None) -> Epoch:
    """The state before the first epoch."""
    require_optimizer(optimizer)
    optimizer_state = call(Program.__call__, trace(optimizer.init, params), jax.tree.leaves(params))
    return Epoch(0, params, optimizer_state, loss_state=loss_state)


def descend(
    loss: Loss,
    start: Epoch,
    data: Tree,
    *,
    optimizer: "GradientTransformation",
    batch_size: int,
    seed: int = 0,
    penalty: Penalty = lambda params: 0,
    advance: Callable[[int], object] = lambda rows: None,
    epoch_steps: int | None = None,
    shares: Shares | None = None,
) -> Iterator[Epoch]:
    """Minimise the mean of `loss(params, batch)`, and yield after each epoch, without end.

    `data` is a pytree of NumPy arrays that share their first axis, and a batch is that pytree cut
    to some rows. `loss` gives one number a row. `penalty(params)` is added to their mean, but not
    reported. `start` is `begin(...)`, or an epoch yielded earlier: the rows' order depends only on
    `seed` and the epoch's number. `advance` hears how many more rows are done.
    With `epoch_steps`, an epoch is so many batches of rows drawn with replacement, and not a pass.
    With `shares`, `data` are only this process's rows, and batches are drawn from those of all.

    A `CarryingLoss` goes on from `start.loss_state`.
    Every batch is full, of distinct rows: the last is made up with rows whose losses do not count.

    On several devices, each takes a share of every batch. If a step is not finite, one last
    `Epoch` comes, with `failed_step` and the latest parameters that gave a finite loss.
    """
    place = current_place()
    rows = sum(shares.counts) if shares else len(jax.tree.leaves(data)[0])
    size = min(require_count(batch_size, "batch_size"), rows)
    seed = require_count(seed, "seed", 0)
    steps = epoch_steps or math.ceil(rows / size)
    batch = first_batch(data, size)
    batch_bytes = sum(column.nbytes for column in jax.tree.leaves(batch))
    most = np.clip(_BLOCK_BYTES // max(batch_bytes, 1), 1, _BLOCK_STEPS)
    if shares:
        data = jax.tree.map(shares.spread, data)
    elif batch_bytes * math.ceil(rows / size) <= device_room():
        data = place.put(data)
    length = math.ceil(steps / math.ceil(steps / most))
    state, structure = jax.tree.flatten(start.state)
    step = stage_step(loss, penalty, optimizer, start, batch)
    require_same_steps(step, state)
    if not place.is_cpu:  # Or whatever the loss closes over would be sent again for each block.
        step = place.put(step)
    split = place.sharding(split=True) if len(place) > 1 else None
    settings: dict[str, Any] = {"split": split, "checked": _must_be_finite(start)}
    state = place.put(state)
    run = None
    good = None

    def epoch(loss: float, failed_step: int | None = None) -> Epoch:
        arrays = jax.device_get(state) if split else state
        params, optimizer_state, loss_state = jax.tree.unflatten(structure, arrays)
        return Epoch(number, params, optimizer_state, loss, failed_step, loss_state)

    for number in itertools.count(start.number + 1):
        rng = np.random.default_rng([seed, number])
        order = rng.integers(rows, size=steps * size) if epoch_steps else rng.permutation(rows)
        blocks = _blocks(data, shares.positions(order) if shares else order, size, length)
        upcoming = next(blocks)
        total = 0.0
        done = (number - 1) * steps
        while upcoming:
            arguments: tuple[Any, ...] = (step, state, *upcoming)
            counts = upcoming[-1]
            wanted = np.count_nonzero(counts)
            run = run or compiled(
                _run_block, *arguments, np.int32(wanted), large_arrays=True, **settings
            )
            state, losses, finite = run(*arguments, np.int32(wanted))
            upcoming = next(blocks, ())  # Gathered while the device works.
            losses, finite = to_host((losses, finite))
            losses = losses[:wanted]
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
        yield epoch(total / len(order))


def first_batch(data: Tree, size: int) -> Tree:
    """One to trace with. It repeats rows if this process holds too few."""
    return jax.tree.map(lambda column: np.asarray(column[np.arange(size) % len(column)]), data)


def _blocks(data: Any, order: np.ndarray, size: int, length: int) -> Iterator[tuple[Any, ...]]:
    """`length` batches at a time: a pool of rows, each batch's places in it, and how many count.

    The epoch's first rows fill up the short last batch and the last block, so that one program
    serves them all, and a loss that looks across its batch sees no row twice.
    """
    for first in range(0, len(order), size * length):
        pool = data
        index = order.take(np.arange(first, first + size * length), mode="wrap")
        counts = np.clip(len(order) - first - size * np.arange(length), 0, size).astype(np.int32)
        if isinstance(jax.tree.leaves(data)[0], np.ndarray):
            pool = jax.tree.map(lambda column, index=index: np.asarray(column[index]), data)
            index = np.arange(len(index))
        yield pool, index.reshape(length, size), counts


def device_room() -> int:
    """The bytes of data worth copying to the device: on a CPU the copy doubles their memory."""
    stats = current_place().local.memory_stats() or {}
    return (stats.get("bytes_limit") or min(2 << 30, memory_size())) // 4


def stage_step(
    loss: Loss, penalty: Penalty, optimizer: "GradientTransformation", start: Epoch, batch: Tree
) -> Program:
    """One step, traced: (state, batch, how many of its rows count) -> (state, mean loss).

    The state is the leaves of `Epoch.state`, so that compiled code does not depend on its tree.
    """
    import optax

    update = optax.with_extra_args_support(optimizer).update
    leaves, structure = jax.tree.flatten(start.state)
    carrying = loss if isinstance(loss, CarryingLoss) else _carrying_nothing(loss)

    def step(leaves: list[Array], batch: Tree, count: Array) -> tuple[list[Array], Array]:
        state = jax.tree.unflatten(structure, leaves)
        params, optimizer_state, loss_state = state

        def total(losses: Array, params: Tree) -> tuple[Array, Array]:
            counted = jnp.arange(len(losses), dtype=count.dtype) < count
            mean = jnp.where(counted, losses, 0).sum() / count.astype(losses.dtype)
            return mean + penalty(params), mean

        def objective(params: Tree, loss_state: Tree) -> tuple[Array, Array]:
            return total(carrying.reporting(params, batch, loss_state), params)

        def value_fn(params: Tree) -> Array:
            return total(carrying.losses(params, batch, loss_state), params)[0]

        differentiate = jax.value_and_grad(objective, (0, 1), has_aux=True, allow_int=True)
        (value, mean), (grad, report) = differentiate(params, loss_state)
        change, optimizer_state = call_update(
            update, (grad, optimizer_state, params), value, value_fn
        )
        moved = (
            optax.apply_updates(params, change),
            optimizer_state,
            carrying.carry(loss_state, report),
        )
        moved = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), moved, state)
        return jax.tree.leaves(moved), mean

    return trace(step, leaves, batch, np.int32(1))


def _carrying_nothing(loss: Callable[[Tree, Tree], Array]) -> CarryingLoss:
    def losses(params: Tree, batch: Tree, state: None) -> Array:
        return loss(params, batch)

    return CarryingLoss(losses, losses, lambda state, report: None)


def call_update(
    update: Callable[..., tuple[Tree, Tree]],
    arguments: tuple[Tree, Tree, Tree],
    value: Array,
    value_fn: Callable[[Tree], Array],
) -> tuple[Tree, Tree]:
    """`update(grad, state, params)`, with the extra arguments that this optimiser needs.

    An optimiser cannot be asked which those are, and a line search or SAM refuses any that it does
    not use. So each set is offered in turn, while the step is traced.
    """
    offers: list[dict[str, Any]] = [
        {"value": value, "grad": arguments[0], "value_fn": value_fn},  # Nearly all take these.
        {"value": value, "obj_fn": value_fn},  # Sophia.
        {"grad_fn": lambda params, _: jax.grad(value_fn)(params)},  # SAM, in its opaque mode.
        {"value": value},
    ]
    refusals = []
    for extra in offers:
        try:
            return update(*arguments, **extra)
        except (TypeError, ValueError) as refusal:
            refusals.append(refusal)
    raise refusals[0]


def _must_be_finite(epoch: Epoch) -> tuple[bool, ...]:
    """For each leaf of the state. A sound optimiser's own state may hold an infinity."""
    params, optimizer_state, loss_state = (len(jax.tree.leaves(part)) for part in epoch.state)
    return (True,) * params + (False,) * optimizer_state + (True,) * loss_state


def _run_block(
    step: Program,
    state: list[Array],
    pool: Tree,
    index: Array,
    counts: Array,
    steps: Array,
    *,
    split: Sharding | None,
    checked: tuple[bool, ...],
) -> tuple[list[Array], Array, Array]:
    def body(i: Array, carry: tuple[list[Array], Array]) -> tuple[list[Array], Array]:
        batch = jax.tree.map(lambda column: jnp.take(column, index[i], axis=0, mode="clip"), pool)
        if split:
            batch = jax.lax.with_sharding_constraint(batch, split)
        state, value = step(carry[0], batch, counts[i])
        return state, carry[1].at[i].set(value.astype(float))

    state, losses = jax.lax.fori_loop(np.int32(0), steps, body, (state, jnp.zeros(len(counts))))
    finite = [jnp.isfinite(leaf).all() for leaf in itertools.compress(state, checked)]
    return state, losses, jnp.stack(finite).all()
