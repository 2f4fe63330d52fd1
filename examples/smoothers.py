"""Curves through noisy points, and the price of flexibility in bias and variance."""

from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import probjax as pj


def generate(rng, rows):
    x = rng.uniform(0, 2 * np.pi, rows)
    return x, np.sin(x) + rng.normal(0, 0.3, rows)


rng = np.random.default_rng(0)
x, y = generate(rng, 60)
fits = {
    "polynomial": pj.learn.tune(pj.learn.polynomial, x, y, degree=range(8)),
    "regression spline": pj.learn.regression_spline(x, y, knots=3),
    "smoothing spline": pj.learn.smoothing_spline(x, y),
    "local linear": pj.learn.local_regression(x, y, bandwidth=0.6),
}
grid = np.linspace(0, 2 * np.pi, 100)
plt.plot(x, y, ".", color="gray")
for name, fit in fits.items():
    plt.plot(grid, fit.predict(grid), label=name)
plt.legend()
plt.savefig("smoothers.png")

z = rng.uniform(-1, 1, 60)
additive = pj.learn.additive_model({"x": x, "z": z}, y + z**2)
print(additive.terms({"x": [1.5, 3.0, 4.5], "z": [-1, 0, 1]}))

errors = {}
for degree in (1, 3, 7):
    learner = partial(pj.learn.polynomial, degree=degree)
    errors[f"degree {degree}"] = pj.learn.error_decomposition(
        learner, generate, np.sin, 60, repeats=100, test_rows=2000
    )
print(pd.DataFrame(errors).round(3))

# How many tosses does it take to tell a coin with a 55% chance of heads from a fair one?
for tosses in (100, 400, 1600):
    print(tosses, f"tosses: power {pj.learn.wald_power(0.05, (0.55 * 0.45 / tosses) ** 0.5):.2f}")
