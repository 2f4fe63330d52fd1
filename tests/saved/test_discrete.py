"""A saved fit with a summed and an imputed unknown. Run this file to write it, if it is absent."""

from pathlib import Path

import numpy as np
import pytest

import probjax as pj

FILE = Path(__file__).with_name("discrete.fit")


@pj.model
def sightings(m, size, seen):
    m.observe("size", pj.Normal(m.param("mean"), 1), size, missing="impute")
    present = m.param("present", pj.Bernoulli(m.param("share", pj.unit_interval)), shape=len(seen))
    m.derive("occupied", present.sum())
    m.observe("seen", pj.Bernoulli(0.8 * present), seen)


MODEL = sightings([1.0, np.nan, 3.0, 2.0, 2.0], [1, 0, 0, 1, 0])


def test_it_opens_with_its_model():
    fit = pj.load(FILE, MODEL)
    assert fit.params["share"] == pytest.approx(0.4 / 0.8)
    assert fit.params["size_missing"] == pytest.approx([2.0])
    assert fit.params["present"].tolist() == [1, 0, 0, 1, 0]
    assert (fit.info["summed"], fit.info["averaged"]) == (("present",), ("occupied",))


if __name__ == "__main__" and not FILE.exists():
    pj.fit_mle(MODEL).save(FILE)
