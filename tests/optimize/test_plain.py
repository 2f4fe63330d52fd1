"""`pj.optimize` on plain functions."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.ode import odeint
from scipy import special

import probjax as pj
from probjax.optimize import plain

rules = pj.optimize


def bowl(w):
    return w**2 + jnp.exp(w)


def rosenbrock(x, unit):
    return unit * (100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2)


def test_the_package_is_callable():
    result = pj.optimize(bowl, 1)
    assert isinstance(result, plain.Optimum) and result.converged
    assert result.x == pytest.approx(-special.lambertw(0.5).real, rel=1e-9)
    assert result.path[0] == 1 and result.path[-1] == result.x
    np.testing.assert_allclose(result.path_values, result.path**2 + np.exp(result.path))


@pytest.mark.parametrize("unit", [1.0, 1e-30, 1e30])
def test_the_size_of_the_function_does_not_matter(unit):
    result = pj.optimize(rosenbrock, [-1.2, 1], args=(np.float64(unit),))
    np.testing.assert_allclose(result.x, 1, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "step"),
    [
        (rules.constant(0.1), lambda t, g, last: -0.1 * g),
        (rules.inverse_decay(0.1, 2), lambda t, g, last: -0.1 * g / (1 + 2 * t)),
        (rules.exponential_decay(0.1, 2), lambda t, g, last: -0.1 * g * np.exp(-2 * t)),
        (rules.normalized(0.1, 0.5), lambda t, g, last: -0.1 * g / (0.5 + abs(g))),
        (rules.momentum(0.1, 0.5), lambda t, g, last: 0.5 * last - 0.1 * g),
    ],
)
def test_step_rules_follow_their_formulas(rule, step):
    path, last = [1.0], 0.0
    for t in range(3):
        last = step(t, 2 * path[-1] + np.exp(path[-1]), last)
        path.append(path[-1] + last)
    result = pj.optimize(bowl, 1.0, optimizer=rule, steps=3)
    np.testing.assert_allclose(result.path, path)
    assert not result.converged


@pytest.mark.slow
def test_the_textbook_paths():
    def path(rule):
        return pj.optimize(bowl, 1.0, optimizer=rule, steps=2).path[1:]

    assert path(rules.newton()) == pytest.approx([0, -1 / 3])
    assert path(rules.constant(0.1)) == pytest.approx([0.528172, 0.252955], abs=1e-6)
    assert path(rules.adam(0.1))[0] == pytest.approx(0.9)


@pytest.mark.slow
def test_bounds_and_a_kink_in_a_dict():
    def function(p):
        return jnp.sum((p["a"] - jnp.array([-1, 0.5, 3])) ** 2) + jnp.abs(p["b"] - 2)

    result = pj.optimize(function, {"a": [0.1, 0.1, 0.1], "b": 0.0}, bounds=({"a": 0}, {"a": 1}))
    assert result.converged
    np.testing.assert_allclose([*result.x["a"], result.x["b"]], [0, 0.5, 1, 2], atol=1e-7)


def test_a_saddle_is_left():
    assert abs(pj.optimize(lambda x: x**4 - 2 * x**2, 0.0).x) == pytest.approx(1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "kind"), [(lambda x: -x, "unbounded"), (lambda x: jnp.exp(-x), "runaway")]
)
def test_no_minimum_is_never_called_converged(function, kind):
    with pytest.warns(pj.InferenceWarning, match=kind):
        assert not pj.optimize(function, 1.0).converged


@pytest.mark.slow
def test_a_function_with_only_a_reverse_derivative():
    def miss(rate):
        return (odeint(lambda y, t: -rate * y, 1.0, jnp.array([0.0, 1]))[1] - 0.5) ** 2

    result = pj.optimize(miss, 1.0)
    assert result.converged and result.x == pytest.approx(np.log(2), rel=1e-5)


def test_a_bad_start_is_refused():
    with pytest.raises(ValueError, match="inside any bounds"):
        pj.optimize(bowl, -1.0, bounds=(0, None))


def test_a_start_on_a_bound_moves_inside():
    result = pj.optimize(lambda x, a: jnp.sum((x - a) ** 2), [0, 0], args=0.25, bounds=(0, 1))
    assert result.x == pytest.approx([0.25, 0.25])


def test_a_list_of_pairs_is_not_mistaken_for_low_and_high():
    with pytest.raises(ValueError, match="not a pair for each"):
        pj.optimize(jnp.sum, [5, 25], bounds=[(0, 10), (20, 30)])


@pytest.mark.slow
@pytest.mark.parametrize("start", [60.0, 600.0])
def test_a_start_high_on_an_exponential_wall(start):
    result = pj.optimize(lambda x: jnp.exp(x) - 1e5 * x, start)
    assert result.converged and result.x == pytest.approx(np.log(1e5), rel=1e-9)
