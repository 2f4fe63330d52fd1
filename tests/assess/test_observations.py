import jax.numpy as jnp
import numpy as np
import pytest

import probjax as pj
from probjax.modeling.analysis import analyse
from probjax.modeling.observations import Observations, observations_of, require_same
from probjax.runtime import storage

Y = np.random.default_rng(0).lognormal(size=8)
COUNTS = np.array([0, 2, 1, 0, 5, 2, 0, 1])
FLIPS = np.array([0, 1, 1, 0, 0, 1, 0, 1])
X = np.linspace(-1, 1, 8)
TOP = np.sort(Y)[-3]
CLIPPED = np.minimum(Y, TOP)
ZEROS = Y * FLIPS
SHARES = Y.reshape(4, 2) / Y.reshape(4, 2).sum(1, keepdims=True)


def normal(a):
    return pj.Normal(a, 1)


def poisson(a):
    return pj.Poisson(log_rate=a)


def coin(a):
    return pj.Bernoulli(logits=a)


def joint(a):
    return pj.MultivariateNormal(a * jnp.ones(8), np.eye(8))


def tobit(a):
    return pj.Censored(normal(a), low=0)


def top_coded(a):
    return pj.Censored(normal(a), high=TOP)


def hurdle(a):
    return pj.ZeroInflated(pj.LogNormal(a, 1), 0.3)


def chain(a):
    return pj.HiddenMarkov([0.5, 0.5], np.eye(2), tobit(a + jnp.arange(2.0)))


def of(family, *values, **options):
    """A function that gives the record of a term for each of the values."""

    @pj.model
    def model(m, values, options):
        a = m.param("a")
        for number, value in values.items():
            m.observe(f"y{len(values)}{number}", family(a), value, **options)

    return lambda: observations_of(analyse(model(dict(enumerate(values)), options)))


def same(a, b, ordered):
    return require_same(a(), b(), ["a", "b"], ordered=ordered) is None


SAME = {
    "families of counts": (of(poisson, COUNTS), of(lambda a: pj.NegativeBinomial(1, 2), COUNTS)),
    "families of amounts": (of(normal, Y), of(lambda a: pj.LogNormal(a, 1), Y)),
    "bool and float": (of(coin, FLIPS == 1), of(poisson, FLIPS * 1.0)),
    "float32": (of(normal, Y), of(normal, Y.astype(np.float32))),
    "last digit": (of(normal, Y), of(normal, np.nextafter(Y, 9))),
    "dropped": (of(normal, Y[1:]), of(normal, np.r_[np.nan, Y[1:]], where=X > -1)),
    "truncated": (of(normal, Y), of(lambda a: pj.Truncated(normal(a), low=0), Y)),
    "ways to censor": (of(normal, CLIPPED, censored=Y >= TOP), of(top_coded, Y)),
    "masses at zero": (of(tobit, ZEROS), of(hurdle, ZEROS)),
    "two terms": (of(normal, Y), of(normal, Y[:3], Y[3:])),
}
REARRANGED = {
    "order": (of(normal, Y), of(normal, Y[::-1])),
    "frequencies": (of(poisson, COUNTS), of(poisson, [0, 1, 2, 5], weights=[3, 2, 2, 1])),
    "one vector": (of(normal, Y), of(joint, Y)),
    "one sequence": (of(tobit, ZEROS), of(chain, ZEROS)),
    "equal values left out": (of(coin, FLIPS, where=X[1] != X), of(coin, FLIPS, where=X[2] != X)),
}
DIFFERENT = {
    "tiny": (of(normal, Y * 1e-60), of(normal, Y * 1e-63), "same values"),
    "offset": (of(normal, Y + 1e9), of(normal, np.float32(Y + 1e9)), "same values"),
    "eighth digit": (of(normal, Y), of(normal, Y * (1 + 1e-10)), "seven digits"),
    "rows": (of(normal, Y, where=X > 0), of(normal, Y, where=X < 0), "same values"),
    "weights": (of(normal, Y, weights=2 + X), of(normal, Y, weights=2 - X), "equally often"),
    "binomial": (of(coin, FLIPS), of(lambda a: pj.Binomial(4, logits=a), [2, 2]), "8 and 2"),
    "censoring": (of(poisson, COUNTS), of(poisson, COUNTS, censored=X > 0), "censor"),
    "censored rows": (of(normal, Y, censored=X < 0), of(normal, Y, censored=X > 0), "censor"),
    "limit": (of(normal, CLIPPED), of(top_coded, CLIPPED), "mass"),
    "mass": (of(coin, FLIPS), of(normal, FLIPS), "8 and 0 of the 8"),
    "some masses": (of(hurdle, ZEROS), of(normal, ZEROS), "4 and 0 of the 8"),
    "simplex": (of(lambda a: pj.Dirichlet(np.ones(2)), SHARES), of(normal, SHARES), "dimension"),
}


@pytest.mark.parametrize("case", SAME)
def test_the_same_data_in_another_form_compare(case):
    assert same(*SAME[case], ordered=True)


@pytest.mark.parametrize("case", REARRANGED)
def test_rearranged_data_compare_in_total_but_not_row_by_row(case):
    assert same(*REARRANGED[case], ordered=False)
    with pytest.raises(pj.DataError, match="rows"):
        same(*REARRANGED[case], ordered=True)


@pytest.mark.parametrize("case", DIFFERENT)
def test_other_data_are_refused_with_the_cause(case):
    a, b, cause = DIFFERENT[case]
    with pytest.raises(pj.DataError, match=cause):
        same(a, b, ordered=False)


@pj.model
def line(m, x, y, by_hand=False):
    distribution = coin(m.param("b") * x)
    if by_hand:
        m.add("y", distribution.log_prob(y))
    else:
        m.observe("y", distribution, y)


def of_line(*data):
    return lambda: observations_of(analyse(line(*data)))


def test_shuffled_responses_are_told_from_shuffled_rows():
    assert same(of_line(X, FLIPS), of_line(X[::-1], FLIPS[::-1]), ordered=False)
    with pytest.warns(pj.InferenceWarning, match="other rows of 'x'"):
        same(of_line(X, FLIPS), of_line(X, 1 - FLIPS), ordered=False)


def test_a_likelihood_written_by_hand_is_never_refused():
    assert same(of_line(X, FLIPS), of_line(X, FLIPS, True), ordered=True)
    with pytest.warns(pj.InferenceWarning, match="cannot be established"):
        same(of_line(X, FLIPS, True), of_line(X, 1 - FLIPS, True), ordered=True)


def test_the_record_compiles_nothing_and_can_be_saved(compilations, tmp_path):
    structure = analyse(line(X, FLIPS))
    compilations.clear()
    record = observations_of(structure)
    assert not compilations
    storage.write(tmp_path / "record", "test", record)
    assert storage.read(tmp_path / "record", "test", [Observations]) == record
