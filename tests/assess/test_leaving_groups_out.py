from dataclasses import replace

import arviz
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import probjax as pj
from probjax.assess.cubature import finer_and_finer
from probjax.assess.grouping import read_grouping
from probjax.assess.ownership import IDLE, SHARED, find_ownership
from probjax.modeling.analysis import analyse
from tests.assess.exact import draw_hierarchy, posterior_of

DRAWS = 2000
SCHOOL = np.repeat(np.arange(12), 6)
ROOM = np.repeat(np.arange(24), 3)
NAMES = np.array(list("lkjihgfedcba"))[SCHOOL]


@pj.model
def nested(m, school, room, y, z, weights):
    mu = m.param("mu", pj.Normal(0, 1))
    a = m.param("a", pj.Normal(mu, 1), over=school)
    b = m.param("b", pj.Normal(a[room.per_group(school).codes], 0.5), over=room)
    m.observe("y", pj.Normal(b[room.codes], 1), y, weights=weights)
    m.observe("z", pj.Normal(a, 2), z)


@pytest.mark.slow
def test_nested_normal_effects_against_the_closed_form(tmp_path):
    rng = np.random.default_rng(0)
    weights = rng.integers(0, 3, 72) * 1.0
    # All is linear in standard normals: the mean, and the schools' and the rooms' deviations.
    mu = np.eye(1, 37)
    a = mu + np.eye(12, 37, 1)
    b = np.repeat(a, 2, axis=0) + 0.5 * np.eye(24, 37, 13)
    truth = rng.normal(size=37)
    y, z = rng.normal(b[ROOM] @ truth), rng.normal(a @ truth, 2)
    copies = np.repeat(np.arange(72), weights.astype(int))
    design, values = np.vstack([b[ROOM][copies], a]), np.append(y[copies], z)
    noise, school = np.repeat([1.0, 4.0], [len(copies), 12]), np.append(SCHOOL[copies], range(12))
    covariance = design @ design.T + np.diag(noise)
    gain = np.linalg.solve(covariance, design).T
    latent = rng.multivariate_normal(gain @ values, np.eye(37) - gain @ design, DRAWS)
    draws = {"mu": latent @ mu[0], "a": (latent @ a.T)[:, ::-1], "b": latent @ b.T}

    def log_marginal(rows):
        return stats.multivariate_normal(cov=covariance[np.ix_(rows, rows)]).logpdf(values[rows])

    exact = [log_marginal(school >= 0) - log_marginal(school != own) for own in range(11, -1, -1)]
    model = nested(NAMES, pj.groups(ROOM), np.where(weights > 0, y, np.nan), z[::-1], weights)
    found = pj.loo(posterior_of(model, draws), by="school")
    assert found.labels == tuple("abcdefghijkl")
    assert found.integrated == ("a", "b")
    # A group's log likelihood has a posterior sd of under 1.
    np.testing.assert_allclose(found.pointwise, exact, atol=4 / np.sqrt(DRAWS))
    found.save(tmp_path / "loo")
    again = pj.load(tmp_path / "loo")
    assert again.to_frame().elpd["c"] == found.pointwise[2]
    assert "12 groups" in repr(again)


@pj.model
def rates(m, site, y):
    sd = m.param("sd", pj.LogNormal(0, 0.5))
    m.observe("y", pj.Poisson(log_rate=sd * m.param("z", pj.Normal(), over=site)[site.codes]), y)


@pytest.mark.slow
def test_counts_against_posteriors_that_leave_a_group_out():
    rng = np.random.default_rng(1)
    y = rng.poisson(np.exp(rng.normal(size=12))[SCHOOL])
    sd, u = np.geomspace(0.2, 5, 200), np.linspace(-12, 6, 1500)
    rows = stats.poisson.pmf(y[:, None], np.exp(u)).reshape(12, 6, -1).prod(axis=1)
    groups = rows @ stats.norm.pdf(u[:, None], 0, sd) * (u[1] - u[0])
    whole = stats.norm.pdf(np.log(sd), 0, 0.5) * groups.prod(axis=0)
    exact = np.log(whole.sum() / (whole / groups).sum(axis=1))

    sds, effects = draw_hierarchy(sd, whole, u, rows, DRAWS)
    post = posterior_of(rates(pj.groups(SCHOOL), y), {"sd": sds, "z": effects / sds[:, None]})
    found = pj.loo(post, by="site")
    spread = np.sqrt((whole / groups**2).sum(1) * whole.sum() / (whole / groups).sum(1) ** 2 - 1)
    errors = spread / np.sqrt(DRAWS)
    assert np.all(np.abs(found.pointwise - exact) < 4 * errors + 0.02)  # And that of integration.

    # The same groups under other names, which sort the other way.
    table = pj.compare({"numbers": found, "names": post}, by=pd.Series(NAMES))
    np.testing.assert_allclose(table[["elpd_diff", "se_diff"]], 0, atol=1e-9)
    rowwise = replace(found, labels=None, _partition=None)
    with pytest.raises(pj.DataError, match="same groups"):
        pj.stacking({"groups": found, "rows": rowwise})
    with pytest.raises(pj.DataError, match="leaves out rows"):
        pj.compare({"rows": rowwise}, by="site")


@pytest.mark.slow
def test_an_integral_with_two_modes_and_a_flat_effect_are_problems():
    @pj.model
    def squares(m, site, y):
        u = m.param("u", pj.Normal(0.3, 2), over=site)
        m.observe("y", pj.Normal(u[site.codes] ** 2 + m.param("flat") * (site == 0), 0.01), y)

    rng = np.random.default_rng(0)
    draws = {"u": rng.choice([-2.0, 2.0], (200, 3)), "flat": rng.normal(0, 0.01, 200)}
    draws["u"] += rng.normal(0, 0.002, (200, 3))
    with pytest.warns(pj.InferenceWarning):
        found = pj.loo(
            posterior_of(squares(pj.groups(range(3)), np.full(3, 4.0)), draws), by="site"
        )
    assert {"improper", "poor_approximation"} <= {problem.kind for problem in found.problems}


