"""Merged, reduced and balanced rows give the density that the model's own rows give."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest

import probjax as pj
from probjax.modeling.analysis import target_of
from probjax.transforms.choice import with_fewer_rows

ROWS = 12_000
rng = np.random.default_rng(0)
GROUP, KIND = rng.integers(50, size=ROWS), rng.integers(3, size=ROWS)
X = rng.normal(size=(ROWS, 3))
Y = X[:, 0] + np.sin(GROUP) + rng.normal(size=ROWS)
COUNTS = rng.poisson(np.exp(np.sin(GROUP)))
WEIGHTS = rng.integers(3, size=ROWS) / 2
MISSING = np.where(KIND == 0, np.nan, Y)


def model_of(term):
    @pj.model
    def model(m, group, kind, X):
        a, b = m.param("a", pj.Normal(0, 1), shape=50), m.param("b", shape=3)
        s = m.param("s", pj.HalfNormal(1), shape=3)
        distribution, value, options = term(a[group], b, s, kind, X)
        m.observe("y", distribution, value, **options)

    return model(GROUP, KIND, X)


CELLS = 150
# Each term, how it is shortened, and to how many rows.
TERMS = {
    "regression": (lambda a, b, s, k, X: (pj.Normal(X @ b, s[0]), Y, {}), "reduced", 4),
    "groups and columns": (
        lambda a, b, s, k, X: (pj.Normal(s[1] * a + X @ b + X[:, 0], s[0]), Y, {}),
        "reduced",
        54,
    ),
    "three scales, with weights": (
        lambda a, b, s, k, X: (pj.Normal(a + X @ b, s[k] * np.exp(Y / 9)), Y, {"weights": WEIGHTS}),
        "reduced",
        CELLS + 12,
    ),
    "rows left out": (
        lambda a, b, s, k, X: (pj.Normal(X @ b, s[0]), MISSING, {"where": KIND > 0}),
        "reduced",
        4,
    ),
    "a matrix of responses": (lambda a, b, s, k, X: (pj.Normal(b, s), X, {}), "reduced", 12),
    "yes or no": (
        lambda a, b, s, k, X: (pj.Bernoulli(logits=a + b[k]), Y > 0, {}),
        "merged",
        CELLS,
    ),
    "a probit": (
        lambda a, b, s, k, X: (pj.Bernoulli(pj.Normal().cdf(a)), Y > 0, {}),
        None,
        None,
    ),
    "a probability": (
        lambda a, b, s, k, X: (pj.Bernoulli(jax.nn.sigmoid(a)), Y > 0, {"where": KIND > 0}),
        "merged",
        50,
    ),
    "weighted counts": (
        lambda a, b, s, k, X: (pj.Poisson(s[k] * jnp.exp(a)), COUNTS, {"weights": WEIGHTS}),
        "merged",
        CELLS,
    ),
    "dispersed counts": (
        lambda a, b, s, k, X: (pj.NegativeBinomial(jnp.exp(a), s[0]), COUNTS, {}),
        "merged",
        len(set(zip(GROUP, COUNTS, strict=True))),
    ),
    "censored": (
        lambda a, b, s, k, X: (pj.Normal(b[k], s[0]), Y.round(), {"censored": Y > 1}),
        "merged",
        len(set(zip(KIND, Y.round() + 0.0, Y > 1, strict=True))),
    ),
    # These rows look alike, but each reads others.
    "a running sum": (
        lambda a, b, s, k, X: (pj.Poisson(log_rate=jnp.cumsum(a) / ROWS), COUNTS, {}),
        None,
        None,
    ),
    "shares": (
        lambda a, b, s, k, X: (pj.Poisson(ROWS * jnp.exp(a) / jnp.exp(a).sum()), COUNTS, {}),
        "merged",
        50,
    ),
    "a curve": (lambda a, b, s, k, X: (pj.Normal(jnp.tanh(X @ b), s[0]), Y, {}), None, None),
}


def assert_same_density(written, shorter):
    both = jax.jit(lambda x: [jax.value_and_grad(t.log_density)(x) for t in (written, shorter)])
    for x in np.random.default_rng(1).normal(size=(2, written.layout.size)):
        (expected, slope), (found, gradient) = both(x)
        np.testing.assert_allclose(found, expected, rtol=1e-11)
        np.testing.assert_allclose(gradient, slope, rtol=1e-9, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("name", TERMS)
def test_the_density_and_its_gradient_are_the_same(name):
    term, how, rows = TERMS[name]
    written = target_of(model_of(term))
    shorter, shortened = with_fewer_rows(written)
    assert {key: value for key, value in shortened.items() if value} == (
        {how: {"y": rows}} if how else {}
    )
    assert_same_density(written, shorter)


@pytest.mark.slow
def test_a_balanced_design_needs_no_gather():
    @pj.model
    def model(m, item, person, y):
        lines, ability = m.param("lines", shape=(40, 2)), m.param("ability", shape=300)
        line = lines[item]
        m.observe("y", pj.Laplace(line[:, 0] * ability[person] + line[:, 1], 1), y)

    item, person = np.mgrid[:40, :300].reshape(2, -1)
    for codes, gathers in ((person, 0), (np.roll(person, 1), 1)):
        written = target_of(model(item, codes, Y))
        shorter, _ = with_fewer_rows(written)
        assert [step.name for step in shorter.program.flow.steps].count("gather") == gathers
        assert_same_density(written, shorter)


def test_badly_scaled_data_keep_their_digits():
    """Raw sums of squares of these are about 1e22, and would leave nothing of the answer."""
    x = 1.7e9 + 100 * X[:, 0]
    y = 3e9 + 2 * x + Y

    @pj.model
    def line(m, x, y):
        m.observe("y", pj.Normal(m.param("a") + m.param("b") * x, 1.5), y)

    shorter, shortened = with_fewer_rows(target_of(line(x, y)))
    assert shortened["reduced"] == {"y": 3}
    with mpmath.workdps(40):
        squares = sum(
            (mpmath.mpf(v) - 3e9 - 2 * mpmath.mpf(u)) ** 2 for u, v in zip(x, y, strict=True)
        )
    exact = -float(squares) / 4.5 - ROWS * np.log(1.5 * np.sqrt(2 * np.pi))
    assert shorter.log_density(np.array([3e9, 2.0])) == pytest.approx(exact, abs=0.01)
