"""Densities, draws and draws at new points, against dense algebra and scikit-learn's kernels."""

import jax
import numpy as np
import pytest
from scipy import integrate, interpolate, stats
from sklearn.gaussian_process import kernels as sk

import probjax as pj
from probjax.modeling.analysis import target_of
from probjax.processes.base import Points
from probjax.transforms.halving import halved
from probjax.transforms.noncentring import sparse_form, written_blocks
from tests.compiling import quick
from tests.processes import dense

TIMES = np.array([2, 4, 5, 6, 9, 10, 11, 14])
SPAN = 19
START = pj.Normal(1.5, 2.0)
MAP = pj.adjacency(dense.PAIRS, labels=range(dense.AREAS))
KERNEL = pj.kernels.Matern(1.2, 3.0, 2.5) + pj.kernels.Periodic(0.5, 1.1, 5.0) * pj.kernels.RBF(
    1, 9
)
SK_KERNEL = 1.2**2 * sk.Matern(3.0, nu=2.5) + 0.25 * sk.ExpSineSquared(1.1, 5.0) * sk.RBF(9)


def anchored(coefficients):
    """On the grid from time 0, with a start at the first of the times."""
    mean, covariance = dense.recursion(SPAN - 2, coefficients, 0.7, (1.5, 2.0))
    return np.pad(mean, (2, 0)), np.pad(covariance, (2, 0))


SERIES = {
    "walk": (pj.RandomWalk(0.7, initial=START), anchored([1])),
    "trend": (pj.RandomWalk(0.7, order=2, initial=START), anchored([2, -1])),
    "season": (pj.Seasonal(4, 0.7, initial=START), anchored([-1, -1, -1])),
    "halves": (pj.Seasonal(2, 0.7, initial=START), anchored([-1])),
    "ar1": (pj.AR(-0.8, 0.7, 3.0), dense.autoregression(SPAN, [-0.8], 0.7, 3.0)),
    "ar3": (pj.AR([0.9, -0.5, 0.3], 0.7, 3), dense.autoregression(SPAN, [0.9, -0.5, 0.3], 0.7, 3)),
    "partial": (pj.AR(partial=[0.6, -0.5], scale=1), dense.autoregression(SPAN, [0.9, -0.5], 1, 0)),
    "gp": (pj.GP(KERNEL, 2.0), (np.full(SPAN, 2.0), SK_KERNEL(np.arange(SPAN)[:, None]))),
}
FIELDS = {
    "icar": (pj.ICAR(MAP, 0.7), 0.49 * dense.icar()),
    "bym2": (pj.BYM2(MAP, 0.7, 0.8), 0.49 * (0.8 * dense.icar() + 0.2 * np.eye(dense.AREAS))),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SERIES)
