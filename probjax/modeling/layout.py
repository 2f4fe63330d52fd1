"""The names, shapes and labels of a model's quantities, and their places in a flat vector."""

import itertools
import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probjax.distributions.supports import Shape


@dataclass(frozen=True)
class Quantity:
    """A parameter or a derived value. `labels` name the entries of its first axis."""

    name: str
    shape: Shape
    # Left out of comparisons, so that other labels find the same compiled code.
    labels: tuple[Any, ...] | None = field(default=None, compare=False)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def scalar_names(self) -> list[str]:
        """`mu`, `beta[0]` or `alpha[Anoka,1]`, for each element in C order."""
        if not self.shape:
            return [self.name]
        axes = [self.labels or range(self.shape[0]), *map(range, self.shape[1:])]
        return [f"{self.name}[{','.join(map(str, at))}]" for at in itertools.product(*axes)]


def scalar_names(quantities: Iterable[Quantity]) -> list[str]:
    """The row labels of a summary of these quantities."""
    return [name for quantity in quantities for name in quantity.scalar_names()]


def scalar_owners(quantities: Collection[Quantity]) -> np.ndarray:
    """For each row of that summary, the name of its quantity."""
    return np.repeat([q.name for q in quantities], [q.size for q in quantities])


@dataclass(frozen=True)
class Layout:
    """What a model declares, in the order that it does.

    `blocks` are the parameters again, in their unconstrained shapes; joined, they are the flat
    vector. `prior_of` pairs each prior term with the parameters that it belongs to.
    """

    parameters: tuple[Quantity, ...]
    blocks: tuple[Quantity, ...]
    derived: tuple[Quantity, ...]
    prior_of: tuple[tuple[str, tuple[str, ...]], ...]
    likelihoods: tuple[str, ...]

    @property
    def names(self) -> tuple[str, ...]:
        """The parameters' names."""
        return tuple(parameter.name for parameter in self.parameters)

    @property
    def quantities(self) -> tuple[Quantity, ...]:
        return self.parameters + self.derived

    @property
    def size(self) -> int:
        """The length of the flat vector."""
        return sum(block.size for block in self.blocks)

    @property
    def slices(self) -> dict[str, slice]:
        """Where each parameter lies in the flat vector."""
        ends = itertools.accumulate(block.size for block in self.blocks)
        return {b.name: slice(end - b.size, end) for b, end in zip(self.blocks, ends, strict=True)}

    def without(self, names: Collection[str]) -> "Layout":
        """The layout whose flat vector leaves these parameters out."""
        return replace(
            self,
            parameters=tuple(q for q in self.parameters if q.name not in names),
            blocks=tuple(q for q in self.blocks if q.name not in names),
        )

    def marks(self, slots: Iterable[int]) -> dict[int, str]:
        """The parameter in each free slot of a target's `Flow`. JAX sorts a dict by its keys."""
        return dict(zip(slots, sorted(self.names), strict=True))

    def split(self, x: Any) -> dict[str, Any]:
        """The blocks of a flat vector, NumPy or JAX. Any leading axes are kept."""
        if isinstance(x, np.ndarray):
            pieces: list[Any] = [x[..., place] for place in self.slices.values()]
        else:  # Its gradient is one concatenation; that of slices is a sum of padded copies.
            pieces = list(jax.lax.split(x, [block.size for block in self.blocks], x.ndim - 1))
        return {
            block.name: piece.reshape(x.shape[:-1] + block.shape)
            for block, piece in zip(self.blocks, pieces, strict=True)
        }

    def join(self, blocks: Mapping[str, Any]) -> Any:
        """The flat vector of these blocks."""
        xp = jnp if any(isinstance(block, jax.Array) for block in blocks.values()) else np
        return xp.concatenate([xp.ravel(blocks[name]) for name in self.names] or [xp.zeros(0)])

    def owners(self, coordinates: Iterable[int]) -> tuple[str, ...]:
        """The parameters that these positions of the flat vector belong to, each once."""
        owner = scalar_owners(self.blocks)
        return tuple(dict.fromkeys(str(owner[i]) for i in coordinates))
