"""From records to ESS a second: which runs count, and which peers deserve every seed."""

import numpy as np
import pandas as pd

from benchmarks.sampling.measure import PHASES, Record
from benchmarks.sampling.moments import column
from benchmarks.sampling.reference import allowance, discrepancy

CONTENDER_FACTOR = 1.5
_KEYS = ["posterior", "library", "seed", "phase", "status", "limit"]
_FIGURES = ["seconds", "peak_rss_mb", "ess", "discrepancy", "rate", "gradients"]


def score(records: list[Record]) -> pd.DataFrame:
    """A row for each phase of each run. The status is "ok", "wrong", "stopped" or "failed"."""
    rows = []
    for record in records:
        posterior = record["posterior"]
        for phase in PHASES:
            row = {**record, **record[phase], "phase": phase}
            if row["status"] == "done":
                row["ess"] = column(row["moments"], "ess").min()
                row["discrepancy"] = discrepancy(posterior, row["moments"])
                row["status"] = "ok" if row["discrepancy"] <= allowance(posterior) else "wrong"
                row["rate"] = row["ess"] / row["seconds"]
            rows.append(row)
    return pd.DataFrame(rows, columns=_KEYS + _FIGURES).astype(dict.fromkeys(_FIGURES, float))


def rates(runs: pd.DataFrame) -> pd.Series:
    """(posterior, phase, library) -> the median ESS a second of the runs that count."""
    return runs[runs.status == "ok"].groupby(["posterior", "phase", "library"]).rate.median()


def contenders(runs: pd.DataFrame, posterior: str, seed: int) -> set[str]:
    """The peers within CONTENDER_FACTOR of the best on this seed, cold or warm.

    A fast run that was wrong keeps its peer in, since the next seed may be right.
    """
    peers = runs[(runs.posterior == posterior) & (runs.seed == seed) & (runs.library != "probjax")]
    best = peers.rate.where(peers.status == "ok").groupby(peers.phase).transform("max")
    return set(peers.library[np.isnan(best) | (peers.rate * CONTENDER_FACTOR >= best)])
