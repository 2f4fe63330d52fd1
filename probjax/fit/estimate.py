"""`fit_mle` and `fit_map`: from a model to a checked estimate with standard errors.

Start at `_fit`, which takes the steps in order. Each is in a module of its own:

1. `settings.py` checks the options, and decides which parameters are integrated out.
2. `rebuilding.py` sums out any discrete unknowns, and builds the `Objective` to minimise: a `Joint`
   or, with integrated effects, a `Marginal`.
3. `multistart.py` minimises it with `optimize.search`, which also diagnoses the point it reaches.
4. `standard_errors.py` forms the covariance in the unconstrained coordinates.
5. `reporting.py` turns that into estimates, errors and problems on the scale of the model.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import jax
import numpy as np

from probjax.distributions.supports import Real
from probjax.fit.discrete import require_their_priors, with_summed_unknowns
from probjax.fit.fisher import require_expectations
from probjax.fit.gaps import find_hidden_modes
from probjax.fit.multistart import SearchOptions, find_optimum
from probjax.fit.objective import Objective
from probjax.fit.rebuilding import Reduced, build_objective, reduce_target, revisit
from probjax.fit.record import Info
from probjax.fit.reml import require_no_collinear_process
from probjax.fit.reporting import by_name, constant_bounds, report
from probjax.fit.result import Fit
from probjax.fit.settings import Settings, choose_settings, require_consistent, restricted
from probjax.fit.standard_errors import Errors, find_errors
from probjax.fit.units import count_in, count_observations, find_units
from probjax.modeling.censoring import find_missed_limits
from probjax.modeling.checks import find_jumps
from probjax.modeling.identity import Origin, info_of
from probjax.modeling.local_rows import LocalRows
from probjax.modeling.model import Model
from probjax.modeling.prior_conflicts import find_prior_conflicts
from probjax.modeling.process_checks import find_poor_bases
from probjax.modeling.starts import starting_region
from probjax.modeling.structure import Structure
from probjax.optimize.findings import Solution
from probjax.optimize.function import Observer
from probjax.optimize.progress import watching
from probjax.runtime.arrays import UserArray
from probjax.runtime.cluster import exchange, require_same_call
from probjax.runtime.devices import current_place
from probjax.runtime.errors import require_count
from probjax.runtime.placement import placed, settle_place
from probjax.runtime.problems import warn_of
from probjax.transforms.pooling import Pooled, naming_faulty_rows, of_all_processes, pool_rows
from probjax.transforms.summing.recovery import Recovery
from probjax.transforms.summing.summed import continuous_priors
from probjax.transforms.summing.undefined import naming_undefined_values

if TYPE_CHECKING:
    from optax import GradientTransformation


def fit_mle(
    model: Model,
    *,
    integrate: str | Sequence[str] = (),
    reml: bool = False,
    quadrature: int | None = None,
    start: Mapping[str, UserArray] | None = None,
    starts: int = 1,
    optimizer: "GradientTransformation | None" = None,
    batch_size: int | None = None,
    information: str = "observed",
    cluster: UserArray = None,
    seed: int = 0,
    device: str | jax.Device | Sequence[str | jax.Device] | None = None,
    progress: bool | None = None,
    local_rows: LocalRows = False,
) -> Fit:
    """Fit a model by maximum likelihood.

    The priors are ignored, except those of parameters that are integrated or summed out. Discrete
    unknowns are always summed out, exactly. The fit checks its own optimum: where a standard error
    would mislead, it is NaN, and the result's `problems` say why.

    Args:
        model: A model with its data.
        integrate: The name or names of parameters to integrate out by Laplace's approximation, such
            as group effects. A formula's group effects and processes are integrated out without
            being named, and so are imputed values.
        reml: Whether to use restricted maximum likelihood, which also integrates the coefficients
            out, under flat priors. The result's `model` then has those priors. Only for a model
            from `pj.formula`.
        quadrature: The number of nodes, from 1 to 100, for adaptive Gauss-Hermite quadrature, which
            is more accurate than Laplace's approximation. It needs independent groups with one
            integrated effect each. None means Laplace's approximation alone.
        start: Starting values for some or all parameters, by name, on the scale of the model. The
            first steps are kept small in proportion to them.
        starts: The number of searches. Any after the first begin at random points, and the best
            result is kept.
        optimizer: An optax optimiser that takes the first steps, at most 2,000 of them unless
            there is a `batch_size`. Newton's method always takes the last. Not with `integrate`.
        batch_size: If given, the first steps use mini-batches of this many rows, with Adam unless
            there is an `optimizer`. Not with `integrate`.
        information: The source of the standard errors. `"observed"` is the inverse Hessian,
            `"expected"` the inverse of Fisher's information, and `"sandwich"` the robust HC0
            estimate. If anything is integrated out, it must be `"observed"`.
        cluster: The clusters of a sandwich: the name of one of the model's arguments or of a
            formula's columns, or a label for each row. By default each row is its own cluster.
        seed: The seed of the starting points and of the mini-batches.
        device: `"cpu"`, `"gpu"`, a JAX device, or several (a list, or `"all"`) that share the rows
            among them. By default the CPU, or a GPU if there is one and the model is large.
        progress: Whether to show a progress bar. By default it appears after two seconds.
        local_rows: True if each of several processes has loaded only its own rows, or the names of
            the observed terms for which that is so. It needs `device="all"`.

    Returns:
        A `Fit`, with the estimates, their standard errors and the log likelihood.

    Raises:
        DataError: If the data have missing or impossible values, or the clusters do not match them.
        ModelError: If a name is unknown, the density is not finite at any start, or the model does
            not allow the integral or the kind of standard error that is asked for.
        ValueError: If an argument is out of range, or two arguments cannot be combined.

    Warns:
        InferenceWarning: If the fit has `problems`, such as an estimate on a boundary.

    Examples:
        >>> table = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.4, 3.8, 5.3, 5.7, 7.4, 7.9]}
        >>> model = pj.formula("y ~ x", table)
        >>> fit = pj.fit_mle(model)
        >>> print(fit.summary(names="coef")[["estimate", "se"]].round(3))
                         estimate     se
        coef[Intercept]     0.139  0.204
        coef[x]             0.986  0.040
    """
    return _fit(priors=False, **locals())


def fit_map(
    model: Model,
    *,
    integrate: str | Sequence[str] = (),
    quadrature: int | None = None,
    start: Mapping[str, UserArray] | None = None,
    starts: int = 1,
    optimizer: "GradientTransformation | None" = None,
    batch_size: int | None = None,
    information: str = "observed",
    cluster: UserArray = None,
    seed: int = 0,
    device: str | jax.Device | Sequence[str | jax.Device] | None = None,
    progress: bool | None = None,
    local_rows: LocalRows = False,
) -> Fit:
    """Find a model's posterior mode, the maximum a posteriori (MAP) estimate.

    This is `fit_mle` with the priors kept, so a prior acts as a penalty. The mode is that of the
    parameters as they are written in the model: no Jacobian is added for a constrained one. The
    standard errors come from the curvature of the log posterior density.

    Args:
        model: A model with its data.
        integrate: The name or names of parameters to integrate out by Laplace's approximation, such
            as group effects. A formula's group effects and processes are integrated out without
            being named, and so are imputed values.
        quadrature: The number of nodes, from 1 to 100, for adaptive Gauss-Hermite quadrature, which
            is more accurate than Laplace's approximation. It needs independent groups with one
            integrated effect each. None means Laplace's approximation alone.
        start: Starting values for some or all parameters, by name, on the scale of the model. The
            first steps are kept small in proportion to them.
        starts: The number of searches. Any after the first begin at random points, and the best
            result is kept.
        optimizer: An optax optimiser that takes the first steps, at most 2,000 of them unless
            there is a `batch_size`. Newton's method always takes the last. Not with `integrate`.
        batch_size: If given, the first steps use mini-batches of this many rows, with Adam unless
            there is an `optimizer`. Not with `integrate`.
        information: The source of the standard errors. `"observed"` is the inverse Hessian,
            `"expected"` the inverse of Fisher's information, and `"sandwich"` the robust HC0
            estimate. If anything is integrated out, it must be `"observed"`.
        cluster: The clusters of a sandwich: the name of one of the model's arguments or of a
            formula's columns, or a label for each row. By default each row is its own cluster.
        seed: The seed of the starting points and of the mini-batches.
        device: `"cpu"`, `"gpu"`, a JAX device, or several (a list, or `"all"`) that share the rows
            among them. By default the CPU, or a GPU if there is one and the model is large.
        progress: Whether to show a progress bar. By default it appears after two seconds.
        local_rows: True if each of several processes has loaded only its own rows, or the names of
            the observed terms for which that is so. It needs `device="all"`.

    Returns:
        A `Fit`. Its `log_likelihood` is that at the mode, and does not include the log prior.

    Raises:
        DataError: If the data have missing or impossible values, or the clusters do not match them.
        ModelError: If a name is unknown, the density is not finite at any start, or the model does
            not allow the integral or the kind of standard error that is asked for.
        ValueError: If an argument is out of range, or two arguments cannot be combined.

    Warns:
        InferenceWarning: If the fit has `problems`, such as an estimate on a boundary.

    Examples:
        The mode of a Beta(2 + 3, 2 + 1) posterior is 2/3.

        >>> @pj.model
        ... def coin(m, heads):
        ...     p = m.param("p", pj.Beta(2, 2))
        ...     m.observe("heads", pj.Bernoulli(p), heads)
        >>> print(pj.fit_map(coin([1, 1, 0, 1])).params["p"].round(4))
        0.6667
    """
    return _fit(priors=True, reml=False, **locals())


@placed
def _fit(
    model: Model,
    *,
    priors: bool,
    integrate: str | Sequence[str],
    reml: bool,
    quadrature: int | None,
    start: Mapping[str, UserArray] | None,
    starts: int,
    optimizer: "GradientTransformation | None",
    batch_size: int | None,
    information: str,
    cluster: UserArray,
    seed: int,
    device: object,  # For `placed`.
    progress: bool | None,
    local_rows: LocalRows,
) -> Fit:
    choices = (priors, integrate, optimizer is None, batch_size, information, local_rows)
    require_same_call(current_place(), {"seed": seed, "start": (start, starts), "options": choices})
    if local_rows and (integrate or batch_size is not None or information == "sandwich"):
        raise ValueError('local_rows= cannot go with integrate=, batch_size= or a "sandwich".')

    # This traces and checks the model. Only with `local_rows` are there other rows to pool.
    pooled = pool_rows(restricted(model) if reml else model, local_rows, current_place())
    structure = pooled.structure
    options = SearchOptions(
        require_count(starts, "starts"), optimizer, batch_size, require_count(seed, "seed", 0)
    )
    settings = choose_settings(structure, priors, integrate, reml, quadrature, information)
    settle_place(lambda: pooled.target.program.work, several=not settings["integrate"])

    reduced = reduce_target(pooled.target, structure, settings)
    require_their_priors(reduced.written, reduced.sums)
    has_optimizer = optimizer is not None or batch_size is not None
    require_consistent(
        reduced.target, settings, has_clusters=cluster is not None, has_optimizer=has_optimizer
    )
    require_no_collinear_process(structure, settings)
    units = None
    if information == "sandwich":
        units = find_units(pooled.model, reduced.written, reduced.sums, cluster, "A sandwich error")
    if information == "expected":
        require_expectations(reduced.target, structure)

    label = "log density" if priors else "log likelihood"
    with watching("fit", progress, label, -1) as observer, np.errstate(all="ignore"):
        objective, solution = _minimize(pooled, reduced, settings, start, options, observer)
        errors = find_errors(objective, solution, information, units)
        if units is not None:
            errors = errors._replace(info=errors.info | Info(clustered=cluster is not None))
        fit = _assemble(pooled.model, structure, objective, errors, settings)
        if reduced.sums.summed:
            fit = _with_discrete_unknowns(fit, reduced)
    if local_rows:
        fit = _of_all_rows(fit, pooled)
    warn_of(fit.problems)
    return fit


def _minimize(
    pooled: Pooled,
    reduced: Reduced,
    settings: Settings,
    start: Mapping[str, UserArray] | None,
    options: SearchOptions,
    observer: Observer,
) -> tuple[Objective, Solution]:
    """Build the objective, and search for its minimum."""
    structure, written, target = pooled.structure, reduced.written, reduced.target
    # Starts are named for the model's own parameters, of which each reduction keeps fewer.
    model_region = starting_region(structure.target, start)
    written_region = model_region.within(structure.target.layout, written.layout)
    region = written_region.within(written.layout, target.layout)
    objective = build_objective(target, settings, region.centre)
    objective.observer = observer
    searched = replace(structure, target=written)
    with (  # If no start has a finite density, these add the cause to the error.
        naming_undefined_values(written, written_region),
        naming_faulty_rows(pooled, model_region, current_place()),
    ):
        return find_optimum(searched, objective, region, options, reduced.sums)


def _assemble(
    model: Model, structure: Structure, objective: Objective, errors: Errors, settings: Settings
) -> Fit:
    """The `Fit`, with the problems of the model, of the optimum and of the errors."""
    target = objective.target
    quantities = target.layout.quantities
    priors = target.program.outputs.priors
    solution = errors.solution
    x = solution.point.x
    bounds = constant_bounds(target, structure.model)
    found = report(objective, solution, bounds, settings["priors"], errors.unknown)
    jumps = find_jumps(structure.target)
    # A jump is the cause of whatever else is found in the same parameters.
    findings = [p for p in found.problems if all(p.names != jump.names for jump in jumps)]
    params = by_name(quantities, found.estimates)
    of_model = (*find_missed_limits(structure), *find_poor_bases(structure, params), *jumps)
    modes = find_hidden_modes(structure, settings["integrate"])
    se = by_name(quantities, found.se)
    with_priors = target.layout.names if settings["priors"] else settings["integrate"]
    conflicts = find_prior_conflicts(structure, with_priors, lambda name: (params[name], se[name]))
    return Fit(
        params=params,
        se=se,
        log_likelihood=float(objective.log_likelihood(x)),
        converged=solution.converged and not jumps,
        problems=(*of_model, *conflicts, *findings, *modes, *errors.problems),
        free=objective.layout.names,
        parameter_count=len(x),
        observation_count=count_observations(structure.target),
        settings=settings,
        model=model,
        info=cast(Info, errors.info | info_of(structure)),
        _quantities=quantities,
        _real=tuple(name for name, prior in priors.items() if isinstance(prior.support, Real)),
        _bounds=bounds,
        _covariance=found.covariance,
        _position=np.array(objective.complete(x)),
        _root=solution.root,
        _lack=errors.lack,
        _origin=Origin.of(model, structure, params),
    )


def _with_discrete_unknowns(fit: Fit, reduced: Reduced) -> Fit:
    """The fit, with the unknowns that were summed out, and with no priors in its likelihood."""
    written, sums = reduced.written, reduced.sums
    if fit.settings["priors"] and any(continuous_priors(written, sums, n) for n in sums.summed):
        fit = replace(fit, log_likelihood=_log_likelihood_alone(fit))
    return with_summed_unknowns(fit, Recovery(written, sums))


def _of_all_rows(fit: Fit, pooled: Pooled) -> Fit:
    """The fit, with whatever it has read from this process's rows read from those of all."""
    place = current_place()
    target = pooled.structure.target
    local = pooled.info["local_rows"]
    common = count_in(target, (name for name in target.layout.likelihoods if name not in local))
    count = common + sum(exchange(place, count_in(target, local)))
    return of_all_processes(replace(fit, observation_count=count), pooled, place)


@placed
def _log_likelihood_alone(fit: Fit) -> float:
    """The log likelihood of a fit whose sums include priors, from the sums without those."""
    settings = fit.settings | {"priors": False}
    with revisit(replace(fit, settings=settings), "A likelihood") as (objective, x):
        return float(objective.log_likelihood(x))
