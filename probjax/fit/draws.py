"""Draws from the normal approximation at a fit's optimum, and the delta method."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import jax
import numpy as np
from jax import Array

from probjax.fit.objective import reported
from probjax.fit.rebuilding import reduced_of, revisit
from probjax.fit.record import NOT_OF_THE_OPTIMUM, FitRecord
from probjax.modeling.discrete import discrete_names
from probjax.modeling.identity import Fitted, StandIn, origin_of, structure_of
from probjax.modeling.layout import named_draws
from probjax.modeling.sites import Role
from probjax.modeling.target import Target
from probjax.runtime.compiling import call
from probjax.runtime.errors import ModelError, random_generator, require_count
from probjax.transforms.summing.recovery import Recovery

_PAGE_NUMBERS = 2**23  # Draws are made so many numbers at a time.


def laplace_draws(fit: FitRecord, count: int, seed: int) -> dict[str, np.ndarray]:
    """See `Fit.draws`."""
    if fit._root is None or not fit._is_regular:
        raise ModelError(
            f"Laplace's approximation needs a regular optimum, but this is a {fit._title()}."
        )
    count = require_count(count, "count")
    rng = np.random.default_rng(require_count(seed, "seed", 0))
    free, integrated = _sizes(fit)
    noise = rng.normal(size=(count, free))
    return _moved(fit, noise @ fit._root.T, rng.normal(size=(count, integrated)), rng)


def conditional_draws(
    fit: FitRecord, count: int, seed: int, names: Sequence[str] | None = None
) -> dict[str, np.ndarray]:
    """Draws of what is integrated or summed out, with the other parameters at their estimates.

    They are exact for a linear Gaussian model, and otherwise from Laplace's normal. An estimate
    may be on a boundary. The fit must have its model, with the data that were fitted.

    Returns:
        An array (draw, ...) for each parameter and derived quantity, those held included; or for
        these `names`.
    """
    rng = random_generator(seed)
    noise = rng.normal(size=(count, _sizes(fit)[1]))
    return _moved(fit, np.zeros((count, fit.parameter_count)), noise, rng, names)


def with_uncertain_states(fit: FitRecord, count: int, seed: int) -> Fitted:
    """What `Fit.predict` draws from: the fit itself, or `conditional_draws` in its place.

    Draws serve if it has a process or a discrete unknown. A forecast starts from a process's last
    values, and their modes alone would make its intervals too narrow.
    """
    has_process = any(name in fit.settings["integrate"] for name in structure_of(fit).placings)
    if not (has_process or discrete_names(structure_of(fit).target)):
        return fit
    return _stand_in(fit, conditional_draws(fit, count, seed))


def has_uncertainty(fit: FitRecord) -> bool:
    """Whether every estimate has an error, but for any that is held at its boundary."""
    if fit._root is None or np.isnan(fit._root).any():
        return False
    if fit._is_regular:
        return True
    # A scale of 0 leaves its correlations, or its process's length, with nothing to describe.
    terms = structure_of(fit).having(Role.OBSERVED, Role.LIKELIHOOD)
    read = {name for term in terms for name in term.parents}
    idle = [p for p in fit.problems if p.kind == "unidentified" and read.isdisjoint(p.names)]
    kinds = {problem.kind for problem in fit.problems if problem not in idle}
    return kinds.difference(NOT_OF_THE_OPTIMUM) == {"boundary"}


def with_uncertainty(
    fit: FitRecord, count: int, seed: int, names: Sequence[str] | None = None
) -> StandIn:
    """Draws of all the estimates and effects in the fit's place, balanced about it.

    They come in antithetic pairs, so whatever is linear in them has its fitted value as its mean.
    If the pairs outnumber the unknowns they are whitened too, and it has its exact variance.
    """
    root = _root_of(fit)
    rng = np.random.default_rng(require_count(seed, "seed", 0))
    half = rng.normal(size=(count // 2, sum(_sizes(fit))))
    if len(half) > half.shape[1]:
        half = np.linalg.qr(half)[0] * np.sqrt(len(half))
    noise = np.zeros((count, half.shape[1]))
    noise[count % 2 :] = np.stack([half, -half], axis=1).reshape(-1, half.shape[1])
    free = root.shape[1]
    return _stand_in(fit, _moved(fit, noise[:, :free] @ root.T, noise[:, free:], rng, names))


@contextmanager
def delta_method(fit: FitRecord) -> Iterator[Callable[[Mapping[str, np.ndarray]], np.ndarray]]:
    """Gives the function from gradients to standard errors, integrated effects included.

    The gradients are of some numbers in each parameter, as arrays of shape (number, ...).
    """
    root = _root_of(fit)
    with revisit(fit, "A standard error") as (objective, x):
        slopes = objective.jacobian(x) @ root

        def standard_error(gradients: Mapping[str, np.ndarray]) -> np.ndarray:
            count = len(next(iter(gradients.values())))
            parts = (gradients.get(q.name, np.zeros((count, q.size))) for q in fit._quantities)
            weights = np.hstack([part.reshape(count, -1) for part in parts])
            given = objective.conditional_variance_of(x, weights)
            return np.sqrt(np.square(weights @ slopes).sum(axis=1) + given)

        yield standard_error


def _root_of(fit: FitRecord) -> np.ndarray:
    if fit._root is None or not has_uncertainty(fit):
        raise ModelError(
            f"This needs the estimates' standard errors, but this is a {fit._title()}. See its "
            "problems, or use pj.sample."
        )
    return fit._root


def _sizes(fit: FitRecord) -> tuple[int, int]:
    """How many standard normals make a draw: of the free parameters, and of the integrated ones."""
    free = 0 if fit._root is None else fit._root.shape[1]
    return free, len(fit._position) - fit.parameter_count


def _moved(
    fit: FitRecord,
    moves: np.ndarray,
    noise: np.ndarray,
    rng: np.random.Generator,
    names: Sequence[str] | None = None,
) -> dict[str, np.ndarray]:
    """Some quantities, or all, after each of `Objective.positions`' moves."""
    with revisit(fit, "Drawing") as (objective, x):
        target = objective.target
        scalars = np.empty((len(moves), sum(q.size for q in target.layout.quantities)))
        page = max(1, _PAGE_NUMBERS // target.layout.size)
        for rows in (slice(first, first + page) for first in range(0, len(moves), page)):
            positions = objective.positions(x, moves[rows], noise[rows])
            scalars[rows] = call(_report_each, target, positions)
    scalars.flags.writeable = False
    values = named_draws(target.layout.quantities, scalars)
    written, sums, _ = reduced_of(fit)
    if not sums.summed:
        return values
    names = names or [quantity.name for quantity in written.layout.quantities]
    return Recovery(written, sums).draw(values, names, len(moves), int(rng.integers(2**63)))


def _stand_in(fit: FitRecord, values: dict[str, np.ndarray]) -> StandIn:
    return StandIn(fit.model, values, origin_of(fit), fit.problems)


def _report_each(target: Target, points: Array) -> Array:
    return jax.lax.map(lambda x: reported(target, x), points)
