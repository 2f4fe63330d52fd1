"""The error of Laplace's approximation, by importance sampling from around the modes.

Weights over thousands of effects at once would be useless, so the effects are split into *cells*
that no term of the density joins. Each cell gets its own weights, from its own terms, and their
log ratios add up. Cells are the independent groups. Single effects, with their neighbours held at
the modes, serve where a group is too large, and find far modes that a joint draw would miss.

The proposal is Laplace's normal, mixed with wider copies (defensive sampling, Hesterberg 1995).
Dividing by that normal's own weights leaves no noise where it is exact.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse, special
from scipy.sparse.linalg import splu

from probjax.fit.objective import IntegrationError
from probjax.transforms.laplace.approximation import Integral, Laplace
from probjax.transforms.laplace.integrand import Derivatives, Integrand, dot
from probjax.transforms.laplace.modes import Mode
from probjax.transforms.laplace.terms import Terms

_WIDTHS = np.array([1.0, 3.0, 10.0, 30.0])  # Of the proposal's parts, in standard deviations.
_PARTS = np.array([0, 0, 0, 0, 0, 1, 2, 3])  # Antithetic pairs take these parts in turn.
_LOG_SHARES = np.log(np.bincount(_PARTS) / len(_PARTS))

# Draws, times the size of the model's largest array, keep to a budget.
_BUDGET = 1_000_000
_LEAST_DRAWS = 2 * len(_PARTS)
_MOST_DRAWS = 1024
_LARGEST_BATCH = 32
_UNCHANGED = 1e-11  # A smaller relative change in a term is rounding.

_LARGEST_GROUP = 500  # That is sampled whole.
_LARGEST_EASY_GROUP = 12  # A larger one is believed only with enough effective draws.
_LEAST_EFFECTIVE_DRAWS = 20
_MOST_ROUNDS = 6  # Of single effects.
_MOST_ALONE = 64  # Cells that are sampled one at a time, when their terms cannot be told apart.
_MISSED_MASS = 1.0  # If single effects find this much more, the joint draws have missed a mode.

_SLOPE_STEP = 0.5  # Of differences for the slope of the error, in standard errors.
_SLIGHT_ERROR = 0.1  # So small an error in the log likelihood cannot move an estimate far.

_NORMALITY_REACH = 1e3  # In conditional standard deviations.
_NORMALITY_TOLERANCE = 1e-6
_IMPOSSIBLE = -1e300  # A log density, which stays a number in sums.


class Cells(NamedTuple):
    """Effects that are drawn together, while the rest are held."""

    members: np.ndarray
    """The effects, in an order in which their Hessian's factor stays sparse."""
    of_members: sparse.csr_array
    """(cell, member): 1 where the member is in the cell."""
    of_terms: sparse.csr_array
    """(cell, term): 1 where the term depends on the cell."""


class LogRatio(NamedTuple):
    """The log of the integral over Laplace's approximation to it."""

    value: float
    influence: np.ndarray
    """Of each pair of draws in each cell. The sum of its squares is the Monte Carlo variance."""
    reliable: bool

    @property
    def se(self) -> float:
        return math.sqrt(dot(self.influence, self.influence))


def measure_error(
    laplace: Laplace,
    sampler: "Sampler",
    at: Integral,
    directions: np.ndarray,
    is_log: np.ndarray,
    notify: Callable[[], None],
) -> IntegrationError | None:
    """The error of an integral, or None if it is exact.

    Args:
        laplace: What gave the integral.
        sampler: Of its integrand.
        at: The integral.
        directions: Columns along which to find the error's slope.
        is_log: Which of the free parameters are logarithms or logits.
        notify: Is called after each sampling.
    """
    if _is_normal(laplace.derivatives, at.x, at.mode):
        return None
    rounds, ratio = sampler.choose(at.x, at.mode)
    checked = sum(len(cells.members) for cells in rounds) / len(at.mode.u)
    slopes, slopes_se = np.zeros((2, directions.shape[1]))
    if laplace.nodes > 1 and checked < 1:  # The quadrature's gain is known only for all together.
        return IntegrationError(0.0, 0.0, slopes, slopes_se, 0.0)
    error = ratio.value + at.value - at.by_laplace
    for j, direction in enumerate(directions.T):
        notify()
        if abs(error) + ratio.se < _SLIGHT_ERROR:
            break
        # A logarithm is moved by half an e-fold at most, however large its error.
        step = _SLOPE_STEP / np.abs(direction[is_log]).max(initial=1.0)
        if near := laplace.at(at.x + step * direction, at.mode):
            other = sampler.log_ratio(near.x, near.mode, rounds)
            slopes[j] = (other.value + near.value - near.by_laplace - error) / step
            change = other.influence - ratio.influence
            slopes_se[j] = math.sqrt(dot(change, change)) / step
    return IntegrationError(float(error), ratio.se, slopes, slopes_se, checked)


