"""Posteriors, fits and bootstraps find quantities and rows by the same names."""

import numpy as np
import pandas as pd
import pytest

import probjax as pj

COUNTIES = ["Anoka", "Lac qui Parle", "St. Louis, [north]"]
Y = np.random.default_rng(0).normal([0, 3, 6], 1, (20, 3))
ROWS = [f"u[{county}]" for county in COUNTIES]


@pj.model
def counties(m, y):
    u = m.param("u", pj.Normal(0, 10), over=COUNTIES)
    sigma = m.param("sigma", pj.HalfNormal(2))
    m.derive("powers", u[:, None] ** np.array([1, 2]), over=COUNTIES)
    m.observe("y", pj.Normal(u, sigma), y)


@pytest.fixture(scope="module")
def post():
    return pj.sample(counties(Y))


@pytest.fixture(scope="module")
def fit():
    return pj.fit_mle(counties(Y))


@pytest.fixture(scope="module")
def boot(fit):
    return pj.bootstrap(fit, 50)


@pytest.fixture(params=["post", "fit", "boot"])
def result(request):
    return request.getfixturevalue(request.param)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("names", "rows"),
    [
        ("u", ROWS),
        (ROWS[2], ROWS[2:]),
        (["powers[Anoka,1]", "sigma", "u"], ["powers[Anoka,1]", "sigma", *ROWS]),
        ((ROWS[1], ROWS[0], ROWS[1]), [ROWS[1], ROWS[0], ROWS[1]]),
        ([], []),
    ],
)
def test_rows_come_in_the_order_asked(result, names, rows):
    expected = result.summary(0.8).loc[rows]
    pd.testing.assert_frame_equal(
        result.summary(0.8, names=names), expected, check_index_type=False
    )


@pytest.mark.slow
@pytest.mark.parametrize(("wrong", "meant"), [("sigm", "sigma"), ("u[Anok]", r"u\[Anoka\]")])
def test_an_unknown_name_gets_a_suggestion(result, post, wrong, meant):
    with pytest.raises(pj.ModelError, match=f"Did you mean '{meant}'"):
        result.summary(names=["u", wrong])
    with pytest.raises(KeyError, match=f"Did you mean '{meant}'"):
        post[wrong]


def test_a_row_of_a_fit_and_of_a_bootstrap(fit, boot):
    row = fit.summary(names=ROWS[1]).iloc[0]
    se = np.sqrt(Y.var(axis=0).mean() / len(Y))
    assert [row["estimate"], row["se"]] == pytest.approx([Y[:, 1].mean(), se], rel=1e-5)
    replicas = boot.replicas["u"][:, 1]
    expected = [Y[:, 1].mean(), replicas.std(ddof=1), *np.quantile(replicas, [0.1, 0.9])]
    assert boot.summary(0.8, names=ROWS[1]).iloc[0].tolist() == pytest.approx(expected)


def test_the_draws_of_a_row(post):
    draws = post.draws["u"][:, :, 1]
    np.testing.assert_array_equal(post[ROWS[1]], draws)
    np.testing.assert_allclose(post["powers[Lac qui Parle,1]"], draws**2)
    assert not post[ROWS[1]].flags.writeable
    assert post.interval(ROWS[1], 0.8) == pytest.approx(np.quantile(draws, [0.1, 0.9]))
    row = post.summary(names=ROWS[1]).iloc[0]
    assert [row["mean"], row["r_hat"]] == pytest.approx([draws.mean(), pj.r_hat(draws)])


def test_only_the_rows_asked_for_are_computed(post, monkeypatch):
    sizes = []

    def counting(draws):
        sizes.append(draws.shape[-1])
        return pj.mcse(draws)

    monkeypatch.setattr("probjax.results.posterior.mcse", counting)
    post.summary(names=["powers[Anoka,1]", "sigma"])
    assert sum(sizes) == 2


def test_a_frame_of_the_draws(post):
    frame = post.to_frame()
    assert frame.index.names == ["chain", "draw"]
    assert frame.shape == (4000, 10)
    assert list(frame.columns) == list(post.summary().index)
    assert frame.loc[(2, 7), "powers[Lac qui Parle,0]"] == post.draws["powers"][2, 7, 1, 0]
    np.testing.assert_array_equal(frame["sigma"].unstack(), post.draws["sigma"])
    frame.iloc[0, 0] = np.nan
    assert np.isfinite(post["u"]).all()
