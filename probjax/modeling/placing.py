"""Read the `at` and `by` of `m.process`, and declare the unknown that the process amounts to."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probjax.modeling.columns import array_of
from probjax.modeling.data import as_array, bind
from probjax.modeling.declaring import Unknown
from probjax.modeling.groups import Groups, groups
from probjax.modeling.labels import Labels
from probjax.modeling.terms import Prior
from probjax.processes.base import Domain, Points, Process
from probjax.program.followed import Followed
from probjax.runtime.errors import DataError, ModelError, ShapeError

MOST_ENTRIES = 20_000_000  # In all the copies of one process.


class NumberedCopies(Exception):
    """`by=` is this column of numbers, which must be made `Groups` before the function runs."""

    def __init__(self, name: str, column: object) -> None:
        self.name = name
        self.column = column


class Request(NamedTuple):
    """What `m.process` was given."""

    process: Process
    at: Points
    by: Groups | None


@dataclass(frozen=True, eq=False)
class Placing:
    """A process's fitted `domain`, and the `labels` of which its `at` holds codes, if it does."""

    domain: Domain
    labels: Labels | None


def read_request(name: str, process: object, at: object, by: object) -> Request:
    """The arguments are those of `Recorder.process`, as the user gave them."""
    if not isinstance(process, Process):
        raise ModelError(
            f"m.process({name!r}, ...) needs a process, such as pj.RandomWalk(1.0); it got "
            f"{type(process).__name__}. For a distribution, use m.param."
        )
    points = _as_points(name, at)
    if by is not None and not isinstance(by, Groups):
        if _is_computed(by):
            raise NumberedCopies(name, by)
        by = groups(by, name=f"by= of {name}")
    if by is not None and np.shape(by.codes) != points.values.shape[:1]:
        raise ShapeError(
            f"by= of {name!r} has {len(by.codes)} rows, but at= has {len(points.values)}."
        )
    return Request(process, points, by)


def declare_process(request: Request, domain: Domain) -> Unknown:
    """Its value has an axis for any copies, and then one for the domain's entries."""
    process, (_, _, name), by = request
    copies = () if by is None else (len(by),)
    shapes = [*map(np.shape, process._by_copy())]
    shapes += [np.shape(leaf)[:-1] for leaf in process._by_lag_or_axis()]
    for shape in (shape for shape in shapes if shape not in ((), copies)):
        allowed = "one number" if by is None else f"one number, or one for each of {by.name!r}"
        raise ShapeError(
            f"An argument of the {type(process).__name__} of {name!r} has shape {shape}, but must "
            f"be {allowed}. To vary a process row by row, work on what m.process returns."
        )
    if (entries := domain.size * max(copies, default=1)) > MOST_ENTRIES:
        raise DataError(
            f"{name!r} would have {entries:,} values, as every copy has one at every distinct "
            f"point; the limit is {MOST_ENTRIES:,}. Round the points, or count each copy's times "
            "from its own start."
        )
    distribution = process._prior(domain)
    over = [axis for axis in (by, domain.labels) if axis is not None]
    prior = Prior(distribution, distribution.support, None)
    return Unknown(name, prior, (*copies, domain.size), tuple(over))


def _as_points(name: str, at: object) -> Points:
    if at is None:
        raise DataError(f"at= of {name!r} is None. Give the time, place or predictor of each row.")
    if not isinstance(at, Groups) and not _is_computed(at):
        at = bind(f"at= of {name}", at)
    if isinstance(at, Groups):
        return Points(jnp.asarray(at.codes), at.labels, name)
    values = jnp.asarray(as_array(at, name))
    if values.ndim not in (1, 2) or not values.size:
        raise ShapeError(
            f"at= of {name!r} has shape {values.shape}, but needs a point for each row. Join "
            "several columns with jnp.column_stack."
        )
    return Points(values[:, 0] if values.shape[1:] == (1,) else values, None, name)


def _is_computed(value: object) -> bool:
    """Whether it is, or comes from, an argument that is being traced or followed."""
    leaves = jax.tree.leaves(array_of(value))
    return any(isinstance(leaf, jax.core.Tracer | Followed) for leaf in leaves[:1])
