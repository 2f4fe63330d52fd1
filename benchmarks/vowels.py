"""The textbook's vowel classifier against softmax regression, by five-fold cross-entropy.

python -m benchmarks.vowels FILE        (vowels.csv: Clopper, Pisoni and de Jong, 2005)
"""

import sys

import numpy as np
import optax
import pandas as pd

import probjax as pj


def read(path):
    table = pd.read_csv(path).query("Target not in ['frogs', 'logs']")
    X = pd.get_dummies(table[["Backness", "Height", "duration", "Dialect"]], dtype=float)
    return X.to_numpy(), pj.groups(table["Target"]).codes


def compare(X, y, held, rate=2e-4):
    """Held-out cross-entropy and accuracy. The MLP stops early on a part of its training rows."""
    X = (X - X[~held].mean(0)) / X[~held].std(0)
    stopping = {"epochs": 1000, "validation": 0.15, "patience": 30, "optimizer": optax.adam(rate)}
    to_the_end = {"epochs": 200, "batch_size": len(X), "optimizer": optax.lbfgs()}
    penalty = 0.1 / np.sum(~held)  # The textbook's 0.1 on the summed loss.
    softmax = pj.nn.mlp(9, [], 10, dtype=float)
    results = {
        "mlp": pj.nn.train(pj.nn.mlp(9, [128, 64], 10), X[~held], y[~held], **stopping),
        "softmax": pj.nn.train(softmax, X[~held], y[~held], weight_decay=penalty, **to_the_end),
    }
    return pd.DataFrame(
        {
            "cross_entropy": -np.mean(np.asarray(trained.predict(X[held]).log_prob(y[held]))),
            "accuracy": np.mean(trained.classify(X[held]) == y[held]),
            "epoch": trained.epoch,
        }
        for trained in results.values()
    ).set_axis(list(results))


if __name__ == "__main__":
    X, y = read(sys.argv[1])
    fold = np.random.default_rng(0).permutation(len(y)) % 5
    table = pd.concat({k: compare(X, y, fold == k) for k in range(5)})
    print(table, table.groupby(level=1).mean(), sep="\n")
