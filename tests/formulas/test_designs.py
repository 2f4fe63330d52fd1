"""What a formula makes of a table, and what it refuses. Nothing here is compiled."""

import re
import tracemalloc

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probjax as pj
from probjax.modeling.analysis import analyse
from probjax.modeling.prediction.encoding import encode
from tests.formulas.tables import survey

T = survey()


def design(model):
    [labels] = analyse(model).sites["coef"].quantity.axis_labels
    return pd.DataFrame(model.data["design"], columns=labels)


def new_design(model, table):
    return encode(model.function, table, {})[0]["design"]


def quantities(model):
    return {q.name: q.axis_labels for q in analyse(model).target.layout.quantities}


@pytest.mark.slow
@pytest.mark.parametrize(
    "terms",
    [
        "x * arm",
        "0 + arm + arm:x",
        "-1 + x",
        "arm / x",
        "(x + z + flag)^2 - x:z",
        "log(z) + I(x**2) + {x * z}",
        "C(n) + C(arm, Treatment('b'))",
        "C(arm, contr.sum) + scale(x) + center(z)",
        "poly(x, 3) + bs(z, df=4)",
    ],
)
def test_the_design_is_formulaics_on_fitted_and_new_rows(terms):
    model = pj.formula(f"y ~ {terms}", T)
    theirs = formulaic.model_matrix(terms, T)
    assert list(design(model).columns) == list(theirs.columns)
    assert_allclose(design(model), theirs.to_numpy(float), atol=1e-12)
    for rows in ([7], [30, 2, 2]):
        assert_allclose(new_design(model, T.iloc[rows]), design(model).iloc[rows], atol=1e-12)


def test_a_summary_of_a_column_keeps_its_fitted_value():
    model = pj.formula("y ~ 0 + I((x - x.mean()) / np.std(x)) + I(z > z.median()) + I(z - z[0])", T)
    expected = [(10 - T.x.mean()) / T.x.std(ddof=0), 1, 2.9 - T.z[0]]
    assert_allclose(new_design(model, {"x": [10], "z": [2.9]}), [expected])


@pytest.mark.parametrize(
    "term", ["x.rank()", "np.cumsum(x)", "I(x - x.groupby(arm).transform('mean'))"]
)
def test_a_term_that_reads_across_rows_fits_but_is_refused_for_new_ones(term):
    model = pj.formula(f"y ~ {term}", T)
    with pytest.raises(pj.ModelError, match="reads across rows"):
        new_design(model, T.head(3))


def test_the_callers_functions_and_constants_are_used_as_they_were():
    shift, knots = 2.0, [1.5, 2.0]

    def bend(x):
        return np.maximum(x, shift)

    model = pj.formula("y ~ bend(z) + I(x * shift) + np.interp(z, knots, [0, 1])", T)
    assert_allclose(design(model).iloc[:, 1:3], np.c_[np.maximum(T.z, 2), 2 * T.x])
    knots[0] = 0.0
    assert_allclose(new_design(model, T.head()), design(model).head())
    shift = 2.5
    with pytest.raises(pj.ModelError, match="function that has changed"):
        new_design(model, T.head())


def test_a_misspelt_column_is_not_taken_from_the_callers_variables():
    age, w = T.x.to_numpy(), T.z  # noqa: F841
    with pytest.raises(pj.DataError, match="no such column"):
        pj.formula("y ~ age", T)
    with pytest.raises(pj.ModelError, match="reads no column"):
        pj.formula("y ~ exp(age)", T)
    with pytest.raises(pj.DataError, match="not the table's"):
        pj.formula("y ~ I(x * w)", T)


