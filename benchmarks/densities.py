"""What the library's care costs: a likelihood's value and gradient over a bare hand-written one.

Both are 10,000-row regressions on one predictor, built into the sampler's target and run in a loop
compiled as the sampler's is. Run: python -m benchmarks.densities
"""

import time

import jax
import jax.numpy as jnp
import numpy as np

import probjax as pj
from probjax.modeling.analysis import target_of
from probjax.runtime.compiling import compiled

ROWS, STEPS, ROUNDS = 10_000, 100, 25


def bare_mixture(eta, s, y):
    first = jnp.log(0.3) - 0.5 * ((y - eta) / s) ** 2 - jnp.log(s)
    return jnp.logaddexp(first, jnp.log(0.7) - 0.5 * (y + 1) ** 2)


def mixture(eta, s):
    locs, scales = jnp.stack([eta, -jnp.ones_like(eta)], -1), jnp.stack([s, 1.0])
    return pj.Mixture([0.3, 0.7], pj.Normal(locs, scales))


# The distribution, and the bare log density without its constants.
CASES = {
    "Normal": (pj.Normal, lambda eta, s, y: -0.5 * ((y - eta) / s) ** 2 - jnp.log(s)),
    "Bernoulli": (
        lambda eta, s: pj.Bernoulli(logits=eta),
        lambda eta, s, y: y * eta - jnp.logaddexp(0, eta),
    ),
    "Poisson": (lambda eta, s: pj.Poisson(log_rate=eta), lambda eta, s, y: y * eta - jnp.exp(eta)),
    "Mixture": (mixture, bare_mixture),
}


def regression(m, x, y, likelihood):
    beta, s = m.param("beta", shape=2), m.param("s", pj.HalfNormal(1))
    likelihood(m, beta[0] + beta[1] * x, s, y)


def climb(target, position):
    def step(_, state):
        value, gradient = jax.value_and_grad(target.log_density)(state[0])
        return state[0] + 1e-9 * gradient, state[1] + value

    return jax.lax.fori_loop(0, STEPS, step, (position, 0.0))


def microseconds(family, bare, x, y):
    """The best of several rounds for each, taken in turn."""
    likelihoods = (
        lambda m, eta, s, y: m.observe("y", family(eta, s), y),
        lambda m, eta, s, y: m.add("y", bare(eta, s, y)),
    )
    start, best = np.array([0.2, 0.4, 0.1]), [np.inf, np.inf]
    models = [pj.model(regression)(x=x, y=y, likelihood=each) for each in likelihoods]
    targets = [jax.device_put(target_of(model)) for model in models]
    programs = [compiled(climb, target, start, hot_loop=True) for target in targets]
    for _ in range(ROUNDS):
        for i, (program, target) in enumerate(zip(programs, targets, strict=True)):
            began = time.perf_counter()
            jax.block_until_ready(program(target, start))
            best[i] = min(best[i], (time.perf_counter() - began) / STEPS * 1e6)
    return best


def main():
    x = np.random.default_rng(0).normal(size=ROWS)
    print("| Likelihood | probjax, µs | Bare, µs | Ratio |\n|---|---|---|---|")
    for name, (family, bare) in CASES.items():
        y = np.asarray(family(0.2 + 0.4 * x, 1.0).sample(jax.random.key(0)), float)
        ours, theirs = microseconds(family, bare, x, y)
        print(f"| {name} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    main()
