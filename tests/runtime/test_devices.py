"""Several devices give the answer of one."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import probjax as pj
from probjax.modeling.analysis import target_of
from probjax.runtime import devices

THREE = [f"cpu:{number}" for number in range(3)]


@pj.model
def lagged(m, group, x, y):
    """Its rows depend on each other, through a lag and a mean, and do not divide by three."""
    level = m.param("level", pj.Normal(0, 3), over=group)
    mean = level[group.codes] + m.param("slope") * (x - x.mean()) + m.param("lag") * jnp.roll(y, 1)
    m.observe("y", pj.Normal(mean, m.param("sigma", pj.positive)), y)


RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(2, 100))
MODEL = lagged(RNG.choice(["a", "b"], 100), X, Y)


def test_each_device_holds_only_its_share_of_the_rows():
    place = devices.find_place(THREE)
    placed = jax.tree.leaves(place.put(target_of(MODEL), split_rows=True))
    shares = [[len(s.data) for s in x.addressable_shards] for x in placed if x.size >= 100]
    assert shares == [[34, 34, 34]] * 3


@pytest.mark.slow
@pytest.mark.parametrize("information", ["observed", "sandwich"])
def test_a_fit_on_shared_rows(information):
    one, three = (pj.fit_mle(MODEL, information=information, device=d) for d in ("cpu", THREE))
    assert (one.device, three.device) == ("cpu:0", "cpu:0, cpu:1, cpu:2")
    np.testing.assert_allclose(three.summary(), one.summary(), rtol=1e-7)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::probjax.InferenceWarning")
def test_draws_do_not_depend_on_what_the_devices_share():
    # With a fixed step, since tuning would magnify differences in rounding.
    settings = {"method": pj.NUTS(step=0.05), "warmup": 0, "draws": 20, "vectorize": True}
    one = pj.sample(MODEL, device="cpu:1", **settings)
    assert one.device == "cpu:1" and np.ptp(one["slope"], axis=1).all()
    for shard in ("chains", "rows"):
        three = pj.sample(MODEL, device=THREE, shard=shard, **settings)
        assert f"the {shard} shared" in three.info["execution"]
        np.testing.assert_allclose(three["level"], one["level"], atol=1e-7)


@pytest.mark.slow
def test_training_on_shared_batches():
    nn = pj.nn
    network = nn.Sequential(
        nn.Dense(1, 4), jax.nn.tanh, nn.BatchNorm(4), nn.Dropout(), nn.Dense(4, 1)
    )
    noisy = optax.noisy_sgd(0.01, key=jax.random.key(0))
    settings = {"likelihood": "normal", "optimizer": noisy, "batch_size": 32}
    one, three = (nn.train(network, X[:, None], Y, device=d, **settings) for d in ("cpu", THREE))
    assert three.device == "cpu:0, cpu:1, cpu:2"
    np.testing.assert_allclose(three.network(X[:, None]), one.network(X[:, None]), atol=1e-5)


@pytest.mark.slow
def test_a_bootstrap_runs_where_it_is_told():
    fit = pj.fit_mle(MODEL)
    first, second = (pj.bootstrap(fit, 10, device=device) for device in ("cpu", "cpu:2"))
    assert second.device == "cpu:2"
    np.testing.assert_allclose(second["slope"], first["slope"])


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (lambda: pj.fit_mle(MODEL, device="tpu"), "no device 'tpu' here; JAX sees"),
        (lambda: pj.sample(MODEL, device="cpu:7"), "no device 'cpu:7'"),
        (lambda: pj.sample(MODEL, device=[]), "must name one device"),
        (lambda: pj.sample(MODEL, device=THREE, vectorize=False), "always vectorized"),
        (lambda: pj.fit_mle(MODEL, integrate="level", device=THREE), "runs on one device"),
    ],
)
def test_impossible_places_are_refused(job, message):
    with pytest.raises(ValueError, match=message):
        job()
