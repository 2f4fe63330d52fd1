"""A formula's parameters: their default priors, the user's own, and how they print."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import jax
import numpy as np
from jax import Array

from probjax.distributions import Distribution, MultivariateNormal, Normal, ordered, real
from probjax.distributions.blocks import Blocks
from probjax.distributions.supports import Interval, Real, Support
from probjax.modeling.labels import Labels
from probjax.modeling.layout import Quantity
from probjax.modeling.statements import Recorder
from probjax.runtime.errors import ModelError, require_known

Prior = Distribution | Support


@dataclass(frozen=True)
class Parameter:
    """An unknown that is not integrated out by default.

    Attributes:
        prior: A distribution of vectors is that of all the entries, in C order.
        labels: Of each axis.
        entries: The user's priors for single entries, by their places in that order.
        alias: The name that `priors=` knows it by, if not its own.
        is_coefficient: Whether REML integrates it out.
        is_default: Whether `prior` is.
    """

    name: str
    prior: Prior
    labels: tuple[Labels, ...] = ()
    entries: tuple[tuple[int, Distribution], ...] = ()
    alias: str | None = None
    is_coefficient: bool = False
    is_default: bool = True
    start: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.labels))

    @property
    def rows(self) -> list[str]:
        """The names of its entries, as in a summary."""
        first = self.labels[0] if self.labels else None
        return Quantity(self.name, self.shape, first, self.labels[1:]).scalar_names()

    def declare(self, m: Recorder, earlier: Mapping[str, Array]) -> Array:
        """Make the statement. `earlier` has the values of the parameters before it."""
        return self._declare(m, _assembled(self))

    def flattened(self) -> "Parameter":
        """As REML has it: a coefficient's prior is flat, and only tells where to start."""
        if not self.is_coefficient:
            return self
        chosen = {self.name: self.prior} | {self.rows[place]: own for place, own in self.entries}
        for name, prior in chosen.items():
            if not isinstance(_support_of(prior), Real):
                raise ModelError(
                    f"reml=True integrates the coefficients over all numbers, but the prior of "
                    f"{name!r} bounds it. Remove that prior, or fit without reml."
                )
        start = self.prior.loc if isinstance(self.prior, Normal | MultivariateNormal) else 0.0
        start = np.broadcast_to(start, len(self.rows)) if np.ndim(start) < 2 else start
        return replace(
            self, prior=real, entries=(), is_default=False, start=np.reshape(start, self.shape)
        )

    def overridden(self, prior: Prior) -> Self:
        """With the user's prior for the whole of it."""
        _require_suitable(self.alias or self.name, prior, self.prior)
        _require_shape(self.alias or self.name, prior, self.shape)
        return replace(self, prior=prior, is_default=False)

    def default_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """A coefficient's prior mean and sd. The sd is infinite where the user chose the prior."""
        assert isinstance(self.prior, Normal | MultivariateNormal)
        size = len(self.rows)
        sd = np.array(np.broadcast_to(np.linalg.norm(_root(self.prior), axis=1), size))
        sd[[place for place, _ in self.entries]] = np.inf
        return np.broadcast_to(self.prior.loc, size).reshape(self.shape), sd.reshape(self.shape)

    def described(self) -> Iterator[tuple[str, str]]:
        """Each entry's name and prior; or the whole's, if its entries have none of their own."""
        if not _has_marginals(self.prior):
            yield self.alias or self.name, _written(self.prior)
            return
        own = dict(self.entries)
        for place, row in enumerate(self.rows):
            yield row, _written(own[place] if place in own else _marginal(self, place))

    def _declare(self, m: Recorder, prior: Prior, support: Support | None = None) -> Array:
        over = tuple(map(list, self.labels)) or None
        return m.param(self.name, prior, shape=(), over=over, support=support, start=self.start)


@dataclass(frozen=True)
class Cutpoints(Parameter):
    """Those of an ordinal response. By default they are centred on the mean linear predictor.

    `means` are those of the design's columns, and None under any other prior.
    """

    means: np.ndarray | None = None

    def declare(self, m: Recorder, earlier: Mapping[str, Array]) -> Array:
        prior = _assembled(self)
        if isinstance(prior, Normal) and self.means is not None:
            prior = Normal(prior.loc + self.means @ earlier["coef"], prior.scale)
        return self._declare(m, prior, ordered)

    def flattened(self) -> "Cutpoints":
        return replace(self, means=None)

    def overridden(self, prior: Prior) -> Self:
        return replace(super().overridden(prior), means=None)

    def described(self) -> Iterator[tuple[str, str]]:
        shift = " + the mean linear predictor" * (self.means is not None)
        return ((row, prior + shift) for row, prior in super().described())


def joint_normal(loc: np.ndarray, root: np.ndarray) -> Distribution:
    """The normal distribution with covariance `root @ root.T`, which is never formed."""
    if len(loc) == 1:
        return Normal(loc, np.linalg.norm(root, axis=1))
    lower = np.linalg.qr(root.T).R.T
    return MultivariateNormal(loc, chol=lower * np.sign(np.diag(lower)))


