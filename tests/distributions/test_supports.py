"""Every support's map, at seeded random points, against its own automatic Jacobian."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import probjax as pj
from probjax.distributions.supports import OrderedWithin
from tests.compiling import quick

MIXED_BOUNDS = np.array([0, -np.inf, -np.inf, 2]), np.array([1, 3, np.inf, np.inf])
SUPPORTS = {
    "real": (pj.real, (2,)),
    "positive": (pj.positive, (2,)),
    "unit_interval": (pj.unit_interval, (2,)),
    "interval": (pj.interval(-3, 7.5), (2,)),
    "below": (pj.interval(-np.inf, 2), (2,)),
    "every kind of bound": (pj.interval(*MIXED_BOUNDS), (4,)),
    "ordered": (pj.ordered, (4,)),
    "positive_ordered": (pj.positive_ordered, (4,)),
    "ordered within": (OrderedWithin(pj.interval(-1, 2)), (3,)),
    "simplex": (pj.simplex, (4,)),
    "sum_to_zero": (pj.sum_to_zero, (4,)),
    "correlation_cholesky": (pj.correlation_cholesky, (4, 4)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SUPPORTS)
def test_round_trip_and_jacobian(name):
    support, shape = SUPPORTS[name]
    u = np.random.default_rng(1).uniform(-1.5, 1.5, (50, *support.unconstrained_shape(shape)))

    def run(support, u):  # The support is an argument, so its bounds are traced.
        def free_elements(u):
            x = support.constrain(u)
            return x[np.tril_indices(len(x), -1)] if x.ndim == 2 else x[: len(u)]

        x = support.constrain(u)
        inside = support.contains(x).all() & support.contains(support.inner_point(shape)).all()
        claimed = support.log_jacobian(u).reshape(len(u), -1).sum(1)
        refuses = ~support.contains(x * jnp.nan).any()
        return (
            inside & refuses,
            support.unconstrain(x),
            claimed,
            jax.vmap(jax.jacrev(free_elements))(u),
        )

    right, back, claimed, jacobians = quick(run)(support, u)
    assert right
    np.testing.assert_allclose(back, u, atol=1e-9)
    np.testing.assert_allclose(claimed, np.linalg.slogdet(jacobians)[1], atol=1e-9)


def test_jacobians_far_out():
    u = np.array([-6, -24.8, -7.3])
    assert pj.unit_interval.log_jacobian(20.0) == pytest.approx(-20.0000000041, abs=1e-10)
    expected = -np.log(np.cosh(u)) @ [2, 3, 2]
    assert quick(pj.correlation_cholesky.log_jacobian)(u) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("distribution", "inside", "outside", "words"),
    [
        (pj.LogNormal(0, 1), 0.1, 0, "a number that is above 0"),
        (pj.Exponential(1), 0, -1, "a number that is at least 0"),
        (pj.Beta(2, 2), 0.5, 1, "above 0 and below 1"),
        (pj.Binomial(3, 0.5), 3, 4, "a whole number that is at least 0 and at most 3"),
        (pj.Poisson(1), 2, 2.5, "a whole number that is at least 0"),
        (pj.Multinomial(3, [0.5, 0.5]), [1, 2], [1, 1], "add up to n"),
        (pj.Truncated(pj.LogNormal(0, 1), -1, 5), 5, 0, "above 0 and at most 5"),
        (pj.Truncated(pj.Poisson(1), 0.5), 1, 0, "at least 1"),
        (pj.Censored(pj.Beta(2, 2), high=0.9), 7, 0, "or beyond a limit"),
        (pj.ZeroInflated(pj.Gamma(2, 1), 0.1), 0, -1, "or 0"),
        (pj.Mixture([0.5, 0.5], pj.Uniform([0, 1], [2, 3])), 3, 4, "at least 0 and at most 3"),
        (pj.HiddenMarkov([1, 0], np.eye(2), pj.Poisson([1, 2])), [0, 3], [0, -1], "every step"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_supports_of_families(distribution, inside, outside, words):
    values = np.array([inside, outside], float)
    assert quick(distribution.support.contains)(values).tolist() == [True, False]
    assert words in distribution.support.description


@pytest.mark.parametrize(
    ("support", "inside", "outside"),
    [
        (pj.real, -1, np.inf),
        (pj.real_vector, [-1, 2], [0, np.nan]),
        (pj.ordered, [-1, 2], [2, -1]),
        (pj.sum_to_zero, [1, -1], [1, 1]),
        (pj.correlation_cholesky, [[1, 0], [0.6, 0.8]], [[1, 0], [0.6, 0.6]]),
    ],
)
def test_values_may_be_lists(support, inside, outside):
    assert support.contains([inside, outside]).tolist() == [True, False]


@pytest.mark.parametrize("bounds", [(2, 1), ([0, 3], 2), (np.inf, 0)])
def test_bounds_in_the_wrong_order_are_refused(bounds):
    with pytest.raises(pj.ModelError, match="low below high"):
        pj.interval(*bounds)
