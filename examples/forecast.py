"""Forecast monthly sales from a wandering level and a seasonal pattern. The data are simulated."""

import numpy as np
import pandas as pd

import probjax as pj


@pj.model
def sales(m, month, log_sales=None):
    drift = m.param("drift", pj.Gamma(2, 20))
    level = m.process("level", pj.RandomWalk(drift), at=month)
    season = m.process("season", pj.Seasonal(12, 0.005), at=month)
    noise = m.param("noise", pj.Gamma(2, 20))
    m.observe("log_sales", pj.Normal(level + season, noise), log_sales)


rng = np.random.default_rng(0)
months = pd.date_range("2017-01-01", periods=108, freq="MS")
truth = 5 + np.cumsum(rng.normal(0, 0.03, 108)) + 0.2 * np.sin(2 * np.pi * months.month / 12)
table = pd.DataFrame({"month": months, "log_sales": truth + rng.normal(0, 0.05, 108)})
past, future = table[:96].drop([40, 41]), table[96:]  # Two months went unrecorded.

post = pj.sample(sales.from_table(past))
print(post.summary().loc[["drift", "noise"]])

draws = np.exp(post.predict(month=future.month)["log_sales"])
low, median, high = np.quantile(draws, [0.05, 0.5, 0.95], axis=0)
forecast = {"5%": low, "median": median, "95%": high, "actual": np.exp(future.log_sales.values)}
print(pd.DataFrame(forecast, future.month).round())

pj.plot.process(post, "level", at=future.month).figure.savefig("forecast.png")
