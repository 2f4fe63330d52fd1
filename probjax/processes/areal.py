"""Fields on a map: the intrinsic autoregression, and its mixture with independent effects."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.typing import ArrayLike

from probjax.distributions.arrays import Shape
from probjax.distributions.composed_supports import RealVector
from probjax.distributions.declarations import LocationScale
from probjax.distributions.fields import GaussianField, Halves, Sparse, normal_log_density
from probjax.distributions.special import LOG_ROOT_2PI
from probjax.distributions.supports import slack
from probjax.processes.base import (
    Domain,
    Extension,
    Labels,
    Points,
    Process,
    per_copy,
    require_one_column,
)
from probjax.processes.coordinates import measure, nearest
from probjax.processes.graphs import AreaGraph
from probjax.processes.maps import Adjacency, spelling
from probjax.runtime.errors import DataError, ModelError, list_rows, list_some


class _Areal(Process[Domain]):
    """A process with a value for every area of a map, whether or not any row is in it."""

    scale: Array
    _is_stiff = False  # Paths between areas are short.

    def __init__(self, adjacency: Adjacency, scale: ArrayLike) -> None:
        if not isinstance(adjacency, Adjacency):
            raise ModelError(
                f"{type(self).__name__} needs a map first: call pj.adjacency(pairs) outside the "
                f"model function, and pass its result in. It got {type(adjacency).__name__}."
            )
        self.adjacency = adjacency
        self._set(scale=scale)

    def _survey(self, at: Points) -> Domain:
        require_one_column(at, self)
        self._places(at)
        return Domain(len(self.adjacency.labels), self.adjacency.labels)

    def _design(self, domain: Domain, at: Points) -> Array:
        if at.labels is not None:
            return jnp.asarray(np.maximum(self._numbers(at.labels), 0))[at.values]
        numbers = [area for area in self.adjacency.labels if not isinstance(area, str)]
        return nearest(np.array(numbers, float), jnp.asarray(at.values, float))

    def _extend(self, domain: Domain, value: Array, at: Points, key: Array) -> Extension:
        return Extension(value, self._places(at), False)

    def _numbers(self, labels: Labels) -> np.ndarray:
        """The numbers of these areas; -1 for one that is not on the map."""
        numbers = {area: number for number, area in enumerate(self.adjacency.labels)}
        return np.array([numbers.get(label, -1) for label in labels])

    def _places(self, at: Points) -> np.ndarray:
        """The number of each row's area, checked."""
        codes, labels = np.asarray(at.values), at.labels
        if labels is None:
            codes, distinct = pd.factorize(measure(at, None))
            labels = tuple(int(x) if x.is_integer() else x for x in distinct.tolist())
        places = self._numbers(labels)[codes]
        if (wrong := places < 0).any():
            absent = [labels[code] for code in np.unique(codes[wrong])]
            areas = self.adjacency.labels
            alike = [area for area in areas if spelling(area) == spelling(absent[0])]
            advice = (
                f"The map has {alike[0]!r}: write the labels alike, in case, spaces and type."
                if alike
                else f"The map's areas are {list_some(map(repr, areas))}. Name an island in "
                "labels= of pj.adjacency."
            )
            raise DataError(
                f"at= of {at.name!r} has {list_some(map(repr, absent))} ({list_rows(wrong)}), "
                f"which is not on the map. {advice}"
            )
        return places


class ICAR(_Areal):
    """The intrinsic conditional autoregression: an effect that is alike in neighbouring areas.

    Pass it to `m.process`, beside an intercept, since each connected part of the map sums to zero.
    An island, which has no neighbours, has an independent `Normal(0, scale)` effect. A result holds
    a value for every area of the map, whether or not it has rows.

    Args:
        adjacency: The map, from `pj.adjacency`.
        scale: The typical standard deviation of an area's effect. In each connected part the
            geometric mean of the variances is scale², so it means the same on any map.

    Raises:
        ModelError: If `adjacency` is not from `pj.adjacency`, or `scale` is not numbers.

    Examples:
        >>> counties = pj.adjacency([("Kent", "Surrey"), ("Surrey", "Hampshire")])
        >>> @pj.model
        ... def risk(m, county):
        ...     m.process("region", pj.ICAR(counties, 0.5), at=county)
        >>> region = risk(["Kent", "Surrey"]).simulate(10)["region"]
        >>> region.shape, np.allclose(region.sum(axis=1), 0)  # Hampshire has no rows.
        ((10, 3), True)
    """

    def _prior(self, domain: Domain) -> "Intrinsic":
        return Intrinsic(self.adjacency._graph, per_copy(self.scale))


