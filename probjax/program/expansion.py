"""Write a program's values out as polynomials, by following its moves, sums and products."""

import functools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import numpy as np

from probjax.program import polynomial as poly
from probjax.program.alignment import ELEMENTWISE
from probjax.program.core import Program
from probjax.program.degree import MOVES, SUMS, factors_of, guarded_value
from probjax.program.flow import Shape, Slot, Step
from probjax.program.polynomial import NotPolynomial, Part, Polynomial
from probjax.program.running import Run, apply, bind

_MOST_PARTS = 2000
# A move is run on numbers that name its inputs' entries. No filling value has this fraction.
_NAME_FRACTION = 0.3125


class Expansion:
    """The polynomial of each slot, worked out when it is first asked for.

    A value that depends on the free arguments is an atom, unless it is one of the `opened` slots,
    or is computed from atoms that have fewer entries than it has.

    Args:
        program: Its data become coefficients.
        opened: Slots that must be written out. Their steps are moves, sums or products.
        closed: Slots that must be atoms.
    """

    def __init__(
        self, program: Program, opened: Collection[Slot] = (), closed: Collection[Slot] = ()
    ) -> None:
        self._program = program
        self._flow = flow = program.flow
        self._opened = opened
        self._known = Run(flow, program.known, functools.partial(apply, flow))
        atoms = _atoms(program, opened, closed)
        fixed = set(range(len(flow.shapes))) - program.varying
        deferred: dict[Slot, Callable[[], Any]] = {
            s: functools.partial(self._atom, s) for s in atoms
        }
        # Indices and conditions are read as numbers, so no polynomial is made until one is needed.
        self._run = Run(flow, dict.fromkeys(fixed), self._expand, deferred)

    def __getitem__(self, slot: Slot) -> Polynomial:
        found: Polynomial | None = self._run[slot]
        return poly.constant(self._known[slot]) if found is None else found

    def broadcast(self, slot: Slot, shape: Shape) -> Polynomial:
        """The polynomial of a slot, broadcast to a shape."""
        if self._flow.shapes[slot] == shape:
            return self[slot]
        return poly.gathered(self[slot], self._entries(slot, shape).ravel())

    def multiplier(self, slot: Slot, entries: np.ndarray) -> Part:
        """Some entries of a slot, as one summand each."""
        whole = (
            self[slot] if poly.is_monomial(self[slot], self._flow.size(slot)) else self._atom(slot)
        )
        return whole[0].take(entries)._replace(rows=np.arange(len(entries)))

    def pairs(self, step: Step) -> tuple[np.ndarray, np.ndarray]:
        """The entries of each factor that a product multiplies, as (result's entry, summand)."""
        one, other = factors_of(self._program, step) or step.inputs
        size, shape = self._flow.size(step.outputs[0]), self._flow.shapes[step.outputs[0]]
        if step.name != "dot_general":
            left, right = (self._entries(slot, shape) for slot in (one, other))
            return left.reshape(size, 1), right.reshape(size, 1)
        summed, batch = step.params["dimension_numbers"]
        left = _in_product_order(self._entries(one), batch[0], summed[0])[:, :, None]
        right = _in_product_order(self._entries(other), batch[1], summed[1])[:, None]
        poly.require_room(size * left.shape[-1])
        left, right = np.broadcast_arrays(left, right)
        return left.reshape(size, -1), right.reshape(size, -1)

    def _atom(self, slot: Slot) -> Polynomial:
        return poly.variable(slot, np.arange(self._flow.size(slot)))

    def _entries(self, slot: Slot, shape: Shape | None = None) -> np.ndarray:
        own = np.arange(self._flow.size(slot)).reshape(self._flow.shapes[slot])
        return own if shape is None else np.broadcast_to(own, shape)

    def _expand(self, step: Step, _: Sequence[object]) -> list[Polynomial]:
        if (passed := guarded_value(self._program, step)) is not None:
            return [self[passed]]
        if step.name in MOVES:
            return self._move(step)
        if step.name in SUMS:
            found = self._sum(step)
        elif step.name == "div" or factors_of(self._program, step):
            found = self._product(step)
        elif step.outputs[0] in self._opened:
            raise NotPolynomial
        else:
            found = self._function(step)
        if len(found) > _MOST_PARTS:
            raise NotPolynomial
        return [found]

    def _move(self, step: Step) -> list[Polynomial]:
        flow = self._flow
        moved = [slot for slot in dict.fromkeys(step.inputs) if flow.dtypes[slot] == np.float64]
        if len(moved) == 1 and step.name in ("name", "copy", "convert_element_type"):
            return [self[moved[0]]]
        firsts = np.cumsum([0, *map(flow.size, moved)])
        names = {
            slot: self._entries(slot) + (first + _NAME_FRACTION)
            for slot, first in zip(moved, firsts, strict=False)
        }
        results = apply(
            flow, step, [names[s] if s in names else self._known[s] for s in step.inputs]
        )
        found = []
        for result in map(np.ravel, results):
            if not np.all((result % 1 == _NAME_FRACTION) | (result == 0)):
                raise NotPolynomial
            owner = np.where(result == 0, -1, np.searchsorted(firsts, result) - 1)
            parts = []
            for number in np.unique(owner[owner >= 0]):
                rows = np.flatnonzero(owner == number)
                sources = result[rows].astype(int) - firsts[number]
                parts += poly.scattered(poly.gathered(self[moved[number]], sources), rows)
            found.append(parts)
        return found

    def _sum(self, step: Step) -> Polynomial:
        first, shape = step.inputs[0], self._flow.shapes[step.outputs[0]]
        match step.name:
            case "neg":
                return poly.negated(self[first])
            case "reduce_sum":
                kept = np.expand_dims(self._entries(step.outputs[0]), step.params["axes"])
                rows = np.broadcast_to(kept, self._flow.shapes[first])
                return poly.scattered(self[first], rows.ravel())
            case "cumsum":
                entries = np.moveaxis(self._entries(first), step.params["axis"], 0)
                poly.require_room(entries.size * len(entries))
                later, earlier = np.tril_indices(len(entries))[
                    :: -1 if step.params["reverse"] else 1
                ]
                summands = poly.gathered(self[first], entries[earlier].ravel())
                return poly.scattered(summands, entries[later].ravel())
            case "scatter-add":
                return self[first] + self._added(step)
        second = self.broadcast(step.inputs[1], shape)
        return self.broadcast(first, shape) + (
            poly.negated(second) if step.name == "sub" else second
        )

    def _added(self, step: Step) -> Polynomial:
        """What a scatter adds. Its transpose fetches each update's destination, if any."""
        array, indices, updates = step.inputs
        with jax.core.eval_context():
            blank, places = np.zeros(self._flow.shapes[array]), self._known[indices]
            _, fetch = jax.vjp(
                lambda x: bind(step, [blank, places, x])[0], 1.0 * self._entries(updates)
            )
            destinations = np.ravel(fetch(self._entries(array) + 1.0)[0]).astype(int) - 1
        used = np.flatnonzero(destinations >= 0)
        return poly.scattered(poly.gathered(self[updates], used), destinations[used])

    def _product(self, step: Step) -> Polynomial:
        slots, entries = factors_of(self._program, step) or step.inputs, self.pairs(step)
        # The multiplier is the factor that may stay whole; for choice, one that is data.
        ranks = [(slot not in self._opened, slot not in self._program.varying) for slot in slots]
        second = 1 if step.name == "div" else int(ranks[1] >= ranks[0])
        multiplier = self.multiplier(slots[second], entries[second].ravel())
        multiplier = multiplier.inverse() if step.name == "div" else multiplier
        used = np.flatnonzero(multiplier.coefficients != 0)
        summands = poly.gathered(self[slots[1 - second]], entries[1 - second].ravel()[used])
        multiplier = multiplier.take(used)._replace(rows=np.arange(len(used)))
        return poly.scattered(
            poly.times(summands, multiplier, len(used)), used // entries[0].shape[1]
        )

    def _function(self, step: Step) -> Polynomial:
        """An atom, with one entry to stand for all those whose arguments are the same."""
        (slot,) = step.outputs
        shape = self._flow.shapes[slot]
        parts = [self.multiplier(s, self._entries(s, shape).ravel()) for s in step.inputs]
        columns = [
            x for part in parts for x in (part.coefficients, *(a.entries for a in part.atoms))
        ]
        labels, firsts = poly.classes(columns, self._flow.size(slot))
        return poly.variable(slot, firsts[labels])