def test_names_and_labels_are_data():
    trap = "__import__('sys').exit()"
    names = {"y": "yield", "x": "Sepal.Length", "z": "dose (mg)", "n": "C", "year": trap}
    table = T[[*names, "arm"]].rename(columns=names)
    table["arm"] = table["arm"].replace({"b": "{0}" + trap})
    model = pj.formula("log(yield) ~ exp(Sepal.Length) + scale(`dose (mg)`) + C(C) + arm", table)
    assert list(design(model).columns[1:4]) == [
        "exp(Sepal.Length)",
        "scale(`dose (mg)`)",
        "C(C)[T.2]",
    ]
    assert design(model).columns[-1] == "arm[T.{0}" + trap + "]"
    assert_allclose(model.data["log(yield)"], np.log(T.y))
    assert_allclose(new_design(model, table.tail(2)), design(model).tail(2))
    assert_array_equal(design(pj.formula("yield ~ .", table))[trap], T.year)


def test_booleans_add_up_and_a_log_takes_a_base():
    model = pj.formula("y ~ 0 + I(flag + (x > 0)) + I(-flag) + I(~flag & (n == 1)) + log(z, 2)", T)
    assert_allclose(
        design(model),
        np.c_[1 * T.flag + 1 * (T.x > 0), -1 * T.flag, ~T.flag & (T.n == 1), np.log2(T.z)],
    )


def test_values_given_as_weights_replace_no_column():
    model = pj.formula("y ~ weights", T.rename(columns={"x": "weights"}), weights=T.n.to_numpy())
    assert_array_equal(design(model)["weights"], T.x)
    assert str(pj.formula("y ~ x", T, weights=T.n)) == str(pj.formula("y ~ x", T, weights="n"))


def test_a_dot_leaves_out_the_columns_that_have_another_job():
    model = pj.formula(
        "y ~ . + (1 | site) + offset(z)", T[["y", "x", "z", "site", "n"]], weights="n"
    )
    assert list(design(model).columns) == ["Intercept", "x"]
    model = pj.formula("y ~ .", T[["y", "x", "n"]], sigma="~ (1 | n)")
    assert list(design(model).columns) == ["Intercept", "x"]


