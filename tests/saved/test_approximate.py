"""A saved approximate posterior opens as one. Running this file writes it, if it is missing."""

from pathlib import Path

import numpy as np

import probjax as pj

FILE = Path(__file__).with_name("Posterior_approximate.probjax")


@pj.model
def mean(m, y):
    m.observe("y", pj.Normal(m.param("mu"), 1), y)


MODEL = mean(np.array([1.0, 2.0, 4.0, 5.0]))


def test_it_opens_whole_and_predicts():
    post = pj.load(FILE, MODEL)
    assert repr(post).startswith("Posterior: 400 approximate draws by laplace, Pareto k")
    row = post.summary().loc["mu"]
    assert abs(row["mean"] - 3) < 4 * row["mcse"]
    assert np.isnan(row["r_hat"])
    assert post.predict()["y"].shape == (400, 4)


if __name__ == "__main__" and not FILE.exists():
    pj.approximate(MODEL, draws=400).save(FILE)
