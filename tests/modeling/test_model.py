"""The statements mean what they say, judged by SciPy's densities."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import probjax as pj
from models.hierarchical import SCHOOLS, eight_schools
from probjax.modeling.analysis import target_of
from probjax.modeling.layout import scalar_names
from probjax.modeling.starts import starting_region
from probjax.runtime.compiling import call

Y = np.array([0.5, 1.5, 2.5, 4.0])


@pj.model
def normal(m, y, **options):
    mu = m.param("mu", pj.Normal(0, 10))
    sigma = m.param("sigma", pj.HalfNormal(2))
    m.add("extra", -(mu**2), prior_of="mu")
    m.derive("ratio", mu / sigma)
    m.observe("y", pj.Normal(mu, sigma), y, **options)


def test_terms_and_their_sum():
    expected = {
        "mu": stats.norm.logpdf(1, 0, 10),
        "sigma": stats.halfnorm.logpdf(1.5, scale=2),
        "extra": -1.0,
        "y": stats.norm.logpdf(Y, 1, 1.5).sum(),
    }
    params = {"mu": 1, "sigma": 1.5}
    assert normal(Y).terms(params) == pytest.approx(expected)
    assert normal(Y).log_density(params) == pytest.approx(sum(expected.values()))
    with pytest.raises(pj.ModelError, match="no value for 'sigma'"):
        normal(Y).log_density({"mu": 1})


def test_the_target_adds_the_jacobian_and_can_drop_priors():
    target, x = target_of(normal(Y)), np.array([1.0, np.log(1.5)])
    natural = normal(Y).terms({"mu": 1, "sigma": 1.5})
    assert target.log_density(x) == pytest.approx(sum(natural.values()) + np.log(1.5))
    assert target.log_density(x, priors=(), jacobians=()) == pytest.approx(natural["y"])
    assert target.log_density(x, ["mu"], ()) == pytest.approx(natural["y"] + natural["mu"] - 1)


def test_where_weights_and_censoring():
    model = normal(
        [0.5, np.nan, 2.5, 4.0], where=[1, 0, 1, 1], weights=[2, 1, 0.5, 3], censored=[0, 0, 0, 1]
    )
    law = stats.norm(1, 1.5)
    expected = 2 * law.logpdf(0.5) + 0.5 * law.logpdf(2.5) + 3 * law.logsf(4)
    assert model.terms({"mu": 1, "sigma": 1.5})["y"] == pytest.approx(expected)


def test_fixing_drops_the_parameter_and_its_priors():
    model = normal(Y).fix(mu=1)
    assert list(model.terms({"sigma": 1.5})) == ["sigma", "y"]
    assert model.terms({"sigma": 1.5})["y"] == pytest.approx(stats.norm.logpdf(Y, 1, 1.5).sum())
    with pytest.raises(pj.ModelError, match="Did you mean 'sigma'"):
        target_of(normal(Y).fix(sigam=1))
    with pytest.raises(pj.ModelError, match=r"'sigma'.*outside its support"):
        target_of(normal(Y).fix(sigma=-1))


def test_a_model_keeps_its_own_copy_of_the_data():
    y = Y.copy()
    model = normal(y)
    y[:] = 100
    np.testing.assert_array_equal(model.data["y"], Y)
    with pytest.raises(TypeError):
        model.data["y"] = y
    with pytest.raises(ValueError, match="read-only"):
        model.data["y"][0] = 1


def test_a_plain_log_density():
    model = pj.from_log_density(
        lambda mu, sigma, y: pj.Normal(mu, sigma).log_prob(y),
        start={"mu": 0, "sigma": 2.0},
        supports={"sigma": pj.positive},
        data={"y": Y},
    )
    assert model.log_density({"mu": 1, "sigma": 2}) == pytest.approx(
        stats.norm.logpdf(Y, 1, 2).sum()
    )
    assert model.terms({"mu": 1, "sigma": -2})["sigma"] == -np.inf
    np.testing.assert_allclose(starting_region(target_of(model)).centre, [0, np.log(2)])


def test_shapes_and_labels():
    @pj.model
    def shapes(m, site, X):
        m.param("a", pj.Normal(0, 1), over=site)
        m.param("b", pj.Normal(np.zeros(2), 1), over=site)
        m.param("c", pj.Normal(np.zeros(3), 1), over=site)
        m.param("p", pj.Dirichlet(np.ones(2)), over=["u"])
        m.derive("fit", X @ m.param("beta", over=X.columns))

    model = shapes(["z", "x", "y"], pd.DataFrame({"age": [1, 2], "male": [True, False]}))
    layout = target_of(model).layout
    assert [q.shape for q in layout.quantities] == [(3,), (3, 2), (3,), (1, 2), (2,), (2,)]
    names = scalar_names(layout.quantities)
    assert names[:4] == ["a[x]", "a[y]", "a[z]", "b[x,0]"]
    assert names[-6:] == ["p[u,0]", "p[u,1]", "beta[age]", "beta[male]", "fit[0]", "fit[1]"]
    assert layout.size == 15


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    "product",
    [
        lambda X, beta: X @ beta,
        lambda X, beta: jnp.dot(X, beta),
        lambda X, beta: beta @ X.T,
        lambda X, beta: jnp.sum(beta * X, axis=1),
        lambda X, beta: X["u"] * beta[0] + X[:, 1] * beta[1],
        lambda X, beta: np.asarray(X) @ beta,
    ],
)
def test_a_numeric_table_acts_as_a_matrix(frame, product):
    @pj.model
    def linear(m, X):
        m.add("sum", product(X, m.param("beta", over=X.columns)))

    assert linear(frame({"u": [1, 2], "v": [0.5, 1]})).log_density({"beta": [1, 2]}) == 6


def test_numpy_may_be_used_on_data_and_so_may_traced_indices():
    @pj.model
    def with_numpy(m, y):
        m.observe("y", pj.Normal(m.param("mu"), 1), np.log(y[y > 1]))

    @pj.model
    def with_loop(m, y):
        mu = m.param("mu")
        m.add("sum", jax.lax.fori_loop(0, len(y), lambda t, total: total + mu * y[t], 0.0))

    expected = stats.norm.logpdf(np.log(Y[1:])).sum()
    assert with_numpy(Y).log_density({"mu": 0}) == pytest.approx(expected)
    assert with_loop(Y).log_density({"mu": 2}) == pytest.approx(2 * Y.sum())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prior", "inside"),
    [
        (pj.Normal(0, 1), lambda x: x[0] < 0),
        (pj.Gamma(2, 1), lambda x: x[0] > 0),
        (pj.Beta(2, 2), lambda x: x[0] > 0 and x[-1] < 1),
    ],
)
def test_an_ordered_parameter_keeps_to_its_priors_bounds(prior, inside):
    target = target_of(pj.model(lambda m: m.param("c", prior, shape=3, support=pj.ordered))())

    def value(x):
        return target.evaluate(x).values["c"]

    x = np.array([-2.0, 0.3, 1.0])
    c, slopes, run = jax.jit(lambda x: (value(x), jax.jacfwd(value)(x), target.evaluate(x)))(x)
    assert np.all(np.diff(c) > 0) and inside(c)
    assert run.log_jacobians["c"] == pytest.approx(np.linalg.slogdet(slopes)[1])
    np.testing.assert_allclose(starting_region(target, {"c": c}).centre, x)


def test_starts_follow_bounds_that_depend_on_other_parameters():
    @pj.model
    def nested(m):
        m.param("b", pj.interval(0, m.param("a", pj.positive, start=4)))

    target = target_of(nested())
    np.testing.assert_allclose(starting_region(target, {"b": 1}).centre, np.log([4, 1 / 3]))
    with pytest.raises(pj.ModelError, match=r"'b' must be strictly inside.*at most 4"):
        starting_region(target, {"b": 5})


def density_of(target, x):
    return target.log_density(x)


def test_new_data_and_new_labels_compile_nothing(compilations):
    @pj.model
    def grouped(m, site, y, noise):
        centred = y - y.mean()
        m.observe("y", pj.Normal(m.param("a", over=site)[site.codes], noise), centred)

    call(density_of, target_of(grouped(list("aabb"), Y, 1.0)), np.zeros(2))
    compilations.clear()
    result = call(density_of, target_of(grouped(list("yxyx"), Y**2, 2.0)), np.array([0.0, 1.0]))
    assert compilations == []
    assert result == pytest.approx(stats.norm.logpdf(Y**2 - np.mean(Y**2), [1, 0, 1, 0], 2).sum())


def test_changed_globals_are_never_served_from_the_cache():
    outside = {"scale": 1.0, "y": Y.copy()}
    model = pj.model(
        lambda m: m.observe("y", pj.Normal(m.param("mu"), outside["scale"]), outside["y"])
    )()

    def check():
        expected = stats.norm.logpdf(outside["y"], 0, outside["scale"]).sum()
        assert call(density_of, target_of(model), np.zeros(1)) == pytest.approx(expected)

    check()
    outside["y"][0] = 9
    check()
    outside["scale"] = 1 + 1e-3
    check()


def slope_of(target, x):
    return jax.grad(target.log_density)(x)


def test_a_changed_derivative_rule_is_never_served_from_the_cache():
    for slope in (2.0, 3.0):
        identity = jax.custom_jvp(lambda x: x * 1.0)
        identity.defjvp(lambda x, dx, slope=slope: (x[0], slope * dx[0]))
        model = pj.model(lambda m, f=identity: m.add("term", f(m.param("mu"))))()
        assert call(slope_of, target_of(model), np.zeros(1)) == slope


def test_a_model_and_its_fit_can_be_sent_to_another_process():
    model = eight_schools(**SCHOOLS).fix(tau=3.0)
    fit = pj.fit_map(model)
    again = pickle.loads(pickle.dumps(fit))
    assert again.summary().equals(fit.summary())
    assert again.model.log_density(fit.params) == model.log_density(fit.params)
