"""`pj.evidence`: a model's marginal likelihood, from its posterior draws."""

import math
from dataclasses import dataclass

import numpy as np

from probjax.assess.bridge import Estimate, LogDensity, bridge
from probjax.assess.flat_draws import flat_draws
from probjax.assess.integrand import integrand_of
from probjax.assess.normalisation import (
    find_undefined_regions,
    find_unknown_constants,
    require_a_level,
    require_proper_priors,
)
from probjax.assess.ordering import log_ordered_mass
from probjax.modeling.identity import require_all_rows, structure_of
from probjax.modeling.target import Target
from probjax.results.per_draw import Traced, per_draw
from probjax.results.posterior import Posterior
from probjax.runtime.errors import ModelError, list_some, require_count
from probjax.runtime.placement import placed
from probjax.runtime.problems import Problem, warn_of
from probjax.runtime.results import Saved
from probjax.transforms.summing.summed import exact_plan, sum_out

_LEAST_DRAWS = 16  # A chain. Half of them must still have an autocorrelation to estimate.
# The se is about 1 / √(effective draws in the overlap), so it levels off near 1 however large the
# error is. Above this it rests on a few dozen draws, which may have missed a tail.
_LARGEST_RELIABLE_SE = 0.2
_CHANCE_SDS = 4  # Of an autocorrelation that is really 0.


@dataclass(frozen=True, eq=False, repr=False)
class Evidence(Saved):
    """The marginal likelihood of a model, as `pj.evidence` returns it.

    Attributes:
        log_evidence: The log probability, or density, of the data under the model and its priors.
            The difference between two models' values is their log Bayes factor.
        se: The Monte Carlo standard error of `log_evidence`.
        problems: Any reasons not to trust these figures.
        log_prior_mass: The log of the total mass of the priors as they are written, which has been
            divided out. It is 0 unless `support=` keeps a vector in order.
        collapsed: The names of the Gaussian effects that were integrated out exactly.
        standardized: The names of those that were instead transformed to be close to independent
            standard normals, given the other parameters.

    Examples:
        >>> table = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.4, 3.8, 5.3, 5.7, 7.4, 7.9]}
        >>> model = pj.formula("y ~ x", table)
        >>> found = pj.evidence(pj.sample(model))
        >>> round(found.log_evidence), found.problems
        (-11, ())
    """

    kind = "evidence"

    log_evidence: float
    se: float
    problems: tuple[Problem, ...]
    log_prior_mass: float
    collapsed: tuple[str, ...]
    standardized: tuple[str, ...]

    def _title(self) -> str:
        return f"Evidence by bridge sampling: log {self.log_evidence:.3f}, se {self.se:.2g}"


@placed
def evidence(post: Posterior, *, seed: int = 0) -> Evidence:
    """Estimate a model's log marginal likelihood, by bridge sampling.

    The difference between two models' values is their log Bayes factor, if both observe the same
    data on the same scale. The evidence depends on the priors however many rows there are, so they
    must be proper, and ones that you believe. Parameters that `Model.fix` holds count as known.

    Args:
        post: A posterior, with its model, and with at least 16 draws a chain of every parameter.
        seed: The same seed gives the same estimate.

    Returns:
        An `Evidence`, with `log_evidence`, its standard error `se`, and any `problems`.

    Raises:
        ModelError: If a prior is improper; if a parameter was dropped by `keep=`, never moved, or
            was rounded onto a bound; or if a discrete unknown cannot be summed out.
        TypeError: If `post` is not a `Posterior`.

    Warns:
        InferenceWarning: If a term may not be a normalised density (`unnormalized`), if `se` is
            above 0.2 (`poor_overlap`), or if the posterior did not converge.

    Examples:
        >>> table = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.4, 3.8, 5.3, 5.7, 7.4, 7.9]}
        >>> model = pj.formula("y ~ x", table)
        >>> found = pj.evidence(pj.sample(model))
        >>> round(found.log_evidence), found.se < 0.05
        (-11, True)
    """
    if not isinstance(post, Posterior):
        raise TypeError(
            f"The evidence needs a Posterior from pj.sample, not a {type(post).__name__}."
        )
    require_all_rows(post, "The evidence")
    rng = np.random.default_rng(require_count(seed, "seed", 0))
    structure = structure_of(post)
    require_proper_priors(structure)
    sums = exact_plan(structure.target, "The evidence")
    if len(sums.summed) == len(structure.target.layout.names):
        return _of_a_sum(post, sum_out(structure.target, sums))
    draws = flat_draws(post, sums)
    require_a_level(draws.target, draws.x[0])
    _require_movement(draws.target, draws.x, draws.chains)
    mass = log_ordered_mass(draws.target, draws.x[0], rng)

    integrand = integrand_of(draws, rng)
    standard = integrand.target.layout.belongs_to(integrand.standardised)
    chains = _in_chains(integrand.x, draws.chains, rng)
    found = bridge(_log_density_of(integrand.target), chains, standard, rng)

    problems = (
        *find_unknown_constants(structure),
        *find_undefined_regions(draws.target, draws.x[0], _log_density_of(draws.target)),
        *_find_poor_overlap(found, integrand.target),
        *(() if post.converged else post.problems),
    )
    warn_of(problems)
    return Evidence(
        log_evidence=found.log_constant - mass.log_constant,
        se=math.hypot(found.se, mass.se),
        problems=problems,
        log_prior_mass=float(mass.log_constant),
        collapsed=integrand.collapsed,
        standardized=integrand.standardised,
    )


