"""Every public function reads masked arrays, nullable columns and labelled rows in the same way."""

import warnings
from functools import cache, partial

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import probjax as pj
from probjax import conjugate, learn, nn

# Whole numbers, so that each form can hold them and each function takes them. The entry at GAP
# would be a valid one, so a function that looks under a mask gives an answer.
V = np.array([1.0, 2, 1, 3, 2, 4, 3, 1, 4, 2, 3, 4])
GAP = 3
X = np.linspace(0, 1, len(V))
Y = np.sin(7 * X) + V
TABLE = pd.DataFrame({"a": X, "b": V})
IS_GAP = np.arange(len(V)) == GAP


def entries(gaps, missing):
    return [missing if gap else value for gap, value in zip(gaps, V.tolist(), strict=True)]


FORMS = {
    "masked floats": lambda gaps: np.ma.array(V, mask=gaps),
    "masked integers": lambda gaps: np.ma.array(V.astype(int), mask=gaps),
    "a list": lambda gaps: entries(gaps, None),
    "objects": lambda gaps: np.array(entries(gaps, pd.NA), object),
    "nullable, with an index": lambda gaps: pd.Series(
        entries(gaps, None), range(len(V), 0, -1), "Int64"
    ),
    "polars": lambda gaps: pl.Series(entries(gaps, None)),
}


def fifths(v):
    """Probabilities, in the same form."""
    if isinstance(v, list):
        return [x and x / 5 for x in v]
    return v / 5


def beside(v):
    """Two columns, of which `v` is the second, in the container that suits it."""
    if isinstance(v, np.ndarray):
        return (np.ma if np.ma.isMaskedArray(v) else np).column_stack([X, v])
    if isinstance(v, list):
        return [list(row) for row in zip(X, v, strict=True)]
    if isinstance(v, pd.Series):
        return pd.DataFrame({"a": X, "b": v})
    return pl.DataFrame({"a": X, "b": v})


@pj.model
def line(m, x, y, weights=None):
    m.observe("y", pj.Normal(m.param("b", pj.Normal(0, 5)) * x, 1), y, weights=weights)


@pj.model
def plane(m, X, y):
    m.observe("y", pj.Normal(m.derive("mu", X @ m.param("b", over=X.columns)), 1), y)


@pj.model
def free(m, start=None):
    m.param("u", pj.Normal(0, 5), shape=len(V), start=start)


@pj.model
def by_label(m):
    m.param("u", pj.Normal(0, 5), over=list(range(len(V))))


def inside(statement):
    """The log density of a model whose function reads an array that is not among its data."""
    return pj.model(lambda m: statement(m, m.param("b")))().log_density({"b": 1.0})


@cache
def fitted(name):
    return {
        "line": lambda: pj.fit_mle(line(X, Y)),
        "plane": lambda: pj.fit_mle(plane(TABLE, Y)),
        "free": lambda: pj.fit_map(free()),
        "network": lambda: train(TABLE, Y),
        **{name: partial(learner, TABLE, Y) for name, learner in LEARNERS.items()},
    }[name]()


def train(X, y, **options):
    return nn.train(nn.mlp(2, [], 1), X, y, likelihood="normal", epochs=1, **options)


def drawn(plot, *args):
    ax = plot(*args, ax=Figure().subplots())
    points = [line.get_xydata() for line in ax.lines]
    return points + [np.asarray(dots.get_offsets()) for dots in ax.collections]


def distance(x, target):
    return ((x - target) ** 2).sum()


def clustered_error(clusters):
    with warnings.catch_warnings(action="ignore", category=pj.InferenceWarning):  # They are few.
        return pj.fit_mle(line(X, Y), information="sandwich", cluster=clusters).se["b"]


def resampled_error(groups):
    with warnings.catch_warnings(action="ignore", category=pj.InferenceWarning):  # They are few.
        return pj.bootstrap(np.mean, 3, data=X, by=groups).se["statistic"]


def mean_squared_error(learner, X, y, **options):
    return pj.cross_validate(learner, X, y, score="mse", **{"folds": 2} | options).scores


