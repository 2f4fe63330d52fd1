"""With default settings, the draws agree with posteriordb's reference draws."""

import warnings

import numpy as np
import pytest

import probjax as pj
from models.posteriordb import bind
from models.posteriordb_data import NAMES, load_data, load_reference


@pytest.mark.parametrize("name", [name for name in NAMES if name not in ("irt_2pl", "radon")])
def test_means_and_standard_deviations(name, reference_data):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pj.InferenceWarning)
        post = pj.sample(bind(name, load_data(name)))
    for quantity, reference in load_reference(name).items():
        draws = post[quantity]
        assert np.all(pj.ess(draws) > 400), quantity
        assert np.all(pj.r_hat(draws) < 1.01) or post.problems, quantity
        for moment, method in ((np.mean, "mean"), (np.std, "sd")):
            gap = moment(draws, axis=(0, 1)) - moment(reference, axis=(0, 1))
            error = np.hypot(pj.mcse(draws, method), pj.mcse(reference, method))
            assert np.all(np.abs(gap) < 4 * error), (quantity, method)
