"""Check the arguments of `m.param`, and work out the unknown's shape and support."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from probjax.distributions.base import Distribution
from probjax.distributions.composed_supports import of_one_entry
from probjax.distributions.supports import (
    Integers,
    Interval,
    Ordered,
    OrderedWithin,
    Shape,
    Support,
    as_parameter,
    ordered,
    positive_ordered,
)
from probjax.modeling.data import as_array
from probjax.modeling.discrete import unbounded
from probjax.modeling.groups import Groups
from probjax.modeling.labels import Labels, in_order_of
from probjax.modeling.sites import Dimension
from probjax.modeling.terms import Prior
from probjax.runtime.errors import ModelError, ShapeError, list_some, require_count

Labelling = Groups | Collection[Any]  # What `over=` takes: labels, or a tuple of several sets.
Over = tuple[Groups | Labels, ...]  # The same once checked, with an entry for each labelled axis.


@dataclass(frozen=True)
class Unknown:
    """What `m.param` declared."""

    name: str
    prior: Prior
    shape: Shape
    over: Over


def declare_unknown(
    name: str, prior: object, shape: object, over: object, support: object, start: object
) -> Unknown:
    """The arguments are those of `Recorder.param`, as the user gave them."""
    axes = as_over(name, over)
    start = in_order_of(start, [axis.labels for axis in dimensions_of(axes)], name)
    declared = _make_prior(name, prior, support, np.array([start]) if np.isscalar(start) else start)
    return Unknown(name, declared, _value_shape(name, declared, shape, axes), axes)


def dimensions_of(over: Over) -> tuple[Dimension, ...]:
    """The labels that `over=` gave, without any codes."""
    return tuple(
        Dimension(axis.labels, axis.name) if isinstance(axis, Groups) else Dimension(axis, None)
        for axis in over
    )


def fit_to_shape(value: object, name: str, shape: Shape, role: str) -> Array:
    """A value that the user gave for a parameter, as floats of its shape."""
    array = jnp.asarray(as_array(value, name), float)
    if not _broadcasts(array.shape, shape):
        raise ShapeError(
            f"{role} of {name!r} has shape {array.shape}, but the parameter has shape {shape}."
        )
    return jnp.broadcast_to(array, shape)


def as_over(name: str, over: object) -> Over:
    """The axes that `over=` labels. A tuple of tuples is one axis, whose labels are tuples."""
    if over is None:
        return ()
    axis_types = (Groups, list, range, np.ndarray, pd.Index, pd.Series)
    several = isinstance(over, tuple) and any(isinstance(axis, axis_types) for axis in over)
    return tuple(_as_axis(name, axis) for axis in (over if several else [over]))  # type: ignore[attr-defined]


def as_shape(name: str, shape: object) -> Shape:
    """A size or a sequence of sizes, checked."""
    sizes = shape if isinstance(shape, Sequence) else [shape]
    plain = [n for size in sizes for n in np.asarray(size).ravel().tolist()]
    try:
        return tuple(require_count(n, f"Each size in the shape of {name!r}", 0) for n in plain)
    except ValueError as error:
        raise ModelError(str(error)) from None


def _make_prior(name: str, prior: object, support: object, start: object) -> Prior:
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
        return Prior(distribution, _finite(name, prior, natural, support), as_parameter(start))
    return Prior(distribution, _restrict(name, natural, support), as_parameter(start))


def _finite(name: str, prior: object, natural: Support, support: object) -> Integers:
    """The range of a discrete prior. Values in it that the prior rules out have no mass."""
    family = type(prior).__name__
    if not natural.integer:
        raise ModelError(
            f"The prior of {name!r}, {family}, has both point masses and a density. Write the "
            "unknown as a product, or a jnp.where, of a pj.Bernoulli one and a continuous one."
        )
    if natural.event_ndim:
        raise ModelError(
            f"The prior of {name!r}, {family}, is of whole vectors, but a discrete unknown needs "
            "one for single numbers, such as pj.Categorical. Ties between them can go in m.add."
        )
    if support is not None:
        raise ModelError(
            f"support= is for continuous unknowns. To keep the entries of {name!r} in order, "
            "declare them one by one, each with limits that depend on the one before."
        )
    low, high = natural.extremes()
    if any(isinstance(limit, float) and math.isinf(limit) for limit in (low, high)):
        raise ModelError(unbounded(name))
    return Integers(low, high)


def _restrict(name: str, natural: Support, support: object) -> Support:
    """A prior's support, less what `support=` rules out."""
    if support is None:
        return natural
    if support is not ordered and support is not positive_ordered:
        raise ModelError(
            f"support= of {name!r} can only be pj.ordered or pj.positive_ordered. To bound a "
            "prior use pj.Truncated(prior, low, high); for a flat prior give the support alone."
        )
    if not isinstance(natural, Interval):
        return ordered if support is ordered else positive_ordered
    if natural.high is None:
        return Ordered(natural)
    low = 0.0 if natural.low is None and support is positive_ordered else natural.low
    return OrderedWithin(Interval(low, natural.high))


def _as_axis(name: str, over: Any) -> Groups | Labels:
    if isinstance(over, Groups):
        return over
    if isinstance(over, str) or not hasattr(over, "__len__") or getattr(over, "ndim", 1) != 1:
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


def _value_shape(name: str, prior: Prior, shape: object, over: Over) -> Shape:
    batch, event = prior.shapes()
    labelled = tuple(map(len, over))
    if shape is not None:
        own = as_shape(name, shape)
    elif len(batch) > len(labelled) or _broadcasts(batch, labelled):
        own = batch[len(labelled) :] + event  # The prior already has the labelled axes.
    else:
        own = batch + event
    full = labelled + own
    if prior.distribution is not None and not event:  # It may be of vectors of any length.
        event = full[len(full) - prior.distribution.support.event_ndim :]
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