def test_a_series_with_gaps_has_the_marginal_distribution_of_its_times(name):
    process, (mean, covariance) = SERIES[name]
    mean, covariance = mean[TIMES], covariance[np.ix_(TIMES, TIMES)]
    model = dense.model_of(process, np.r_[TIMES[::-1], 5])
    draws = model.simulate(4000)
    dense.assert_drawn_from(draws["x"], mean, covariance)
    np.testing.assert_allclose(draws["rows"], draws["x"][:, [7, 6, 5, 4, 3, 2, 1, 0, 2]])
    expected = stats.multivariate_normal(mean, covariance).logpdf(draws["x"][0])
    assert model.log_density({"x": draws["x"][0]}) == pytest.approx(expected, abs=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("name", SERIES)
def test_gaps_and_forecasts_are_drawn_given_the_fitted_values(name):
    process, (mean, covariance) = SERIES[name]
    values, new = np.sin(TIMES) * 2, [18, 3, 5, 7, 8, 13, 15, 18]
    new += [] if covariance[0, 0] == 0 else [0, 1]
    mean, covariance = dense.conditional(mean, covariance, TIMES, values)
    draws = dense.draws_given(process, TIMES, values, new, 4000)
    dense.assert_drawn_from(draws, mean[new], covariance[np.ix_(new, new)])


@pytest.mark.slow
def test_a_walk_takes_any_gap_and_runs_backwards_too():
    draws = dense.draws_given(pj.RandomWalk(2.0), [0.5, 2.5], [1.0, 5.0], [1, -0.25, 2.6], 4000)
    dense.assert_drawn_from(draws, [2, 1, 5], 4 * np.diag([0.5 * 1.5 / 2, 0.75, 0.1]))


@pytest.mark.slow
def test_a_scale_of_zero_continues_the_trend_exactly():
    process = pj.RandomWalk(0.0, order=2)
    draws = dense.draws_given(process, [0, 1, 4], [1.0, 3.0, 9.0], [-2, 2, 3, 10], 2)
    np.testing.assert_allclose(draws, [[-3, 5, 7, 21]] * 2)


@pytest.mark.slow
@pytest.mark.parametrize("name", FIELDS)
def test_a_field_is_scaled_part_by_part(name):
    process, covariance = FIELDS[name]
    model = dense.model_of(process, [8, 0, 0, 6])
    draws = model.simulate(4000)
    dense.assert_drawn_from(draws["x"], np.zeros(dense.AREAS), covariance)
    np.testing.assert_array_equal(draws["rows"], draws["x"][:, [8, 0, 0, 6]])
    expected = stats.multivariate_normal(cov=covariance, allow_singular=True).logpdf(draws["x"][0])
    assert model.log_density({"x": draws["x"][0]}) == pytest.approx(expected)


def test_the_scaling_of_a_map_of_several_blocks():
    cells = np.random.default_rng(0).permutation(180).reshape(12, 15)
    pairs = np.concatenate([np.c_[own[:-1].ravel(), own[1:].ravel()] for own in (cells, cells.T)])
    graph, precision = pj.adjacency(pairs)._graph, np.linalg.pinv(dense.icar(pairs, 180), 1e-10)
    np.testing.assert_allclose(graph.weights, -precision[tuple(graph.edges.T)])


@pj.model
def zero_sum(m):
    m.param("x", pj.ZeroSumNormal(0.7), over=list("abcde"))


@pytest.mark.slow
def test_zero_sum_normal():
    covariance = 0.49 * (np.eye(5) - 1 / 5)
    draws = zero_sum().simulate(4000)["x"]
    dense.assert_drawn_from(draws, np.zeros(5), covariance)
    expected = stats.multivariate_normal(cov=covariance, allow_singular=True).logpdf(draws[0])
    assert pj.ZeroSumNormal(0.7).log_prob(draws[0]) == pytest.approx(expected)
    assert pj.ZeroSumNormal(0.7).log_prob(draws[0] + 1) == -np.inf
    assert pj.ZeroSumNormal([1.0, 2.0]).sample(jax.random.key(0), (3, 5)).shape == (3, 2, 5)


def test_zero_sum_normal_treats_faults_as_other_families_do():
    key, prior = jax.random.key(0), pj.ZeroSumNormal(0.7)
    assert np.isnan(pj.ZeroSumNormal(-1).sample(key, 5)).all()
    assert np.isnan(prior.log_prob([np.nan, 1, 0, 0, 0]))
    with pytest.raises(pj.DataError, match="no draw of shape"):
        pj.ZeroSumNormal([1, 2]).sample_like(key, (5,))
    with pytest.raises(TypeError, match="JAX key"):
        prior.sample(0, 5)
    for summary in (lambda: prior.mean, prior.entropy, lambda: prior.cdf(0)):
        with pytest.raises(pj.ModelError, match="no length of their own"):
            summary()


BLOCKS = {
    **{name: (dense.model_of(p, [0]), covariance) for name, (p, covariance) in FIELDS.items()},
    "zero sum": (zero_sum(), 0.49 * (np.eye(5) - 1 / 5)),
    **{
        name: (dense.model_of(SERIES[name][0], TIMES), SERIES[name][1][1][np.ix_(TIMES, TIMES)])
        for name in ("trend", "season", "partial")
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("name", BLOCKS)
def test_the_block_and_its_sparse_form_integrate_to_one_and_have_the_covariance(name):
    model, covariance = BLOCKS[name]
    written = target_of(model)
    sparse = sparse_form(written, ["x"])
    origin, point = np.zeros(written.layout.size), np.sin(np.arange(written.layout.size))
    for target in (written, sparse):

        def expansion(x, target=target):
            slopes = jax.jacfwd(lambda x: target.evaluate(x).values["x"])(x)
            return (
                *jax.value_and_grad(target.log_density)(x),
                jax.hessian(target.log_density)(x),
                slopes,
            )

        height, slope, hessian, slopes = quick(expansion)(origin)
        inverse = np.linalg.inv(-hessian)
        volume = np.linalg.slogdet(2 * np.pi * inverse)[1] / 2
        assert height + slope @ inverse @ slope / 2 + volume == pytest.approx(0, abs=1e-9)
        np.testing.assert_allclose(slopes @ inverse @ slopes.T, covariance, atol=1e-9)
    slots = (written_blocks(sparse, ["x"]), sparse.program.outputs.values["x"])
    blocks, value = sparse.program.evaluate(slots, {"x": point})
    again = written.program.evaluate(written.program.outputs.values["x"], blocks)
    np.testing.assert_allclose(again, value, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("nu", [0.5, 1.5, np.inf])
def test_kernels_of_several_columns_and_their_bases(nu):
    length = np.array([0.9, 1.4])
    ours = pj.kernels.RBF(2, length) if nu == np.inf else pj.kernels.Matern(2, length, nu)
    points = np.random.default_rng(0).uniform(-1, 1, (6, 2))
    expected = 4 * sk.Matern(length, nu=nu)(points)
    np.testing.assert_allclose(ours._covariance(points[:, None] - points), expected)
    # A basis lacks the spectrum beyond its last frequency, and each point's image in each wall.
    reach = 5 * np.ptp(points, axis=0) / 2
    tails = 2 * stats.t(2 * nu).sf(length * 60 * np.pi / (2 * reach))
    images = 2 * sk.Matern(length, nu=nu)(np.zeros((1, 2)), np.diag(1.6 * reach))
    found = implied(pj.GP(ours, basis=60, boundary=5), points)
    np.testing.assert_allclose(found, expected, 0, 4 * (2 * tails.sum() + images.sum()))


def implied(process, points):
    at = Points(points, None, "x")
    domain = process._survey(at)

    def covariance(values):
        root = process._design(domain, at._replace(values=values)) * process._prior(domain).scale
        return root @ root.T

    return quick(covariance)(points)


def test_a_periodic_basis():
    points = np.array([0.0, 0.4, 1.7, 30.2])
    found = implied(pj.GP(pj.kernels.Periodic(2, 0.8, 3.0), basis=21), points)
    np.testing.assert_allclose(found, 4 * sk.ExpSineSquared(0.8, 3.0)(points[:, None]), atol=1e-6)


def test_a_spline_is_natural_and_centred_and_its_penalty_is_its_bending():
    x = np.random.default_rng(0).lognormal(size=60).round(1)
    process, at = pj.Spline(1.0, k=6), Points(x, None, "x")
    domain = process._survey(at)
    knots = np.quantile(np.unique(x), np.linspace(0, 1, 6))
    points = np.r_[x, knots, knots[-1] + 3]
    design = np.asarray(quick(lambda x: process._design(domain, at._replace(values=x)))(points))
    rows, natural = design[:60], interpolate.CubicSpline(knots, design[60:66], bc_type="natural")
    np.testing.assert_allclose(rows, natural(x), atol=1e-10)
    np.testing.assert_allclose(design[-1], natural(knots[-1]) + 3 * natural(knots[-1], 1))
    np.testing.assert_allclose(rows.sum(axis=0), 0, atol=1e-10)
    np.testing.assert_allclose(rows[:, 0], stats.zscore(x))
    assert np.mean(np.sum(rows[:, 1:] ** 2, axis=1)) == pytest.approx(1)
    ends = (knots[0], knots[-1])
    bending = integrate.quad_vec(
        lambda x: np.outer(natural(x, 2), natural(x, 2)), *ends, points=knots
    )
    np.testing.assert_allclose(bending[0] / bending[0][1, 1], np.diag([0, 1, 1, 1, 1]), atol=1e-8)


def test_a_bym2_in_two_halves_is_the_same_density():
    written = target_of(dense.model_of(FIELDS["bym2"][0], [0, 3]))
    split, point = halved(written, "x"), np.sin(np.arange(written.layout.size))
    assert [block.size for block in split.layout.blocks] == [dense.AREAS, dense.AREAS - 2]
    both = quick(
        lambda x: [(t.log_density(x), t.evaluate(x).values["rows"]) for t in (written, split)]
    )
    jax.tree.map(np.testing.assert_allclose, *both(point))
