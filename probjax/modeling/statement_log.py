"""`StatementLog`: what one run of a model function declares, and the log densities that follow."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.distributions.fields import GaussianField
from probjax.distributions.supports import real
from probjax.modeling.columns import array_of
from probjax.modeling.data import Matrix
from probjax.modeling.declaring import Over, Unknown, dimensions_of, fit_to_shape
from probjax.modeling.groups import Groups
from probjax.modeling.imputing import as_returned, declare_missing, fill
from probjax.modeling.placing import Placing, Request, declare_process
from probjax.modeling.sites import Role, Site
from probjax.modeling.target import Evaluation, Inspection, Reading
from probjax.modeling.terms import Observation, Prior, sum_by_row
from probjax.processes.base import Domain
from probjax.program.flow import tag
from probjax.program.followed import Followed, Trail, follow
from probjax.runtime.errors import ModelError, require_known


class StatementLog:
    """Collects the statements of one run.

    Each value that a statement returns is tagged, so that it has a slot of its own in the traced
    program. Simulation and prediction put other values into those slots.

    Args:
        choose: Gives each unknown that is not `fixed` its value.
        fixed: The values given to `Model.fix`.
        trail: In a function that calls NumPy, that of its data.
        plain: Whether the function cannot even take a `Followed` response.
        domains: The distinct points of each process. One that is not here yet gets a placeholder
            value, and is listed in `needs_domain`.
        gaps: The entries that each term imputes. One that is not here yet is in `needs_gaps`.
    """

    def __init__(
        self,
        choose: Callable[[Unknown], Array],
        fixed: Mapping[str, Array],
        trail: Trail | None,
        plain: bool,
        domains: Mapping[str, Domain],
        gaps: Mapping[str, np.ndarray],
    ) -> None:
        self._choose = choose
        self._fixed = fixed
        self._trail = trail
        self._plain = plain
        self._domains = domains
        self._gaps = gaps
        self.needs_domain: dict[str, Request] = {}
        self.needs_gaps: dict[str, Array] = {}
        self.placings: dict[str, Placing] = {}
        self._readings: dict[str, Reading] = {}
        self.sites: dict[str, Site] = {}
        self.unobserved: list[str] = []  # The terms whose value is None.
        self.unknowns: dict[str, Unknown] = {}
        self._fixed_unknowns: dict[str, Unknown] = {}
        self._over: dict[str, Over] = {}
        self._values: dict[str, Array] = {}
        self._observations: dict[str, Observation] = {}
        self._responses: dict[str, Array] = {}
        self._added: dict[str, Array] = {}

    def claim(self, name: object) -> None:
        """Refuse a name that a new statement cannot have."""
        if not isinstance(name, str) or not name:
            raise ModelError(f"A statement's first argument is its name, as text, not {name!r}.")
        if name in self.sites:
            raise ModelError(f"The name {name!r} is used twice. Each statement needs its own.")

    def enter_unknown(self, unknown: Unknown) -> Array:
        name, prior = unknown.name, unknown.prior
        if name in self._fixed:
            self._fixed_unknowns[name] = unknown
            value = fit_to_shape(self._fixed[name], name, unknown.shape, "The fixed value")
            value = prior.typed(value)
        else:
            self.unknowns[name] = unknown
            value = self._choose(unknown)
        self.sites[name] = Site(
            name,
            Role.FIXED if name in self._fixed else Role.PARAMETER,
            unknown.shape,
            family=None if prior.distribution is None else type(prior.distribution),
            support=type(prior.support),
            event_ndim=prior.support.event_ndim,
            dimensions=dimensions_of(unknown.over),
        )
        self._over[name] = unknown.over
        self._values[name] = tag(value, name)
        return self._values[name]

    def enter_process(self, request: Request) -> Array:
        process, at, by = request
        name = at.name
        if name not in self._domains:
            self.needs_domain[name] = request
            stand_in = Unknown(name, Prior(None, real, None), at.values.shape[:1], ())
            self.sites[name] = Site(name, Role.PARAMETER, stand_in.shape)
            self.unknowns[name] = stand_in
            return self._choose(stand_in)
        domain = self._domains[name]
        value = self.enter_unknown(declare_process(request, domain))
        copy = None if by is None else jnp.asarray(by.codes)
        design = tag(process._design(domain, at), name)
        output = tag(process._read(value, design, copy), name)
        requirements = {text: jnp.all(met) for text, met in process._requirements().items()}
        self.placings[name] = Placing(domain, at.labels)
        self._readings[name] = Reading(process, at.values, copy, design, output, requirements)
        return output

    def enter_derived(self, name: str, value: Array, over: Over) -> Array:
        self.sites[name] = Site(name, Role.DERIVED, value.shape, dimensions=dimensions_of(over))
        self._over[name] = over
        self._values[name] = tag(value, name)
        return self._values[name]

    def enter_term(self, name: str, log_density: Array, prior_of: tuple[str, ...]) -> None:
        role = Role.PRIOR if prior_of else Role.LIKELIHOOD
        self.sites[name] = Site(name, role, log_density.shape, prior_of=prior_of)
        self._added[name] = log_density

    def enter_observation(self, term: Observation, given: object, imputes: bool) -> Any:
        """`given` is the value as the function passed it."""
        name, support = term.name, term.distribution.support
        value = term.value
        if value is None:
            self.unobserved.append(name)
            value = jnp.zeros(term.drawn_shape(), int)
        # A draw may take the value's place, so whole numbers must not make it an integer array.
        dtype = value.dtype if support.integer or value.dtype.kind == "f" else np.dtype(float)
        dtype = jax.dtypes.canonicalize_dtype(dtype)
        self._observations[name] = term.with_value(tag(jnp.asarray(value, dtype), name))
        filled = self._impute(name, given) if imputes else None
        self.sites[name] = Site(
            name,
            Role.OBSERVED,
            value.shape,
            family=type(term.distribution),
            support=type(support),
            event_ndim=support.event_ndim,
        )
        if filled is not None:
            self._responses[name] = tag(as_returned(self._observations[name], filled), name)
            if isinstance(given, Matrix):
                return Matrix.of(self._responses[name], given.columns)
            return self._responses[name]
        known = array_of(given) if isinstance(array_of(given), Followed) else value
        if self._trail is None or not isinstance(known, Followed | np.ndarray):
            self._responses[name] = tag(self._observations[name].value, name)
            return self._responses[name]
        response = _followed_response(name, known, dtype, self._trail)
        self._responses[name] = response
        return response.escape() if self._plain else response

    def _impute(self, name: str, given: object) -> Array:
        """Declare a term's missing entries, if it has any, and give its value with those in it."""
        term = self._observations[name] = self._observations[name].imputing()
        if term.value.dtype.kind != "f":
            return term.value
        if name not in self._gaps:
            self.needs_gaps[name] = term.imputed
            stand_in = self._choose(Unknown(name, Prior(None, real, None), (), ()))
            return jnp.where(term.imputed, stand_in, term.value)
        if not (gaps := self._gaps[name]).any():
            return term.value
        unknown = declare_missing(term, gaps, given.columns if isinstance(given, Matrix) else ())
        self.claim(unknown.name)
        entries = self.enter_unknown(unknown)
        self.sites[unknown.name] = replace(self.sites[unknown.name], fills=name)
        return fill(term.value, gaps, entries)

    def check_names(self) -> None:
        """Refuse a name, in `fix` or `prior_of`, that turned out to be no parameter's."""
        if self.needs_gaps:  # Some parameters are still to come.
            return
        parameters = [*self.unknowns, *self._fixed_unknowns]
        require_known(self._fixed, parameters, "fix")
        for site in self.sites.values():
            require_known(site.prior_of, parameters, f"prior_of= of {site.name!r}")

    def evaluation(self, blocks: Mapping[str, Array]) -> Evaluation:
        """What the finished run comes to. `blocks` are the unknowns' unconstrained values."""
        terms = {n: term for n, term in self._observations.items() if n not in self.unobserved}
        usable = {name: term.usable_value() for name, term in terms.items()}
        likelihoods = {name: term.log_likelihood(usable[name]) for name, term in terms.items()}
        log_priors = self._log_priors(self.unknowns, blocks)
        for name, log_density in self._added.items():
            if self.sites[name].role is Role.LIKELIHOOD:
                likelihoods[name] = sum_by_row(log_density)
            elif not self.unknowns.keys().isdisjoint(self.sites[name].prior_of):
                log_priors[name] = log_density
        priors = {name: unknown.prior for name, unknown in self.unknowns.items()}
        return Evaluation(
            values={
                name: x for name, x in self._values.items() if name not in self._fixed_unknowns
            },
            priors=priors,
            observations=self._observations,
            log_priors=log_priors,
            log_jacobians={n: prior.support.log_jacobian(blocks[n]) for n, prior in priors.items()},
            log_likelihoods=likelihoods,
            inspection=self._inspection(usable),
        )

    def _log_priors(
        self, unknowns: Mapping[str, Unknown], blocks: Mapping[str, Array]
    ) -> dict[str, Array]:
        log_priors = {}
        for name, unknown in unknowns.items():
            distribution = unknown.prior.distribution
            if isinstance(distribution, GaussianField) and name in blocks:
                log_priors[name] = distribution._log_prob_of_block(blocks[name])
            elif distribution is not None:
                log_priors[name] = distribution.log_prob(self._values[name])
        return log_priors

    def _inspection(self, usable: dict[str, Array]) -> Inspection:
        terms = self._observations
        in_support = {name: terms[name].in_support(value) for name, value in usable.items()}
        for name, unknown in self._fixed_unknowns.items():
            in_support[name] = unknown.prior.support.contains(self._values[name])
        return Inspection(
            usable=usable,
            supports={name: term.distribution.support for name, term in terms.items()},
            in_support=in_support,
            responses=self._responses,
            added=self._added,
            fixed_values={name: self._values[name] for name in self._fixed_unknowns},
            fixed_priors={name: unknown.prior for name, unknown in self._fixed_unknowns.items()},
            fixed_log_priors=self._log_priors(self._fixed_unknowns, {}),
            codes={
                name: [axis.codes if isinstance(axis, Groups) else None for axis in over]
                for name, over in self._over.items()
            },
            processes=self._readings,
        )


def _followed_response(name: str, value: Any, dtype: np.dtype, trail: Trail) -> Followed:
    """A response that NumPy can take, and that has its tag once the program is read."""

    def in_jax(array: Array) -> Array:
        return tag(array.astype(dtype), name)

    followed = value if isinstance(value, Followed) else Followed(value, trail)
    return follow("observe", lambda array: array.astype(dtype), in_jax, [followed], {})
