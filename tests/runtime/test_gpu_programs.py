"""A tiny job of each kind on a GPU's paths: what its programs hold, and what it sends to them.

The jobs run on the CPU under `jax.transfer_guard`, and their programs are lowered for CUDA. A CPU
guards only what is sent to it: to read a result is no transfer there.
"""

import collections
from functools import partial

import jax
import numpy as np
import pytest

import probjax as pj
from benchmarks.h100 import models
from benchmarks.h100.recording import as_on_a_gpu, record
from benchmarks.h100.structured import gradient_in_sampler
from models import discrete
from probjax.program.flow import equations
from probjax.runtime import compiling

pytestmark = pytest.mark.filterwarnings("ignore::probjax.InferenceWarning")

ROWS = 240
MOST_TURNS = 16  # Of a loop over anything but rows.
BRIEFLY = {"draws": 20, "warmup": 20, "chains": 2, "progress": False}
QUICKLY = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}


@pytest.fixture(autouse=True)
def unoptimised(monkeypatch):
    for name in ("gpu_options", "_cpu_options"):
        own = getattr(compiling, name)
        monkeypatch.setattr(compiling, name, lambda *args, own=own: own(*args) | QUICKLY)


@pytest.fixture
def sent(monkeypatch):
    """How many times each host array that has an entry for every row has gone to a program."""
    counts, kept, send = collections.Counter(), [], compiling._sent

    def watch(leaves, whole):
        arrays = [x for x in leaves if isinstance(x, np.ndarray) and x.shape[:1] == (ROWS,)]
        kept.extend(arrays)  # So that no other takes the same id.
        counts.update(set(map(id, arrays)))
        return send(leaves, whole)

    monkeypatch.setattr(compiling, "_sent", watch)
    return counts


def require_fit_for_a_gpu(program, most_turns=MOST_TURNS):
    over_draws = program.jaxpr.eqns if program.name == "report" else []
    for equation in equations(program.jaxpr.jaxpr):
        name, params = equation.primitive.name, equation.params
        assert "callback" not in name, program.name
        if name == "scan" and equation not in over_draws:
            assert params["length"] <= most_turns, program.name
        if name == "scatter-add" and equation.outvars[0].aval.dtype.kind == "f":
            assert params["unique_indices"], program.name
    with jax.enable_x64(program.x64):
        jax.export.export(jax.jit(program.run), platforms=["cuda"])(*program.shapes)


def run_guarded(job, sent, hot):
    """The job's result. Its programs, among which are the `hot` ones, are checked."""
    results = []
    with jax.transfer_guard("disallow"):
        programs = record(lambda: results.append(job()))
    assert set(hot) <= {program.name for program in programs}
    assert max(sent.values(), default=0) <= 1
    for program in programs:
        require_fit_for_a_gpu(program)
    return results[0]


def test_the_guard_stops_an_implicit_transfer():
    x = np.ones(3)
    for_a_cpu = compiling.compiled(jax.numpy.sin, x)
    with as_on_a_gpu():
        for_a_gpu = compiling.compiled(jax.numpy.sin, x)
    with jax.transfer_guard("disallow"):
        np.testing.assert_allclose(jax.device_get(for_a_gpu(x)), np.sin(x))
        with pytest.raises(jax.errors.JaxRuntimeError, match="Disallowed host-to-device"):
            for_a_cpu(x)


def test_the_checks_catch_a_callback_a_long_loop_and_an_unordered_sum(monkeypatch):
    x = np.ones(ROWS)
    monkeypatch.setattr(compiling, "gpu_options", dict)
    for function in [
        lambda x: jax.pure_callback(np.sin, x, x),
        lambda x: jax.lax.map(jax.numpy.sin, x),
        lambda x: x.at[x.astype(int)].add(x),
    ]:
        [program] = record(partial(compiling.compiled, function, x), until="<lambda>")
        with pytest.raises(AssertionError):
            require_fit_for_a_gpu(program)


