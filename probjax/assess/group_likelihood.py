"""Each group's likelihood at each draw, with its own parameters integrated out over their prior.

This is the marginal likelihood of Merkle, Furr and Rabe-Hesketh (2019). They centre their nodes on
an effect's posterior moments. Here the nodes follow its mode and curvature given each draw (Liu and
Pierce 1994), so the rule is exact for normal models, and holds in a funnel's neck.

No factor reads the parameters of two groups, so one run of the model serves a node of every group.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from probjax.assess.cubature import MOST_NODES, Rule, finer_and_finer
from probjax.assess.ownership import Ownership, factors_at
from probjax.distributions.special import LOG_ROOT_2PI
from probjax.modeling.target import Target
from probjax.results.per_draw import Traced, per_draw

# An integral is reported as poor if its error exceeds these.
LARGEST_ERROR = 0.1  # In a group's log likelihood.
LARGEST_TOTAL_ERROR = 0.5  # In the sum of them all.

_PILOT_DRAWS = 64  # On which the rule is chosen.
_PILOT_SHIFTS = 7  # Each finer rule's searches start one seventh further round those draws.
# The rule is refined until the errors are below these.
_WANTED_ERROR = 0.02
_WANTED_TOTAL_ERROR = 0.05
_MOST_NEWTON_STEPS = 50
_NEWTON_DECREMENT = 1e-4  # Squared, so that the mode is within 0.01 sds.
_LONGEST_STEP = 10.0  # In sds, at first. It is cut for a group whose density it fails to raise.
_BACKTRACKING = 4.0


class GroupLikelihoods(NamedTuple):
    """The `values`, (draw, group), with the error of integration in each group and in their sum."""

    values: np.ndarray
    errors: np.ndarray
    total_error: float


class _Groups(NamedTuple):
    """Where each group is in the flat vector and among the factors.

    Attributes:
        places: (group, axis). Where a group has fewer coordinates, these are past the end.
        owners: Of each factor, and past the last group if it is no group's.
    """

    places: Array | np.ndarray
    owners: Array | np.ndarray


class _Ascent(NamedTuple):
    """Newton's method, for every group at once."""

    u: Array
    value: Array
    gradient: Array
    factor: Array  # Cholesky's, of the negative Hessian or of its stand-in.
    radius: Array
    steps: Array


