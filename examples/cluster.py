"""Fit, sample and train with the rows shared among the devices of several hosts.

Start this once on each host, numbering them from 0. ADDRESS is host 0's, with any free port:

    python examples/cluster.py --coordinator ADDRESS:PORT --processes 2 --number 0
    python examples/cluster.py --coordinator ADDRESS:PORT --processes 2 --number 1

Under Slurm that is `srun sh -c 'python examples/cluster.py --coordinator ADDRESS:PORT
--processes $SLURM_NTASKS --number $SLURM_PROCID'`. With no arguments it uses this host's devices.
"""

import argparse

import jax
import numpy as np

import probjax as pj

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--coordinator")
parser.add_argument("--processes", type=int)
parser.add_argument("--number", type=int)
args = parser.parse_args()
if args.coordinator:
    # JAX's coordinator has no password. Listen on that one address, on a network that you trust.
    jax.distributed.initialize(
        args.coordinator, args.processes, args.number, coordinator_bind_address=args.coordinator
    )


@pj.model
def logistic(m, X, y):
    beta = m.param("beta", pj.Normal(0, 2), shape=X.shape[1])
    m.observe("y", pj.Bernoulli(logits=X @ beta), y)


# Every process holds all the rows, makes the same calls, and gets the whole result.
rng = np.random.default_rng(0)
X = rng.normal(size=(2001, 3))
y = (rng.logistic(X @ [1.0, -0.5, 0.0]) > 0).astype(int)

results = {
    "fit": pj.fit_mle(logistic(X, y), device="all"),
    "posterior": pj.sample(logistic(X, y), draws=400, device="all", shard="rows"),
    "network": pj.nn.train(pj.nn.mlp(3, [8], 2), X, y, epochs=3, device="all"),
}
if jax.process_index() == 0:
    for name, result in results.items():
        print(f"On {result.device}:", result, sep="\n")
        result.save(f"{name}.probjax")
