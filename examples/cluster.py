"""Fit, sample and train on several hosts, each of which loads only its own rows.

Start this once on each host, numbering them from 0. ADDRESS is host 0's, with any free port:

    python examples/cluster.py --coordinator ADDRESS:PORT --processes 2 --number 0
    python examples/cluster.py --coordinator ADDRESS:PORT --processes 2 --number 1

Under Slurm, ask for one task a node, and give it all that node's GPUs:

    srun --nodes 2 --ntasks-per-node 1 --gpus-per-node 4 sh -c 'python examples/cluster.py \
        --coordinator ADDRESS:PORT --processes $SLURM_NTASKS --number $SLURM_PROCID'

With no arguments it uses this host's devices.
"""

import argparse

import jax
import numpy as np

import probjax as pj

FILES = 5

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--coordinator")
parser.add_argument("--processes", type=int, default=1)
parser.add_argument("--number", type=int, default=0)
args = parser.parse_args()
if args.coordinator:
    jax.distributed.initialize(
        args.coordinator,
        args.processes,
        args.number,
        # JAX's coordinator has no password. Listen on that one address, on a network you trust.
        coordinator_bind_address=args.coordinator,
        # If it detects Slurm or Open MPI, JAX gives each process just one of its host's GPUs.
        cluster_detection_method="deactivate",
    )


def read(file):
    """This stands in for reading one of the data's files."""
    rng = np.random.default_rng(file)
    X = rng.normal(size=(400 + file, 3))
    return X, (rng.logistic(X @ [1.0, -0.5, 0.0]) > 0).astype(int)


@pj.model
def logistic(m, X, y):
    beta = m.param("beta", pj.Normal(0, 2), shape=X.shape[1])
    m.observe("y", pj.Bernoulli(logits=X @ beta), y)


own_files = np.array_split(range(FILES), args.processes)[args.number]
X, y = map(np.concatenate, zip(*map(read, own_files), strict=True))

# Every process makes the same calls, and gets the whole result.
everywhere = {"device": "all", "local_rows": True}
results = {
    "fit": pj.fit_mle(logistic(X, y), **everywhere),
    "posterior": pj.sample(logistic(X, y), draws=400, **everywhere),
    "network": pj.nn.train(pj.nn.mlp(3, [8], 2), X, y, epochs=3, validation=0.2, **everywhere),
}
if jax.process_index() == 0:
    for name, result in results.items():
        print(f"On {result.device}:", result, sep="\n")
        result.save(f"{name}.probjax")
