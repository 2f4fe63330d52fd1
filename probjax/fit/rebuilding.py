"""Build the objective that a fit minimises, for the fit itself or for later work on it."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from probjax.fit.gaps import without_gaps
from probjax.fit.joint import Joint
from probjax.fit.objective import Objective
from probjax.fit.record import FitRecord
from probjax.fit.settings import Settings
from probjax.modeling.identity import structure_of
from probjax.modeling.structure import Structure
from probjax.modeling.target import Target
from probjax.runtime.devices import current_place
from probjax.runtime.errors import ModelError
from probjax.transforms.summing.plan import Plan
from probjax.transforms.summing.summed import exact_plan, sum_out


class Reduced(NamedTuple):
    """A model's density, less the unknowns that a fit can remove exactly.

    Attributes:
        written: The model's target, without the missing entries that no other term reads.
        sums: How the discrete unknowns of `written` are summed out.
        target: What is left after those sums. For most models, both targets are the model's own.
    """

    written: Target
    sums: Plan
    target: Target


# Planning and tracing the sums is slow, so each is kept for as long as its model's structure is.
_REDUCED: WeakKeyDictionary[Structure, dict[Hashable, Reduced]] = WeakKeyDictionary()


def reduce_target(target: Target, structure: Structure, settings: Settings) -> Reduced:
    """Reduce a `target`: the structure's own, or under `local_rows=` that of all the processes."""
    with_priors = None if settings["priors"] else tuple(settings["integrate"])
    unread = tuple(settings.get("unread", ()))
    known = _REDUCED.setdefault(structure, {}) if target is structure.target else {}
    key = (with_priors, unread, str(current_place()))
    if key not in known:
        written = without_gaps(target, structure, unread)
        sums = exact_plan(written, "A fit", with_priors)
        known[key] = Reduced(written, sums, sum_out(written, sums))
    return known[key]


def reduced_of(fit: FitRecord) -> Reduced:
    """The reduced density of a fit's model."""
    structure = structure_of(fit)
    return reduce_target(structure.target, structure, fit.settings)


def build_objective(target: Target, settings: Settings, x: np.ndarray) -> Objective:
    """What a fit with these settings minimises. `x` is a guess at the target's flat vector."""
    if not settings["integrate"]:
        return Joint(target, settings["priors"])
    # Imported here because it loads SciPy's sparse matrices, which most fits do not need.
    from probjax.fit.marginal import marginal_objective

    return marginal_objective(
        target,
        tuple(settings["integrate"]),
        priors=settings["priors"],
        quadrature=settings["quadrature"],
        start=x,
    )


@contextmanager
def revisit(fit: FitRecord, purpose: str) -> Iterator[tuple[Objective, np.ndarray]]:
    """A fit's objective and its estimate, for more work in a `@placed` function."""
    if fit.model is None:
        raise ModelError(f"{purpose} needs the model. Load the fit with pj.load(path, model).")
    target = reduced_of(fit).target
    with np.errstate(all="ignore"):
        objective = build_objective(target, fit.settings, fit._position)
        yield objective, objective.free_part(fit._position)
