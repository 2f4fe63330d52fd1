"""Each kernel leaves a known target invariant, and flat NUTS is the recursive algorithm."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from probjax.mcmc.kernels import uturns
from probjax.mcmc.kernels.base import LANES, Noise, Point, Tuning, transition, uniform
from probjax.mcmc.kernels.nuts import DEEPEST, nuts_kernel
from probjax.mcmc.kernels.proposals import HMC_KERNEL, METROPOLIS_KERNEL
from probjax.mcmc.kernels.refinement import MOST_HALVINGS

MAX_DEPTH = 6
NUTS_KERNEL = nuts_kernel(MAX_DEPTH)


def density_and_gradient(x, xp=np):
    """x[0] is the log of a Gamma(2), which is skewed, and x[1] is normal around it."""
    gap = (x[1] - x[0]) / 0.5
    value = 2 * x[0] - xp.exp(x[0]) - gap**2 / 2
    return value, xp.array([2 - xp.exp(x[0]) + gap / 0.5, -gap / 0.5])


def exact_draws(rng, count):
    first = np.log(rng.gamma(2, size=count))
    return np.stack([first, first + 0.5 * rng.normal(size=count)], axis=1)


@partial(jax.jit, static_argnums=(0, 1, 2))
def move_all(kernel, density, tests_a_turn, tuning, *rows):
    def evaluate(x):
        value, gradient = density(x, jnp)
        return Point(x, gradient, value)

    def one(row):
        x, *noise = row
        return transition(kernel, evaluate(x), Noise(*noise), tuning, evaluate, tests_a_turn)

    return jax.lax.map(one, rows) if tests_a_turn is None else jax.vmap(one, axis_name=LANES)(rows)


def transitions(kernel, tuning, density=density_and_gradient, tests_a_turn=None):
    """One chain after another; or with `tests_a_turn`, in lockstep as on a GPU."""
    return partial(move_all, kernel, density, tests_a_turn, tuning)


def noise_for(rng, count):
    return rng.normal(size=(count, 2)), rng.integers(2**32, size=count, dtype=np.uint32)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "step", "most_steps", "length"),
    [
        (NUTS_KERNEL, 0.55, 63, 0.0),
        (NUTS_KERNEL, 0.2, 7, 0.0),
        (HMC_KERNEL, 0.55, 63, 1.5),
        (HMC_KERNEL, 0.55, 3, 0.0),
        (METROPOLIS_KERNEL, 1.0, 1, 0.0),
    ],
)
def test_exact_draws_stay_exact(kernel, step, most_steps, length):
    # Steps near the limit of stability, so that a wrong correction shows.
    rng, count = np.random.default_rng(0), 40_000
    move = transitions(kernel, Tuning(jnp.array(step), most_steps, jnp.array(length), 0))
    x = start = exact_draws(rng, count)
    for _ in range(5):
        x = np.asarray(move(x, *noise_for(rng, count))[0].position)
    assert np.mean(np.any(x != start, axis=1)) > 0.8
    assert stats.kstest(np.exp(x[:, 0]), stats.gamma(2).cdf).pvalue > 1e-3
    assert stats.kstest((x[:, 1] - x[:, 0]) / 0.5, "norm").pvalue > 1e-3


def funnel(x, xp):
    """Neal's: x[0] has an sd of 3, and is the log of the variance of x[1]."""
    precision = xp.exp(-x[0])
    value = -(x[0] ** 2) / 18 - x[0] / 2 - precision * x[1] ** 2 / 2
    return value, xp.array([-x[0] / 9 - 0.5 + precision * x[1] ** 2 / 2, -precision * x[1]])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "step", "length", "most_halvings"),
    [
        (NUTS_KERNEL, 1.0, 0.0, MOST_HALVINGS),
        (NUTS_KERNEL, 2.0, 2.5, MOST_HALVINGS),
        (NUTS_KERNEL, 1.0, 0.0, 2),  # The finest division is often too coarse.
        (HMC_KERNEL, 1.0, 3.0, MOST_HALVINGS),
    ],
)
def test_split_steps_keep_exact_draws_of_a_funnel_exact(kernel, step, length, most_halvings):
    rng, count = np.random.default_rng(3), 20_000
    tuning = Tuning(jnp.array(step), 7, jnp.array(length), most_halvings)
    move = transitions(kernel, tuning, funnel)
    log_variance = 3 * rng.normal(size=count)
    x = np.stack([log_variance, np.exp(log_variance / 2) * rng.normal(size=count)], axis=1)
    for _ in range(10):
        draw, outcome = move(x, *noise_for(rng, count))
        x = np.asarray(draw.position)
    assert np.mean(outcome.refined > 0) > 0.3
    neck = log_variance < -4.5  # Whole steps are ten times too long here, and would never move.
    assert np.mean(x[neck, 0] != log_variance[neck]) > (0.9 if most_halvings > 2 else 0.02)
    assert stats.kstest(x[:, 0] / 3, "norm").pvalue > 1e-3
    assert stats.kstest(x[:, 1] / np.exp(x[:, 0] / 2), "norm").pvalue > 1e-3
    for sds in (1.5, 2, 2.5):
        assert stats.binomtest(np.sum(x[:, 0] < -3 * sds), count, stats.norm.sf(sds)).pvalue > 1e-3


