"""A job, and all that follows from its result, runs where it says. JAX's default plays a GPU."""

import contextlib
import pickle
import warnings
from dataclasses import replace
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax._src.interpreters import pxla
from matplotlib import pyplot

import probjax as pj
from probjax.modeling.identity import structure_of
from probjax.program.flow import equations
from probjax.runtime import devices, placement
from probjax.runtime.compiling import call
from probjax.runtime.devices import Place, current_place, find_place, running_on
from probjax.runtime.problems import warn
from probjax.runtime.settings import thread_settings
from probjax.runtime.threads import Pool

pytestmark = pytest.mark.filterwarnings("ignore::probjax.InferenceWarning")

GPU, CPU, OTHER = jax.devices("cpu")
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(2, 20))
TABLE = pd.DataFrame({"x": X, "y": Y, "g": np.repeat(list("abcd"), 5)})
SHORT = {"draws": 50, "warmup": 30, "chains": 2}


@pj.model
def line(m, x, y):
    m.observe("y", pj.Normal(m.param("b", pj.Normal(0, 1)) * x, 1), y)


@pj.model
def levels(m, g, y):
    a = m.param("a", pj.Normal(0, m.param("s", pj.HalfNormal(1))), over=g)
    m.observe("y", pj.Normal(a[g.codes], 1), y)


@pj.model
def product(m, X):
    m.add("fit", -jnp.sum((X @ m.param("beta", shape=2)) ** 2))


LINE = line(X, Y)


@pytest.fixture
def pretend_gpu(monkeypatch):
    """The first CPU device, which is JAX's default, plays a GPU."""
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "local_devices", lambda backend=None: [CPU] if backend else [GPU])
    monkeypatch.setattr(Place, "is_cpu", property(lambda place: place.devices[0] != GPU))


@pytest.fixture
def only_on(pretend_gpu, monkeypatch):
    """A context that fails if anything runs on another device, or if an array is put on one."""
    used = set()
    execute, put, default = (
        pxla.ExecuteReplicated.__call__,
        pxla.batched_device_put,
        jax.default_device,
    )

    def executing(program, *args):
        used.update((device, program.name) for device in program._local_devices)
        return execute(program, *args)

    def putting(aval, sharding, arrays, targets, *args, **options):
        used.update((device, str(aval)) for device in targets)
        return put(aval, sharding, arrays, targets, *args, **options)

    @contextlib.contextmanager
    def entering(device):
        used.add((device, "default"))
        with default(device), jax.transfer_guard_host_to_device("allow"):
            yield

    @contextlib.contextmanager
    def only_on(device):
        used.clear()
        before = {id(array): array for array in jax.live_arrays()}
        # Code that has run before goes past the spies, but not past JAX's guard on transfers.
        jax.config.update("jax_transfer_guard_host_to_device", "disallow_explicit")
        try:
            yield
        finally:
            jax.config.update("jax_transfer_guard_host_to_device", None)
        assert not {use for use in used if use[0] != device}
        assert all(x.devices() == {device} for x in jax.live_arrays() if id(x) not in before)

    monkeypatch.setattr(pxla.ExecuteReplicated, "__call__", executing)
    monkeypatch.setattr(pxla, "batched_device_put", putting)
    monkeypatch.setattr(jax, "default_device", entering)
    yield only_on
    pyplot.close("all")


def copies_of(result, folder, *model):
    result.save(folder / "result")
    return pj.load(folder / "result", *model), pickle.loads(pickle.dumps(result))


@pytest.mark.slow
def test_small_jobs_never_touch_a_gpu(only_on):
    without_arrays = pj.model(lambda m: m.param("x", pj.Normal(0, 1)))()
    with only_on(CPU):
        assert pj.sample(without_arrays, **SHORT).device == "cpu:1"
        assert pj.approximate(LINE, method="laplace", draws=100).device == "cpu:1"
        assert pj.fit_mle(pj.formula("y ~ (1 | g)", TABLE)).device == "cpu:1"
        assert pj.bootstrap(jnp.mean, 2, data=Y).device == "cpu:1"
        LINE.log_density({"b": 0.0})
        LINE.simulate(2)
        LINE.graph()
        pj.cross_validate(lambda t: pj.fit_map(line.from_table(t)), TABLE, score="mse", folds=2)
        pj.optimize(lambda x: x**2, 1.0)
        pj.nn.Dense(1, 1)(X)


@pytest.mark.slow
def test_what_follows_from_draws_runs_on_their_device(only_on, tmp_path):
    with only_on(OTHER):
        post = pj.sample(LINE, device=OTHER, **SHORT)
        for own in (post, *copies_of(post, tmp_path, LINE)):
            own.predict(x=[1.0])
        pj.stacking({"one": post, "other": own})
        pj.evidence(post)
        pj.expected(post)
        pj.contrast(post, "x")
        pj.predictive_check(post, np.mean)
        pj.scores.log_density(post, TABLE)
        pj.plot.curve(post, "x")
        post.to_arviz(log_likelihood=True, log_prior=True)


@pytest.mark.slow
def test_what_follows_from_a_fit_runs_on_its_first_device(only_on, tmp_path):
    fit = pj.fit_mle(LINE, device=[OTHER, CPU])
    with only_on(OTHER):
        for own in (fit, *copies_of(fit, tmp_path, LINE)):
            own.predict(draws=2)
        fit.interval("b", method="profile")
        fit.draws(2)
        pj.plot.profile(fit, "b")
        pj.plot.residuals(fit)
        assert pj.bootstrap(fit, 30).device == "cpu:2"
    with only_on(CPU):
        assert pj.bootstrap(fit, 2, kind="parametric", device="cpu").device == "cpu:1"
        elsewhere = replace(fit, settings=fit.settings | {"device": "gpu:0, gpu:1"})
        for own in copies_of(elsewhere, tmp_path, LINE):
            own.predict(draws=2)


