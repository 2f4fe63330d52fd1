"""Decide whether draws can be trusted, and if not, say why."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from probjax.mcmc.settings import NUTS, Method, Metropolis
from probjax.modeling.layout import Quantity, scalar_names, scalar_owners
from probjax.runtime.errors import list_some
from probjax.runtime.problems import Problem

MOST_R_HAT = 1.01
LEAST_ESS = 400


class Evidence(NamedTuple):
    """What a run leaves to be judged. `mixing` has a column for each scalar of `quantities`."""

    quantities: Sequence[Quantity]
    parameters: Sequence[str]
    draws: Mapping[str, np.ndarray]
    stats: Mapping[str, np.ndarray]
    mixing: np.ndarray
    least_ess: float
    method: Method
    improper: Sequence[str]


def find_problems(run: Evidence) -> tuple[Problem, ...]:
    """Causes come before their symptoms."""
    return (*_improper(run), *_divergences(run), *_mixing(run), *_tree_depth(run))


def _improper(run: Evidence) -> Iterator[Problem]:
    if run.improper:
        yield Problem(
            "improper",
            tuple(run.improper),
            "The posterior is improper: its density does not fall away as "
            f"{list_some(run.improper)} moves off without limit, so the draws mean nothing. Either "
            "no term uses it, or the data cannot pin it down. Give it a proper prior or drop it.",
        )


def _divergences(run: Evidence) -> Iterator[Problem]:
    divergent = run.stats["divergent"]
    if not divergent.any():
        return
    suspects = _set_apart(run, divergent.ravel())
    where = f" They happen where {list_some(text for _, text in suspects)}." if suspects else ""
    yield Problem(
        "divergences",
        tuple(dict.fromkeys(name for name, _ in suspects)),
        f"{divergent.sum()} of {divergent.size} draws diverged, so part of the posterior may be "
        f"missing.{where} The density is too sharply curved there, or drops to zero. Tighten the "
        "priors, give each parameter the support that it really has, or raise target_accept.",
    )


def _set_apart(run: Evidence, divergent: np.ndarray) -> list[tuple[str, str]]:
    """The scalars whose divergent draws rank furthest from the middle, in standard errors."""
    found, count = [], divergent.sum()
    for quantity in (q for q in run.quantities if q.name in run.parameters):
        columns = run.draws[quantity.name].reshape(len(divergent), -1).T
        for label, column in zip(quantity.scalar_names(), columns, strict=True):
            ranked, values = np.sort(column), column[divergent]
            places = sum(np.searchsorted(ranked, values, side) for side in ("left", "right"))
            score = (np.mean(places) / (2 * len(column)) - 0.5) * np.sqrt(12 * count)
            found.append(
                (abs(score), quantity.name, f"{label} is {'high' if score > 0 else 'low'}")
            )
    found.sort(reverse=True)
    chance = np.sqrt(2 * np.log(max(len(found), 2)))  # The largest score that luck would give.
    return [(name, text) for score, name, text in found[:3] if score > max(chance, found[0][0] / 2)]


def _mixing(run: Evidence) -> Iterator[Problem]:
    bulk, tail, r_hat = run.mixing
    owners = scalar_owners(run.quantities)
    labels = np.array(scalar_names(run.quantities), dtype=object)
    long_enough = run.stats["steps"].shape[1] >= 4
    # An element may be constant by design (a corner of a Cholesky factor), a whole parameter not.
    frozen = [name for name in run.parameters if np.isnan(r_hat[owners == name]).all()]
    stuck = np.isin(owners, frozen) & long_enough
    if (apart := stuck | (r_hat >= MOST_R_HAT)).any():
        worst = np.argsort(-np.where(stuck, np.inf, np.nan_to_num(r_hat)))[: apart.sum()]
        figures = (
            f"{labels[i]} ({'never moved' if stuck[i] else f'R-hat {r_hat[i]:.3f}'})" for i in worst
        )
        cure = (
            "Take more draws."
            if not stuck.any() and r_hat[worst[0]] < 1.1
            else "The posterior may have several modes, or parameters that the data cannot tell "
            "apart. Compare the chains, and constrain the model (an ordering, tighter priors)."
        )
        yield Problem(
            "not_mixed",
            tuple(dict.fromkeys(owners[worst].tolist())),
            f"The chains disagree about {list_some(figures, 4)}; R-hat should be under "
            f"{MOST_R_HAT}. {cure}",
        )
    least = np.fmin(bulk, tail)
    least[np.isnan(bulk) & (~np.isnan(r_hat) | (not long_enough))] = 0
    if (scarce := least < run.least_ess).any():
        worst = np.argsort(least)[: scarce.sum()]
        figures = (f"{labels[i]} ({least[i]:.0f})" for i in worst)
        cure = " Metropolis needs many more than NUTS." * isinstance(run.method, Metropolis)
        yield Problem(
            "few_draws",
            tuple(dict.fromkeys(owners[worst].tolist())),
            f"The effective sample size is under {run.least_ess:g} for {list_some(figures, 4)}, "
            f"too small for reliable intervals or checks. Take more draws.{cure}",
        )


def _tree_depth(run: Evidence) -> Iterator[Problem]:
    share = np.mean(run.stats["cut_short"])
    if isinstance(run.method, NUTS) and share > 0.05 and not run.improper:
        owners = scalar_owners(run.quantities)
        slowest = np.where(np.isin(owners, run.parameters), run.mixing[0], np.nan)
        yield Problem(
            "tree_depth",
            tuple(owners[np.argsort(slowest)[:1]].tolist()),
            f"{share:.0%} of the trajectories were cut short at depth {run.method.max_depth}, "
            "which is slow but not wrong. Look for parameters that the data barely tell apart, "
            "or raise max_depth.",
        )
