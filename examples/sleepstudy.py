"""A line for each subject: lme4's `Reaction ~ Days + (Days | Subject)`, by ML and by REML.

Name a CSV file with those three columns to fit it, such as lme4's sleepstudy (Belenky et al. 2003).
Without one, the data are simulated at about that study's values.
"""

import sys

import numpy as np
import pandas as pd

import probjax as pj


@pj.model
def sleepstudy(m, subject, days, reaction):
    beta = m.param("beta", over=["intercept", "days"])
    sd = m.param("sd", pj.positive, over=["intercept", "days"])
    factor = m.param("factor", pj.LKJCholesky(2))
    m.derive("correlation", factor[1, 0])
    lines = m.param("lines", pj.MultivariateNormal(beta, chol=sd[:, None] * factor), over=subject)
    intercept, slope = lines[subject.codes].T
    sigma = m.param("sigma", pj.positive)
    m.observe("reaction", pj.Normal(intercept + slope * days, sigma), reaction)


def simulate():
    rng = np.random.default_rng(0)
    subject, days = np.divmod(np.arange(180), 10)
    intercept, slope = rng.normal([251, 10.5], [24, 6], (18, 2))[subject].T
    reaction = rng.normal(intercept + slope * days, 26)
    return pd.DataFrame({"Subject": subject, "Days": days, "Reaction": reaction})


table = pd.read_csv(sys.argv[1]) if sys.argv[1:] else simulate()
model = sleepstudy(pj.groups(table.Subject), table.Days, table.Reaction)

ml = pj.fit_mle(model, integrate=["lines"])
reml = pj.fit_mle(model, integrate=["lines", "beta"])  # Flat coefficients, integrated: REML.
rows = ["beta[intercept]", "beta[days]", "sd[intercept]", "sd[days]", "correlation", "sigma"]
fits = {"ML": ml, "REML": reml}
print(pd.concat({k: f.summary().loc[rows, ["estimate", "se"]] for k, f in fits.items()}, axis=1))

lower, upper = ml.interval("sd[days]", method="profile")
print(f"\nThe slopes' sd lies between {lower:.2f} and {upper:.2f} (95% profile interval).")
print("\nThe first subjects' own lines, shrunk towards the population's:")
print(ml.summary().filter(like="lines", axis=0).head(6)[["estimate", "se"]].round(2))
