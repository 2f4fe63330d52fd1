"""Batch normalisation (Ioffe and Szegedy, 2015).

`apply` returns only outputs, yet training needs each batch's moments too. They come back as the
cotangent of the running ones, which JAX carries out of any `jit`, `vmap`, `scan` or `checkpoint`
that a user's network puts the layer in.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from probjax.modeling.networks import ROW_AXIS, Statistics
from probjax.nn.forward import Pass, current_pass
from probjax.nn.layers import Layer, float_type
from probjax.runtime.errors import ShapeError, require_count


class Moments(Statistics):
    """Weighted averages, over batches, of each channel's mean and unbiased variance.

    `mass` is the sum of the batches' weights: 0 before the first, and nearly 1 after many. Dividing
    by it keeps the starting values out of the averages, as Adam's bias correction does.
    `path` is set only within a step of training, where it asks the layer for the batch's moments.
    """

    _settings = ("momentum", "path")

    def __init__(
        self,
        mean: ArrayLike,
        variance: ArrayLike,
        mass: ArrayLike,
        momentum: float,
        path: str | None = None,
    ) -> None:
        self.mean = mean
        self.variance = variance
        self.mass = mass
        self.momentum = momentum
        self.path = path

    def asking(self, path: str) -> "Moments":
        """A copy whose cotangent will be the sums, over the layer's calls, of a batch's moments."""
        return Moments(self.mean, self.variance, self.mass, self.momentum, path)

    def updated(self, sums: "Moments") -> "Moments":
        """After one more batch. `sums` is that cotangent, whose `mass` counts the calls."""
        calls = jnp.asarray(sums.mass)
        weight = jnp.where(calls > 0, 1 - self.momentum, 0).astype(calls.dtype)
        mass = self.mass + weight * (1 - self.mass)
        share = (weight / jnp.where(calls > 0, mass, 1))[..., None]

        def average(old: ArrayLike, total: ArrayLike) -> Array:
            return (1 - share) * old + share * total / jnp.maximum(calls, 1)[..., None]

        mean = average(self.mean, sums.mean)
        variance = average(self.variance, sums.variance)
        return Moments(mean, variance, mass, self.momentum)


class BatchNorm(Layer):
    """Batch normalisation, which standardises each channel of the last axis.

    It computes `(x - mean) / sqrt(variance + epsilon) * scale + bias`. Within `train`'s steps, the
    mean and the variance are the batch's, over its rows and any pixels. Everywhere else they are
    the moving averages that training left, so there is no mode to set.

    Args:
        channels: The size of the last axis: a dense layer's outputs, or an image's channels.
        momentum: The share of the moving averages that each step keeps, at least 0 and under 1.
            PyTorch's is 1 minus this.
        epsilon: A positive number that is added to each variance.
        dtype: The type of float of `scale`, `bias` and the outputs. The mean and the variance are
            in float32 at least.

    Attributes:
        scale: Learnt, from 1, of shape (channels,).
        bias: Learnt, from 0, of shape (channels,).
        running: The moving averages, as `running.mean` and `running.variance`, each of shape
            (channels,). They are not weights.

    Raises:
        ValueError: If an argument is out of range.

    Examples:
        >>> network = pj.nn.Sequential(pj.nn.Dense(2, 3), pj.nn.BatchNorm(3), jax.nn.relu)
        >>> network[1].running.variance  # Before training.
        array([1., 1., 1.], dtype=float32)
    """

    _settings = ("epsilon",)

    def __init__(
        self,
        channels: int,
        *,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        dtype: DTypeLike = "float32",
    ) -> None:
        channels = require_count(channels, "channels")
        if not 0 <= momentum < 1:
            raise ValueError(
                "momentum is the share of the running statistics that a step keeps, so it must be "
                f"at least 0 and under 1, not {momentum!r}."
            )
        if not 0 < epsilon < math.inf:
            raise ValueError(f"epsilon must be a positive number, not {epsilon!r}.")
        wide = jnp.promote_types(float_type(dtype), np.float32)
        self.scale = np.ones(channels, dtype)
        self.bias = np.zeros(channels, dtype)
        self.running = Moments(
            np.zeros(channels, wide), np.ones(channels, wide), np.zeros((), wide), float(momentum)
        )
        self.epsilon = float(epsilon)

    def apply(self, x: Array) -> Array:
        channels = len(self.scale)
        if channels > 1 and x.shape[-1:] != (channels,):
            raise ShapeError(
                f"{self!r} takes {channels} numbers on the last axis, where images have their "
                f"channels, but its input's rows have shape {x.shape[1:]}."
            )
        wide = jnp.promote_types(self.scale.dtype, np.float32)
        values = x.reshape(-1, channels).astype(wide)
        forward = current_pass()
        if forward is not None and self.running.path is not None:
            outputs = self._by_batch(values, forward)
        else:
            if forward is not None:
                self._note_if_never_trained(forward)
            mean = jnp.asarray(self.running.mean, wide)
            variance = jnp.asarray(self.running.variance, wide)
            outputs = self._normalised(values, mean, variance)
        return outputs.astype(self.scale.dtype).reshape(x.shape)

    def _normalised(self, values: Array, mean: Array, variance: Array) -> Array:
        return (values - mean) * (jax.lax.rsqrt(variance + self.epsilon) * self.scale) + self.bias

    def _by_batch(self, values: Array, forward: Pass) -> Array:
        axes, rows = _mapped_rows()
        count = rows * len(values)
        if forward.is_probe and count % forward.rows:
            forward.faults.append(
                f"{self!r} needs all the rows of a batch at once, but the network gives it some of "
                "them, as jax.vmap does. Call it on the whole batch."
            )
        elif count == 1:
            forward.faults.append(
                f"{self!r} cannot standardise one number. Train in batches of 2 rows or more."
            )
        mean = jax.lax.pmean(values.mean(axis=0), axes)
        variance = jax.lax.pmean(jnp.square(values - mean).mean(axis=0), axes)
        unbiased = variance * (count / max(count - 1, 1))
        outputs = self._normalised(values, mean, variance)
        moments = jax.lax.stop_gradient(jnp.stack([mean, unbiased]))
        return _reporting(forward, outputs, self.running, moments) if forward.reports else outputs

    def _note_if_never_trained(self, forward: Pass) -> None:
        """Training traces all that is in the network's tree, so plain arrays are outside it."""
        mass = self.running.mass
        if isinstance(mass, np.ndarray) and not mass.any():
            forward.faults.append(
                f"{self!r} is not part of the network's pytree, so it could never be trained. Make "
                "it once, as an attribute of the network or a layer of a pj.nn.Sequential."
            )

    def __repr__(self) -> str:
        return f"BatchNorm({np.size(self.scale)})"


def _mapped_rows() -> tuple[tuple[str, ...], int]:
    """The axis along which a network written for one row is being mapped, if so, and its size."""
    try:
        return (ROW_AXIS,), jax.lax.axis_size(ROW_AXIS)
    except NameError:  # How JAX says that no such axis is in force.
        return (), 1


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _reporting(forward: Pass, outputs: Array, running: Moments, moments: Array) -> Array:
    """`outputs`, with `moments` as the cotangent of `running`."""
    return outputs


def _keep_moments(
    forward: Pass, outputs: Array, running: Moments, moments: Array
) -> tuple[Array, tuple[Moments, Array]]:
    return outputs, (running, moments)


def _send_moments(
    forward: Pass, kept: tuple[Moments, Array], cotangent: Array
) -> tuple[Array, Moments, None]:
    running, moments = kept
    forward.reached.add(str(running.path))
    mean, variance = moments.astype(jnp.result_type(running.mass))
    # Computed from the moments, so that any `vmap` adds it up as many times as it does them.
    one = 1 + 0 * mean[0]
    return cotangent, Moments(mean, variance, one, running.momentum, running.path), None


_reporting.defvjp(_keep_moments, _send_moments)
