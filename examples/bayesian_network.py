"""A network as the mean function of a model. Its uncertainty widens away from the data."""

import jax
import matplotlib.pyplot as plt
import numpy as np

import probjax as pj


@pj.model
def curve(m, x, y=None):
    f = m.network("weights", pj.nn.mlp(1, [8], 1, activation=jax.nn.tanh), pj.Normal(0, 1))
    mean = m.derive("mean", f(x)[:, 0])
    m.observe("y", pj.Normal(mean, 0.25), y)


rng = np.random.default_rng(0)
x = np.concatenate([rng.uniform(-2, -1, 10), rng.uniform(1, 2, 10)])
y = np.sin(x) + rng.normal(0, 0.25, 20)
post = pj.sample(curve(x=x, y=y), method=pj.NUTS(target_accept=0.95))

grid = np.linspace(-6, 6, 121)
means = post.predict(x=grid)["mean"]
for place in (-6, -1.5, 0, 1.5, 6):
    print(f"x = {place:4}: the mean has sd {means[:, np.abs(grid - place).argmin()].std():.2f}")

plt.fill_between(grid, *np.quantile(means, [0.025, 0.975], axis=0), alpha=0.3, label="95% interval")
plt.plot(grid, means.mean(axis=0), label="posterior mean")
plt.plot(x, y, "k.", label="data")
plt.legend()
plt.savefig("bayesian_network.png")
