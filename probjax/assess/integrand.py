"""The posterior in the coordinates in which it is easiest to integrate, with its draws in them.

A normal proposal misses a hierarchy's funnel, by more with every group. So Gaussian effects are
integrated out where that is exact, and otherwise standardised, by the sampler's own maps.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.sparse.linalg import cg

from probjax.assess.flat_draws import FlatDraws, unconstrained
from probjax.modeling.starts import Region
from probjax.modeling.target import Target
from probjax.results.per_draw import Traced, per_draw
from probjax.transforms.choice import choose_coordinates, with_fewer_rows

_SOLVER_TOLERANCE = 1e-9  # Relative.
_MOST_ITERATIONS = 200
_LARGEST_MISS = 1e-4  # Of a draw that is mapped there and back, in posterior sds.


class Integrand(NamedTuple):
    """A `target` with the same integral as the model's, and draws `x` of it, (draw, coordinate).

    The effects named in `standardised` have blocks of z, and those in `collapsed` have none.
    """

    target: Target
    x: np.ndarray
    collapsed: tuple[str, ...] = ()
    standardised: tuple[str, ...] = ()


def integrand_of(draws: FlatDraws, rng: np.random.Generator) -> Integrand:
    """Use the map of the Gaussian effects if there is one, and the draws can be put through it."""
    sampled, target, x, _ = draws
    shorter, _ = with_fewer_rows(sampled)
    plain = Integrand(shorter if target is sampled else target, x)
    means = target.layout.split(x.mean(axis=0))
    centre = sampled.layout.split(np.zeros(sampled.layout.size))
    centre |= {name: mean for name, mean in means.items() if mean.shape == centre[name].shape}
    region = Region(sampled.layout.join(centre), np.zeros(sampled.layout.size))
    chosen = choose_coordinates(sampled, shorter, region, sampled.layout.names)
    effects = chosen.coordinates.effects
    others = target.layout.without(effects)
    # Other blocks may have latent entries, or be the halves of a field, which no draw records.
    if not effects or chosen.target.layout.without(effects).blocks != others.blocks:
        return plain
    if chosen.target is not chosen.whole:
        return Integrand(chosen.target, x[:, ~target.layout.belongs_to(effects)], collapsed=effects)

    def standardise(targets: tuple[Target, Target], draw: Traced) -> Traced:
        return _standardise(*targets, effects, draw["x"], draw["noise"])

    size = chosen.whole.layout.only(effects).size
    arrays = {"x": x, "noise": rng.standard_normal((len(x), size))}
    found = per_draw(standardise, (target, chosen.whole), target, arrays)(arrays)
    sds = x[:, target.layout.belongs_to(effects)].std(axis=0)
    if not np.all(np.abs(found["miss"]) <= _LARGEST_MISS * sds):
        return plain
    return Integrand(chosen.whole, found["x"], standardised=effects)


def _standardise(
    target: Target, whole: Target, effects: tuple[str, ...], x: Array, noise: Array
) -> Traced:
    """The flat vector of `whole` that has the same values as `x`, and how far it misses them.

    The effects are u = mean + A z. With H their negative Hessian, AᵀHA is close to the identity, so
    conjugate gradients solve AᵀHA z = AᵀH (u - mean) in a few steps. They start from `noise`, and
    leave it in the directions of any latent entries, where it is a draw given u (Matheron's rule).
    """
    blocks = target.layout.split(x)
    of_u, of_z = target.layout.only(effects), whole.layout.only(effects)

    def effects_at(z: Array) -> Array:
        values = whole.evaluate(blocks | of_z.split(z), lambda run: run.values)
        return of_u.join(unconstrained(target, {name: values[name] for name in effects}))

    def energy(u: Array) -> Array:
        return -target.log_density(blocks | of_u.split(u))

    u = of_u.join(blocks)
    start, forward = jax.linearize(effects_at, noise)
    backward = jax.linear_transpose(forward, noise)
    _, hessian = jax.linearize(jax.grad(energy), u)

    def pulled(change: Array) -> Array:
        return backward(hessian(change))[0]

    step, _ = cg(
        lambda z: pulled(forward(z)),
        pulled(u - start),
        tol=_SOLVER_TOLERANCE,
        maxiter=_MOST_ITERATIONS,
    )
    standardised = whole.layout.join(blocks | of_z.split(noise + step))
    return {"x": standardised, "miss": jnp.abs(start + forward(step) - u)}
