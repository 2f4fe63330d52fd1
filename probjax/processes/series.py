"""Time series: random walks, autoregressions and seasonal effects."""

import itertools
import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from probjax.distributions.location_scale import Normal
from probjax.processes.base import Extension, Points, per_copy, require_one_column
from probjax.processes.chains import Chain, Markov, NullSpace, Start, Steps, Timeline, run_forward
from probjax.processes.coordinates import (
    Located,
    at_each_row,
    label_of,
    locate,
    measure,
    nearest,
    with_new,
)
from probjax.runtime.errors import DataError, ModelError, list_rows, require_count

MOST_LAGS = 400  # Enough for a year of days. Each lag is an operation in the compiled program.
MOST_LATENT_TIMES = 100_000  # In gaps, or up to a forecast, beyond order 1.
_OFF_GRID = 1e-6  # Of a step.
_NO_TIMES = np.zeros(0)
# Dates look evenly spaced if there are this many gaps, and the median is within this of the least.
_GAPS_OF_A_PATTERN = 5
_NEARLY_EVEN = 1.25


class _Series(Markov):
    """What `RandomWalk`, `Seasonal` and `AR` share: checks on the times, and forecasts."""

    @property
    def _takes_any_gap(self) -> bool:
        return False

    @property
    def _lacks(self) -> str:
        return ""

    def _survey(self, at: Points) -> Located:
        require_one_column(at, self)
        domain = locate(at)
        times = self._times(domain, at)
        if self._order > 1:
            self._require_room(times.max() + 1 - domain.size, at.name, "gaps hold")
        return domain

    def _doubt(self, domain: Located) -> str:
        """Whether the step is shorter than was meant, which changes every lag and period.

        One date off a monthly grid makes it a day. Every second year is two steps of 1.
        """
        gaps = np.diff(self._fitted(domain))
        if self._takes_any_gap or len(gaps) < _GAPS_OF_A_PATTERN:
            return ""
        if (shared := int(np.gcd.reduce(gaps.astype(int)))) > 1:
            is_even = isinstance(self, AR) and shared % 2 == 0
            sign = ", so the data cannot tell the sign of its first coefficient" * is_even
            return (
                f"counts its lags and periods in steps of {_step_in_words(domain)}, but all its "
                f"gaps are multiples of {shared} such steps{sign}. To make that the step, number "
                "the times 0, 1, 2 and so on"
            )
        if domain.calendar is None:
            return ""
        usual = np.median(gaps)
        if gaps.min() == 1 or usual > _NEARLY_EVEN * gaps.min():
            return ""
        return (
            f"counts its lags and periods in steps of {_step_in_words(domain)}, the longest "
            f"that all its dates fall on, but they are about {usual:.0f} such steps apart. To make "
            'that gap the step, give periods, as in dates.dt.to_period("M"), or whole numbers'
        )

    def _prior(self, domain: Located) -> Chain:
        return Chain(self, Timeline(self._fitted(domain), self._order, _NO_TIMES), self._lacks)

    def _design(self, domain: Located, at: Points) -> Array:
        return at_each_row(lambda x: nearest(domain.coordinates, x), at, domain.calendar)

    def _extend(self, domain: Located, value: Array, at: Points, key: Array) -> Extension:
        fitted = self._fitted(domain)
        new, places = with_new(fitted, self._times(domain, at))
        if not len(new):
            return Extension(value, places, False)
        between, before, after = jax.random.split(key, 3)
        chain = Chain(self, Timeline(fitted, self._order, new[(new > 0) & (new < fitted[-1])]))
        times, whole = chain.timeline.times, value
        if count := len(chain.timeline.unknown):
            whole, _ = chain.filled(value, jax.random.normal(between, (*value.shape[:-1], count)))
        # Each of these processes is reversible, so earlier times are forecasts of the reverse.
        earlier = self._beyond(whole[..., ::-1], -new[new < 0][::-1], before, at.name)[..., ::-1]
        later = self._beyond(whole, new[new > times[-1]] - times[-1], after, at.name)
        inside = np.searchsorted(times, new[(new > 0) & (new <= times[-1])])
        parts = [value, earlier, whole[..., inside], later]
        return Extension(jnp.concatenate(parts, axis=-1), places, True)

    def _beyond(self, whole: Array, ahead: np.ndarray, key: Array, name: str) -> Array:
        """A draw at these increasing lengths of time after a chain's last entry."""
        if not len(ahead):
            return whole[..., :0]
        if self._order == 1:
            gaps, wanted = np.diff(ahead, prepend=0), np.arange(len(ahead))
        else:
            self._require_room(ahead[-1] - len(ahead), name, "new times skip")
            gaps, wanted = None, ahead.astype(int) - 1
        loc = per_copy(self.loc)
        noise = jax.random.normal(key, (*whole.shape[:-1], int(wanted[-1]) + 1))
        return loc + run_forward(self, whole[..., -self._order :] - loc, gaps, noise)[..., wanted]

    def _fitted(self, domain: Located) -> np.ndarray:
        """The distinct fitted times, counted from the first."""
        times = domain.coordinates - domain.coordinates[0]
        return times if self._takes_any_gap and domain.calendar is None else np.round(times)

    def _times(self, domain: Located, at: Points) -> np.ndarray:
        """The times of some rows, counted from the first fitted time, and checked."""
        times = measure(at, domain.calendar) - domain.coordinates[0]
        if self._takes_any_gap and domain.calendar is None:
            return times
        if (wrong := np.abs(times - np.round(times)) > _OFF_GRID).any():
            advice = (
                "Give dates on that grid." if domain.unit else "Rescale the times to steps of 1."
            )
            raise DataError(
                f"The time {label_of(at, int(np.argmax(wrong)))} ({list_rows(wrong)}) is off the "
                f"grid of {at.name!r}, whose {type(self).__name__} moves in whole steps of "
                f"{_step_in_words(domain)} from {domain.labels[0]}. {advice} "  # type: ignore[index]
                "For uneven times use pj.GP."
            )
        return np.round(times)

    def _require_room(self, count: float, name: str, subject: str) -> None:
        if count > MOST_LATENT_TIMES:
            raise DataError(
                f"{name!r} needs a value at every step of time, and its {subject} {count:,.0f} "
                f"steps; the limit is {MOST_LATENT_TIMES:,}. Numbers are counted in steps of 1, so "
                "rescale them; or round dates to a coarser step."
            )


