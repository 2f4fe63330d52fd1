"""`fit_mle` and `fit_map`: from a model to a checked estimate with errors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from probjax.distributions.supports import Real
from probjax.fit.information import expected_root, require_expectations, sandwich_root
from probjax.fit.joint import Joint
from probjax.fit.objective import Objective
from probjax.fit.rebuilding import build_objective
from probjax.fit.reporting import bounds, by_name, report
from probjax.fit.result import Fit
from probjax.fit.starts import revive, sorted_start, starting_points
from probjax.fit.units import count_observations, find_units
from probjax.modeling.analysis import checked_structure
from probjax.modeling.checks import find_jumps
from probjax.modeling.identity import Origin
from probjax.modeling.model import Model
from probjax.modeling.starts import starting_region
from probjax.modeling.structure import Structure
from probjax.modeling.target import Target
from probjax.optimize.descent import run_optax
from probjax.optimize.function import Point, lower
from probjax.optimize.search import MOST_DENSE, Solution, best, search
from probjax.runtime.devices import find_place, running_on
from probjax.runtime.errors import ModelError, require_count, require_known
from probjax.runtime.problems import Problem, warn_of

Start = Mapping[str, Any]


def fit_mle(
    model: Model,
    *,
    integrate: str | Sequence[str] = (),
    quadrature: int | None = None,
    start: Start | None = None,
    starts: int = 1,
    optimizer: Any = None,
    batch_size: int | None = None,
    information: str = "observed",
    cluster: Any = None,
    seed: int = 0,
    device: Any = None,
) -> Fit:
    """The maximum-likelihood estimate, with standard errors or the reason that there are none.

    Priors are dropped, except those of the parameters in `integrate`, which are integrated out by
    Laplace's approximation, or by Gauss-Hermite `quadrature` with that many nodes.

    `start` gives some or all starting values; with `starts` above 1 the search is repeated from
    random points. An optax `optimizer`, on mini-batches if `batch_size` is given, takes the first
    steps, and Newton's method on all the data the last. `information` is "observed", "expected"
    or "sandwich". A sandwich's `cluster` is the name of an argument, or a label for each row.
    `device` is "cpu", "gpu", a JAX device, or several (a list, or "all") to share the rows among.
    """
    return _fit(priors=False, **locals())


def fit_map(
    model: Model,
    *,
    integrate: str | Sequence[str] = (),
    quadrature: int | None = None,
    start: Start | None = None,
    starts: int = 1,
    optimizer: Any = None,
    batch_size: int | None = None,
    information: str = "observed",
    cluster: Any = None,
    seed: int = 0,
    device: Any = None,
) -> Fit:
    """The posterior mode on the scale that the model is written in. See `fit_mle`."""
    return _fit(priors=True, **locals())


def _fit(model: Model, *, start: Any, starts: int, seed: int, device: Any, **options: Any) -> Fit:
    structure = checked_structure(model)
    target = structure.target
    starts = require_count(starts, "starts")
    rng = np.random.default_rng(require_count(seed, "seed", 0))
    settings = _settings(target, **options)
    place = find_place(device, lambda: target.program.work, several=not settings["integrate"])
    settings["device"] = str(place)
    units = None
    if settings["information"] == "sandwich":
        units = find_units(model, target, options["cluster"], "A sandwich error")
    with running_on(place), np.errstate(all="ignore"):
        region = starting_region(target, start)
        objective = build_objective(target, settings, region.centre)
        solutions, given = [], objective.free_part(region.spread) == 0
        for first in starting_points(objective, region, starts, rng, model):
            ahead = _head_start(structure, objective, first, options, seed)
            solutions.append(search(objective, ahead, first.x, given))
        content = given.any() and best(solutions).converged  # A start that was given is respected.
        if not content and (apart := sorted_start(objective, first)) is not None:
            solutions.append(search(objective, apart))
        if (revived := revive(objective, best(solutions), first, rng)) is not None:
            solutions.append(search(objective, revived))
        solution, problems = best(solutions), list[Problem]()
        if solution.root is None:
            problems.append(_too_large(objective))
        elif isinstance(objective, Joint) and units is not None:
            root = sandwich_root(objective, solution.point.x, solution.root, units)
            solution = solution._replace(root=root)
        elif isinstance(objective, Joint) and settings["information"] == "expected":
            solution = _with_expected_information(objective, solution, problems)
        fit = _assemble(model, structure, objective, solution, settings, problems)
    warn_of(fit.problems)
    return fit


def _settings(
    target: Target, *, priors: bool, integrate: Any, quadrature: Any, information: str, **rest: Any
) -> dict[str, Any]:
    """The choices that a `Fit` remembers, checked."""
    integrate = () if integrate is None else integrate
    integrate = (integrate,) if isinstance(integrate, str) else tuple(dict.fromkeys(integrate))
    require_known(integrate, target.layout.names, "integrate")
    if not target.layout.size:
        raise ModelError("The model has no free parameter to fit.")
    if not (priors or target.layout.likelihoods):
        raise ModelError("The model has no likelihood, and fit_mle drops the priors. Use fit_map.")
    if information not in ("observed", "expected", "sandwich"):
        raise ValueError(
            f'information must be "observed", "expected" or "sandwich", not {information!r}.'
        )
    if rest["cluster"] is not None and information != "sandwich":
        raise ValueError('cluster= goes with information="sandwich".')
    if quadrature is not None and not integrate:
        raise ValueError("quadrature= needs integrate=, to name the parameters that it is for.")
    first_steps = rest["optimizer"] is not None or rest["batch_size"] is not None
    if integrate and (information != "observed" or first_steps):
        raise ValueError(
            'With integrate=, information must be "observed", and there is no optimizer= or '
            'batch_size=. For other errors use pj.bootstrap(fit, kind="parametric").'
        )
    if information == "expected":
        require_expectations(target)
    chosen = {"integrate": integrate, "quadrature": quadrature, "information": information}
    return {"priors": priors, **chosen}


def _head_start(
    structure: Structure, objective: Objective, first: Point, options: Mapping[str, Any], seed: int
) -> Point:
    """Where the user's optimiser gets to, if that is any better than where it began."""
    optimizer, batch_size = options["optimizer"], options["batch_size"]
    if batch_size is not None and isinstance(objective, Joint):
        from probjax.fit.batches import run_batches

        x = run_batches(structure, objective, first, optimizer, batch_size, seed)
    elif optimizer is not None:
        x = lower(*run_optax(objective, first, optimizer, 2000)).x
    else:
        return objective.head_start(first)
    return lower(objective.at(x), first)


