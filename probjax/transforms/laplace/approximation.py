"""Laplace's approximation, with its exact gradient (Skaug and Fournier 2006).

With û the mode, the negative log of the integral is about f + ½ log det (H / 2π). Hold W = H⁻¹
fixed, and let g be the gradient of f + ½⟨W, H⟩ in x and u. That needs W only where H has entries.
Since û moves with x as -W ∂x∇u f, the gradient of the whole is g_x - ∂x(W g_u · ∇u f).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from probjax.distributions.location_scale import Normal
from probjax.modeling.layout import scalar_names
from probjax.modeling.target import Target
from probjax.program.polynomial import NotPolynomial
from probjax.runtime.errors import ModelError
from probjax.transforms.effects import gaussian_effects, multivariate
from probjax.transforms.folding import fold_designs
from probjax.transforms.laplace.declared import Declared
from probjax.transforms.laplace.hessian import Hessian
from probjax.transforms.laplace.integrand import Derivatives, Gradient, Integrand, dot
from probjax.transforms.laplace.modes import Mode, find_mode, has_dear_factor
from probjax.transforms.laplace.probed import Probed
from probjax.transforms.laplace.quadrature import correction
from probjax.transforms.laplace.scaling import original_blocks, remove_scales, scaled_effects
from probjax.transforms.laplace.sparsity import MOST_COUPLED, TooCoupled
from probjax.transforms.noncentring import sparse_form
from probjax.transforms.quadratic import Unfit

# Rounding changes each entry of H by a share ε, and so its log determinant by about ε Σ Hᵢᵢ Wᵢᵢ.
ROUNDING = 10 * np.finfo(float).eps  # With a margin.
MOST_NOISE = 0.1  # Beyond this, H is singular but for rounding.
# A density that only levels off, far out, has no mode: its H changes in no distance at all.
_MOST_SKEW = 1e10
_LEAST_LEFT = 1e-4  # The share of a sum's first part below which it has lost too many digits.
_WEAKEST = 1e-4  # Effects with at least this share of the largest variance are blamed.


class Integral(NamedTuple):
    """The negative log of the integral at `x`. Rounding may have changed it by `noise`."""

    x: np.ndarray
    value: float
    gradient: np.ndarray
    noise: float
    mode: Mode
    inverse_entries: np.ndarray
    pull: np.ndarray
    """W g_u. To first order in the skew, the effects' mean is their mode less this."""

    @property
    def by_laplace(self) -> float:
        """The value without any quadrature."""
        return _laplace_value(self.mode)


class Profile(NamedTuple):
    """The Hessian of f(x, û(x)); and the move of û with a unit move of each free parameter."""

    hessian: np.ndarray
    moves: np.ndarray


