"""Sandwich errors (Huber 1967, White 1980), and whether there are enough units for them.

The covariance is H⁻¹ M H⁻¹. The *bread* H⁻¹ is the inverse Hessian. The *meat* M sums the squared
scores of the independent units: rows, or clusters. Each unit pulls the estimate towards itself and
so shrinks its own score, which biases M down.

Let H_g be unit g's part of the Hessian, in coordinates in which the whole is the identity. For a
quantity whose gradient c has length 1, and if the model is right:

- the sandwich misses the share Σ|H_g c|² of the variance, which is called its *lack* here;
- it varies as if there were (Σ|cᵀH_g c|)² / Σ(cᵀH_g c)² equal units: the effective number of
  Carter, Schnepel and Steigerwald (2017).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.fit.coverage import LEAST_COVERAGE, coverage
from probjax.fit.joint import Joint, Loss
from probjax.fit.record import Info
from probjax.fit.units import Units, count_included
from probjax.modeling.layout import scalar_names, scalar_owners
from probjax.optimize.compiled import hessian_rows
from probjax.optimize.function import precision
from probjax.runtime.devices import current_place
from probjax.runtime.errors import list_some
from probjax.runtime.problems import Problem

_COLLAPSED = 0.9  # An error that lacks this share of its variance is not given.
_NEGLIGIBLE_LACK = 0.25  # Up to here, an interval from many units still covers enough.
_SIGN_PATTERNS = 8  # Each costs a Hessian. They are exact for up to as many units.
_MOST_DERIVED = 200  # Derived scalars whose effective number of units is found.
_NULL_ULPS = 1000  # An eigenvalue of the meat this near to 0, beside the largest, is 0.


class Sandwich(NamedTuple):
    """A `root` of the covariance, and the share of each scalar's variance that it lacks."""

    root: np.ndarray
    lack: np.ndarray
    problems: tuple[Problem, ...]
    info: Info

    @property
    def collapsed(self) -> np.ndarray:
        """The reported scalars whose errors mean nothing."""
        return self.lack > _COLLAPSED


def sandwich(objective: Joint, x: np.ndarray, bread: np.ndarray, units: Units) -> Sandwich:
    """H⁻¹ M H⁻¹, M being the units' sum of squared scores. `bread` is a root of H⁻¹."""
    quantities = objective.target.layout.quantities
    owners = scalar_owners(quantities)
    count = count_included(objective.target, units)
    if not bread.size:
        return Sandwich(bread, np.zeros(len(owners)), (), Info(sandwich_units=count))
    meat = bread.T @ objective.in_batches(_meat_rows, x, current_place().put(units))(bread)
    values, vectors = np.linalg.eigh(meat / 2 + meat.T / 2)
    values[values < _NULL_ULPS * precision() * min(values.max(), 1.0)] = 0.0
    root = bread @ vectors * np.sqrt(values)

    effective, lack = _leverage(objective, x, bread, units, count)
    info = Info(sandwich_units=count, effective_units=float(effective.min()))
    found = Sandwich(root, lack, (), info)
    covered = np.where(lack > 0, coverage(effective, lack), 1.0)
    doubtful = ~found.collapsed & (covered < LEAST_COVERAGE)
    if not (doubtful.any() or found.collapsed.any()):
        return found
    scalars = np.array(scalar_names(quantities))
    message = _message(scalars[found.collapsed], scalars[doubtful], covered[doubtful])
    names = tuple(dict.fromkeys(owners[doubtful | found.collapsed].tolist()))
    return found._replace(problems=(Problem("few_units", names, message),))


