"""Approximate the terms that are not quadratic by quadratics, which only choose coordinates.

They are fitted on the host, at one value of the other parameters. Newton's method finds the
effects' mode. Each row's quadratic is then made to agree with its curve over the spread of its
predictor, as in a Gaussian variational approximation (Opper and Archambeau 2009).
"""

from collections.abc import Mapping

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from probjax.modeling.target import Target
from probjax.program.core import Program
from probjax.transforms.coordinates import Quadratic, Quadratics, Singular
from probjax.transforms.quadratic import Curve, Form

_EPSILON = np.finfo(float).eps
_MOST_ERROR = 1e-3  # That rounding may add to the log density.
_MOSTLY_FULL = 0.25  # Beyond this share of entries, a dense product is quicker.

_MOST_NEWTON_STEPS = 50
_MOST_HALVINGS = 40
_CONVERGED = 0.02  # The largest change in any predictor.
# A quadratic goes through three points this far apart, or √3 sds if that is between the two.
_SPACING = (0.05, 2.5)
_SPREAD_DRAWS = 16
_SPREAD_ROUNDS = 2

# Concavity is tested at these distances from each predictor. Only the near ones must be numbers.
_NEAR = np.array([0.5, 1.0, 2.0, 4.0])
_FAR = np.array([16.0, 64.0, 512.0])
_ROUNDING = 1e-6


def weighted_products(
    left: sparse.csr_array, weights: np.ndarray, right: sparse.csr_array
) -> sparse.csr_array | np.ndarray:
    """leftᵀ diag(weights) right."""
    if all(side.nnz > _MOSTLY_FULL * np.prod(side.shape, dtype=float) for side in (left, right)):
        return left.toarray().T @ (weights[:, None] * right.toarray())
    scaled = right.copy()
    scaled.data *= np.repeat(weights, np.diff(right.indptr))
    return (left.T @ scaled).tocsr()


def is_concave(program: Program, curve: Curve, blocks: Mapping[str, np.ndarray]) -> bool:
    """Whether each row's curve depends on its own predictor alone, and bends only downwards.

    Given the other parameters' `blocks` the effects then have one mode.
    """
    centre = np.ravel(program.evaluate(curve.predictor, blocks))
    offsets = np.sort(np.concatenate([[0.0], _NEAR, -_NEAR, _FAR, -_FAR]))
    with np.errstate(all="ignore"):
        heights = np.array(
            [_heights(program, curve, blocks, centre + offset) for offset in offsets]
        )
        middle = len(offsets) // 2
        moved = np.random.default_rng(0).random(len(centre)) < 0.5
        for chosen in (moved, ~moved):
            mixed = _heights(program, curve, blocks, centre + chosen * offsets[middle + 1])
            if not np.allclose(mixed, np.where(chosen, heights[middle + 1], heights[middle])):
                return False
        slopes = np.diff(heights, axis=0) / np.diff(offsets)[:, None]
        slack = _ROUNDING * (1 + np.abs(slopes[1:]))
        bends_up = np.diff(slopes, axis=0) > slack
    is_finite = np.isfinite(heights[np.abs(offsets) <= _NEAR[-1]]).all()
    return bool(is_finite and not bends_up.any())


def _heights(
    program: Program, curve: Curve, blocks: Mapping[str, np.ndarray], predictor: np.ndarray
) -> np.ndarray:
    known = {curve.predictor: predictor.reshape(program.shape(curve.predictor))}
    return np.ravel(program.evaluate(curve.density, blocks, known=known))


class Gaussian:
    """The distribution with log density uᵀ `matrix` u / 2, where u is the effects and then 1."""

    def __init__(self, matrix: sparse.csr_array, order: np.ndarray) -> None:
        self._position = np.argsort(order)
        diagonal = -matrix.diagonal()[:-1]
        if not (np.isfinite(matrix.data).all() and np.all(diagonal > 0)):
            raise Singular
        self._scale = diagonal[order] ** -0.5
        picking = sparse.csr_array(
            (self._scale, order, np.arange(len(order) + 1)), (len(order), len(order) + 1)
        )
        rows = picking @ matrix
        try:
            self._factor = splu(sparse.csc_array(-rows @ picking.T), "NATURAL", diag_pivot_thresh=0)
        except RuntimeError:
            raise Singular from None
        self._pivots = self._factor.U.diagonal()
        if not self._pivots.min() > _EPSILON:
            raise Singular
        self.mean = np.append(self._solve(rows[:, [-1]].toarray())[:, 0], 1.0)

    def deviations(self, count: int) -> np.ndarray:
        """Draws less the mean, of shape (effect, draw). They are the same at every call."""
        noise = np.random.default_rng(0).standard_normal((len(self._pivots), count))
        return self._solve(self._factor.L @ (np.sqrt(self._pivots)[:, None] * noise))

    def rounding_error(self) -> float:
        """About how much rounding adds to a log density that is worked out from such a factor.

        It changes each entry of the precision P by a share ε. The log determinant then moves by
        ε Σ Pᵢᵢ Var(uᵢ), and the density at the mean by Σ (ε Pᵢᵢ uᵢ)² Var(uᵢ).
        """
        root = 1 / self._scale[self._position]
        variances = np.mean((root[:, None] * self.deviations(_SPREAD_DRAWS)) ** 2, axis=1)
        return float(variances @ (_EPSILON + (_EPSILON * root * self.mean[:-1]) ** 2))

    def _solve(self, columns: np.ndarray) -> np.ndarray:
        return (self._scale[:, None] * self._factor.solve(columns))[self._position]


