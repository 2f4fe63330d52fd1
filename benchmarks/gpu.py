"""probjax beside NumPyro and PyTorch on one card: python benchmarks/gpu.py [--small].

It makes its own data, and needs only probjax, NumPyro and PyTorch. Each job runs in a new process
and is stopped at its limit; the limits add up to under 8 minutes. A job runs twice, cold and then
warm, warm-up included. Both samplers use float64, four vectorized chains for the regression and
1,024 for the hierarchy. `--small` shrinks every job, to try the script on a CPU.
"""

import argparse
import json
import os
import subprocess
import sys
import time
import warnings

import jax
import numpy as np

import probjax as pj

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("job", nargs="?", help=argparse.SUPPRESS)
parser.add_argument("--small", action="store_true")
args = parser.parse_args()
ROWS, COLUMNS, CHAINS, GROUPS, IMAGES = (
    (5000, 10, 128, 10, 2000) if args.small else (1_000_000, 100, 1024, 100, 60_000)
)
DRAWS, SHORT_DRAWS, NUMPYRO_WARMUP = 250, 100, 250
rng = np.random.default_rng(0)


def logistic_data():
    X = rng.normal(size=(ROWS, COLUMNS))
    return X, (rng.logistic(X @ rng.normal(size=COLUMNS) / COLUMNS**0.5) > 0).astype(float)


def grouped_data():
    group = np.repeat(np.arange(GROUPS), 10)
    return group, rng.normal(rng.normal(0, 0.3, GROUPS)[group])


def image_data():
    return rng.random((IMAGES, 28, 28, 1), np.float32), rng.integers(10, size=IMAGES)


@pj.model
def logistic(m, X, y):
    beta = m.param("beta", pj.Normal(0, 1), shape=COLUMNS)
    m.observe("y", pj.Bernoulli(logits=X @ beta), y)


@pj.model
def hierarchy(m, group, y):
    mu, tau = m.param("mu", pj.Normal(0, 1)), m.param("tau", pj.HalfNormal(1))
    alpha = m.param("alpha", pj.Normal(mu, tau), shape=GROUPS)
    m.observe("y", pj.Normal(alpha[group], m.param("sigma", pj.HalfNormal(1))), y)


def probjax_mle():
    model = logistic(*logistic_data())
    return lambda seed: pj.fit_mle(model, device=jax.devices()[0])


def probjax_sampler(model, **settings):
    settings |= {"device": jax.devices()[0], "vectorize": True, "progress": False}
    return lambda seed: dict(pj.sample(model, seed=seed, **settings).draws)


def probjax_nuts():
    return probjax_sampler(logistic(*logistic_data()), draws=DRAWS)


def probjax_chains():
    model = hierarchy(*grouped_data())
    return probjax_sampler(model, method="hmc", chains=CHAINS, draws=SHORT_DRAWS)


def probjax_cnn():
    (X, y), network = image_data(), pj.nn.cnn((28, 28, 1), [8, 16], [128], 10)
    settings = {"epochs": 1, "device": jax.devices()[0], "progress": False}
    return lambda seed: pj.nn.train(network, X, y, seed=seed, **settings)


def numpyro_sampler(model, data, chains, draws):
    from numpyro.infer import MCMC, NUTS

    def chain(key, *data):
        mcmc = MCMC(NUTS(model), num_warmup=NUMPYRO_WARMUP, num_samples=draws, progress_bar=False)
        mcmc.run(key, *data)
        return mcmc.get_samples()

    # Under one jit, since a second `mcmc.run` would compile its loop again.
    run = jax.jit(jax.vmap(chain, in_axes=(0, None, None)))
    return lambda seed: jax.device_get(run(jax.random.split(jax.random.key(seed), chains), *data))


def numpyro_nuts():
    from numpyro import distributions, sample

    def model(X, y):
        beta = sample("beta", distributions.Normal(0, 1).expand([COLUMNS]))
        sample("y", distributions.Bernoulli(logits=X @ beta), obs=y)

    return numpyro_sampler(model, logistic_data(), 4, DRAWS)


def numpyro_chains():
    from numpyro import deterministic, distributions, sample

    def model(group, y):
        mu, tau = (
            sample("mu", distributions.Normal(0, 1)),
            sample("tau", distributions.HalfNormal()),
        )
        alpha = deterministic(
            "alpha", mu + tau * sample("z", distributions.Normal().expand([GROUPS]))
        )
        sigma = sample("sigma", distributions.HalfNormal())
        sample("y", distributions.Normal(alpha[group], sigma), obs=y)

    return numpyro_sampler(model, grouped_data(), CHAINS, SHORT_DRAWS)


def torch_cnn():
    import torch
    from torch import nn

    device, (X, y) = "cuda" if torch.cuda.is_available() else "cpu", image_data()
    layers = []
    for inputs, outputs in ((1, 8), (8, 16)):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()]
    network = nn.Sequential(
        *layers, nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10)
    )
    network.to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(network.parameters(), fused=True)

    def epoch(seed):
        images, labels = torch.tensor(X).to(device).permute(0, 3, 1, 2), torch.tensor(y).to(device)
        for rows in torch.randperm(len(y), device=device).split(64):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(network(images[rows]), labels[rows])
            loss.backward()
            optimizer.step()
        return loss.item()

    return epoch


LIMITS = {
    probjax_mle: 45,
    probjax_nuts: 70,
    numpyro_nuts: 130,
    probjax_chains: 55,
    numpyro_chains: 100,
    probjax_cnn: 35,
    torch_cnn: 35,
}


def measure(job):
    run, figures = job(), {}
    for seed, phase in enumerate(("cold_s", "warm_s")):
        start = time.perf_counter()
        result = run(seed)
        figures[phase] = round(time.perf_counter() - start, 2)
    if isinstance(result, dict):
        ess = min(np.min(pj.ess(draws)) for name, draws in result.items() if name != "z")
        figures |= {"ess": round(ess), "warm_ess_per_s": round(ess / figures["warm_s"], 1)}
    if job is not torch_cnn:
        figures["device"] = jax.devices()[0].device_kind
    return figures


def main():
    results = {}
    for job, limit in LIMITS.items():
        command = [sys.executable, __file__, job.__name__, *["--small"] * args.small]
        try:
            output = subprocess.run(command, stdout=subprocess.PIPE, timeout=limit, check=True)
            results[job] = json.loads(output.stdout)
        except subprocess.SubprocessError as error:
            results[job] = {"error": str(error)}
        print(job.__name__, results[job], flush=True)
    for label, key, above, below in [
        ("Regression, times NumPyro's ESS a second", "warm_ess_per_s", probjax_nuts, numpyro_nuts),
        ("Hierarchy, times NumPyro's", "warm_ess_per_s", probjax_chains, numpyro_chains),
        ("CNN, times PyTorch's speed", "warm_s", torch_cnn, probjax_cnn),
    ]:
        print(f"{label}: {results[above].get(key, np.nan) / results[below].get(key, np.nan):.2f}")


if __name__ == "__main__":
    if args.job is None:
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        main()
    else:
        warnings.simplefilter("ignore", pj.InferenceWarning)
        print(json.dumps(measure({job.__name__: job for job in LIMITS}[args.job])))