class _Nonstationary(_Series):
    """A series that is not stationary, so that its first values need a prior of their own."""

    initial: Normal | None

    def _set_initial(self, initial: Normal | None) -> None:
        if initial is not None and type(initial) is not Normal:
            raise ModelError(
                f"initial= of {type(self).__name__} must be a pj.Normal, or None for a flat prior."
            )
        self.initial = initial
        self.loc = 0.0  # type: ignore[assignment]

    @property
    def _lacks(self) -> str:
        return "initial=" if self.initial is None else ""

    def _start(self) -> Start | None:
        if self.initial is None:
            return None
        sd = per_copy(self.initial.scale)
        return Start(None, per_copy(self.initial.loc), sd, per_copy(self.scale) / sd)

    def _by_copy(self) -> list[Array]:
        return [self.scale, *jax.tree.leaves(self.initial)]


class RandomWalk(_Nonstationary):
    """A random walk: a series whose differences of some order are independent normals.

    Pass it to `m.process`. At order 1 it is the local level model, and at order 2 a smooth trend;
    INLA calls these `rw1` and `rw2`. The walk has a level of its own, so the model needs no
    intercept beside it.

    Args:
        scale: The standard deviation of those differences, for one step of time. At order 1, the
            change over a gap of g steps has variance g scale², and g need not be whole. With `by=`,
            it may have an entry for each copy.
        order: 1 for a level that wanders, and 2 for a trend whose slope does. At most 400.
        initial: A `pj.Normal` prior for each of the first `order` values. None is a flat prior,
            under which the model can be fitted and forecast, but not simulated.

    Raises:
        ModelError: If `scale` is not numbers, or `initial` is not a `pj.Normal`.
        ValueError: If `order` is not a whole number from 1 to 400.

    Examples:
        >>> @pj.model
        ... def local_level(m, year, y=None):
        ...     walk = pj.RandomWalk(m.param("drift", pj.HalfNormal(1)), initial=pj.Normal(0, 10))
        ...     m.observe("y", pj.Normal(m.process("level", walk, at=year), 1), y)
        >>> draws = local_level([2001, 2002, 2002, 2005]).simulate(10)
        >>> draws["level"].shape, draws["y"].shape  # Three distinct years, and four rows.
        ((10, 3), (10, 4))
    """

    def __init__(self, scale: ArrayLike, *, order: int = 1, initial: Normal | None = None) -> None:
        self._set(scale=scale)
        self.order = _as_order(require_count(order, "order of RandomWalk"))
        self._set_initial(initial)

    @property
    def _order(self) -> int:
        return self.order

    @property
    def _takes_any_gap(self) -> bool:
        return self.order == 1

    def _survey(self, at: Points) -> Located:
        domain = super()._survey(at)
        if domain.size < self.order and self.initial is None:
            raise DataError(
                f"{at.name!r} has {domain.size} distinct times, and a walk of order {self.order} "
                "needs at least as many as its order, or else initial=."
            )
        return domain

    def _steps(self, gaps: np.ndarray | None) -> Steps:
        lags = range(1, self.order + 1)
        binomials = [(-1.0) ** (lag + 1) * math.comb(self.order, lag) for lag in lags]
        return Steps([*binomials], 1.0 if gaps is None else np.sqrt(gaps))

    def _null_space(self, times: np.ndarray) -> NullSpace:
        """Lagrange's polynomials, through pins that are spread out so that none grows large."""
        pins = np.linspace(0, len(times) - 1, self.order).round().astype(int)
        paths = np.ones((self.order, len(times)))
        for own, other in itertools.permutations(range(self.order), 2):
            paths[own] *= (times - times[pins[other]]) / (times[pins[own]] - times[pins[other]])
        return NullSpace(pins, paths)


