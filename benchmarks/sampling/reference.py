"""The moments that a run must agree with, and the test of agreement."""

import json
from functools import cache
from pathlib import Path

import numpy as np
from scipy.stats import norm

from benchmarks.sampling.moments import Moments, column, summarise
from models.posteriordb_data import load_reference

LONG_RUNS = Path(__file__).with_name("long_stan_runs.json")


@cache
def reference_moments(posterior: str) -> Moments:
    draws = load_reference(posterior)
    if draws is not None:
        return summarise(draws)
    return json.loads(LONG_RUNS.read_text())["posteriors"][posterior]["moments"]


def discrepancy(posterior: str, moments: Moments) -> float:
    """The largest gap in a mean or an sd, in combined Monte Carlo errors; NaN if any is."""
    reference = reference_moments(posterior)
    gaps = [
        (column(moments, key) - column(reference, key))
        / np.hypot(column(moments, f"mcse_{key}"), column(reference, f"mcse_{key}"))
        for key in ("mean", "sd")
    ]
    return float(np.abs(gaps).max())


def allowance(posterior: str) -> float:
    """Four errors for up to ten scalars, then widened to keep the same chance of a false alarm.

    That chance is about 1 in 800 a run; the 144 scalars of irt_2pl get 4.6 errors.
    """
    scalars = len(column(reference_moments(posterior), "mean"))
    return float(norm.isf(norm.sf(4) * min(1, 10 / scalars)))
