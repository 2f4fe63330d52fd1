"""A target's log density as a function of its effects: products of linear rows, and curves.

A row is a sum of *features*: an effect, or 1, times a monomial in values that the other
parameters give. The coefficients are data, so sums over the rows can be formed once.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from probjax.modeling.layout import Layout
from probjax.modeling.target import Target
from probjax.program import polynomial as poly
from probjax.program.degree import CURVED, LINEAR, QUADRATIC, Degrees, factors_of
from probjax.program.expansion import Expansion
from probjax.program.flow import Slot
from probjax.program.monomials import Monomials, number_monomials
from probjax.program.polynomial import NotPolynomial, Part, Polynomial
from probjax.transforms.effects import degrees_in, density_terms
from probjax.transforms.rewriting import block_slots


class Unfit(Exception):
    """The effects in `names` cannot be standardised. The caller may try again without them."""

    def __init__(self, names: Sequence[str] | frozenset[str]) -> None:
        self.names = frozenset(names)


class Rows(NamedTuple):
    """Linear functions of the effects. The first feature is the constant 1."""

    matrix: sparse.csr_array  # (row, feature)
    effects: np.ndarray  # Of each feature. The `size` stands for none.
    monomials: np.ndarray
    size: int

    def distinct_effects(self) -> np.ndarray:
        """Those that it reads, in order, and then the `size`."""
        return np.flatnonzero(np.bincount(self.effects))

    def at(self, values: np.ndarray) -> sparse.csr_array:
        """Their coefficients on each effect and then on 1, given the monomials' values."""
        return self.matrix @ self._onto_effects(values[self.monomials])

    def by_effect(self) -> sparse.csr_array:
        """Positive wherever a row reads an effect."""
        return abs(self.matrix) @ self._onto_effects(np.ones(len(self.effects)))

    def _onto_effects(self, values: np.ndarray) -> sparse.csr_array:
        count = len(self.effects)
        return sparse.csr_array(
            (values, self.effects, np.arange(count + 1)), (count, self.size + 1)
        )


class Product(NamedTuple):
    """The part of a `term` that is the sum over rows of left times right."""

    term: str
    left: Rows
    right: Rows


class Curve(NamedTuple):
    """A term whose `density`, entry by entry, is some function of a linear `predictor`."""

    rows: Rows
    predictor: Slot
    density: Slot


class Form(NamedTuple):
    """All that the log density has of the effects, which the `layout` puts end to end."""

    layout: Layout
    monomials: Monomials
    products: tuple[Product, ...]
    curves: Mapping[str, Curve]


def quadratic_form(
    target: Target, effects: Sequence[str], hessian_of: Collection[str] | None = None
) -> Form:
    """Write out the terms. Raises `Unfit` for one that cannot be.

    Args:
        target: The density.
        effects: The parameters to write it out in.
        hessian_of: If given, just these terms are written, with only what their Hessian needs: the
            rows then have no constant part.
    """
    degrees, flow = degrees_in(target, effects), target.program.flow
    expansion = expansion_in(target, degrees, with_constants=hessian_of is None)
    terms = {
        n: x for n, x in density_terms(target).items() if hessian_of is None or n in hessian_of
    }

    def kept(polynomial: Polynomial) -> Polynomial:
        if hessian_of is not None:
            polynomial = [p for p in polynomial if any(degrees[a.slot].degree for a in p.atoms)]
        return _finite(polynomial)

    owners: list[str] = []
    sides: list[tuple[Polynomial, int]] = []
    predictors: dict[str, Slot] = {}
    curved: list[tuple[Polynomial, int]] = []
    for name, slot in terms.items():
        try:
            if degrees[slot].degree == CURVED:
                if (predictor := degrees.predictor(slot)) is None:
                    raise NotPolynomial
                predictors[name] = predictor
                curved.append((kept(expansion[predictor]), flow.size(predictor)))
            elif degrees[slot].degree:
                for left, right, count in _products(target, degrees, expansion, slot):
                    left, right = kept(left), kept(right)
                    if hessian_of is None or (left and right):
                        owners.append(name)
                        sides += [(left, count), (right, count)]
        except NotPolynomial:
            raise Unfit(
                [max(sorted(degrees[slot].sources), key=lambda n: degrees.size([n]))]
            ) from None
    monomials, rows = linear_rows(target, effects, [*sides, *curved])
    return Form(
        layout=target.layout.only(effects),
        monomials=monomials,
        products=tuple(Product(name, *rows[2 * i : 2 * i + 2]) for i, name in enumerate(owners)),
        curves={
            name: Curve(own, predictor, terms[name])
            for (name, predictor), own in zip(predictors.items(), rows[len(sides) :], strict=True)
        },
    )


