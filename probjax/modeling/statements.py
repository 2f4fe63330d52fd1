"""The statements of the model language, and the record that each leaves."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer

from probjax.distributions.base import Distribution
from probjax.distributions.composed_supports import of_one_entry
from probjax.distributions.supports import (
    Interval,
    Ordered,
    OrderedWithin,
    Shape,
    Support,
    as_parameter,
    ordered,
    positive_ordered,
    real,
)
from probjax.modeling.groups import Groups
from probjax.modeling.networks import apply_to_rows, split_weights
from probjax.modeling.terms import Observation, Prior, as_array
from probjax.runtime.errors import ModelError, ShapeError, list_some, require_count

Labels = tuple[Any, ...]


@dataclass(frozen=True)
class Unknown:
    """What `m.param` declared."""

    name: str
    prior: Prior
    shape: Shape
    over: Groups | Labels | None


def _keep_value(name: str, observation: Observation) -> Any:
    return observation.value


class Recorder:
    """The `m` of a model function.

    Whoever runs the function decides what the statements return: `choose` gives each unknown
    that is not `fixed` its value, and `respond` each observed term. Running a model to get its
    density, to simulate from it or to find its shapes differ in these two alone.
    """

    def __init__(
        self,
        choose: Callable[[Unknown], Any],
        respond: Callable[[str, Observation], Any] = _keep_value,
        fixed: Mapping[str, Any] | None = None,
    ) -> None:
        self._choose, self._respond, self._fixed = choose, respond, fixed or {}
        self.names: list[str] = []
        self.unknowns: dict[str, Unknown] = {}
        self.pinned: dict[str, Unknown] = {}
        self.observations: dict[str, Observation] = {}
        self.added: dict[str, Array] = {}
        self.prior_of: dict[str, tuple[str, ...]] = {}
        self.derived: dict[str, Groups | Labels | None] = {}
        self.values: dict[str, Array] = {}

    def param(
        self,
        name: str,
        prior: Distribution | Support = real,
        *,
        shape: int | Sequence[int] | None = None,
        over: Any = None,
        support: Support | None = None,
        start: Any = None,
    ) -> Array:
        """An unknown, with a distribution as its prior, or a support for a flat prior."""
        self._claim(name)
        start = None if start is None else np.array([start]) if np.isscalar(start) else start
        declared = _make_prior(name, prior, support, as_parameter(start))
        over = _as_labelled_axis(name, over)
        unknown = Unknown(name, declared, _value_shape(name, declared, shape, over), over)
        if name in self._fixed:
            self.pinned[name] = unknown
            return fit_to_shape(self._fixed[name], unknown, "The fixed value")
        self.unknowns[name] = unknown
        self.values[name] = self._choose(unknown)
        return self.values[name]

    def observe(
        self,
        name: str,
        distribution: Distribution,
        value: Any,
        *,
        where: Any = None,
        weights: Any = None,
        censored: Any = None,
        shape: int | Sequence[int] | None = None,
    ) -> Array:
        """A likelihood term, kept row by row. Returns the value."""
        self._claim(name)
        if not isinstance(distribution, Distribution):
            raise ModelError(
                f"m.observe({name!r}, ...) needs a probjax distribution, such as pj.Normal(0, 1), "
                f"and then the value; it got {type(distribution).__name__}."
            )
        shape = None if shape is None else _as_shape(name, shape)
        observation = Observation(name, distribution, value, where, weights, censored, shape)
        self.observations[name] = observation
        return self._respond(name, observation)

    def add(self, name: str, log_density: Any, *, prior_of: str | Sequence[str] = ()) -> None:
        """Any other term: a likelihood, or a prior of the named parameters."""
        self._claim(name)
        if log_density is None:
            raise ModelError(f"The log density {name!r} is None. Is a `return` missing?")
        self.added[name] = jnp.asarray(as_array(log_density), float)
        if prior_of:
            self.prior_of[name] = (prior_of,) if isinstance(prior_of, str) else tuple(prior_of)

    def derive(self, name: str, value: Any, *, over: Any = None) -> Array:
        """A quantity to report beside the parameters. Returns the value."""
        self._claim(name)
        value, over = jnp.asarray(as_array(value)), _as_labelled_axis(name, over)
        if over is not None and value.shape[:1] != (len(over),):
            raise ShapeError(f"{name!r} has shape {value.shape}, but over= has {len(over)} labels.")
        self.derived[name], self.values[name] = over, value
        return value

    def network(self, name: str, network: Any, prior: Distribution | Support) -> Any:
        """A callable pytree's weights as one vector parameter. Returns `x -> outputs`."""
        arrays, rebuild = split_weights(network)
        join = jnp if any(isinstance(array, Tracer) for array in arrays) else np
        start = join.concatenate([join.asarray(array, float).ravel() for array in arrays])
        weights = self.param(name, prior, shape=start.shape, start=start)
        pieces = jnp.split(weights, np.cumsum([array.size for array in arrays])[:-1])
        loaded = rebuild([p.reshape(a.shape) for p, a in zip(pieces, arrays, strict=True)])
        return lambda x: apply_to_rows(loaded, jnp.asarray(as_array(x)))

    def _claim(self, name: str) -> None:
        if not isinstance(name, str) or not name:
            raise ModelError(f"A statement's first argument is its name, as text, not {name!r}.")
        if name in self.names:
            raise ModelError(f"The name {name!r} is used twice. Each statement needs its own.")
        self.names.append(name)


