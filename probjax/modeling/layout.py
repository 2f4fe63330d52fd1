"""The names, shapes and labels of a model's quantities, and their places in a flat vector."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probjax.distributions.supports import Shape
from probjax.runtime.errors import require_known


@dataclass(frozen=True)
class Quantity:
    """A parameter or a derived value. `labels` name the entries of its first axis.

    `more_labels` do so for the axes after that, as far as they are labelled.
    """

    name: str
    shape: Shape
    # Left out of comparisons, so that other labels find the same compiled code.
    labels: tuple[Any, ...] | None = field(default=None, compare=False)
    more_labels: tuple[tuple[Any, ...], ...] = field(default=(), compare=False)

    @property
    def axis_labels(self) -> tuple[tuple[Any, ...], ...]:
        """The labels of each labelled axis."""
        return () if self.labels is None else (self.labels, *self.more_labels)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def scalar_names(self) -> list[str]:
        """`mu`, `beta[0]` or `alpha[Anoka,1]`, for each element in C order."""
        if not self.shape:
            return [self.name]
        axes = [*self.axis_labels, *map(range, self.shape[len(self.axis_labels) :])]
        return [f"{self.name}[{','.join(map(str, at))}]" for at in itertools.product(*axes)]


def scalar_names(quantities: Iterable[Quantity]) -> list[str]:
    """The row labels of a summary of these quantities."""
    return [name for quantity in quantities for name in quantity.scalar_names()]


def scalar_owners(quantities: Collection[Quantity]) -> np.ndarray:
    """For each row of that summary, the name of its quantity."""
    return np.repeat([q.name for q in quantities], [q.size for q in quantities])


def named_draws(quantities: Sequence[Quantity], values: np.ndarray) -> dict[str, np.ndarray]:
    """A view for each quantity of `values`, whose last axis has the rows of their summary."""
    pieces = np.split(values, np.cumsum([quantity.size for quantity in quantities])[:-1], axis=-1)
    leading = values.shape[:-1]
    return {q.name: x.reshape(leading + q.shape) for q, x in zip(quantities, pieces, strict=True)}


def arbitrary_point(size: int) -> np.ndarray:
    """Unconstrained values at which to try a model: small, all different, and none of them 0."""
    return np.sin(np.arange(1.0, size + 1)) / 4


Names = str | Iterable[str] | None


class Selection(NamedTuple):
    """A whole quantity, or the one `element` of it (counted in C order) that `name` stands for."""

    name: str
    quantity: Quantity
    first_row: int  # Of the quantity, in the whole summary.
    element: int | None = None

    @property
    def places(self) -> np.ndarray:
        """The numbers of its rows in the whole summary, in its own shape."""
        if self.element is not None:
            return np.array(self.first_row + self.element)
        rows = np.arange(self.first_row, self.first_row + self.quantity.size)
        return rows.reshape(self.quantity.shape)

    def scalar_names(self) -> list[str]:
        """The labels of those rows."""
        return self.quantity.scalar_names() if self.element is None else [self.name]

    def take(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """A view of its part of `values`, whose arrays may have leading axes."""
        whole = np.asarray(values[self.quantity.name])
        if self.element is None:
            return whole
        index: tuple = (..., *np.unravel_index(self.element, self.quantity.shape))
        return whole[index]


def select(
    quantities: Iterable[Quantity], names: Names, argument: str = "The call"
) -> list[Selection]:
    """Find quantities, and rows of their summary, by name.

    Args:
        quantities: Those of the summary, in its order.
        names: A quantity's name, a row's such as "u[Anoka]", several of these, or None for all.
        argument: What to call `names` in the error for one that is unknown.

    Returns:
        A selection for each name, in the order asked.
    """
    wholes: list[Selection] = []
    first_row = 0
    for quantity in quantities:
        wholes.append(Selection(quantity.name, quantity, first_row))
        first_row += quantity.size
    if names is None:
        return wholes
    asked = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    known = {whole.name: whole for whole in wholes}
    rows = [str(name) for name in asked if name not in known]
    for whole in wholes:
        # Labelling a large quantity is slow, so do it only if one of its rows may be meant.
        if any(row.startswith(f"{whole.name}[") for row in rows):
            for element, row in enumerate(whole.scalar_names()):
                known.setdefault(row, whole._replace(name=row, element=element))
    if unknown := [name for name in asked if name not in known]:
        every_row = scalar_names(whole.quantity for whole in wholes)
        require_known(unknown, [*known, *every_row], argument)
    return [known[name] for name in asked]


def selected_names(selections: Iterable[Selection]) -> list[str]:
    """The row labels of a summary of these selections."""
    return [name for selection in selections for name in selection.scalar_names()]


def selected_places(selections: Iterable[Selection]) -> np.ndarray:
    """The numbers of the same rows in the whole summary."""
    return np.concatenate([np.zeros(0, int), *(s.places.ravel() for s in selections)])


def find_places(quantities: Iterable[Quantity], name: str) -> np.ndarray:
    """The numbers of the summary's rows that a name, or a row's, stands for, in its shape."""
    return select(quantities, [name])[0].places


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

    def only(self, names: Collection[str]) -> "Layout":
        """The layout whose flat vector has just these parameters."""
        return self.without(set(self.names) - set(names))

    def marks(self, slots: Iterable[int]) -> dict[int, str]:
        """The parameter in each free slot of a target's program. JAX sorts a dict by its keys."""
        return dict(zip(slots, sorted(self.names), strict=True))

    def split(self, x: Any, cut: Callable[..., Sequence[Any]] = jax.lax.split) -> dict[str, Any]:
        """The blocks of a flat vector, NumPy or JAX. Any leading axes are kept.

        A hot loop may give its own way to `cut` a JAX array.
        """
        if isinstance(x, np.ndarray):
            pieces: list[Any] = [x[..., place] for place in self.slices.values()]
        else:  # Its gradient is one concatenation; that of slices is a sum of padded copies.
            pieces = list(cut(x, [block.size for block in self.blocks], x.ndim - 1))
        return {
            block.name: piece.reshape(x.shape[:-1] + block.shape)
            for block, piece in zip(self.blocks, pieces, strict=True)
        }

    def join(self, blocks: Mapping[str, Any]) -> Any:
        """The flat vector of these blocks."""
        xp = jnp if any(isinstance(block, jax.Array) for block in blocks.values()) else np
        return xp.concatenate([xp.ravel(blocks[name]) for name in self.names] or [xp.zeros(0)])

    @property
    def owner_of_each(self) -> np.ndarray:
        """The name of the parameter at each position of the flat vector."""
        return scalar_owners(self.blocks)

    def belongs_to(self, names: Collection[str]) -> np.ndarray:
        """Whether each position of the flat vector is one of these parameters'."""
        return np.repeat([name in names for name in self.names], [b.size for b in self.blocks])

    def owners(self, coordinates: Iterable[int]) -> tuple[str, ...]:
        """The parameters that these positions of the flat vector belong to, each once."""
        owner = self.owner_of_each
        return tuple(dict.fromkeys(str(owner[i]) for i in coordinates))
