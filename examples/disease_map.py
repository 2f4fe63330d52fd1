"""Smooth the rates of a disease over a map with BYM2. The map and the cases are simulated."""

import jax.numpy as jnp
import numpy as np
import pandas as pd

import probjax as pj


@pj.model
def disease(m, districts, district, expected, cases=None):
    scale = m.param("scale", pj.HalfNormal(1))
    mixing = m.param("mixing", pj.Beta(2, 2))
    effect = m.process("effect", pj.BYM2(districts, scale, mixing), at=district)
    risk = m.derive("risk", jnp.exp(m.param("intercept", pj.Normal(0, 1)) + effect))
    m.observe("cases", pj.Poisson(expected * risk), cases)


# Districts A1 to H8 make a chessboard, and there is one island.
board = np.array([[f"{file}{rank}" for file in "ABCDEFGH"] for rank in range(1, 9)])
pairs = [pair for own in (board, board.T) for pair in zip(own[:-1].flat, own[1:].flat, strict=True)]
districts = pj.adjacency(pairs, labels=[*board.flat, "Isle"])

rng = np.random.default_rng(0)
north, east = np.divmod(np.arange(64), 8)
risk = np.exp(np.append(0.5 * np.sin(north / 2) + 0.1 * (east - 3.5), 0) + rng.normal(0, 0.1, 65))
table = pd.DataFrame({"district": [*board.flat, "Isle"], "expected": rng.uniform(5, 40, 65)})
table["cases"] = rng.poisson(table.expected * risk)
reported = table[table.district != "D4"]  # It stays on the map, and its neighbours inform it.

post = pj.sample(disease.from_table(reported, districts=districts))
print(post.summary().loc[["intercept", "scale", "mixing"]])

smoothed = post.predict(table)["risk"]
table = table.assign(raw=table.cases / table.expected, smoothed=smoothed.mean(axis=0), truth=risk)
table["chance_above_1"] = (smoothed > 1).mean(axis=0)
print(table.set_index("district").loc[["A1", "D4", "H4", "Isle"]].round(2))