LEARNERS = {
    "least_squares": learn.least_squares,
    "ridge": learn.ridge,
    "lasso": learn.lasso,
    "bayesian_regression": learn.bayesian_regression,
    "ridge_path": partial(learn.ridge_path, penalties=[1]),
    "lasso_path": partial(learn.lasso_path, penalties=[1]),
    "ridge_cv": partial(learn.ridge_cv, penalties=[1], folds=2),
    "lasso_cv": partial(learn.lasso_cv, penalties=[1], folds=2),
    "best_subset": partial(learn.best_subset, folds=2),
    "forward_selection": partial(learn.forward_selection, folds=2),
    "tune": partial(learn.tune, learn.ridge, folds=2, penalty=[1]),
    "nearest_neighbors": partial(learn.nearest_neighbors, task="regression"),
    "additive_model": partial(learn.additive_model, penalty=1.0, knots=3),
    "local_regression": partial(learn.local_regression, bandwidth=9.0),
    "logistic": lambda X, y: learn.logistic(X, np.arange(len(V)) % 3, 1.0),
    "local_logistic": lambda X, y: learn.local_logistic(X, Y > 2, 9.0, penalty=1),
    "kmeans": lambda X, y: learn.kmeans(X, 2, starts=1),
    "gaussian_mixture": lambda X, y: learn.gaussian_mixture(X, 1, starts=1),
    "pca": lambda X, y: learn.pca(X),
    "histogram": lambda X, y: learn.histogram(X, 2),
    "kernel_density": lambda X, y: learn.kernel_density(X),
}
SUPERVISED = list(LEARNERS)[: list(LEARNERS).index("logistic")]

