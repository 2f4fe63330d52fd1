"""Simulation-based calibration (Talts, Betancourt, Simpson, Vehtari and Gelman 2018)."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from probjax.mcmc.sample import sample
from probjax.modeling.analysis import analyse
from probjax.modeling.layout import Quantity, scalar_names
from probjax.modeling.model import Model
from probjax.modeling.sites import Role
from probjax.modeling.statements import Recorder
from probjax.modeling.structure import Structure
from probjax.results.posterior import Posterior
from probjax.runtime.errors import (
    ModelError,
    list_some,
    random_generator,
    require_count,
    require_level,
)
from probjax.runtime.placement import placed
from probjax.runtime.problems import InferenceWarning, Problem, warn_of
from probjax.runtime.progress import progress_bar
from probjax.runtime.results import Saved

_RANKED_DRAWS = 99  # Thinned to these, draws are close to independent.
_LEAST_RUNS = 10
_COVERAGE = 0.9  # Of the central interval that the summary reports on.
_MOST_UNTRUSTED = 0.5  # As a share of the runs, however few they are.


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Saved):
    """The ranks from simulation-based calibration, as `pj.calibrate` returns them.

    If the model's code and the sampler are right, the ranks of each scalar are uniform.

    Attributes:
        names: The name of each scalar parameter.
        ranks: The number of posterior draws below the true value, of shape (simulation, scalar).
        draws: The number of thinned draws that each true value was ranked among: at most 99.
        p_values: For each scalar, the p-value of a test that its ranks are uniform.
        untrusted: The number of runs that did not converge. They are ranked too.
        problems: Why the calibration failed, if it did.
        converged: Whether each run converged, of shape (simulation,). It is None in a file from
            an earlier release.

    Examples:
        >>> @pj.model
        ... def level(m, y=None):
        ...     m.observe("y", pj.Normal(m.param("mu", pj.Normal(0, 1)), 1), y)
        >>> found = pj.calibrate(level(np.zeros(5)), 10, level=0.9999, chains=2)  # 100 is usual.
        >>> found.names, found.ranks.shape
        (('mu',), (10, 1))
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
        """Summarise the ranks of each scalar.

        Returns:
            A data frame with a row for each scalar. `mean_rank` is the mean rank as a share of the
            draws, and should be near 0.5. `coverage` is the share of runs whose central 90%
            interval held the true value, and should be near 0.9. `p` is the p-value of the test.
        """
        share = (self.ranks + 0.5) / (self.draws + 1)
        covered = np.abs(share - 0.5) < _COVERAGE / 2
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
    device: str | jax.Device | Sequence[str | jax.Device] | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Calibration:
    """Test a model's code and the sampler together, by simulation-based calibration.

    Each run draws parameters from the prior, simulates data from them, samples the posterior, and
    ranks each true value among the draws. If all is well, the ranks are uniform.

    Args:
        model: A model with proper priors. Its observed values are replaced by simulated ones, which
            are never censored.
        simulations: The number of data sets to simulate and sample: at least 10.
        generator: Another model to simulate from. It must have the same observed terms, and its
            parameters are matched by name. By default, `model` itself.
        level: The least probability that a correct model passes, if its runs converge.
        seed: The same seed gives the same result.
        device: Where to sample, as for `pj.sample`.
        progress: Whether to show a progress bar. By default, one appears if the job is long.
        **options: Further arguments for `pj.sample`, such as `draws`.

    Returns:
        A `Calibration`, with the `ranks`, their `p_values`, and whether they `passed`.

    Raises:
        ModelError: If the model has a flat prior, weights, or a likelihood from `m.add`; or if the
            generator does not match it.

    Warns:
        InferenceWarning: If the ranks are not uniform (`miscalibrated`), or if the runs that did
            not converge could change the verdict (`untrusted_runs`).

    Examples:
        >>> @pj.model
        ... def level(m, y=None):
        ...     m.observe("y", pj.Normal(m.param("mu", pj.Normal(0, 1)), 1), y)
        >>> found = pj.calibrate(level(np.zeros(5)), 10, level=0.9999, chains=2)  # 100 is usual.
        >>> found.passed
        True
    """
    simulations = require_count(simulations, "simulations", _LEAST_RUNS)
    level = require_level(level)
    rng = random_generator(seed)
    if options.get("local_rows"):
        raise ValueError("Calibration simulates all the rows itself. Leave local_rows out.")
    options |= {"device": device, "progress": False}
    structure = analyse(model)
    truth, shared = _simulate(structure, generator or model, simulations, seed)

    ranks = []
    converged = np.ones(simulations, bool)
    causes: Counter[str] = Counter()
    with progress_bar(simulations, "calibrating", progress) as bar, warnings.catch_warnings():
        warnings.simplefilter("ignore", InferenceWarning)
        for i in range(simulations):
            responses = {name: truth[name][i] for name in structure.slots.observations}
            for name in structure.imputed.values():
                responses[name] = np.where(structure.gaps(name), np.nan, responses[name])
            simulated = _with_responses(model, responses)
            post = sample(simulated, seed=int(rng.integers(2**31)), **options)
            if any(problem.kind == "interrupted" for problem in post.problems):
                raise KeyboardInterrupt
            count = min(post.stats["steps"].size, _RANKED_DRAWS)
            ranks.append(_ranks(post, {u.name: truth[u.name][i] for u in shared}, count, rng))
            converged[i] = post.converged
            causes.update(problem.kind for problem in post.problems if not post.converged)
            bar.update()

    names = tuple(scalar_names(shared))
    shares = (ranks + rng.random(np.shape(ranks))) / (
        count + 1
    )  # Uniform on (0, 1), if all is well.
    p_values = _test_uniform(shares)
    threshold = (1 - level) / len(names)  # Bonferroni's correction.
    failed = [names[j] for j in np.flatnonzero(p_values < threshold)]
    untrusted = int(np.sum(~converged))
    problems = [_miscalibration(failed, untrusted)] if failed else []
    if untrusted and _rests_on_untrusted(shares, converged, threshold, bool(failed)):
        problems.append(_untrusted_runs(untrusted, simulations, causes))
    warn_of(problems)
    return Calibration(
        names, np.array(ranks), count, p_values, untrusted, tuple(problems), converged
    )


