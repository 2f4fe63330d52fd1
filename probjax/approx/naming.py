"""The one place where flat draws become the model's values."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.approx.mapping import Mapped
from probjax.modeling.layout import Quantity
from probjax.modeling.target import Target


def namer(target: Target, quantities: Sequence[Quantity]) -> Mapped:
    """From rows of the target's flat vectors, to rows of these quantities' scalars."""
    names = tuple(quantity.name for quantity in quantities)
    work = target.program.only(lambda run: run.values).work
    return Mapped(_values, jax.device_put(_without_unread_data(target)), work, names=names)


def _without_unread_data(target: Target) -> Target:
    """What only the density reads need not go to the device."""
    program = target.program
    read = program.flow.upstream(jax.tree.leaves(program.outputs.values))
    pairs = zip(program.bound_slots, program.bound, strict=True)
    bound = [array if slot in read else np.zeros(()) for slot, array in pairs]
    return target.with_program(program.with_bound(bound))


def _values(target: Target, x: Array, names: tuple[str, ...]) -> Array:
    values = target.evaluate(x, lambda run: [run.values[name] for name in names])
    return jnp.concatenate([jnp.ravel(value).astype(float) for value in values])