class Seasonal(_Nonstationary):
    """A seasonal pattern that repeats, and may slowly change.

    Pass it to `m.process`, beside an intercept or a trend. Each sum of `period` consecutive values
    is normal with mean 0, as in the dummy seasonal of a structural time series model.

    Args:
        period: The number of steps in a cycle, such as 12 for months. From 2 to 400.
        scale: The standard deviation of each such sum. The smaller it is, the more exactly the
            pattern repeats. With `by=`, it may have an entry for each copy.
        initial: A `pj.Normal` prior for each of the first `period - 1` values. None is a flat
            prior, under which the model can be fitted and forecast, but not simulated.

    Raises:
        ModelError: If `scale` is not numbers, or `initial` is not a `pj.Normal`.
        ValueError: If `period` is not a whole number from 2 to 400.

    Examples:
        >>> @pj.model
        ... def sales(m, quarter):
        ...     m.process("season", pj.Seasonal(4, 1e-6, initial=pj.Normal(0, 1)), at=quarter)
        >>> season = sales(np.arange(8)).simulate(1)["season"][0]
        >>> np.allclose(season[:4], season[4:], atol=1e-4)
        True
    """

    def __init__(self, period: int, scale: ArrayLike, *, initial: Normal | None = None) -> None:
        self.period = _as_order(require_count(period, "period of Seasonal", 2))
        self._set(scale=scale)
        self._set_initial(initial)

    @property
    def _order(self) -> int:
        return self.period - 1

    def _survey(self, at: Points) -> Located:
        domain = super()._survey(at)
        seen = len(np.unique(self._fitted(domain) % self.period))
        if seen < self.period - 1 and self.initial is None:
            raise DataError(
                f"The times of {at.name!r}, in steps of {_step_in_words(domain)}, fall in only "
                f"{seen} of its {self.period} seasons, so nothing determines the others. Check the "
                "period, number the times without the absent seasons, or give initial=."
            )
        return domain

    def _steps(self, gaps: np.ndarray | None) -> Steps:
        if gaps is None:
            return Steps([-1.0] * self._order, 1.0)
        return Steps([(-1.0) ** gaps], np.sqrt(gaps))  # A period of 2.

    def _null_space(self, times: np.ndarray) -> NullSpace:
        pins, seasons = np.arange(self._order), times % self.period
        return NullSpace(pins, 1.0 * (seasons == pins[:, None]) - (seasons == self._order))