# Each of these takes a table like TABLE, or a row of it.
READERS_OF_ROWS = {
    **{f"{name}.predict": lambda X, name=name: fitted(name).predict(X) for name in LEARNERS},
    "predict_interval": lambda X: fitted("ridge").predict_interval(X),
    "probabilities": lambda X: fitted("logistic").probabilities(X),
    "neighbors": lambda X: fitted("nearest_neighbors").neighbors(X),
    "log_density": lambda X: fitted("gaussian_mixture").log_density(X),
    "basis": lambda X: fitted("additive_model").basis(X),
    "standardize like": lambda X: learn.standardize(X, like=TABLE),
    "Fit.predict X": lambda X: fitted("plane").predict(X=X, draws=1)["mu"],
    "Trained.predict": lambda X: fitted("network").predict(X).mean,
}
CALLS = {
    **{name: lambda v, read=read: read(beside(v)) for name, read in READERS_OF_ROWS.items()},
    **{f"{n} X": lambda v, n=n: LEARNERS[n](beside(v), Y).predict(TABLE) for n in LEARNERS},
    **{f"{n} y": lambda v, n=n: LEARNERS[n](TABLE, v).predict(TABLE) for n in SUPERVISED},
    "logistic y": lambda v: learn.logistic(X, v, 1.0).probabilities(X),
    "decode": lambda v: fitted("pca").decode(beside(v)),
    "standardize": learn.standardize,
    "one_hot": learn.one_hot,
    "one_hot columns": lambda v: learn.one_hot(beside(v)).shape[0],
    "polynomial_features": learn.polynomial_features,
    "correlation": lambda v: learn.correlation(beside(v)),
    "partial_correlation": lambda v: learn.partial_correlation(beside(v)),
    "elbow": lambda v: learn.elbow(v, 2, starts=1),
    "polynomial": lambda v: learn.polynomial(v, Y, 1).predict(V),
    "smoothing_spline": lambda v: learn.smoothing_spline(v, Y, 1.0).predict(V),
    "knots": lambda v: learn.regression_spline(5 * X, Y, v, degree=1).predict(V),
    "penalties": lambda v: learn.ridge_path(X, Y, v).coefficients,
    "wald_power effect": lambda v: learn.wald_power(v, 1.0),
    "wald_power se": lambda v: learn.wald_power(1.0, v),
    # Conjugate updates.
    "successes": lambda v: conjugate.beta_binomial(pj.Beta(1, 1), v, 5),
    "trials": lambda v: conjugate.beta_binomial(pj.Beta(1, 1), V, v),
    "counts": lambda v: conjugate.gamma_poisson(pj.Gamma(1, 1), v),
    "exposure": lambda v: conjugate.gamma_poisson(pj.Gamma(1, 1), V, v),
    "waits": lambda v: conjugate.gamma_exponential(pj.Gamma(1, 1), v),
    "values": lambda v: conjugate.normal_normal(pj.Normal(), v, 1),
    "scale": lambda v: conjugate.normal_normal(pj.Normal(), Y, v),
    "by": lambda v: conjugate.normal_normal(pj.Normal(), Y, 1, by=v),
    "outcomes": lambda v: conjugate.dirichlet_categorical(pj.Dirichlet(np.ones(5)), v),
    "bayes_rule": lambda v: conjugate.bayes_rule(np.ones(len(V)), v),
    "bayes_rule prior": lambda v: conjugate.bayes_rule(v, X),
    "match_moments": lambda v: conjugate.match_moments(pj.Gamma, v),
    # Distributions and supports.
    "loc": lambda v: pj.Normal(v, 1).mean,
    "rate": lambda v: pj.Poisson(v).mean,
    "logits": lambda v: pj.Categorical(logits=v).log_prob(0),
    "alpha": lambda v: pj.Dirichlet(v).mean,
    "vector loc": lambda v: pj.MultivariateNormal(v, np.eye(len(V))).mean,
    "Truncated": lambda v: pj.Truncated(pj.Normal(), v).low,
    "Censored": lambda v: pj.Censored(pj.Normal(), high=v).high,
    "interval": lambda v: pj.interval(0, v).constrain(X),
    **{name: getattr(pj.Normal(), name) for name in ("log_prob", "cdf", "sf", "log_cdf", "log_sf")},
    "quantile": lambda v: pj.Normal().quantile(fifths(v)),
    "log_prob of a count": pj.Poisson(2.0).log_prob,
    "log_prob of a vector": pj.MultivariateNormal(X, np.eye(len(V))).log_prob,
    "state_probabilities": pj.Mixture([0.5, 0.5], pj.Normal([0, 3], 1)).state_probabilities,
    "contains": pj.positive.contains,
    "constrain": pj.positive.constrain,
    "unconstrain": pj.positive.unconstrain,
    "log_jacobian": pj.positive.log_jacobian,
    "constrain a vector": pj.ordered.constrain,
    # Models and their results.
    "data": lambda v: line(v, Y).log_density({"b": 1.0}),
    "response": lambda v: line(X, v).log_density({"b": 1.0}),
    "weights": lambda v: line(X, Y, v).log_density({"b": 1.0}),
    "from_table": lambda v: line.from_table({"x": X, "y": v}).log_density({"b": 1.0}),
    "observe": lambda v: inside(lambda m, b: m.observe("y", pj.Normal(b, 1), v)),
    "add": lambda v: inside(lambda m, b: m.add("y", v)),
    "params": lambda v: free().log_density({"u": v}),
    "params by label": lambda v: by_label().log_density({"u": dict(enumerate(v))}),
    "fix": lambda v: free().fix(u=v).fixed["u"],
    "simulate": lambda v: free().simulate(1, params={"u": v})["u"],
    "start": lambda v: pj.fit_map(free(), start={"u": v}).params["u"],
    "param start": lambda v: pj.fit_map(free(v)).params["u"],
    "from_log_density": lambda v: pj.from_log_density(
        distance, {"x": X}, data={"target": v}
    ).log_density({"x": X}),
    "groups": lambda v: pj.groups(v).codes,
    "per_group": lambda v: pj.groups(range(len(V))).per_group(v),
    "Fit.predict": lambda v: fitted("line").predict({"x": v}, draws=1)["y"],
    "profile": lambda v: fitted("line").profile("b", v),
    "wald_test": lambda v: fitted("free").wald_test("u", v).statistic,
    "cluster": clustered_error,
    "bootstrap data": lambda v: pj.bootstrap(np.mean, 3, data=v).se["statistic"],
    "bootstrap by": resampled_error,
    # Diagnostics, scores and folds.
    "ess": lambda v: pj.ess([v, v]),
    "mcse": lambda v: pj.mcse([v, v]),
    "r_hat": lambda v: pj.r_hat([v, v]),
    "mse y": lambda v: pj.scores.mse(fitted("ridge"), TABLE, v),
    "r_squared y": lambda v: pj.scores.r_squared(fitted("ridge"), TABLE, v),
    "accuracy y": lambda v: pj.scores.accuracy(learn.logistic(X, V, 1.0), X, v),
    "cross_entropy y": lambda v: pj.scores.cross_entropy(learn.logistic(X, V, 1.0), X, v),
    "log_density y": lambda v: pj.scores.log_density(fitted("line"), {"x": X}, v),
    "cross_validate X": lambda v: mean_squared_error(learn.ridge, beside(v), Y),
    "cross_validate y": lambda v: mean_squared_error(learn.ridge, X, v),
    "cross_validate by": lambda v: mean_squared_error(learn.ridge, X, Y, by=v),
    "cross_validate folds": lambda v: mean_squared_error(learn.ridge, X, Y, folds=v),
    "split": lambda v: [pj.Normal(part, 1).mean for part in pj.split(v)],
    "stratify": lambda v: pj.split(X, test=0.4, stratify=v),
    # Optimisers and networks.
    "optimize start": lambda v: pj.optimize(distance, v, args=(X,)).value,
    "optimize bounds": lambda v: pj.optimize(distance, X + 5, args=(X,), bounds=(v, None)).x,
    "train X": lambda v: train(beside(v), Y).history,
    "train y": lambda v: train(TABLE, v).history,
    "validation": lambda v: train(TABLE, Y, validation=(TABLE, v)).history,
    "layer": lambda v: nn.Dense(2, 1)(beside(v)),
    # Plots.
    "decision_regions": lambda v: drawn(
        partial(pj.plot.decision_regions, resolution=2), fitted("logistic"), TABLE, v
    ),
    "clusters": lambda v: drawn(pj.plot.clusters, fitted("kmeans"), beside(v)),
    "density": lambda v: drawn(pj.plot.density, learn.histogram(V), v),
    "shrinkage": lambda v: drawn(pj.plot.shrinkage, fitted("free"), "u", getattr(v, "array", v)),
}