def recursive_nuts(x, momentum, step, least_steps, uniforms):
    """Hoffman and Gelman's tree as lists of leaves, with multinomial draws and Stan's tests."""
    start_energy = momentum @ momentum / 2 - density_and_gradient(x)[0]
    made = []

    def turns(leaves):
        total = sum(p for _, p, _ in leaves)
        return leaves[0][1] @ total <= 0 or leaves[-1][1] @ total <= 0

    def merge_turns(left, right):
        if len(left + right) - 1 < least_steps:
            return False
        return turns(left + right) or turns(left + right[:1]) or turns(left[-1:] + right)

    def build(leaf, step, depth):
        """2**depth more leaves, or None if they diverge or turn among themselves."""
        if depth == 0:
            half = leaf[1] + step / 2 * density_and_gradient(leaf[0])[1]
            value, gradient = density_and_gradient(position := leaf[0] + step * half)
            p = half + step / 2 * gradient
            change = start_energy - (p @ p / 2 - value)
            made.append(np.exp(min(change, 0)))
            return [(position, p, np.exp(change))] if change >= -1000 else None
        left = build(leaf, step, depth - 1)
        right = left and build(left[-1], step, depth - 1)
        return left + right if right and not merge_turns(left, right) else None

    trajectory, chosen = [(x, momentum, 1.0)], x
    for depth in range(MAX_DEPTH):
        new = build(trajectory[-1], step, depth)
        if new is None:
            break
        weights, candidate = np.cumsum([w for _, _, w in new]), None
        for i, (position, _, weight) in enumerate(new):
            if uniforms[3 * (2**depth + i)] * weights[i] < weight:
                candidate = position
        if uniforms[3 * len(made) + 1] * sum(w for _, _, w in trajectory) < weights[-1]:
            chosen = candidate
        if merge_turns(trajectory, new):
            break
        trajectory = trajectory + new
        if uniforms[3 * len(made) + 2] < 0.5:
            trajectory, step = trajectory[::-1], -step
    return chosen, len(made), np.mean(made)


@pytest.mark.slow
@pytest.mark.parametrize("tests_a_turn", [None, 2])
@pytest.mark.parametrize(("step", "length"), [(0.04, 0.0), (0.3, 0.0), (0.9, 0.0), (0.3, 2.0)])
def test_flat_nuts_makes_the_same_draws_as_the_recursive_one(step, length, tests_a_turn):
    rng, count = np.random.default_rng(1), 150
    x, (momenta, seeds) = exact_draws(rng, count), noise_for(rng, count)
    tuning = Tuning(jnp.array(step), 2**MAX_DEPTH - 1, jnp.array(length), 0)
    draw, flat = transitions(NUTS_KERNEL, tuning, tests_a_turn=tests_a_turn)(x, momenta, seeds)
    uniforms = np.asarray(jax.jit(uniform)(seeds[:, None], np.arange(3 * 2**MAX_DEPTH)))
    plain = [
        recursive_nuts(x[i], momenta[i], step, length / step, uniforms[i]) for i in range(count)
    ]
    positions, steps, acceptances = map(np.array, zip(*plain, strict=True))
    assert len(set(steps)) > (1 if length else 3)
    np.testing.assert_array_equal(flat.steps, steps)
    np.testing.assert_allclose(draw.position, positions, atol=1e-9)
    np.testing.assert_allclose(flat.acceptance, acceptances, atol=1e-9)


def test_no_checkpoint_of_the_deepest_tree_is_written_over_while_a_span_needs_it():
    leaves = np.arange(1, 2**DEEPEST, dtype=np.int32)
    rows = np.asarray(jax.jit(uturns.Checkpoints(DEEPEST, -1, -1).row_for)(leaves))
    assert rows.max() + 1 < uturns.rows_needed(DEEPEST)
    kept = {}
    for leaf, row in zip(leaves.tolist(), rows.tolist(), strict=True):
        for half in (2**level for level in range(DEEPEST)):
            closes, follows = (leaf + 1) % (2 * half) == 0, leaf % (2 * half) == half
            firsts = [leaf + 1 - 2 * half] * closes + [leaf - half] * (closes or follows)
            # Those that end a doubling are followed by their rows, not by their numbers.
            assert all(kept[rows[first - 1]] == first for first in firsts if first & (first + 1))
        kept[row] = leaf


def test_the_stream_of_uniforms_is_uniform_and_uncorrelated():
    seeds = np.random.default_rng(2).integers(2**32, size=(20_000, 1), dtype=np.uint32)
    u = np.asarray(jax.jit(uniform)(seeds, np.arange(12)))
    assert stats.kstest(u.ravel(), "uniform").pvalue > 1e-3
    assert np.abs(np.corrcoef(u.T) - np.eye(12)).max() < 4.5 / np.sqrt(len(u))
