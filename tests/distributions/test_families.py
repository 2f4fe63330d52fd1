"""The same checks for every scalar family in the table of `oracles`."""

import functools
import itertools
from types import SimpleNamespace

import jax
import mpmath as mp
import numpy as np
import pytest
from scipy import integrate, special, stats

from tests.compiling import quick, quick_key
from tests.distributions.oracles import CASES

# The scope keeps a family's tests together, so that parallel workers do not each compile it.
pytestmark = [pytest.mark.slow, pytest.mark.parametrize("name", CASES, scope="module")]

LEVELS = np.array([0, 1e-80, 1e-7, 0.02, 0.45, 0.8, 1 - 1e-9, 1, 1.5])
DRAWS = 4000
ODD_VALUES = [-np.inf, -1e300, -0.5, 0, 0.5, 1, 1e300, np.inf, np.nan]


@functools.cache
def results(name):
    """All that the tests look at, from two programs, since compiling is what takes the time."""
    case = CASES[name]
    settings = np.array(case.settings + case.invalid, float)

    def describe(parameters, levels, key):
        d, ordinary = case.make(*parameters.T), case.make(*parameters[0])
        return {
            "quantiles": d.quantile(levels),
            "draws": d.sample(key, DRAWS),
            "moments": ordinary._mean_and_variance(),
            "entropy": ordinary.entropy() if ordinary._entropy() is not None else None,
        }

    found = SimpleNamespace(
        **jax.tree.map(np.asarray, quick(describe)(settings, LEVELS[:, None], quick_key()))
    )
    found.discrete = case.make(*settings[0]).support.discrete
    found.valid = len(case.settings)
    # The quantiles, a point beyond what any probability short of 1 reaches, and odd values.
    inner = np.nan_to_num(found.quantiles[1:-2], nan=1.0).clip(-1e300, 1e300)
    far = inner[-1] + 3 * (inner[-1] - inner[-2]) + found.discrete
    found.x = np.vstack([inner, far, np.repeat(np.c_[ODD_VALUES], len(settings), 1)])
    points = np.dstack([found.x, np.broadcast_to(settings, (len(found.x), *settings.shape))])
    found.points = points
    found.free = [
        i for i in range(points.shape[-1]) if i > case.counts or not (i or found.discrete)
    ]

    found.values, found.slopes, found.curvature, found.inside = derivatives(
        case, points, found.free
    )
    return found


def derivatives(case, points, free):
    """The log density and log tails at each point, their gradients and their Hessians.

    Each point is repeated for every function and every column of its Hessian. One forward pass
    over one reverse pass then gives them all, and every array is a vector of one length.
    """
    shape = (*points.shape[:-1], 3, max(len(free), 1))
    *_, function, column = (index.ravel() for index in np.indices(shape))
    arguments = list(np.repeat(points.reshape(-1, points.shape[-1]), shape[-2] * shape[-1], 0).T)

    def differentiate(arguments, weights, direction):
        def three(moved):
            x, *parameters = (moved.get(i, fixed) for i, fixed in enumerate(arguments))
            d = case.make(*parameters)
            return [d.log_prob(x), *d._log_tails(x)], d.support.contains(x)

        def gradient(moved):
            values, pull_back, inside = jax.vjp(three, moved, has_aux=True)
            return pull_back(weights)[0], (values, inside)

        return jax.jvp(gradient, ({i: arguments[i] for i in free},), (direction,), has_aux=True)

    weights = [1.0 * (function == k) for k in range(3)]
    direction = {i: 1.0 * (column == j) for j, i in enumerate(free)}
    program = quick(differentiate, fused=False)
    slopes, curvature, (values, inside) = program(arguments, weights, direction)

    def stacked(vectors):
        return np.transpose([np.asarray(v) for v in vectors]).reshape(*shape, len(vectors))

    return (
        stacked(values)[..., 0, 0, :],
        stacked(slopes.values())[..., 0, :],
        stacked(curvature.values()),
        np.reshape(inside, shape)[..., 0, 0],
    )


