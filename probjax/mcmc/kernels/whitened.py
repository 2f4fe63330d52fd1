"""The density as a kernel sees it: in coordinates that the metric has made a standard normal's."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.mcmc.centring import Density
from probjax.mcmc.kernels.base import Kernel, Point, uniform
from probjax.modeling.discrete import discrete_names
from probjax.runtime.devices import full_precision

_FIRST_OF_A_SWEEP = 2**24  # Of a seed's uniforms, far from those that a trajectory takes.


@dataclass(frozen=True)
class Whitened:
    """The density in whitened coordinates about `origin`. `factors` are the metric's."""

    density: Density
    factors: tuple[Array, ...]
    origin: Array | float
    kernel: Kernel

    def __call__(self, z: Array) -> Point:
        def log_density(z: Array) -> Array:
            return self.density.log_density(self._position(z))

        if not self.kernel.needs_gradient:
            return Point(z, jnp.zeros_like(z), log_density(z))
        value, gradient = jax.value_and_grad(log_density)(z)
        return Point(z, gradient, value)

    @property
    def is_discrete(self) -> np.ndarray:
        """Which coordinates are discrete unknowns. Whitening only shifts those."""
        target = self.density.target
        return target.layout.belongs_to(discrete_names(target))

    def swept(self, z: Array, seed: Array) -> Array:
        """The point after a Gibbs sweep of the discrete unknowns."""
        target, sweep = self.density.target, self.density.sweep
        assert sweep is not None
        blocks = self.density.as_written(self._position(z))[0]
        uniforms = target.layout.split(uniform(seed, _FIRST_OF_A_SWEEP + np.arange(len(z))))
        drawn = sweep(blocks, {name: uniforms[name].ravel() for name in discrete_names(target)})
        return jnp.where(self.is_discrete, target.layout.join(blocks | drawn) - self.origin, z)

    def _position(self, z: Array) -> Array:
        scale, *low_rank = self.factors
        with full_precision():
            shift = scale @ z if scale.ndim == 2 else scale * z
            if low_rank:
                shift += low_rank[0] @ (low_rank[1] @ z)
        # Or XLA would work the position out again wherever the model reads it.
        return jax.lax.optimization_barrier(self.origin + shift)