@pytest.mark.parametrize(
    "convert",
    [
        lambda t: pl.DataFrame(t.to_dict("list")),
        lambda t: t.to_dict("list"),
        lambda t: {name: column.to_numpy() for name, column in t.items()},
        lambda t: t.convert_dtypes(),
        lambda t: t.astype({"n": float, "flag": object, "arm": "category", "year": "int16"}),
        lambda t: t.assign(arm=pd.Categorical(t.arm, ["a", "unused", "b", "c"], ordered=True)),
        lambda t: t.set_axis(np.arange(len(t))[::-1] // 2),
    ],
)
def test_any_form_of_the_table_gives_the_same_model(convert):
    formula = "use ~ x * flag + arm + C(n) + I(year ** 2) + (x | site)"
    clean, other = (pj.formula(formula, t, family="bernoulli") for t in (T, convert(T)))
    assert str(other) == str(clean)
    for key in ("design", "use", "design of site"):
        assert_array_equal(other.data[key], clean.data[key])
    assert_array_equal(new_design(clean, convert(T)), clean.data["design"])


def test_missing_values_are_named_or_dropped_and_counted():
    table = T.astype({"n": "Int64"})
    table.loc[3, "n"], table.loc[[3, 8], "site"], table.loc[5, "count"] = pd.NA, " ", np.nan
    with pytest.raises(pj.DataError, match=r"'n' in row 3; 'site' in rows 3, 8.*missing=.drop"):
        pj.formula("y ~ center(n) + (1 | site)", table)
    with pytest.warns(pj.InferenceWarning, match="2 of the 120 rows are left out"):
        model = pj.formula("y ~ center(n) + (1 | site)", table, missing="drop")
    assert "2 of 120 rows left out" in str(model)
    assert_array_equal(design(model), design(pj.formula("y ~ center(n)", T.drop([3, 8]))))
    table.loc[9, "z"] = 0  # It is row 7 of those kept.
    with pytest.raises(pj.DataError, match=r"log\(z\) is NaN or infinite in row 9"):
        pj.formula("y ~ log(z) + (1 | site)", table, missing="drop")


def test_group_terms_have_lme4s_meaning():
    pair = ("Intercept", "x")
    found = quantities(pj.formula("y ~ x + (x | site) + (0 + z | site) + (1 | arm/flag)", T))
    assert found["sd_site"] == ((*pair, "z"),) and found["chol_site"] == (pair, pair)
    assert found["arm:flag"][0][:2] == ("a:False", "a:True") and "sd_arm" in found
    assert "corr_site" not in quantities(pj.formula("y ~ (x || site)", T))
    assert quantities(pj.formula("y ~ (1 | year)", T))["year"][0][0] == 2000


def test_memory_is_linear_in_the_rows_however_many_groups():
    rng = np.random.default_rng(0)
    rows = 200_000
    table = {"y": rng.normal(size=rows), "x": rng.normal(size=rows), "g": np.arange(rows) // 10}
    tracemalloc.start()
    model = pj.formula("y ~ x + (x | g)", table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50 * 8 * rows
    assert analyse(model).target.program.largest_array <= 2 * rows


@pytest.mark.parametrize(
    ("column", "success", "values"),
    [
        (["no", "yes", "no"], "'yes'", [0, 1, 0]),
        (pd.Categorical(["no", "yes", "no"], ["yes", "no"]), "'no'", [1, 0, 1]),
        (["no", "Yes", "no"], "'Yes'", [0, 1, 0]),
        ([True, False, True], "True", [1, 0, 1]),
        (pd.Categorical([1, 0, 1], [1, 0]), "1", [1, 0, 1]),
    ],
)
def test_a_model_says_which_level_is_the_success(column, success, values):
    model = pj.formula("y ~ 1", {"y": column}, family="bernoulli")
    assert f"Success is y = {success}." in str(model)
    assert_array_equal(model.data["y"], values)


def test_an_ordinal_response_has_its_declared_order():
    words = ["mid", "low", "top", "low"]
    order = ["low", "mid", "top"]
    for y in (pd.Categorical(words, order, ordered=True), pl.Series(words, dtype=pl.Enum(order))):
        model = pj.formula("y ~ 1", {"y": y}, family="ordinal")
        assert_array_equal(model.data["y"], [1, 0, 2, 0])
        assert quantities(model) == {"cutpoints": (("low|mid", "mid|top"),)}
    with pytest.raises(pj.DataError, match=r"order of the classes.*is not known"):
        pj.formula("y ~ 1", {"y": pd.Categorical(words)}, family="ordinal")


BAD = T.assign(
    twice=2 * T.x + 1,
    one="k",
    five=5,
    row=range(len(T)),
    sigma=T.site,
    day=pd.Timestamp("2020-01-01") + pd.to_timedelta(T.n, "D"),
)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ yeer", {}, "Did you mean 'year'"),
        ("y ~ log(Year)", {}, "Did you mean 'year'"),
        ("y ~ (1 | sight)", {}, "Did you mean 'site'"),
        ("y ~ x", {"weights": "N"}, "Did you mean 'n'"),
        (
            "y ~ z + x + twice",
            {},
            "'twice' of the formula is redundant: it is a combination of 'Intercept', 'x',",
        ),
        ("y ~ five", {}, "the same in every row"),
        ("y ~ C(arm, levels=['a', 'b', 'c', 'd'])", {}, "0 in every row"),
        ("y ~ C(arm, levels=['a', 'b'])", {}, "not in the levels="),
        ("y ~ one", {}, "only one level, 'k'"),
        ("y ~ (1 | one)", {}, "only one level, 'k'"),
        ("y ~ (1 | row)", {}, "a group for each row"),
        ("y ~ (1 | site) + (x | site)", {}, "two intercepts"),
        ("y ~ (1 | sigma)", {}, "two quantities named 'sigma'"),
        ("y ~ day", {}, "holds dates"),
        ("y ~ C(row):C(row + 0)", {}, "group effect, (1 | factor)"),
        ("y ~ x^2", {}, "I(x ** 2)"),
        ("y ~ z + (x)**2", {}, "I(x ** 2)"),
        ("y ~ I(x^2)", {}, "Write ** instead"),
        ("y ~ I(flag & n == 1)", {}, "each comparison in brackets"),
        ("y ~ 1/z", {}, "I(1 / x)"),
        ("y ~ 2:z", {}, "I(2 * x)"),
        ("y ~ factor(n)", {}, "Write C(x)"),
        ("y ~ as.factor(n)", {}, "Write C(x)"),
        ("y ~ poly(x, 2, raw=TRUE)", {}, "Write True"),
        ("y ~ lag(x)", {}, "Make the lag a column"),
        ("y ~ te(x, z)", {}, "gp(x, z)"),
        ("y ~ s(x, z)", {}, "gp(x, z)"),
        ("y ~ s(site, bs='re')", {}, "(1 | group)"),
        ("y ~ s(x, by=n)", {}, "by=C(n)"),
        ("y ~ s(x) * arm", {}, "can only be added"),
        ("y ~ x - offset(z)", {}, "offset(-x)"),
        ("y ~ x | site", {}, "within brackets"),
        ("y ~ (x + z", {}, "cannot be read"),
        ("~ x", {}, "needs a response"),
        ("y + z ~ x", {}, "one column"),
        ("cbind(count, n) ~ x", {"family": "poisson"}, 'trials="total"'),
        ("count | trials(n) ~ x", {}, "as in brms"),
        ("use ~ x", {}, 'family="bernoulli"'),
        ("arm ~ x", {"family": "bernoulli"}, "two classes"),
        ("n ~ x", {"family": "bernoulli"}, "must be 0 or 1"),
        ("flag ~ x", {"family": "binomial"}, "needs trials="),
        ("n ~ x", {"family": "binomial", "trials": 3}, "no fewer than the successes"),
        ("y ~ x", {"family": "gaussian"}, "Did you mean 'normal'"),
        ("y ~ x", {"link": "logit"}, "no link 'logit'"),
        ("y ~ x", {"zero": "~ 1"}, "takes no zero="),
        ("y ~ x", {"sigma": "sigma ~ x"}, 'Write sigma="~ ..."'),
        ("y ~ x", {"censored": "n"}, "censored= must be true or 1"),
        ("y ~ x", {"weights": "x"}, "cannot be negative"),
        ("y ~ x", {"priors": {"coef[X]": pj.Normal(0, 1)}}, "Did you mean 'coef[x]'"),
        ("y ~ x", {"priors": {"sigma": pj.Normal(0, 1)}}, "pj.HalfNormal"),
        ("y ~ x", {"priors": {"coef[x]": pj.real}}, "wide pj.Normal"),
        ("y ~ (x | site)", {"priors": {"corr_site": pj.Normal(0, 1)}}, "LKJCholesky"),
    ],
)
def test_an_error_names_the_cause_and_the_cure(formula, options, message):
    with pytest.raises((pj.DataError, pj.ModelError), match=re.escape(message)):
        pj.formula(formula, BAD, **options)


def test_numbers_that_were_read_as_text_are_warned_of_but_a_few_codes_are_not():
    text = T.assign(year=T.year.astype(str).replace({"2003": "n/a"}), n=T.n.astype(str))
    with pytest.warns(pj.InferenceWarning, match=r"looks like numbers \(but for 'n/a'\)"):
        pj.formula("y ~ year", text)
    assert design(pj.formula("y ~ C(year) + n", text)).shape[1] == 24


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"x": [0], "arm": ["d"], "n": [1]}, "arm has 'd' in the new data"),
        ({"x": [0], "arm": ["a"], "n": [9]}, "C(n) has 9 in the new data"),
        ({"x": [0], "arm": ["A "], "n": [1]}, "only in case, outer spaces"),
        ({"x": [0], "arm": ["a"], "N": [1]}, "have no 'n'"),
        ({"x": [np.nan], "arm": ["a"], "n": [1]}, "'x' in row 0"),
        ({"x": ["big"], "arm": ["a"], "n": [1]}, "holds text"),
        ({"x": [0, 1, 2], "arm": ["a", "b"], "n": 1}, "differ in their number of rows"),
    ],
)
def test_bad_new_rows_are_refused(table, message):
    with pytest.raises(pj.DataError, match=re.escape(message)):
        new_design(pj.formula("y ~ x + arm + C(n)", T), table)