def _atoms(program: Program, opened: Collection[Slot], closed: Collection[Slot]) -> set[Slot]:
    flow = program.flow
    behind = {slot: frozenset([slot]) for slot in program.free_slots}
    for step in flow.steps:
        if varying := [slot for slot in step.inputs if slot in behind]:
            atoms = frozenset[Slot]().union(*(behind[slot] for slot in varying))
            is_plain = all(flow.dtypes[slot] == np.float64 for slot in (*varying, *step.outputs))
            is_followed = step.name in (*MOVES, *ELEMENTWISE, "dot_general") and is_plain
            for slot in step.outputs:
                is_wider = is_followed and sum(map(flow.size, atoms)) < flow.size(slot)
                is_open = slot in opened or (is_wider and slot not in closed)
                behind[slot] = atoms if is_open else frozenset([slot])
    return {slot for slot, atoms in behind.items() if slot in atoms}


def _in_product_order(
    entries: np.ndarray, batch: Sequence[int], summed: Sequence[int]
) -> np.ndarray:
    """A factor of a matrix product, with the three axes (batch, free, summed)."""
    free = [axis for axis in range(entries.ndim) if axis not in (*batch, *summed)]
    sizes = [math.prod(entries.shape[axis] for axis in axes) for axes in (batch, free, summed)]
    return entries.transpose([*batch, *free, *summed]).reshape(sizes)
