"""A model refitted to many variants of its data, with one set of compiled code for them all."""

import contextlib
import math
from collections.abc import Iterator

import jax
import numpy as np
from jax import Array

from probjax.fit.joint import Joint, Loss
from probjax.fit.objective import Objective, reported
from probjax.fit.rebuilding import build_objective
from probjax.fit.record import FitRecord
from probjax.fit.schemes import Data, Scheme, with_data
from probjax.optimize.compiled_newton import compiled_newton
from probjax.optimize.curvature import hessian_at
from probjax.optimize.search import search
from probjax.runtime.compiling import compiled
from probjax.runtime.errors import ModelError
from probjax.runtime.threads import on_all_cores

# Replicas' data are drawn a page at a time, of at most so many numbers and so many replicas.
_PAGE_NUMBERS = 4_000_000
_PAGE_REPLICAS = 500
_BATCH = 25  # The replicas in one compiled call.

Outcome = np.ndarray | set[str]  # A replica's reported scalars, or the kinds of its problems.


def refit(
    fit: FitRecord, objective: Objective, x: np.ndarray, scheme: Scheme, count: int
) -> Iterator[Outcome]:
    """The outcome of each replica. `x` is the fit's estimate.

    Plain Newton steps, compiled, solve nearly every replica of a small and regular model. The
    rest get the whole search and diagnosis.
    """
    template = objective.target.with_program(scheme.program)
    page = int(np.clip(_PAGE_NUMBERS // scheme.size, 1, _PAGE_REPLICAS))
    root = _root_if_easy(fit, objective, x)
    first_objective = None  # It is built only if needed, and the others share its code.
    for first in range(0, count, page):
        size = min(page, count - first)
        data = scheme.draw(size)
        solved: dict[int, np.ndarray] = {}
        if root is not None:
            loss = Loss(template, fit.settings["priors"])
            solved = _solve_in_batches(loss, data, x, root, min(_BATCH, page))
        for i in range(size):
            if i in solved:
                yield solved[i]
                continue
            target = with_data(template, {name: array[i] for name, array in data.items()})
            if first_objective is None:
                first_objective = build_objective(target, fit.settings, fit._position)
            yield _solve_by_search(first_objective.rebind(target), x)


def _root_if_easy(fit: FitRecord, objective: Objective, x: np.ndarray) -> np.ndarray | None:
    """A root of the inverse Hessian, if the replicas suit the compiled Newton loop."""
    if not isinstance(objective, Joint) or objective.costly or not fit._is_regular:
        return None
    root = hessian_at(objective, objective.at(x)).root
    return root if objective.has_forward_mode else None


def _solve_by_search(replica: Objective, x: np.ndarray) -> Outcome:
    with contextlib.suppress(ModelError):  # Its effects cannot be integrated out.
        if (start := replica.at(x)).value < math.inf:
            replica, ahead = replica.head_start(start)
            solution = search(replica, ahead, x)
            return replica.report(solution.point.x) if solution.converged else solution.kinds
    return {"not_converged"}


def _solve_in_batches(
    loss: Loss, data: Data, x: np.ndarray, root: np.ndarray, batch: int
) -> dict[int, np.ndarray]:
    """The reported scalars of the replicas that converge, by their place in `data`."""
    size = len(next(iter(data.values())))
    loss = jax.device_put(loss)

    def batch_from(first: int) -> Data:
        rows = np.arange(first, first + batch) % size  # The last is filled up, to keep its shape.
        return {name: array[rows] for name, array in data.items()}

    solve = compiled(_solve_batch, loss, batch_from(0), x, root)
    results = on_all_cores(
        lambda first: jax.device_get(solve(loss, batch_from(first), x, root)), range(0, size, batch)
    )
    converged, scalars = map(np.concatenate, zip(*results, strict=True))
    return {i: scalars[i] for i in range(size) if converged[i]}


def _solve_batch(
    template: Loss, batch: dict[str, Array], start: Array, root: Array
) -> tuple[Array, Array]:
    def solve(data: dict[str, Array]) -> tuple[Array, Array]:
        target = with_data(template.target, data)
        x, converged = compiled_newton(Loss(target, template.priors), start, root)
        return converged, reported(target, x)

    return jax.lax.map(solve, batch)
