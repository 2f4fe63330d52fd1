"""The two kinds of term that come with a distribution: priors and observations."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.distributions.base import Distribution
from probjax.distributions.declarations import LocationScale
from probjax.distributions.fields import GaussianField
from probjax.distributions.intervals import log_prob_between, overlaps
from probjax.distributions.supports import Ordered, OrderedWithin, Shape, Support
from probjax.modeling.data import as_array
from probjax.runtime.errors import DataError, ModelError, ShapeError
from probjax.runtime.pytree import Pytree


def sum_by_row(log_density: Array) -> Array:
    """One number for each row (the first axis); a scalar stays a scalar."""
    axes = tuple(range(1, log_density.ndim))
    return jnp.sum(log_density, axis=axes) if axes else log_density


def broadcast_rows(array: Any, shape: Shape) -> np.ndarray:
    """Broadcast from the first axes, so that a row's `where` or weight goes to all its entries."""
    return np.broadcast_to(np.asarray(array).T, shape[::-1]).T


class Prior(Pytree):
    """A parameter's `support` and its `distribution`, which is None for a flat prior."""

    def __init__(self, distribution: Distribution | None, support: Support, start: Any) -> None:
        self.distribution = distribution
        self.support = support
        self.start = start

    @property
    def is_ordered(self) -> bool:
        return isinstance(self.support, Ordered | OrderedWithin)

    @property
    def lacks(self) -> str:
        """The argument for want of which a process's prior is partly flat; "" for any other."""
        return self.distribution._lacks if isinstance(self.distribution, GaussianField) else ""

    @property
    def location_scale(self) -> LocationScale | None:
        """Those of the unconstrained value, if it has them. An ordered one has not."""
        if self.distribution is None or self.is_ordered:
            return None
        return self.distribution._location_scale()

    def typed(self, value: Array) -> Array:
        """A value in the parameter's own type: integers if it is discrete, so it can index."""
        return jnp.asarray(value, int if self.support.integer else float)

    def shapes(self) -> tuple[Shape, Shape]:
        """The batch and event shapes that the prior implies."""
        if self.distribution is None:
            return np.broadcast_shapes(*map(np.shape, jax.tree.leaves(self.support))), ()
        return tuple(self.distribution.batch_shape), tuple(self.distribution.event_shape)


class TermData(NamedTuple):
    """All of an `Observation` that comes from the data: arrays, slots or None. See there."""

    value: Any
    where: Any
    weights: Any
    censored: Any
    upper: Any
    known: Any
    imputed: Any


