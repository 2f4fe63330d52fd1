import itertools

import jax.numpy as jnp
import numpy as np
import optax
import pytest

from probjax.optimize import minibatch

Y = np.random.default_rng(0).normal(3, 1, 23)


def squares(mu, y):
    return (y - mu) ** 2 / 2


def run(loss, optimizer, epochs, batch_size=5, start=None, data=Y):
    start = start or minibatch.begin(np.zeros(()), optimizer)
    path = minibatch.descend(loss, start, data, optimizer=optimizer, batch_size=batch_size)
    return list(itertools.islice(path, epochs))


@pytest.mark.parametrize(("block_steps", "room"), [(2, 0), (2, 10**6), (256, 10**6)])
def test_matches_a_plain_loop_with_its_short_last_batch(block_steps, room, monkeypatch):
    monkeypatch.setattr(minibatch, "device_room", lambda: room)
    monkeypatch.setattr(minibatch, "_BLOCK_STEPS", block_steps)
    mu = 0.0
    for epoch in run(squares, optax.sgd(0.3), 3):
        shuffled, total = Y[np.random.default_rng([0, epoch.number]).permutation(23)], 0.0
        for batch in np.split(shuffled, [5, 10, 15, 20]):
            total += squares(mu, batch).sum()
            mu += 0.3 * (batch.mean() - mu)
        assert (float(epoch.params), epoch.loss) == pytest.approx((mu, total / 23), rel=1e-12)


def test_resuming_gives_the_same_path_and_compiles_nothing(compilations):
    whole = run(squares, optax.adam(0.1), 4)
    compilations.clear()
    resumed = run(squares, optax.adam(0.1), 2, start=whole[1])
    assert float(resumed[-1].params) == float(whole[-1].params)
    assert not compilations


@pytest.mark.slow
def test_a_line_search_gets_the_loss():
    assert float(run(squares, optax.lbfgs(), 3, 100)[-1].params) == pytest.approx(Y.mean())


@pytest.mark.parametrize("limit", [0, 1, 2, 4, 5, 7])
def test_a_failure_keeps_the_last_parameters_with_a_finite_loss(limit, monkeypatch):
    def cliff(mu, edge):  # Each step adds 1 to mu.
        return jnp.where(mu < edge - 0.5, 0, jnp.nan) - mu

    monkeypatch.setattr(minibatch, "_BLOCK_STEPS", 2)
    last = run(cliff, optax.sgd(1.0), 9, data=np.full(23, float(limit)))[-1]
    assert last.failed_step == limit + 1
    assert float(last.params) == pytest.approx(max(limit - 1, 0))
