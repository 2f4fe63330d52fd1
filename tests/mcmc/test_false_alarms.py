"""The limits allow for the number of quantities, and still catch one scalar that is stuck."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import signal

import probjax as pj
from probjax.mcmc.limits import limits_for
from probjax.modeling.analysis import target_of
from probjax.results.diagnostics import mixing


def limits(**sizes):
    def declare(m):
        for name, size in sizes.items():
            m.param(name, pj.Normal(0, 1), shape=size)

    return limits_for(target_of(pj.model(declare)()).layout.quantities, 4, None)


def autoregressive(rng, correlation, scalars):
    """Stationary chains, of shape (chain, draw, scalar)."""
    noise = rng.normal(size=(4, 1100, scalars))
    return signal.lfilter([1], [1, -correlation], noise, axis=1)[:, 100:]


def test_a_few_scalars_have_the_published_limits():
    np.testing.assert_allclose(limits(a=3, b=7), np.tile([[1.01], [400]], 10))


def test_a_scale_beside_many_effects_has_them_too():
    r_hat, ess = limits(scale=1, effects=10_000)
    assert (r_hat[0], ess[0]) == pytest.approx((1.01, 400))
    assert 1.02 < r_hat[1] < 1.04 and 200 < ess[1] < 400


@pytest.mark.slow
def test_healthy_chains_pass_and_one_stuck_scalar_among_them_does_not():
    draws = autoregressive(np.random.default_rng(0), 0.6, 2000)  # An ESS of 1,000.
    draws[0, :, 7] += 1.25  # One chain is one sd off.
    bulk, tail, r_hat = mixing(draws, None)
    most_r_hat, least_ess = limits(x=2000)
    assert np.sum(r_hat > 1.01) > 10
    assert np.flatnonzero(r_hat >= most_r_hat).tolist() == [7]
    assert np.flatnonzero(np.minimum(bulk, tail) < least_ess).tolist() == [7]


@pytest.mark.slow
def test_one_stuck_element_of_a_long_vector_is_named():
    @pj.model
    def nearly_healthy(m):
        z = m.param("z", pj.Normal(0, 1), shape=1000)
        m.add("two modes", -50 * (jnp.abs(z[700]) - 1) ** 2)

    starts = [{"z": np.full(1000, sign)} for sign in (1.0, 1.0, 1.0, -1.0)]
    with pytest.warns(pj.InferenceWarning):
        post = pj.sample(nearly_healthy(), start=starts)
    messages = {problem.kind: problem.message for problem in post.problems}
    assert "differ in z[700]." in messages["multimodal"]
    assert messages["not_mixed"].startswith("The chains disagree about z[700] (R-hat 1.")
    assert messages["not_mixed"].count("z[") == 1
