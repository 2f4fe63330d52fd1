"""A program computes what its function did, and equals another only if that does too."""

import importlib.util

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import probjax as pj
from probjax.program.axes import Axes
from probjax.program.core import trace
from probjax.program.running import Run, apply

X = np.random.default_rng(0).normal(size=(3, 3))

ROW_BY_ROW = [
    lambda x: jnp.exp(x) @ jnp.arange(3.0),
    lambda x: jax.nn.softmax(x, axis=1)[:, 1:],
    lambda x: jnp.sort(x, axis=1).cumsum(axis=1),
    lambda x: jnp.concatenate([x, x.T.T[:, ::-1]], axis=1).reshape(len(x), 2, 3),
    lambda x: jnp.arange(3.0)[jnp.argmax(x, axis=1)],
    lambda x: x.at[:, 1].set(x[:, 0]),
    lambda x: jnp.take_along_axis(x, jnp.argmin(x, axis=1)[:, None], axis=1),
    lambda x: jax.lax.map(lambda row: row.max(), x),
    lambda x: jax.lax.scan(lambda total, column: (total / 2 + column,) * 2, x[:, 0], x.T)[0],
    lambda x: jax.lax.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, s[1] ** 2), (0, x))[1],
    lambda x: jax.lax.cond(True, jnp.sin, jnp.cos, x),
    lambda x: jnp.logaddexp(jax.nn.relu(x), 1),
]
ACROSS_ROWS = [
    lambda x: x - x.mean(axis=0),
    lambda x: x.cumsum(axis=0),
    lambda x: x[::-1],
    lambda x: jnp.sort(x, axis=0),
    lambda x: x @ x,
    lambda x: jnp.linalg.qr(x)[0],
    lambda x: jax.lax.scan(lambda total, row: (total + row,) * 2, jnp.zeros(3), x)[1],
]


def rows_are_crossed(program):
    axes = Axes(program.flow)
    rows = axes.of(program.free_slots[0])[0]
    return any(rows in axes.crossing(step).read for step in program.flow.steps)


@pytest.mark.slow
@pytest.mark.parametrize("function", ROW_BY_ROW + ACROSS_ROWS)
def test_evaluation_on_the_host_agrees_with_jax(function):
    program = trace(function, X)
    np.testing.assert_allclose(program.evaluate(program.outputs, X), function(jnp.asarray(X)))
    assert rows_are_crossed(program) == (function in ACROSS_ROWS)


@pytest.mark.slow
@pytest.mark.parametrize("function", ROW_BY_ROW)
@pytest.mark.parametrize("count", [1, 5])
def test_a_program_runs_on_another_number_of_rows(function, count):
    program = trace(function, X)
    flow, [slot] = program.flow, program.free_slots
    axes = Axes(flow)
    rows = axes.of(slot)[0]

    def shape_of(slot):
        return tuple(count if a == rows else axes.size(a) for a in axes.of(slot))

    def rerun(x):
        run = Run(flow, program.known | {slot: x}, lambda s, xs: apply(flow, s, xs, shape_of))
        return run[program.outputs]

    new = np.random.default_rng(1).normal(size=(count, 3))
    for found in (rerun(new), jax.jit(rerun)(new)):
        np.testing.assert_allclose(found, function(jnp.asarray(new)))


def with_slope(slope):
    square = jax.custom_jvp(lambda x: x * x)
    square.defjvp(lambda x, t: (square(*x), slope * x[0] * t[0]))
    return square


def with_constant(scale):
    constant = X * scale
    return jax.jit(lambda x: constant @ x)


@pytest.mark.parametrize("make", [with_slope, with_constant])
def test_the_digest_covers_inner_constants_and_derivative_rules(make):
    one, same, other = (trace(make(value), X) for value in (2.0, 2.0, 3.0))
    assert one.computes_the_same_as(same)
    assert not one.computes_the_same_as(other)


def test_pruning_keeps_a_custom_derivative():
    program = trace(lambda x: (with_slope(5.0)(x), x + 1), 1.0).only(lambda results: results[0])
    assert jax.grad(program)(3.0) == 15


def test_a_users_folder_named_jax_is_not_taken_for_the_library(tmp_path):
    path = tmp_path / "jax" / "rules.py"
    path.parent.mkdir()
    path.write_text(
        "import jax\n"
        "def loss(slope):\n"
        "    square = jax.custom_jvp(lambda x: x * x)\n"
        "    square.defjvp(lambda x, t: (square(*x), slope * x[0] * t[0]))\n"
        "    return lambda x: square(x) - 2 * x\n"
    )
    spec = importlib.util.spec_from_file_location("rules", path)
    rules = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(rules)
    with pytest.warns(pj.InferenceWarning):
        pj.optimize.minimize(rules.loss(4.0), 3.0)
    assert pj.optimize.minimize(rules.loss(2.0), 3.0).x == pytest.approx(1)