def _is_normal(derivatives: Derivatives, x: np.ndarray, mode: Mode) -> bool:
    """Whether the gradient is linear, far out on both sides of the modes. Laplace is then exact."""
    move = _NORMALITY_REACH * np.random.default_rng(0).normal(size=len(mode.u)) / mode.scale
    predicted = derivatives.along(x, mode.u, du=move).u
    for sign in (1, -1):
        change = derivatives.at(x, mode.u + sign * move).gradient.u - mode.local.gradient.u
        surprise = np.abs(change - sign * predicted) / mode.scale
        if not surprise.max() < _NORMALITY_TOLERANCE * _NORMALITY_REACH:
            return False
    return True


class Sampler:
    """Log ratios of one integrand. The same cells get the same random numbers at any `x`."""

    def __init__(self, integrand: Integrand) -> None:
        affordable = _BUDGET // max(integrand.source.program.largest_array, 1)
        self.draws = _LEAST_DRAWS * max(min(affordable, _MOST_DRAWS) // _LEAST_DRAWS, 1)
        batch_size = int(np.clip(affordable // _LEAST_DRAWS, 1, _LARGEST_BATCH))
        self._terms = Terms(integrand, batch_size)

    def choose(self, x: np.ndarray, mode: Mode) -> tuple[list[Cells], LogRatio]:
        """The rounds of cells that suit this integrand, and their log ratio."""
        sparsity = mode.hessian.algebra.sparsity
        groups = sparsity.components
        largest = np.bincount(groups).max()
        jointly = None
        if largest <= _LARGEST_GROUP:
            rounds = self._rounds(x, mode, [groups])
            jointly = rounds, self.log_ratio(x, mode, rounds)
            if largest == 1:
                return jointly
        if largest <= _MOST_ROUNDS:
            rounds = [_one_of_each(cells, turn) for cells in rounds for turn in range(largest)]
            rounds = [cells for cells in rounds if len(cells.members)]
        else:
            labels = _independent_sets(sparsity.graph)
            rounds = self._rounds(x, mode, list(itertools.islice(labels, _MOST_ROUNDS)))
        singly = self.log_ratio(x, mode, rounds)
        if jointly is not None and jointly[1].reliable:
            excess = singly.value - jointly[1].value - 2 * math.hypot(singly.se, jointly[1].se)
            if excess < _MISSED_MASS:
                return jointly
        return rounds, singly

    def log_ratio(self, x: np.ndarray, mode: Mode, rounds: list[Cells]) -> LogRatio:
        """The sum over all the cells."""
        hessian = _matrix(mode)
        rng = np.random.default_rng(0)
        parts = [self._log_ratio(x, mode.u, hessian, cells, rng) for cells in rounds]
        influence = np.concatenate([np.zeros(0), *(part.influence for part in parts)])
        value = sum(part.value for part in parts)
        return LogRatio(value, influence, all(part.reliable for part in parts))

    def _log_ratio(
        self,
        x: np.ndarray,
        u: np.ndarray,
        hessian: sparse.csr_array,
        cells: Cells,
        rng: np.random.Generator,
    ) -> LogRatio:
        pairs = self.draws // 2
        widths = _WIDTHS[np.resize(_PARTS, pairs)]
        standard = widths[:, None] * rng.normal(size=(pairs, len(cells.members)))
        moves = np.zeros((pairs, len(u)))
        moves[:, cells.members] = _with_precision(
            hessian[cells.members][:, cells.members], standard
        )

        # All three densities are relative to their values at the modes, as (cell, pair).
        sizes = cells.of_members.sum(axis=1)[:, None]
        log_normal = -(cells.of_members @ standard.T**2) / 2
        log_parts = [
            log_share - sizes * math.log(width) + log_normal / width**2
            for log_share, width in zip(_LOG_SHARES, _WIDTHS, strict=True)
        ]
        log_proposal = np.logaddexp.reduce(log_parts)
        changes = self._term_changes(x, u, itertools.chain(moves, -moves))
        ahead, behind = np.hsplit(np.hstack([cells.of_terms @ batch.T for batch in changes]), 2)
        log_weights = np.logaddexp(ahead, behind) - math.log(2) - log_proposal
        log_controls = log_normal - log_proposal

        weights = special.softmax(log_weights, axis=1)
        controls = special.softmax(log_controls, axis=1)
        values = special.logsumexp(log_weights, axis=1) - special.logsumexp(log_controls, axis=1)
        # The logarithm of a mean is too low by half its squared relative error.
        bias = (np.sum(controls**2) - np.sum(weights**2)) / 2
        effective = 1 / np.sum(weights**2, axis=1)
        reliable = (sizes[:, 0] <= _LARGEST_EASY_GROUP) | (effective >= _LEAST_EFFECTIVE_DRAWS)
        return LogRatio(values.sum() - bias, np.ravel(weights - controls), bool(reliable.all()))

    def _term_changes(
        self, x: np.ndarray, u: np.ndarray, moves: Iterable[np.ndarray]
    ) -> Iterator[np.ndarray]:
        """The change in each term with each move, a few rows at a time."""
        (at_modes,) = self._terms.after(x, u, [0 * u])
        rounding = _UNCHANGED * (1 + np.abs(at_modes))
        for terms in self._terms.after(x, u, moves):
            changes = terms - at_modes
            changes[~np.isfinite(changes)] = _IMPOSSIBLE
            changes *= np.abs(changes) > rounding
            yield changes

    def _rounds(self, x: np.ndarray, mode: Mode, labellings: list[np.ndarray]) -> list[Cells]:
        """Each labelling numbers the effects' cells from 0, and has -1 for those that are held."""
        rounds, alone = [], []
        for labels in labellings:
            if (cells := self._cells(x, mode, labels)) is not None:
                rounds.append(cells)
            else:  # As when a term that is not quadratic is one sum, written with `m.add`.
                count = min(labels.max() + 1, _MOST_ALONE)
                alone += [np.where(labels == label, 0, -1) for label in range(count)]
        affordable = _MOST_ALONE * self.draws // _MOST_DRAWS
        singles = (self._cells(x, mode, labels) for labels in alone[:affordable])
        return rounds + [cells for cells in singles if cells is not None]

    def _cells(self, x: np.ndarray, mode: Mode, labels: np.ndarray) -> Cells | None:
        """Find each term's cell, bit by bit, by moving half the cells. None if one has two."""
        order = mode.hessian.algebra.order
        move = np.random.default_rng(0).uniform(0.5, 1.0, len(labels)) / mode.scale * (labels >= 0)
        count = int(labels.max()) + 1
        bits = np.arange(count.bit_length())
        has_bit = (labels >> bits[:, None]) & 1

        def changed(moved: np.ndarray) -> np.ndarray:
            changes = self._term_changes(x, mode.u, (move * row for row in moved))
            return np.vstack([batch != 0 for batch in changes])

        with_bit = changed(has_bit)
        without_bit = changed(1 - has_bit)
        if np.any(with_bit & without_bit):
            return None
        terms = np.flatnonzero(with_bit[0] | without_bit[0])
        owners = 2**bits @ with_bit[:, terms]
        members = order[labels[order] >= 0]
        return Cells(
            members,
            _indicators(labels[members], np.arange(len(members)), (count, len(members))),
            _indicators(owners, terms, (count, with_bit.shape[1])),
        )


def _matrix(mode: Mode) -> sparse.csr_array:
    return mode.hessian.algebra.sparsity.matrix(mode.cholesky.entries)


def _one_of_each(cells: Cells, turn: int) -> Cells:
    """The same cells, with only the member that comes at this `turn` in each."""
    starts = cells.of_members.indptr
    owners = np.flatnonzero(np.diff(starts) > turn)
    chosen = cells.members[cells.of_members.indices[starts[owners] + turn]]
    return Cells(chosen, sparse.eye_array(len(chosen), format="csr"), cells.of_terms[owners])


def _indicators(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape)


def _with_precision(precision: sparse.csr_array, standard: np.ndarray) -> np.ndarray:
    """Rows of independent normals, turned into ones with this precision matrix."""
    # Without pivoting, the LU factors of a positive definite matrix are L and D Lᵀ.
    factors = splu(precision.tocsc(), permc_spec="NATURAL", diag_pivot_thresh=0.0)
    root = factors.L @ sparse.diags_array(np.sqrt(factors.U.diagonal()))
    return factors.solve(root @ standard.T).T


def _independent_sets(hessian: sparse.csr_array) -> Iterator[np.ndarray]:
    """Labellings of single effects, no two of them neighbours, until all have had their turn.

    As in Luby's (1986) algorithm, an effect is taken if it outranks its waiting neighbours. Those
    with the fewest neighbours rank highest, since they have the least data.
    """
    size = hessian.shape[0]
    ties = np.random.default_rng(0).random(size)
    rank = 1 + np.argsort(np.lexsort((ties, -np.diff(hessian.indptr))))
    while rank.any():
        highest = np.maximum.reduceat(rank[hessian.indices], hessian.indptr[:-1])
        taken = (rank > 0) & (rank == highest)
        yield np.where(taken, np.cumsum(taken) - 1, -1)
        rank = np.where(taken, 0, rank)
