"""Starting points: the user's values, or else somewhere that the priors find plausible."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from probjax.distributions.supports import Real, Support
from probjax.modeling.columns import columns_of
from probjax.modeling.data import Data, as_array
from probjax.modeling.labels import in_order_of
from probjax.modeling.layout import Layout, Quantity
from probjax.modeling.target import Target
from probjax.modeling.terms import Prior
from probjax.program.core import Program, on_host
from probjax.runtime.devices import is_spread
from probjax.runtime.errors import (
    DataError,
    ModelError,
    ShapeError,
    list_rows,
    require_known,
)

USUAL_RADIUS = 2.0  # As in Stan.
# Half-widths of the boxes searched in turn. A recursion that explodes wants a small one; a
# parameter that must exceed the data, as in Uniform(0, theta), a large one.
_RADII = (USUAL_RADIUS, USUAL_RADIUS, 0.5, 0.0, 5.0, 10.0, 20.0, 40.0)
_TRIES = 16  # Random points in each box.


class NoStartFound(ModelError):
    """The density or its gradient is not finite at any point that was tried."""


class _NoStartInData(NoStartFound, DataError):
    """The same, where missing or infinite data are the likely cause."""


class Region(NamedTuple):
    """Where to look for a start: `centre`, give or take a few `spread`s (0 where given)."""

    centre: np.ndarray
    spread: np.ndarray

    def within(self, old: Layout, new: Layout) -> "Region":
        """The same for another layout. A parameter that is new to it starts about 0."""
        centres = new.split(np.zeros(new.size)) | old.split(self.centre)
        spreads = new.split(np.ones(new.size)) | old.split(self.spread)
        return Region(new.join(centres), new.join(spreads))


def starting_region(target: Target, start: Mapping[str, Any] | None = None) -> Region:
    """Unconstrain the values in `start`, or in `m.param(start=)`, and guess at the rest."""
    layout = target.layout
    program = target.program
    start = {} if start is None else start
    if not isinstance(start, Mapping):
        raise ModelError(f"start must map parameters' names to values, not be {start!r}.")
    require_known(start, [quantity.name for quantity in layout.quantities], "start")
    centres = layout.split(np.zeros(layout.size))
    spreads = layout.split(np.ones(layout.size))
    for parameter in layout.parameters:  # In order, as a prior may depend on earlier parameters.
        name = parameter.name
        slots = program.outputs.priors[name]
        if name in start or slots.start is not None:
            support, given = program.evaluate((slots.support, slots.start), centres)
            if name in start:
                given = as_array(in_order_of(start[name], parameter.axis_labels, name), name)
            centres[name] = _unconstrain(support, given, parameter)
            spreads[name] = np.zeros_like(spreads[name])
            if not np.isfinite(centres[name]).all():
                raise ModelError(
                    f"The start of {name!r} must be strictly inside its support: "
                    f"{jax.tree.map(lambda bound: bound[()], support).description}."
                )
        elif guess := _guess(program, slots, centres, parameter):
            centres[name], spreads[name] = guess
    return Region(layout.join(centres), layout.join(spreads))


def _unconstrain(support: Support, value: Any, parameter: Quantity) -> np.ndarray:
    try:
        value = np.broadcast_to(np.asarray(value, float), parameter.shape or (1,))
    except ValueError:
        raise ShapeError(
            f"The start of {parameter.name!r} has shape {np.shape(value)}, not {parameter.shape}."
        ) from None
    value = value.reshape(parameter.shape)
    inside, free = on_host(lambda s, x: (s.contains(x), s.unconstrain(x)), support, value)
    return np.where(inside.all(), free, np.nan)


def _guess(program: Program, slots: Prior, centres: Any, parameter: Quantity) -> Any:
    """The typical value of a prior that declares one, and its spread if that is below 1."""
    typical = None if slots.distribution is None else slots.distribution._typical_start()
    if typical is None or slots.support.event_ndim > 1:
        return None
    loc, scale = program.evaluate((typical.centre, typical.spread), centres)
    shape = centres[parameter.name].shape
    if typical.unconstrained or isinstance(slots.support, Real):
        centre, spread = loc, np.minimum(1.0, 1.0 if scale is None else scale)
    elif np.any(loc) and slots.support.event_ndim == 0:
        support = program.evaluate(slots.support, centres)
        centre, spread = _unconstrain(support, loc, parameter), 1.0
    else:
        return None
    if not (np.isfinite(centre).all() and np.all(spread > 0)):
        return None
    return np.broadcast_to(centre, shape), np.broadcast_to(spread, shape)


def best_start(
    region: Region,
    score: Callable[[np.ndarray], np.ndarray],
    rng: np.random.Generator,
    tries: int = _TRIES,
) -> np.ndarray | None:
    """The best of `tries` random points in the first box that holds a usable one, or None.

    `score` gives the log density of each row, and NaN or -inf where it or its gradient fails.
    """
    for radius in _RADII if region.spread.any() else (0.0,):
        offsets = rng.uniform(-radius, radius, (tries if radius else 1, len(region.centre)))
        points = region.centre + region.spread * offsets
        scores = score(points)
        if np.isfinite(scores).any():
            return points[np.argmax(np.where(np.isfinite(scores), scores, -np.inf))]
    return None


def explain_no_start(target: Target, x: np.ndarray, data: Data) -> NoReturn:
    """Raise the error for a search that has found no start, with its cause at `x` if it can."""
    if not any(map(is_spread, jax.tree.leaves(target))):  # Or no one process can read the rows.
        require_finite_terms(target, x, data)
    raise NoStartFound("No starting point was found: the log density is not finite. Give start=.")


def require_finite_terms(target: Target, x: np.ndarray, data: Data) -> None:
    """Raise for the first term whose value or gradient is not finite at `x`."""
    gaps = [where for column in columns_of(data) if (where := column.gaps(np.isnan))]
    infinite = [where for column in columns_of(data) if (where := column.gaps(np.isinf))]

    def terms(x: jax.Array) -> dict[str, jax.Array]:
        run = target.evaluate(x)
        return run.log_priors | run.log_likelihoods

    def fail(name: str, fault: str, cure: str) -> NoReturn:
        kind = "term" if name in target.layout.likelihoods else "prior"
        message = f"No starting point was found: the {fault.format(f'{kind} {name!r}')}."
        if gaps or infinite:
            faulty = "; ".join(gaps + infinite)
            raise _NoStartInData(f"{message} The data are missing or infinite in {faulty}.")
        raise NoStartFound(f"{message} {cure} Or give start= a point where the model is valid.")

    order = [*dict(target.layout.prior_of), *target.layout.likelihoods]
    values = jax.device_get(jax.jit(terms)(x))
    for name in order:
        if (wrong := ~np.isfinite(values[name])).any():
            rows = f" in {list_rows(wrong)}" if wrong.ndim else ""
            fail(
                name,
                f"value of the {{}} is {values[name][wrong].flat[0]}{rows}",
                "Look for an invalid argument (a scale or rate that can be negative, a probability "
                "outside 0 to 1), or for data that the distribution rules out.",
            )
    for name in order:
        gradient = jax.jit(jax.grad(lambda x, name=name: jnp.sum(terms(x)[name])))(x)
        if names := target.layout.owners(np.flatnonzero(~np.isfinite(gradient))):
            fail(
                name,
                f"value of the {{}} is finite, but its gradient in {', '.join(names)} is not",
                "Look for sqrt, log or a power at 0, also in the unused branch of a jnp.where.",
            )
