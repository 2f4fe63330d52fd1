"""The compiled map from the sampler's coordinates to the values of the model as it was written."""

import jax
import jax.numpy as jnp
from jax import Array

from probjax.mcmc.centring import Density, Hierarchy
from probjax.modeling.target import Evaluation, total
from probjax.runtime.compiling import as_one_kernel
from probjax.runtime.joining import join


def report(
    density: Density,
    points: Array,
    *,
    names: tuple[str, ...],
    effects: tuple[str, ...],
    batch: int | None,
) -> tuple[Array, dict[str, Hierarchy]]:
    """The named quantities at each row of `points`, and the `Hierarchy` of each centred parameter.

    A last column follows the quantities: the log Jacobian of the centring, and of standardising
    any `effects`.
    """

    def pick(run: Evaluation) -> tuple[list[Array], list[Array]]:
        return [run.values[name] for name in names], [run.log_jacobians[name] for name in effects]

    def at(y: Array) -> tuple[Array, dict[str, Hierarchy]]:
        blocks, log_jacobian, hierarchies = density.as_written(y)
        values, jacobians = density.target.evaluate(blocks, pick)
        parts = [*values, log_jacobian + total(jacobians)]
        return join([jnp.ravel(part).astype(float) for part in parts]), hierarchies

    # Few rows at a time, in case a derived scalar needs a large array to work it out.
    if batch:
        return jax.lax.map(at, points, batch_size=batch)
    operations = density.target.program.operations()
    return as_one_kernel(lambda rows: jax.lax.map(at, rows), operations)(points)
