import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import polars as pl
import pytest
from scipy import special, stats

import probjax as pj
from probjax import nn
from probjax.nn import task

RNG = np.random.default_rng(0)
X = RNG.normal(size=(150, 3))
ETA = 0.5 + X @ [1.0, -0.7, 0.2]
CLASSES = np.digitize(ETA + RNG.normal(0, 0.5, 150), [0, 1])
RESPONSES = {
    "normal": ETA + RNG.normal(0, 0.6, 150),
    "bernoulli": RNG.random(150) < special.expit(ETA),
    "poisson": RNG.poisson(np.exp(ETA)),
}
NAMES = np.array(["low", "mid", "top"])
NET = nn.mlp(3, [16], 3)
LINEAR = nn.mlp(3, [], 1, dtype=float)
EXACT = {"optimizer": optax.sgd(0.1, momentum=0.8), "batch_size": 150, "epochs": 300}


def train(X=X, y=CLASSES, network=NET, **settings):
    return nn.train(network, X, y, **{"optimizer": optax.adam(0.03), "epochs": 6} | settings)


def poisson(outputs):
    return pj.Poisson(log_rate=outputs[:, 0])


def weights(trained):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(trained.network)])


@pytest.fixture(scope="module")
def plain():
    return train()


@pytest.mark.slow
@pytest.mark.parametrize("family", ["normal", "bernoulli"])
def test_no_hidden_layer_is_a_regression(family):
    @pj.model
    def regression(m, X, y):
        eta = X @ m.param("beta", shape=3) + m.param("alpha")
        if family == "normal":
            m.observe("y", pj.Normal(eta, m.param("sigma", pj.positive)), y)
        else:
            m.observe("y", pj.Bernoulli(logits=eta), y)

    y = RESPONSES[family]
    fit, trained = pj.fit_mle(regression(X=X, y=y)), train(X, y, LINEAR, likelihood=family, **EXACT)
    np.testing.assert_allclose(weights(trained), [*fit.params["beta"], fit.params["alpha"]], 1e-5)
    assert np.sum(trained.predict(X).log_prob(1.0 * y)) == pytest.approx(fit.log_likelihood)


@pytest.mark.slow
def test_a_likelihood_of_ones_own_solves_its_score_equations(tmp_path):
    y = RESPONSES["poisson"]
    trained = train(X, y, LINEAR, likelihood=poisson, **EXACT)
    rate = np.exp(trained.network(X)[:, 0])
    np.testing.assert_allclose((y - rate) @ np.c_[X, np.ones(150)], 0, atol=1e-8)
    assert trained.history.loss[300] == pytest.approx(-stats.poisson.logpmf(y, rate).mean())
    trained.save(tmp_path / "net")
    with pytest.raises(pj.ModelError, match="files hold no code"):
        pj.load(tmp_path / "net")
    loaded = pj.load(tmp_path / "net", poisson)
    np.testing.assert_allclose(loaded.predict(X).log_rate, np.log(rate))


@pytest.mark.slow
def test_weight_decay_is_ridge_with_a_free_bias():
    y, design = RESPONSES["normal"], np.c_[X, np.ones(150)]
    trained = train(X, y, LINEAR, likelihood="normal", weight_decay=0.2, **EXACT)
    ridge = np.linalg.solve(design.T @ design + np.diag([60, 60, 60, 0]), design.T @ y)
    np.testing.assert_allclose(weights(trained), ridge, rtol=1e-8)
    assert trained.history.loss[300] == pytest.approx(-stats.norm.logpdf(y, design @ ridge).mean())


@pytest.mark.slow
def test_it_learns_in_single_precision_and_repeats_without_compiling(plain, compilations):
    assert (weights(train()) == weights(plain)).all() and weights(plain).dtype == np.float32
    assert (weights(train(seed=1)) != weights(plain)).any()
    assert not compilations
    assert (plain.classify(X) == CLASSES).mean() > 0.7


