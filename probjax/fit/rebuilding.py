"""Build the objective that a fit minimises, for the fit itself or for later work on it."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from probjax.fit.gaps import without_gaps
from probjax.fit.joint import Joint
from probjax.fit.objective import Objective
from probjax.fit.record import FitRecord
from probjax.fit.settings import Settings
from probjax.modeling.identity import structure_of
from probjax.modeling.target import Target
from probjax.runtime.errors import ModelError
from probjax.transforms.summing.plan import Plan
from probjax.transforms.summing.summed import exact_plan, sum_out


def written_target(fit: FitRecord) -> Target:
    """The target of a fit's model, less the missing entries that the fit does without."""
    structure = structure_of(fit)
    return without_gaps(structure.target, structure, fit.settings.get("unread", ()))


def sums_of(target: Target, settings: Settings) -> Plan:
    """How a fit with these settings sums out the discrete unknowns of a model's own target."""
    return exact_plan(target, "A fit", None if settings["priors"] else settings["integrate"])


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
    written = written_target(fit)
    target = sum_out(written, sums_of(written, fit.settings))
    with np.errstate(all="ignore"):
        objective = build_objective(target, fit.settings, fit._position)
        yield objective, objective.free_part(fit._position)
