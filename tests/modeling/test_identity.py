"""A result belongs to the model as it was fitted, whatever has happened to its globals since."""

import pickle

import jax
import numpy as np
import pytest

import probjax as pj
from probjax.program import core

X = np.linspace(1, 2, 20)
Y = 2 * X + np.sin(7 * X) / 5
SETTINGS = {}


@pytest.fixture(autouse=True)
def settings():
    SETTINGS.update(power=1, weights=np.ones(20))


@pj.model
def curve(m, x, y=None, shift=0.0):
    mean = m.param("b", pj.Normal(0, 5)) * SETTINGS["weights"][0] * x ** SETTINGS["power"] + shift
    m.observe("y", pj.Normal(m.derive("mu", mean), 0.5), y)


def step(total, x):
    return total + SETTINGS["power"] * x, total + SETTINGS["power"] * x


@jax.jit
def helper(x):
    return SETTINGS["power"] * x.cumsum()


@pytest.mark.slow
@pytest.mark.parametrize("running_sum", [lambda x: jax.lax.scan(step, 0.0, x)[1], helper])
def test_a_new_fit_sees_a_global_inside_a_loop_or_a_jitted_helper(running_sum):
    @pj.model
    def walk(m, x, y):
        m.observe("y", pj.Normal(m.derive("mu", running_sum(m.param("b") * x)), 0.1), y)

    model = walk(X, np.cumsum(2 * X))
    before = pj.fit_mle(model)
    SETTINGS["power"] = 2
    assert pj.fit_mle(model).params["b"] == pytest.approx(1)
    assert before.predict(x=X + 1, draws=1)["mu"][0] == pytest.approx(np.cumsum(2 * X + 2))


@pytest.mark.slow
def test_a_fit_goes_on_using_what_was_fitted(tmp_path):
    fit = pj.fit_mle(curve(X, Y))

    def answers():
        kinds = ("rows", "parametric")
        replicas = [pj.bootstrap(fit, 20, kind=kind)["b"] for kind in kinds]
        return [*replicas, fit.profile("b")["deviance"], fit.predict({"x": [3.0]})["y"]]

    before = answers()
    SETTINGS["power"] = 3
    SETTINGS["weights"] *= 2
    for now, then in zip(answers(), before, strict=True):
        np.testing.assert_array_equal(now, then)
    with pytest.raises(pj.ModelError, match="changed since the fit"):
        fit.predict(shift=1.0)

    fit.save(tmp_path / "fit")
    with pytest.raises(pj.ModelError, match="not the model"):
        pj.load(tmp_path / "fit", curve(X, Y))
    with pytest.raises(pj.ModelError, match="changed since the fit"):
        pickle.loads(pickle.dumps(fit)).predict()
    SETTINGS.update(power=1, weights=np.ones(20))
    loaded = pj.load(tmp_path / "fit", curve(X, Y))
    assert loaded.predict({"x": [3.0]})["mu"] == pytest.approx(3 * fit.params["b"])


@pytest.mark.slow
def test_posteriors_made_in_a_loop_are_compared_as_they_were_sampled():
    posteriors = {}
    expected = {}
    for power in (1, 2):
        SETTINGS["power"] = power
        posteriors[power] = pj.sample(curve(X, Y))
        expected[power] = pj.loo(posteriors[power]).elpd
    assert pj.compare(posteriors)["elpd"].to_dict() == expected


def test_a_users_distribution_that_reads_a_changed_global_is_refused():
    class Scaled(pj.Normal):
        def log_prob(self, value):
            return super().log_prob(value) * SETTINGS["power"]

    @pj.model
    def own(m, y):
        m.observe("y", Scaled(m.param("mu"), 1), y)

    fit = pj.fit_mle(own(Y))
    SETTINGS["power"] = 2
    with pytest.raises(pj.ModelError, match="changed since the fit"):
        pj.scores.log_density(fit, {"y": [1.0, 2.0]})


@pytest.mark.slow
def test_a_checkpoint_knows_the_arrays_inside_a_jitted_helper(tmp_path):
    def run(scale):
        design = np.c_[X * scale]
        mean = jax.jit(lambda b: design @ b)

        @pj.model
        def line(m, y):
            m.observe("y", pj.Normal(mean(m.param("b", pj.Normal(0, 5), shape=1)), 0.5), y)

        return pj.sample(line(Y), checkpoint=tmp_path / "run")["b"]

    np.testing.assert_array_equal(run(1.0), run(1.0))
    with pytest.raises(ValueError, match="another run"):
        run(10.0)


@pytest.mark.slow
def test_a_fit_and_its_predictions_analyse_the_function_once(monkeypatch):
    calls = []
    flows = []
    flow = core.Flow
    monkeypatch.setattr(core, "Flow", lambda jaxpr: flows.append(jaxpr) or flow(jaxpr))

    @pj.model
    def counted(m, x, y):
        calls.append(m)
        m.observe("y", pj.Normal(m.param("b") * x, m.param("s", pj.positive)), y)

    fit = pj.fit_mle(counted(X, Y))
    assert len(flows) == 1
    fit.predict({"x": [1.0]})
    assert len(calls) == 2  # Once for the parameters' shapes, and once in full.


def log_density(mu, y):
    return pj.Normal(mu, 1).log_prob(y)


def test_a_plain_log_density_can_be_pickled():
    model = pickle.loads(pickle.dumps(pj.from_log_density(log_density, {"mu": 0}, data={"y": [1]})))
    assert model.log_density({"mu": 1.0}) == pytest.approx(-np.log(2 * np.pi) / 2)


def test_an_array_that_a_jitted_helper_closes_over_may_be_edited_later():
    factor = np.ones(20)
    helper = jax.jit(lambda mean: factor * mean)

    @pj.model
    def scaled(m, x, y):
        m.observe("y", pj.Normal(helper(m.param("b") * x), 0.5), y)

    fit = pj.fit_mle(scaled(X, Y))
    factor[:] = 3
    lower, upper = pj.bootstrap(fit, 40).interval("b")
    assert lower < X @ Y / (X @ X) < upper
