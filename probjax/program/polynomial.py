"""An array whose entries are sparse polynomials in the entries of other arrays, the *atoms*.

The coefficients are NumPy arrays. A polynomial is a list of `Part`s, to be added up.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from probjax.program.flow import Slot

MOST_SUMMANDS = 30_000_000  # In one part. They take about a gigabyte.


class NotPolynomial(Exception):
    """A value cannot be written out, or not in reasonable room."""


class Atom(NamedTuple):
    """A factor of each summand of a part: an entry of a slot, to the power 1 or -1."""

    slot: Slot
    power: int
    entries: np.ndarray


class Part(NamedTuple):
    """Summands with the same kinds of atom. Each belongs to one of the flattened array's `rows`."""

    rows: np.ndarray
    coefficients: np.ndarray
    atoms: tuple[Atom, ...] = ()

    def take(self, summands: np.ndarray) -> "Part":
        atoms = tuple(atom._replace(entries=atom.entries[summands]) for atom in self.atoms)
        return Part(self.rows[summands], self.coefficients[summands], atoms)

    def inverse(self) -> "Part":
        """One over each summand."""
        with np.errstate(all="ignore"):
            atoms = tuple(atom._replace(power=-atom.power) for atom in self.atoms)
            return Part(self.rows, 1 / self.coefficients, atoms)


Polynomial = list[Part]


def constant(values: np.ndarray) -> Polynomial:
    return [Part(np.arange(np.size(values)), np.ravel(values).astype(float))]


def variable(slot: Slot, index: np.ndarray) -> Polynomial:
    """These entries of a slot."""
    return [Part(np.arange(len(index)), np.ones(len(index)), (Atom(slot, 1, index),))]


def gathered(polynomial: Polynomial, sources: np.ndarray) -> Polynomial:
    """Row i of the result is row `sources[i]`."""
    parts = []
    for part in polynomial:
        counts = np.bincount(part.rows, minlength=sources.max(initial=0) + 1)
        copies = counts[sources]
        require_room(total := copies.sum())
        if total:
            rows = np.repeat(np.arange(len(sources)), copies)
            leaps = np.cumsum(counts)[sources] - np.cumsum(copies)
            order = np.argsort(part.rows, kind="stable")
            parts.append(part.take(order[np.arange(total) + leaps[rows]])._replace(rows=rows))
    return parts


def scattered(polynomial: Polynomial, destinations: np.ndarray) -> Polynomial:
    """Row i is added to row `destinations[i]` of the result."""
    return [part._replace(rows=destinations[part.rows]) for part in polynomial]


def times(polynomial: Polynomial, multiplier: Part, size: int) -> Polynomial:
    """The product, row by row, with a part that has at most one summand in each of `size` rows."""
    summand = np.full(size, -1)
    nonzero = np.flatnonzero(multiplier.coefficients != 0)
    summand[multiplier.rows[nonzero]] = nonzero
    parts = []
    for part in polynomial:
        part = part.take(np.flatnonzero((summand[part.rows] >= 0) & (part.coefficients != 0)))
        other = multiplier.take(summand[part.rows])
        with np.errstate(all="ignore"):
            coefficients = part.coefficients * other.coefficients
        parts.append(Part(part.rows, coefficients, part.atoms + other.atoms))
    return [part for part in parts if len(part.rows)]


def negated(polynomial: Polynomial) -> Polynomial:
    return [part._replace(coefficients=-part.coefficients) for part in polynomial]


def is_monomial(polynomial: Polynomial, size: int) -> bool:
    """Whether it is one part, with exactly one summand in each row, in order."""
    return len(polynomial) == 1 and np.array_equal(polynomial[0].rows, np.arange(size))


def require_room(summands: int) -> None:
    if summands > MOST_SUMMANDS:
        raise NotPolynomial


def classes(columns: Iterable[np.ndarray], size: int) -> tuple[np.ndarray, np.ndarray]:
    """A label for each row, equal where all the columns are; and each label's first row."""
    labels = np.zeros(size, int)
    for column in columns:
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
        if len(distinct) > 1:
            labels, known = pd.factorize(labels * len(distinct) + codes)
            if len(known) == size:
                break
    # Labels are numbered as they first appear, so each first row raises the running maximum.
    return labels, np.flatnonzero(np.diff(np.maximum.accumulate(labels), prepend=-1))