class BYM2(_Areal):
    """An `ICAR` effect mixed with independent ones (Riebler, Sørbye, Simpson and Rue 2016).

    Pass it to `m.process`, beside an intercept. An area's effect is scale (√mixing u + √(1 -
    mixing) v), where u is an `ICAR` of scale 1, and v is standard normal. A result holds this whole
    effect, for every area of the map.

    Args:
        adjacency: The map, from `pj.adjacency`.
        scale: The typical standard deviation of an area's whole effect.
        mixing: The share of its variance that is spatial, from 0 to 1.

    Raises:
        ModelError: If `adjacency` is not from `pj.adjacency`, or another argument is not numbers.

    Examples:
        >>> counties = pj.adjacency([("Kent", "Surrey"), ("Surrey", "Hampshire")])
        >>> @pj.model
        ... def risk(m, county):
        ...     mixing = m.param("mixing", pj.Uniform(0, 1))
        ...     m.process("region", pj.BYM2(counties, 0.5, mixing), at=county)
        >>> risk(["Kent", "Surrey"]).simulate(10)["region"].shape
        (10, 3)
    """

    mixing: Array

    def __init__(self, adjacency: Adjacency, scale: ArrayLike, mixing: ArrayLike) -> None:
        super().__init__(adjacency, scale)
        self._set(mixing=mixing)

    def _prior(self, domain: Domain) -> "Convolution":
        return Convolution(
            Mixed(self.adjacency._graph, per_copy(self.scale), per_copy(self.mixing))
        )

    def _requirements(self) -> Mapping[str, Array]:
        is_share = (self.mixing >= 0) & (self.mixing <= 1)
        return {**super()._requirements(), "its mixing must be from 0 to 1": is_share}

    def _by_copy(self) -> list[Array]:
        return [self.scale, self.mixing]


class ZeroSumParts(RealVector):
    """Fields that sum to zero in each connected part of two or more areas."""

    description = "a vector that sums to 0 over each connected part of the map"

    def __init__(self, graph: AreaGraph) -> None:
        self.graph = graph

    def contains(self, x: ArrayLike) -> Array:
        x = jnp.asarray(x)
        means = jnp.abs(self.graph.part_means(x))
        return jnp.all(means < slack(x) * (1 + self.graph.part_means(jnp.abs(x))), axis=-1)

    def constrain(self, u: ArrayLike) -> Array:
        return self.graph.reflected(jnp.asarray(u))

    def unconstrain(self, x: ArrayLike) -> Array:
        return self.graph.unreflected(jnp.asarray(x))

    def unconstrained_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], len(self.graph.free))


class Intrinsic(GaussianField):
    """The prior of an `ICAR`."""

    def __init__(self, graph: AreaGraph, scale: Array) -> None:
        self.graph = graph
        self.loc = 0.0
        self.scale = scale
        self.support = ZeroSumParts(graph)

    def _parameter_shape(self) -> Shape:
        return (*np.shape(self.scale)[:-1], self.graph.size)

    def log_prob(self, x: ArrayLike) -> Array:
        """The log density within the support."""
        log_scale = jnp.sum(jnp.log(jnp.atleast_1d(self.scale)), axis=-1)
        return (
            self.graph.log_density(jnp.asarray(x) / self.scale) - len(self.graph.free) * log_scale
        )

    def sample_like(self, key: Array, value_shape: Shape) -> Array:
        """Independent draws of exactly this shape."""
        return self.scale * _draw_field(self.graph, key, value_shape)

    def _log_prob_of_block(self, block: Array) -> Array:
        return self.log_prob(self.support.constrain(block))

    def _location_scale(self) -> LocationScale:
        return LocationScale(self.loc, self.scale)  # type: ignore[arg-type]

    def _sparse(self, coordinates: Array) -> Sparse:
        field, log_jacobian = self.graph.differenced(coordinates)
        value = self.scale * field
        density = self.graph.log_density(field) + log_jacobian
        return Sparse(self.support.unconstrain(value), value, density)


