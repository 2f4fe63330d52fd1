"""The objective of a model with nothing integrated out: its own negative log density."""

import contextlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.fit.objective import Objective, reported
from probjax.modeling.target import Target, total
from probjax.modeling.terms import Observation
from probjax.optimize.compiled import Compiled, Job, hessian_rows, value_and_gradient
from probjax.optimize.function import Product
from probjax.runtime.pytree import Pytree

# A model is tiny up to this many coordinates, and up to this many times its largest array's size.
_TINY_SIZE = 20
_TINY_WORK = 50_000


class Loss(Pytree):
    """Minus the log likelihood and, if `priors`, the log prior. A mode takes no Jacobian."""

    def __init__(self, target: Target, priors: bool) -> None:
        self.target = target
        self.priors = priors

    def __call__(self, x: Array) -> Array:
        return -self.target.log_density(x, self.with_priors, ())

    @property
    def with_priors(self) -> tuple[()] | None:
        """The parameters whose priors count, as `Target` takes them: all, or none."""
        return None if self.priors else ()

    def log_prior(self, x: Array) -> Array:
        return self.target.log_prior(self.target.evaluate(x), self.with_priors, ())


class Joint(Compiled, Objective):
    """The objective of a fit that integrates nothing out: a `Loss`, with compiled derivatives."""

    loss: Loss

    def __init__(self, target: Target, priors: bool) -> None:
        Objective.__init__(self, target)
        work = target.program.largest_array
        size = self.layout.size
        Compiled.__init__(self, Loss(target, priors), self.ends, work)
        self.priors = priors
        self._tiny = size <= _TINY_SIZE and size * work <= _TINY_WORK
        terms = target.program.outputs.observations.values()
        self._has_gauss_newton = any(map(_location_and_scale, terms))

    def run(self, job: Job, *args: object) -> Any:
        """A tiny model's time goes on compiling, so one program does all of the usual jobs."""
        if self._tiny and job in _USUAL_JOBS:
            x = args[0]
            rows = args[1] if len(args) > 1 else np.zeros((self.batch_size, self.layout.size))
            try:
                return super().run(_do_usual_jobs, x, rows)[_USUAL_JOBS.index(job)]
            except (TypeError, NotImplementedError):  # There is no forward derivative.
                self._tiny = False
        return super().run(job, *args)

    def gauss_newton(self, x: np.ndarray) -> Product | None:
        if not (self._has_gauss_newton and self.has_forward_mode):
            return None
        return self.in_batches(_gauss_newton_rows, x)

    def log_likelihood(self, x: np.ndarray) -> float:
        log_prior = self.run(Loss.log_prior, x) if self.priors else 0.0
        return float(-self.value_and_gradient(x)[0] - log_prior)

    def rebind(self, target: Target) -> "Joint":
        return Joint(target, self.priors)

    def report(self, x: np.ndarray) -> np.ndarray:
        return self.run(_report, x)

    def jacobian(self, x: np.ndarray) -> np.ndarray:
        if self.has_forward_mode:
            # A custom_vjp may allow Hessian products, which go through its rule, but not this.
            with contextlib.suppress(TypeError, NotImplementedError):
                return self.in_batches(_report_rows, x)(np.eye(len(x)))
        return self.run(_report_backwards, x)


def weigh(term: Observation, values: Array) -> Array:
    """Numbers for each density of a term, times its weights, and 0 where rows are left out."""
    shape = np.shape(term.value)
    shape = shape[: len(shape) - term.distribution.support.event_ndim]
    values = jnp.broadcast_to(values, shape).T  # Transposed, the row axis broadcasts.
    if (included := term.included()) is not None:
        values = jnp.where(included.T, values, 0.0)
    return (values if term.weights is None else values * term.weights.T).T


def _report(loss: Loss, x: Array) -> Array:
    return reported(loss.target, x)


def _report_rows(loss: Loss, x: Array, rows: Array) -> Array:
    return jax.vmap(lambda row: jax.jvp(lambda x: _report(loss, x), (x,), (row,))[1])(rows)


def _report_backwards(loss: Loss, x: Array) -> Array:
    return jax.jacrev(_report, argnums=1)(loss, x)


_USUAL_JOBS = (value_and_gradient, hessian_rows, _report, _report_rows, Loss.log_prior)


def _do_usual_jobs(loss: Loss, x: Array, rows: Array) -> tuple[object, ...]:
    """The result of each of `_USUAL_JOBS`."""

    def first_order(x: Array) -> tuple[tuple[Array, Array], Array]:
        return value_and_gradient(loss, x), _report(loss, x)

    along = jax.vmap(lambda row: jax.jvp(first_order, (x,), (row,)), out_axes=(None, 0))
    (value_with_gradient, scalars), ((_, products), changes) = along(rows)
    return value_with_gradient, products, scalars, changes, loss.log_prior(x)


def _location_and_scale(term: Observation) -> tuple[Array, Array] | None:
    """A term's location and scale, if its family declares them for independent elements."""
    declared = term.distribution._location_scale()
    if declared is None or declared.scale is None:
        return None
    return declared.loc, declared.scale


def _gauss_newton_rows(loss: Loss, x: Array, rows: Array) -> Array:
    """Hessian products, but each location-scale term has the Fisher information of a normal."""
    here = loss.target.evaluate(x).observations

    def stand_in(y: Array) -> Array:
        run = loss.target.evaluate(y)
        terms = dict(run.log_likelihoods)
        for name, term in run.observations.items():
            new = _location_and_scale(term)
            old = _location_and_scale(here[name])
            if new is not None and old is not None:
                new_loc, new_scale = new
                old_loc, old_scale = old
                shift = (new_loc - old_loc) / old_scale
                stretch = jnp.log(new_scale / old_scale)
                terms[name] = -weigh(term, shift * shift / 2 + stretch * stretch)
        return -total(terms.values()) - loss.target.log_prior(run, loss.with_priors, ())

    return hessian_rows(stand_in, x, rows)