def exact(case, point, free):
    """Log density and tails with their derivatives, by differences at 70 digits."""

    @functools.cache
    def at(*moves):
        moved = [mp.mpf(v) for v in point]
        for i, sign in moves:
            moved[i] += sign * steps[i]
        lower, upper = case.tails(*moved)
        logs = [mp.log(a) if a < b else mp.log1p(-b) for a, b in ((lower, upper), (upper, lower))]
        return np.array([mp.log(case.density(*moved)), *logs])

    @functools.cache
    def second(i, j):
        if i == j:
            return (at((i, 1)) - 2 * at() + at((i, -1))) / steps[i] ** 2
        both = at((i, 1), (j, 1)) + at((i, -1), (j, -1)) - 2 * at()
        alone = second(i, i) * steps[i] ** 2 + second(j, j) * steps[j] ** 2
        return (both - alone) / (2 * steps[i] * steps[j])

    with mp.workdps(70):
        steps = [mp.mpf(abs(v) or 1) * mp.mpf(10) ** -22 for v in point]
        slopes = [(at((i, 1)) - at((i, -1))) / (2 * steps[i]) for i in free]
        curvature = [[second(min(i, j), max(i, j)) for j in free] for i in free]
        shapes = ((3,), (len(free), 3), (len(free), len(free), 3))
        return [
            np.array(a, float).reshape(s).T
            for a, s in zip((at(), slopes, curvature), shapes, strict=True)
        ]


def test_values_and_two_derivatives_match_mpmath(name):
    case, found = CASES[name], results(name)
    faults, checked = [], set()
    for index in itertools.product(range(len(LEVELS) - 2), range(found.valid)):
        point = tuple(found.points[index])
        size = np.array([abs(point[i]) or 1 for i in found.free])
        on_edge = not found.discrete and point[0] in found.quantiles[[0, -2], index[1]]
        if (
            point in checked
            or on_edge
            or not found.inside[index]
            or np.abs(np.log10(size)).max(initial=0) > 100
        ):
            continue
        if name == "Censored(Geometric)" and point[0] > 5:
            continue
        checked.add(point)
        value, slopes, curvature = exact(case, point, found.free)
        for k, method in enumerate(["log_prob", "log_cdf", "log_sf"]):
            if not np.isclose(found.values[index][k], value[k], rtol=1e-9, atol=1e-14 * (k == 0)):
                faults.append((method, point, found.values[index][k], value[k]))
            if not np.isfinite(value[k]):
                continue
            # Per relative change in the arguments; one that is swamped by the others is let off.
            units = np.r_[size, np.outer(size, size).ravel()]
            right = np.r_[slopes[k], curvature[k].ravel()] * units
            got = np.r_[found.slopes[index][k], found.curvature[index][k].ravel()] * units
            floor = 1e-12 * np.abs(np.r_[right, value[k], k == 0]).max()
            if not np.allclose(got, right, rtol=1e-7, atol=floor):
                worst = np.argmax(
                    np.nan_to_num(abs(got - right) / (1e-7 * abs(right) + floor), nan=np.inf)
                )
                faults.append((f"derivative {worst} of {method}", point, got[worst], right[worst]))
    assert len(checked) > found.valid
    assert not faults, "\n".join(map(str, faults))


def test_odd_values_give_limits_and_nan_gives_nan(name):
    found = results(name)
    rows = slice(-len(ODD_VALUES), -1), slice(found.valid)
    values, x = found.values[rows], found.x[rows]
    assert not np.isnan(values).any()
    assert np.isnan(found.values[-1]).all()
    on_edge = (x == found.quantiles[0, rows[1]]) | (x == found.quantiles[-2, rows[1]])
    assert (values[~found.inside[rows] & ~on_edge & np.isfinite(x), 0] == -np.inf).all()
    np.testing.assert_allclose(np.exp(values[..., 1:]).sum(-1), 1, rtol=1e-12)
    assert (values[0, :, 1] == -np.inf).all() and (values[-1, :, 2] == -np.inf).all()
    if name != "Censored(Geometric)":
        assert (values[[0, -1], :, 0] == -np.inf).all()


def test_invalid_parameters_give_nan(name):
    found = results(name)
    assert np.isnan(found.values[:, found.valid :, 0]).all()
    assert np.isnan(found.values[:6, found.valid :]).all() or found.discrete
    assert np.isnan(found.quantiles[1:-2, found.valid :]).all()
    draws = found.draws[:, found.valid :]
    assert (draws == np.iinfo(int).min if found.discrete else np.isnan(draws)).all()


