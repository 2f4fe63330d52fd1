"""A target's terms, and which entries of the discrete unknowns each of their entries reads."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from probjax.modeling.target import Target
from probjax.program.entries import NONE, SEVERAL, numbered, sources_of_entries
from probjax.program.flow import Flow, Slot
from probjax.transforms.rewriting import block_slots

LIKELIHOOD, PRIOR, JACOBIAN = "log_likelihoods", "log_priors", "log_jacobians"


class Term(NamedTuple):
    """A part of the log density: a field of the `Evaluation`, and a name in it."""

    field: str
    name: str


class Reading(NamedTuple):
    """A term's entries, in a `slot`, and for each unknown the entry that each reads, flat."""

    slot: Slot
    owners: Mapping[str, np.ndarray]

    @property
    def size(self) -> int:
        return len(next(iter(self.owners.values())))


def terms_of(target: Target) -> dict[Term, Slot]:
    """Every part of the log density."""
    return {
        Term(field, name): slot
        for field in (LIKELIHOOD, PRIOR, JACOBIAN)
        for name, slot in getattr(target.program.outputs, field).items()
    }


def read_terms(
    target: Target, terms: Collection[Term], numbers: Mapping[str, np.ndarray]
) -> dict[Term, Reading]:
    """Those of the terms that read any numbered entry.

    A term's last sums are undone, as far as is needed for each entry to read only one number.

    Args:
        target: Whose terms they are.
        terms: Those to look at.
        numbers: For some unknowns, a number for each entry, or `NONE`.
    """
    program, blocks = target.program, block_slots(target)
    slots = terms_of(target)
    chains = {term: before_sums(program.flow, slots[term]) for term in terms}
    asked = [slot for chain in chains.values() for slot in chain]
    found = {
        name: sources_of_entries(program, {blocks[name]: own}, asked)
        for name, own in numbers.items()
    }
    readings = {}
    for term, chain in chains.items():
        apart = (slot for slot in chain if all(SEVERAL not in x[slot] for x in found.values()))
        slot = next(apart, chain[-1])
        owners = {name: x[slot].ravel() for name, x in found.items() if (x[slot] != NONE).any()}
        if owners:
            readings[term] = Reading(slot, owners)
    return readings


def entry_numbers(target: Target, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Each entry of these unknowns under its own number."""
    return {b.name: numbered(b.shape) for b in target.layout.blocks if b.name in names}


def rows_of_entries(target: Target, term: Term, slot: Slot) -> np.ndarray:
    """The row of a likelihood term that each entry of a `Reading` belongs to."""
    shape = target.program.shape(slot)
    has_rows = bool(target.program.shape(terms_of(target)[term]))
    rows = np.arange(shape[0]) if has_rows else np.zeros(1, int)
    return np.repeat(rows, target.program.flow.size(slot) // len(rows))


def before_sums(flow: Flow, slot: Slot) -> list[Slot]:
    """A term, and then each array that it is a sum of. Any rows stay along the first axis."""
    chain = [slot]
    while (step := flow.makers.get(chain[-1])) and step.name == "reduce_sum":
        if flow.shapes[slot] and 0 in step.params["axes"]:
            break
        chain.append(step.inputs[0])
    return chain
