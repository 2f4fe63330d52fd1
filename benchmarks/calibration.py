"""Simulation-based calibration of each process: python -m benchmarks.calibration [PROCESS ...].

Each is simulated from its prior, with gaps and repeats in its points, and sampled with default
settings. Half are seen through normal noise, and so collapsed, and half through Poisson counts.
"""

import sys
import warnings

import numpy as np

import probjax as pj

SIMULATIONS = 100
POINTS = np.array([0, 1, 2, 2, 3, 6, 7, 8, 9, 9, 10, 11, 13, 14, 15, 16, 17, 18, 19, 19])
START = pj.Normal(0, 0.5)
# Two rings and an island.
RINGS = [(first + k, first + (k + 1) % n) for first, n in ((0, 12), (12, 7)) for k in range(n)]
MAP = pj.adjacency(RINGS, labels=range(20))


def kernel(m, scale):
    return pj.kernels.Matern(scale, m.param("length", pj.LogNormal(1.3, 0.2)), 2.5)


def partials(m):
    return m.param("partial", pj.Uniform(-0.8, 0.8), shape=2)


PROCESSES = {
    "walk": lambda m, s: pj.RandomWalk(s / 2, initial=START),
    "trend": lambda m, s: pj.RandomWalk(s / 2, order=2, initial=START),
    "season": lambda m, s: pj.Seasonal(4, s / 2, initial=START),
    "ar": lambda m, s: pj.AR(partial=partials(m), scale=s),
    "gp": lambda m, s: pj.GP(kernel(m, s)),
    "gp_basis": lambda m, s: pj.GP(kernel(m, s), basis=30),
    "spline": lambda m, s: pj.Spline(s, k=6, slope=START),
    "icar": lambda m, s: pj.ICAR(MAP, s),
    "bym2": lambda m, s: pj.BYM2(MAP, s, m.param("mixing", pj.Beta(2, 2))),
}
COUNTED = ("walk", "ar", "spline", "bym2")


@pj.model
def seen(m, name, at, y=None):
    x = m.process("x", PROCESSES[name](m, m.param("scale", pj.Gamma(4, 8))), at=at)
    if name in COUNTED:
        m.observe("y", pj.Poisson(log_rate=2 + x), y)
    else:
        m.observe("y", pj.Normal(x, m.param("noise", pj.Gamma(4, 8))), y)


if __name__ == "__main__":
    warnings.simplefilter("ignore", pj.InferenceWarning)
    for name in sys.argv[1:] or PROCESSES:
        print(
            f"{name}: {pj.calibrate(seen(name, POINTS), SIMULATIONS, progress=False)}", flush=True
        )
