"""The training loss of a network with dropout or batch norm, and what it carries between steps."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from probjax.modeling.networks import PROBE_ROWS, Network
from probjax.nn.batchnorm import Moments
from probjax.nn.forward import Pass, during
from probjax.optimize.minibatch import CarryingLoss
from probjax.runtime.errors import ModelError
from probjax.runtime.keys import cheap_key

Batch = tuple[Array, Array]
RowLosses = Callable[[Network, Batch], Array]


class LayerState(NamedTuple):
    """Checkpoints hold these fields by name."""

    step: ArrayLike
    """How many have been taken. With the seed, it fixes the next dropout masks."""
    running: dict[str, Moments]
    """Of each batch norm, by its path in the network."""


def running_moments(network: Network) -> dict[str, Moments]:
    """Of each batch norm in the network's tree, by its path."""
    nodes = jax.tree.leaves_with_path(network, is_leaf=_is_moments)
    return {jax.tree_util.keystr(path): node for path, node in nodes if _is_moments(node)}


def with_moments(network: Network, running: dict[str, Moments]) -> Network:
    """The network with these running moments in place of its own."""

    def replace(path: jax.tree_util.KeyPath, node: object) -> object:
        return running.get(jax.tree_util.keystr(path), node) if _is_moments(node) else node

    return jax.tree.map_with_path(replace, network, is_leaf=_is_moments)


def stateful_loss(
    row_losses: RowLosses,
    rebuild: Callable[[Network], Network],
    weights: Network,
    data: tuple[np.ndarray, np.ndarray],
    seed: int,
) -> CarryingLoss | None:
    """The loss with the layers in training; None if they all act as they do in prediction.

    Args:
        row_losses: From a network and a batch to the loss of each row.
        rebuild: From weights to the network with them.
        weights: Those to start from.
        data: Features and responses, of which only the types matter.
        seed: Of the dropout masks.
    """
    network = rebuild(weights)
    seen = _probe(row_losses, network, data)
    if not (seen.has_dropout or running_moments(network)):
        return None
    seed_words = np.random.SeedSequence(seed).generate_state(2)
    # A batch norm that no gradient goes through, as behind `stop_gradient`, could not report its
    # moments. It uses its running ones, and so computes the same in training as in prediction.
    learning = sorted(seen.reached)

    def losses(weights: Network, batch: Batch, state: LayerState, reports: bool) -> Array:
        key = jax.random.fold_in(cheap_key(jnp.asarray(seed_words)), state.step)
        forward = Pass(len(batch[0]), key, reports=reports, may_be_mapped=seen.is_mapped)
        asking = {path: state.running[path].asking(path) for path in learning}
        network = with_moments(rebuild(weights), state.running | asking)
        return _run(forward, row_losses, network, batch)

    def carry(state: LayerState, report: LayerState) -> LayerState:
        updated = {path: state.running[path].updated(report.running[path]) for path in learning}
        return LayerState(state.step + 1, state.running | updated)

    return CarryingLoss(partial(losses, reports=False), partial(losses, reports=True), carry)


def _probe(row_losses: RowLosses, network: Network, data: tuple[np.ndarray, np.ndarray]) -> Pass:
    """Trace a pass and its gradient, to see how the layers are used."""
    asking = {path: moments.asking(path) for path, moments in running_moments(network).items()}
    passes = []

    def trial(batch: Batch) -> None:
        forward = Pass(PROBE_ROWS, cheap_key(jnp.zeros(2, np.uint32)), is_probe=True)
        passes.append(forward)

        def total(asking: dict[str, Moments]) -> Array:
            return _run(forward, row_losses, with_moments(network, asking), batch).sum()

        jax.grad(total)(asking)

    rows = tuple(jax.ShapeDtypeStruct((PROBE_ROWS, *x.shape[1:]), x.dtype) for x in data)
    jax.eval_shape(trial, rows)
    return passes[0]


def _run(forward: Pass, row_losses: RowLosses, network: Network, batch: Batch) -> Array:
    with during(forward):
        losses = row_losses(network, batch)
    if forward.faults:
        raise ModelError(forward.faults[0])
    return losses


def _is_moments(node: object) -> bool:
    return isinstance(node, Moments)
