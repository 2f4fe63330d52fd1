"""Decide whether draws can be trusted, and if not, say why."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from probjax.mcmc.findings import Findings
from probjax.mcmc.improper import improper_problem
from probjax.mcmc.limits import MOST_R_HAT, Limits
from probjax.mcmc.modes.multimodal import multimodal
from probjax.mcmc.modes.review import SeparateMode
from probjax.mcmc.settings import NUTS, Method, Metropolis
from probjax.modeling.layout import Quantity, scalar_names, scalar_owners
from probjax.results.diagnostics import LEAST_DRAWS, Mixing
from probjax.runtime.errors import list_some
from probjax.runtime.problems import Problem

_MILD_R_HAT = 1.1  # Under this, a few times more draws are usually enough.
_MOST_CUT_SHORT = 0.05
_MOST_SPLITS = 0.2  # A draw: twice the most that a normal posterior needs.
_SCALARS_SHOWN = 4
_SUSPECTS_SHOWN = 3
_CLEAR_SHIFT = 0.2  # Of the mean rank of the marked draws, from the middle of a unit range.


class RunSummary(NamedTuple):
    """What the checks read. `mixing` and `limits` have an entry for each scalar of `quantities`."""

    quantities: Sequence[Quantity]
    parameters: Sequence[Quantity]  # All that the chains move, kept or not.
    discrete: Sequence[str]  # Summed out or not.
    draws: Mapping[str, np.ndarray]
    stats: Mapping[str, np.ndarray]
    mixing: Mixing
    limits: Limits
    method: Method
    thin: int
    findings: Findings
    modes: Sequence[SeparateMode] | None  # None if they were not reviewed.

    @property
    def kept_parameters(self) -> list[Quantity]:
        return [parameter for parameter in self.parameters if parameter.name in self.draws]

    @property
    def long_enough(self) -> bool:
        return self.stats["steps"].shape[1] >= LEAST_DRAWS


def find_problems(run: RunSummary) -> tuple[Problem, ...]:
    """Causes come before their symptoms."""
    checks = (_improper, _modes, _divergences, _curvature, _not_mixed, _few_draws, _tree_depth)
    return tuple(problem for check in checks for problem in check(run))


def _improper(run: RunSummary) -> Iterator[Problem]:
    if improper := run.findings.improper:
        yield improper_problem(improper)


def _modes(run: RunSummary) -> Iterator[Problem]:
    if run.findings.improper:
        return
    if run.modes:
        yield multimodal(run.modes, run.parameters)
    elif run.modes is None and run.findings.landmarks:
        text = "Warm-up found separate modes, and the run was stopped before they were weighed."
        yield Problem("multimodal", (), text)
    elif run.findings.rescued and run.findings.abandoned_share is None:
        yield Problem(
            "multimodal",
            (),
            "This run began under an earlier release, which moved chains out of regions of low "
            "density without weighing them, so a mode may be missing. Start it afresh.",
        )


def _divergences(run: RunSummary) -> Iterator[Problem]:
    divergent = run.stats["divergent"]
    if not divergent.any():
        if run.findings.redrawn:
            yield Problem(
                "divergences",
                (),
                "This run began under an earlier release, which threw divergent draws away, so "
                "part of the posterior may be missing. Start it afresh.",
            )
        return
    names, where = _suspects(run, divergent)
    yield Problem(
        "divergences",
        names,
        f"{divergent.sum()} of {divergent.size} draws diverged, so part of the posterior may be "
        f"missing.{where} The density is too sharply curved there, or drops to zero. Tighten the "
        "priors, give each parameter the support that it really has, or raise target_accept.",
    )


def _curvature(run: RunSummary) -> Iterator[Problem]:
    """Splitting averts divergences, but a chain that needs it often is slow to go further in."""
    splits = run.stats["refined"]
    if splits.mean() / run.thin > _MOST_SPLITS and not run.stats["divergent"].any():
        names, where = _suspects(run, splits > 0)
        yield Problem(
            "curvature",
            names,
            f"{np.mean(splits > 0):.0%} of the draws needed split steps.{where} The density "
            "is so sharply curved there that chains often turn back, so the tail beyond may be "
            "missing. Straighten the ridge or funnel by rewriting those parameters, or tighten "
            "their priors; or else take many more draws.",
        )


def _suspects(run: RunSummary, marked: np.ndarray) -> tuple[tuple[str, ...], str]:
    """The parameters that set the `marked` draws apart, and a sentence that says how."""
    suspects = _set_apart(run, marked.ravel())
    where = f" They happen at {list_some(text for _, text in suspects)}." if suspects else ""
    return tuple(dict.fromkeys(name for name, _ in suspects)), where


def _set_apart(run: RunSummary, marked: np.ndarray) -> list[tuple[str, str]]:
    """The scalars whose marked draws rank most unlike the rest, and where those lie."""
    shifts: list[float] = []
    spreads: list[float] = []
    for quantity in run.kept_parameters:
        for column in run.draws[quantity.name].reshape(len(marked), -1).T:
            ranked = np.sort(column)
            places = sum(np.searchsorted(ranked, column, side) for side in ("left", "right"))
            ranks = np.asarray(places) / (2 * len(column)) - 0.5
            shifts.append(ranks[marked].mean())
            spreads.append(2 * (np.abs(ranks[marked]).mean() - np.abs(ranks).mean()))
    # The statistics of Mann and Whitney (1947) and Ansari and Bradley (1960), in standard errors.
    others = np.count_nonzero(~marked)
    error = np.sqrt((1 + others) / (12 * marked.sum() * len(marked)))
    scores = np.abs([shifts, spreads]).max(axis=0, initial=0) / error
    chance = np.sqrt(2 * np.log(2 * len(scores) + 2))  # The largest score that luck would give.
    leading = np.argsort(-scores)[:_SUSPECTS_SHOWN]
    labels, owners = scalar_names(run.kept_parameters), scalar_owners(run.kept_parameters)
    return [
        (str(owners[i]), f"{_side(shifts[i])} values of {labels[i]}")
        for i in leading
        if scores[i] > max(chance, scores.max() / 2)
    ]


def _side(shift: float) -> str:
    """A draw may be far from where its trajectory diverged, so only a clear shift shows a side."""
    if abs(shift) < _CLEAR_SHIFT:
        return "some"
    return "high" if shift > 0 else "low"


def _not_mixed(run: RunSummary) -> Iterator[Problem]:
    r_hat, owners = run.mixing.r_hat, scalar_owners(run.quantities)
    # An element may be constant by design (a corner of a Cholesky factor), a whole parameter not.
    frozen = [q.name for q in run.kept_parameters if np.isnan(r_hat[owners == q.name]).all()]
    frozen = [name for name in frozen if name not in run.discrete]  # Its value may be certain.
    stuck = np.isin(owners, frozen) & run.long_enough
    apart = np.flatnonzero(stuck | (r_hat >= run.limits.r_hat))
    if not len(apart):
        return
    worst = apart[np.argsort(-np.where(stuck, np.inf, r_hat)[apart])]
    labels = scalar_names(run.quantities)
    figures = (
        f"{labels[i]} ({'never moved' if stuck[i] else f'R-hat {r_hat[i]:.3f}'})" for i in worst
    )
    limit = round(float(run.limits.r_hat[worst[0]]), 3)
    allowance = " among so many" * (limit > MOST_R_HAT)
    yield Problem(
        "not_mixed",
        tuple(dict.fromkeys(owners[worst].tolist())),
        f"The chains disagree about {list_some(figures, _SCALARS_SHOWN)}; R-hat{allowance} should "
        f"be under {limit:g}. {_why_apart(run, mild=r_hat[worst[0]] < _MILD_R_HAT)}",
    )


def _why_apart(run: RunSummary, mild: bool) -> str:
    if run.modes:
        return "They are in separate modes."
    if mild:
        return "They mix slowly. Take more draws."
    if swept := [q.name for q in run.parameters if q.name in run.discrete]:
        return (
            f"Gibbs steps change {list_some(swept)} one entry at a time, with the other parameters "
            "held, and such changes are seldom accepted. Narrow the priors of the parameters that "
            "it switches on and off, or take many more draws."
        )
    searched = " No separate modes were found between them." * (run.modes is not None)
    return (
        f"They mix very slowly, or are stuck.{searched} Look for parameters that the data cannot "
        "tell apart, and tighten their priors or rewrite them; or else take many more draws."
    )


def _few_draws(run: RunSummary) -> Iterator[Problem]:
    bulk, tail, r_hat = run.mixing
    least = np.fmin(bulk, tail)
    least[np.isnan(bulk) & (~np.isnan(r_hat) | (not run.long_enough))] = 0
    scarce = np.flatnonzero(least < run.limits.ess)
    if not len(scarce):
        return
    worst = scarce[np.argsort(least[scarce])]
    labels = scalar_names(run.quantities)
    figures = list_some((f"{labels[i]} ({least[i]:.0f})" for i in worst), _SCALARS_SHOWN)
    walking = isinstance(run.method, Metropolis)
    cure = " Take more draws." + " Metropolis needs many more than NUTS." * walking
    yield Problem(
        "few_draws",
        tuple(dict.fromkeys(scalar_owners(run.quantities)[worst].tolist())),
        f"The effective sample size is under {run.limits.ess[worst].max():.0f} for {figures}, "
        f"too small for reliable intervals or checks.{'' if run.modes else cure}",
    )


def _tree_depth(run: RunSummary) -> Iterator[Problem]:
    share = np.mean(run.stats["cut_short"])
    if isinstance(run.method, NUTS) and share > _MOST_CUT_SHORT and not run.findings.improper:
        owners = scalar_owners(run.quantities)
        names = [parameter.name for parameter in run.parameters]
        slowest = np.where(np.isin(owners, names), run.mixing.ess_bulk, np.nan)
        yield Problem(
            "tree_depth",
            tuple(owners[np.argsort(slowest)[:1]].tolist()),
            f"{share:.0%} of the trajectories were cut short at depth {run.method.max_depth}, "
            "which is slow but not wrong. Look for parameters that the data barely tell apart, "
            "or raise max_depth.",
        )
