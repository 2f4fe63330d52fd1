"""The negative log marginal density, as an objective. `transforms.laplace` computes it."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

import jax
import numpy as np
from scipy import sparse

from probjax.fit.marginal.head_start import head_start
from probjax.fit.marginal.importance import measure_error
from probjax.fit.marginal.information import Information, observed_information
from probjax.fit.objective import IntegrationError, Objective
from probjax.modeling.target import Target
from probjax.optimize.function import Point
from probjax.program.flow import Slot
from probjax.runtime.errors import ModelError, list_some, require_count, require_known
from probjax.runtime.problems import warn
from probjax.transforms.laplace.approximation import Integral, laplace
from probjax.transforms.laplace.outputs import Outputs, Values
from probjax.transforms.laplace.probing import find_entries, strands_of
from probjax.transforms.laplace.quadrature import MOST_NODES
from probjax.transforms.laplace.sparsity import TooCoupled
from probjax.transforms.laplace.variances import conditional_variances

# As a scale collapses, each e-fold gains up to about 1 for each term of the density.
_SLOWEST_COLLAPSE = 0.4
_STEEPEST_COLLAPSE = 10  # For each element of the largest array.
# Modes are too sharp to find at this many conditional standard errors from zero; or at the second,
# if rounding in H has reached the third.
_SHARP = 1e9
_SHARP_IF_NOISY = 1e5
_NOISY = 1e-3

Result = TypeVar("Result")


def marginal_objective(
    target: Target,
    integrate: tuple[str, ...],
    *,
    priors: bool,
    quadrature: int | None,
    start: np.ndarray,
) -> "Marginal":
    """The objective with some parameters integrated out.

    Args:
        target: The joint density.
        integrate: The effects' names.
        priors: Whether the other parameters keep their priors.
        quadrature: The number of Gauss-Hermite nodes, if any.
        start: A flat vector of the whole target.
    """
    require_known(integrate, target.layout.names, "integrate")
    nodes = 1 if quadrature is None else require_count(quadrature, "quadrature")
    if nodes > MOST_NODES:
        raise ValueError(f"quadrature is the number of nodes: at most {MOST_NODES}, often 15.")
    if jax.dtypes.canonicalize_dtype(float) != np.float64:
        raise ModelError("integrate= needs 64-bit floats. Unset JAX_ENABLE_X64, or set it to 1.")
    program = target.program
    sources = program.sources(target.layout.marks(program.free_slots))
    for name, term in program.outputs.observations.items():
        corner = term.distribution._corner()
        if isinstance(corner, Slot) and sources[corner] & set(integrate):
            raise ModelError(
                f"Cannot integrate under {name!r}: a Laplace density has a corner and no smooth "
                "peak. Use StudentT or Logistic, or pj.sample."
            )
    return Marginal(target, integrate, priors, nodes, start)


class Marginal(Objective):
    """Its only state is a cache: of the last and the lowest integral, and of what they gave.

    The value includes the integral's rounding error. So no search is drawn to where H has lost
    its digits, as it does when the scale of a random walk goes to zero.
    """

    def __init__(
        self,
        target: Target,
        integrate: tuple[str, ...],
        priors: bool,
        nodes: int,
        start: np.ndarray,
    ) -> None:
        super().__init__(target, integrate)
        self.laplace = laplace(target, integrate, start, priors=priors, nodes=nodes)
        self._outputs = Outputs(self.laplace.integrand)
        self._start = start
        self._last: tuple[np.ndarray, Integral | None] | None = None
        self._lowest: Integral | None = None
        self._information: Information | None = None
        self._values = _Latest(self._find_values)
        self._slopes = _Latest(self._find_slopes)
        self._variances = _Latest(self._find_variances)

    def rebind(self, target: Target) -> "Marginal":
        priors = self.laplace.integrand.priors
        return Marginal(target, self.integrated, priors, self.laplace.nodes, self._start)

    def integral(self, x: np.ndarray) -> Integral | None:
        """That at `x`, or None if the effects have no smooth peak."""
        lowest = self._lowest
        if lowest and np.array_equal(lowest.x, x):
            return lowest
        if self._last and np.array_equal(self._last[0], x):
            return self._last[1]
        self.notify()
        found = None
        # Where the search starts cannot matter if there is only one mode.
        if lowest and lowest.mode.hessian.is_convex and not lowest.mode.hessian.is_constant:
            found = self.laplace.at(x, lowest.mode)
        found = found or self.laplace.at(x)
        self._last = (np.array(x), found)
        if found and not (lowest and lowest.value + lowest.noise < found.value + found.noise):
            self._lowest = found
        return found

    def value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        if at := self.integral(x):
            return at.value + at.noise, at.gradient
        return math.nan, np.full(len(x), np.nan)

    def noise(self, x: np.ndarray) -> float:
        return at.noise if (at := self.integral(x)) else 0.0

    def hessian(self, x: np.ndarray) -> np.ndarray:
        """The symmetric matrix of second derivatives, which is the observed information."""
        if not (self._information and self._information.holds_at(x)):
            if not (at := self.integral(x)):
                return np.full((len(x), len(x)), np.nan)
            self._information = observed_information(self.laplace, at, self.is_log)
        return self._information.matrix

    def hessian_times(self, x: np.ndarray, directions: np.ndarray) -> np.ndarray:
        return self.hessian(x) @ directions

    def head_start(self, point: Point) -> Point:
        return head_start(self, self.laplace, self.integral, point)

    def collapsing(self, x: np.ndarray) -> np.ndarray:
        """A scale that is still falling when the modes have become too sharp to find.

        A slope that is too steep for a collapse shows a scale that is far too small for the data,
        which sharpens them too.
        """
        if at := self.integral(x):
            size = np.median(np.abs(at.mode.u) * at.mode.scale)
            is_sharp = size > (_SHARP_IF_NOISY if at.noise > _NOISY else _SHARP)
            pull = at.gradient * self.is_log
            steepest = _STEEPEST_COLLAPSE * self.target.program.largest_array
            if is_sharp and np.abs(pull).max(initial=0.0) < steepest:
                if pull.max(initial=0.0) <= _SLOWEST_COLLAPSE:  # A precision grows instead.
                    pull = -pull
                return pull >= pull.max(initial=_SLOWEST_COLLAPSE)
        return super().collapsing(x)

    def explain_failure(self, x: np.ndarray) -> None:
        if self.laplace.derivatives.at(x, self.laplace.start).is_finite and not self.integral(x):
            raise ModelError(
                f"Cannot integrate out {list_some(self.laplace.least_determined(x))}: the "
                "density has no smooth peak in them. With a flat prior, the data alone must "
                "determine each one: look for collinear columns, separation or an empty group, or "
                "give a proper prior. A density with a corner, as Laplace's has, needs pj.sample."
            )

    def integration_error(self, x: np.ndarray, directions: np.ndarray) -> IntegrationError:
        at = self.integral(x)
        found = at and measure_error(self.laplace, at, directions, self.is_log, self.notify)
        return found or super().integration_error(x, directions)

    def complete(self, x: np.ndarray) -> np.ndarray:
        return self._values(x).position

    def report(self, x: np.ndarray) -> np.ndarray:
        return self._values(x).scalars

    def log_likelihood(self, x: np.ndarray) -> float:
        at = self.integral(x)
        return -at.value - float(self._values(x).log_prior) if at else math.nan

    def jacobian(self, x: np.ndarray) -> np.ndarray:
        return self._slopes(x).scalars

    def conditional_variance(self, x: np.ndarray) -> np.ndarray:
        return self._variances(x)

    def positions(self, x: np.ndarray, moves: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The modes follow each move linearly, and Laplace's normal is drawn about them."""
        if not (at := self.integral(x)):
            raise ModelError(
                f"Cannot draw {list_some(self.integrated)}: at these estimates the density has no "
                "smooth peak in them."
            )
        positions = np.tile(self.complete(x), (len(moves), 1))
        if moves.any():
            positions += moves @ self._slopes(x).position.T
        algebra = at.mode.hessian.algebra
        size = self._outputs.batch_size
        for batch in np.split(positions, range(size, len(positions), size)):
            noise = rng.normal(size=(size, len(at.mode.u)))
            deviations = algebra.deviations(at.mode.cholesky, noise)
            batch += self._outputs.shifts(x, at.mode.u, deviations)[: len(batch)]
        return positions

    def _unknown(self, *axes: int) -> Values:
        sizes = ((self.target.layout.size,), (self._outputs.size,), ())
        return Values(*(np.full((*size, *axes), np.nan) for size in sizes))

    def _find_values(self, x: np.ndarray) -> Values:
        at = self.integral(x)
        return self._outputs.at(at.x, at.mode.u) if at else self._unknown()

    def _find_slopes(self, x: np.ndarray) -> Values:
        if not (len(x) and (at := self.integral(x))):
            return self._unknown(len(x))
        columns = [self._outputs.along(at.x, at.mode.u, *move) for move in self.laplace.moves(at)]
        return Values(*(np.stack(part, axis=-1) for part in zip(*columns, strict=True)))

    def _find_variances(self, x: np.ndarray) -> np.ndarray:
        if not (at := self.integral(x)):
            return self._unknown().scalars
        effects = self.laplace.integrand.effects
        quantities = self.target.layout.quantities

        def products(probes: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
            return self._outputs.products(at.x, at.mode.u, probes)

        try:
            strands = strands_of(quantity.shape for quantity in (*effects.blocks, *quantities))
            columns, rows, values = find_entries(products, strands)
            shape = (self._outputs.size, effects.size)
            jacobian = sparse.csr_array((values, (rows - effects.size, columns)), shape)
            return conditional_variances(at, jacobian, effects.owner_of_each)
        except TooCoupled:
            warn(
                "The integrated and derived quantities have no standard errors, because too many "
                f"of {list_some(q.name for q in quantities if q.size > 1)} each depend on many "
                "effects. Derive fewer."
            )
            return self._unknown().scalars


class _Latest(Generic[Result]):
    """A function of `x` that keeps its latest result."""

    def __init__(self, function: Callable[[np.ndarray], Result]) -> None:
        self._function = function
        self._latest: tuple[bytes, Result] | None = None

    def __call__(self, x: np.ndarray) -> Result:
        if self._latest is None or self._latest[0] != x.tobytes():
            with np.errstate(all="ignore"):
                self._latest = (x.tobytes(), self._function(x))
        return self._latest[1]
