"""Simulation-based calibration (Talts, Betancourt, Simpson, Vehtari and Gelman 2018)."""

import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from probjax.mcmc.sample import sample
from probjax.modeling.analysis import analyse
from probjax.modeling.layout import scalar_names
from probjax.modeling.model import Model
from probjax.modeling.sites import Role
from probjax.modeling.statements import Recorder
from probjax.runtime.errors import ModelError, list_some, require_count, require_level
from probjax.runtime.placement import placed
from probjax.runtime.problems import InferenceWarning, Problem, warn_of
from probjax.runtime.progress import progress_bar
from probjax.runtime.results import Saved

_RANKED_DRAWS = 99  # Thinned to these, draws are close to independent.
_LEAST_RUNS = 10
_MOST_UNTRUSTED = 0.5  # As a share of the runs, however few they are.


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Saved):
    """The `ranks` (simulation, scalar) of true values among `draws` posterior draws.

    If all is well they are uniform. `untrusted` counts the runs that did not converge, and
    `converged` says of each whether it did (None in older files). All of them are ranked.
    """

    kind = "calibration"

    names: tuple[str, ...]
    ranks: np.ndarray
    draws: int
    p_values: np.ndarray
    untrusted: int
    problems: tuple[Problem, ...]
    converged: np.ndarray | None = None

    @property
    def passed(self) -> bool:
        """Whether the ranks of every scalar could be uniform, and enough runs converged to tell."""
        # An older file has no problem to show for runs that did not converge.
        return not self.problems and self.untrusted <= _MOST_UNTRUSTED * len(self.ranks)

    def summary(self) -> pd.DataFrame:
        """Each scalar's mean rank and 90% coverage (want 0.5 and 0.9), and its test's p-value."""
        share = (self.ranks + 0.5) / (self.draws + 1)
        covered = np.abs(share - 0.5) < 0.45
        table = {"mean_rank": share.mean(0), "coverage": covered.mean(0), "p": self.p_values}
        return pd.DataFrame(table, list(self.names))

    def _title(self) -> str:
        return (
            f"Calibration {'passed' if self.passed else 'failed'} in {len(self.ranks)} "
            f"simulations, {self.untrusted} of which did not converge"
        )