def _with_expected_information(
    objective: Joint, solution: Solution, problems: list[Problem]
) -> Solution:
    # Averaging over the data smooths the likelihood's corners away, but not those of a prior.
    findings = tuple(f for f in solution.findings if f.kind != "kink" or objective.priors)
    free = np.ones(len(solution.point.x), bool)
    free[[finding.coordinate for finding in findings]] = False
    if solution.kinds & {"unbounded", "not_converged"}:
        return solution
    if (root := expected_root(objective, solution.point, free)) is None:
        message = (
            "Fisher's information is singular here, or cannot be computed accurately, so no "
            'standard error is given. Use information="observed".'
        )
        problems.append(Problem("no_information", objective.layout.names, message))
        root = np.full((len(free), 1), np.nan)
    return solution._replace(findings=findings, root=root)


def _too_large(objective: Objective) -> Problem:
    message = (
        f"No standard errors are given: they need a dense Hessian, and {objective.layout.size:,} "
        f"parameters are past the limit of {MOST_DENSE:,}. Use integrate= for group effects."
    )
    return Problem("too_large", objective.layout.names, message)


def _assemble(
    model: Model,
    structure: Structure,
    objective: Objective,
    solution: Solution,
    settings: dict[str, Any],
    problems: list[Problem],
) -> Fit:
    target, x = objective.target, solution.point.x
    program = target.program
    quantities, priors = target.layout.quantities, program.outputs.priors
    jumps = find_jumps(target)
    found = report(objective, solution, settings["priors"])
    symptoms = [p for p in found.problems if not any(p.names == cause.names for cause in jumps)]
    params = by_name(quantities, found.estimates)
    return Fit(
        params=params,
        se=by_name(quantities, found.se),
        log_likelihood=float(objective.log_likelihood(x)),
        converged=solution.converged and not jumps,
        problems=(*jumps, *symptoms, *problems),
        _quantities=quantities,
        free=objective.layout.names,
        _real=tuple(name for name, prior in priors.items() if isinstance(prior.support, Real)),
        _bounds=bounds(target),
        _covariance=found.covariance,
        observation_count=count_observations(target),
        settings=settings,
        _position=np.array(objective.complete(x)),
        _root=solution.root,
        parameter_count=len(x),
        model=model,
        _origin=Origin.of(model, structure, params),
    )
