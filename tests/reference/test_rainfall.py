"""Wet days in the second half of August (Met Office HadUKP). The answers are by quadrature."""

import numpy as np
import pandas as pd
import pytest

import probjax as pj

pytestmark = pytest.mark.slow


@pj.model
def binomial(m, wet):
    m.observe("wet", pj.Binomial(14, m.param("p", pj.Uniform(0, 1))), wet)


@pj.model
def beta_binomial(m, wet):
    a, b = m.param("a", pj.HalfNormal(50)), m.param("b", pj.HalfNormal(50))
    m.observe("wet", pj.BetaBinomial(14, a, b), wet)


def test_the_rainfall_study(reference_data):
    days = pd.read_csv(reference_data / "textbook" / "rainfall.csv")
    days = days.query("month == 8 and day >= 18 and year <= 2024")
    wet = (days.precip_mm > 5).groupby(days.year).sum()
    assert np.bincount(wet).tolist() == [21, 16, 22, 14, 8, 5, 4, 3, 1]
    simple, varying = pj.sample(binomial(wet)), pj.sample(beta_binomial(wet))

    summary = varying.summary()
    assert (abs(summary["mean"] - [2.349, 12.37]) < 4 * summary["mcse"]).all()
    errors = np.array([pj.mcse(varying[name], "sd") for name in "ab"])
    assert (abs(summary["sd"] - [0.926, 4.95]) < 4 * errors).all()
    assert (varying.predict()["wet"] == 0).mean() == pytest.approx(0.189, abs=0.005)

    checks = [pj.predictive_check(post, lambda y: np.sum(y == 0)) for post in (simple, varying)]
    assert checks[0].p_value < 0.005
    assert 0.1 < checks[1].p_value < 0.9
    table = pj.compare({"binomial": simple, "beta-binomial": varying})
    print(summary, table, *checks, sep="\n")
    np.testing.assert_allclose(table["elpd"], [-185.12, -200.75], atol=0.3)
    np.testing.assert_allclose(table.iloc[1, 2:], [-15.63, 6.03], atol=0.3)
