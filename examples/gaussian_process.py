"""Fit an unknown curve to 2,000 simulated points, with a Gaussian process on a basis.

Leave `basis=` out for the exact process, whose time is cubic in the number of points.
"""

import numpy as np

import probjax as pj


@pj.model
def regression(m, x, y=None):
    amplitude = m.param("amplitude", pj.HalfNormal(2))
    length = m.param("length", pj.InverseGamma(5, 5))
    f = m.process("f", pj.GP(pj.kernels.RBF(amplitude, length), basis=30), at=x)
    m.observe("y", pj.Normal(m.derive("mean", f), m.param("noise", pj.HalfNormal(1))), y)


def truth(x):
    return np.sin(1.5 * x) + 0.5 * np.cos(0.6 * x)


rng = np.random.default_rng(0)
x = rng.uniform(0, 10, 2000)
fit = pj.fit_map(regression(x, truth(x) + rng.normal(0, 0.5, 2000)), integrate="f")
print(fit.summary().loc[["amplitude", "length", "noise"]])

new = np.array([2.0, 5.0, 11.0])
for point, draws in zip(new, fit.predict(x=new)["mean"].T, strict=True):
    print(f"f({point:g}) = {draws.mean():.2f} ± {draws.std():.2f}; the truth is {truth(point):.2f}")

pj.plot.process(fit, "f", at=np.linspace(10, 12, 20)).figure.savefig("gaussian_process.png")
