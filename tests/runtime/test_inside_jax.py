"""What cannot run inside the user's own `jit` or `vmap` says so, and what can still does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import probjax as pj

X = np.arange(3.0)


@pj.model
def line(m, x, y=None):
    m.observe("y", pj.Normal(m.param("slope") * x, 1), y)


def test_traced_data_are_refused_by_name():
    with pytest.raises(pj.DataError, match=r"'y' comes from jax\.jit"):
        jax.vmap(lambda y: pj.fit_mle(line(X, y)).params["slope"])(np.ones((2, 3)))


def test_a_job_inside_jit_is_refused():
    with pytest.raises(TypeError, match=r"cannot run inside jax\.jit"):
        jax.jit(lambda: pj.fit_mle(line(X, X)).params["slope"])()


def test_a_log_density_can_be_differentiated():
    gradient = jax.grad(lambda slope: line(X, X).log_density({"slope": slope}))(jnp.zeros(()))
    assert gradient == pytest.approx(X @ X)