def _simulate(
    structure: Structure, generator: Model, simulations: int, seed: int
) -> tuple[dict[str, np.ndarray], list[Quantity]]:
    """The generator's draws, and those of the model's parameters that are among them."""
    terms = structure.slots.observations
    if not isinstance(generator, Model):
        raise ModelError(
            f"generator must be a model with its data, not {type(generator).__name__}."
        )
    for site in structure.having(Role.LIKELIHOOD):
        raise ModelError(f"No data can be simulated for m.add({site.name!r}, ...). Use m.observe.")
    for name in (name for name, term in terms.items() if term.weights is not None):
        raise ModelError(f"{name!r} has weights. To calibrate, give each observation its own row.")
    truth = generator.simulate(simulations, seed=seed)
    shared = [u for u in structure.target.layout.parameters if u.name in truth]
    if not shared or terms.keys() - truth.keys():
        raise ModelError("The generator must share the model's observed terms, and a parameter.")
    for unknown in (u for u in shared if truth[u.name].shape[1:] != u.shape):
        raise ModelError(f"{unknown.name!r} has another shape in the generator.")
    return truth, shared


def _ranks(
    post: Posterior, truth: Mapping[str, np.ndarray], count: int, rng: np.random.Generator
) -> np.ndarray:
    """The rank of each true scalar among `count` evenly thinned draws."""
    draws = post._pooled()
    thinned = np.arange(count) * post.stats["steps"].size // count
    below = _flat([np.sum(draws[name][thinned] < x, 0) for name, x in truth.items()])
    # Ties, as in the constant entries of a Cholesky factor, are broken at random.
    ties = _flat([np.sum(draws[name][thinned] == x, 0) for name, x in truth.items()])
    return rng.integers(below, below + ties, endpoint=True)


def _miscalibration(failed: list[str], untrusted: int) -> Problem:
    message = (
        f"The true values of {list_some(failed)} do not fall evenly among their posterior "
        "draws. The model's density disagrees with how the data were drawn, or the sampler "
        f"fails on it ({untrusted} runs did not converge). See pj.plot.calibration."
    )
    owners = tuple(dict.fromkeys(name.split("[")[0] for name in failed))
    return Problem("miscalibrated", owners, message)


def _untrusted_runs(untrusted: int, simulations: int, causes: Counter[str]) -> Problem:
    message = (
        f"{untrusted} of the {simulations} runs did not converge, which could change the "
        f"verdict. Their problems were {list_some(kind for kind, _ in causes.most_common())}. "
        "Give pj.calibrate more draws= or chains=, or sample one simulated data set to see why."
    )
    return Problem("untrusted_runs", (), message)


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
