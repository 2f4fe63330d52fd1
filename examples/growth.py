"""Fit logistic growth through an ODE solver, and again through the equation's known solution.

Needs diffrax. The model is in models/textbook.py.
"""

import sys
from pathlib import Path

import diffrax
import numpy as np

import probjax as pj

sys.path.append(str(Path(__file__).parents[1]))
from models.textbook import growth


def solve(time, n0, rate, capacity):
    return diffrax.diffeqsolve(
        diffrax.ODETerm(lambda t, n, _: rate * n * (1 - n / capacity)),
        diffrax.Tsit5(),
        t0=0.0,
        t1=time[-1],
        dt0=0.25,
        y0=n0,
        saveat=diffrax.SaveAt(ts=time),
        max_steps=100,
        throw=False,  # An optimiser may try wild values, and backs off when they fail.
    ).ys


time = np.arange(1.0, 25.0)
count = np.random.default_rng(0).poisson(200 / (1 + 39 * np.exp(-0.4 * time)))

closed_form = pj.fit_mle(growth(time, count)).summary()[["estimate", "se"]]
by_solver = pj.fit_mle(growth(time, count, solve)).summary()[["estimate", "se"]]
print(by_solver)
np.testing.assert_allclose(by_solver, closed_form, rtol=1e-5)
print("The closed form gives the same estimates and errors.")
