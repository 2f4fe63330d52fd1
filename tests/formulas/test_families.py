"""Each family's likelihood is SciPy's, and its priors are the ones that it prints."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import probjax as pj
from tests.formulas.tables import survey

pytestmark = pytest.mark.unoptimised

T = survey(60)
T["share"] = special.expit(T.y - 3)
T["hits"] = np.minimum(T["count"], T.n)
COEF = np.array([0.4, 0.1])
ETA = (COEF[0] + COEF[1] * T.x).to_numpy()
MU, P = np.exp(ETA), special.expit(ETA)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("response", "options", "others", "oracle"),
    [
        ("y", {}, {"sigma": 2.0}, stats.norm(ETA, 2)),
        ("y", {"link": "log"}, {"sigma": 2.0}, stats.norm(MU, 2)),
        (
            "y",
            {"sigma": "~ z"},
            {"coef_sigma": [0.1, 0.2]},
            stats.norm(ETA, np.exp(0.1 + 0.2 * T.z)),
        ),
        ("y", {"sigma": "~ 0 + offset(log(z))"}, {}, stats.norm(ETA, T.z)),
        ("y", {"family": "student_t"}, {"sigma": 2.0, "df": 4.0}, stats.t(4, ETA, 2)),
        ("z", {"family": "lognormal"}, {"sigma": 2.0}, stats.lognorm(2, 0, MU)),
        ("z", {"family": "gamma"}, {"shape": 3.0}, stats.gamma(3, 0, MU / 3)),
        (
            "z",
            {"family": "gamma", "link": "inverse"},
            {"shape": 3.0},
            stats.gamma(3, 0, 1 / ETA / 3),
        ),
        ("z", {"family": "weibull"}, {"shape": 3.0}, stats.weibull_min(3, 0, MU)),
        ("share", {"family": "beta"}, {"precision": 5.0}, stats.beta(5 * P, 5 * (1 - P))),
        ("flag", {"family": "bernoulli"}, {}, stats.bernoulli(P)),
        ("flag", {"family": "bernoulli", "link": "probit"}, {}, stats.bernoulli(special.ndtr(ETA))),
        ("flag", {"family": "bernoulli", "link": "cloglog"}, {}, stats.bernoulli(-np.expm1(-MU))),
        ("hits", {"family": "binomial", "trials": "n"}, {}, stats.binom(T.n, P)),
        ("hits", {"family": "binomial", "trials": 7}, {}, stats.binom(7, P)),
        ("count", {"family": "poisson"}, {}, stats.poisson(MU)),
        ("count", {"family": "poisson", "link": "identity"}, {}, stats.poisson(ETA)),
        (
            "count",
            {"family": "negative_binomial"},
            {"concentration": 2.0},
            stats.nbinom(2, 2 / (2 + MU)),
        ),
    ],
)
def test_a_likelihood_is_scipys(response, options, others, oracle):
    model = pj.formula(f"{response} ~ x", T, **options)
    log_density = oracle.logpmf if hasattr(oracle, "pmf") else oracle.logpdf
    expected = log_density(T[response].astype(float)).sum()
    assert model.terms({"coef": COEF, **others})[response] == pytest.approx(expected, rel=1e-10)


def test_offsets_weights_censoring_and_hurdles_enter_the_likelihood():
    table = T.assign(z=np.where(T["count"] == 0, 0, T.z), late=T.flag & (T["count"] > 0))
    options = {"family": "weibull", "weights": table.n, "censored": "late", "zero": "~ 1"}
    model = pj.formula("z ~ x + offset(log(n))", table, **options)
    life, zero = stats.weibull_min(3, 0, MU * T.n), special.expit(-1)
    rows = np.log1p(-zero) + np.where(table.late, life.logsf(T.z), life.logpdf(T.z))
    expected = T.n @ np.where(table.z == 0, np.log(zero), rows)
    found = model.terms({"coef": COEF, "shape": 3.0, "coef_zero": [-1.0]})
    assert found["z"] == pytest.approx(expected, rel=1e-10)


def test_each_class_of_a_categorical_response_has_its_own_terms():
    model = pj.formula("arm ~ x + (1 | site)", T, family="categorical")
    coef, u = np.array([[0.1, 0.2], [0.3, -0.4]]), np.linspace(-1, 1, 24).reshape(2, 12, 1)
    params = {"coef": coef, "site_b": u[0], "site_c": u[1], "sd_site_b": [1.0], "sd_site_c": [1.0]}
    logits = np.c_[np.ones(60), T.x] @ coef + u[:, np.arange(60) % 12, 0].T
    logs = special.log_softmax(np.c_[np.zeros(60), logits], axis=1)
    expected = logs[np.arange(60), pj.groups(T.arm).codes].sum()
    assert model.terms(params)["arm"] == pytest.approx(expected, rel=1e-10)


@pytest.mark.slow
def test_ratings_keep_their_own_numbers():
    table = T.assign(rating=T.rating.map({1: -2, 2: 0, 3: 1, 4: 5}))
    model = pj.formula("rating ~ x", table, family="ordinal")
    params = {"coef": [0.0], "cutpoints": [-1.0, 0.0, 2.0]}
    p = np.diff([0, *special.expit(params["cutpoints"]), 1])
    assert model.terms(params)["rating"] == pytest.approx(np.log(p[T.rating - 1]).sum())
    values, counts = np.unique(model.simulate(100, params=params)["rating"], return_counts=True)
    assert values.tolist() == [-2, 0, 1, 5]
    assert np.all(np.abs(counts / 6000 - p) < 4 * np.sqrt(p * (1 - p) / 6000))


def printed(model, name):
    line = re.search(rf"^  {re.escape(name)} +(\w+)\((.*)\)", str(model), re.MULTILINE)
    return line[1], [float(x) for x in re.findall(r"=([-\d.e+]+)", line[2])]


def g_prior(X, y):
    return np.linalg.lstsq(X, np.full(len(y), y.mean()))[0], (
        2.5**2 * y.var(ddof=0) * np.linalg.inv(X.T @ X / len(X))
    )


def test_the_default_prior_is_zellners_and_is_printed():
    model = pj.formula("y ~ year * flag", T)
    loc, cov = g_prior(model.data["design"], T.y)
    coef = np.array([1.0, 0.001, -2.0, 0.002])
    found = model.terms({"coef": coef, "sigma": 1.0})
    gap = np.linalg.solve(np.linalg.cholesky(cov), coef - loc)
    expected = stats.norm.logpdf(gap).sum() - np.linalg.slogdet(cov)[1] / 2
    assert found["coef"] == pytest.approx(expected, rel=1e-6)
    assert found["sigma"] == pytest.approx(np.log(2 * stats.t(3, 0, T.y.std(ddof=0)).pdf(1)))
    assert_allclose(printed(model, "coef[year]")[1], [0, np.sqrt(cov[1, 1])], rtol=5e-3)


def test_frequencies_give_the_priors_of_the_rows_that_they_stand_for():
    formula = "y ~ x * arm + (x | site)"
    models = pj.formula(formula, T, weights="n"), pj.formula(formula, T.loc[T.index.repeat(T.n)])
    assert len({str(model).partition("Priors")[2] for model in models}) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prior", "oracle"),
    [
        (pj.Normal(1, 0.5), stats.norm(1, 0.5)),
        (pj.StudentT(3, 0, 2), stats.t(3, 0, 2)),
        (pj.Exponential(2), stats.expon(0, 0.5)),
    ],
)
def test_one_entrys_prior_replaces_its_own_and_leaves_the_others(prior, oracle):
    priors = {"coef[x]": prior, "sd_site[x]": pj.Exponential(3)}
    model = pj.formula("y ~ x + z + (x || site)", T, priors=priors)
    loc, cov = g_prior(model.data["design"], T.y)
    rest = stats.multivariate_normal(loc[::2], cov[::2, ::2])
    params = {"coef": [1.0, 0.3, -1.0], "sd_site": [0.5, 0.7], "sigma": 1.0, "site": 0.0}
    found = model.terms(params)
    assert found["coef"] == pytest.approx(rest.logpdf([1, -1]) + oracle.logpdf(0.3))
    assert printed(model, "coef[x]")[0] == type(prior).__name__
    default = stats.t(3, 0, printed(model, "sd_site[Intercept]")[1][1])
    expected = np.log(2 * default.pdf(0.5)) + stats.expon(0, 1 / 3).logpdf(0.7)
    assert found["sd_site"] == pytest.approx(
        expected, abs=0.01
    )  # The scale is printed to 3 digits.
    drawn = model.simulate(2000)["coef"]
    assert stats.kstest(drawn[:, 1], oracle.cdf).pvalue > 1e-3
    assert stats.kstest(drawn[:, 2], stats.norm(0, np.sqrt(cov[2, 2])).cdf).pvalue > 1e-3


def test_a_prior_allows_more_columns_than_rows():
    X = np.random.default_rng(0).normal(size=(60, 150))
    table = {f"x{j}": column for j, column in enumerate(X.T)} | {"y": T.y}
    model = pj.formula("y ~ 0 + .", table, priors={"coef": pj.Normal(0, 1)})
    found = model.terms({"coef": np.full(150, 0.1), "sigma": 1.0})
    assert found["y"] == pytest.approx(stats.norm(0.1 * X.sum(axis=1)).logpdf(T.y).sum())


@pytest.mark.slow
def test_a_joint_prior_covers_every_coefficient_of_every_class():
    def with_prior(prior):
        return pj.formula("arm ~ x", T, family="categorical", priors={"coef": prior})

    cov, coef = np.eye(4) + np.outer([1, 2, 3, 4], [1, 2, 3, 4]), np.array([[1.0, 2], [0, -1]])
    joint, flat = (
        with_prior(prior).log_density({"coef": coef})
        for prior in (pj.MultivariateNormal(np.zeros(4), cov), pj.real)
    )
    assert joint - flat == pytest.approx(stats.multivariate_normal(cov=cov).logpdf(coef.ravel()))
    for prior in (pj.MultivariateNormal(np.zeros(2), np.eye(2)), pj.Normal(np.zeros(3), 1)):
        with pytest.raises(pj.ModelError, match="has the shape"):
            with_prior(prior)


def test_whole_priors_replace_the_defaults():
    priors = {"coef": pj.Normal(0, 2), "sigma": pj.positive, "corr_site": pj.LKJCholesky(2, 4)}
    model = pj.formula("y ~ x + I(2 * x) + (x | site)", T, priors=priors)  # A prior settles x.
    params = {"coef": [1.0, 2, 3], "sd_site": [1.0, 1], "chol_site": np.eye(2), "sigma": 1.0}
    found = model.terms(params | {"site": 0.0})
    assert found["coef"] == pytest.approx(stats.norm(0, 2).logpdf([1, 2, 3]).sum())
    assert found["chol_site"] == pytest.approx(stats.beta(4, 4, -1, 2).logpdf(0))
    assert found["sigma"] == 0 and re.search(r"sigma +flat", str(model))
    assert re.search(r"sigma +fixed", str(model.fix(sigma=1)))
