"""The records in which a family declares its structure to the transforms and the fits.

Their fields are the family's parameters as it stores them: arrays, or a program's slot numbers.
"""

from typing import NamedTuple

from jax import Array


class LocationScale(NamedTuple):
    """The unconstrained value is `loc + scale * z`, and z depends only on `others`.

    `scale` is None if the elements are correlated. The matrix is then among `others`, and
    `Distribution._scale_factor` gives what multiplies z.
    """

    loc: Array
    scale: Array | None
    others: tuple[Array, ...] = ()


class TypicalStart(NamedTuple):
    """Most of the mass is within a few `spread`s (None if unknown) of `centre`.

    With `unconstrained`, these describe the unconstrained value, and otherwise the value itself.
    """

    centre: Array
    spread: Array | None
    unconstrained: bool = False
