"""The structured posteriors that sample in seconds, against long runs of other libraries."""

import pytest

import probjax as pj
from benchmarks.sampling.moments import summarise
from benchmarks.sampling.reference import allowance, discrepancy, reference_moments
from models import processes, structured
from models.structured_data import load_data

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["election88", "radon_all", "grouseticks", "uk_drivers"])
def test_means_and_standard_deviations(name, reference_data):
    gallery = processes if name == "uk_drivers" else structured
    post = pj.sample(gallery.bind(name, load_data(name)))
    draws = {quantity: post[quantity] for quantity in reference_moments(name)}
    assert not post.problems
    assert discrepancy(name, summarise(draws)) < allowance(name)
