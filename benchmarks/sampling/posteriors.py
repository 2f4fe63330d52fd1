"""What every library is asked for, and the data preparation that the peers share."""

from typing import Any

import numpy as np

from models import posteriordb_data, structured_data
from models.posteriordb_data import BENCHMARK
from models.structured_data import SEASONS, STRUCTURED

CHAINS = 4
DRAWS = 1000

Data = dict[str, Any]
Draws = dict[str, np.ndarray]

SETS = {"the first ten": BENCHMARK, "the structured eight": STRUCTURED}


def _with_sds(*factors: str) -> tuple[str, ...]:
    return ("beta", *factors, *(f"sd_{factor}" for factor in factors))


# Those of posteriordb's reference draws; where it has none, every natural-scale parameter.
QUANTITIES = {
    "eight_schools": ("theta", "mu", "tau"),
    "kidscore": ("beta", "sigma"),
    "logearn": ("beta", "sigma"),
    "arK": ("alpha", "beta", "sigma"),
    "garch11": ("mu", "alpha0", "alpha1", "beta1"),
    "gauss_mix": ("mu", "sigma", "theta"),
    "gp_poisson": ("rho", "alpha", "f"),
    "irt_2pl": ("sigma_theta", "sigma_a", "sigma_b", "mu_b", "theta", "a", "b"),
    "radon": ("sigma_y", "sigma_alpha", "sigma_beta", "mu_alpha", "mu_beta", "alpha", "beta"),
    "diamonds": ("b", "Intercept", "sigma"),
    "election88": _with_sds("age", "edu", "age_edu", "state", "region_full"),
    "radon_all": ("sigma_y", "sigma_alpha", "sigma_beta", "mu_alpha", "mu_beta", "alpha", "beta"),
    "grouseticks": _with_sds("BROOD", "INDEX", "LOCATION"),
    "sat": ("theta", "mu", "tau", "correlation", "xi"),
    "discoveries": ("mean", "amplitude", "length", "f"),
    "volatility": ("mu", "phi", "sigma", "h"),
    "uk_drivers": ("s", "beta", "level", "seasonal"),
    "nyc": ("beta0", "sigma", "rho", "theta", "phi"),
}


def load_data(posterior: str) -> Data:
    source = structured_data if posterior in STRUCTURED else posteriordb_data
    return source.load_data(posterior)


def prepare(posterior: str, raw: Data) -> Data:
    """The arguments of a peer's model: design matrices built, indices counting from 0."""
    if posterior in STRUCTURED:
        return raw
    match posterior:
        case "eight_schools":
            return {"y": raw["y"].astype(float), "sigma": raw["sigma"].astype(float)}
        case "kidscore":
            X = _interaction(raw["mom_hs"], raw["mom_iq"])
            return {"X": X, "y": raw["kid_score"].astype(float)}
        case "logearn":
            return {"X": _interaction(raw["height"], raw["male"]), "y": np.log(raw["earn"])}
        case "arK":
            y, order = raw["y"], raw["K"]
            lags = [y[order - lag : -lag] for lag in range(1, order + 1)]
            return {"X": np.column_stack(lags), "y": y[order:]}
        case "garch11":
            return {"y": raw["y"], "sigma1": raw["sigma1"]}
        case "gauss_mix" | "irt_2pl":
            return {"y": raw["y"]}
        case "gp_poisson":
            return {"x": raw["x"].astype(float), "k": raw["k"]}
        case "radon":
            county, floor = raw["county_idx"] - 1, raw["floor_measure"].astype(float)
            return {"J": raw["J"], "county": county, "x": floor, "y": raw["log_radon"]}
        case "diamonds":
            X = raw["X"][:, 1:]
            return {"X": X - X.mean(axis=0), "y": raw["Y"]}
    raise ValueError(f"{posterior!r} is not one of {', '.join(QUANTITIES)}.")


def _interaction(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(a)), a, b, a * b])


def seasonal_basis(count: int) -> np.ndarray:
    """The matrix that gives a season's values from its first 11, and from each year's sum."""
    sums = np.tri(count) - np.tri(count, k=-SEASONS)
    sums[: SEASONS - 1] = np.eye(SEASONS - 1, count)
    return np.linalg.inv(sums)
