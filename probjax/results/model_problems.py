"""The problems that draws reveal in the model itself, whichever method made them."""

from collections.abc import Mapping

import numpy as np

from probjax.modeling.censoring import find_missed_limits
from probjax.modeling.prior_conflicts import find_prior_conflicts
from probjax.modeling.process_checks import find_poor_bases
from probjax.modeling.structure import Structure
from probjax.runtime.problems import Problem
from probjax.transforms.summing.truncation import Drawer, find_truncations


def find_model_problems(
    structure: Structure, draws: Mapping[str, np.ndarray], some_draws: Drawer
) -> tuple[Problem, ...]:
    """The problems that no better sampling could cure.

    Args:
        structure: The model's.
        draws: Those that are stored, each of shape (chain, draw, ...).
        some_draws: Gives about so many pooled draws of the named parameters, stored or not.
    """

    def moments(name: str) -> tuple[np.ndarray, np.ndarray]:
        return draws[name].mean((0, 1)), draws[name].std((0, 1))

    return (
        *find_missed_limits(structure),
        *find_poor_bases(structure, draws),
        *find_truncations(structure, some_draws),
        *find_prior_conflicts(structure, draws, moments),
    )