def _of_a_sum(post: Posterior, summed: Target) -> Evidence:
    """With only discrete unknowns it is exact."""
    problems = find_unknown_constants(structure_of(post))
    warn_of(problems)
    return Evidence(float(_log_density_of(summed)(np.zeros((1, 0)))[0]), 0.0, problems, 0.0, (), ())


def _log_density_of(target: Target) -> LogDensity:
    def log_density(target: Target, draw: Traced) -> Traced:
        return {"value": target.log_density(draw["x"])}

    run = per_draw(log_density, target, target, {"x": np.zeros((1, target.layout.size))})
    return lambda x: run({"x": x})["value"]


def _require_movement(target: Target, x: np.ndarray, chains: int) -> None:
    if (length := len(x) // chains) < _LEAST_DRAWS:
        raise ValueError(f"The evidence needs {_LEAST_DRAWS} draws a chain, but has {length}.")
    early = x.reshape(chains, length, -1)[:, : length // 2]
    if stuck := target.layout.owners(np.flatnonzero(np.ptp(early, axis=(0, 1)) == 0)):
        raise ModelError(
            f"The draws of {list_some(map(repr, stuck))} do not vary, so they say nothing of the "
            "posterior's volume. See the posterior's problems, and sample again."
        )


def _in_chains(x: np.ndarray, chains: int, rng: np.random.Generator) -> np.ndarray:
    """The draws as (chain, draw, coordinate), with any that repeat a coordinate side by side.

    Resampling scatters the copies of a draw. They would pass for independent ones, and would both
    fit the proposal and test it. Together, they show as autocorrelation, as a chain's repeats do.
    """
    if chains > 1:
        return x.reshape(chains, -1, x.shape[1])
    column = np.argmin(np.count_nonzero(np.diff(np.sort(x, axis=0), axis=0), axis=0))
    distinct, codes = np.unique(x[:, column], return_inverse=True)
    runs = 1 + np.count_nonzero(np.diff(codes))
    if runs > len(distinct) and _is_shuffled(codes):
        x = x[np.argsort(rng.permutation(len(distinct))[codes], kind="stable")]
    return x[None]


def _is_shuffled(ranks: np.ndarray) -> bool:
    """Whether a series has no order to lose. A chain may repeat a value by rounding alone."""
    return bool(np.corrcoef(ranks[1:], ranks[:-1])[0, 1] < _CHANCE_SDS / math.sqrt(len(ranks)))


def _find_poor_overlap(found: Estimate, target: Target) -> tuple[Problem, ...]:
    if found.se <= _LARGEST_RELIABLE_SE:
        return ()
    message = (
        f"Few draws lie where the posterior, in {target.layout.size:,} dimensions, overlaps the "
        "normal distribution that is fitted to it. The log evidence may be off by far more than "
        "its se. Sample again with many more draws, or compare models by pj.loo."
    )
    return (Problem("poor_overlap", target.layout.names, message),)
