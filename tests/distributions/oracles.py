"""Every scalar family, beside SciPy's and beside its textbook formulas in mpmath."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import mpmath as mp
import numpy as np
from scipy import stats

import probjax as pj


class Case(NamedTuple):
    make: Callable  # From the parameters.
    scipy: Callable | None
    density: Callable  # From x and the parameters.
    tails: Callable  # From x and the parameters: P(X <= x) and P(X > x).
    settings: list  # The first is ordinary; the rest are extreme.
    invalid: list
    counts: int = 0  # How many leading parameters are whole numbers.


def sigmoid(t):
    return 1 / (1 + mp.exp(-t))


def hazard_tails(h):
    return -mp.expm1(-h), mp.exp(-h)


def normal_tails(z):
    return mp.ncdf(z), mp.ncdf(-z)


def with_complement(lower):
    """A probability and 1 minus it, with as many more digits as the subtraction loses."""
    for extra in (20, 120, 1000):
        with mp.extradps(extra):
            p = lower()
            if abs(1 - p) > mp.mpf(10) ** -extra:
                return p, 1 - p
    raise ArithmeticError


def log_beta(a, b):
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


def gamma_tails(a, z):
    def kernel():
        return mp.exp(a * mp.log(z) - z - mp.loggamma(a))

    if z > 3 * a + 300:
        upper = kernel() / z * mp.hyp2f0(1, 1 - a, -1 / z)
        return 1 - upper, upper
    return with_complement(lambda: kernel() / a * mp.hyp1f1(1, a + 1, z, maxterms=10**5))


def beta_tails(a, b, x, y):
    if x > 0.75 or (y < 0.75 and x * b > y * a):
        return beta_tails(b, a, y, x)[::-1]

    def lower():
        series = mp.hyp2f1(a + b, 1, a + 1, x, maxterms=10**5)
        return mp.exp(a * mp.log(x) + b * mp.log1p(-x) - log_beta(a, b)) / a * series

    return with_complement(lower)


def student(z, df):
    return (1 + z * z / df) ** (-(df + 1) / 2) / (mp.sqrt(df) * mp.beta(df / 2, 0.5))


def folded_student_tails(z, df):
    return beta_tails(mp.mpf(0.5), df / 2, z * z / (df + z * z), df / (df + z * z))


def student_tails(z, df):
    beyond = folded_student_tails(z, df)[1] / 2
    return (beyond, 1 - beyond) if z < 0 else (1 - beyond, beyond)


def gamma(x, a, rate):
    return rate**a * x ** (a - 1) * mp.exp(-rate * x) / mp.gamma(a)


def weibull(x, a, s):
    return a / s * (x / s) ** (a - 1) * mp.exp(-((x / s) ** a))


def poisson(x, rate):
    return rate**x * mp.exp(-rate) / mp.factorial(x)


def poisson_tails(x, rate):
    return gamma_tails(x + 1, rate)[::-1]


def binomial(x, n, p, q):
    return mp.binomial(n, x) * p**x * q ** (n - x)


def negative_binomial(x, m, r):
    return mp.binomial(x + r - 1, x) * (m / (m + r)) ** x * (r / (m + r)) ** r


def beta_binomial(x, n, a, b):
    return mp.binomial(n, x) * mp.beta(x + a, n - x + b) / mp.beta(a, b)


def listed(make, masses, settings, invalid, counts=0):
    """A family over 0, 1, ..., from the list of its masses."""

    def tails(x, *parameters):
        every = masses(*parameters)
        return sum(every[: int(x) + 1]), sum(every[int(x) + 1 :])

    def scipy(*parameters):
        every = [float(mass) for mass in masses(*map(mp.mpf, parameters))]
        return stats.rv_discrete(values=(range(len(every)), every))()

    return Case(make, scipy, lambda x, *p: masses(*p)[int(x)], tails, settings, invalid, counts)


def location_scale(make, scipy, density, tails):
    return Case(
        make,
        scipy,
        lambda x, loc, scale: density((x - loc) / scale) / scale,
        lambda x, loc, scale: tails((x - loc) / scale),
        [(0.7, 1.3), (0, 1e-12), (-3e9, 1e10)],
        [(0, 0), (0, -1), (np.nan, 1)],
    )


def folded(make, scipy, density, tails):
    return Case(
        make,
        lambda scale: scipy(0, scale),
        lambda x, scale: 2 * density(x / scale) / scale,
        lambda x, scale: tails(x / scale),
        [(1.3,), (1e-12,), (1e10,)],
        [(0,), (-1,)],
    )


def truncated_normal_mass(low, high, loc, scale):
    low, high = (low - loc) / scale, (high - loc) / scale
    return mp.ncdf(-low) - mp.ncdf(-high) if low > 0 else mp.ncdf(high) - mp.ncdf(low)


def truncated_normal_tails(x, loc, scale, low, high):
    whole = truncated_normal_mass(low, high, loc, scale)
    return [truncated_normal_mass(*ends, loc, scale) / whole for ends in ((low, x), (x, high))]


def mixed(weight, first, second):
    return [weight * a + (1 - weight) * b for a, b in zip(first, second, strict=True)]


def vector(*entries):
    return jnp.stack(jnp.broadcast_arrays(*entries), axis=-1)


def softmax(*logits):
    return [mp.exp(logit) / sum(map(mp.exp, logits)) for logit in logits]


def ordered_logistic(eta, first, second):
    middle = sigmoid(second - eta) * sigmoid(eta - first) * -mp.expm1(first - second)
    return [sigmoid(first - eta), middle, sigmoid(eta - second)]


def censored_geometric(p):
    return [0, 0, p * (2 - p), p * (1 - p) ** 2, p * (1 - p) ** 3, (1 - p) ** 4]


SHAPES = [(2.5, 1.7), (0.01, 1e-3), (1, 1e9), (3000, 0.2)]
NOT_SHAPES = [(0, 1), (-1.5, 1), (1, 0), (1, -1), (-1.1, -1.1), (np.nan, 1)]

CASES = {
    "Normal": location_scale(pj.Normal, stats.norm, mp.npdf, normal_tails),
    "Cauchy": location_scale(
        pj.Cauchy,
        stats.cauchy,
        lambda z: student(z, 1),
        lambda z: (mp.atan2(1, -z) / mp.pi, mp.atan2(1, z) / mp.pi),
    ),
    "Laplace": location_scale(
        pj.Laplace,
        stats.laplace,
        lambda z: mp.exp(-abs(z)) / 2,
        lambda z: (mp.exp(-abs(z)) / 2, 1 - mp.exp(-abs(z)) / 2)[:: 1 if z < 0 else -1],
    ),
    "Logistic": location_scale(
        pj.Logistic,
        stats.logistic,
        lambda z: sigmoid(z) * sigmoid(-z),
        lambda z: (sigmoid(z), sigmoid(-z)),
    ),
    "Gumbel": location_scale(
        pj.Gumbel,
        stats.gumbel_r,
        lambda z: mp.exp(-z - mp.exp(-z)),
        lambda z: hazard_tails(mp.exp(-z))[::-1],
    ),
    "StudentT": Case(
        pj.StudentT,
        stats.t,
        lambda x, df, loc, scale: student((x - loc) / scale, df) / scale,
        lambda x, df, loc, scale: student_tails((x - loc) / scale, df),
        [(6.5, 0.7, 1.3), (0.3, 0, 1e-6), (2, 5, 1e4), (1e4, 0, 1)],
        [(0, 0, 1), (-3, 0, 1), (3, 0, -1)],
    ),
    "HalfNormal": folded(
        pj.HalfNormal,
        stats.halfnorm,
        mp.npdf,
        lambda z: (mp.erf(z / mp.sqrt(2)), mp.erfc(z / mp.sqrt(2))),
    ),
    "HalfCauchy": folded(
        pj.HalfCauchy,
        stats.halfcauchy,
        lambda z: student(z, 1),
        lambda z: (2 * mp.atan(z) / mp.pi, 2 * mp.atan(1 / z) / mp.pi),
    ),
    "HalfStudentT": Case(
        pj.HalfStudentT,
        None,
        lambda x, df, scale: 2 * student(x / scale, df) / scale,
        lambda x, df, scale: folded_student_tails(x / scale, df),
        [(6.5, 1.3), (0.3, 1e-6), (1e4, 1e4)],
        NOT_SHAPES,
    ),
    "LogNormal": Case(
        pj.LogNormal,
        lambda loc, scale: stats.lognorm(scale, 0, np.exp(loc)),
        lambda x, loc, scale: mp.npdf(mp.log(x), loc, scale) / x,
        lambda x, loc, scale: normal_tails((mp.log(x) - loc) / scale),
        [(0.7, 0.4), (-30, 5), (20, 1e-3)],
        [(0, 0), (0, -1)],
    ),
    "Exponential": Case(
        pj.Exponential,
        lambda rate: stats.expon(0, 1 / rate),
        lambda x, rate: gamma(x, 1, rate),
        lambda x, rate: hazard_tails(rate * x),
        [(1.7,), (1e-12,), (1e10,)],
        [(0,), (-1,)],
    ),
    "Gamma": Case(
        pj.Gamma,
        lambda a, rate: stats.gamma(a, 0, 1 / rate),
        gamma,
        lambda x, a, rate: gamma_tails(a, rate * x),
        SHAPES,
        NOT_SHAPES,
    ),
    "InverseGamma": Case(
        pj.InverseGamma,
        lambda a, scale: stats.invgamma(a, 0, scale),
        lambda x, a, scale: gamma(1 / x, a, scale) / x**2,
        lambda x, a, scale: gamma_tails(a, scale / x)[::-1],
        [(6.5, 1.7), *SHAPES[1:]],
        NOT_SHAPES,
    ),
    "ChiSquared": Case(
        pj.ChiSquared,
        stats.chi2,
        lambda x, df: gamma(x, df / 2, mp.mpf(0.5)),
        lambda x, df: gamma_tails(df / 2, x / 2),
        [(3,), (0.1,), (4,), (1000,)],
        [(0,), (-1,)],
    ),
    "Weibull": Case(
        pj.Weibull,
        lambda a, scale: stats.weibull_min(a, 0, scale),
        weibull,
        lambda x, a, scale: hazard_tails((x / scale) ** a),
        SHAPES,
        NOT_SHAPES,
    ),
    "Rayleigh": Case(
        pj.Rayleigh,
        lambda scale: stats.rayleigh(0, scale),
        lambda x, scale: weibull(x, 2, scale * mp.sqrt(2)),
        lambda x, scale: hazard_tails((x / scale) ** 2 / 2),
        [(1.3,), (1e-12,), (1e10,)],
        [(0,), (-1,)],
    ),
    "Pareto": Case(
        pj.Pareto,
        lambda a, scale: stats.pareto(a, 0, scale),
        lambda x, a, scale: a / x * (scale / x) ** a,
        lambda x, a, scale: hazard_tails(a * mp.log(x / scale)),
        [(6.5, 1.7), *SHAPES[1:]],
        NOT_SHAPES,
    ),
    "Uniform": Case(
        pj.Uniform,
        lambda low, high: stats.uniform(low, high - low),
        lambda x, low, high: 1 / (high - low),
        lambda x, low, high: ((x - low) / (high - low), (high - x) / (high - low)),
        [(-1, 2.5), (1e6, 1e6 + 1), (1e-9, 3e-9)],
        [(1, 1), (2, 1), (0, np.inf)],
    ),
    "Beta": Case(
        pj.Beta,
        stats.beta,
        lambda x, a, b: x ** (a - 1) * (1 - x) ** (b - 1) / mp.beta(a, b),
        lambda x, a, b: beta_tails(a, b, x, 1 - x),
        [(2.5, 1.7), (0.01, 0.02), (1, 2), (3, 1e9), (2000, 500)],
        NOT_SHAPES,
    ),
    "Bernoulli": listed(
        pj.Bernoulli, lambda p: [1 - p, p], [(0.3,), (1e-20,), (1 - 1e-12,)], [(-0.1,), (1.1,)]
    ),
    "Bernoulli(logits)": listed(
        lambda t: pj.Bernoulli(logits=t),
        lambda t: [sigmoid(-t), sigmoid(t)],
        [(0.3,), (0,), (-40,), (200,)],
        [(np.nan,)],
    ),
    "Binomial": Case(
        pj.Binomial,
        lambda n, p: stats.binom(int(n), p),
        lambda x, n, p: binomial(x, n, p, 1 - p),
        lambda x, n, p: beta_tails(n - x, x + 1, 1 - p, p) if x < n else (1, 0),
        [(40, 0.7), (1, 0.5), (1e9, 1e-8), (3000, 0.3), (50, 1 - 1e-6)],
        [(-1, 0.5), (2.5, 0.5), (3, 1.1), (3, np.nan)],
        counts=1,
    ),
    "Binomial(logits)": listed(
        lambda n, t: pj.Binomial(n, logits=t),
        lambda n, t: [binomial(k, n, sigmoid(t), sigmoid(-t)) for k in range(int(n) + 1)],
        [(12, -0.4), (5, 40), (5, -200)],
        [(3, np.nan)],
        counts=1,
    ),
    "BetaBinomial": listed(
        pj.BetaBinomial,
        lambda n, a, b: [beta_binomial(k, n, a, b) for k in range(int(n) + 1)],
        [(9, 2.5, 1.7), (4, 1e-6, 1e-3), (6, 1e12, 3e12), (5, 0.5, 1e8)],
        [(2.5, 1, 1), (3, 0, 1), (3, 1, -1)],
        counts=1,
    ),
    "Poisson": Case(
        pj.Poisson,
        stats.poisson,
        poisson,
        poisson_tails,
        [(3.7,), (1e-10,), (40,), (3000,)],
        [(-1,), (np.nan,)],
    ),
    "Poisson(log_rate)": Case(
        lambda t: pj.Poisson(log_rate=t),
        lambda t: stats.poisson(np.exp(t)),
        lambda x, t: poisson(x, mp.exp(t)),
        lambda x, t: poisson_tails(x, mp.exp(t)),
        [(2.9,), (-200,), (7,)],
        [(np.nan,)],
    ),
    "NegativeBinomial": Case(
        pj.NegativeBinomial,
        lambda m, r: stats.nbinom(r, r / (r + m)),
        negative_binomial,
        lambda x, m, r: beta_tails(r, x + 1, r / (r + m), m / (r + m)),
        [(6.3, 2.5), (1e-6, 3), (500, 0.01), (20, 1e4), (1e6, 40)],
        [(-1, 1), (1, 0), (1, -2)],
    ),
    "Geometric": Case(
        pj.Geometric,
        stats.geom,
        lambda x, p: p * (1 - p) ** (x - 1),
        lambda x, p: hazard_tails(-x * mp.log1p(-p)),
        [(0.3,), (1e-10,), (1 - 1e-6,)],
        [(0,), (1.1,)],
    ),
    "DiscreteUniform": Case(
        pj.DiscreteUniform,
        lambda low, high: stats.randint(low, high + 1),
        lambda x, low, high: 1 / (high - low + 1),
        lambda x, low, high: ((x - low + 1) / (high - low + 1), (high - x) / (high - low + 1)),
        [(-2, 7), (3, 3), (0, 1e10)],
        [(2, 1), (0.5, 2.5)],
        counts=2,
    ),
    "Categorical": listed(
        lambda a, b: pj.Categorical(vector(a, b, 1 - a - b)),
        lambda a, b: [a, b, 1 - a - b],
        [(0.2, 0.5), (1e-30, 0.25)],
        [(-0.1, 0.5), (0.7, 0.5)],
    ),
    "Categorical(logits)": listed(
        lambda a, b: pj.Categorical(logits=vector(a, 0.0, b)),
        lambda a, b: softmax(a, 0, b),
        [(0.4, -0.7), (0, 0), (-40, -100), (200, 190)],
        [(np.nan, 0)],
    ),
    "OrderedLogistic": listed(
        lambda eta, *cutpoints: pj.OrderedLogistic(eta, vector(*cutpoints)),
        ordered_logistic,
        [(0.3, -1, 0.8), (100, -1, 1), (-50, 0, 1e-6), (0, -40, 40)],
        [(0, 1, -1), (np.nan, 0, 1)],
    ),
    "Truncated(Normal)": Case(
        lambda loc, scale, low, high: pj.Truncated(pj.Normal(loc, scale), low, high),
        lambda m, s, low, high: stats.truncnorm((low - m) / s, (high - m) / s, m, s),
        lambda x, m, s, low, high: mp.npdf(x, m, s) / truncated_normal_mass(low, high, m, s),
        truncated_normal_tails,
        [(0.7, 1.3, -1, 2), (0, 1, 38, 40), (1.35, 0.01, -20, -1), (3, 1e5, 0, 1)],
        [(0, 1, 2, 1), (0, -1, 0, 1)],
    ),
    "Truncated(Geometric)": Case(
        lambda p: pj.Truncated(pj.Geometric(p), low=3),
        lambda p: stats.geom(p, 2),
        lambda x, p: p * (1 - p) ** (x - 3),
        lambda x, p: hazard_tails((2 - x) * mp.log1p(-p)),
        [(0.3,), (1e-6,), (0.999,)],
        [(-1,), (1,)],
    ),
    "Censored(Geometric)": listed(
        lambda p: pj.Censored(pj.Geometric(p), 2, 5),
        censored_geometric,
        [(0.3,), (1e-6,), (0.999,)],
        [(-1,)],
    ),
    "ZeroInflated(Poisson)": Case(
        lambda p, rate: pj.ZeroInflated(pj.Poisson(rate), p),
        None,
        lambda x, p, rate: p * (x == 0) + (1 - p) * poisson(x, rate),
        lambda x, p, rate: mixed(p, (1, 0), poisson_tails(x, rate)),
        [(0.3, 3.7), (1e-20, 100), (0.999, 0.01)],
        [(1.1, 1), (0.5, -1)],
    ),
    "Mixture(Normal)": Case(
        lambda w, loc, scale: pj.Mixture(
            vector(w, 1 - w), pj.Normal(vector(loc, -1.0), scale[..., None])
        ),
        None,
        lambda x, w, loc, s: w * mp.npdf(x, loc, s) + (1 - w) * mp.npdf(x, -1, s),
        lambda x, w, loc, s: mixed(w, normal_tails((x - loc) / s), normal_tails((x + 1) / s)),
        [(0.3, 2, 0.8), (1e-12, 50, 1), (0.6, 1e3, 0.1)],
        [(1.1, 0, 1), (0.5, 0, -1)],
    ),
}
