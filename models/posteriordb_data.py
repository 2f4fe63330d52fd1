"""Data and reference draws from posteriordb, in the folder that PROBJAX_REFERENCE_DATA names."""

import json
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

# Short name -> posteriordb's names for the data and the model; None where it has no draws.
_SOURCES = {
    "eight_schools": ("eight_schools", "eight_schools_noncentered"),
    "kidscore": ("kidiq", "kidscore_interaction"),
    "logearn": ("earnings", "logearn_interaction"),
    "arK": ("arK", "arK"),
    "garch11": ("garch", "garch11"),
    "gauss_mix": ("low_dim_gauss_mix", "low_dim_gauss_mix"),
    "gp_poisson": ("gp_pois_regr", "gp_pois_regr"),
    "irt_2pl": ("irt_2pl", None),
    "radon": ("radon_mn", None),
    "diamonds": ("diamonds", "diamonds"),
    "hmm_example": ("hmm_example", "hmm_example"),
    "lotka_volterra": ("hudson_lynx_hare", "lotka_volterra"),
    "one_compartment": ("one_comp_mm_elim_abs", "one_comp_mm_elim_abs"),
}
NAMES = tuple(_SOURCES)
BENCHMARK = NAMES[:10]


def load_data(name: str) -> dict[str, Any]:
    """The fields of a posterior's data."""
    return read_fields(_SOURCES[name][0])


def read_fields(data: str) -> dict[str, Any]:
    """A data file's fields as stored: arrays and Python scalars, with indices counting from 1."""
    fields = _read(f"data/data/{data}")
    return {key: np.asarray(v) if isinstance(v, list) else v for key, v in fields.items()}


def load_reference(name: str) -> dict[str, np.ndarray] | None:
    """Reference draws, name -> (chain, draw, ...), or None if posteriordb has none."""
    data, model = _SOURCES[name]
    if model is None:
        return None
    chains = _read(f"reference_posteriors/draws/draws/{data}-{model}")
    # Elements are stored in order as "beta[1]", "beta[2]"; none of these models has a matrix.
    elements: dict[str, list[np.ndarray]] = {}
    for label in chains[0]:
        draws = np.array([chain[label] for chain in chains], dtype=float)
        elements.setdefault(label.partition("[")[0], []).append(draws)
    return {
        key: draws[0] if key in chains[0] else np.stack(draws, axis=-1)
        for key, draws in elements.items()
    }


def reference_folder() -> Path:
    folder = os.environ.get("PROBJAX_REFERENCE_DATA")
    if not folder:
        raise FileNotFoundError(
            "Set PROBJAX_REFERENCE_DATA to a folder that holds a clone of stan-dev/posteriordb."
        )
    return Path(folder)


def _read(stem: str) -> Any:
    path = reference_folder() / "posteriordb" / "posterior_database" / f"{stem}.json.zip"
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read(path.stem))
