"""The runs on hard targets as Markdown."""

from collections import Counter

import numpy as np

from benchmarks.reliability.hard import LIBRARIES, VERDICTS, verdict
from benchmarks.sampling.measure import Record
from models.hard import TARGETS

# Fewer runs than this give too rough a standard error to measure a bias by.
LEAST_RUNS_TO_POOL = 5
_HEADER = ("Target", "Library", "Right", "Flagged", "Silently wrong", "Bias", "In", "Mean", "Exact")


def report(batches: dict[tuple[str, str], list[Record]]) -> str:
    if not batches:
        return "Nothing has been measured yet."
    rows = [_HEADER, ["---"] * len(_HEADER)]
    by_library: dict[str, list[Record]] = {}
    for name in TARGETS:
        for library in LIBRARIES:
            if runs := batches.get((name, library)):
                rows.append([name, library, *_counts(runs), *_pooled_bias(runs)])
                by_library.setdefault(library, []).extend(runs)
    for library, runs in by_library.items():
        rows.append(["all", library, *_counts(runs), "", "", "", ""])
    versions = {f"{run['library']} {run['version']}" for runs in batches.values() for run in runs}
    sections = [
        "Counts of runs. The bias is that of the worst statistic's mean over the runs that were "
        f"not flagged, if there are at least {LEAST_RUNS_TO_POOL}, in standard errors across "
        "seeds. It is infinite if they all gave the same wrong answer.",
        "\n".join(f"| {' | '.join(row)} |" for row in rows),
        f"Versions: {', '.join(sorted(versions))}.",
    ]
    return "\n\n".join(sections)


def _counts(runs: list[Record]) -> list[str]:
    counts = Counter(map(verdict, runs))
    return [str(counts[kind]) for kind in VERDICTS]


def _pooled_bias(runs: list[Record]) -> list[str]:
    """A small bias that all runs share passes each run's test, and shows only in their mean."""
    unflagged = [run["estimates"] for run in runs if not run["flags"]]
    if len(unflagged) < LEAST_RUNS_TO_POOL:
        return ["-", "", "", ""]
    labels = list(unflagged[0])
    exact = np.array([unflagged[0][label]["exact"] for label in labels])
    estimates = np.array([[run[label]["estimate"] for label in labels] for run in unflagged])
    mean = estimates.mean(axis=0)
    standard_error = estimates.std(axis=0, ddof=1) / np.sqrt(len(unflagged))
    with np.errstate(divide="ignore"):
        bias = (mean - exact) / standard_error
    worst = np.argmax(np.abs(bias))
    return [f"{bias[worst]:+.1f}", labels[worst], f"{mean[worst]:.3g}", f"{exact[worst]:.3g}"]
