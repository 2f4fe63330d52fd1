import jax
import numpy as np
from scipy import stats

from probjax.runtime.keys import cheap_key


def test_the_stream_is_splitmix64():
    bits = jax.random.bits(cheap_key(np.uint32([0, 1234567])), (4,), np.uint64)
    assert bits[1:].tolist() == [6457827717110365317, 3203168211198807973, 9817491932198370423]


def test_related_keys_give_independent_uniforms():
    parent, count = cheap_key(np.uint32([5, 6])), 20_000
    first, second = jax.random.split(parent)
    keys = [parent, cheap_key(np.uint32([5, 7])), first, second, jax.random.fold_in(first, 0)]
    streams = np.array([jax.random.uniform(key, (count,)) for key in keys])
    assert all(stats.kstest(stream, "uniform").pvalue > 1e-4 for stream in streams)
    correlations = np.corrcoef(np.vstack([streams[:, 1:], streams[:, :-1]]))
    assert np.abs(correlations - np.eye(10)).max() < 4.5 / count**0.5
