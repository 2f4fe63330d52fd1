"""Sampling posteriordb's posteriors gives no problem, and agrees with their references.

The references are posteriordb's draws, or long runs of Stan where it has none. ArviZ computes the
diagnostics and the Monte Carlo errors, so that probjax does not judge itself.
"""

import numpy as np
import pytest
from arviz_stats.base import array_stats

import probjax as pj
from benchmarks.reliability.judge import estimate, misses
from benchmarks.sampling.moments import column, summarise
from benchmarks.sampling.reference import allowance, discrepancy, reference_moments
from models.hard import TARGETS
from models.posteriordb import bind
from models.posteriordb_data import NAMES, load_data

MOST_R_HAT = 1.01
LEAST_ESS = 400
# It mixes slowly: with the default number of draws, some seeds give a problem.
SETTINGS = {"irt_2pl": {"draws": 4000}}
# Enough to show a shortfall in K_m's upper tail, where trajectories tend to diverge.
ODE_DRAWS = 10_000

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("reference_data")]


def assert_mixed(draws):
    for quantity, values in draws.items():
        r_hat = array_stats.rhat(values, chain_axis=0, draw_axis=1)
        assert np.all(r_hat < MOST_R_HAT), quantity
    assert np.all(column(summarise(draws), "ess") > LEAST_ESS)


@pytest.mark.parametrize("name", [name for name in NAMES if name != "one_compartment"])
def test_means_and_standard_deviations(name):
    post = pj.sample(bind(name, load_data(name)), **SETTINGS.get(name, {}))
    draws = {quantity: post[quantity] for quantity in reference_moments(name)}
    assert not post.problems
    assert_mixed(draws)
    assert discrepancy(name, summarise(draws)) < allowance(name)


def test_the_ode_against_its_exact_answers():
    # K_m and V_m have no variance, so tail probabilities and means of logs stand in for moments.
    post = pj.sample(bind("one_compartment", load_data("one_compartment")), draws=ODE_DRAWS)
    estimates = estimate(TARGETS["one_compartment"].statistics, post)
    assert not post.problems
    assert_mixed({quantity: post[quantity] for quantity in ("k_a", "K_m", "V_m", "sigma")})
    assert not misses(estimates), estimates