class Observation(Pytree):
    """What `m.observe` declared. `where`, `weights`, `censored` and `upper` start at the row axis.

    Only a term that imputes has `known` and `imputed`: which entries of its value are there, and
    which are not, in the rows that the user keeps. Its own `where` then also leaves out each value
    that is not complete.
    """

    value: Any
    upper: Any = None
    known: Any = None
    imputed: Any = None

    def __init__(
        self,
        name: str,
        distribution: Distribution,
        value: Any,
        where: Any = None,
        weights: Any = None,
        censored: Any = None,
        upper: Any = None,
        known: Any = None,
        imputed: Any = None,
        *,
        shape: Shape | None = None,
    ) -> None:
        self.name = name
        self.distribution = distribution
        self.value, self.where, self.weights, self.censored = (
            None if array is None else as_array(array, name)
            for array in (value, where, weights, censored)
        )
        # Set only if given, so that other terms have the trees by which checkpoints know them.
        if upper is not None:
            self.upper = as_array(upper, name)
        if known is not None:
            self.known = known
            self.imputed = imputed
        if self.value is not None and self.value.size == 0:
            raise DataError(f"{name!r} has no rows. Check that the data were read and not lost.")
        self.shape = shape if self.value is None else self.value.shape

    @property
    def data(self) -> TermData:
        return TermData(*(getattr(self, field) for field in TermData._fields))

    @property
    def has_censoring(self) -> bool:
        """Whether some values may be only limits, by `censored=` or `upper=`."""
        return self.censored is not None or self.upper is not None

    @property
    def imputes(self) -> bool:
        return self.known is not None

    def with_value(self, value: Any) -> "Observation":
        """The same term, for other responses."""
        return Observation(self.name, self.distribution, *self.data._replace(value=value))

    def imputing(self) -> "Observation":
        """The term of the complete values alone."""
        self._require_row_shapes()
        imputed = jnp.isnan(self.value)
        known = ~imputed
        where = known.all(self._event_axes())
        if (included := self.included()) is not None:
            imputed &= _pad(included, imputed.ndim)
        if self.where is not None:
            known &= _pad(self.where != 0, known.ndim)
            where = self._align(self.where, where) * where  # A product keeps any faulty entries.
        data = self.data._replace(where=where, known=known, imputed=imputed)
        return Observation(self.name, self.distribution, *data)

    def with_distribution(self, distribution: Distribution | None) -> "Observation":
        """The same data under another distribution. They may be slots, so they are not read."""
        children, structure = self._flatten()
        fields = dict(zip(structure[0], children, strict=True)) | {"distribution": distribution}
        return self._unflatten(structure, fields.values())

    def drawn_shape(self) -> Shape:
        """The shape of the value, or of the one to draw if there is none."""
        own = (*self.distribution.batch_shape, *self.distribution.event_shape)
        if self.shape is None:
            return own
        if len(own) > len(self.shape) or np.broadcast_shapes(own, self.shape) != self.shape:
            raise ModelError(
                f"The distribution of {self.name!r} has shape {own}, "
                f"which does not broadcast to its value's, {self.shape}."
            )
        return self.shape

    def in_support(self, value: Array) -> Array:
        """Which entries of the usable value the distribution allows."""
        inside = self.distribution.support.contains(value)
        if (exact := self.is_exact()) is None:
            return inside
        # A limit need not be a value that could be observed.
        if self.upper is None:
            return inside | (~exact & ~jnp.isnan(value))
        is_interval = self._is_interval()
        ends = self._ends(is_interval)
        return jnp.where(is_interval, overlaps(self.distribution.support, *ends), inside)

    def is_exact(self) -> Array | None:
        """Which entries are the real value and no limit, or None if all are."""
        if self.upper is not None:
            return _pad(self.upper, self.value.ndim) == self.value
        return None if self.censored is None else _pad(self.censored == 0, self.value.ndim)

    def included(self) -> Array | None:
        """Which rows count, or None if all do."""
        masks = [mask != 0 for mask in (self.where, self.weights) if mask is not None]
        if len(masks) < 2:
            return masks[0] if masks else None
        ndim = max(mask.ndim for mask in masks)
        return _pad(masks[0], ndim) & _pad(masks[1], ndim)

    def usable_value(self) -> Array:
        """The value, with a harmless one wherever a row is left out: NaN would spoil gradients."""
        self._require_row_shapes()
        value = self.value.astype(int) if self.value.dtype == bool else self.value
        return self._replace_unless(self.included(), value)

    def exact_values(self) -> Array:
        """The value as floats, with NaN wherever a row is left out or censored."""
        value = self.value.astype(float)
        if (included := self.included()) is not None:
            value = jnp.where(_pad(included, value.ndim), value, jnp.nan)
        if (exact := self.is_exact()) is not None:
            value = jnp.where(exact, value, jnp.nan)
        return value

    def log_likelihood(self, value: Array | None = None) -> Array:
        """The weighted log density of each row; 0 where one is left out."""
        value = self.usable_value() if value is None else value
        if self.upper is not None:
            is_interval = self._is_interval()
            result = self._log_prob(self._replace_unless(~is_interval, value))
            between = log_prob_between(self.distribution, *self._ends(is_interval))
            result = jnp.where(is_interval, between, result)
        elif self.censored is None:
            result = self._log_prob(value)
        else:
            exact = self.censored == 0
            result = self._log_prob(self._replace_unless(exact, value))
            tail = self.distribution.log_sf(self._replace_unless(~exact, value))  # type: ignore[attr-defined]
            result = jnp.where(self._align(exact, result), result, tail)
        return self._by_row(result, self.included())

    def log_likelihood_of_known(self) -> Array:
        """The same for a term that imputes, but a partly missing vector has that of the rest."""
        result = self.distribution._log_prob_of_known(jnp.where(self.known, self.value, jnp.nan))
        included = jnp.any(self.known, self._event_axes())
        if self.weights is not None:
            included &= self._align(self.weights != 0, included)
        return self._by_row(result, included)

    def _by_row(self, result: Array, included: Array | None) -> Array:
        if included is not None:
            result = jnp.where(self._align(included, result), result, 0.0)
        if self.weights is not None:
            result = result * self._align(self.weights, result)
        return sum_by_row(result)

    def _is_interval(self) -> Array:
        """Which entries count, and lie between two different ends."""
        is_interval = _pad(self.upper, self.value.ndim) != self.value
        included = self.included()
        return is_interval if included is None else is_interval & _pad(included, is_interval.ndim)

    def _ends(self, is_interval: Array) -> tuple[Array, Array]:
        """Those of each interval. Any other entry gets the whole line, which is harmless."""
        low = jnp.where(is_interval, self.value.astype(float), -jnp.inf)
        return low, jnp.where(is_interval, _pad(self.upper, low.ndim).astype(float), jnp.inf)

    def _event_axes(self) -> tuple[int, ...]:
        if (ndim := self.distribution.support.event_ndim) > self.value.ndim:
            raise self._mismatch()
        return tuple(range(-ndim, 0))

    def _require_row_shapes(self) -> None:
        for role in ("where", "weights", "censored", "upper"):
            shape = np.shape(getattr(self, role))
            if shape != self.value.shape[: len(shape)]:
                raise ShapeError(
                    f"{role}= of {self.name!r} has shape {shape}, but needs an entry for each "
                    f"row of the value, whose shape is {self.value.shape}."
                )

    def _replace_unless(self, keep: Array | None, value: Array) -> Array:
        if keep is None:
            return value
        support = jax.lax.stop_gradient(self.distribution.support)
        try:
            stand_in = jnp.broadcast_to(support.inner_point(value.shape), value.shape)
        except (TypeError, ValueError) as error:
            raise self._mismatch() from error
        return jnp.where(_pad(keep, value.ndim), value, stand_in.astype(value.dtype))

    def _log_prob(self, value: Array) -> Array:
        try:
            result = jnp.asarray(self.distribution.log_prob(value))
        except (TypeError, ValueError) as error:
            if isinstance(error, DataError | ModelError) or "shapes" not in str(error):
                raise
            raise self._mismatch() from error
        if self.distribution._event_ndim and result.shape == value.shape:
            return result  # A density for each element of the event, which the row then sums.
        # A user's distribution may reduce more axes than its support admits to.
        kept = min(result.ndim, value.ndim - self.distribution.support.event_ndim)
        if kept < 0 or result.shape != value.shape[:kept]:
            raise self._mismatch()
        return result

    def _align(self, array: Array, result: Array) -> Array:
        if array.ndim > result.ndim:
            raise ShapeError(
                f"{self.name!r} has one density for each value, of shape {result.shape}, so "
                f"where=, weights= and censored= cannot have shape {array.shape}."
            )
        return _pad(array, result.ndim)

    def _mismatch(self) -> ShapeError:
        try:
            shape: Any = (*self.distribution.batch_shape, *self.distribution.event_shape)
        except ValueError:
            shape = " and ".join(str(np.shape(x)) for x in jax.tree.leaves(self.distribution))
        return ShapeError(
            f"The distribution of {self.name!r} has shape {shape}, but its value has shape "
            f"{self.value.shape}. The distribution must broadcast to the value without enlarging "
            "it. Check that the columns have the same length, that a value for each group is "
            "indexed by the groups' .codes, and that there is no stray axis of size 1."
        )


def _pad(array: Array, ndim: int) -> Array:
    return array.reshape(array.shape + (1,) * (ndim - array.ndim))
