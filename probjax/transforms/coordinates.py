"""What a checkpoint keeps of the Gaussian effects' coordinates, to build the same ones again."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np


class Singular(Exception):
    """The effects have no mode, or their precision cannot be factorised to enough digits."""


class Quadratic(NamedTuple):
    """For each row of a curve with predictor η: slope (η - centre) - curvature (η - centre)²/2."""

    centre: np.ndarray
    slope: np.ndarray
    curvature: np.ndarray

    @property
    def slope_at_zero(self) -> np.ndarray:
        return self.slope + self.curvature * self.centre


Quadratics = Mapping[str, Quadratic]  # By the name of the term.


class Coordinates(NamedTuple):
    """The parameters that are standardised or collapsed, and the quadratics for doing so."""

    effects: tuple[str, ...] = ()
    quadratics: Quadratics = MappingProxyType({})
