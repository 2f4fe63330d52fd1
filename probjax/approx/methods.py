"""Try the methods in turn, until one is judged good."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from probjax.approx import choice
from probjax.approx.importance import Weighted, importance_sample
from probjax.approx.judgement import LEAST_ESS, Verdict, judge
from probjax.approx.laplace import MOST_DENSE, laplace_normals
from probjax.approx.mapping import Mapped
from probjax.approx.naming import namer
from probjax.approx.normals import Candidate
from probjax.approx.pathfinder import pathfinder_normals
from probjax.approx.paths import NoStart, Path, climb
from probjax.approx.space import Joint, Space, Unsuited
from probjax.modeling.starts import Region
from probjax.modeling.structure import Structure
from probjax.modeling.target import Target
from probjax.results.psis import HIGHEST_K
from probjax.runtime.errors import DataError, ModelError, list_some
from probjax.runtime.problems import Problem
from probjax.transforms.choice import with_fewer_rows

if TYPE_CHECKING:
    from optax import GradientTransformation

    from probjax.approx.rows import Rows
    from probjax.fit.batches import RowBatches

METHODS = ("laplace", "pathfinder", "advi")

_MUCH_WORK = 2e7  # Of a gradient. From here on, "auto" takes the rows in batches if it can.
_USUAL_BATCH = 1024
_MOST_FOR_A_FALLBACK = 100  # Coordinates. With more, a poor normal is seldom mended by another.
_MORE_MASS = 0.3  # In the logarithm of two attempts' estimates of the whole mass.
_FURTHER = 3.0  # An attempt whose draws reach so many times as far has gone into a tail.


class Attempt(NamedTuple):
    """What one method made of a space."""

    method: str
    space: Space
    found: Weighted
    verdict: Verdict
    info: Mapping[str, object] = MappingProxyType({})

    @property
    def is_poor(self) -> bool:
        """Whether another method might do better."""
        return any(problem.kind == "poor_approximation" for problem in self.verdict.problems)


class Outcome(NamedTuple):
    """The best attempt, all that were made, and in words why each was made or passed over."""

    best: Attempt
    attempts: Sequence[Attempt]
    reasons: Sequence[str]


@dataclass(frozen=True)
class Job:
    """One call of `pj.approximate`. Whatever the methods share is worked out on first use."""

    structure: Structure
    target: Target
    region: Region
    draws: int
    batch_size: int | None
    optimizer: "GradientTransformation | None"
    seed: int
    _paths: dict[Space, list[Path]] = field(default_factory=dict)
    _peaks: dict[Space, list[Candidate]] = field(default_factory=dict)
    _namers: dict[Target, Mapped] = field(default_factory=dict)

    @functools.cached_property
    def effects(self) -> tuple[str, ...]:
        return choice.effects_of(self.target)

    @functools.cached_property
    def shortened(self) -> tuple[Target, dict[str, dict[str, int]]]:
        """See `with_fewer_rows`."""
        return with_fewer_rows(self.target)

    @functools.cached_property
    def exact_space(self) -> Space:
        """The posterior itself, with the effects integrated out if that is exact."""
        return self.collapsed or Joint(self.shortened[0], self.region)

    @functools.cached_property
    def collapsed(self) -> Space | None:
        return choice.collapsed_space(self.target, self.shortened[0], self.effects, self.region)

    @functools.cached_property
    def rows(self) -> "Rows":
        from probjax.approx.rows import in_chunks

        return in_chunks(self.structure, self.target, self.region)

    def paths(self, space: Space) -> list[Path]:
        if space not in self._paths:
            self.namer(space.whole)  # It compiles meanwhile.
            self._paths[space] = climb(space, self.rng("paths"))
        return self._paths[space]

    def peaks(self, space: Space) -> list[Candidate]:
        if space not in self._peaks:
            self._peaks[space] = laplace_normals(space, self.paths(space))
        return self._peaks[space]

    def has_sound_peaks(self, space: Space) -> bool:
        """Whether Hessians are cheap, and no hierarchy is left whose joint peak would mislead."""
        is_flat = not choice.latent_arrays(self.target, space.effects)
        return is_flat and space.size <= _MOST_FOR_A_FALLBACK

    def modes(self, space: Space, candidates: Sequence[Candidate]) -> Sequence[Candidate]:
        """What to look for separate modes among. An ELBO can be far below a wide mode's mass."""
        return self.peaks(space) if self.has_sound_peaks(space) else candidates

    def namer(self, whole: Target) -> Mapped:
        if whole not in self._namers:
            self._namers[whole] = namer(whole, self.target.layout.quantities)
        return self._namers[whole]

    def rng(self, purpose: str) -> np.random.Generator:
        """A stream that does not depend on what else has been tried."""
        return np.random.default_rng([self.seed, *purpose.encode()])


