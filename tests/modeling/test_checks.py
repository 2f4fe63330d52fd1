"""Faults in data and models get an error that names the cause; harmless variations get none."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import probjax as pj
from probjax.modeling.analysis import target_of

X = np.array([0.0, 1.0, 1.0, 0.0, 1.0, 0.0])
Y = np.array([1.0, 3.0, 2.0, 0.0, 4.0, 1.0])
SITE = ["b", "a", "c", "a", "b", "c"]
PARAMS = {"alpha": np.array([0.1, 0.2, 0.3]), "beta": 0.5}
EXPECTED = (
    stats.norm.logpdf([0.1, 0.2, 0.3, 0.5]).sum()
    + stats.poisson.logpmf(Y, np.exp(PARAMS["alpha"][[1, 0, 2, 0, 1, 2]] + 0.5 * X)).sum()
)


@pj.model
def counts(m, site, x, y=None):
    alpha = m.param("alpha", pj.Normal(0, 1), over=site)
    beta = m.param("beta", pj.Normal(0, 1))
    m.observe("count", pj.Poisson(log_rate=alpha[site.codes] + beta * x), y)


def table(**columns):
    return pd.DataFrame({"site": SITE, "x": X, "y": Y} | columns)


def one_term(make, value, **options):
    @pj.model
    def function(m, value, options):
        m.observe("response", make(m.param("mu")), value, **options)

    return function(value, options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "data",
    [
        table(),
        table().astype({"x": "int8", "y": "uint8"}),
        table().astype({"x": "float32", "y": "Int64", "site": "category"}),
        table().astype({"x": "bool", "y": "Float32", "site": "string"}),
        table().astype({"x": "boolean", "y": object, "site": object}),
        table().sample(frac=1, random_state=0),
        pl.DataFrame({"site": SITE, "x": X.astype(bool), "y": Y.astype(int)}),
        pl.DataFrame({"site": SITE, "x": X, "y": Y}).cast({"site": pl.Categorical}),
        {"site": SITE, "x": X.tolist(), "y": jnp.asarray(Y)},
        {"site": np.array(SITE), "x": tuple(X), "y": np.ma.masked_array(Y)},
    ],
)
def test_data_as_users_hold_them_give_the_clean_result(data):
    assert counts.from_table(data).log_density(PARAMS) == pytest.approx(EXPECTED, rel=1e-13)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (table(x=[0, 1, np.nan, 0, 1, 0]), "'x' in row 2"),
        (table(x=pd.array([0, None, 1, 0, pd.NA, 0], "Int64")), "'x' in rows 1, 4"),
        (table(x=pd.array([True, None, True, False, True, False], "boolean")), "'x' in row 1"),
        ({"site": SITE, "x": [0, 1, 1, None, 1, 0], "y": Y}, "'x' in row 3"),
        (pl.DataFrame({"site": SITE, "x": [0, 1, 1, 0, 1, None], "y": Y}), "'x' in row 5"),
        (table(y=[np.nan, 3, 2, 0, 4, 1]), "'y'.* row 0"),
        (table(site=["b", None, "c", "a", " ", "c"]), "'site' has no label in rows 1, 4"),
        (table(y=[1, -1, 2, 0, 2.5, 1]), "'count'.*whole number.*rows 1, 4"),
        (table(y=[1, np.inf, 2, 0, 2, 1]), "'count'.*row 1"),
        (table(x=["0", "1,5", "1", " 3", "1", "0"]), "'x'.*'1,5'"),
        (table(y=["0", "n/a", "1", " 3", "1", "0"]), "'y'.*'n/a'"),
        (table(x=[0, "n/a", 1, 0, 1, 0]), "'x'.*'n/a'"),
        (table(x=pd.date_range("2020-01-01", periods=6)), "'x'.*dates"),
        (table(site=[2, 1, 3, 1, 2, 3]), r"pj\.groups"),
        ({"site": SITE, "x": X[:5], "y": Y}, r"x \(5,\)"),
        ({"site": SITE, "x": X, "y": Y[:5]}, r"'count' has shape \(6,\).*\(5,\)"),
        (table().iloc[:0], "no rows"),
        (table().drop(columns="x"), "no column 'x'"),
        (table().rename(columns={"site": "Site "}), "Did you mean 'Site '"),
        (table().rename(columns={"y": "Y"}), "no column 'y'"),
        (table().rename(columns={"y": "yy"}), "'y'"),
        (table().rename(columns={"y": "x"}), "more than one column named 'x'"),
    ],
)
def test_faulty_data_are_named(data, message):
    with pytest.raises((pj.DataError, pj.ModelError), match=message):
        target_of(counts.from_table(data))


def test_a_misspelt_argument_is_named():
    with pytest.raises(pj.DataError, match=r"'sight'.*Did you mean 'site'"):
        counts(sight=SITE, x=X, y=Y)


@pytest.mark.parametrize(
    ("make", "value", "message"),
    [
        (lambda mu: pj.Binomial(np.array([3, 4, 5]), logits=mu), [3, 5, 5], "it is 5 in row 1"),
        (lambda mu: pj.LogNormal(mu, 1), [1.0, 2.0, 0.0], "above 0.*row 2"),
        (lambda mu: pj.Bernoulli(logits=mu), [1, 2, 2], "rows 1, 2"),
        (lambda mu: pj.Uniform(0, jnp.exp(mu)), [1, np.nan], "row 1"),
    ],
)
def test_values_outside_the_support_are_named(make, value, message):
    with pytest.raises(pj.DataError, match=f"'response'.*{message}"):
        target_of(one_term(make, value))


@pytest.mark.parametrize(("mean", "value"), [((6, 1), (6,)), ((6,), (6, 1)), ((2, 6), (6,))])
def test_a_distribution_may_not_enlarge_its_value(mean, value):
    with pytest.raises(pj.ModelError) as raised:
        target_of(one_term(lambda mu: pj.Normal(mu + np.zeros(mean), 1), np.zeros(value)))
    assert str(mean) in str(raised.value) and str(value) in str(raised.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [1, -1, 1]}, "weights=.*row 1"),
        ({"censored": [1, 2, 1]}, "censored=.*row 1"),
        ({"where": [True, False]}, r"where=.*\(2,\)"),
        ({"where": [False] * 3}, "no rows"),
    ],
)
def test_faulty_row_options_are_named(options, message):
    with pytest.raises(pj.DataError, match=message):
        target_of(one_term(lambda mu: pj.Normal(mu, 1), [0.0, 1.0, 2.0], **options))


def test_a_gap_is_allowed_only_where_the_model_deals_with_it():
    @pj.model
    def gappy(m, x, y, seen):
        beta, guess = m.param("beta"), m.param("guess")
        filled = jnp.where(jnp.isnan(x), guess, x)
        m.observe("y", pj.Normal(beta * filled, 1), y, where=seen)

    x, y = [np.nan, 1.0, 2.0], [1.0, np.nan, 3.0]
    model = gappy(x, y, seen=[True, False, True])
    value, slope = jax.jit(jax.value_and_grad(model.log_density))({"beta": 2.0, "guess": 0.25})
    assert value == pytest.approx(stats.norm.logpdf([1, 3], [0.5, 4]).sum())
    assert slope["beta"] == pytest.approx(0.5 * 0.25 - 1 * 2)
    with pytest.raises(pj.DataError, match=r"'y'.*row 1"):
        target_of(gappy(x, y, seen=[True, True, False]))


LOOKUPS = {
    "brackets": lambda alpha, code: alpha[code],
    "take": lambda alpha, code: jnp.take(alpha, code),
    "two axes": lambda alpha, code: jnp.outer(alpha, alpha)[0, code],
    "vmap": lambda alpha, code: jax.vmap(lambda j: alpha[j])(code),
    "numpy": lambda alpha, code: alpha[np.asarray(code)],
    "segments": lambda alpha, code: jax.ops.segment_sum(alpha[0] * Y, code, 3).sum(),
}


@pytest.mark.parametrize("lookup", LOOKUPS)
def test_codes_from_one_are_never_clamped(lookup):
    @pj.model
    def indexed(m, code):
        m.observe("y", pj.Normal(LOOKUPS[lookup](m.param("alpha", shape=3), code), 1), Y)

    code = np.array([1, 2, 3, 1, 2, 3])
    target_of(indexed(code - 1))
    with pytest.raises(pj.ModelError, match=r"index 3.*'alpha'.*0 to 2"):
        target_of(indexed(code))


def test_whole_floats_serve_as_indices_and_fractions_do_not():
    @pj.model
    def indexed(m, code):
        m.observe("y", pj.Normal(m.param("alpha", shape=2)[code], 1), Y)

    expected = stats.norm.logpdf(Y, 1 + X).sum()
    assert indexed(X).log_density({"alpha": [1, 2]}) == pytest.approx(expected)
    with pytest.raises(pj.DataError, match="whole numbers"):
        target_of(indexed(X / 2))


def test_one_row_a_group_must_be_lined_up_with_the_labels():
    @pj.model
    def schools(m, school, y):
        m.observe("y", pj.Normal(m.param("theta", over=school), 1), y)

    target_of(schools(["A", "B", "C"], Y[:3]))
    with pytest.raises(pj.ModelError, match=r"theta\[school.codes\]"):
        target_of(schools(["B", "A", "C"], Y[:3]))


def numpy_call(m):
    m.add("term", np.exp(m.param("mu")))


def math_call(m):
    m.add("term", math.exp(m.param("mu")))


def branch(m):
    m.add("term", 1.0 if m.param("mu") > 0 else 0.0)


@pytest.mark.parametrize(
    ("function", "line", "cure"),
    [
        (numpy_call, "np.exp(", "jnp.exp"),
        (math_call, "math.exp(", "jax.numpy"),
        (branch, " if ", "jnp.where"),
    ],
)
def test_python_on_a_parameter_gets_a_short_error_at_its_line(function, line, cure):
    with pytest.raises(pj.ModelError) as raised:
        target_of(pj.model(function)())
    message = str(raised.value)
    assert f"test_checks.py, line {function.__code__.co_firstlineno + 1}" in message
    assert line in message and cure in message and len(message) < 500


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda m: m.param("k", pj.Poisson(3)), "finite range.*Truncated"),
        (lambda m: (m.param("mu"), m.derive("mu", 1.0)), "'mu' is used twice"),
        (lambda m: m.param("mu", pj.Normal), "must be a distribution"),
        (lambda m: m.param("mu", pj.Normal(0, 1), support=pj.positive), "Truncated"),
        (lambda m: m.param("mu", pj.Normal(np.zeros(3), 1), shape=2), r"\(3,\).*\(2,\)"),
        (lambda m: m.param("p", pj.simplex), "needs shape="),
        (lambda m: m.param("a", over=[1, 1, 2]), r"pj\.groups"),
        (lambda m: m.add("extra", m.param("mu"), prior_of="nu"), "'nu'.*unknown"),
        (lambda m: m.add("term", m.param("beta", shape=2)[2]), "index 2.*'beta'"),
        (lambda m: m.observe("y", Y, pj.Normal(0, 1)), "needs a probjax distribution"),
        (lambda m: m.sample("mu", pj.Normal(0, 1)), r"no statement m\.sample.*m\.param"),
        (lambda m: m.add("term", pj.Normal(m.param("mu"), 1)), r"'term'.*\.log_prob"),
        (lambda m: m.param("a", shape=2.5), r"^Each size in the shape of 'a'"),
        (lambda m: m.param("a", over=np.eye(2)), "sequence of labels"),
        (lambda m: m.param("a", over=["north"])["north"], r"labels\.index"),
    ],
)
def test_faulty_statements_are_named(function, message):
    with pytest.raises(pj.ModelError, match=message):
        target_of(pj.model(function)())


@pytest.mark.parametrize(
    ("lookup", "message"),
    [
        (lambda alpha, site, other: alpha[site] + other.codes, r"a\[site\.codes\]"),
        (lambda alpha, site, other: alpha.at[other].get() + site.codes, r"a\[other\.codes\]"),
        (lambda alpha, site, other: alpha[site.cat.codes], r"'site' is Groups.*no \.cat"),
    ],
)
def test_groups_used_without_their_codes_are_named(lookup, message):
    @pj.model
    def forgetful(m, site, other):
        m.observe("y", pj.Normal(lookup(m.param("alpha", over=site), site, other), 1), Y)

    with pytest.raises(pj.DataError, match=message):
        target_of(forgetful(SITE, SITE))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.fix(beta=None), "'beta' needs a number.*None"),
        (lambda model: model.fix(beta="0.5"), "'beta' needs a number.*str"),
        (lambda model: model.terms(PARAMS | {"beta": {"a": 1}}), "'beta' needs a number.*dict"),
        (lambda model: model.terms(np.zeros(4)), "params must be a dict"),
        (lambda model: model.simulate(params=np.zeros(4)), "params must be a dict"),
        (lambda model: pj.from_log_density(jnp.sum, np.zeros(2)), "start must be a dict"),
        (lambda model: counts(table()), "from_table"),
    ],
)
def test_values_of_the_wrong_kind_are_named(call, message):
    with pytest.raises((pj.DataError, pj.ModelError), match=message):
        call(counts.from_table(table()))


@pytest.mark.parametrize("habit", [lambda X: X.x, lambda X: X["x"].values, lambda X: X.iloc[:, 0]])
def test_pandas_inside_the_function_is_named(habit):
    @pj.model
    def framed(m, X):
        m.observe("y", pj.Normal(m.param("beta") * habit(X), 1), Y)

    with pytest.raises(pj.ModelError, match="arrays, not pandas objects"):
        target_of(framed(table()[["x", "y"]]))


def test_a_list_of_names_picks_columns_of_a_data_frame():
    @pj.model
    def framed(m, X):
        picked = X[["y", "x"]]
        m.observe("z", pj.Normal(picked @ m.param("beta", over=picked.columns), 1), Y)

    found = framed(table(w=1.0)[["x", "w", "y"]]).log_density({"beta": {"x": 2.0, "y": 0.5}})
    assert found == pytest.approx(stats.norm.logpdf(Y, 2 * X + 0.5 * Y).sum())


def test_a_scale_may_be_fixed_at_zero_unless_a_density_needs_it():
    @pj.model
    def effects(m, site, centred):
        sd = m.param("sd", pj.HalfNormal(1))
        z = m.param("z", pj.Normal(0, sd if centred else 1), over=site)
        m.observe("y", pj.Normal((z if centred else sd * z)[site.codes], 1), Y)

    terms = effects(SITE, centred=False).fix(sd=0).terms({"z": [1, 2, 3]})
    assert terms["y"] == pytest.approx(stats.norm.logpdf(Y).sum())
    with pytest.raises(pj.ModelError, match=r"'sd' is fixed at 0.*'z' has no density"):
        target_of(effects(SITE, centred=True).fix(sd=0))


def test_one_hot_codes_from_one_are_warned_of_and_a_reference_class_is_not():
    @pj.model
    def encoded(m, code, classes):
        code = m.param("k", pj.DiscreteUniform(*code)) if isinstance(code, tuple) else code
        mean = jax.nn.one_hot(code, classes) @ m.param("beta", shape=classes)
        m.observe("y", pj.Normal(mean, 1), Y)

    code = np.array([0, 1, 2, 0, 1, 2])
    for harmless in [(code, 3), (code, 2), (code - 1, 2), ((0, 2), 3), ((0, 2), 2)]:
        target_of(encoded(*harmless))
    for from_one, name in [(code + 1, "'code'"), ((1, 3), "'k'")]:
        with pytest.warns(pj.InferenceWarning, match=f"{name} run from 1 to 3.*subtract 1"):
            target_of(encoded(from_one, 3))


def test_text_inside_a_jax_function_is_named():
    @pj.model
    def logged(m, dose):
        m.observe("y", pj.Normal(m.param("beta") * jnp.log(dose), 1), Y[:2])

    with pytest.raises(pj.DataError, match=r"'dose'.*'<0.1'"):
        target_of(logged(["1", "<0.1"]))


def test_the_users_own_errors_pass_through():
    with pytest.raises(KeyError, match="absent"):
        target_of(pj.model(lambda m: {}["absent"])())
