"""The moments that a run must agree with, and the test of agreement."""

import json
from functools import cache
from pathlib import Path

import numpy as np
from scipy.stats import norm

from benchmarks.sampling.moments import Moments, checked, summarise
from models.posteriordb_data import load_reference
from models.structured_data import STRUCTURED

LONG_RUNS = Path(__file__).with_name("long_runs.json")


@cache
def reference_moments(posterior: str) -> Moments:
    draws = None if posterior in STRUCTURED else load_reference(posterior)
    if draws is not None:
        return summarise(draws)
    return json.loads(LONG_RUNS.read_text())[posterior]["moments"]


def discrepancy(posterior: str, moments: Moments) -> float:
    """The largest gap in a mean or an sd, in combined Monte Carlo errors; NaN if any is."""
    reference = reference_moments(posterior)
    gaps = [
        (checked(moments, key) - checked(reference, key))
        / np.hypot(checked(moments, f"mcse_{key}"), checked(reference, f"mcse_{key}"))
        for key in ("mean", "sd")
    ]
    return float(np.abs(gaps).max())


def allowance(posterior: str) -> float:
    """Four errors for up to ten scalars, then widened to keep the same chance of a false alarm.

    That chance is about 1 in 800 a run; the 144 scalars of irt_2pl get 4.6 errors.
    """
    scalars = len(checked(reference_moments(posterior), "mean"))
    return float(norm.isf(norm.sf(4) * min(1, 10 / scalars)))