@pytest.mark.slow
def test_a_network_predicts_where_it_was_trained(only_on, tmp_path):
    with only_on(OTHER):
        trained = pj.nn.train(pj.nn.Dense(1, 2), X, Y > 0, epochs=1, device=OTHER)
        for own in (trained, *copies_of(trained, tmp_path)):
            own.network(X)
            pj.scores.cross_entropy(own, X, Y > 0)


@pytest.mark.parametrize(("is_large", "device"), [(False, "cpu:1"), (True, "cpu:0")])
def test_only_a_large_job_goes_to_a_gpu_and_asks_for_every_digit(
    pretend_gpu, monkeypatch, is_large, device
):
    if is_large:
        monkeypatch.setattr(placement, "_WORTH_A_GPU", 1)
    with jax.enable_x64(False):
        fit = pj.fit_mle(product(np.eye(2)))
    steps = equations(structure_of(fit).target.program.code.jaxpr)
    [precision] = [step.params["precision"] for step in steps if "precision" in step.params]
    assert fit.device == device
    assert precision == ((jax.lax.Precision.HIGHEST,) * 2 if is_large else None)


def test_a_job_that_moves_warns_once_and_a_users_choice_stands(pretend_gpu):
    @placement.placed
    def job(work):
        warn("Before it is placed.")
        return placement.settle_place(lambda: work).local

    with warnings.catch_warnings(record=True, action="always") as caught:
        assert job(1e8) == GPU
    assert len(caught) == 1
    with jax.default_device(OTHER):
        assert job(1e8) == job(1) == OTHER
    jax.eval_shape(lambda: caught.append(job(1)))  # The user's jit runs on the default device.
    assert caught[-1] == GPU


def test_code_is_compiled_for_its_place_and_settings(pretend_gpu, monkeypatch):
    def square(x):
        return x @ x

    options, compile_it = [], jax.stages.Lowered.compile

    def compiling(lowered, compiler_options):
        options.append(compiler_options)
        return compile_it(lowered, compiler_options)

    monkeypatch.setattr(jax.stages.Lowered, "compile", compiling)
    for device, digits in [(CPU, None), (CPU, None), (GPU, None), (CPU, "highest")]:
        with running_on(Place((device,))), jax.default_matmul_precision(digits):
            call(square, np.eye(2))
    assert [any("_cpu_" in name for name in own) for own in options] == [True, False, True]


def test_workers_inherit_the_place_and_the_settings_and_then_forget_them():
    def state():
        return current_place(), thread_settings(), np.geterr()

    with Pool(1) as pool:
        with (
            running_on(Place((OTHER, CPU))),
            jax.enable_x64(False),
            jax.numpy_rank_promotion("raise"),
            jax.default_prng_impl("rbg"),
            jax.debug_nans(True),
            jax.transfer_guard("log"),
            np.errstate(all="raise"),
        ):
            assert pool.submit(state).result() == state()
        assert pool.submit(state).result() == state()


@pytest.mark.slow
def test_a_result_keeps_the_double_precision_of_its_block(tmp_path):
    model = levels.from_table(TABLE, y=Y + np.repeat([-3, -1, 1, 3], 5))
    jax.config.update("jax_enable_x64", False)
    try:
        with jax.enable_x64(True):
            fit = pj.fit_map(model, integrate="a")
            inside = fit.draws(2)["a"]
            trained = pj.nn.train(pj.nn.Dense(1, 2), X, Y > 0, epochs=1, dtype="float64")
        np.testing.assert_array_equal(fit.draws(2)["a"], inside)
        assert fit.predict(draws=2)["y"].dtype == np.float64
        assert pickle.loads(pickle.dumps(trained)).network(X).dtype == np.float64
        for own in copies_of(fit, tmp_path, model):
            assert np.isfinite(own.predict(draws=2)["y"]).all()
    finally:
        jax.config.update("jax_enable_x64", True)


def test_a_place_is_found_from_its_text_in_any_process(monkeypatch):
    class Device(SimpleNamespace):
        __hash__ = object.__hash__

    gpus = [Device(platform="gpu", id=n, process_index=n // 2) for n in range(4)]
    monkeypatch.setattr(jax, "Device", Device)
    monkeypatch.setattr(jax, "process_index", lambda: 1)
    monkeypatch.setattr(jax, "devices", lambda backend=None: gpus)
    monkeypatch.setattr(jax, "local_devices", lambda backend=None: gpus[2:])
    for place in (Place((gpus[3],)), Place(tuple(gpus[::-1]))):
        assert find_place(str(place)) == place
    assert find_place("gpu:1").local == gpus[3]  # No id of this process's, and so an index.
    assert devices.place_after("gpu:0, gpu:1, gpu:2, gpu:3") == Place((gpus[2],))
    with pytest.raises(ValueError, match="this process's own"):
        find_place(gpus[0])


def test_a_model_that_has_predicted_can_be_fitted_in_another_precision():
    line = pj.model(lambda m, x, y: m.observe("y", pj.Normal(m.param("b") * x, 1), y))
    model = line([1.0, 2.0], [1.0, 3.0])
    fit = pj.fit_mle(model)
    fit.predict(draws=1)
    with jax.enable_x64(False):
        assert pj.fit_mle(model).params["b"] == pytest.approx(7 / 5, rel=1e-4)
