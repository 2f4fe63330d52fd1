"""Forty archers, some with few shots: no pooling, empirical Bayes and full Bayes side by side.

The problem is from Burridge and Tosh. An arrow's distance from the centre is Rayleigh, with a mean
`mu` that differs between archers.
"""

import numpy as np
import pandas as pd

import probjax as pj

SCALE_PER_MEAN = np.sqrt(2 / np.pi)


@pj.model
def archers(m, archer, distance):
    a = m.param("a", pj.HalfNormal(100))
    b = m.param("b", pj.HalfNormal(100))
    mu = m.param("mu", pj.Gamma(a, b), over=archer)
    m.observe("distance", pj.Rayleigh(SCALE_PER_MEAN * mu[archer.codes]), distance)


rng = np.random.default_rng(0)
truth, shots = rng.gamma(25, 1 / 50, 40), rng.geometric(0.1, 40)
archer = np.repeat(np.arange(40), shots)
model = archers(pj.groups(archer), rng.rayleigh(SCALE_PER_MEAN * truth[archer]))

# Maximum likelihood drops the priors, so here each archer stands alone, whatever a and b are.
alone = pj.fit_mle(model.fix(a=1, b=1)).params["mu"]
matched = pj.conjugate.match_moments(pj.Gamma, alone)
by_moments = pj.sample(model.fix(a=matched.alpha, b=matched.rate))
by_likelihood = pj.fit_mle(model, integrate=["mu"])
full = pj.sample(model)

estimates = pd.DataFrame(
    {
        "no pooling": alone,
        "prior by moments": by_moments["mu"].mean(axis=(0, 1)),
        "prior by likelihood": by_likelihood.params["mu"],
        "full Bayes": full["mu"].mean(axis=(0, 1)),
    }
)
print(estimates.assign(truth=truth, shots=shots).head(10).round(3).to_string())
print("\nRoot mean squared error:")
print(np.sqrt((estimates.sub(truth, axis=0) ** 2).mean()).round(4).to_string())
