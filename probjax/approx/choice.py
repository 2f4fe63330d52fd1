"""Choose which effects to integrate out, and so which `Space` the methods work in."""

from probjax.approx.collapsed import Collapsed
from probjax.approx.space import Space, Unsuited
from probjax.modeling.starts import Region
from probjax.modeling.target import Target
from probjax.program.degree import CURVED
from probjax.transforms.choice import MOST_FOR_A_METRIC, choose_coordinates
from probjax.transforms.effects import (
    degrees_in,
    density_terms,
    gaussian_effects,
    hierarchical,
    is_latent,
    multivariate,
)

_LEAST_HIERARCHY = 3  # Scalars. Fewer are coefficients that happen to be multiplied.
_LEAST_LATENT_ARRAY = 16
# The limits of a nested approximation, which takes some hundreds of integrals.
_MOST_OUTER = 50  # Other parameters.
_MOST_COUPLED = 1000  # Effects that one term links.
_MOST_WORK = 1e9  # Of one integral.


def effects_of(written: Target) -> tuple[str, ...]:
    """The Gaussian effects, if they are worth integrating out: a hierarchy, or very many."""
    names = gaussian_effects(written, written.layout.names)
    scaled = hierarchical(written, names) if names else ()
    is_hierarchy = written.layout.only(scaled).size >= _LEAST_HIERARCHY
    return names if is_hierarchy or written.layout.only(names).size > MOST_FOR_A_METRIC else ()


def latent_arrays(written: Target, effects: tuple[str, ...]) -> list[str]:
    """Large arrays with a hierarchical prior, besides the effects. Their joint peak misleads."""
    others = written.layout.without(effects).blocks
    return [b.name for b in others if b.size >= _LEAST_LATENT_ARRAY and is_latent(written, b.name)]


def collapsed_space(
    written: Target, target: Target, effects: tuple[str, ...], region: Region
) -> Collapsed | None:
    """The exact marginal, if every term is normal in the effects and their factor is cheap.

    `target` is the same density as `written`, perhaps from fewer rows.
    """
    if not effects:
        return None
    degrees, joint = degrees_in(written, effects), multivariate(written, effects)
    terms = (slot for name, slot in density_terms(written).items() if name not in joint)
    if any(degrees[slot].degree == CURVED for slot in terms):
        return None
    chosen = choose_coordinates(written, target, region, effects)
    if chosen.effects is None or chosen.effects.form.curves:
        return None
    is_whole = chosen.effects.form.layout.size == written.layout.only(effects).size
    return Collapsed(chosen, region) if is_whole else None


def nested_space(target: Target, effects: tuple[str, ...], region: Region) -> Space:
    """Laplace's marginal. Raises `Unsuited` if it would take too long."""
    # These load SciPy's sparse matrices, which a plain model never needs.
    from probjax.approx.nested import Nested
    from probjax.transforms.laplace.sparsity import TooCoupled

    outer = target.layout.without(effects).size
    if outer > _MOST_OUTER:
        raise Unsuited(
            f"{outer:,} parameters are not Gaussian effects, and the limit is {_MOST_OUTER}"
        )
    try:
        space = Nested(target, effects, region, _MOST_COUPLED)
    except TooCoupled:
        raise Unsuited("too many of the Gaussian effects depend on one another") from None
    if space.work > _MOST_WORK:
        raise Unsuited("the Gaussian effects take too much work to integrate out hundreds of times")
    return space