@pytest.mark.slow
def test_nuts_on_a_standardised_hierarchy_and_its_predictions(sent):
    post = run_guarded(partial(pj.sample, models.hierarchy(ROWS), **BRIEFLY), sent, ["fill_pages"])
    for program in record(post.predict, until="_run_batch"):
        require_fit_for_a_gpu(program, most_turns=50)  # A small Poisson count is drawn in so many.


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "method"),
    [
        (partial(models.mixture, ROWS), "hmc"),
        (partial(models.change_point, ROWS), "metropolis"),
        (lambda: discrete.spike_and_slab(**discrete.spike_and_slab_data(ROWS, 12)), "nuts"),
    ],
    ids=["hmc and a mixture", "metropolis and a change point", "gibbs"],
)
def test_the_other_kernels_and_discrete_unknowns(model, method):
    job = partial(pj.sample, model(), method=method, **BRIEFLY)
    for program in record(job, until="fill_pages"):
        require_fit_for_a_gpu(program)


@pytest.mark.slow
def test_the_sampler_sorts_the_groups_once_and_outside_its_loop():
    job = partial(pj.sample, models.hierarchy(1000), auto_center=False, **BRIEFLY)
    jaxpr = record(job, until="fill_pages")[-1].jaxpr.jaxpr
    [sort] = [each for each in equations(jaxpr) if each.primitive.name == "sort"]
    assert sort in jaxpr.eqns


@pytest.mark.slow
@pytest.mark.parametrize(("name", "rows"), [("crossed", 100), ("seasonal", 44), ("gp", 20)])
def test_the_gradient_of_a_standardised_model(name, rows):
    [program] = gradient_in_sampler(partial(getattr(models, name), rows))
    require_fit_for_a_gpu(program)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "effects", "hot"),
    [
        (partial(models.hierarchy, ROWS), [], "_do_usual_jobs"),
        (partial(models.walk, 5), ["f"], "factorise"),
    ],
    ids=["joint", "laplace"],
)
def test_a_fit_is_the_same_as_on_a_cpu(sent, model, effects, hot):
    job = partial(pj.fit_map, model(), integrate=effects)
    found, expected = run_guarded(job, sent, [hot]), job()
    np.testing.assert_allclose(found.summary(), expected.summary(), rtol=1e-6, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "settings", "hot"),
    [
        ("laplace", {}, "_at_each"),
        ("advi", {"batch_size": 60}, "_run_block"),
    ],
)
def test_an_approximation(sent, method, settings, hot):
    """Each begins with L-BFGS on `_map`, which is Pathfinder's only program."""
    job = partial(pj.approximate, models.hierarchy(ROWS), method=method, draws=100, **settings)
    run_guarded(job, sent, ["_map", hot])


@pytest.mark.slow
def test_training_gives_the_same_weights_as_on_a_cpu(sent):
    rng = np.random.default_rng(0)
    images, classes = rng.normal(size=(ROWS, 4, 4, 1)), rng.integers(3, size=ROWS)
    network = pj.nn.cnn((4, 4, 1), [2], [], 3, dtype="float64")
    job = partial(pj.nn.train, network, images, classes, epochs=3, progress=False)
    found, expected = run_guarded(job, sent, ["_run_block"]), job()
    for ours, theirs in zip(*(jax.tree.leaves(x.network) for x in (found, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(
    "process",
    [
        pj.RandomWalk(0.5, initial=pj.Normal(1, 2)),
        pj.AR(-0.99, scale=0.5, loc=3.0),
        pj.RandomWalk(0.01, order=3, initial=pj.Normal(0, 1)),  # Ill-conditioned, so done in turn.
    ],
)
def test_a_long_series_is_simulated_as_on_a_cpu(process):
    @pj.model
    def series(m, t, y=None):
        m.observe("y", pj.Normal(m.process("f", process, at=t), 1), y)

    job, found = partial(series(np.arange(3000)).simulate, 3), []
    for program in record(lambda: found.append(job())):
        require_fit_for_a_gpu(program, MOST_TURNS if process._order == 1 else 3000)
    np.testing.assert_allclose(found[0]["f"], job()["f"], rtol=1e-9, atol=1e-12)


def test_a_checkpoint_does_not_resume_on_another_kind_of_device(tmp_path):
    model = pj.model(lambda m: m.param("x", pj.Normal(0, 1)))()
    job = partial(pj.sample, model, vectorize=False, checkpoint=tmp_path / "run")
    job(method="metropolis", **BRIEFLY)
    with as_on_a_gpu(), pytest.raises(ValueError, match="the kind of device"):
        job(method="metropolis", **BRIEFLY)
