"""The data of the eight structured posteriors, with indices that count from 0.

Five are posteriordb's. grouseticks is lme4's, discoveries is R's, and the returns are MASS's SP500.
"""

from typing import Any

import numpy as np
import pandas as pd

from models.posteriordb_data import read_fields, reference_folder

Data = dict[str, Any]

STRUCTURED = (
    *("election88", "radon_all", "grouseticks", "sat"),
    *("discoveries", "volatility", "uk_drivers", "nyc"),
)
JITTER = 1e-8  # On the diagonal of the Gaussian process's correlation matrix.
SEASONS = 12
SUM_SCALE = 0.001  # The prior sd of the spatial field's mean.


def load_data(name: str) -> Data:
    """The arguments that every library's model of this posterior takes."""
    match name:
        case "election88":
            d = read_fields(name)
            black, female = d["black"], d["female"]
            X = np.column_stack([np.ones(d["N"]), black, female, d["v_prev_full"], black * female])
            names = ["age", "edu", "age_edu", "state", "region_full"]
            codes = np.array([d[factor] - 1 for factor in names])
            levels = [d[f"n_{factor}"] for factor in names]
            return {"X": X, "names": names, "codes": codes, "levels": levels, "y": d["y"]}
        case "radon_all":
            d = read_fields(name)
            x = d["floor_measure"].astype(float)
            return {"J": d["J"], "county": d["county_idx"] - 1, "x": x, "y": d["log_radon"]}
        case "grouseticks":
            t = _table("mixed/grouseticks")
            X = np.column_stack([np.ones(len(t)), t.YEAR == 96, t.YEAR == 97, t.cHEIGHT / 100])
            names = ["BROOD", "INDEX", "LOCATION"]
            codes = np.array([pd.factorize(t[factor], sort=True)[0] for factor in names])
            levels = (codes.max(axis=1) + 1).tolist()
            return {"X": X, "names": names, "codes": codes, "levels": levels, "y": t.TICKS.values}
        case "sat":
            d = read_fields(name)
            return {"item": d["ii"] - 1, "person": d["jj"] - 1, "y": d["y"]}
        case "discoveries":
            t = _table("series/discoveries")
            return {"x": t["year"].to_numpy(float), "y": t["count"].to_numpy()}
        case "volatility":
            returns = _table("series/sp500")["return"].to_numpy()
            return {"y": returns - returns.mean()}
        case "uk_drivers":
            d = read_fields(name)
            return {"X": np.column_stack([d["x"], d["w"]]), "y": d["y"]}
        case "nyc":
            d = read_fields("traffic_accident_nyc")
            return {
                "first": d["node1"] - 1,
                "second": d["node2"] - 1,
                "scaling": d["scaling_factor"],
                "log_exposure": np.log(d["E"]),
                "y": d["y"],
            }
    raise ValueError(f"{name!r} is not one of {', '.join(STRUCTURED)}.")


def _table(stem: str) -> pd.DataFrame:
    return pd.read_csv(reference_folder() / f"{stem}.csv")
