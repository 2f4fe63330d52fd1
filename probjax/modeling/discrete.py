"""The values that a model's discrete unknowns can take."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike

from probjax.distributions.supports import Integers
from probjax.modeling.sites import Role
from probjax.modeling.target import Target
from probjax.program.entries import SEVERAL, numbered, sources_of_entries
from probjax.program.flow import Slot
from probjax.runtime.errors import ModelError, list_rows, list_some

_MOST_SETTINGS = 20_000  # Of the discrete unknowns that another's limits are computed from.


class Range(NamedTuple):
    """Each entry of an unknown lies from its `low` to its `high`, whatever the others are."""

    low: np.ndarray
    high: np.ndarray

    @property
    def width(self) -> int:
        """The most values that any entry can take."""
        return int(np.max(self.high - self.low, initial=0)) + 1


def discrete_names(target: Target) -> tuple[str, ...]:
    """The parameters that take whole numbers, in the model's order."""
    return tuple(s.name for s in target.sites if s.role is Role.PARAMETER and s.support is Integers)


def below_discrete(target: Target) -> frozenset[Slot]:
    """The slots of a target's program that depend on a discrete unknown."""
    values = target.program.outputs.values
    return target.program.flow.downstream(values[name] for name in discrete_names(target))


def ranges_of(target: Target) -> dict[str, Range]:
    """The range of each discrete unknown.

    Raises:
        ModelError: If one is not finite, or cannot be established.
    """
    ranges: dict[str, Range] = {}
    for site in (site for site in target.sites if site.name in discrete_names(target)):
        lows, highs = zip(*_limits(target, site.name, ranges), strict=True)
        low = np.broadcast_to(np.min(lows, axis=0), site.shape)
        high = np.broadcast_to(np.max(highs, axis=0), site.shape)
        if not np.isfinite(high - low).all():
            raise ModelError(unbounded(site.name))
        if (empty := high < low).any():
            where = f" in {list_rows(empty)}" if empty.ndim else ""
            raise ModelError(f"The limits of {site.name!r} leave it no value{where}.")
        ranges[site.name] = Range(low, high)
    return ranges


def require_whole(target: Target, values: Mapping[str, ArrayLike]) -> None:
    """Refuse a user's value for a discrete unknown, fixed or not, that is no whole number."""
    for site in (site for site in target.sites if site.support is Integers):
        value = values.get(site.name)
        if value is None or isinstance(value, jax.core.Tracer):
            continue
        if np.any(np.asarray(value) % 1):
            raise ModelError(f"{site.name!r} is discrete, so its value must be a whole number.")


def unbounded(name: str) -> str:
    """What to tell a user whose discrete prior goes on for ever."""
    return (
        f"{name!r} is discrete, so it needs a finite range of values. Bound its prior, as in "
        "pj.Truncated(pj.Poisson(rate), high=200). A bound that cuts off real mass is reported."
    )


def _limits(target: Target, name: str, earlier: Mapping[str, Range]) -> Iterator[list[np.ndarray]]:
    """An unknown's two limits, at each setting of the discrete unknowns that they read."""
    program = target.program
    support = program.outputs.priors[name].support
    slots = [support.low, support.high]
    sources = program.sources(target.layout.marks(program.free_slots))
    read = sorted(sources[support.low] | sources[support.high])
    if continuous := [parent for parent in read if parent not in earlier]:
        raise ModelError(
            f"The limits of the discrete unknown {name!r} depend on {list_some(continuous)}. They "
            "must come from data, or from other discrete unknowns."
        )
    for parent in read:
        numbers = {program.outputs.values[parent]: numbered(earlier[parent].low.shape)}
        if any(SEVERAL in x for x in sources_of_entries(program, numbers, slots).values()):
            raise ModelError(
                f"A limit of {name!r} depends on several entries of {parent!r}, so its range is "
                "not known. Give it fixed limits, and rule values out with -inf in m.add."
            )
    widths = [earlier[parent].width for parent in read]
    if math.prod(widths) > _MOST_SETTINGS:
        raise ModelError(
            f"The limits of {name!r} depend on {math.prod(widths):,} settings of "
            f"{list_some(read)}, and at most {_MOST_SETTINGS:,} can be gone through."
        )
    blocks = target.layout.split(np.zeros(target.layout.size))
    for offsets in itertools.product(*map(range, widths)):
        blocks |= {p: earlier[p].low + offset for p, offset in zip(read, offsets, strict=True)}
        yield program.evaluate(slots, blocks)