def _leverage(
    objective: Joint, x: np.ndarray, bread: np.ndarray, units: Units, count: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each reported scalar's effective number of units, and its lack: 0 if it is a constant."""
    gradients = objective.jacobian(x) @ bread
    lengths = np.linalg.norm(gradients, axis=1)
    varies = np.isfinite(lengths) & (lengths > 0)
    gradients = np.where(varies[:, None], gradients / lengths[:, None], 0.0)
    is_free = np.isin(scalar_owners(objective.target.layout.quantities), objective.layout.names)
    counted = varies & (is_free | (np.cumsum(varies & ~is_free) <= _MOST_DERIVED))
    effective = np.full(len(varies), count)
    if not counted.any():
        return effective, np.zeros(len(varies))
    shares = objective.in_batches(_share_rows, x, current_place().put(units))
    sizes, squares = shares(bread @ gradients[counted].T)
    effective[counted] = np.where(squares > 0, sizes**2 / squares, count)
    lack = varies / effective

    # By Cauchy-Schwarz the lack is at most the square root of parameters over effective units.
    is_bounded = bread.shape[1] / effective.min() < _NEGLIGIBLE_LACK**2
    if is_bounded and np.array_equal(counted, varies):
        return effective, lack
    # Where rows are not convex, as in a mixture, shares of both signs cancel. That is noise in the
    # Hessian and no leverage, so the shares are scaled to add up to 1 in size.
    excess = np.full(len(varies), sizes.max())
    excess[counted] = sizes
    scaled = _lack(objective, x, bread, units, gradients) / np.maximum(excess, 1.0) ** 2
    return effective, np.maximum(lack, scaled)


def _lack(
    objective: Joint, x: np.ndarray, bread: np.ndarray, units: Units, gradients: np.ndarray
) -> np.ndarray:
    """Σ|H_g c|² for each row c, as the mean of |Σ ±H_g c|² over signs (Hutchinson 1990)."""
    from scipy.linalg import hadamard

    rng = np.random.default_rng(0)
    size = len(units.frequency)
    patterns = hadamard(_SIGN_PATTERNS)[:, rng.permutation(size) % _SIGN_PATTERNS]
    weights = patterns * rng.choice([-1.0, 1.0], size) * np.sqrt(_per_individual(units))
    placed = current_place().put(units)
    squared = np.zeros((bread.shape[1], bread.shape[1]))
    for row in weights:
        signed = bread.T @ objective.in_batches(_weighted_hessian_rows, x, placed, row)(bread)
        squared += signed.T @ signed / _SIGN_PATTERNS
    return np.einsum("ij,ij->i", gradients @ squared, gradients)


def _message(collapsed: np.ndarray, doubtful: np.ndarray, covered: np.ndarray) -> str:
    parts = ["A sandwich needs many clusters or rows to inform each estimate."]
    if collapsed.size:
        parts.append(
            f"No error is given for {list_some(collapsed.tolist())}: the model fits the units "
            "that determine each one exactly, so its error would be near 0 whatever the data."
        )
    if doubtful.size:
        parts.append(
            f"The errors of {list_some(doubtful.tolist())} rest on few, and are probably too "
            f"small: a 95% interval may cover as little as {covered.min():.0%} of the time."
        )
    parts.append(
        'Use information="observed", with an integrated effect for any clusters, or pool rare '
        "levels."
    )
    return " ".join(parts)


def _per_individual(units: Units) -> Array:
    """A unit of frequency w sums w individuals, so its square is w times their sum of squares."""
    return jnp.where(units.frequency > 0, 1 / units.frequency, 0.0)


def _loss_by_unit(loss: Loss, units: Units, x: Array) -> Array:
    terms = loss.target.evaluate(x).log_likelihoods
    size = len(units.frequency)
    parts = [jax.ops.segment_sum(terms[name], units.codes[name], size) for name in terms]
    return -sum(parts, start=jnp.zeros(size))


def _meat_rows(loss: Loss, x: Array, units: Units, rows: Array) -> Array:
    push = jax.linearize(lambda x: _loss_by_unit(loss, units, x), x)[1]
    pull = jax.vjp(lambda x: _loss_by_unit(loss, units, x), x)[1]
    return jax.vmap(lambda row: pull(_per_individual(units) * push(row))[0])(rows)


def _share_rows(loss: Loss, x: Array, units: Units, rows: Array) -> Array:
    """For each row c, the sum of |cᵀH_g c| and the sum of its squares."""

    def sums(row: Array) -> Array:
        def slopes(x: Array) -> Array:
            return jax.jvp(lambda x: _loss_by_unit(loss, units, x), (x,), (row,))[1]

        shares = jax.jvp(slopes, (x,), (row,))[1]
        return jnp.stack([jnp.abs(shares).sum(), shares**2 @ _per_individual(units)])

    return jax.vmap(sums)(rows)


def _weighted_hessian_rows(
    loss: Loss, x: Array, units: Units, weights: Array, rows: Array
) -> Array:
    return hessian_rows(lambda x: weights @ _loss_by_unit(loss, units, x), x, rows)