def run(job: Job, method: str) -> Outcome:
    """Raises `Unsuited` if the method that was asked for cannot serve."""
    attempts: list[Attempt] = []
    reasons: list[str] = []
    plan = _automatic(job, attempts) if method == "auto" else iter([_asked_for(job, method)])
    for reason, attempt_with in plan:
        try:
            attempts.append(attempt_with(job))
        except Unsuited as cause:
            if method != "auto":
                raise
            reasons.append(f"Laplace's method was passed over, because {cause}.")
            continue
        reasons.append(reason)
        if not attempts[-1].is_poor:
            return Outcome(_with_earlier_problems(attempts[-1], attempts[:-1]), attempts, reasons)
    if len(attempts) > 1:
        reasons.append("All were poor, so the one with the most effective draws was kept.")
    return Outcome(max(attempts, key=lambda attempt: attempt.found.ess), attempts, reasons)


def _with_earlier_problems(good: Attempt, earlier: Sequence[Attempt]) -> Attempt:
    """An attempt may pass only because it never went where an earlier one found mass or a tail."""

    def log_mass(found: Weighted) -> float:
        return float(np.logaddexp.reduce(found.log_ratios) - np.log(len(found.log_ratios)))

    for poor in (attempt for attempt in earlier if attempt.space is good.space):
        has_more_mass = log_mass(poor.found) > log_mass(good.found) + _MORE_MASS
        had_a_tail = poor.verdict.pareto_k <= HIGHEST_K and poor.found.ess >= LEAST_ESS
        spreads = [np.ptp(attempt.found.points, axis=0) for attempt in (good, poor)]
        if has_more_mass or (had_a_tail and np.all(spreads[0] < _FURTHER * spreads[1])):
            problems = (*good.verdict.problems, *poor.verdict.problems)
            return good._replace(verdict=good.verdict._replace(problems=problems))
    return good


_Step = tuple[str, Callable[[Job], Attempt]]


def _asked_for(job: Job, method: str) -> _Step:
    known = {"laplace": _laplace, "pathfinder": _pathfinder, "advi": _advi}
    return f"The method {method!r} was asked for.", known[method]


def _automatic(job: Job, attempts: Sequence[Attempt]) -> Iterator[_Step]:
    """A step is taken only if those before it were unsuited, or are among the poor `attempts`."""
    if job.batch_size is not None or job.optimizer is not None:
        yield "Only ADVI takes batch_size or optimizer.", _advi
        return
    if _is_better_in_batches(job):
        yield "The rows are many, so ADVI took them in batches.", _advi_in_batches
        return
    if job.collapsed is None and (latent := choice.latent_arrays(job.target, job.effects)):
        reason = f"Pathfinder came first, as {list_some(latent)} cannot be integrated out."
        yield reason, _pathfinder
    else:
        reason = f"Laplace's method came first, to integrate out {list_some(job.effects)}."
        yield reason if job.effects else "Laplace's method came first, as the cheapest.", _laplace
        is_nested = attempts and attempts[0].space.effects and job.collapsed is None
        if is_nested and job.target.layout.size > _MOST_FOR_A_FALLBACK:
            return
        yield "Pathfinder was tried next.", _pathfinder
    if job.exact_space.size <= _MOST_FOR_A_FALLBACK:
        yield "ADVI was tried next.", _advi