@placed
def calibrate(
    model: Model,
    simulations: int = 100,
    *,
    generator: Model | None = None,
    level: float = 0.99,
    seed: int = 0,
    device: object = None,
    progress: bool | None = None,
    **options: Any,
) -> Calibration:
    """Draw parameters and data from the prior, sample, and see where the true values fall.

    Args:
        model: With proper priors. Its observed values are replaced, and may be None.
        simulations: How many data sets to draw and sample.
        generator: Another model to draw them from. It has the same observed terms, and its
            parameters are matched by name.
        level: The chance that a right model passes, if its runs converge.
        seed: The same seed gives the same result.
        device: As for `pj.sample`.
        progress: Whether to show a bar. By default, one appears if the job is long.
        options: For `pj.sample`.

    Returns:
        The ranks, and whether they passed. They cannot if too few runs converged.
    """
    simulations, level = (
        require_count(simulations, "simulations", _LEAST_RUNS),
        require_level(level),
    )
    if options.get("local_rows"):
        raise ValueError("Calibration simulates all the rows itself. Leave local_rows out.")
    options |= {"device": device, "progress": False}
    structure = analyse(model)
    terms = structure.slots.observations
    rng = np.random.default_rng(seed)
    for site in structure.having(Role.LIKELIHOOD):
        raise ModelError(f"No data can be simulated for m.add({site.name!r}, ...). Use m.observe.")
    for name in (name for name, term in terms.items() if term.weights is not None):
        raise ModelError(f"{name!r} has weights. To calibrate, give each observation its own row.")
    truth = (generator or model).simulate(simulations, seed=seed)
    shared = [u for u in structure.target.layout.parameters if u.name in truth]
    if not shared or terms.keys() - truth.keys():
        raise ModelError("The generator must share the model's observed terms, and a parameter.")
    for unknown in (u for u in shared if truth[u.name].shape[1:] != u.shape):
        raise ModelError(f"{unknown.name!r} has another shape in the generator.")

    ranks, converged, count = [], np.ones(simulations, bool), 0
    causes: Counter[str] = Counter()
    with progress_bar(simulations, "calibrating", progress) as bar, warnings.catch_warnings():
        warnings.simplefilter("ignore", InferenceWarning)
        for i in range(simulations):
            responses = {name: truth[name][i] for name in terms}
            for name in structure.imputed.values():
                responses[name] = np.where(structure.gaps(name), np.nan, responses[name])
            simulated = _with_responses(model, responses)
            post = sample(simulated, seed=int(rng.integers(2**31)), **options)
            if any(problem.kind == "interrupted" for problem in post.problems):
                raise KeyboardInterrupt
            draws, total = post._pooled(), post.stats["steps"].size
            count = min(total, _RANKED_DRAWS)
            thinned: np.ndarray = np.arange(count) * total // count
            below = [np.sum(draws[u.name][thinned] < truth[u.name][i], 0) for u in shared]
            # Ties, as in the constant entries of a Cholesky factor, are broken at random.
            ties = [np.sum(draws[u.name][thinned] == truth[u.name][i], 0) for u in shared]
            ranks.append(rng.integers(_flat(below), _flat(below) + _flat(ties), endpoint=True))
            converged[i] = post.converged
            causes.update(problem.kind for problem in post.problems if not post.converged)
            bar.update()

    names = scalar_names(shared)
    shares = (ranks + rng.random(np.shape(ranks))) / (count + 1)
    p_values, threshold = _test_uniform(shares), (1 - level) / len(names)
    untrusted = int(np.sum(~converged))
    problems = []
    if failed := [names[j] for j in np.flatnonzero(p_values < threshold)]:
        message = (
            f"The true values of {list_some(failed)} do not fall evenly among their posterior "
            "draws. The model's density disagrees with how the data were drawn, or the sampler "
            f"fails on it ({untrusted} runs did not converge). See pj.plot.calibration."
        )
        owners = tuple(dict.fromkeys(name.split("[")[0] for name in failed))
        problems.append(Problem("miscalibrated", owners, message))
    if untrusted and _rests_on_untrusted(shares, converged, threshold, bool(failed)):
        message = (
            f"{untrusted} of the {simulations} runs did not converge, which could change the "
            f"verdict. Their problems were {list_some(kind for kind, _ in causes.most_common())}. "
            "Give pj.calibrate more draws= or chains=, or sample one simulated data set to see why."
        )
        problems.append(Problem("untrusted_runs", (), message))
    warn_of(problems)
    figures = (np.array(ranks), count, p_values, untrusted)
    return Calibration(tuple(names), *figures, tuple(problems), converged)


def _rests_on_untrusted(
    shares: np.ndarray, converged: np.ndarray, threshold: float, has_failed: bool
) -> bool:
    """Whether the unconverged runs are enough to decide the test, or the rest disagree with it."""
    from scipy import stats

    # A share s of the runs can move Kolmogorov's distance by s: compare that with the critical one.
    critical = stats.kstwo.isf(threshold / 2, len(shares))
    if np.mean(~converged) > min(critical, _MOST_UNTRUSTED):
        return True
    return bool(np.any(_test_uniform(shares[converged]) < threshold)) != has_failed


def _flat(arrays: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.ravel(array) for array in arrays])


def _test_uniform(shares: np.ndarray) -> np.ndarray:
    """Kolmogorov's test sees a bias; on the distance from the middle, it sees a wrong width."""
    from scipy import stats

    tests = [stats.ks_1samp(x, stats.uniform.cdf).pvalue for x in (shares, np.abs(2 * shares - 1))]
    return np.minimum(1.0, 2 * np.minimum(*tests))


def _with_responses(model: Model, responses: Mapping[str, np.ndarray]) -> Model:
    """The model, with these in place of its observed values, wherever it got those from."""

    def function(m: Recorder, /, _responses: Any, **data: Any) -> None:
        observe = m.observe

        def replaced(name: str, distribution: Any, value: Any, **options: Any) -> Any:
            exact: dict[str, Any] = options | {"censored": None, "upper": None}
            return observe(name, distribution, _responses[name], **exact)

        m.observe = replaced  # type: ignore[method-assign]
        model.function(m, **data)

    return replace(model, function=function, data={**model.data, "_responses": dict(responses)})
