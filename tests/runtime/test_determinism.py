"""Scatter-adds as sums in a fixed order, against NumPy and against XLA's own scatters."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh, PartitionSpec

from probjax.program.flow import equations
from probjax.runtime.determinism import gpu_options, in_fixed_order
from probjax.runtime.segments import add_by_key, segments_of
from tests.compiling import quick

rng = np.random.default_rng(0)
ROWS, GROUPS = 400, 30
GROUP = rng.integers(-GROUPS - 5, GROUPS + 5, ROWS)  # Some are out of range at either end.
Y = rng.normal(size=ROWS)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "count"), [(50, 5), (5000, 12), (5000, 300), (4096, 4096), (700, 5000), (2, 9000)]
)
def test_sums_by_key_agree_with_numpy_however_unequal_the_counts(rows, count):
    rng = np.random.default_rng(1)
    add = quick(lambda totals, keys, values: add_by_key(totals, segments_of(keys, count), values))
    totals, values = rng.normal(size=(count, 2)), rng.normal(size=(rows, 2))
    values[0] = np.nan, np.inf  # They must reach their own key alone.
    shuffled = rng.permutation(count + 1)
    for keys in [
        rng.integers(count + 1, size=rows),
        shuffled[np.minimum(rng.zipf(1.3, rows) - 1, count)],
        np.arange(rows) // 8 % count,
        *(np.full(rows, key) for key in (0, count - 1, count)),
    ]:
        expected = np.vstack([totals, np.zeros(2)])
        np.add.at(expected, keys, values)
        found = add(totals, keys.astype(np.int32), values)
        np.testing.assert_allclose(found, expected[:-1], atol=1e-11)


def loss(a, group, mode=None):
    return jnp.sum(jnp.sin(a.at[group].get(mode=mode, fill_value=0) * Y))


def descend(a, group):
    return a - 0.01 * jax.grad(loss)(a, group)


def loops(a, group):
    def turn(state):
        a, count = state
        return lax.cond(count % 2 == 0, descend, lambda a, _: a / 2, a, group), count + 1

    def scanned(a, shift):
        after = lax.while_loop(lambda state: state[1] < 3, turn, (a, 0))[0] + shift
        return after, after.sum()

    return lax.scan(scanned, a, jnp.arange(2.0), reverse=True)


def uneven_loops(a, group):
    def one(a, count):
        return lax.while_loop(
            lambda s: s[1] > 0, lambda s: (descend(s[0], group), s[1] - 1), (a, count)
        )

    return jax.vmap(one)(jnp.stack([a, -a]), jnp.array([1, 3]))


def in_shards(a, group):
    mesh, split = Mesh(jax.devices()[:2], ("d",)), PartitionSpec("d")
    specs = {"in_specs": (split, PartitionSpec()), "out_specs": split}
    run = jax.shard_map(jax.vmap(descend, (0, None)), mesh=mesh, check_vma=False, **specs)
    return run(jnp.stack([a, -a]), group)


def of_a_table(pick):
    def gradient(a, group):
        return jax.grad(lambda table: jnp.sum(jnp.sin(pick(table, group))))(jnp.outer(a, a + 1))

    return gradient


FUNCTIONS = {
    "dropped": functools.partial(jax.grad(loss), mode="fill"),
    "clipped": functools.partial(jax.grad(loss), mode="clip"),
    "narrow indices": lambda a, group: jnp.tile(a, 10).at[group.astype(np.uint8)].subtract(Y),
    "hessian": jax.hessian(loss),
    "batched indices": lambda a, g: jax.vmap(descend)(jnp.stack([a, -a]), jnp.stack([g, g // 2])),
    "columns": of_a_table(lambda table, group: table[:, group]),
    "pairs": of_a_table(lambda table, group: table[group, group[::-1] // 3]),
    "a matrix of indices": of_a_table(lambda table, group: table[group.reshape(20, -1)]),
    "one a row": of_a_table(lambda t, g: jnp.take_along_axis(t, g[:GROUPS, None] % GROUPS, 1)),
    "a branch by platform": of_a_table(lambda table, _: jnp.diagonal(table)),
    "rematerialised": jax.grad(jax.checkpoint(loss)),
    "changing indices": lambda a, g: lax.fori_loop(0, 3, lambda i, a: descend(a, g + i), a),
    "loops": loops,
    "uneven loops": uneven_loops,
    "shards": in_shards,
}


def traced(function, *args, is_spread=False):
    ordered = functools.partial(in_fixed_order, function, is_spread=is_spread)
    return jax.make_jaxpr(ordered)(*args).jaxpr


def unordered(jaxpr):
    scatters = (each for each in equations(jaxpr) if each.primitive.name.startswith("scatter"))
    return [
        each
        for each in scatters
        if each.outvars[0].aval.dtype.kind == "f" and not each.params["unique_indices"]
    ]


@pytest.mark.slow
@pytest.mark.parametrize("name", FUNCTIONS)
def test_no_unordered_scatter_is_left_and_the_result_is_the_same(name):
    function, a = FUNCTIONS[name], np.linspace(-1, 1, GROUPS)
    assert unordered(jax.make_jaxpr(function)(a, GROUP).jaxpr)
    assert not unordered(traced(function, a, GROUP))
    found = quick(functools.partial(in_fixed_order, function, is_spread=False))(a, GROUP)
    expected = quick(function)(a, GROUP)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-12)


def test_indices_are_sorted_once_for_all_chains_and_outside_the_loops():
    jaxpr = traced(jax.vmap(loops, (0, None)), np.zeros((7, GROUPS)), GROUP)
    [sort] = [each for each in equations(jaxpr) if each.primitive.name == "sort"]
    assert sort in jaxpr.eqns
    assert sort.invars[0].aval.shape == (ROWS,)


def test_rows_that_devices_may_share_and_windows_that_overlap_are_left_to_xla():
    def windows(a, group):
        return jnp.sum(jnp.sin(jax.vmap(lambda i: lax.dynamic_slice(a, [i], [3]))(group)))

    a = np.zeros(GROUPS)
    assert unordered(traced(jax.grad(windows), a, GROUP))
    assert unordered(traced(descend, a, GROUP, is_spread=True))
    assert not unordered(traced(in_shards, a, GROUP, is_spread=True))


def test_xla_flags_can_turn_it_off(monkeypatch):
    assert gpu_options() == {"xla_gpu_exclude_nondeterministic_ops": True}
    monkeypatch.setenv("XLA_FLAGS", "--other --xla_gpu_exclude_nondeterministic_ops=false")
    assert not gpu_options()
