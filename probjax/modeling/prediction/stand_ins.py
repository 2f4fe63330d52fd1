"""Arrays for the columns that new data lack, so that the function can be traced with them."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from probjax.modeling.columns import Column
from probjax.modeling.structure import Structure
from probjax.program.axes import Axis
from probjax.program.flow import Shape

# The size of an axis that was made from another: (its fitted size, the other's, the other's now).
SizeRule = Callable[[int, int, int], int]
_SIZE_RULES: tuple[SizeRule, ...] = (
    lambda own, before, now: own + now - before,  # By a lag.
    lambda own, before, now: own * now // before,  # By a reshape.
)


def stand_ins(
    structure: Structure, columns: list[Column], sizes: Mapping[Axis, int]
) -> Iterator[dict[Column, np.ndarray]]:
    """Arrays to try in turn, when these axes have these sizes. Each repeats the fitted rows."""
    tried = []
    for rule in _SIZE_RULES:
        shapes = {column: _shape(structure, column, sizes, rule) for column in columns}
        if shapes not in tried:
            tried.append(shapes)
            yield {column: _repeated(column.array, shape) for column, shape in shapes.items()}


def alterations(column: Column, array: np.ndarray) -> list[np.ndarray]:
    """Arrays of the same shape and type, with every entry changed."""
    if column.is_labels:
        return [(array + 1) % len(column.value)]
    return [~array] if array.dtype == bool else [-1 - array, 2 * np.abs(array) + 1]


def _shape(
    structure: Structure, column: Column, sizes: Mapping[Axis, int], rule: SizeRule
) -> Shape:
    """A guess, which the trace then confirms or refutes."""
    axes = structure.axes
    own = axes.of(column)
    shape = [sizes.get(axis, size) for axis, size in zip(own, column.shape, strict=True)]
    for axis in sizes.keys() - axes.levels.keys() if sizes.keys().isdisjoint(own) else ():
        before = axes.graph.size(axis)
        series = axes.series_of([axis])
        if made := [number for number in range(len(own)) if own[number] in series]:
            number = next((n for n in made if column.shape[n] == before), made[0])
            shape[number] = max(1, rule(column.shape[number], before, sizes[axis]))
    return tuple(shape)


def _repeated(array: np.ndarray, shape: Shape) -> np.ndarray:
    for number, size in enumerate(shape):
        array = array.take(np.arange(size), axis=number, mode="wrap")
    return np.nan_to_num(array, nan=1.0)
