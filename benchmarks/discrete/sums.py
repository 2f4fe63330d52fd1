"""The time of a summed model's gradient, beside the same sum written by hand.

    python -m benchmarks.discrete.sums

Each gradient is timed inside a compiled loop on one core, as in a sampler. By hand, the sum is
`logsumexp` of a table: of probjax's own densities, or of bare formulas that check nothing.
"""

import time

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import logsumexp
from jax.scipy.special import gammaln

import probjax as pj
from probjax.modeling.analysis import target_of
from probjax.runtime.compiling import compiled
from probjax.transforms.summing.plan import plan_sums
from probjax.transforms.summing.summed import sum_out

FORMS = ("summed", "families", "formulas")
GRADIENTS = 100
REPEATS = 7


@pj.model
def mixture(m, form, y):
    w = m.param("w", pj.Dirichlet(np.ones(3)))
    mu = m.param("mu", pj.Normal(0, 10), shape=3)
    sd = m.param("sd", pj.HalfNormal(2), shape=3)
    if form == "summed":
        z = m.param("z", pj.Categorical(w), shape=len(y))
        return m.observe("y", pj.Normal(mu[z], sd[z]), y)
    if form == "families":
        logs = pj.Normal(mu[:, None], sd[:, None]).log_prob(y)
    else:
        logs = jax.scipy.stats.norm.logpdf(y, mu[:, None], sd[:, None])
    m.add("y", logsumexp(jnp.log(w)[:, None] + logs, axis=0))


@pj.model
def latent_classes(m, form, y):
    w = m.param("w", pj.Dirichlet(np.ones(3)))
    p = m.param("p", pj.Beta(1, 1), shape=(3, y.shape[1]))
    if form == "summed":
        z = m.param("z", pj.Categorical(w), shape=len(y))
        return m.observe("y", pj.Bernoulli(p[z]), y)
    if form == "families":
        logs = pj.Bernoulli(p[:, None]).log_prob(y)
    else:
        logs = jnp.where(y == 1, jnp.log(p[:, None]), jnp.log1p(-p[:, None]))
    m.add("y", logsumexp(jnp.log(w)[:, None] + logs.sum(axis=-1), axis=0))


@pj.model
def n_mixture(m, form, x, y):
    b = m.param("b", pj.Normal(0, 2), shape=2)
    p = m.param("p", pj.Beta(1, 1))
    log_rate = b[0] + b[1] * x
    if form == "summed":
        n = m.param("n", pj.Truncated(pj.Poisson(log_rate=log_rate), high=60))
        return m.observe("y", pj.Binomial(n[:, None], p), y)
    n = jnp.arange(61.0)[:, None]
    each = n[..., None]
    if form == "families":
        prior, logs = pj.Poisson(log_rate=log_rate).log_prob(n), pj.Binomial(each, p).log_prob(y)
    else:
        prior = n * log_rate - jnp.exp(log_rate) - gammaln(n + 1)
        ways = gammaln(each + 1) - gammaln(y + 1) - gammaln(each - y + 1)
        logs = jnp.where(y <= each, ways, -jnp.inf) + y * jnp.log(p) + (each - y) * jnp.log1p(-p)
    m.add("y", logsumexp(prior + logs.sum(axis=-1), axis=0))


@pj.model
def change_point(m, form, t, y):
    rates = m.param("rates", pj.Exponential(1.0), shape=2)
    if form == "summed":
        k = m.param("k", pj.DiscreteUniform(0, len(t) - 1))
        return m.observe("y", pj.Poisson(jnp.where(t < k, rates[0], rates[1])), y)
    if form == "families":
        early, late = pj.Poisson(rates[:, None]).log_prob(y)
    else:
        early, late = y * jnp.log(rates[:, None]) - rates[:, None] - gammaln(y + 1)
    m.add("y", late.sum() + logsumexp(jnp.cumsum(early - late) - (early - late)))


def gradients(target, x):
    def step(_, x):
        value, gradient = jax.value_and_grad(target.log_density)(x)
        return x + 1e-12 * (gradient + value)

    def goes_on(state):
        return state[0] < GRADIENTS

    return jax.lax.while_loop(goes_on, lambda state: (state[0] + 1, step(*state)), (0, x))[1]


def microseconds(model):
    target = target_of(model)
    target = sum_out(target, plan_sums(target))
    x = np.full(target.layout.size, 0.1)
    run = compiled(gradients, target, x, hot_loop=True, one_core=True)
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        run(target, x).block_until_ready()
        times.append(time.perf_counter() - start)
    return 1e6 * min(times) / GRADIENTS


def main():
    rng = np.random.default_rng(0)
    cases = [
        *((mixture, (rng.normal(size=n),)) for n in (10_000, 100_000)),
        (latent_classes, (rng.integers(2, size=(5000, 8)),)),
        (n_mixture, (rng.normal(size=200), rng.poisson(2, (200, 4)))),
        *((change_point, (np.arange(n), rng.poisson(2, n))) for n in (10_000, 100_000)),
    ]
    print("| Model | Rows | Summed, µs | By hand, with families | With bare formulas |")
    print("|---|---|---|---|---|")
    for function, data in cases:
        times = (f"{microseconds(function(form, *data)):,.0f}" for form in FORMS)
        print(f"| `{function.__name__}` | {len(data[0]):,} | {' | '.join(times)} |", flush=True)


if __name__ == "__main__":
    main()
