"""The textbook's fitted models."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import probjax as pj

pytestmark = pytest.mark.slow


@pj.model
def tent(m, x, y, used):
    peak, height = m.param("x_opt", pj.interval(0, 100), start=25), m.param("y_max", start=40)
    mean = m.derive("mean", height * jnp.minimum(x / peak, (100 - x) / (100 - peak)))
    m.observe("y", pj.Normal(mean, m.param("sigma", pj.positive)), y, where=used)


@pj.model
def logistic(m, x, y):
    m.observe("y", pj.Bernoulli(logits=m.param("intercept") + m.param("slope") * x), y)


@pytest.mark.filterwarnings("ignore:kink:probjax.InferenceWarning")  # The peak may be at a datum.
def test_the_queens_tent(reference_data):
    table, more = (pd.read_csv(reference_data / f"textbook/queens{s}.csv") for s in ("", "_test"))
    rows = np.arange(len(table))
    fits = [pj.fit_mle(tent.from_table(table, used=rows != i)) for i in rows]
    errors = [fit.params["mean"][i] - table["y"][i] for i, fit in enumerate(fits)]
    assert np.mean(np.square(errors)) == pytest.approx(12.853, abs=1e-3)
    fit = pj.fit_mle(tent.from_table(pd.concat([table, more]), used=None))
    assert (fit.params["x_opt"], fit.params["y_max"]) == pytest.approx((25.531, 39.772), abs=1e-3)


@pytest.mark.parametrize(
    ("column", "slope", "se"),
    [
        ("FastingBloodSugar", 0.028800, 0.00159),
        ("HbA1c", 0.581874, 0.0334),
        ("Hypertension", 0.729651, 0.1293),
    ],
)
def test_single_slopes_for_diabetes(reference_data, column, slope, se):
    table = pd.read_csv(reference_data / "textbook/diabetes.csv")
    fit = pj.fit_mle(logistic(table[column].astype(float), table["Diagnosis"]))
    assert fit.params["slope"] == pytest.approx(slope, abs=1e-6)
    assert fit.se["slope"] == pytest.approx(se, rel=3e-3)