def group_likelihoods(target: Target, x: np.ndarray, ownership: Ownership) -> GroupLikelihoods:
    """Use the coarsest rule that agrees with the next on some of the draws `x`."""
    groups = _lay_out(ownership)
    count, dimension = groups.places.shape
    if not dimension:
        values = per_draw(_conditional, (target, groups), target, {"x": x})({"x": x})["values"]
        return GroupLikelihoods(values.astype(float), np.zeros(count), 0.0)

    rules = finer_and_finer(dimension)
    rule = next(rules)
    run = per_draw(_integrated, (target, groups), target, _arguments(x, x, rule))
    pilot = x[np.linspace(0, len(x) - 1, _PILOT_DRAWS).astype(int)]
    values = run(_arguments(pilot, pilot, rule))["values"]
    for number, finer in zip(itertools.count(1), rules):
        # The search starts from another draw, so a second mode shows as a disagreement too.
        starts = np.roll(pilot, number * _PILOT_DRAWS // _PILOT_SHIFTS, axis=0)
        better = run(_arguments(pilot, starts, finer))["values"]
        with np.errstate(invalid="ignore"):
            errors = np.sqrt(np.mean((values - better) ** 2, axis=0))
            total_error = abs(float(np.mean(values - better, axis=0).sum()))
        if errors.max() <= _WANTED_ERROR and total_error <= _WANTED_TOTAL_ERROR:
            break
        rule, values = finer, better
    values = run(_arguments(x, x, rule))["values"].astype(float)
    return GroupLikelihoods(
        values, np.where(np.isfinite(values).all(axis=0), errors, np.inf), total_error
    )


def _lay_out(ownership: Ownership) -> _Groups:
    count = int(ownership.factors.max()) + 1
    owned = np.flatnonzero(ownership.coordinates >= 0)
    owned = owned[np.argsort(ownership.coordinates[owned], kind="stable")]
    owners = ownership.coordinates[owned]
    axes = np.arange(len(owned)) - np.searchsorted(owners, owners)
    places = np.full((count, axes.max(initial=-1) + 1), len(ownership.coordinates))
    places[owners, axes] = owned
    return _Groups(places, np.where(ownership.factors >= 0, ownership.factors, count))


def _arguments(x: np.ndarray, starts: np.ndarray, rule: Rule) -> dict[str, np.ndarray]:
    """Rules are padded to one size, so that one compiled program serves them all."""
    spare = MOST_NODES - len(rule.nodes)
    return {
        "x": x,
        "start": starts,
        "nodes": np.pad(rule.nodes, [(0, spare), (0, 0)])[None],
        "log_weights": np.pad(rule.log_weights, (0, spare))[None],
        "count": np.array([len(rule.nodes)]),
    }


def _by_group(target: Target, groups: _Groups, x: Array) -> Array:
    return jax.ops.segment_sum(factors_at(target, x), groups.owners, len(groups.places))


def _conditional(shared: tuple[Target, _Groups], draw: Traced) -> Traced:
    return {"values": _by_group(*shared, draw["x"])}


def _integrated(shared: tuple[Target, _Groups], draw: Traced) -> Traced:
    target, groups = shared
    x = draw["x"]

    def log_joint(u: Array) -> Array:
        """Of each group's rows and parameters. A spare axis has a standard normal density."""
        spare = jnp.where(groups.places == len(x), -0.5 * u**2 - LOG_ROOT_2PI, 0.0)
        moved = x.at[groups.places].set(u, mode="drop")
        return _by_group(target, groups, moved) + spare.sum(axis=1)

    drawn, start = (
        draw[key].at[groups.places].get(mode="fill", fill_value=0.0) for key in ("x", "start")
    )
    start = jnp.where(jnp.isfinite(log_joint(start))[:, None], start, drawn)
    mode, factor = _find_modes(log_joint, start)
    root = _inverse_of_lower(factor)

    def add_node(number: Array, total: Array) -> Array:
        value = log_joint(mode + jnp.sum(draw["nodes"][number][:, None] * root, axis=1))
        value = jnp.where(jnp.isnan(value), -jnp.inf, value)
        return jnp.logaddexp(total, value + draw["log_weights"][number])

    total = lax.fori_loop(0, draw["count"], add_node, jnp.full(len(mode), -jnp.inf, x.dtype))
    return {"values": total - jnp.log(jnp.diagonal(factor, axis1=1, axis2=2)).sum(axis=1)}


def _find_modes(log_joint: Callable[[Array], Array], start: Array) -> tuple[Array, Array]:
    """Each group's mode, and the factor of its curvature there.

    These only place the nodes. If they are poor, successive rules disagree.
    """
    count, dimension = start.shape
    identity = jnp.eye(dimension, dtype=start.dtype)

    def total(u: Array) -> tuple[Array, Array]:
        values = log_joint(u)
        return values.sum(), values

    def whitened(state: _Ascent) -> tuple[Array, Array]:
        """Newton's step, and its length in sds."""
        root = _inverse_of_lower(state.factor)
        slope = jnp.sum(root * state.gradient[:, None], axis=2)
        return jnp.sum(slope[:, :, None] * root, axis=1), jnp.linalg.norm(slope, axis=1)

    def advance(state: _Ascent) -> _Ascent:
        step, length = whitened(state)
        u = state.u + step * jnp.minimum(1, state.radius / length)[:, None]
        gradient, product, value = jax.linearize(jax.grad(total, has_aux=True), u, has_aux=True)
        hessian = jax.vmap(lambda unit: product(jnp.broadcast_to(unit, u.shape)), 0, 1)(identity)
        factor = _factorise(-hessian)
        is_better = (value >= state.value) & jnp.isfinite(gradient).all(axis=1)
        is_curved = is_better & jnp.isfinite(factor).all(axis=(1, 2))
        shorter = jnp.minimum(state.radius, length) / _BACKTRACKING
        return _Ascent(
            u=jnp.where(is_better[:, None], u, state.u),
            value=jnp.where(is_better, value, state.value),
            gradient=jnp.where(is_better[:, None], gradient, state.gradient),
            factor=jnp.where(is_curved[:, None, None], factor, state.factor),
            radius=jnp.where(is_better, jnp.minimum(2 * state.radius, _LONGEST_STEP), shorter),
            steps=state.steps + 1,
        )

    def goes_on(state: _Ascent) -> Array:
        reach = jnp.minimum(whitened(state)[1], state.radius)
        is_far = jnp.any(reach**2 > _NEWTON_DECREMENT) & (state.steps < _MOST_NEWTON_STEPS)
        return is_far | (state.steps == 0)

    # With no gradient the first step stays where it is, and finds the derivatives there.
    first = _Ascent(
        u=start,
        value=jnp.full(count, -jnp.inf, start.dtype),
        gradient=jnp.zeros_like(start),
        factor=jnp.broadcast_to(identity, (count, dimension, dimension)),
        radius=jnp.full(count, _LONGEST_STEP, start.dtype),
        steps=jnp.array(0),
    )
    last = lax.while_loop(goes_on, advance, first)
    return last.u, last.factor


def _factorise(precision: Array) -> Array:
    """Cholesky factors. Where the density is not concave, those of the diagonal's size."""
    sizes = jnp.sqrt(jnp.abs(precision)) * jnp.eye(precision.shape[-1], dtype=precision.dtype)
    factor = sizes if precision.shape[-1] == 1 else jnp.linalg.cholesky(precision)
    factor = jnp.where(jnp.isfinite(factor).all(axis=(1, 2), keepdims=True), factor, sizes)
    is_regular = jnp.all(jnp.diagonal(factor, axis1=1, axis2=2) > 0, axis=1)
    return jnp.where(is_regular[:, None, None], factor, jnp.nan)


def _inverse_of_lower(factor: Array) -> Array:
    if factor.shape[-1] == 1:  # The usual case, which is many times quicker without LAPACK.
        return 1 / factor
    identity = jnp.broadcast_to(jnp.eye(factor.shape[-1], dtype=factor.dtype), factor.shape)
    return lax.linalg.triangular_solve(factor, identity, left_side=True, lower=True)
