"""Running and adapting change nothing that they are given, and need none of the driver."""

import copy
from dataclasses import asdict, replace

import jax
import numpy as np
import pytest

import probjax as pj
from models.hierarchical import SCHOOLS, eight_schools
from probjax.mcmc import driver, schedule, warmup
from probjax.mcmc.sampler import fill_in_turn


def contents(*records):
    return jax.tree.map(np.array, [asdict(record) for record in copy.deepcopy(records)])


@pytest.mark.slow
def test_warm_up_is_a_function_of_its_arguments(monkeypatch):
    calls = []

    def recorded(*arguments):
        calls.append((arguments, result := warmup.warm_up(*arguments)))
        return result

    monkeypatch.setattr(driver, "warm_up", recorded)
    pj.sample(eight_schools(**SCHOOLS))
    [((sampler, state, options, earlier), (driven, findings))] = calls

    sampler = replace(sampler, fill=fill_in_turn)  # No threads, progress or files.
    adaptation, state = warmup.begin(sampler, state, options, earlier)
    while adaptation.windows:
        before = contents(state)
        moved, block = schedule.run_window(sampler, state, adaptation.windows[0])
        np.testing.assert_equal(contents(state), before)
        before = contents(adaptation, moved), copy.deepcopy(block)
        later, state = warmup.adapt(sampler, adaptation, moved, block)
        np.testing.assert_equal((contents(adaptation, moved), block), before)
        adaptation = later
    np.testing.assert_equal(contents(state, adaptation.findings), contents(driven, findings))