def labels_of(over: Groups | Labels | None) -> Labels | None:
    """The labels along the first axis of a quantity declared with `over=`."""
    return over.labels if isinstance(over, Groups) else over


def fit_to_shape(value: Any, unknown: Unknown, role: str) -> Array:
    """A value that the user gave for an unknown, as floats of the unknown's shape."""
    value = jnp.asarray(as_array(value), float)
    if not _broadcasts(value.shape, unknown.shape):
        raise ShapeError(
            f"{role} of {unknown.name!r} has shape {value.shape}, "
            f"but the parameter has shape {unknown.shape}."
        )
    return jnp.broadcast_to(value, unknown.shape)


def _make_prior(name: str, prior: Any, support: Any, start: Any) -> Prior:
    if not isinstance(prior, Distribution | Support):
        raise ModelError(
            f"The prior of {name!r} must be a distribution, such as pj.Normal(0, 1), or a "
            f"support, such as pj.positive; it is {prior!r}."
        )
    distribution = prior if isinstance(prior, Distribution) else None
    natural = prior if distribution is None else getattr(distribution, "support", None)
    if not isinstance(natural, Support):
        raise ModelError(f"{type(prior).__name__} needs a `support`, such as pj.real.")
    natural = of_one_entry(natural)  # The same map, and its bounds stay in view.
    if natural.discrete:
        raise ModelError(
            f"{name!r} has a discrete prior, {type(prior).__name__}, but parameters must be "
            "continuous. Sum a discrete unknown out with pj.Mixture or pj.HiddenMarkov."
        )
    if support is not None and support is not ordered and support is not positive_ordered:
        raise ModelError(
            f"support= of {name!r} can only be pj.ordered or pj.positive_ordered. To bound a "
            "prior use pj.Truncated(prior, low, high); for a flat prior give the support alone."
        )
    if support is None:
        return Prior(distribution, natural, start)
    if isinstance(natural, Interval) and natural.high is not None:
        low = 0.0 if natural.low is None and support is positive_ordered else natural.low
        return Prior(distribution, OrderedWithin(Interval(low, natural.high)), start)
    return Prior(
        distribution, Ordered(natural) if isinstance(natural, Interval) else support, start
    )


def _as_labelled_axis(name: str, over: Any) -> Groups | Labels | None:
    if over is None or isinstance(over, Groups):
        return over
    if isinstance(over, str) or not hasattr(over, "__len__"):
        raise ModelError(
            f"over= of {name!r} must be Groups or a sequence of labels, not {over!r}. "
            "For an axis without labels use shape=."
        )
    labels = tuple(np.asarray(over).tolist() if hasattr(over, "__array__") else over)
    if repeats := [label for label, count in Counter(labels).items() if count > 1]:
        raise ModelError(
            f"over= of {name!r} repeats the labels {list_some(repeats)}. If it is a column "
            "with a label for each row, pass it to the model as pj.groups(column)."
        )
    return labels


def _as_shape(name: str, shape: Any) -> Shape:
    sizes = shape if isinstance(shape, Sequence) else [shape]
    plain = (np.asarray(size).item() for size in sizes)
    return tuple(require_count(size, f"Each size in the shape of {name!r}", 0) for size in plain)


def _value_shape(name: str, prior: Prior, shape: Any, over: Groups | Labels | None) -> Shape:
    batch, event = prior.shapes()
    if shape is not None:
        own = _as_shape(name, shape)
    elif over is not None and batch and (len(batch) > 1 or batch[0] in (1, len(over))):
        own = batch[1:] + event  # The prior already has an axis for the groups.
    else:
        own = batch + event
    full = own if over is None else (len(over), *own)
    if not _broadcasts(batch + event, full):
        raise ShapeError(
            f"The prior of {name!r} has shape {batch + event}, which does not broadcast to the "
            f"parameter's shape {full}."
        )
    if len(full) < prior.support.event_ndim:
        raise ModelError(f"{name!r} is {prior.support.description}, so it needs shape=.")
    if prior.start is not None and not _broadcasts(np.shape(prior.start), full or (1,)):
        raise ShapeError(f"start= of {name!r} has shape {np.shape(prior.start)}, not {full}.")
    return full


def _broadcasts(small: Shape, full: Shape) -> bool:
    return len(small) <= len(full) and all(
        size in (1, goal) for size, goal in zip(small[::-1], full[::-1], strict=False)
    )
