"""Results survive pickle, deepcopy and the journey to another process."""

import copy
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probjax as pj

SAVED = sorted(Path(__file__).with_name("saved").glob("*.probjax"))
TABLE = pd.DataFrame({"x": [0.0, 1, 2, 3, 5, 4], "g": list("ababab"), "y": [1, 2, 4, 1.5, 3, 5]})
NEW = {"x": [2.0], "g": ["b"]}
COPIES = {
    "pickle": lambda value: pickle.loads(pickle.dumps(value)),
    "deepcopy": copy.deepcopy,
    "copy": copy.copy,
}
every_copy = pytest.mark.parametrize("copied", COPIES.values(), ids=COPIES)

# It has no model of its own, as when a pickle from a notebook is opened elsewhere.
ANOTHER_PROCESS = f"""
import pickle, sys
results, others = pickle.load(sys.stdin.buffer)
predictions = [result.predict({NEW}, draws=5)["y"] for result in results]
pickle.dump((predictions, [repr(other) for other in others]), sys.stdout.buffer)
"""


@pj.model
def line(m, X, g, y, link=None):
    level = m.param("level", pj.Normal(0, 10), over=g)
    mean = level[g.codes] + X @ m.param("slope", pj.Normal(0, 10), over=X.columns)
    m.observe("y", pj.Normal(mean if link is None else link(mean), 1), y)


def local_model(lock=None):
    """The same model, as a function that has no name to be imported by."""
    link = jax.jit(lambda mean: mean)

    @pj.model
    def local(m, X, g, y):
        with lock or memoryview(b""):
            line(m, X, g, y, link)

    return local(TABLE[["x"]], TABLE.g, TABLE.y)


@pytest.fixture(scope="module")
def fit():
    return pj.fit_mle(local_model())


@pytest.fixture(scope="module")
def post():
    return pj.sample(local_model(), chains=2, draws=500)


@pytest.fixture(scope="module")
def others(fit, post):
    """Each kind of result, with the networks, which their own tests cover, left out."""
    loaded = [pj.load(path) for path in SAVED if pj.runtime.storage.kind_of(path) != "network"]
    normal = pj.Normal(np.array([0.0, 1.0]), 2)
    return [
        *loaded,
        *(pj.bootstrap(fit, 5, kind="parametric"), fit.wald_test("slope"), fit.model.graph()),
        *(fit.model, fit.model.fix(slope=[1.0]), pj.groups(TABLE.g), pj.NUTS(max_depth=3)),
        *(pj.Mixture([0.5, 0.5], normal), pj.Truncated(normal, 0), pj.interval(0, 2)),
        pj.ZeroInflated(pj.Censored(pj.Poisson(2.0), high=3), 0.1),
        pj.optimize(lambda x: (x - 1) ** 2, 0.0),
        *(pj.DataError("a"), pj.ModelError("b"), pj.InferenceWarning("c")),
        pj.Problem("boundary", ("tau",), "At zero."),
    ]


def predicted(result):
    return result.predict(NEW, draws=5)["y"]


@pytest.mark.slow
@every_copy
def test_a_copy_is_the_same_result(copied, others):
    for result in others:
        again = copied(result)
        assert type(again) is type(result)
        assert repr(again) == repr(result)
        if isinstance(result, pj.Distribution):
            assert_array_equal(again.log_prob(1), result.log_prob(1))
        if hasattr(result, "columns"):
            assert_array_equal(again.predict({"x": [1]}), result.predict({"x": [1]}))


@pytest.mark.slow
@every_copy
def test_a_copy_of_a_posterior_or_a_fit_predicts(copied, post, fit):
    for result in (post, fit):
        again = copied(result)
        assert again.summary().equals(result.summary())
        assert_array_equal(predicted(again), predicted(result))


@pytest.mark.slow
def test_results_work_in_another_process(post, fit, others):
    sent = pickle.dumps(([post, fit], others))
    command = [sys.executable, "-c", ANOTHER_PROCESS]
    reply = subprocess.run(command, input=sent, stdout=subprocess.PIPE, check=True).stdout
    predictions, printed = pickle.loads(reply)
    assert_allclose(predictions, [predicted(post), predicted(fit)], rtol=1e-12)
    assert printed == list(map(repr, others))


def test_a_function_that_can_be_imported_goes_by_name_and_a_lambda_in_the_data_is_copied():
    model = line(TABLE[["x"]], TABLE.g, TABLE.y, link=lambda mean: 2 * mean)
    again = pickle.loads(pickle.dumps(model))
    assert again.function is model.function
    assert list(again.data) == list(model.data)
    assert again.data["link"](3) == 6


def check_that_only_the_function_is_lost(again, fit, path):
    assert again.summary().equals(fit.summary())
    with pytest.raises(pj.ModelError, match=r"'local' could not be.*pj.load\(path, model\)"):
        predicted(again)
    again.save(path)
    assert_array_equal(predicted(pj.load(path, fit.model)), predicted(fit))


def test_a_function_that_cannot_be_pickled_is_left_out_with_a_warning(tmp_path):
    fit = pj.fit_mle(local_model(threading.Lock()))
    assert_array_equal(predicted(copy.deepcopy(fit)), predicted(fit))
    with pytest.warns(pj.InferenceWarning, match="could not be pickled.*lock"):
        pickled = pickle.dumps(fit)
    check_that_only_the_function_is_lost(pickle.loads(pickled), fit, tmp_path / "fit")


def test_the_numbers_open_on_another_python(fit, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys.implementation, "cache_tag", "cpython-39")
        pickled = pickle.dumps(fit)
    with pytest.warns(pj.InferenceWarning, match="could not be unpickled.*cpython-39"):
        again = pickle.loads(pickled)
    check_that_only_the_function_is_lost(again, fit, tmp_path / "fit")
