"""Seconds an epoch for a small CNN and an MLP, in probjax and in PyTorch, on the same cores.

    python -m benchmarks.networks [--torch-python PATH] [--probjax-python PATH]

Each run has its own process, and the libraries take turns. Both train on the same 60,000 random
28×28 images, with Adam and shuffled batches of 64. The first epoch includes compiling; "later" is
the mean of the others. PyTorch has channels-last images and its fused Adam.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time

import numpy as np

RATE, BATCH = 3e-4, 64


def run_probjax(name, X, y, epochs):
    import optax

    import probjax as pj

    if name == "cnn":
        network = pj.nn.cnn((28, 28, 1), [8, 16], [128], 10)
    else:
        network, X = pj.nn.mlp(784, [128], 10), X.reshape(-1, 784)

    def seconds(count):
        start = time.perf_counter()
        settings = {"epochs": count, "batch_size": BATCH, "progress": False}
        pj.nn.train(network, X, y, optimizer=optax.adam(RATE), **settings)
        return time.perf_counter() - start

    # The second call finds its code compiled, but checks the data and traces again.
    return network.weight_count, seconds(1), seconds(epochs) / epochs


def run_torch(name, X, y, epochs):
    import torch
    from torch import nn

    X, y = torch.from_numpy(X).permute(0, 3, 1, 2), torch.from_numpy(y)
    layers = [nn.Linear(784, 128), nn.ReLU(inplace=True), nn.Linear(128, 10)]
    if name == "cnn":
        # Pooling before the ReLU gives the same result for less work.
        first = [nn.Conv2d(1, 8, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()]
        second = [nn.Conv2d(8, 16, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()]
        layers = [*first, *second, nn.Flatten(), *layers]
    else:
        X = X.reshape(-1, 784)
    network = nn.Sequential(*layers).to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(network.parameters(), RATE, fused=True)

    def seconds(count):
        start = time.perf_counter()
        for _ in range(count):
            for rows in torch.randperm(len(X)).split(BATCH):
                optimizer.zero_grad()
                nn.functional.cross_entropy(network(X.index_select(0, rows)), y[rows]).backward()
                optimizer.step()
        return time.perf_counter() - start

    return sum(p.numel() for p in network.parameters()), seconds(1), seconds(epochs) / epochs


def work(library, name, rows, epochs):
    rng = np.random.default_rng(0)
    X = 2 * rng.random((rows, 28, 28, 1), np.float32) - 1
    run = run_probjax if library == "probjax" else run_torch
    print(json.dumps(run(name, X, rng.integers(10, size=rows), epochs)))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--probjax-python", default=sys.executable)
    parser.add_argument("--torch-python", default=sys.executable)
    parser.add_argument("--networks", nargs="+", choices=["cnn", "mlp"], default=["cnn", "mlp"])
    parser.add_argument("--rows", type=int, default=60_000)
    parser.add_argument("--epochs", type=int, default=2, help="timed after the first")
    parser.add_argument("--repeats", type=int, default=3, help="the median is reported")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        return work(args.worker, args.networks[0], args.rows, args.epochs)
    pythons = {"probjax": args.probjax_python, "torch": args.torch_python}
    for name in args.networks:
        runs = {library: [] for library in pythons}
        for library in [*pythons] * args.repeats:
            options = (
                f"--worker {library} --networks {name} --rows {args.rows} --epochs {args.epochs}"
            )
            command = [pythons[library], "-m", "benchmarks.networks", *options.split()]
            runs[library].append(json.loads(subprocess.check_output(command)))
        later = {}
        for library, results in runs.items():
            weights, first, later[library] = map(statistics.median, zip(*results, strict=True))
            each = ", ".join(f"{result[2]:.2f}" for result in results)
            print(
                f"{name} {library:8}{weights:8,.0f} weights   first epoch {first:5.2f} s   "
                f"later {later[library]:5.2f} s ({each})"
            )
        print(f"{name}: probjax is {later['torch'] / later['probjax']:.2f} times as fast")


if __name__ == "__main__":
    main()
