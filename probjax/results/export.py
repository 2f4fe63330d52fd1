"""A posterior in ArviZ's form."""

from collections.abc import Callable
from typing import Any

import numpy as np

from probjax.modeling.prediction.pointwise import (
    likelihood_terms,
    log_likelihoods,
    observed_terms,
    row_weights,
    rows_of,
)
from probjax.results.record import PosteriorRecord

_ARVIZ_NAMES = {
    "divergent": "diverging",
    "steps": "n_steps",
    "acceptance": "acceptance_rate",
    "log_density": "lp",
}


def to_arviz(
    post: PosteriorRecord, log_likelihood: bool, predict: Callable[[], dict[str, np.ndarray]] | None
) -> Any:
    """An `InferenceData` before ArviZ 1, and a `DataTree` since.

    `predict` draws the posterior predictive group, if that is wanted.
    """
    try:
        import arviz
        import xarray
    except ImportError as error:
        raise ImportError("This needs ArviZ: pip install arviz") from error

    def by_chain(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {n: x.reshape(*post.stats["steps"].shape, *x.shape[1:]) for n, x in arrays.items()}

    groups: dict[str, Any] = {
        "posterior": {name: np.array(x) for name, x in post.draws.items()},
        "sample_stats": {_ARVIZ_NAMES.get(n, n): np.array(x) for n, x in post.stats.items()},
    }
    coords: dict[str, Any] = {
        f"{quantity.name}_dim_{axis}": _coordinate(labels)
        for quantity in post._quantities
        for axis, labels in enumerate(quantity.axis_labels)
    }
    if post.model is not None or log_likelihood or predict is not None:
        observed = observed_terms(post)
        terms = likelihood_terms(post, None) if log_likelihood else []
        data = rows_of(post, list(dict.fromkeys(observed + terms))) if observed + terms else {}
        # ArviZ would count a row that is left out as one predicted with certainty.
        kept = {name: np.flatnonzero(row_weights(rows)) for name, rows in data.items()}
        coords |= {f"{name}_dim_0": rows for name, rows in kept.items()}
        groups["observed_data"] = {n: np.atleast_1d(data[n].value)[kept[n]] for n in observed}
        if log_likelihood:
            found = log_likelihoods(post, terms)
            groups["log_likelihood"] = by_chain({n: found[n][:, kept[n]] for n in terms})
        if predict is not None:
            found = {n: x if x.ndim > 1 else x[:, None] for n, x in predict().items()}
            groups["posterior_predictive"] = by_chain({n: found[n][:, kept[n]] for n in observed})

    def labelled_array(name: str, x: np.ndarray, group: str) -> Any:
        # Every axis is named here, since each version of ArviZ numbers the rest in its own way.
        dims = [] if group == "observed_data" else ["chain", "draw"]
        dims += [f"{name}_dim_{axis}" for axis in range(x.ndim - len(dims))]
        along = {d: coords.get(d, np.arange(n)) for d, n in zip(dims, x.shape, strict=True)}
        return xarray.DataArray(x, along, dims)

    sets = {
        group: xarray.Dataset({n: labelled_array(n, x, group) for n, x in arrays.items()})
        for group, arrays in groups.items()
        if arrays
    }
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**sets)
    return xarray.DataTree.from_dict(sets)


def _coordinate(labels: Any) -> list[Any]:
    """Numbers as they are, and any other labels as text, which every ArviZ file can hold."""
    return list(labels if all(isinstance(x, int | float) for x in labels) else map(str, labels))