class Conditional:
    """The effects' log density on the host, given the other parameters' `blocks`."""

    def __init__(
        self, target: Target, form: Form, order: np.ndarray, blocks: Mapping[str, np.ndarray]
    ) -> None:
        self._program, self._form, self._order = target.program, form, order
        self._blocks = {**blocks, **form.layout.split(np.zeros(form.layout.size))}
        slots = list({slot for kind in form.monomials.kinds for slot, _ in kind})
        atoms = dict(zip(slots, self._program.evaluate(slots, self._blocks), strict=True))
        with np.errstate(all="ignore"):
            values = form.monomials.evaluate(atoms.__getitem__, np)
        self._rows = {name: curve.rows.at(values) for name, curve in form.curves.items()}
        self.own_diagonals: dict[str, np.ndarray] = {}  # What each term adds to the precision's.
        half = sparse.csr_array((len(order) + 1,) * 2)
        for term, left, right in form.products:
            ones = np.ones(left.matrix.shape[0])
            product = sparse.csr_array(weighted_products(left.at(values), ones, right.at(values)))
            self.own_diagonals[term] = self.own_diagonals.get(term, 0) - 2 * product.diagonal()[:-1]
            half += product
        self._exact = (half + half.T).tocsr()

    def normal(self, quadratics: Quadratics) -> Gaussian:
        """The effects' distribution under these quadratics. Raises `Singular` if it has none."""
        return Gaussian(self._matrix(quadratics), self._order)

    def rounding_error(self, quadratics: Quadratics) -> float:
        """The `rounding_error` of `normal`; infinite if the precision is singular."""
        try:
            return self.normal(quadratics).rounding_error()
        except Singular:
            return np.inf

    def precision_diagonal(self, quadratics: Quadratics) -> np.ndarray:
        return -self._matrix(quadratics).diagonal()[:-1]

    def _matrix(self, quadratics: Quadratics) -> sparse.csr_array:
        matrix, size = self._exact, len(self._order)
        for name, quadratic in quadratics.items():
            rows = self._rows[name]
            matrix = matrix - sparse.csr_array(weighted_products(rows, quadratic.curvature, rows))
            slopes = quadratic.slope_at_zero @ rows
            ends = np.append(np.zeros(size + 1, int), size + 1)
            matrix += sparse.csc_array((slopes, np.arange(size + 1), ends), matrix.shape)
        return matrix

    def fit(self) -> dict[str, Quadratic]:
        """A quadratic for each curve. Raises `Singular` if the effects have no mode."""
        with np.errstate(all="ignore"):
            quadratics = self._at_mode()
            for _ in range(_SPREAD_ROUNDS if quadratics else 0):
                normal = self.normal(quadratics)
                deviations = normal.deviations(_SPREAD_DRAWS)
                for name, rows in self._rows.items():
                    variances = np.mean((rows[:, :-1] @ deviations) ** 2, axis=1)
                    spacing = np.clip(np.sqrt(3 * variances), *_SPACING)
                    quadratics[name] = self._quadratic_through(name, rows @ normal.mean, spacing)
            if not self.rounding_error(quadratics) < _MOST_ERROR:
                raise Singular
        return quadratics

    def is_concave(self, name: str) -> bool:
        """Whether the curve of this term is concave in each row's predictor."""
        return is_concave(self._program, self._form.curves[name], self._blocks)

    def _heights(self, name: str, predictor: np.ndarray) -> np.ndarray:
        return _heights(self._program, self._form.curves[name], self._blocks, predictor)

    def _quadratic_through(
        self, name: str, centre: np.ndarray, spacing: np.ndarray | float
    ) -> Quadratic:
        below, at, above = (self._heights(name, centre + side * spacing) for side in (-1, 0, 1))
        curvature = np.maximum(2 * at - below - above, 0) / spacing**2
        return Quadratic(centre, (above - below) / (2 * spacing), curvature)

    def _at_mode(self) -> dict[str, Quadratic]:
        def height(u: np.ndarray) -> float:
            curves = (self._heights(name, rows @ u).sum() for name, rows in self._rows.items())
            return float(u @ (self._exact @ u) / 2 + sum(curves))

        if not self._rows:
            return {}
        u = np.append(np.zeros(len(self._order)), 1.0)
        level = height(u)
        for _ in range(_MOST_NEWTON_STEPS):
            found = {
                n: self._quadratic_through(n, rows @ u, _SPACING[0])
                for n, rows in self._rows.items()
            }
            step = self.normal(found).mean - u
            change = max(np.abs(rows @ step).max() for rows in self._rows.values())
            for halvings in range(_MOST_HALVINGS):
                if change < _CONVERGED * 2**halvings:
                    return found
                if (reached := height(u + step / 2**halvings)) > level:
                    break
            else:
                break
            u, level = u + step / 2**halvings, reached
        raise Singular
