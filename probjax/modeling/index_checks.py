"""JAX clamps or drops an index that is out of range, where NumPy would raise. So check each."""

from collections.abc import Callable, Mapping

import numpy as np

from probjax.modeling.discrete import Range, ranges_of
from probjax.modeling.structure import Structure, names_of
from probjax.program.alignment import SCATTERS
from probjax.program.flow import LOOPS, Shape, Slot, Step
from probjax.program.indexing import Copies, Index, indices_of, one_hot_of, wrapped_index
from probjax.runtime.errors import ShapeError, list_rows, list_some
from probjax.runtime.problems import warn

Lookup = Callable[[Slot], np.ndarray | None]  # A slot's value; None if it depends on a parameter.


def check_indices(structure: Structure) -> None:
    """Raise for an index that is out of range, and warn of a negative one in the data."""

    def value_of(slot: Slot) -> np.ndarray | None:
        return structure.evaluate(slot) if structure.is_known(slot) else None

    # NumPy has checked its own, or was told to clip them.
    by_numpy = structure.flow.upstream(structure.from_numpy)
    for step in _relevant_steps(structure):
        if step.name in LOOPS:
            _check_loop(structure, step)
        elif not (by_numpy.issuperset(step.outputs) and indices_of(step)):
            check_step(structure, step, value_of, structure.program.shape)
    if ranges := ranges_of(structure.target):
        _warn_of_indices_in_loops(structure, ranges)
        _check_discrete_indices(structure, ranges)
    _warn_of_one_hot_from_one(structure, ranges)


def _relevant_steps(structure: Structure) -> list[Step]:
    """Those of the user's function, and not of the densities, which allow for any value."""
    return [s for s in structure.flow.steps if not structure.relevant.isdisjoint(s.outputs)]


def _parameters_read(structure: Structure) -> dict[Slot, frozenset[str]]:
    program = structure.program
    return program.sources(structure.target.layout.marks(program.free_slots))


def _at_limits(structure: Structure, ranges: Mapping[str, Range], slot: Slot) -> list[np.ndarray]:
    """A slot's value with every discrete unknown at its lower limit, and then at its upper one."""
    layout = structure.target.layout
    zeros = layout.split(np.zeros(layout.size))
    points = (
        zeros | dict(zip(ranges, ends, strict=True)) for ends in zip(*ranges.values(), strict=True)
    )
    return [structure.program.evaluate(slot, x, known=structure.from_numpy) for x in points]


def _check_discrete_indices(structure: Structure, ranges: Mapping[str, Range]) -> None:
    """Raise for an index that is out of range with the discrete unknowns at either limit."""
    sources = _parameters_read(structure)
    steps = _relevant_steps(structure)
    indices = (index for step in steps for index in indices_of(step) if not index.is_guarded)
    for index in (i for i in indices if sources[i.slot] and sources[i.slot] <= ranges.keys()):
        size = structure.program.shape(index.step.inputs[0])[index.axis]
        for values in map(index.pick, _at_limits(structure, ranges, index.slot)):
            if (wrong := (values < 0) | (values > size - index.width)).any():
                worst = values[wrong].flat[0]
                names = list_some(map(repr, sorted(sources[index.slot])))
                raise ShapeError(
                    f"The index {worst if worst > 0 else worst - size}, which {names} can give, is "
                    f"out of range for an array whose {size} entries are numbered 0 to {size - 1}. "
                    "Make the prior's range match the array."
                )


def _warn_of_one_hot_from_one(structure: Structure, ranges: Mapping[str, Range]) -> None:
    """Warn of codes that miss the first class and pass the last, which then gets a row of zeros.

    Either alone is how a reference class is dropped, so only both together are suspect.
    """
    found = [x for step in _relevant_steps(structure) if (x := one_hot_of(structure.flow, step))]
    sources = _parameters_read(structure) if found else {}
    for slot, classes in found:
        if sources[slot] and sources[slot] <= ranges.keys():
            names = sorted(map(repr, sources[slot]))
            values = np.stack(_at_limits(structure, ranges, slot))
        elif not sources[slot] and _is_data(structure, slot):
            names = names_of(structure.column_sources[slot] or structure.escaped_columns)
            values = structure.evaluate(slot)
        else:
            continue
        if values.size and values.min() == 1 and values.max() == classes:
            warn(
                f"Codes from {list_some(names)} run from 1 to {classes}, but are one-hot encoded "
                f"with classes numbered 0 to {classes - 1}. So the first class is never used, and "
                f"the code {classes} gets only zeros. For codes that count from 1, subtract 1."
            )