@dataclass(frozen=True, eq=False)
class Laplace:
    """The integral over the effects, as a pure function of the free parameters.

    Attributes:
        integrand: With its arrays on the device.
        start: The effects from which a search for their mode begins, unless it is given a guess.
        nodes: Of Gauss-Hermite quadrature. One is Laplace's approximation itself.
    """

    integrand: Integrand
    derivatives: Derivatives
    hessian: Hessian
    start: np.ndarray
    nodes: int

    @np.errstate(all="ignore")
    def at(self, x: np.ndarray, near: Mode | None = None) -> Integral | None:
        """The integral, or None if the effects have no smooth peak.

        Args:
            x: The free parameters.
            near: The search for the mode starts from this one.
        """
        x = np.array(x, float)
        if not (near and self._is_better_than_start(x, near)):
            return self.starting_at(x, self.start)
        return self._at_mode(x, find_mode(self.derivatives, near.hessian, x, near.u, near.cholesky))

    @np.errstate(all="ignore")
    def starting_at(self, x: np.ndarray, u: np.ndarray) -> Integral | None:
        """The same, with the search for the mode begun from these effects."""
        return self._at_mode(x, find_mode(self.derivatives, self.hessian, x, u))

    def _at_mode(self, x: np.ndarray, mode: Mode | None) -> Integral | None:
        if mode is None or not mode.is_peak:
            return None
        sparsity = mode.hessian.algebra.sparsity
        inverse = mode.hessian.algebra.inverse_entries(mode.cholesky)
        noise = ROUNDING * dot(np.abs(inverse[sparsity.diagonal]), mode.scale**2)
        noise += mode.resolution  # Rounding the mode raises f by about as much.
        if not noise < MOST_NOISE:
            return None

        value = _laplace_value(mode)
        weights = inverse * sparsity.multiplicities / 2
        rest = Gradient(np.zeros(len(x)), np.zeros(len(mode.u)))  # That of all but f.
        if self.nodes > 1:
            require_one_effect_a_group(self.integrand, mode.hessian)
            extra = correction(self.derivatives, x, mode, self.nodes)
            value += extra.value
            weights[sparsity.diagonal] += extra.by_curvature
            rest = extra.gradient
        rest = rest.plus(mode.hessian.pull_back(x, mode.u, weights))
        whole = mode.local.gradient.plus(rest)
        pull = np.zeros(len(mode.u))
        gradient = whole.x
        if not (mode.is_exact and self.nodes == 1):  # Or else g_u is zero.
            pull = mode.solve(whole.u)
            gradient = whole.x - self.derivatives.along(x, mode.u, du=pull).x
            value -= dot(pull, mode.local.gradient.u)  # What the last, untaken step would change.
        is_peaked = np.abs(pull * rest.u).max() < _MOST_SKEW
        if not (is_peaked and np.isfinite(value) and np.isfinite(gradient).all()):
            return None
        return Integral(x, float(value), gradient, noise, mode, inverse, pull)

    def _is_better_than_start(self, x: np.ndarray, near: Mode) -> bool:
        """After a long move it may not be: the effects were making up for a poor intercept, say."""
        hessian = near.hessian
        if hessian.is_constant or not (
            hessian.is_convex and has_dear_factor(self.derivatives, hessian)
        ):
            return True
        return not self.derivatives.at(x, self.start).value < self.derivatives.at(x, near.u).value

    def profile(self, at: Integral) -> Profile:
        """The second-order behaviour of f at its modes, which needs no new factor."""
        changes = [self.derivatives.along(at.x, at.mode.u, dx) for dx in np.eye(len(at.x))]
        shape = (len(at.x), len(at.mode.u))
        moves = np.reshape([-at.mode.solve(change.u) for change in changes], shape)
        crossed = np.reshape([change.u for change in changes], shape)
        held = np.reshape([change.x for change in changes], (len(at.x), len(at.x)))
        hessian = held + crossed @ moves.T
        # Where the effects undo nearly all of a parameter's move, that difference has lost its
        # digits. Along the joint move, the second part is zero but for rounding, and cancels it.
        is_lost = ~(np.abs(np.diag(hessian)) > _LEAST_LEFT * np.abs(np.diag(held)))
        for j in np.flatnonzero(is_lost):
            change = self.derivatives.along(at.x, at.mode.u, np.eye(len(at.x))[j], moves[j])
            hessian[j] = change.x + moves @ change.u
        hessian[np.ix_(~is_lost, is_lost)] = hessian[np.ix_(is_lost, ~is_lost)].T
        return Profile(hessian, moves)

    @np.errstate(all="ignore")
    def least_determined(self, x: np.ndarray) -> np.ndarray:
        """The names of the effects along which H is weakest, to blame when there is no peak."""
        names = np.array(scalar_names(self.integrand.effects.blocks))
        if (mode := find_mode(self.derivatives, self.hessian, x, self.start)) is None:
            return names
        algebra = mode.hessian.algebra
        variances = algebra.inverse_entries(mode.cholesky)[algebra.sparsity.diagonal]
        return names[~(variances < _WEAKEST * variances.max())]


