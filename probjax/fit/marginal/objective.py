"""The negative log marginal density, as an objective. `transforms.laplace` computes it."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, NamedTuple, Self, TypeVar

import jax
import numpy as np
from scipy import sparse

from probjax.fit.marginal.head_start import Integrating, head_start
from probjax.fit.marginal.importance import Sampler, measure_error
from probjax.fit.marginal.information import Information, observed_information
from probjax.fit.objective import IntegrationError
from probjax.modeling.target import Target
from probjax.optimize.function import Point
from probjax.program.flow import Slot
from probjax.runtime.errors import ModelError, list_some, require_count, require_known
from probjax.runtime.padding import padded_batches
from probjax.runtime.problems import warn
from probjax.transforms.laplace.approximation import Integral, Laplace, laplace
from probjax.transforms.laplace.outputs import Outputs, Values
from probjax.transforms.laplace.probing import fibres_of, find_entries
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
_INTEGRALS_KEPT = 3  # A point, and the two beside it that test its curvature.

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
        is_imputed = any(site.fills == name for site in target.sites if site.name in integrate)
        if isinstance(corner, Slot) and (is_imputed or sources[corner] & set(integrate)):
            raise ModelError(
                f"Cannot integrate under {name!r}: a Laplace density has a corner and no smooth "
                "peak. Use StudentT or Logistic, or pj.sample."
            )
    return Marginal(_Parts.of(target, integrate, start, priors, nodes))


class _Parts(NamedTuple):
    """What is compiled for a target, and the flat vector `start` that it was built about."""

    target: Target
    integrate: tuple[str, ...]
    start: np.ndarray
    laplace: Laplace
    outputs: Outputs
    sampler: Sampler | None  # None if the integral is known to be exact.

    @classmethod
    def of(
        cls, target: Target, integrate: tuple[str, ...], start: np.ndarray, priors: bool, nodes: int
    ) -> "_Parts":
        built = laplace(target, integrate, start, priors=priors, nodes=nodes)
        sampler = None if built.hessian.is_constant else Sampler(built.integrand)
        return cls(target, integrate, start, built, Outputs(built.integrand), sampler)


class Marginal(Integrating):
    """The objective of a fit that integrates effects out, by Laplace's approximation.

    It is a pure function of `x`. Its latest few results are kept, which changes none of them.

    The value includes the integral's rounding error. So no search is drawn to where H has lost
    its digits, as it does when the scale of a random walk goes to zero.

    Args:
        parts: What computes it.
        anchor: An integral from whose mode to search, if the effects can have only one.
    """

    def __init__(self, parts: _Parts, anchor: Integral | None = None) -> None:
        super().__init__(parts.target, parts.integrate)
        self.laplace = parts.laplace
        self._parts = parts
        self._outputs = parts.outputs
        self._anchor = anchor
        self._integrals = _Memo[Integral | None](_INTEGRALS_KEPT)
        self._informations = _Memo[Information | None](1)
        self._values = _Memo[Values](1)
        self._slopes = _Memo[Values](1)
        self._variances = _Memo[np.ndarray](1)

    def rebind(self, target: Target) -> "Marginal":
        priors = self.laplace.integrand.priors
        start = self._parts.start
        return Marginal(_Parts.of(target, self.integrated, start, priors, self.laplace.nodes))

    def near(self, point: Point) -> Self:
        anchored = type(self)(self._parts, self.integral(point.x))
        anchored.observer = self.observer
        return anchored

    def integral(self, x: np.ndarray) -> Integral | None:
        if self._anchor and np.array_equal(self._anchor.x, x):
            return self._anchor
        return self._integrals.get(x, self._find_integral)

    def value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        if at := self.integral(x):
            return at.value + at.noise, at.gradient
        return math.nan, np.full(len(x), np.nan)

    def noise(self, x: np.ndarray) -> float:
        return at.noise if (at := self.integral(x)) else 0.0

    def hessian(self, x: np.ndarray) -> np.ndarray:
        """The symmetric matrix of second derivatives, which is the observed information."""
        information = self._information(x)
        return information.matrix if information else np.full((len(x), len(x)), np.nan)

    def hessian_times(self, x: np.ndarray, directions: np.ndarray) -> np.ndarray:
        return self.hessian(x) @ directions

    def head_start(self, point: Point) -> tuple[Self, Point]:
        return head_start(self, point)

    def collapsing(self, x: np.ndarray) -> np.ndarray:
        """A scale that is still falling when the modes have become too sharp to find."""
        none = super().collapsing(x)
        if not (at := self.integral(x)):
            return none
        size = np.median(np.abs(at.mode.u) * at.mode.scale)
        slopes = at.gradient * self.is_log
        # A steeper slope shows a scale that is far too small for the data, which sharpens them too.
        steepest = _STEEPEST_COLLAPSE * self.target.program.largest_array
        is_sharp = size > (_SHARP_IF_NOISY if at.noise > _NOISY else _SHARP)
        if not (is_sharp and np.abs(slopes).max(initial=0.0) < steepest):
            return none
        if slopes.max(initial=0.0) <= _SLOWEST_COLLAPSE:  # A precision grows instead.
            slopes = -slopes
        falling = slopes >= slopes.max(initial=_SLOWEST_COLLAPSE)
        # A long, smooth series has large effects and a noisy H too. But its search can go on.
        if falling.any() and size <= _SHARP and self.integral(x - np.sign(at.gradient) * falling):
            return none
        return falling

    def explain_failure(self, x: np.ndarray) -> None:
        if self.laplace.derivatives.at(x, self.laplace.start).is_finite and not self.integral(x):
            raise ModelError(
                f"Cannot integrate out {list_some(self.laplace.least_determined(x))}: the "
                "density has no smooth peak in them. With a flat prior, the data alone must "
                "determine each one: look for collinear columns, separation or an empty group, or "
                "give a proper prior. A density with a corner, as Laplace's has, needs pj.sample."
            )

    def integration_error(self, x: np.ndarray, directions: np.ndarray) -> IntegrationError:
        found = None
        if (sampler := self._parts.sampler) and (at := self.integral(x)):
            found = measure_error(self.laplace, sampler, at, directions, self.is_log, self.notify)
        return found or super().integration_error(x, directions)

    def complete(self, x: np.ndarray) -> np.ndarray:
        return self._values.get(x, self._find_values).position

    def report(self, x: np.ndarray) -> np.ndarray:
        return self._values.get(x, self._find_values).scalars

    def log_likelihood(self, x: np.ndarray) -> float:
        if not (at := self.integral(x)):
            return math.nan
        return -at.value - float(self._values.get(x, self._find_values).log_prior)

    def jacobian(self, x: np.ndarray) -> np.ndarray:
        return self._slopes.get(x, self._find_slopes).scalars

    def conditional_variance(self, x: np.ndarray) -> np.ndarray:
        return self._variances.get(x, self._find_variances)

    def conditional_variance_of(self, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if not (at := self.integral(x)):
            return np.full(len(weights), np.nan)
        return np.array([own @ at.mode.solve(own) for own in self._gradients_in_u(at, weights)])

    def conditional_covariance(self, x: np.ndarray, places: np.ndarray) -> np.ndarray:
        if not (at := self.integral(x)):
            return np.full((len(places), len(places)), np.nan)
        units = (np.eye(1, self._outputs.size, place)[0] for place in places)
        gradients = np.array(list(self._gradients_in_u(at, units)))
        return gradients @ np.transpose([at.mode.solve(own) for own in gradients])

    def positions(self, x: np.ndarray, moves: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """The modes follow each move linearly, and Laplace's normal is drawn about them."""
        if not (at := self.integral(x)):
            raise ModelError(
                f"Cannot draw {list_some(self.integrated)}: at these estimates the density has no "
                "smooth peak in them."
            )
        positions = np.tile(self.complete(x), (len(moves), 1))
        if moves.any():
            positions += moves @ self._slopes.get(x, self._find_slopes).position.T
        algebra = at.mode.hessian.algebra
        size = self._outputs.batch_size
        for number, (batch, count) in enumerate(padded_batches(noise, size)):
            shifts = self._outputs.shifts(x, at.mode.u, algebra.deviations(at.mode.cholesky, batch))
            positions[number * size :][:count] += shifts[:count]
        return positions

    def _gradients_in_u(self, at: Integral, weights: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """The gradient in the effects of each weighted sum of the reported scalars."""
        size = len(at.mode.u)
        probes = (np.pad(row, (size, 0)) for row in weights)
        return (product[:size] for product in self._outputs.products(at.x, at.mode.u, probes))

    def _find_integral(self, x: np.ndarray) -> Integral | None:
        self.notify()
        hessian = self.laplace.hessian
        # Where the search starts cannot matter if there is only one mode.
        if self._anchor and hessian.is_convex and not hessian.is_constant:
            return self.laplace.at(x, self._anchor.mode) or self.laplace.at(x)
        return self.laplace.at(x)

    def _information(self, x: np.ndarray) -> Information | None:
        """The information at `x`; the anchor's, if differences could not tell the two apart."""
        return self._information_at_anchor(x) or self._informations.get(x, self._find_information)

    def _information_at_anchor(self, x: np.ndarray) -> Information | None:
        at_anchor = self._anchor_information
        return at_anchor if at_anchor and at_anchor.holds_at(x) else None

    @functools.cached_property
    def _anchor_information(self) -> Information | None:
        return self._find_information(self._anchor.x) if self._anchor else None

    def _find_information(self, x: np.ndarray) -> Information | None:
        at = self.integral(x)
        return observed_information(self.laplace, at, self.is_log) if at else None

    def _unknown(self, *axes: int) -> Values:
        sizes = ((self.target.layout.size,), (self._outputs.size,), ())
        return Values(*(np.full((*size, *axes), np.nan) for size in sizes))

    def _find_values(self, x: np.ndarray) -> Values:
        at = self.integral(x)
        return self._outputs.at(at.x, at.mode.u) if at else self._unknown()

    def _find_slopes(self, x: np.ndarray) -> Values:
        if not (len(x) and (at := self.integral(x))):
            return self._unknown(len(x))
        known = self._information_at_anchor(x) or self.laplace.profile(at)
        moves = zip(np.eye(len(x)), known.moves, strict=True)
        columns = [self._outputs.along(at.x, at.mode.u, dx, du) for dx, du in moves]
        return Values(*(np.stack(part, axis=-1) for part in zip(*columns, strict=True)))

    def _find_variances(self, x: np.ndarray) -> np.ndarray:
        if not (at := self.integral(x)):
            return self._unknown().scalars
        effects = self.laplace.integrand.effects
        quantities = self.target.layout.quantities

        def products(probes: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
            return self._outputs.products(at.x, at.mode.u, probes)

        try:
            fibres = fibres_of(quantity.shape for quantity in (*effects.blocks, *quantities))
            columns, rows, values = find_entries(products, fibres)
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


class _Memo(Generic[Result]):
    """The latest `count` results of a pure function of `x`.

    It holds no reference to the function, so an objective is freed as soon as it is dropped.
    """

    def __init__(self, count: int) -> None:
        self._count = count
        self._results: dict[bytes, Result] = {}

    def get(self, x: np.ndarray, function: Callable[[np.ndarray], Result]) -> Result:
        key = x.tobytes()
        with np.errstate(all="ignore"):
            result = self._results.pop(key) if key in self._results else function(x)
        self._results = dict([*self._results.items(), (key, result)][-self._count :])
        return result