class Mixed(RealVector):
    """The support of a `BYM2`: its block is standard independent effects, then a standard ICAR."""

    def __init__(self, graph: AreaGraph, scale: Array, mixing: Array) -> None:
        self.graph = graph
        self.scale = scale
        self.mixing = mixing

    def mix(self, independent: Array, spatial: Array) -> Array:
        """The field that these two make."""
        own = self.scale * jnp.sqrt(1 - self.mixing)
        shared = self.scale * jnp.sqrt(self.mixing)
        return own * independent + shared * spatial

    def halves(self, block: Array) -> list[Array]:
        """The independent effects, and the spatial ones' coordinates."""
        return list(jnp.split(block, [self.graph.size], axis=-1))

    def constrain(self, u: ArrayLike) -> Array:
        independent, spatial = self.halves(jnp.asarray(u))
        return self.mix(independent, self.graph.reflected(spatial))

    def unconstrain(self, x: ArrayLike) -> Array:
        """The block in which the two parts are equal, but for the means that one cannot have."""
        x = jnp.asarray(x) / self.scale
        spatial = jnp.sqrt(self.mixing) * (x - self.graph.part_means(x))
        rest = x - jnp.sqrt(self.mixing) * spatial
        independent = rest / jnp.sqrt(jnp.where(self.mixing < 1, 1 - self.mixing, 1.0))
        return jnp.concatenate([independent, self.graph.unreflected(spatial)], axis=-1)

    def unconstrained_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], self.graph.size + len(self.graph.free))


class Convolution(GaussianField):
    """The prior of a `BYM2`. Its support holds the hyperparameters, so that both may reach 0."""

    support: Mixed

    def __init__(self, support: Mixed) -> None:
        self.support = support

    def _parameter_shape(self) -> Shape:
        mixed = self.support
        return np.broadcast_shapes(np.shape(mixed.scale), np.shape(mixed.mixing), mixed.graph.size)

    def log_prob(self, x: ArrayLike) -> Array:
        """The log density with the two parts integrated out."""
        mixed, x = self.support, jnp.asarray(x)
        arguments = (x / mixed.scale, jnp.atleast_1d(mixed.mixing))
        standard = jnp.vectorize(self._standard_log_prob, signature="(n),(k)->()")(*arguments)
        return standard - x.shape[-1] * jnp.sum(jnp.log(jnp.atleast_1d(mixed.scale)), axis=-1)

    def sample_like(self, key: Array, value_shape: Shape) -> Array:
        """Independent draws of exactly this shape."""
        own, shared = jax.random.split(key)
        spatial = _draw_field(self.support.graph, shared, value_shape)
        return self.support.mix(jax.random.normal(own, value_shape), spatial)

    def _standard_log_prob(self, x: Array, mixing: Array) -> Array:
        """With S the scaled precision and M = (1 - mixing) S + mixing I, that of x is S M⁻¹.

        The exception is each part's mean, in which S is 0 and the variance is 1 - mixing.
        """
        graph, (share,) = self.support.graph, mixing
        islands = np.isin(np.arange(graph.size), graph.islands)
        factor = graph.precision(1 - share, share + (1 - share) * islands).factor(x)
        parts = len(graph.pivots)
        squares = graph.products(x, factor.mean)
        squares += jnp.sum(jnp.square(graph.part_means(x))) / (1 - share)
        log_determinant = factor.log_determinant + parts * jnp.log((1 - share) / share)
        return graph.log_constant - parts * LOG_ROOT_2PI - (log_determinant + squares) / 2

    def _log_prob_of_block(self, block: Array) -> Array:
        halves = self._of_halves(*self.support.halves(block))
        return halves.independent + halves.coupled

    def _independent_entries(self) -> int:
        return self.support.graph.size

    def _of_halves(self, independent: Array, coupled: Array) -> Halves:
        graph = self.support.graph
        spatial = graph.reflected(coupled)
        value = self.support.mix(independent, spatial)
        return Halves(value, normal_log_density(independent, 1.0), graph.log_density(spatial))

    def _sparse(self, coordinates: Array) -> Sparse:
        graph = self.support.graph
        independent, totals = self.support.halves(coordinates)
        spatial, log_jacobian = graph.differenced(totals)
        density = normal_log_density(independent, 1.0) + graph.log_density(spatial) + log_jacobian
        block = jnp.concatenate([independent, graph.unreflected(spatial)], axis=-1)
        return Sparse(block, self.support.mix(independent, spatial), density)


def _draw_field(graph: AreaGraph, key: Array, shape: Shape) -> Array:
    """Standard `ICAR` fields: proper ones that are tied down at one area a part, less the means."""
    tied = np.isin(np.arange(graph.size), [*graph.pivots, *graph.islands])
    factor = graph.precision(1.0, tied).factor(jnp.zeros(graph.size))
    field = jnp.vectorize(factor.draw, signature="(n)->(n)")(jax.random.normal(key, shape))
    return field - graph.part_means(field)
