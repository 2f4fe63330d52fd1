"""Means, standard deviations, their Monte Carlo errors and ESS, all by ArviZ."""

import numpy as np
from arviz_stats.base import array_stats

from benchmarks.sampling.posteriors import Draws

# name -> "mean", "sd", "mcse_mean", "mcse_sd" or "ess" -> a number, or a list for an array
Moments = dict[str, dict[str, float | list[float]]]

_MOST_CHECKED = 100  # Entries of one quantity, so that the file of references stays small.


def summarise(draws: Draws) -> Moments:
    axes = {"chain_axis": 0, "draw_axis": 1}
    round_off = np.vectorize(lambda value: float(f"{value:.7g}"))
    moments = {}
    for name, x in draws.items():
        columns = {
            "mean": x.mean(axis=(0, 1)),
            "sd": x.std(axis=(0, 1), ddof=1),
            "mcse_mean": array_stats.mcse(x, method="mean", **axes),
            # From the squared deviations' own variance and ESS. The normal-theory sd / sqrt(2 ESS)
            # is far too small for heavy tails and for antithetic chains.
            "mcse_sd": array_stats.mcse(x, method="sd", **axes),
            # Antithetic chains inflate the bulk ESS.
            "ess": np.minimum(
                array_stats.ess(x, method="bulk", **axes),
                array_stats.ess(x, method="tail", prob=(0.05, 0.95), **axes),
            ),
        }
        moments[name] = {key: round_off(value).tolist() for key, value in columns.items()}
    return moments


def column(moments: Moments, key: str) -> np.ndarray:
    """One statistic of every scalar, in an order that depends only on the names."""
    return np.concatenate([np.ravel(moments[name][key]) for name in sorted(moments)])


def thinned(x: np.ndarray, first_axis: int = 0) -> np.ndarray:
    """The entries that are checked: evenly spaced along the axes from this one on, flattened."""
    flat = np.reshape(x, (*np.shape(x)[:first_axis], -1))
    return flat[..., :: -(-flat.shape[-1] // _MOST_CHECKED)]


def checked(moments: Moments, key: str) -> np.ndarray:
    """`column`, of those entries only."""
    return np.concatenate([thinned(moments[name][key]) for name in sorted(moments)])