def outcome(call, value):
    """The numbers that come back, or None for a refusal."""
    try:
        found = call(value)
    except (ValueError, pj.InferenceWarning):
        return None
    return np.concatenate([np.ravel(np.asarray(x, float)) for x in jax.tree.leaves(found)])


def same(one, other):
    if one is None or other is None:
        return one is other
    return one.shape == other.shape and np.allclose(one, other, rtol=1e-6, equal_nan=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
def test_every_form_is_read_as_its_numbers_and_a_missing_value_as_nan(name):
    call = CALLS[name]
    whole = outcome(call, V)
    with_nan = outcome(call, np.where(IS_GAP, np.nan, V))
    assert whole is not None
    assert not same(whole, with_nan)
    for form, make in FORMS.items():
        assert same(outcome(call, make(np.zeros_like(IS_GAP))), whole), form
        assert same(outcome(call, make(IS_GAP)), with_nan), form


@pytest.mark.slow
@pytest.mark.parametrize("name", READERS_OF_ROWS)
def test_labels_are_matched_with_the_fitted_columns(name):
    read = READERS_OF_ROWS[name]
    other_order = TABLE[["b", "a"]]
    for table in (other_order, other_order.to_dict("list"), other_order.to_dict("records")):
        assert_allclose(read(table), read(TABLE))
    row = other_order.iloc[GAP]
    for labelled in (row, row.to_dict(), [row]):
        assert_allclose(np.ravel(read(labelled)), np.ravel(read(TABLE.iloc[[GAP]])))
    with pytest.raises(pj.DataError, match="column 'a'"):
        read(row.rename({"a": "c"}))


def test_series_that_go_together_are_paired_by_position():
    y = pd.Series(Y, range(len(Y))[::-1])
    x = pd.Series(V)
    for call in (
        lambda x, y: line(x, y).log_density({"b": 1.0}),
        lambda x, y: learn.ridge({"a": x, "b": y}, y).coefficients,
        lambda x, y: conjugate.normal_normal(pj.Normal(), y, x, by=x).loc,
        lambda x, y: pj.Normal(x, 1).log_prob(y),
        lambda x, y: mean_squared_error(learn.ridge, x, y),
    ):
        assert_allclose(call(x, y), call(V, Y))


def test_values_for_named_things_are_matched_by_name():
    prior = pd.Series({"ill": 1, "well": 99})
    logs = np.log(pd.Series({"well": 0.05, "ill": 0.9}))
    for log_likelihood in (logs, logs.to_frame().T):
        assert conjugate.bayes_rule(prior, log_likelihood)[0] == pytest.approx(0.9 / 5.85)
    for penalty in ({"b": 2.0, "a": 1.0}, pd.Series({"b": 2.0, "a": 1.0})):
        assert learn.additive_model(TABLE, Y, penalty, knots=3).penalties.tolist() == [1, 2]
    assert learn.wald_power(prior, 1.0).index.equals(prior.index)
    table = TABLE.assign(g=list("xy") * 6)
    for row in (table.iloc[1][::-1], table.iloc[1].to_dict()):
        assert_allclose(learn.one_hot(row, like=table), learn.one_hot(table)[1:2])


def test_a_masked_code_of_groups_is_refused():
    with pytest.raises(pj.DataError, match=r"missing.*row 1"):
        line(pj.Groups(np.ma.array([0, 1], mask=[0, 1]), ("a", "b")), [1, 2])