def expansion_in(target: Target, degrees: Degrees, with_constants: bool = True) -> Expansion:
    """Polynomials in the effects, and in the products of two values that are linear in them.

    Unless `with_constants`, a matrix product that reads no effect, such as Xβ, is left whole.
    """
    opened, products = set(), set()
    for step in target.program.flow.steps:
        factors = [degrees[slot].degree for slot in factors_of(target.program, step)]
        if factors == [LINEAR, LINEAR]:
            products.update(step.outputs)
        elif step.outputs and degrees[step.outputs[0]].degree in (LINEAR, QUADRATIC):
            opened.update(step.outputs)
        elif step.name == "dot_general" and not with_constants:
            products.update(step.outputs)
    return Expansion(target.program, opened, products)


def linear_rows(
    target: Target, effects: Sequence[str], polynomials: Sequence[tuple[Polynomial, int]]
) -> tuple[Monomials, list[Rows]]:
    """Polynomials that are linear in the effects, each with its number of rows, as matrices."""
    layout, slots = target.layout.only(effects), block_slots(target)
    firsts = {slots[name]: place.start for name, place in layout.slices.items()}
    size = layout.size
    parts = [part for polynomial, _ in polynomials for part in polynomial]
    others = [p._replace(atoms=tuple(a for a in p.atoms if a.slot not in firsts)) for p in parts]
    monomials, numbers = number_monomials(target.program.flow, others)

    def effect_of(part: Part) -> np.ndarray:
        found = [firsts[atom.slot] + atom.entries for atom in part.atoms if atom.slot in firsts]
        return found[0] if found else np.full(len(part.rows), size)

    found, remaining = [], iter(numbers)
    for polynomial, count in polynomials:
        effect = np.concatenate([[size], *map(effect_of, polynomial)])
        monomial = np.concatenate([[0], *(next(remaining) for _ in polynomial)])
        features, distinct = poly.classes([effect * len(monomials) + monomial], len(effect))
        rows = np.concatenate([np.zeros(0, int), *(part.rows for part in polynomial)])
        values = np.concatenate([[], *(part.coefficients for part in polynomial)])
        matrix = sparse.csr_array((values, (rows, features[1:])), (count, len(distinct)))
        matrix.eliminate_zeros()
        found.append(Rows(matrix, effect[distinct], monomial[distinct], size))
    return monomials, found


def _products(
    target: Target, degrees: Degrees, expansion: Expansion, slot: Slot
) -> list[tuple[Polynomial, Polynomial, int]]:
    """A quadratic term as sums of left times right, each with its number of rows."""
    found = []
    for part in expansion[slot]:
        unknown = [atom for atom in part.atoms if degrees[atom.slot].degree]
        if not unknown:
            continue
        (atom,) = unknown
        if degrees[atom.slot].degree == LINEAR:
            count = len(part.rows)
            found.append(
                ([part._replace(rows=np.arange(count))], poly.constant(np.ones(count)), count)
            )
            continue
        step = target.program.flow.makers[atom.slot]
        entries = [pair[atom.entries] for pair in expansion.pairs(step)]
        factors = zip(factors_of(target.program, step), entries, strict=True)
        left, right = (poly.gathered(expansion[factor], own.ravel()) for factor, own in factors)
        count = entries[0].size
        weight = part._replace(atoms=tuple(other for other in part.atoms if other is not atom))
        weight = weight.take(np.arange(count) // entries[0].shape[1])._replace(
            rows=np.arange(count)
        )
        found.append((poly.times(left, weight, count), right, count))
    return found


def _finite(polynomial: Polynomial) -> Polynomial:
    if not all(np.isfinite(part.coefficients).all() for part in polynomial):
        raise NotPolynomial
    return polynomial
