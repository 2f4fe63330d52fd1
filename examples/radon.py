"""Radon in homes: counties with few measurements borrow strength from the rest.

The data are simulated, at about the values that Gelman and Hill (2007) found for Minnesota.
"""

import numpy as np
import pandas as pd

import probjax as pj


@pj.model
def radon(m, county, floor, log_radon=None):
    mu = m.param("mu", pj.Normal(0, 10))
    tau = m.param("tau", pj.HalfNormal(1))
    alpha = m.param("alpha", pj.Normal(mu, tau), over=county)
    beta = m.param("beta", pj.Normal(0, 10))
    sigma = m.param("sigma", pj.HalfNormal(1))
    m.observe("log_radon", pj.Normal(alpha[county.codes] + beta * floor, sigma), log_radon)


rng = np.random.default_rng(0)
level, homes = rng.normal(1.5, 0.33, 85), rng.geometric(0.1, 85)
county = np.repeat(np.arange(85), homes)
table = pd.DataFrame({"county": [f"county {c:02}" for c in county]})
table["floor"] = rng.random(len(table)) < 0.2
table["log_radon"] = rng.normal(level[county] - 0.7 * table.floor, 0.76)

model = radon.from_table(table)
fit, post = pj.fit_mle(model, integrate=["alpha"]), pj.sample(model)
shared = ["mu", "tau", "beta", "sigma"]
print(fit.summary().loc[shared, ["estimate", "se"]].join(post.summary()[["mean", "sd"]]).round(3))

estimates = pd.DataFrame(
    {
        "own mean": (table.log_radon - fit.params["beta"] * table.floor)
        .groupby(table.county)
        .mean(),
        "empirical Bayes": fit.params["alpha"],
        "full Bayes": post["alpha"].mean(axis=(0, 1)),
    }
)
print("\nThe counties with the fewest homes move the most:")
print(estimates.assign(homes=homes, truth=level).nsmallest(6, "homes").round(2))
print("\nRoot mean squared error:")
print(np.sqrt((estimates.sub(level, axis=0) ** 2).mean()).round(3).to_string())
