"""`local_rows=` in one process, on three devices: what it computes, and what it refuses."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import probjax as pj
from probjax.modeling.common_labels import merged_labels
from probjax.runtime.cluster import Shares
from probjax.runtime.devices import find_place
from probjax.transforms.pooling import pool_rows

THREE = [f"cpu:{number}" for number in range(3)]
ROWS = 3001

RNG = np.random.default_rng(0)
X = RNG.normal(size=(ROWS, 2))
GROUP = RNG.choice(list("abcd"), ROWS)
Y = RNG.normal(X[:, 0])
WEIGHTS = RNG.integers(3, size=ROWS) * 1.0


def grouped(m, X, group, y, weights):
    level = m.param("level", pj.Normal(0, 3), over=group)
    mean = level[group.codes] + X @ m.param("beta", shape=2)
    m.observe("y", pj.Normal(mean, m.param("sigma", pj.positive)), y, weights=weights)


def two_tables(m, x, y, counts):
    rate = m.param("rate", pj.Gamma(2, 1))
    m.add("y", -((y - rate * x) ** 2))
    m.observe("counts", pj.Poisson(rate), counts)
    m.observe("once", pj.Normal(rate, 1), 0.5)


def curve(m, x, y):
    beta = m.param("beta", shape=3)
    design = jnp.column_stack([np.ones(len(x)), jax.nn.one_hot(jnp.int32(x > 0), 2)])
    m.observe("y", pj.Normal(jnp.polyval(beta, x) + design @ beta, 1), y)
    m.add("ridge", -(beta**2))


def mixture(m, y):
    components = pj.Normal(m.param("loc", pj.Normal(0, 2), shape=2), 1)
    m.observe("y", pj.Mixture(m.param("w", pj.Dirichlet(np.ones(2))), components), y)


def smooth(m, year, y):
    m.observe("y", pj.Normal(m.process("level", pj.RandomWalk(0.5), at=year), 1), y)


GAPPY = np.where(WEIGHTS[:, None] == 0, np.nan, X)
MODELS = {
    "groups, weights and rows left out": pj.model(grouped)(GAPPY, GROUP, Y, WEIGHTS),
    "two tables and a lone value": pj.model(two_tables)(X[:, 0], Y, RNG.poisson(2, 5)),
    "a design and a penalty": pj.model(curve)(X[:, 0], Y),
    "a mixture": pj.model(mixture)(Y),
    "a process": pj.model(smooth)(RNG.integers(2000, 2010, ROWS), Y),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_the_density_is_the_models_own_and_no_device_gathers_the_rows(name):
    place = find_place(THREE)
    pooled = pool_rows(MODELS[name], True, place)
    x = np.linspace(-0.5, 0.5, pooled.target.layout.size)
    function = jax.jit(jax.value_and_grad(lambda x, target: target.log_density(x)))
    target = place.put(pooled.target, split_rows=True)
    program = function.lower(x, target).compile()
    for ours, plain in zip(program(x, target), function(x, pooled.structure.target), strict=True):
        np.testing.assert_allclose(ours, plain, rtol=1e-10)
    lengths = re.findall(r"\w\d*\[(\d+)[\],]", program.as_text().partition("\n")[2])
    assert max(map(int, lengths)) == 1001


@pytest.mark.slow
@pytest.mark.parametrize("information", ["observed", "expected"])
def test_a_fit_does_not_count_the_rows_that_fill_devices_up(information):
    model = pj.model(grouped)(GAPPY[:40], GROUP[:40], Y[:40], WEIGHTS[:40])
    one = pj.fit_map(model, information=information)
    three = pj.fit_map(model, information=information, device=THREE, local_rows="y")
    np.testing.assert_allclose(three.summary(), one.summary(), rtol=1e-6)
    assert three.bic == pytest.approx(one.bic)
    assert three.info["local_rows"] == {"y": (40,)}


def test_rows_are_numbered_as_the_devices_hold_them():
    shares = Shares(find_place(THREE), (7,))
    spread = np.asarray(shares.spread(np.arange(7)))
    assert spread[shares.positions(np.arange(7))].tolist() == list(range(7))
    assert spread[np.asarray(shares.real_rows())].tolist() == list(range(7))


def line(mean, prior=lambda x: pj.Normal(0, 1)):
    def function(m, x, y):
        m.observe("y", pj.Normal(m.param("b", prior(x)) * mean(m, x), 1), y)

    # Any half of these has the mean of the whole, so only the program shows that one is taken.
    return pj.model(function)(np.tile([0.0, 1.0], 4), np.arange(8.0))


class Walk(pj.Distribution):
    support = pj.real

    def __init__(self, drift):
        self.drift = drift

    def log_prob(self, value):
        return -((jnp.cumsum(value) - self.drift) ** 2)


CLOSED_OVER = np.arange(8.0)
TABLE = pd.DataFrame({"x": X[:8, 0], "y": Y[:8]})
REFUSED = [
    (line(lambda m, x: x - x.mean()), "reads across the rows of 'x'"),
    (line(lambda m, x: x - jnp.roll(x, 1)), "reads across the rows"),
    (line(lambda m, x: x, lambda x: pj.Normal(0, x.max())), "reads across the rows"),
    (line(lambda m, x: x / len(x)), "something else for another number of rows"),
    (line(lambda m, x: x, lambda x: pj.Normal(0, len(x))), "something else"),
    (line(lambda m, x: x + jnp.arange(len(x)) % 2), "a value by its position"),
    (line(lambda m, x: x + (np.arange(len(x)) >= 8)), "something else"),
    (line(lambda m, x: x * jnp.ones(len(x)).sum()), "something else"),
    (pj.model(lambda m, y: m.observe("y", Walk(m.param("mu")), y))(Y), "stand alone"),
    (line(lambda m, x: x + CLOSED_OVER), "only one number of rows"),
    (line(lambda m, x: np.sqrt(x)), "gives its data to NumPy"),
    (line(lambda m, x: m.param("z", pj.Normal(x, 1))), "'z' has a value for each row"),
    (line(lambda m, x: m.derive("twice", 2 * x)), "'twice' has a value for each row"),
    (line(lambda m, x: m.param("k", pj.Bernoulli(0.5)) * x), "'k' is a discrete unknown"),
    (pj.model(lambda m, y: m.add("y", -jnp.sum((y - m.param("mu")) ** 2)))(Y), "for each row"),
    (pj.formula("y ~ x", TABLE), "a formula takes"),
]


@pytest.mark.parametrize(("model", "message"), REFUSED)
def test_a_model_whose_rows_do_not_stand_alone_is_refused(model, message):
    with pytest.raises(pj.ModelError, match=message):
        pj.sample(model, local_rows=True)


def test_options_that_need_all_the_rows_are_refused():
    model = MODELS["a mixture"]
    for options in ({"information": "sandwich"}, {"batch_size": 10}, {"integrate": "loc"}):
        with pytest.raises(ValueError, match="local_rows= cannot go with"):
            pj.fit_mle(model, local_rows=True, **options)
    with pytest.raises(pj.ModelError, match="local_rows names 'z'"):
        pj.fit_mle(model, local_rows="z")


def merged(*columns):
    bound = [pj.model(lambda m, g: None)(column).data["g"] for column in columns]
    return merged_labels("g", [g.labels for g in bound], [g._order for g in bound])


def test_labels_come_in_the_order_that_one_process_would_give_them():
    def graded(*labels):
        return pd.Categorical(labels, ["low", "mid", "high"])

    assert merged(["b", "d"], ["c", "a"]) == ("a", "b", "c", "d")
    assert merged(pj.groups([10, 2]), pj.groups([9.0, 2.0])) == (2, 9, 10)
    assert merged(graded("high"), graded("high", "low")) == ("low", "high")
    assert merged(graded("low", "mid"), graded("high")) == ("low", "mid", "high")
    pairs = pj.groups([10, 2], graded("low", "high")), pj.groups([2], graded("mid"))
    assert merged(*pairs) == ("2:mid", "2:high", "10:low")
    with pytest.raises(pj.DataError, match="the order of them all is unknown"):
        merged(graded("low", "mid"), ["high"])
    with pytest.raises(pj.DataError, match="labels of different types"):
        merged(pj.groups([1, 2]), ["1", "x"])
    with pytest.warns(pj.InferenceWarning, match="differ only in case"):
        merged(["a", "b"], ["B ", "c"])