class AR(_Series):
    """A stationary autoregression.

    Pass it to `m.process`. Each value less `loc` is a weighted sum of the few values before it,
    each less `loc`, plus a normal innovation. The first values have the stationary distribution.

    Args:
        coefficients: The weight of each lag, nearest first, or one number for order 1. They must be
            those of a stationary series. With `by=`, they may have a row for each copy.
        scale: The standard deviation of the innovations, which is required. That of the series is
            greater: at order 1 it is scale / √(1 - coefficient²).
        loc: The mean of the series.
        partial: The partial autocorrelations, in place of `coefficients`. Any between -1 and 1 give
            a stationary series, so these are the ones to put a prior on beyond order 1.

    Attributes:
        order: The number of lags, which is at most 400.

    Raises:
        ModelError: If there is no `scale`, or not exactly one of `coefficients` and `partial`.

    Examples:
        >>> @pj.model
        ... def weather(m, day):
        ...     m.process("anomaly", pj.AR(m.param("phi", pj.Uniform(-1, 1)), 0.5), at=day)
        >>> weather([1, 2, 3, 7]).simulate(10)["anomaly"].shape
        (10, 4)
    """

    def __init__(
        self,
        coefficients: ArrayLike | None = None,
        scale: ArrayLike | None = None,
        loc: ArrayLike = 0.0,
        *,
        partial: ArrayLike | None = None,
    ) -> None:
        if (coefficients is None) == (partial is None):
            raise ModelError("AR takes exactly one of coefficients and partial.")
        self.coefficients = self.partial = None
        self._set(
            **{"partial": partial} if coefficients is None else {"coefficients": coefficients}
        )
        self._set(scale=scale, loc=loc)
        lags = np.shape(self._given)[-1] if np.ndim(self._given) else 1
        self.order = _as_order(require_count(lags, "The number of lags of AR"))

    @property
    def _order(self) -> int:
        return self.order

    @property
    def _given(self) -> Array:
        return self.partial if self.coefficients is None else self.coefficients  # type: ignore[return-value]

    def _by_copy(self) -> list[Array]:
        return [self.scale, self.loc]

    def _by_lag_or_axis(self) -> list[Array]:
        return [self._given]

    def _requirements(self) -> Mapping[str, Array]:
        condition = (
            "its partial autocorrelations must lie strictly between -1 and 1"
            if self.coefficients is None
            else "its coefficients must be those of a stationary series (at order 1, strictly "
            "between -1 and 1). For a series that never returns, use pj.RandomWalk"
        )
        return {**super()._requirements(), condition: jnp.abs(self._partials()) < 1}

    def _steps(self, gaps: np.ndarray | None) -> Steps:
        coefficients = self._predictors()[-1]
        if gaps is None:
            return Steps(list(jnp.split(coefficients, self.order, axis=-1)), 1.0)
        carried = coefficients ** gaps.astype(int)
        return Steps([carried], jnp.sqrt((1 - carried**2) / (1 - coefficients**2)))

    def _null_space(self, times: np.ndarray) -> None:
        return None

    def _start(self) -> Start:
        # The error of predicting from k values has the variance that those k leave unexplained.
        shares = jnp.sqrt(1 - self._partials() ** 2)
        weight = shares if self.order == 1 else jnp.cumprod(shares[..., ::-1], -1)[..., ::-1]
        matrix = None
        if self.order > 1:
            matrix = jnp.broadcast_to(jnp.eye(self.order), (*weight.shape, self.order))
            for count, predictor in enumerate(self._predictors()[:-1], 1):
                matrix = matrix.at[..., count, :count].set(-predictor[..., ::-1])
        return Start(matrix, 0.0, per_copy(self.scale) / weight, weight)

    def _partials(self) -> Array:
        if self.partial is not None:
            return jnp.atleast_1d(self.partial)
        return jnp.stack([predictor[..., -1] for predictor in self._predictors()], axis=-1)

    def _predictors(self) -> list[Array]:
        """The best coefficients for 1, 2, ... lags, by the Durbin-Levinson recursion."""
        given = jnp.atleast_1d(self._given)
        if self.partial is not None:
            found = [given[..., :1]]
            for lag in range(1, self.order):
                partial = given[..., lag : lag + 1]
                shorter = found[-1] - partial * found[-1][..., ::-1]
                found.append(jnp.concatenate([shorter, partial], axis=-1))
            return found
        found = [given]
        for _ in range(1, self.order):
            shorter, partial = found[-1][..., :-1], found[-1][..., -1:]
            found.append((shorter + partial * shorter[..., ::-1]) / (1 - partial**2))
        return found[::-1]


def _as_order(count: int) -> int:
    if count > MOST_LAGS:
        raise ModelError(
            f"A series may read {MOST_LAGS} earlier values at most, not {count}. For a long cycle, "
            "use pj.GP with pj.kernels.Periodic and basis=."
        )
    return count


def _step_in_words(domain: Located) -> str:
    return domain.unit if domain.unit[:1].isdigit() else f"1 {domain.unit}".strip()