@pytest.mark.slow
def test_data_as_users_hold_them(plain, tmp_path):
    frame = pd.DataFrame(X, columns=["a", "b", "c"], index=RNG.permutation(150))
    np.save(tmp_path / "X.npy", X)
    for features, labels in [
        (X.tolist(), CLASSES.astype(float)),
        (np.load(tmp_path / "X.npy", mmap_mode="r"), CLASSES[:, None]),
        (pl.DataFrame(X, ["a", "b", "c"]), pl.Series(NAMES[CLASSES])),
        (frame, pd.DataFrame({"y": CLASSES}, dtype="Int8")),
        (frame, pd.Series(NAMES[CLASSES], dtype="category")),
    ]:
        trained = train(features, labels)
        np.testing.assert_array_equal(weights(trained), weights(plain))
    assert (
        trained.classify(frame[["c", "a", "b"]].assign(d="x")) == NAMES[plain.classify(X)]
    ).all()
    with pytest.raises(pj.DataError, match="no column 'c'"):
        trained.predict(frame[["a", "b"]])


@pytest.mark.slow
def test_labels_are_matched_by_name():
    frame, responses = pd.DataFrame(X, columns=[*"abc"]), pd.DataFrame(X + 1, columns=[*"uvw"])
    settings = {"likelihood": "normal", "epochs": 1}
    trained = train(frame, responses, validation=(frame, responses), **settings)
    turned = frame.iloc[:, ::-1], responses.iloc[:, ::-1]
    other = train(frame.to_dict("list"), responses, validation=turned, **settings)
    pd.testing.assert_frame_equal(other.history, trained.history)
    row = turned[0].iloc[3]
    for given in (row, row.to_dict(), [row], next(turned[0][3:].itertuples()), X[3]):
        np.testing.assert_array_equal(trained.predict(given).mean, trained.predict(X[3:4]).mean)
    with pytest.raises(pj.DataError, match="no column 'a'"):
        trained.predict(row.drop("a"))


@pytest.mark.slow
def test_early_stopping_returns_the_best_epoch():
    held = np.flatnonzero(CLASSES > 0)[:40]  # Its labels must keep the training data's codes.
    validation = X[held] + 0.5, NAMES[CLASSES[held]]
    trained = train(y=NAMES[CLASSES], validation=validation, epochs=200, patience=4)
    curve = trained.history.validation_loss
    assert trained.epoch == curve.idxmin() == len(curve) - 4
    logs = special.log_softmax(trained.network(validation[0]), axis=1)
    assert -logs[np.arange(40), CLASSES[held]].mean() == pytest.approx(curve.min(), rel=1e-5)
    accuracy = (trained.classify(validation[0]) == validation[1]).mean()
    assert trained.history.validation_accuracy[trained.epoch] == accuracy


def test_a_share_is_held_out():
    parts = task.Task(NET, X, CLASSES, "categorical", 0.2, 0, task.Part())
    assert len(parts.validation[0]) == 30
    assert sorted([*parts.training[0][:, 0], *parts.validation[0][:, 0]]) == sorted(X[:, 0])


@pytest.mark.slow
def test_an_interrupted_run_resumes_to_the_same_weights(plain, tmp_path, monkeypatch):
    path, calls = tmp_path / "run", []

    def interrupt_the_third(weights):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return {}

    monkeypatch.setattr(task.Task, "validator", lambda self: interrupt_the_third)
    with pytest.warns(pj.InferenceWarning, match="interrupted after 2 of 4"):
        assert train(checkpoint=path, epochs=4).epoch == 2
    resumed = train(checkpoint=path)
    assert len(calls) == 3 + 4 and (weights(resumed) == weights(plain)).all()
    pd.testing.assert_frame_equal(resumed.history, plain.history)
    for change, message in [
        ({"y": CLASSES[::-1]}, "differs in data"),
        ({"optimizer": optax.adam(0.02)}, "differs in the optimizer"),
        ({"seed": 1}, "differs in settings"),
        ({"network": nn.mlp(3, [16], 3, seed=1)}, "differs in starting weights"),
        ({"epochs": 5}, "past epoch 5"),
    ]:
        with pytest.raises(ValueError, match=message):
            train(checkpoint=path, **change)


