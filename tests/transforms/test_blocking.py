"""Long scans in blocks give what the whole scans give."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import cho_solve_banded, cholesky_banded

import probjax as pj
from models.posteriordb import two_state_chain
from probjax.linalg import band
from probjax.modeling.analysis import target_of
from probjax.runtime.scanning import scan_in_blocks
from probjax.transforms.blocking import block_scans
from tests.transforms.test_rows import assert_same_density

pytestmark = pytest.mark.slow

Y = np.random.default_rng(0).normal(3, 1, size=20_011)


@pj.model
def kalman(m, y):
    noise, phi = m.param("noise", pj.HalfNormal(1)), m.param("phi", pj.Uniform(-1, 1))

    def step(state, y):
        mean, variance = state
        gain = variance / (variance + noise)
        return (phi * (mean + gain * (y - mean)), phi**2 * variance * (1 - gain) + 1), state

    last, (means, variances) = jax.lax.scan(step, (0.0, 1.0), y)
    m.derive("forecast", last[0])
    m.observe("y", pj.Normal(means, jnp.sqrt(variances + noise)), y)


@pj.model
def growth(m, y):
    rate = m.param("rate", pj.Uniform(1, 2))
    _, sizes = jax.lax.scan(lambda x, _: (rate * x * (1 - x), x), 0.1, length=len(y))
    m.observe("y", pj.Normal(sizes, 1), y)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("length", [4, 8, 11])
def test_a_scan_in_blocks_is_the_scan(length, reverse):
    def step(carry, row):
        return carry / 2 + row[0], {"product": carry * row}

    rows = Y[: 3 * length].reshape(length, 3)
    found = scan_in_blocks(step, 1.0, rows, length, reverse, block=4)
    jax.tree.map(np.testing.assert_allclose, found, jax.lax.scan(step, 1.0, rows, reverse=reverse))


@pytest.mark.parametrize("model", [kalman, growth, two_state_chain])
def test_the_density_and_its_gradient_are_the_same(model):
    short, written = target_of(model(Y[:100])), target_of(model(Y))
    blocked = block_scans(written)
    assert block_scans(short) is short
    lengths = [s.params["length"] for s in blocked.program.flow.steps if s.name == "scan"]
    assert max(lengths) < len(Y) - 1
    assert_same_density(written, blocked)


@pytest.mark.filterwarnings("ignore::probjax.InferenceWarning")
def test_a_derived_quantity_is_that_of_the_model_as_written():
    model = kalman(Y)
    post = pj.sample(model, draws=20, warmup=40, chains=1, progress=False)
    noise, phi, mean, variance = post["noise"][0], post["phi"][0], 0.0, 1.0
    for y in Y:
        gain = variance / (variance + noise)
        mean, variance = phi * (mean + gain * (y - mean)), phi**2 * variance * (1 - gain) + 1
    np.testing.assert_allclose(post["forecast"][0], mean, rtol=1e-9)


@pytest.mark.parametrize("width", [1, 7])
def test_a_long_band_agrees_with_scipy(width):
    diagonals = np.random.default_rng(1).uniform(-1, 1, (width + 1, len(Y)))
    diagonals[0] += 2 * width + 1
    diagonals[np.add.outer(range(width + 1), range(len(Y))) >= len(Y)] = 0
    upper, (half,) = band.eliminate(jnp.asarray(diagonals), Y[None])
    lower = cholesky_banded(diagonals, lower=True)
    np.testing.assert_allclose(np.array(upper), lower, atol=1e-12)
    solved = cho_solve_banded((lower, True), Y)
    np.testing.assert_allclose(band.substitute(upper, half), solved, atol=1e-12)