def _warn_of_indices_in_loops(structure: Structure, ranges: Mapping[str, Range]) -> None:
    """A branch may never take such a value, so this is no error."""
    flow = structure.flow
    inner = {own for step in _relevant_steps(structure) for own in step.nested() if own is not step}
    for index, name in Copies(flow, {structure.slot(name): name for name in ranges}).indices:
        size, high = flow.shapes[index.step.inputs[0]][index.axis], ranges[name].high.max()
        if index.step in inner and high >= size and not index.is_guarded:
            warn(
                f"Inside a loop or a branch, {name!r} may be {high:g}, which is out of range for "
                f"an array whose entries are numbered 0 to {size - 1}. JAX takes the last instead."
            )


def check_step(
    structure: Structure, step: Step, value_of: Lookup, shape_of: Callable[[Slot], Shape]
) -> None:
    """`check_indices` for one step, given the values and shapes of its inputs."""
    if (slot := wrapped_index(structure.flow, step)) is not None and _is_data(structure, slot):
        _warn_if_negative(structure, slot, value_of(slot))
    for index in indices_of(step):
        if _is_checked(structure, index) and (values := value_of(index.slot)) is not None:
            size = shape_of(step.inputs[0])[index.axis]
            whole = index.width == structure.program.shape(step.inputs[0])[index.axis] > 1
            _require_in_range(structure, index, index.pick(values), size, whole)


def _check_loop(structure: Structure, loop: Step) -> None:
    """Warn of data that index out of range in a loop. It may skip those, so this is no error."""
    flow = structure.flow
    integers = (s for s in loop.inputs if getattr(flow.dtypes[s], "kind", "") == "i")
    marks = {s: s for s in integers if structure.is_known(s) and _is_data(structure, s)}
    for index, slot in Copies(flow, marks).indices if marks else ():
        size = flow.shapes[index.step.inputs[0]][index.axis]
        wrong = structure.evaluate(slot) >= size
        if wrong.any() and not index.is_guarded:
            columns = structure.column_sources[slot] or structure.escaped_columns
            warn(
                f"Inside a loop, an index from {list_some(names_of(columns))} is out of range in "
                f"{list_rows(wrong)}, for an array whose entries are numbered 0 to {size - 1}. JAX "
                "takes the last entry instead. For codes that count from 1, subtract 1."
            )


def _is_data(structure: Structure, slot: Slot) -> bool:
    """Whether an index comes from the data, or might, unlike the -1 of `x[-1]`."""
    if not structure.flow.shapes[slot]:
        return False
    return bool(structure.column_sources[slot] or structure.escaped_columns)


def _is_checked(structure: Structure, index: Index) -> bool:
    step = index.step
    if step.name not in SCATTERS:
        return not index.is_guarded
    # JAX's own functions, such as `bincount` and `repeat`, rely on scatters that drop entries.
    from_data = structure.column_sources[index.slot] or structure.escaped_columns
    return step.name == "scatter-add" and bool(from_data) and not structure.is_known(step.inputs[2])


def _warn_if_negative(structure: Structure, slot: Slot, values: np.ndarray | None) -> None:
    if values is None or not (negative := values < 0).any():
        return
    columns = structure.column_sources[slot] or structure.escaped_columns
    if all(column.is_labels for column in columns):  # As in `u[g.codes - 1]`: none is missing.
        return
    warn(
        f"An index from {list_some(names_of(columns))} is {values[negative].flat[0]} in "
        f"{list_rows(negative)}, and so counts back from the end. If it stands for a missing "
        "category, as pandas' code -1 does, drop those rows."
    )


def _require_in_range(
    structure: Structure, index: Index, values: np.ndarray, size: int, whole: bool
) -> None:
    wrong = (values < 0) | (values > (0 if whole else size - index.width))
    if not wrong.any():
        return
    indexed = index.step.inputs[2 if index.step.name in SCATTERS else 0]
    marks = {slot: repr(name) for name, slot in structure.slots.values.items()}
    array = sorted(structure.flow.sources(marks)[indexed])
    array = array or names_of(structure.column_sources[indexed])
    columns = names_of(structure.column_sources[index.slot])
    worst = values[wrong].flat[0]
    raise ShapeError(
        f"The index {worst if worst > 0 else worst - size}"
        + (f" (from {list_some(columns)}, {list_rows(wrong)})" if columns else "")
        + " is out of range for an array"
        + (f" made from {list_some(array)}" if array else "")
        + f", whose {size} entries are numbered 0 to {size - 1}. For codes that count from 1, "
        "subtract 1, or use pj.groups(column) and its .codes."
    )