def test_quantile_inverts_cdf(name):
    case, found = CASES[name], results(name)
    assert np.isnan(found.quantiles[-1]).all()
    for (row, level), column in itertools.product(enumerate(LEVELS[1:-2], 1), range(found.valid)):
        x = found.quantiles[row, column]
        low, high = found.quantiles[[0, -2], column]
        step = 1 if found.discrete else max(1e-11 * abs(x), 1e-300)
        if name == "Truncated(Normal)":  # Its quantiles are the base's, rounded on that scale.
            step += 1e-15 * case.settings[column][1]
        parameters = [mp.mpf(p) for p in case.settings[column]]

        def odds(x, low=low, high=high, parameters=parameters):
            if x < low + 1e-305 * (not found.discrete) or x >= high:
                return np.inf if x >= high else -np.inf
            lower, upper = case.tails(mp.mpf(x), *parameters)
            return float(mp.log(lower) - mp.log(upper))

        with mp.workdps(70):
            before = odds(min(x, 1.7e308) - step if np.isfinite(x) else np.clip(x, -np.inf, 1e290))
            after = odds(x + step * (not found.discrete) if x > -np.inf else -1e290)
        assert before - 1e-6 * found.discrete - 1e-9 <= special.logit(level), (column, level, x)
        assert special.logit(level) <= after + 1e-6 * found.discrete + 1e-9, (column, level, x)


def test_draws_fit_the_distribution(name):
    """At each quantile, the count of draws up to it is binomial."""
    found = results(name)
    assert found.draws.dtype == (int if found.discrete else float)
    draws, x = found.draws[:, : found.valid], found.x[:6, : found.valid]
    chance = np.exp(found.values[:6, : found.valid, 1])
    counts = (draws[:, None] <= x).sum(0)
    p = np.minimum(
        stats.binom.cdf(counts, DRAWS, chance), stats.binom.sf(counts - 1, DRAWS, chance)
    )
    # Draws that round to an end of the support are moved inside it.
    resolved = found.discrete | (np.abs(x) > 1e-300) & ((x < 1 - 1e-15) | (x > 1))
    assert p[resolved].min() > 1e-5
    if CASES[name].scipy:
        peer = CASES[name].scipy(*CASES[name].settings[0])
        spread = (
            np.random.default_rng(0).random(DRAWS) * peer.pmf(draws[:, 0]) if found.discrete else 0
        )
        assert stats.kstest(peer.cdf(draws[:, 0]) - spread, "uniform").pvalue > 1e-4


def test_ordinary_values_and_moments_match_scipy(name):
    case, found = CASES[name], results(name)
    if case.scipy:
        peer, x = case.scipy(*case.settings[0]), found.x[3:6, 0]
        density = peer.pmf if found.discrete else peer.pdf
        expected = np.c_[density(x), peer.cdf(x), peer.sf(x)]
        np.testing.assert_allclose(np.exp(found.values[3:6, 0]), expected, rtol=1e-9, atol=1e-15)
        mean, variance, entropy = peer.mean(), peer.var(), peer.entropy
    else:
        parameters, ends = [mp.mpf(p) for p in case.settings[0]], found.quantiles[[0, -2], 0]

        def expect(f):
            def weighted(x):
                mass = float(case.density(mp.mpf(x), *parameters))
                return f(x, mass) * mass if mass else 0.0

            return (
                sum(map(weighted, range(int(ends[0]), 80)))
                if found.discrete
                else integrate.quad(weighted, *ends)[0]
            )

        mean = expect(lambda x, _: x)
        variance = expect(lambda x, _: (x - mean) ** 2)
        entropy = functools.partial(expect, lambda _, mass: -np.log(mass))
    np.testing.assert_allclose(found.moments, [mean, variance], rtol=1e-9)
    if found.entropy is not None:
        np.testing.assert_allclose(found.entropy, entropy(), rtol=1e-9)


def test_shapes_broadcast_and_float32_stays_float32(name):
    case = CASES[name]
    parameters = [jax.ShapeDtypeStruct((3,), np.float32) for _ in case.settings[0]]
    parameters[-1] = jax.ShapeDtypeStruct((2, 1), np.float32)
    batch = (2, 3) if len(parameters) > 1 else (2, 1)

    def everything(x, *parameters):
        d = case.make(*parameters)
        assert (d.batch_shape, d.event_shape) == (batch, ())
        at_x = d.log_prob(x), d.log_prob(np.ones(x.shape, int)), d.cdf(x), d.quantile(x)
        return at_x, (d.variance, d.log_prob(1.0)), d.sample_like(jax.random.key(0), (4, 2, 3))

    at_x, moments, draws = jax.eval_shape(
        everything, jax.ShapeDtypeStruct((4, 1, 3), np.float32), *parameters
    )
    assert {(a.shape, a.dtype.name) for a in at_x} == {((4, 2, 3), "float32")}
    assert {(a.shape, a.dtype.name) for a in moments} == {(batch, "float32")}
    assert draws.shape == (4, 2, 3) and draws.dtype in (np.float32, int)
