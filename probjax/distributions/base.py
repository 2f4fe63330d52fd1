"""`Distribution`: the public methods of every distribution, and the hooks behind them."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from probjax.distributions.arrays import Shape, as_parameter, in_one_precision, precision
from probjax.distributions.composed_supports import Repeated
from probjax.distributions.declarations import LocationScale, TypicalStart
from probjax.distributions.moments import Part, integrate_moments
from probjax.distributions.numerical import search_quantile
from probjax.distributions.special import Tails, log1mexp, safe_log, safe_log1p
from probjax.distributions.supports import Support
from probjax.runtime.errors import ModelError, ShapeError, require_count
from probjax.runtime.pytree import Pytree


class _Derived:
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function, self.__doc__ = function, function.__doc__

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else self.function(instance)


def derived(function: Callable[[Any], Any]) -> Any:
    """Like `property`, but an attribute of the same name on the instance takes precedence.

    So a family can work out `scale` from `rate`, or store it, according to which it was given.
    """
    return _Derived(function)


def compiled(method: Callable[..., Any]) -> Any:
    """Run a method as one program, in one precision. Its argument `shape` is static."""

    def run(*args: Any, **static: Any) -> Any:
        return method(*in_one_precision(args), **static)

    program = jax.jit(run, static_argnames="shape")

    @functools.wraps(method)
    def call(self: Any, *args: Any, **static: Any) -> Any:
        # A user's class may read globals, which a cached program would not see change.
        return (program if is_built_in(self) else run)(self, *args, **static)

    return call


def _is_our_class(cls: type) -> bool:
    return cls.__module__.partition(".")[0] == "probjax"


def is_built_in(distribution: "Distribution") -> bool:
    """Whether there is no user code in a distribution or its parts.

    Args:
        distribution: Any distribution. Its leaves may be placeholders.

    Returns:
        False for a user's class, a user's subclass of a family, or anything made from one.
    """
    if not _is_our_class(type(distribution)):
        return False
    fields = vars(distribution).values()
    items = (x for field in fields for x in (field if isinstance(field, tuple | list) else [field]))
    return all(is_built_in(item) for item in items if isinstance(item, Distribution))


class _SupportOfEvents:
    """A user's `support`, repeated over the axes of `event_shape` that it does not cover.

    It stands in for a class attribute, an instance attribute or a property alike.
    """

    def __init__(self, declared: object) -> None:
        self.declared = declared

    def __get__(self, instance: "Distribution | None", owner: type) -> object:
        if instance is None:
            return self if self.declared is None else self.declared
        if "support" in vars(instance) and not inspect.isdatadescriptor(self.declared):
            support = vars(instance)["support"]
        elif self.declared is None:
            raise AttributeError(f"{owner.__name__} needs a `support`, such as pj.real.")
        elif bind := getattr(type(self.declared), "__get__", None):
            support = bind(self.declared, instance, owner)
        else:
            support = self.declared
        while instance._event_ndim and support.event_ndim < instance._event_ndim:
            support = Repeated(support)
        return support

    def __set__(self, instance: "Distribution", support: Support) -> None:
        if assign := getattr(type(self.declared), "__set__", None):
            assign(self.declared, instance, support)
        else:
            vars(instance)["support"] = support


class Distribution(Pytree):
    """The base class of every distribution, and the one to subclass for a family of your own.

    A distribution is immutable, and is a JAX pytree, so it can pass through `jit`, `vmap` and
    `grad`. Its parameters may be numbers, lists, arrays, table columns or other parameters of a
    model. They broadcast against each other, so one object can be a batch of distributions, such as
    one for each row of data. Each can be read back as an attribute.

    A parameter outside its range, such as a negative scale, raises nothing here: it makes the
    results NaN. A built-in family raises `ModelError` or `DataError` for one that is not numbers.

    A subclass needs only `support` and `log_prob`. If it is of single numbers, and also defines one
    of `cdf`, `log_cdf` and `log_sf`, it gets every other method from that. A subclass of vectors or
    matrices declares `event_shape`, and its `support` may be that of one element.

    Attributes:
        support: The set of possible values, such as `pj.positive`.
        batch_shape: The shape to which the parameters broadcast, less the axes of one value.
        event_shape: The shape of one value: `()` for a number, and `(K,)` for a vector.
        mean: The mean, of shape `(*batch_shape, *event_shape)`. It is infinite or NaN where there
            is none, and NaN where it cannot be computed.
        variance: The variance of each element, of the same shape.

    Examples:
        >>> class Triangle(pj.Distribution):
        ...     support = pj.unit_interval
        ...     def log_prob(self, x):
        ...         return jnp.log(2 * x)
        ...     def cdf(self, x):
        ...         return x**2
        >>> print(f"{Triangle().sf(0.5):.2f}")
        0.75
    """

    support: Support
    _event_ndim = 0  # The length of a user's `event_shape`, if their support has fewer axes.

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if _is_our_class(cls):
            return
        found = [vars(base)["support"] for base in cls.__mro__ if "support" in vars(base)]
        declared = [s.declared if isinstance(s, _SupportOfEvents) else s for s in found]
        # A base class that left the support open must not hide that of a later one.
        first = next((support for support in declared if support is not None), None)
        cls.support = _SupportOfEvents(first)  # type: ignore[assignment]

    def _after_init(self) -> None:
        # Counted now, since `event_shape` may read leaves that are later only placeholders.
        if _is_our_class(type(self)):
            return
        if "event_shape" not in vars(self) and type(self).event_shape is Distribution.event_shape:
            return
        try:
            ndim = np.size(self.event_shape)
            is_wider = ndim > self.support.event_ndim
        except (AttributeError, NotImplementedError):  # Whatever needs them will say so.
            return
        if is_wider:
            self._event_ndim = ndim

    def log_prob(self, x: ArrayLike) -> Array:
        """The log density at `x`, or the log probability for a discrete family.

        Args:
            x: Values, of shape `(..., *event_shape)`. The leading axes broadcast with the batch.

        Returns:
            An array with one number for each value. It is -inf outside the support, and NaN for a
            NaN value or invalid parameters.
        """
        raise NotImplementedError(f"{type(self).__name__} must define log_prob(x).")

    def sample(self, key: Array, shape: int | Shape = ()) -> Array:
        """Draw random values.

        Args:
            key: A JAX random key, such as `jax.random.key(0)`. The same key gives the same draws.
            shape: How many draws to make from each member of the batch. By default it is one.

        Returns:
            An array of shape `(*shape, *batch_shape, *event_shape)`, of integers for a family of
            whole numbers. Invalid parameters give NaN, or the most negative integer.

        Raises:
            TypeError: If `key` is not a JAX key.

        Examples:
            >>> pj.Normal([0, 10], 1).sample(jax.random.key(0), 5).shape
            (5, 2)
        """
        require_key(key)
        return self._draw(key, shape=(*as_shape(shape), *self.batch_shape))

    def sample_like(self, key: Array, value_shape: Shape) -> Array:
        """Draw independent values to fill an array of a given shape.

        Args:
            key: A JAX random key, such as `jax.random.key(0)`.
            value_shape: The shape of the result, to which `(*batch_shape, *event_shape)` must
                broadcast.

        Returns:
            An array of exactly that shape.

        Raises:
            ModelError: If the batch does not broadcast to the shape.
        """
        value_shape = as_shape(value_shape)
        batch = self._batch_within(value_shape)
        new = [axis for axis, size in enumerate(batch) if size != value_shape[axis]]
        kept = [size for axis, size in enumerate(value_shape) if axis not in new]
        draws = self.sample(key, tuple(value_shape[axis] for axis in new))
        return jnp.moveaxis(draws.reshape((*draws.shape[: len(new)], *kept)), range(len(new)), new)

    def cdf(self, x: ArrayLike) -> Array:
        """The distribution function, P(X ≤ x), for a distribution of single numbers.

        Args:
            x: Any numbers, which broadcast with the batch.

        Returns:
            The probabilities, in the broadcast shape.
        """
        return jnp.exp(self.log_cdf(x))

    def sf(self, x: ArrayLike) -> Array:
        """The survival function, P(X > x), which is accurate where `1 - cdf(x)` would round to 0.

        Args:
            x: Any numbers, which broadcast with the batch.

        Returns:
            The probabilities, in the broadcast shape.
        """
        return jnp.exp(self.log_sf(x))

    def log_cdf(self, x: ArrayLike) -> Array:
        """The log of P(X ≤ x), which is accurate where `cdf(x)` would underflow.

        Args:
            x: Any numbers, which broadcast with the batch.

        Returns:
            The log probabilities, in the broadcast shape.
        """
        return self._log_tails(self._as_value(x))[0]

    def log_sf(self, x: ArrayLike) -> Array:
        """The log of P(X > x), which is accurate where `sf(x)` would underflow.

        Args:
            x: Any numbers, which broadcast with the batch.

        Returns:
            The log probabilities, in the broadcast shape.
        """
        return self._log_tails(self._as_value(x))[1]

    def quantile(self, q: ArrayLike) -> Array:
        """The least x for which P(X ≤ x) is at least `q`, for a distribution of single numbers.

        Args:
            q: Probabilities, which broadcast with the batch. 0 and 1 give the ends of the support.

        Returns:
            The quantiles, as floats, in the broadcast shape. They are NaN for a `q` outside 0 to 1.
        """
        return self._quantile_of(self._as_value(q))

    @derived
    def mean(self) -> Array:
        """The mean: infinite or NaN where there is none, and NaN if it cannot be computed."""
        return self._mean_and_variance()[0]

    @derived
    def variance(self) -> Array:
        """The variance of each element."""
        return self._mean_and_variance()[1]

    def entropy(self, *, draws: int = 10_000, seed: int = 0) -> Array:
        """The entropy, -E log p(X), in nats.

        It comes from a formula if the family has one, and otherwise from an average over draws.

        Args:
            draws: How many draws to average over, if there is no formula.
            seed: The seed of those draws.

        Returns:
            An array of shape `batch_shape`.
        """
        if (exact := self._exact_entropy()) is not None:
            return exact
        return -self._average(self.log_prob, self.batch_shape, draws, seed)

    @derived
    def batch_shape(self) -> Shape:
        """The axes along which the parameters differ."""
        shape = self._parameter_shape()
        if self._event_ndim and shape[-self._event_ndim :] != tuple(self.event_shape):
            return shape  # The elements of an event share their parameters.
        return shape[: len(shape) - self.support.event_ndim]

    @derived
    def event_shape(self) -> Shape:
        """The shape of one value."""
        ndim = self.support.event_ndim
        return self._parameter_shape()[-ndim:] if ndim else ()

    # What a family declares about itself, for the transforms and the fits to use. The default is
    # always "no". These hooks do no arithmetic, so they also work on a distribution from
    # `Program.outputs`, whose parameters are slot numbers and not arrays.

    def _location_scale(self) -> LocationScale | None:
        """The location and scale of the unconstrained value, if it has exactly these."""
        return None

    def _typical_start(self) -> TypicalStart | None:
        """Where a search might begin. It is only a hint: no answer rests on it."""
        return None

    def _corner(self) -> ArrayLike | None:
        """The parameter at which the density has a corner instead of a smooth peak."""
        return None

    def _trial_count(self) -> ArrayLike | None:
        """The number of trials, in a family that counts their outcomes."""
        return None

    def _for_small_counts(self) -> "Distribution":
        """The same distribution by a quicker formula, whose rounding error grows with the count."""
        return self

    def _has_hidden_states(self) -> bool:
        """Whether a state is summed out. If so, `_state_logs` is defined."""
        return False

    def _has_elementwise_parameters(self) -> bool:
        """Whether every leaf has batch axes only, so that indexing the leaves indexes the batch."""
        return False

    def _mean_is_sufficient(self) -> bool:
        """Whether the parameters see independent values only through their mean.

        If so, `_pooled_log_prob` and `_pooling_remainder` are defined.
        """
        return False

    def _pooling_remainder(self, x: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """Terms free of parameters, with the same sum as `log_prob(x) - _pooled_log_prob(mean)`."""
        raise NotImplementedError

    # The remaining hooks do arithmetic, so they need the parameters' values.

    def _pooled_log_prob(self, mean: Array) -> Array:
        """The average log density of values with this mean, less a term free of parameters."""
        raise NotImplementedError

    def _standardized(self) -> "Distribution":
        """The member with location 0 and scale 1, where `_location_scale` gives a scale."""
        raise NotImplementedError

    def _scale_factor(self) -> Array:
        """The lower-triangular L of `loc + L z`, where `_location_scale` gives no scale."""
        raise NotImplementedError

    def _state_logs(self, x: Array) -> Array:
        """The log density of `x` in each hidden state, along a new last axis."""
        raise NotImplementedError

    def _entropy(self) -> Array | None:
        """The entropy, if there is a formula for it."""
        return None

    def _dimension_at(self, x: Array) -> Array:
        """The dimension of the measure that `log_prob(x)` is a density for.

        It is 0 for a mass and 1 for a density of one number, and is summed over a sequence's steps.
        A mixture adds only its terms of least dimension, since beside a mass a density has
        probability 0. The result broadcasts to the shape of `log_prob(x)`.
        """
        return jnp.asarray(0 if self.support.discrete else 1)

    def _read(self, x: Array) -> Array:
        """The value that `x` stands for: itself, or the censoring limit that it is beyond."""
        return x

    def _nearest_limit(self, x: Array) -> Array:
        """The nearest censoring limit that `x` has not reached; NaN if there is none."""
        return jnp.asarray(jnp.nan)

    def _log_prob_of_known(self, x: Array) -> Array:
        """The marginal log density of the entries of each value that are not NaN."""
        self._require_single_numbers("density for")
        is_missing = jnp.isnan(x)
        stand_in = jax.lax.stop_gradient(self.support).inner_point(x.shape)
        return jnp.where(is_missing, 0.0, self.log_prob(jnp.where(is_missing, stand_in, x)))

    def _complete(self, key: Array, x: Array) -> Array:
        """`x`, with a draw given the rest of its value in place of each NaN."""
        self._require_single_numbers("draw given")
        shape = np.broadcast_shapes(x.shape, self.batch_shape)
        return jnp.where(jnp.isnan(x), self.sample_like(key, shape), x)

    def _require_single_numbers(self, lacking: str) -> None:
        if self.support.event_ndim:
            raise ModelError(
                f"{type(self).__name__} has no {lacking} a part of one value, which a partly "
                "missing row needs here. MultivariateNormal and Independent have, and so do their "
                "mixtures. Otherwise leave those rows out, with where=."
            )

    # What follows is for the built-in families to override.

    def _parameter_shape(self) -> Shape:
        return np.broadcast_shapes(*map(np.shape, jax.tree.leaves(self)))

    def _valid(self) -> Any:
        """Whether each set of parameters in the batch defines a distribution."""
        return True

    def _log_tails(self, x: Any) -> Tails:
        """`log_cdf` and `log_sf`, from whichever of them, or of `cdf`, a subclass defines."""
        cdf, log_cdf, log_sf = (
            getattr(type(self), name) is not getattr(Distribution, name)
            for name in ("cdf", "log_cdf", "log_sf")
        )
        if not (cdf or log_cdf or log_sf):
            raise NotImplementedError(
                f"{type(self).__name__} must define cdf(x), log_cdf(x) or log_sf(x) to have tails, "
                "quantiles, moments or limits; for draws, sample(key, shape=()) would also do."
            )

        def tails(x: Array) -> Tails:
            if not (log_cdf or log_sf):
                return safe_log(p := self.cdf(x)), safe_log1p(-p)
            lower = self.log_cdf(x) if log_cdf else log1mexp(self.log_sf(x))
            return lower, self.log_sf(x) if log_sf else log1mexp(lower)

        return self._extend_tails(tails, jnp.asarray(x))

    def _quantile(self, odds: Array) -> Array:
        """The quantile at a probability with these finite log odds."""
        return search_quantile(self, odds)

    def _sample(self, key: Array, shape: Shape) -> Array:
        """Draws for a batch of this shape."""
        if self._event_ndim:
            raise NotImplementedError(
                f"{type(self).__name__} must define sample(key, shape=()): its event_shape is "
                f"{self.event_shape}, and only a support of single numbers has quantiles to invert."
            )
        dtype = precision(self)
        u = jax.random.uniform(key, shape, dtype) + jnp.finfo(dtype).eps / 2  # Never 0 or 1.
        return self._quantile(jnp.log(u) - jnp.log1p(-u))

    def _moments(self) -> tuple[Any, Any]:
        return integrate_moments(self, precision(self))

    def _part_between(self, low: ArrayLike | None, high: ArrayLike | None) -> Part | None:
        """What lies from `low` to `high` inclusive, if that follows from a family's parts."""
        return None

    # Shared handling of the edge cases: invalid parameters, and values outside the support.

    def _as_value(self, x: Any) -> Any:
        return as_parameter(x, precision(self))

    def _batch_within(self, value_shape: Shape) -> Shape:
        """The batch's shape, padded with ones to line up with values that it must broadcast to."""
        rank = len(value_shape) - self.support.event_ndim
        batch = (1,) * (rank - len(self.batch_shape)) + self.batch_shape
        if len(batch) != rank or any(n not in (1, value_shape[i]) for i, n in enumerate(batch)):
            shape = (*self.batch_shape, *self.event_shape)
            raise ShapeError(f"A distribution of shape {shape} has no draw of shape {value_shape}.")
        return batch

    def _average(
        self, function: Callable[..., Array], batch: Shape, draws: int, seed: int
    ) -> Array:
        shape = (require_count(draws, "draws"), *batch, *self.event_shape)
        try:
            key = jax.random.key(seed)
        except TypeError:
            key = jax.random.key(require_count(seed, "seed", 0))
        return function(self.sample_like(key, shape)).mean(axis=0)

    def _or_nan(self, result: Any, event_shape: Shape = ()) -> Array:
        shape = np.broadcast_shapes(np.shape(result), (*self.batch_shape, *event_shape))
        valid = jnp.expand_dims(jnp.asarray(self._valid()), range(-len(event_shape), 0))
        return jnp.broadcast_to(jnp.where(valid, result, jnp.nan), shape)

    def _extend_tails(self, tails: Callable[[Array], Tails], x: Array) -> Tails:
        """The tails at any x, from a function that is right within the support."""
        support = self.support
        low, high = support.extremes()
        x = jnp.floor(x) if support.integer else x
        below, above = (x < low) | (x == -jnp.inf) if support.discrete else x <= low, x >= high
        shape = np.broadcast_shapes(below.shape, above.shape)
        lower, upper = tails(
            jnp.where(below | above, support.inner_point(shape), x).astype(x.dtype)
        )
        lower = jnp.where(below, -jnp.inf, jnp.where(above, 0.0, lower))
        upper = jnp.where(below, 0.0, jnp.where(above, -jnp.inf, upper))
        known = ~jnp.isnan(x)
        return tuple(self._or_nan(jnp.where(known, tail, jnp.nan)) for tail in (lower, upper))  # type: ignore[return-value]

    def _invert(self, odds: Array) -> Array:
        """`_quantile`, extended to infinite and NaN log odds and to invalid parameters."""
        low, high = self.support.extremes()
        x = self._quantile(jnp.where(jnp.isfinite(odds), odds, 0.0))
        x = jnp.where((odds == -jnp.inf) | (x < low), low, x)
        x = jnp.where((odds == jnp.inf) | (x > high), high, x)
        return self._or_nan(jnp.where(jnp.isnan(odds), jnp.nan, x))

    @compiled
    def _quantile_of(self, q: Array) -> Array:
        odds = jnp.log(q) - jnp.log1p(-q)
        if self.support.discrete:
            # A probability that was rounded up must not tip over to the next value.
            eps = jnp.finfo(q.dtype).eps
            odds -= jnp.where(q < 1, jnp.minimum(eps * (64 * (2 - jnp.log(q)) + 1 / (1 - q)), 1), 0)
        return self._invert(odds)

    @compiled
    def _draw(self, key: Array, *, shape: Shape) -> Array:
        draws = self._sample(key, shape)
        marked = self._or_nan(draws, draws.shape[len(shape) :])
        if not self.support.integer:
            return marked.astype(precision(self))
        return jnp.where(jnp.isnan(marked), jnp.iinfo(jnp.result_type(int)).min, draws.astype(int))

    @compiled
    def _mean_and_variance(self) -> tuple[Array, ...]:
        dtype = precision(self)
        return tuple(self._or_nan(m, self.event_shape).astype(dtype) for m in self._moments())

    @compiled
    def _exact_entropy(self) -> Array | None:
        entropy = self._entropy()
        return None if entropy is None else self._or_nan(entropy)


def require_key(key: object) -> None:
    """Refuse a seed, a number of draws or a NumPy generator where a JAX key belongs."""
    if not isinstance(key, jax.Array | np.ndarray):
        raise TypeError(f"sample takes a JAX key, such as jax.random.key(0), not {key!r}.")


def as_shape(shape: Any) -> Shape:
    """A size or a sequence of sizes, as a tuple."""
    sizes = shape if np.ndim(shape) else [shape]
    return tuple(require_count(size, "Each size in shape", 0) for size in sizes)
