"""Standardised and collapsed targets against the model's own density, by dense calculus."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import probjax as pj
from models import latent, posteriordb, posteriordb_data, structured, structured_data
from probjax.modeling.analysis import target_of
from probjax.modeling.starts import starting_region
from probjax.transforms.choice import choose_coordinates, with_fewer_rows
from tests.compiling import quick

pytestmark = pytest.mark.slow

# The effects of each model, and whether they collapse.
EXPECTED = {
    "centred": ("mu a b", True),
    "log_scales": ("mu z", True),
    "correlated_and_crossed": ("beta lines w", True),
    "nested_counts": ("mu top low", False),
    "slopes_by_factor": ("z beta", False),
    "censored": ("mu a", False),
    "summed_walk": ("z first", True),
    "walk_from_zero": ("drift steps mu", False),
    "twice_summed": ("z slope mu", True),
    "several_walks": ("z mu", True),
    "scanned_autoregression": ("mu z", False),
    "penalised": ("f", False),
    "gp_by_factor": ("z mu", False),
    "gp_by_family": ("mu f", True),
    "totals": ("a", True),
    "eight_schools": ("mu z", True),
    "gp_poisson": ("z", False),
    "radon": ("mu_alpha mu_beta z_alpha z_beta", True),
    "discoveries": ("mean f", False),
    "volatility": ("mu h", False),
    "uk_drivers": ("beta level seasonal", True),
}


def expected_choice(name, model):
    written = target_of(model)
    shorter, _ = with_fewer_rows(written)
    start, layout = starting_region(written), written.layout
    chosen = choose_coordinates(written, shorter, start, layout.names)
    names, collapses = EXPECTED.get(name, ("", False))
    assert set(chosen.coordinates.effects) == set(names.split())
    assert (chosen.target is not chosen.whole) == collapses
    return written, start, chosen


def check(name, model):
    written, start, chosen = expected_choice(name, model)
    names, collapses = EXPECTED.get(name, ("", False))
    layout = written.layout
    if chosen.whole is written:
        return
    is_z = np.isin(layout.owner_of_each, chosen.coordinates.effects)
    y = np.where(is_z, 0, start.centre) + np.random.default_rng(0).uniform(-0.5, 0.5, layout.size)

    def as_written(y):
        values = chosen.whole.evaluate(y, lambda run: run.values)
        return layout.join(layout.split(y) | {name: values[name] for name in names.split()})

    @quick
    def mapped(y):
        """The point as written, and the Jacobian of its effects."""

        def effects(z):
            x = as_written(y.at[is_z].set(z))
            return x[is_z], x

        return jax.jacfwd(effects, has_aux=True)(y[is_z]) if names else (jnp.eye(0), y)

    def expected(y):
        jacobian, x = map(np.asarray, mapped(y))
        value, slope = map(np.asarray, of_written(x))
        return value + np.linalg.slogdet(jacobian)[1], slope[is_z] @ jacobian

    of_written = quick(jax.value_and_grad(written.log_density))
    value, slope = expected(y)
    found, gradient = map(np.asarray, quick(jax.value_and_grad(chosen.whole.log_density))(y))
    np.testing.assert_allclose(found, value, rtol=1e-9)
    np.testing.assert_allclose(gradient[is_z], slope, rtol=1e-6, atol=1e-6)
    step = 1e-4 * np.random.default_rng(1).normal(size=layout.size)
    change = (expected(y + step)[0] - expected(y - step)[0]) / 2
    np.testing.assert_allclose(gradient @ step, change, rtol=1e-5, atol=1e-7)
    if collapses:  # Then z is exactly a standard normal, and independent of the rest.
        z = y[is_z]
        marginal, own = quick(jax.value_and_grad(chosen.target.log_density))(y[~is_z])
        np.testing.assert_allclose(gradient[is_z], -z, atol=1e-6)
        np.testing.assert_allclose(marginal, found + (z @ z + len(z) * np.log(2 * np.pi)) / 2, 1e-9)
        np.testing.assert_allclose(own, gradient[~is_z], rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", latent.MODELS)
def test_each_way_of_writing_effects(name):
    check(name, latent.MODELS[name])


def test_a_loop_that_carries_nothing_is_left_as_it_is():
    @pj.model
    def mapped(m, y):
        scale, z = m.param("scale", pj.HalfNormal(1)), m.param("z", pj.Normal(0, 1), shape=8)
        m.observe("y", pj.Normal(jax.lax.map(lambda entry: scale * entry, z), 1), y)

    check("mapped", mapped(np.arange(8.0)))


@pytest.mark.parametrize("name", posteriordb_data.NAMES)
def test_the_posteriors_of_posteriordb(name, reference_data):
    check(name, posteriordb.bind(name, posteriordb_data.load_data(name)))


@pytest.mark.parametrize("name", structured_data.STRUCTURED[3:])
def test_the_structured_eight(name, reference_data):
    """The first three are sampled in full, in tests/reference."""
    data = structured_data.load_data(name)
    if name == "volatility":  # The dense Jacobian of all 2,780 days would take ten seconds.
        expected_choice(name, structured.bind(name, data))
        data = {"y": data["y"][:700]}
    check(name, structured.bind(name, data))