def _is_better_in_batches(job: Job) -> bool:
    if job.target.program.work < _MUCH_WORK or job.effects:
        return False
    try:
        return bool(job.rows)
    except (ModelError, DataError):  # The rows are tied together.
        return False


def _laplace(job: Job) -> Attempt:
    has_others = job.target.layout.without(job.effects).size > 0
    if job.effects and has_others and job.collapsed is None:
        space = choice.nested_space(job.shortened[0], job.effects, job.region)
        try:
            job.paths(space)
        except NoStart:
            raise Unsuited(f"no peak was found for {list_some(job.effects)}") from None
    else:
        space = job.exact_space
        if space.size > MOST_DENSE:
            raise Unsuited(
                f"its Hessian would have {space.size:,} rows, and the limit is {MOST_DENSE:,}"
            )
    return _weighed(job, "laplace", space, job.peaks(space), job.peaks(space))


def _pathfinder(job: Job) -> Attempt:
    space = job.exact_space
    candidates = pathfinder_normals(space, job.paths(space), job.rng("pathfinder"))
    return _weighed(job, "pathfinder", space, candidates, job.modes(space, candidates))


def _advi(job: Job) -> Attempt:
    if job.batch_size is not None:
        return _advi_in_batches(job)
    space = job.exact_space
    candidates = pathfinder_normals(space, job.paths(space), job.rng("pathfinder"))
    return _refined(job, space, space, candidates, None)


def _advi_in_batches(job: Job) -> Attempt:
    from probjax.fit.batches import row_batches

    batches = row_batches(job.structure, job.target, job.batch_size or _USUAL_BATCH)
    rough = job.rows.subsample(job.rng("subsample"))
    if job.has_sound_peaks(rough):
        candidates = job.peaks(rough)
    else:
        candidates = pathfinder_normals(rough, job.paths(rough), job.rng("pathfinder"))
    return _refined(job, job.rows, rough, candidates, batches)


def _refined(
    job: Job,
    space: Space,
    rough: Space,
    candidates: Sequence[Candidate],
    batches: "RowBatches | None",
) -> Attempt:
    """ADVI from the best of some candidates, which were found in the `rough` space."""
    from probjax.approx.advi import advi  # optax is slow to load.

    best = max(candidates, key=lambda candidate: candidate.log_mass)
    fitted = advi(space, best.normal, batches, job.optimizer, job.rng("advi"))
    refined = [best._replace(normal=fitted.normal)]
    found = importance_sample(space, refined, job.draws, job.rng("advi's draws"))
    k, problems = judge(space, rough, job.modes(rough, candidates), found, "advi")
    info: dict[str, object] = {"advi_steps": fitted.steps, "advi_converged": fitted.converged}
    if batches is not None:
        info["batch_size"] = batches.size
    attempt = Attempt("advi", space, found, Verdict(k, problems), info)
    if fitted.converged or not attempt.is_poor:  # The weights have made up for it.
        return attempt
    message = (
        f"ADVI had not settled after {fitted.steps:,} steps. Raise batch_size, if there is one. "
        "An optimizer's steps are in posterior standard deviations, and about 0.05 suits Adam."
    )
    return attempt._replace(verdict=Verdict(k, (Problem("not_converged", (), message), *problems)))


def _weighed(
    job: Job, method: str, space: Space, candidates: Sequence[Candidate], modes: Sequence[Candidate]
) -> Attempt:
    found = importance_sample(space, candidates, job.draws, job.rng(f"{method}'s draws"))
    return Attempt(method, space, found, judge(space, space, modes, found, method))