def laplace(
    target: Target,
    effects: Sequence[str],
    start: np.ndarray,
    *,
    priors: bool,
    jacobians: bool = False,
    nodes: int = 1,
    most_coupled: int = MOST_COUPLED,
) -> Laplace:
    """Integrate some of a target's parameters out.

    Args:
        target: The joint density.
        effects: The parameters to integrate out, on the unconstrained scale.
        start: A flat vector of the whole target, near which the density is finite.
        priors: Whether the other parameters keep their priors.
        jacobians: Whether they keep their Jacobians.
        nodes: Of adaptive Gauss-Hermite quadrature, if more than one.
        most_coupled: The most Gaussian effects that one term may link all together.

    Raises:
        TooCoupled: If H is neither sparse nor small.
    """
    if target.program.outputs.inspection is not None:  # Or else it has been rewritten already.
        target = fold_designs(target)
    effects = target.layout.only(effects).names
    joint = multivariate(target, effects)
    for block in target.layout.only(joint).blocks:
        if block.shape[-1] > most_coupled:
            raise TooCoupled.dense(block.shape[-1], most_coupled)
    scaled = scaled_effects(target, effects)
    are_gaussian = gaussian_effects(target, effects) == effects
    if are_gaussian:
        # `sparse_form` takes the scale out of any other kind of prior.
        single = [s.name for s in target.sites if s.name in scaled and s.family is Normal]
        source = sparse_form(remove_scales(target, single, kept=()), effects)
    else:
        source = remove_scales(target, scaled, kept=effects)

    on_host = Integrand(source, effects, priors, jacobians)
    integrand = jax.device_put(on_host)
    derivatives = Derivatives(integrand)
    blocks = target.layout.split(np.array(start, float))
    x = on_host.free.join(blocks)
    u = _start_of_effects(on_host, blocks, scaled)
    hessian = _declared(on_host, x, u, most_coupled) if are_gaussian else None
    hessian = hessian or Probed(integrand, derivatives, x, u)
    if nodes > 1:
        require_one_effect_a_group(integrand, hessian)
    return Laplace(integrand, derivatives, hessian, u, nodes)


def require_one_effect_a_group(integrand: Integrand, hessian: Hessian) -> None:
    """Quadrature needs a diagonal H."""
    sparsity = hessian.algebra.sparsity
    if sparsity.spare > sparsity.size:
        first = np.argmax(sparsity.rows != sparsity.columns)
        names = scalar_names(integrand.effects.blocks)
        raise ModelError(
            "quadrature= needs one effect a group, and independent groups, but "
            f"{names[sparsity.columns[first]]} and {names[sparsity.rows[first]]} depend "
            "on each other. Leave quadrature= out to use Laplace's approximation."
        )


def _declared(
    integrand: Integrand, x: np.ndarray, u: np.ndarray, most_coupled: int
) -> Hessian | None:
    try:
        return Declared(integrand, x, u, most_coupled)
    except (Unfit, NotPolynomial):
        return None


def _start_of_effects(
    integrand: Integrand, given: dict[str, np.ndarray], scaled: Sequence[str]
) -> np.ndarray:
    """The `given` blocks, for effects that are still in those coordinates; and otherwise zero."""
    layout = integrand.effects
    zeros = layout.split(np.zeros(layout.size))
    kept = [
        name
        for name, zero in zeros.items()
        if name not in scaled and given[name].shape == zero.shape and given[name].any()
    ]
    blocks = given | zeros | {name: given[name] for name in kept}
    written = integrand.source.program.evaluate(original_blocks(integrand.source, kept), blocks)
    same = [name for name in kept if np.array_equal(written[name], given[name])]
    return layout.join(zeros | {name: given[name] for name in same})


def _laplace_value(mode: Mode) -> float:
    log_volume = (len(mode.u) * math.log(2 * math.pi) - mode.cholesky.log_determinant) / 2
    return mode.local.value - log_volume
