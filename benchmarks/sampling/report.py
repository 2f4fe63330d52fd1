"""The results as Markdown."""

import numpy as np
import pandas as pd

from benchmarks.sampling.libraries import LIBRARIES
from benchmarks.sampling.measure import PHASES, Record
from benchmarks.sampling.posteriors import QUANTITIES, SETS
from benchmarks.sampling.scores import rates, score


def report(records: list[Record]) -> str:
    if not records:
        return "Nothing has been measured yet."
    runs = score(records)
    by_cell = runs.groupby(["posterior", "library"])
    versions = sorted({f"{k} {v}" for record in records for k, v in record["versions"].items()})
    sections = [
        "Cold seconds / warm seconds / ESS: medians, with the number of seeds in brackets. "
        "A star marks a run that disagreed with the reference and does not count.",
        _markdown(_grid(by_cell.apply(_cell))),
        "ESS a second: the best peer's, probjax's, and their ratio.",
        *(
            _markdown(_ratios(runs[runs.posterior.isin(names)]))
            for names in SETS.values()
            if runs.posterior.isin(names).any()
        ),
        "Peak resident memory in MB, of the largest process (for Stan, the C++ compiler).",
        _markdown(_grid(by_cell.peak_rss_mb.max().map(_number))),
        *_exclusions(runs),
        f"Versions: {', '.join(versions)}.",
    ]
    return "\n\n".join(sections)


def _cell(runs: pd.DataFrame) -> str:
    parts = []
    for phase in PHASES:
        rows = runs[runs.phase == phase]
        if rows.seconds.notna().any():
            parts.append(_number(rows.seconds.median()) + "*" * int((rows.status == "wrong").any()))
        elif (rows.status == "stopped").all():
            parts.append(f">{rows.limit.min():g}")
        else:
            parts.append("failed")
    return f"{' / '.join(parts)} / {_number(runs.ess.median())} ({runs.seed.nunique()})"


def _ratios(runs: pd.DataFrame) -> pd.DataFrame:
    posteriors = [name for name in QUANTITIES if name in set(runs.posterior)]
    medians = rates(runs).reset_index()
    table = {}
    for phase in PHASES:
        grid = medians[medians.phase == phase].pivot_table("rate", "posterior", "library")
        grid = grid.reindex(index=posteriors, columns=list(LIBRARIES))
        ours, peers = grid.probjax, grid.drop(columns="probjax")
        best = peers.max(axis=1)
        ratio = ours / best
        # A posterior with no run that counts leaves no headline, rather than a flattering one.
        ratio["geometric mean"] = np.exp(np.log(ratio).mean(skipna=False))
        table[f"best peer, {phase}"] = peers.dropna(how="all").idxmax(axis=1)
        table[f"peer, {phase}"] = best.map(_number)
        table[f"probjax, {phase}"] = ours.map(_number)
        table[f"ratio, {phase}"] = ratio.map(_number)
    ours = runs[runs.library == "probjax"]
    table["gradients an effective draw"] = (
        (ours.gradients / ours.ess).groupby(ours.posterior).median().map(_number)
    )
    return pd.DataFrame(table).reindex([*posteriors, "geometric mean"])


def _exclusions(runs: pd.DataFrame) -> list[str]:
    """The runs that do not count, and for a stopped one the ESS it needed to be the best."""
    best = rates(runs[runs.library != "probjax"]).groupby(["posterior", "phase"]).max()
    lines = []
    for run in runs[runs.status != "ok"].sort_values(["posterior", "library"]).itertuples():
        if run.status == "wrong":
            why = f"{run.discrepancy:.3g} errors from the reference, with ESS {_number(run.ess)}"
        elif run.status == "stopped":
            needed = run.limit * best.get((run.posterior, run.phase), np.nan)
            why = f"stopped; {run.limit:g} s would take an ESS over {_number(needed)} to be best"
        else:
            why = "failed; the error is in the results file"
        lines.append(f"- {run.posterior}, {run.library}, seed {run.seed}, {run.phase}: {why}")
    return ["Runs that do not count:", "\n".join(lines)] if lines else []


def _grid(cells: pd.Series) -> pd.DataFrame:
    grid = cells.unstack()
    rows = [name for name in QUANTITIES if name in grid.index]
    return grid.loc[rows, [name for name in LIBRARIES if name in grid.columns]]


def _number(value: float) -> str:
    if np.isnan(value):
        return "-"
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2 if value >= 0.1 else 3}f}"


def _markdown(table: pd.DataFrame) -> str:
    header = ["Posterior", *table.columns]
    rows = [header, ["---"] * len(header), *table.fillna("").itertuples(name=None)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