def test_a_loss_that_explodes_stops_with_the_last_good_weights():
    y, settings = RESPONSES["normal"], EXACT | {"optimizer": optax.sgd(1e30)}
    with pytest.warns(pj.InferenceWarning, match=r"not finite at step 7 \(epoch 7\)"):
        trained = train(X, y, LINEAR, likelihood="normal", **settings)  # Squares pass 1e308.
    before = train(X, y, LINEAR, likelihood="normal", **settings | {"epochs": 5})
    assert (weights(trained) == weights(before)).all()
    assert [problem.kind for problem in trained.problems] == ["not_finite"]


@pytest.mark.slow
def test_an_equinox_module_trains_and_reloads_through_a_template(tmp_path):
    module = eqx.nn.MLP(3, 3, 8, 1, key=jax.random.key(0))
    trained = train(network=module, weight_decay=1e-3, epochs=15, dtype="float64")
    assert (trained.classify(X) == CLASSES).mean() > 0.7
    np.testing.assert_allclose(trained.network(X[:3])[1], trained.network.module(X[1]))
    trained.save(tmp_path / "net")
    assert (pj.load(tmp_path / "net", module).network(X) == trained.network(X)).all()
    with pytest.raises(pj.ModelError, match="saved arrays have shapes"):
        pj.load(tmp_path / "net", NET)
    with pytest.raises(pj.ModelError, match=r"rows of shape \(2,\)"):
        train(X[:, :2], network=module)


@pytest.mark.slow
def test_a_pytree_that_takes_batches_comes_back_as_itself():
    network = jax.tree_util.Partial(lambda w, x: x @ w, np.zeros(3))
    trained = train(X, ETA - 0.5, network, likelihood="normal", **EXACT)
    np.testing.assert_allclose(trained.network.args[0], [1.0, -0.7, 0.2])