@pytest.mark.slow
def test_only_what_no_other_group_reads_is_integrated_out():
    @pj.model
    def tangle(m, site, y):
        own = m.param("own", pj.Normal(), shape=5)  # The last has no rows.
        crossed = m.param("crossed", pj.Normal(), shape=2)[jnp.arange(8) % 2]
        joint = m.param("joint", pj.ZeroSumNormal(), shape=4)
        walk = jnp.cumsum(m.param("walk", pj.Normal(), shape=4))
        m.observe("y", pj.Normal((own[:4] + joint + walk)[site] + crossed, 1), y)

    @pj.model
    def stepped(m, site, y):
        u = m.param("u", pj.Normal(), shape=4)
        m.observe("y", pj.Normal(u[site] + jnp.floor(u[0]), 1), y)

    @pj.model
    def switched(m, site, y):
        u = m.param("u", pj.Normal(), shape=4)
        on = m.param("on", pj.Bernoulli(logits=u[0]))
        m.observe("y", pj.Normal(u[site] + on, 1), y)

    def owners(function, held=slice(0)):
        structure = analyse(function(np.repeat(np.arange(4), 2), np.zeros(8)))
        x = np.random.default_rng(0).normal(size=(20, structure.target.layout.size))
        x[:, held] = 1
        grouping = read_grouping(structure, "site", {"y": np.ones(8)})
        return find_ownership(structure.target, x, grouping, 50).coordinates.tolist()

    assert owners(tangle) == [0, 1, 2, 3, IDLE, *[SHARED] * 8, 3]
    assert owners(stepped)[0] == SHARED
    assert owners(switched, held=-1) == [SHARED, 1, 2, 3, SHARED]


def test_labels_must_be_known_to_be_those_of_each_term():
    @pj.model
    def two(m, site, y, other):
        m.observe("y", pj.Normal(m.param("u", over=site)[site.codes], 1), y)
        m.observe("other", pj.Normal(m.param("mu"), 1), other)

    structure = analyse(two(list("aabc"), np.zeros(4), np.zeros(4)))
    frequencies = {"y": np.array([1, 1, 0, 1]), "other": np.ones(4)}
    grouping = read_grouping(structure, {"y": "site", "other": list("ccdd")}, frequencies)
    assert grouping.labels == ("a", "c", "d")
    assert [x.tolist() for x in grouping.codes.values()] == [[0, 0, -1, 1], [1, 1, 2, 2]]
    faults = [("site", "another term"), (list("ab"), "4 rows"), (list("aaaa"), "one group")]
    for by, message in [*faults, ({"y": "site"}, "no labels"), ("sight", "unknown")]:
        with pytest.raises(ValueError, match=message):
            read_grouping(structure, by, frequencies)


@pytest.mark.parametrize("dimension", [1, 2, 3, 6])
def test_the_finest_rule_integrates_a_skewed_density(dimension):
    *_, rule = finer_and_finer(dimension)
    logs = stats.loggamma.logpdf(rule.nodes, 9, -3 * np.log(9), 3).sum(axis=1)
    assert abs(special.logsumexp(logs + rule.log_weights)) < 0.02  # The error that is aimed at.


@pytest.mark.slow
def test_stacking_against_arviz_and_a_direct_search():
    @pj.model
    def level(m, y, centre, weights=None):
        m.observe("y", pj.Normal(m.param("mu", pj.Normal(centre, 0.1)), 1), y, weights=weights)

    def posteriors(y, weights):
        precision = 100 + weights.sum()
        noise = np.random.default_rng(0).normal(size=DRAWS) / np.sqrt(precision)
        centres = {"low": -1.5, "high": 2.0, "far": 9.0}
        return {
            name: posterior_of(
                level(y, centre, weights), {"mu": (100 * centre + weights @ y) / precision + noise}
            )
            for name, centre in centres.items()
        }

    y = np.random.default_rng(1).normal(np.repeat([-1.0, 1.5], [20, 10]))
    posts = posteriors(y, np.ones(30))
    found = pj.stacking(posts)
    theirs = arviz.compare({name: x.to_arviz(log_likelihood=True) for name, x in posts.items()})
    np.testing.assert_allclose(found, theirs.weight[found.index], atol=0.01)  # It rounds.

    frequencies = np.arange(30) % 3 + 1.0
    loos = {name: pj.loo(post) for name, post in posteriors(y, frequencies).items()}
    low, high = (np.exp(loos[name].pointwise) for name in ("low", "high"))
    best = optimize.brentq(
        lambda w: frequencies @ ((low - high) / (w * low + (1 - w) * high)), 0, 1
    )
    np.testing.assert_allclose(pj.stacking(loos), [best, 1 - best, 0], atol=1e-6)
    twins = pj.stacking(loos | {"twin": loos["low"]})
    np.testing.assert_allclose(twins[["low", "twin"]], best / 2, atol=1e-6)
    assert pj.stacking({"only": loos["far"]}).tolist() == [1]

    with pytest.raises(pj.DataError, match="not of the same data"):
        pj.stacking({"a": loos["low"], "b": posts["low"]})
    doubtful = replace(loos["low"], problems=(pj.Problem("pareto_k", ("y",), "Too high."),))
    with pytest.warns(pj.InferenceWarning, match="In 'low': Too high"):
        pj.stacking(loos | {"low": doubtful})
