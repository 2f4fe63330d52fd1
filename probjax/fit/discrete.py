"""What a fit reports of the discrete unknowns that it has summed out."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np

from probjax.fit.draws import conditional_draws, has_uncertainty, with_uncertainty
from probjax.fit.record import FitRecord, Info
from probjax.fit.reporting import by_name, joined
from probjax.modeling.identity import Origin, structure_of
from probjax.modeling.sites import Role
from probjax.modeling.target import Target
from probjax.runtime.errors import ModelError
from probjax.transforms.summing.plan import Plan
from probjax.transforms.summing.recovery import Recovery
from probjax.transforms.summing.truncation import find_truncations

AnyFit = TypeVar("AnyFit", bound=FitRecord)

# A derived quantity is averaged over so many draws, or over fewer if it has many entries.
_DRAWS = (100, 4000)
_NUMBERS_DRAWN = 2**24


def require_their_priors(target: Target, plan: Plan) -> None:
    """Refuse to drop a prior that reads a summed unknown, which nothing else may read."""
    counted = {*plan.summed, *(target.layout.names if plan.priors is None else plan.priors)}
    for site in target.sites:
        read = [name for name in site.parents if name in plan.summed]
        if site.role is Role.PARAMETER and site.name not in counted and read:
            raise ModelError(
                f"fit_mle drops the prior of {site.name!r}, and with it what that says of "
                f"{read[0]!r}. Add {site.name!r} to integrate=, or use fit_map."
            )


def with_summed_unknowns(fit: AnyFit, recovery: Recovery) -> AnyFit:
    """The fit of a summed target, with the quantities that the sum left out added after its own.

    The unknowns get their most probable joint value, and no standard error. What is derived from
    them gets its mean: at that value, a count of occupied sites, say, would be far too low.
    """
    structure = structure_of(fit)
    summed = recovery.plan.summed
    added = recovery.quantities
    assert fit.model is not None
    modes = recovery.draw(fit._pooled(), summed, 1, 0, modal=True)
    params = fit.params | {name: _read_only(x[0]) for name, x in modes.items()}
    se = fit.se | {q.name: _read_only(np.full(q.shape, np.nan)) for q in added}
    if derived := [q for q in added if q.name not in summed]:
        names = [quantity.name for quantity in derived]
        count = int(np.clip(_NUMBERS_DRAWN // sum(q.size for q in derived), *_DRAWS))
        draws = conditional_draws(fit, count, 0, names)
        params |= by_name(derived, joined(derived, _each(np.mean, draws)))
        if has_uncertainty(fit):
            draws = with_uncertainty(fit, count, 0, names).values
            se |= by_name(derived, joined(derived, _each(np.std, draws)))
    cuts = find_truncations(structure, lambda names, n: recovery.draw(fit._pooled(), names, n, 0))
    unbounded = np.repeat([[-np.inf], [np.inf]], sum(quantity.size for quantity in added), axis=1)
    return replace(
        fit,
        params=params,
        se=se,
        problems=(*cuts, *fit.problems),
        info=fit.info | Info(summed=summed, averaged=tuple(q.name for q in derived)),
        _quantities=fit._quantities + added,
        _bounds=np.hstack([fit._bounds, unbounded]),
        _origin=Origin.of(fit.model, structure, params),
    )


def _each(
    statistic: Callable[..., np.ndarray], draws: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    return {name: statistic(x, axis=0) for name, x in draws.items()}


def _read_only(array: np.ndarray) -> np.ndarray:
    array = np.array(array)
    array.flags.writeable = False
    return array[()]