def with_value(array, place, value):
    array = array.astype(float)
    array[place] = value
    return array


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": CLASSES + 1}, "from 0 to 2, but it is 3"),
        ({"y": with_value(CLASSES, 4, 0.5)}, "0.5 in row 4"),
        ({"y": with_value(CLASSES, 4, np.nan)}, "missing.*'y' in row 4"),
        ({"y": np.eye(3)[CLASSES]}, "one-hot"),
        ({"y": NAMES[CLASSES % 2]}, "2 labels"),
        ({"y": CLASSES[1:]}, "150 rows, but y has 149"),
        ({"X": with_value(X, (7, 1), np.inf)}, "infinite values in 'X' in row 7"),
        ({"X": pd.DataFrame(with_value(X, (7, 1), np.nan), columns=[*"abc"])}, "'b'.* row 7"),
        ({"X": np.ma.masked_equal(X, X[7, 1])}, "missing.*'X' in row 7"),
        ({"X": pd.DataFrame(with_value(X, (7, 1), np.nan), dtype="Float64")}, "missing.*row 7"),
        ({"y": np.ma.array(CLASSES, mask=np.arange(150) == 4)[:, None]}, "missing.*'y' in row 4"),
        ({"y": np.ma.array(NAMES[CLASSES], mask=np.arange(150) == 4)}, "row 4"),
        ({"y": [*CLASSES[:-1], pd.NA]}, "missing.*'y' in row 149"),
        ({"validation": (np.ma.masked_equal(X, X[7, 1]), CLASSES)}, "validation X' in row 7"),
        ({"validation": (X[:2], ["low", None]), "y": NAMES[CLASSES]}, "validation y.*row 1"),
        ({"X": X[:0], "y": []}, "with rows"),
        ({"X": X[:3, 0], "y": [0, 1, 2]}, "a row for each case"),
        ({"likelihood": "normal"}, r"\(150,\).*\(150, 3\)"),
        ({"likelihood": "bernouli"}, "Did you mean 'bernoulli'"),
        ({"network": LINEAR}, "an output for each class"),
        ({"network": LINEAR, "likelihood": "bernoulli"}, "from 0 to 1, but it is 2"),
        ({"network": LINEAR, "likelihood": lambda mu: pj.Normal(mu, 1)}, r"\(150, 1\).*\(150,\)"),
        ({"network": LINEAR, "likelihood": poisson, "y": with_value(CLASSES, 9, -1)}, "row 9"),
        ({"network": jnp.tanh}, "callable pytree"),
        ({"validation": (X, CLASSES - 1)}, "validation y"),
        ({"validation": (X, NAMES[CLASSES])}, "but y holds numbers"),
        ({"validation": (X[:1], ["odd"]), "y": NAMES[CLASSES]}, "lack: 'odd'"),
        ({"validation": 1.0}, "a share"),
        ({"patience": 3}, "needs validation"),
        ({"optimizer": optax.adam}, "optax optimiser"),
        ({"batch_size": 0}, "batch_size"),
        ({"weight_decay": -1}, "weight_decay"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        train(**change)


@pytest.mark.slow
def test_groups_make_classes_of_any_numbers():
    numbered = pj.nn.train(NET, X, pj.groups(10 + 5 * CLASSES), epochs=1)
    coded = pj.nn.train(NET, X, CLASSES, epochs=1)
    assert numbered.classify(X).tolist() == (10 + 5 * coded.classify(X)).tolist()


def test_a_choice_among_networks_says_how_to_save_it(tmp_path):
    def score(trained, X, y):
        return trained.history.loss.iloc[-1]

    trained = pj.nn.train(NET, X, CLASSES, epochs=1)
    chosen = pj.learn.tune(lambda X, y, k: trained, X, CLASSES, k=[1], score=score, maximize=False)
    with pytest.raises(TypeError, match=r"Use .fit.save"):
        chosen.save(tmp_path / "chosen")


@pytest.mark.slow
def test_a_code_out_of_range_is_never_classified():
    network = nn.Sequential(nn.Flatten(), nn.Embedding(3, 3), nn.Flatten())
    trained = nn.train(network, CLASSES[:, None], CLASSES, epochs=1)
    with pytest.raises(pj.DataError, match="NaN in rows 1, 2"):
        trained.classify([[2], [-1], [3]])


@pytest.mark.slow
def test_a_last_softmax_is_warned_of_and_numpy_is_refused():
    with pytest.warns(pj.InferenceWarning, match="ends in softmax"):
        train(network=nn.Sequential(NET, jax.nn.softmax), epochs=1)
    with pytest.raises(pj.ModelError, match="tanh calls NumPy"):
        train(network=nn.mlp(3, [2], 3, activation=np.tanh))


def test_a_listed_class_may_have_no_rows():
    codes = 2 * (CLASSES > 0)
    listed = train(y=pd.Categorical(NAMES[codes], NAMES))
    assert listed.labels == tuple(NAMES)
    assert listed.history.equals(train(y=codes).history)


@pytest.mark.slow
@pytest.mark.parametrize("is_argument", [True, False])
def test_a_model_may_use_the_predictions(is_argument):
    table = pd.DataFrame(X, columns=list("abc"))
    trained = train(table)

    @pj.model
    def tempered(m, rows, y):
        logits = trained.predict(rows if is_argument else table).logits
        m.observe("y", pj.Categorical(logits=m.param("t") * logits), y)

    found = tempered(table[list("cab")], CLASSES).log_density({"t": 1.0})
    assert found == pytest.approx(float(trained.predict(X).log_prob(CLASSES).sum()), rel=1e-5)
