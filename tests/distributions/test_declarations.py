"""Families say what they are. A user's class is never judged by its attributes' names."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import probjax as pj
from probjax.distributions.base import is_built_in

Y = np.random.default_rng(0).normal(1.0, 2.0, 12)


class ByPrecision(pj.Distribution):
    """A normal whose `loc` is minus its mean, `scale` its precision, and `base` a mere number."""

    support = pj.real

    def __init__(self, loc, scale):
        self.loc, self.scale, self.base = loc, scale, 2.0

    def log_prob(self, x):
        return jax.scipy.stats.norm.logpdf(x, -self.loc, self.scale**-0.5)


class NormalByPrecision(pj.Normal):
    log_prob = ByPrecision.log_prob


class PositiveNormal(pj.Normal):
    support = pj.positive


class StandardNormal(pj.Normal):
    def __init__(self, loc):
        super().__init__(loc, 1.0)


IMPOSTORS = pytest.mark.parametrize("family", [ByPrecision, NormalByPrecision])


def with_slots(distribution):
    leaves, structure = jax.tree.flatten(distribution)
    return structure.unflatten(range(len(leaves))), leaves


@pytest.mark.parametrize(
    ("distribution", "expected"),
    [
        (pj.Normal(2, 3), (2, 3, ())),
        (pj.Gumbel(2, 3), (2, 3, ())),
        (pj.LogNormal(2, 3), (2, 3, ())),
        (pj.StudentT(4, 2, 3), (2, 3, (4,))),
        (pj.MultivariateNormal(2, [[9.0]]), (2, None, (9,))),
        (pj.HalfNormal(3), None),
        (pj.Truncated(pj.Normal(2, 3), 0), None),
        (ByPrecision(2.0, 3.0), None),
        (NormalByPrecision(2, 3), None),
        (PositiveNormal(2, 3), None),
    ],
)
def test_location_and_scale_are_declared_as_slots(distribution, expected):
    slots, leaves = with_slots(distribution)
    assert jax.tree.map(leaves.__getitem__, slots._location_scale()) == expected


@pytest.mark.parametrize(
    ("distribution", "start", "hidden", "elementwise", "built_in"),
    [
        (pj.Normal(2, 3), (2, 3), False, True, True),
        (pj.Truncated(pj.Laplace(2, 3), 0), (2, 3), False, True, True),
        (pj.ZeroInflated(pj.Poisson(2), 0.5), None, False, True, True),
        (pj.Truncated(pj.Categorical([0.2, 0.3, 0.5]), 1), None, False, False, True),
        (pj.Dirichlet([1, 2]), None, False, False, True),
        (pj.Mixture([0.5, 0.5], pj.Normal([0, 1])), None, True, False, True),
        (pj.Mixture([0.5, 0.5], ByPrecision(np.ones(2), 1.0)), None, True, False, False),
        (pj.Truncated(NormalByPrecision(2, 3), 0), None, False, False, False),
        (ByPrecision(2.0, 3.0), None, False, False, False),
        (PositiveNormal(2, 3), None, False, False, False),
        (StandardNormal(2), (2, 1), False, False, False),
    ],
)
def test_the_other_declarations(distribution, start, hidden, elementwise, built_in):
    slots, leaves = with_slots(distribution)
    typical = slots._typical_start()
    assert (typical and (leaves[typical.centre], leaves[typical.spread])) == start
    assert slots._has_hidden_states() == hidden
    assert slots._has_elementwise_parameters() == elementwise
    assert is_built_in(slots) == built_in


@IMPOSTORS
def test_a_fit_under_a_lookalike_term(family):
    @pj.model
    def plain(m, y):
        m.observe("y", family(m.param("loc"), m.param("precision", pj.positive)), y)

    fit = pj.fit_mle(plain(Y))
    assert fit.params == pytest.approx({"loc": -Y.mean(), "precision": 1 / Y.var()}, rel=1e-5)
    assert fit.se["loc"] == pytest.approx(Y.std() / np.sqrt(len(Y)), rel=1e-4)


@pytest.mark.slow
@IMPOSTORS
def test_integrating_out_effects_with_a_lookalike_prior(family):
    @pj.model
    def effects(m, y):
        prior = family(m.param("loc"), m.param("precision", pj.positive))
        m.observe("y", pj.Normal(m.param("u", prior, shape=len(y)), 1), y)

    fit = pj.fit_mle(effects(Y), integrate="u")
    assert fit.params["loc"] == pytest.approx(-Y.mean(), rel=1e-4)
    assert fit.params["precision"] == pytest.approx(1 / (Y.var() - 1), rel=1e-4)
    assert fit.log_likelihood == pytest.approx(stats.norm(Y.mean(), Y.std()).logpdf(Y).sum())


@pytest.mark.slow
@IMPOSTORS
def test_sampling_under_a_lookalike_prior(family):
    @pj.model
    def chain(m):
        m.param("u", family(m.param("loc", pj.Normal(3, 1)), 0.25))

    post = pj.sample(chain())
    assert post.info["centering"] == {}
    assert post["u"].mean() == pytest.approx(-3, abs=4 * pj.mcse(post["u"]))
    assert post["u"].std() == pytest.approx(np.sqrt(5), abs=4 * pj.mcse(post["u"], "sd"))


@pytest.mark.slow
def test_sampling_under_a_normal_with_another_support():
    @pj.model
    def folded(m):
        m.param("u", PositiveNormal(0, m.param("scale", pj.Gamma(20, 10))))

    post = pj.sample(folded())
    assert post.info["centering"] == {}
    assert post["u"].mean() == pytest.approx(2 * np.sqrt(2 / np.pi), abs=4 * pj.mcse(post["u"]))


@pytest.mark.slow
def test_a_subclass_with_a_vector_of_its_own_is_not_sliced_by_state():
    class Shifted(pj.Normal):
        def __init__(self, loc, shifts):
            super().__init__(loc, 1.0)
            self.shifts = shifts

        batch_shape = property(lambda self: self.loc.shape)

        def log_prob(self, x):
            return jax.scipy.stats.norm.logpdf(x, self.loc + self.shifts.sum())

    mixture = pj.Mixture([0.3, 0.7], Shifted(np.array([0.0, 2.0]), np.array([1.0, 0.5])))
    expected = np.log(stats.norm([1.5, 3.5]).pdf(Y[:, None]) @ [0.3, 0.7])
    np.testing.assert_allclose(mixture.log_prob(Y), expected)


class _Pair(pj.Distribution):
    def __init__(self, centre):
        self.centre = jnp.asarray(centre)

    def log_prob(self, x):
        return jax.scipy.stats.norm.logpdf(x, self.centre).sum(-1)


class OnClass(_Pair):
    support = pj.real
    event_shape = (2,)


class OnInstance(_Pair):
    def __init__(self, centre):
        super().__init__(centre)
        self.support = pj.real
        self.event_shape = (2,)


class AsProperties(_Pair):
    support = property(lambda self: pj.real)
    event_shape = property(lambda self: self.centre.shape[-1:])


PAIRS = pytest.mark.parametrize("pair", [OnClass, OnInstance, AsProperties])
ROWS = Y.reshape(6, 2)
CENTRES = np.array([[0.0, 1.0], [2.0, -1.0]])


@PAIRS
def test_vectors_as_a_term_and_as_a_prior(pair):
    @pj.model
    def means(m, y):
        centre = m.param("centre", pair([1.0, -1.0]))
        m.observe("y", pair(centre), y, where=np.arange(6) > 0)

    fit = pj.fit_map(means(ROWS))
    np.testing.assert_allclose(fit.params["centre"], (ROWS[1:].sum(0) + np.array([1, -1])) / 6)
    np.testing.assert_allclose(fit.se["centre"], [6**-0.5] * 2)


@PAIRS
def test_vectors_with_hidden_states(pair):
    initial = np.array([0.3, 0.7])
    transition = np.array([[0.9, 0.1], [0.2, 0.8]])

    @pj.model
    def both(m, y):
        states = pair(m.param("centres", shape=(2, 2)))
        m.observe("mixture", pj.Mixture(initial, states), y)
        m.observe("chain", pj.HiddenMarkov(initial, transition, states), y)
        m.param("free", pj.Mixture(initial, states))

    densities = stats.norm(CENTRES).pdf(ROWS[:, None]).prod(-1)
    forward = initial * densities[0]
    for row in densities[1:]:
        forward = forward @ transition * row
    terms = both(ROWS).terms({"centres": CENTRES, "free": ROWS[0]})
    assert terms["mixture"] == pytest.approx(np.log(densities @ initial).sum())
    assert terms["chain"] == pytest.approx(np.log(forward.sum()))
    assert terms["free"] == pytest.approx(np.log(densities[0] @ initial))


def test_bounds_that_differ_by_state_and_by_element():
    class Box(pj.Distribution):
        support = property(lambda self: pj.interval(0, self.high))
        event_shape = (2,)

        def __init__(self, high):
            self.high = np.array(high)

    support = pj.Mixture(special.softmax(np.zeros(3)), Box([[1.0, 5], [2, 4], [1, 3]])).support
    assert support.contains(np.array([[1.5, 4.5], [2.5, 1.0]])).tolist() == [True, False]


def test_a_density_for_each_element_of_the_event_is_summed():
    class Unsummed(OnClass):
        def log_prob(self, x):
            return jax.scipy.stats.norm.logpdf(x, self.centre)

    @pj.model
    def means(m, y):
        m.observe("y", Unsummed(m.param("centre", shape=2)), y)

    expected = stats.norm(CENTRES[0]).logpdf(ROWS).sum()
    assert means(ROWS).log_density({"centre": CENTRES[0]}) == pytest.approx(expected)


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: pj.Truncated(OnClass([0.0, 1.0]), 0),
        lambda: pj.Mixture([0.5, 0.5], OnClass([0.0, 1.0])),
        lambda: OnClass([0.0, 1.0]).sample(jax.random.key(0)),
    ],
)
def test_what_vectors_cannot_do_names_the_support_and_the_event_shape(attempt):
    with pytest.raises((ValueError, NotImplementedError), match=r"(?=.*support)(?=.*event_shape)"):
        attempt()


def test_a_support_may_come_from_any_base_class():
    class Positive:
        support = pj.positive

    class Mixed(_Pair, Positive):
        pass

    assert Mixed.support is Mixed(0.0).support is pj.positive
    assert not hasattr(_Pair(0.0), "support")


def test_help_shows_a_familys_own_arguments():
    assert list(inspect.signature(pj.Gamma).parameters) == ["alpha", "rate", "scale"]
