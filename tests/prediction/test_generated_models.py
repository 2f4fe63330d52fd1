"""Any subset or permutation of the fitted rows is predicted by those rows' fitted means.

The models are generated. Their sizes often coincide, so that nothing can be told from a length.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import probjax as pj
from probjax.modeling.analysis import target_of
from tests.prediction.known import Known

pytestmark = pytest.mark.unoptimised

# Each takes the array module, the data, and a function that declares an effect for each group.
TERMS = {
    "slope": lambda xp, d, effect: d["x"],
    "centred": lambda xp, d, effect: d["x"] - xp.mean(d["x"]),
    "scaled": lambda xp, d, effect: (d["z"] - d["z"].mean()) / xp.std(d["z"]),
    "since first": lambda xp, d, effect: d["x"] - d["x"][0],
    "by length": lambda xp, d, effect: d["z"] / len(d["z"]),
    "knots": lambda xp, d, effect: xp.abs(
        d["x"][:, None] - xp.quantile(d["x"], np.linspace(0, 1, 4))
    ).sum(axis=1),
    "matrix": lambda xp, d, effect: (d["W"] - d["W"].mean(axis=0)) @ np.arange(1.0, 5),
    "intercepts": lambda xp, d, effect: effect("g")[d["g"].codes],
    "slopes": lambda xp, d, effect: effect("h")[d["h"].codes] * d["x"],
    "centred effects": lambda xp, d, effect: (lambda a: a - a.mean())(effect("g"))[d["g"].codes],
    "cells": lambda xp, d, effect: effect("g", "h")[d["g"].codes, d["h"].codes],
    "group predictor": lambda xp, d, effect: d["u"][d["g"].codes],
    "centred group predictor": lambda xp, d, effect: (d["v"] - xp.mean(d["v"]))[d["h"].codes],
    "per group": lambda xp, d, effect: (lambda w: w - w.max())(d["g"].per_group(d["w"]))[
        d["g"].codes
    ],
    "within": lambda xp, d, effect: d["x"] - group_means(d["x"], d["h"])[d["h"].codes],
    "one label": lambda xp, d, effect: 1.0 * (d["g"] == "g1"),
    "indicators": lambda xp, d, effect: jax.nn.one_hot(d["h"].codes, len(d["h"])) @ effect("h"),
}


def group_means(x, g):
    return jax.ops.segment_sum(x, g.codes, len(g)) / jnp.bincount(g.codes, length=len(g))


def generate(rng):
    """A model, and a table of its rows."""
    rows = rng.choice([4, 4, 8, 12])
    sizes = rng.choice([2, 4, 4], 2)
    g, h = (rng.permutation(np.arange(rows) % size) for size in sizes)
    u, v = (rng.normal(size=size) for size in sizes)
    table = {
        "g": np.char.add("g", g.astype(str)),
        "h": np.char.add("h", h.astype(str)),
        "x": rng.normal(size=rows),
        "z": rng.integers(100, size=rows) + 100 * np.arange(rows),
        "w": rng.normal(size=sizes[0])[g],
        "W": rng.normal(size=(rows, 4)),
        "y": rng.normal(size=rows),
    }
    terms = rng.choice(list(TERMS), rng.integers(1, 6), replace=False).tolist()
    xp = np if rng.random() < 0.5 else jnp

    def statements(m, **d):
        mu = 0.0
        for term in terms:

            def effect(*over, name=f"{term} effect"):
                return m.param(name, pj.Normal(0, 1), over=tuple(d[key] for key in over))

            mu = mu + m.param(term, pj.Normal(0, 1)) * TERMS[term](xp, d, effect)
        m.observe("y", pj.Normal(m.derive("mu", mu), 1), d["y"])

    data = table | {"u": u, "v": v}
    if rng.random() < 0.5:
        model = pj.model(statements)(**data)
    else:
        model = pj.model(lambda m, data: statements(m, **data))(data)
    if rng.random() < 0.7:
        table |= {"u": u[g], "v": v[h]}
    return model, table


def some_values(model, seed):
    """Every prior is a standard normal. Most models draw in NumPy, which compiles nothing."""
    if seed % 6 == 0:
        return {name: draws[0] for name, draws in model.simulate(1, seed=seed).items()}
    target, rng = target_of(model), np.random.default_rng([seed, 1])
    blocks = {block.name: rng.normal(size=block.shape) for block in target.layout.blocks}
    return target.program.evaluate(target.program.outputs.values, blocks)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_fitted_rows_in_any_selection_get_their_fitted_means(seed):
    rng = np.random.default_rng(seed)
    model, table = generate(rng)
    truth = some_values(model, seed)
    result = Known(model, **truth)
    count = len(truth["mu"])
    for rows in (rng.permutation(count), rng.choice(count, rng.choice([1, 2, 4]))):
        found = result.predict({name: column[rows] for name, column in table.items()}, draws=1)
        np.testing.assert_allclose(found["mu"][0], truth["mu"][rows], rtol=1e-9, atol=1e-9)
