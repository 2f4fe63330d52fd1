"""Take the skew out of a bounded parameter's coordinate, by a sinh-arcsinh map.

Once its effects are standardised, a group's scale that may be near zero is the hardest thing left.
Its logarithm has a long tail on one side and a cliff on the other, which sets the step. This map
(Jones and Pewsey 2009) stretches the cliff and shrinks the tail. It is linear far out, so no tail
changes its kind.
"""

from types import ModuleType
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

_TILTS = np.linspace(-1, 1, 21)  # The two tails' slopes differ by up to e².
_WIDTH = 1.0  # Of the bend, in standard deviations.


class Skew(NamedTuple):
    """x = centre + width sinh(asinh((y - centre) / width) - tilt), element by element."""

    centre: Any
    width: Any
    tilt: Any

    def as_written(self, y: Array) -> tuple[Array, Array]:
        """x, and the log Jacobian."""
        x, slope = self._tilted(y, -self.tilt, jnp)
        return x, jnp.sum(jnp.log(slope))

    def undone(self, y: np.ndarray) -> np.ndarray:
        """x alone, on the host."""
        return self._tilted(y, -self.tilt, np)[0]

    def as_sampled(self, x: np.ndarray) -> np.ndarray:
        return self._tilted(x, self.tilt, np)[0]

    def _tilted(self, x: Any, tilt: Any, xp: ModuleType) -> tuple[Any, Any]:
        """The value and the slope. With no tilt the value is x to the last digit."""
        distance, growth = x - self.centre, xp.exp(tilt)
        cosh, sinh = (growth + 1 / growth) / 2, (growth - 1 / growth) / 2
        radius = xp.sqrt(distance**2 + self.width**2)
        return x + (cosh - 1) * distance + sinh * radius, cosh + sinh * distance / radius


def no_skew(shape: tuple[int, ...]) -> Skew:
    return Skew(np.zeros(shape), np.ones(shape), np.zeros(shape))


def choose_skew(draws: np.ndarray) -> Skew:
    """For each element, the map under which draws of shape (chain, draw, ...) are least skewed."""
    x = draws.reshape(-1, *draws.shape[2:])
    spread = x.std(axis=0)
    untilted = Skew(np.median(x, axis=0), _WIDTH * np.where(spread > 0, spread, 1.0), 0.0)
    tilts = _TILTS[np.argsort(np.abs(_TILTS))]  # So that a tie goes to the least.
    with np.errstate(all="ignore"):
        y = untilted._replace(tilt=np.expand_dims(tilts, tuple(range(1, x.ndim + 1)))).as_sampled(x)
        y -= y.mean(axis=1, keepdims=True)
        skewness = np.mean(y * y * y, axis=1) / np.mean(y * y, axis=1) ** 1.5
    return untilted._replace(tilt=tilts[np.argmin(np.nan_to_num(np.abs(skewness)), axis=0)])
