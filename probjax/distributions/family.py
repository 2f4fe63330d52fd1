"""What the built-in families share: how parameters are stored, and the guards on a density."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from probjax.distributions.arrays import as_parameter, precision, require_numbers, where
from probjax.distributions.base import Distribution, compiled, is_built_in
from probjax.distributions.special import Tails
from probjax.distributions.supports import Support, positive, real
from probjax.runtime.errors import ModelError
from probjax.runtime.pytree import is_traced


class Family(Distribution):
    """The internal base class of the built-in families.

    A subclass gives formulas that need hold only within the support, for valid parameters. This
    class adds -inf outside the support, and NaN for invalid parameters.
    """

    _positive: ClassVar[tuple[str, ...]] = ()  # The parameters that must be above 0.
    _ranges: ClassVar[Mapping[str, Support]] = {}  # Of other bounded ones, which `_valid` checks.
    _guarded = True  # False if `_log_prob` is right for every input as it stands.

    def _after_freezing(self) -> None:
        if not is_built_in(self):
            return
        try:
            self._parameter_shape()
        except ValueError:
            # Within a model, tracing makes this a `ShapeError` that quotes the user's line.
            raise ValueError(
                f"The shapes of {type(self).__name__}'s parameters do not broadcast together: "
                f"{self._describe_shapes()}."
            ) from None

    def _describe_shapes(self) -> str:
        shapes = {
            name: (*x.batch_shape, *x.event_shape) if isinstance(x, Distribution) else np.shape(x)
            for name, x in vars(self).items()
            if not name.startswith("_")
        }
        return ", ".join(f"{name} has shape {shape}" for name, shape in shapes.items() if shape)

    @classmethod
    def _range_of(cls, parameter: str) -> Support:
        """The values that a parameter may take, whatever the others are."""
        return positive if parameter in cls._positive else cls._ranges.get(parameter, real)

    def _log_prob(self, x: Array) -> Array:
        """The log density, less `_log_base`."""
        raise NotImplementedError

    def _log_base(self, x: Array) -> Any:
        """A further term of the density that depends on data alone: a loop computes it once."""
        return 0.0

    def _tails(self, x: Array) -> Tails:
        """log P(X <= x) and log P(X > x), for x inside the support."""
        raise NotImplementedError

    def _has_density(self, x: Array) -> Array:
        """Where `_log_prob` applies. It may add an end of the support that data cannot be at."""
        return self.support.contains(x)

    def _has_elementwise_parameters(self) -> bool:
        return is_built_in(self) and not self.support.event_ndim

    def _keeps_meaning_of(self, family: type["Family"], *parameters: str) -> bool:
        """Whether a subclass leaves the family's density, support and these leaves as they are."""
        same_density = type(self).log_prob is family.log_prob and self.support is family.support
        return same_density and all(name in self._dynamic for name in parameters)

    def _valid(self) -> Any:
        valid = True
        for name in filter(self._given, self._positive):
            valid = both(valid, vars(self)[name] > 0)
        return valid

    def log_prob(self, x: ArrayLike) -> Array:
        """The log density at `x`, or the log probability for a discrete family.

        Args:
            x: Values, of shape `(..., *event_shape)`. The leading axes broadcast with the batch.

        Returns:
            An array with one number for each value. It is -inf outside the support, and NaN for a
            NaN value or invalid parameters.
        """
        x = self._as_value(x)
        if is_traced((self, x)):
            return self._evaluate(x)  # In line, so that known parameters stay known.
        return self._evaluate_compiled(x)

    def _evaluate(self, x: Any) -> Array:
        x = jnp.asarray(x, precision((self, x)))
        with np.errstate(all="ignore"):
            return (self._guard(x) if self._guarded else self._log_prob(x)).astype(x.dtype)

    _evaluate_compiled = compiled(_evaluate)

    def _guard(self, x: Array) -> Array:
        """The density at any x. The formula sees no value outside, to keep gradients finite."""
        event = tuple(range(-self.support.event_ndim, 0))
        if event and x.shape[event[0] :] != self.event_shape:
            raise ValueError(f"The shapes of a value, {x.shape}, and {self.event_shape} differ.")
        inside, valid = self._has_density(x), self._valid()
        missing = jnp.isnan(x).any(event) if event else x != x
        penalty = jnp.where(inside, 0.0, jnp.where(missing, math.nan, -math.inf))
        if valid is False:
            return self._or_nan(penalty)
        stand_in = self.support.inner_point((*inside.shape, *x.shape[x.ndim - len(event) :]))
        x = jnp.where(jnp.expand_dims(inside, event), x, stand_in).astype(x.dtype)
        return where(valid, self._log_prob(x) + (penalty + self._log_base(x)), math.nan)

    @compiled
    def _log_tails(self, x: Array) -> Tails:
        self._require_scalar()
        return self._extend_tails(self._tails, x)

    def _invert(self, odds: Array) -> Array:
        self._require_scalar()
        return super()._invert(odds)

    def _require_scalar(self) -> None:
        if self.support.event_ndim:
            raise ModelError(f"{type(self).__name__}, of vectors, has no cdf, tails or quantiles.")

    def _set(self, **parameters: Any) -> None:
        """Store parameters as attributes: floats, in one precision."""
        dtype = precision((vars(self), parameters))
        for name, value in parameters.items():
            require_numbers(value, name, self)
            vars(self)[name] = as_parameter(value, dtype)

    def _one_of(self, **forms: Any) -> dict[str, Any]:
        """The one of some alternative parameters, such as `p` and `logits`, that was given."""
        given = {name: value for name, value in forms.items() if value is not None}
        if len(given) != 1:
            raise ModelError(f"{type(self).__name__} takes exactly one of {' and '.join(forms)}.")
        return given

    def _given(self, name: str) -> bool:
        """Whether this parameter is stored, rather than worked out from its alternative."""
        return name in vars(self)

    def _require_axes(self, **least: int) -> None:
        for name, ndim in least.items():
            if self._given(name) and np.ndim(vars(self)[name]) < ndim:
                kind = "a vector" if ndim == 1 else "a matrix"
                raise ModelError(f"{name} of {type(self).__name__} must be {kind}, or a batch.")


def both(first: Any, second: Any) -> Any:
    """Logical and, at no cost when either is known to be true."""
    return second if first is True else first if second is True else first & second