def with_priors(
    parameters: Sequence[Parameter], priors: Mapping[str, Prior]
) -> tuple[Parameter, ...]:
    """With the user's priors, each under the name of a parameter or of one of its entries."""
    if not priors:
        return tuple(parameters)
    by_entry = [p for p in parameters if type(p) is Parameter and _has_marginals(p.prior)]
    rows = (row for parameter in by_entry for row in parameter.rows)
    require_known(priors, [*(p.alias or p.name for p in parameters), *rows], "priors=")
    result = []
    for default in parameters:
        key = default.alias or default.name
        parameter = default.overridden(priors[key]) if key in priors else default
        entries = []
        for place, row in enumerate(default.rows if default.labels else ()):
            if row not in priors:
                continue
            own = priors[row]
            _require_suitable(row, own, default.prior)
            is_single = isinstance(own, Distribution) and not own.batch_shape + own.event_shape
            if not (is_single and _has_marginals(parameter.prior)):
                raise ModelError(
                    f"The prior of {row!r} must be a distribution of one number, and that of the "
                    f"rest of {key!r} cannot be flat. For next to none, use a wide pj.Normal."
                )
            entries.append((place, own))
        result.append(replace(parameter, entries=tuple(entries)))  # type: ignore[arg-type]
    return tuple(result)


def _assembled(parameter: Parameter) -> Prior:
    """One prior for the whole. It stays normal if it can, which sampling makes use of."""
    shape = parameter.shape
    is_flat_vector = isinstance(parameter.prior, MultivariateNormal) and len(shape) > 1
    if not (parameter.entries or is_flat_vector):
        return parameter.prior
    own = dict(parameter.entries)
    rest = [place for place in range(len(parameter.rows)) if place not in own]
    parts = [_marginal(parameter, np.array(rest))] if rest else []
    parts += own.values()
    order = np.argsort([*rest, *own])
    if len(shape) == 1 and all(type(part) in (Normal, MultivariateNormal) for part in parts):
        from scipy.linalg import block_diag

        loc = np.hstack([part.loc for part in parts])  # type: ignore[attr-defined]
        root = block_diag(*map(_root, parts))
        return joint_normal(loc[order], root[order])
    return Blocks(parts, order.reshape(shape))


def _root(normal: Distribution) -> np.ndarray:
    if isinstance(normal, MultivariateNormal):
        with jax.ensure_compile_time_eval():  # A user's `cov` is factorised while tracing.
            return np.asarray(normal.chol)
    return np.diag(np.atleast_1d(normal.scale))  # type: ignore[attr-defined]


def _has_marginals(prior: Prior) -> bool:
    if not isinstance(prior, Distribution):
        return False
    return type(prior) is MultivariateNormal or prior._has_elementwise_parameters()


def _marginal(parameter: Parameter, places: int | np.ndarray) -> Distribution:
    """The prior of one entry, or of a vector of them."""
    prior = parameter.prior
    if not isinstance(prior, MultivariateNormal):
        return jax.tree.map(lambda x: np.broadcast_to(x, parameter.shape).ravel()[places], prior)
    loc, root = np.broadcast_to(prior.loc, prior.event_shape)[places], _root(prior)[places]
    return joint_normal(loc, root) if np.ndim(places) else Normal(loc, np.linalg.norm(root))


def _support_of(prior: Prior) -> Support:
    return prior.support if isinstance(prior, Distribution) else prior


def _require_suitable(name: str, prior: object, default: Prior) -> None:
    """A prior must not allow values that the default rules out as meaningless."""
    if not isinstance(prior, Distribution | Support):
        raise ModelError(
            f"The prior of {name!r} must be a distribution, such as pj.Normal(0, 1), or a support "
            f"for a flat one, such as pj.real; it is {prior!r}."
        )
    given, needed = _support_of(prior), _support_of(default)
    if isinstance(needed, Interval):
        low, high = given.extremes() if isinstance(given, Interval) else (-np.inf, np.inf)
        least, most = needed.extremes()
        if np.any(low < np.minimum(least, 0)) or np.any(high > most):
            raise ModelError(
                f"{name!r} must be {needed.description}, but its prior allows other values. Use "
                "one such as pj.HalfNormal, or bound it with pj.Truncated(prior, low, high)."
            )
    elif not isinstance(needed, Real) and type(given) is not type(needed):
        raise ModelError(f"The prior of {name!r} must be like its default, {_written(default)}.")


def _require_shape(name: str, prior: Prior, shape: tuple[int, ...]) -> None:
    if not isinstance(prior, Distribution):
        return
    own = (*prior.batch_shape, *prior.event_shape)
    if isinstance(prior, MultivariateNormal):
        fits = own == (math.prod(shape),)
    else:
        sizes = zip(reversed(own), reversed(shape), strict=False)
        fits = len(own) <= len(shape) and all(size in (1, wanted) for size, wanted in sizes)
    if not fits:
        raise ModelError(
            f"The prior of {name!r} has the shape {own}, but {name!r} has {shape}. Give it one "
            "value for all the entries, or one for each. A MultivariateNormal must cover them all, "
            "in the order that print(model) lists."
        )


def _written(prior: object) -> str:
    """As it would be typed, to three digits."""
    if isinstance(prior, Support):
        return "flat"
    if not isinstance(prior, Distribution):
        numbers = [f"{x:.3g}" for x in np.ravel(prior)]  # type: ignore[call-overload]
        return numbers[0] if len(numbers) == 1 else f"[{', '.join(itertools.islice(numbers, 6))}]"
    fields = ((k, v) for k, v in vars(prior).items() if v is not None and not k.startswith("_"))
    shown = (
        f"{k}={_written(v)}" for k, v in fields if isinstance(v, Distribution) or _is_number(v)
    )
    return f"{type(prior).__name__}({', '.join(shown)})"


def _is_number(value: object) -> bool:
    return isinstance(value, int | float | np.number | np.ndarray | Array)
