"""The distinct products of atoms in some polynomials, numbered for a program to compute."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from probjax.program.flow import Flow, Slot
from probjax.program.polynomial import Part, classes
from probjax.runtime.joining import join
from probjax.runtime.pytree import Pytree

Kind = tuple[tuple[Slot, int], ...]  # The slot and power of each atom.


class Monomials(Pytree):
    """For each kind, its count, and its atoms' entries; None for a scalar, or a whole slot."""

    _settings = ("kinds", "counts")

    def __init__(
        self,
        kinds: tuple[Kind, ...],
        counts: tuple[int, ...],
        entries: list[list[np.ndarray | None]],
    ) -> None:
        self.kinds = kinds
        self.counts = counts
        self.entries = entries

    def __len__(self) -> int:
        return sum(self.counts)

    def evaluate(self, read: Callable[[Slot], Any], xp: ModuleType) -> Any:
        """Their values, in NumPy or in `jax.numpy`, given those of the slots."""
        values = []
        for kind, count, entries in zip(self.kinds, self.counts, self.entries, strict=True):
            value = xp.ones(count)
            for (slot, power), index in zip(kind, entries, strict=True):
                atom = xp.ravel(read(slot)).astype(float)
                atom = atom if index is None else atom[index]
                value = value * atom if power > 0 else value / atom
            values.append(value)
        return np.concatenate(values) if xp is np else join(values)


def number_monomials(flow: Flow, parts: Sequence[Part]) -> tuple[Monomials, list[np.ndarray]]:
    """The parts' distinct monomials, and each summand's number among them. The first is 1."""
    atoms = [sorted(part.atoms, key=lambda atom: atom[:2]) for part in parts]
    members: dict[Kind, list[int]] = {(): []}
    for member, own in enumerate(atoms):
        members.setdefault(tuple(atom[:2] for atom in own), []).append(member)
    numbers = [np.zeros(len(part.rows), int) for part in parts]
    counts: list[int] = [1]
    entries: list[list[np.ndarray | None]] = [[]]
    for kind, alike in list(members.items())[1:]:
        columns = [np.concatenate([atoms[m][i].entries for m in alike]) for i in range(len(kind))]
        labels, firsts = classes(columns, len(columns[0]))
        order = np.argsort(columns[0][firsts], kind="stable")
        labels = sum(counts) + np.argsort(order)[labels]
        ends = np.cumsum([len(parts[member].rows) for member in alike])
        for member, own_labels in zip(alike, np.split(labels, ends[:-1]), strict=True):
            numbers[member] = own_labels
        counts.append(len(firsts))
        entries.append(
            [
                _unless_whole(column[firsts[order]], flow.size(slot))
                for column, (slot, _) in zip(columns, kind, strict=True)
            ]
        )
    return Monomials(tuple(members), tuple(counts), entries), numbers


def _unless_whole(index: np.ndarray, size: int) -> np.ndarray | None:
    return None if size == 1 or np.array_equal(index, np.arange(size)) else index.astype(np.uint32)
