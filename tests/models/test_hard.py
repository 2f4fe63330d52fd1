"""The hard targets' stated answers agree with quadrature, and with independent draws."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

from benchmarks.reliability.judge import estimate, misses
from models.hard import TARGETS
from models.posteriordb_data import load_reference

# The answers are stated to six places.
TOLERANCE = 2e-6


def gauss_legendre(edges, order=12):
    """Nodes and log weights. With an edge at each limit, a probability's integrand is smooth."""
    nodes, weights = np.polynomial.legendre.leggauss(order)
    edges = np.array(edges, float)[:, None]
    half_widths = np.diff(edges, axis=0) / 2
    return (edges[:-1] + half_widths * (nodes + 1)).ravel(), np.log(half_widths * weights).ravel()


def grid(*rules):
    """The product of rules: a flat array of nodes for each, and their joint log weights."""
    nodes, log_weights = zip(*rules, strict=True)
    points = [axis.ravel() for axis in np.meshgrid(*nodes)]
    return points, sum(np.meshgrid(*log_weights)).ravel()


def log_half_cauchy(log_x):
    """The log density of log x, up to a constant, when x is a standard half-Cauchy."""
    return -np.logaddexp(log_x, -log_x)


def assert_answers(name, points, log_mass):
    mass = softmax(log_mass)
    for statistic in TARGETS[name].statistics:
        mean = np.sum(mass * statistic.of(points))
        assert mean == pytest.approx(statistic.exact, abs=TOLERANCE), statistic.label


def test_trilateration():
    data = TARGETS["trilateration"].arguments()
    rule = gauss_legendre(np.linspace(-2.5, 2.5, 21))
    (east, north), log_mass = grid(rule, rule)
    log_mass += stats.norm(0, 3).logpdf([east, north]).sum(axis=0)
    for (x, y), distance in zip(data["stations"], data["distance"], strict=True):
        log_mass += stats.norm(np.hypot(east - x, north - y), data["error"]).logpdf(distance)
    assert_answers("trilateration", {"east": east, "north": north}, log_mass)


def test_centred_schools(reference_data):
    data = TARGETS["centred_schools"].arguments()
    log_tau, log_mass = gauss_legendre(np.log([1e-9, 1e-4, 0.05, 0.25, 2, 10, 50, 500]))
    log_mass += log_half_cauchy(log_tau - np.log(5))
    tau = np.exp(log_tau)
    # Given tau, the effects and their mean integrate out to leave y normal.
    covariances = [5**2 + np.diag(data["sigma"] ** 2 + one**2) for one in tau]
    log_mass += [stats.multivariate_normal(cov=cov).logpdf(data["y"]) for cov in covariances]
    assert_answers("centred_schools", {"tau": tau}, log_mass)


def residual_squares(data, k_a, K_m, V_m, h=0.1):
    """The sum of squared residuals on the log scale, by the model's Runge-Kutta steps."""

    def slope(t, y):
        return (data["dose"] * k_a * np.exp(-k_a * t) - V_m * y / (K_m + y)) / data["volume"]

    y = np.zeros_like(k_a)
    squares = np.zeros_like(k_a)
    observed = dict(zip(np.round(data["times"] / h), data["concentration"], strict=True))
    for step in range(int(max(observed))):
        t = step * h
        k1 = slope(t, y)
        k2 = slope(t + h / 2, y + h / 2 * k1)
        k3 = slope(t + h / 2, y + h / 2 * k2)
        y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + slope(t + h, y + h * k3))
        if step + 1 in observed:
            # A level that has fallen below zero has no likelihood.
            squares += np.log(np.maximum(y, 1e-300) / observed[step + 1]) ** 2
    return squares


def test_one_compartment(reference_data):
    data = TARGETS["one_compartment"].arguments()
    # The data fix the rate of elimination near the plateau of 12, which is V_m / (K_m + 12).
    # Integrating over that rate straightens the ridge, and in logs the Jacobian is 1.
    (log_k_a, log_K_m, log_rate), log_weight = grid(
        gauss_legendre([-1.5, -0.6, -0.3, 0, 0.5, 2], order=9),
        gauss_legendre(np.log([1e-8, 1e-3, 0.1, 1, 10, 30, 400, 1e5]), order=9),
        gauss_legendre([-16, -8, -5, -3.5, -2.7, -2, -1], order=9),
    )
    logs = {"k_a": log_k_a, "K_m": log_K_m, "V_m": log_rate + np.log(np.exp(log_K_m) + 12)}
    points = {name: np.exp(value) for name, value in logs.items()}
    squares = residual_squares(data, **points)
    log_weight += sum(map(log_half_cauchy, logs.values()))

    # An even grid suits sigma, since no statistic jumps along it.
    log_sigma = np.arange(-3.2, 0.5, 0.1)[:, None]
    points["sigma"] = np.exp(log_sigma)
    log_likelihood = -len(data["times"]) * log_sigma - squares / (2 * points["sigma"] ** 2)
    log_mass = log_weight + log_half_cauchy(log_sigma) + log_likelihood
    assert_answers("one_compartment", points, log_mass)


def test_one_compartment_against_draws_by_a_stiff_solver(reference_data):
    draws = load_reference("one_compartment")
    assert not misses(estimate(TARGETS["one_compartment"].statistics, draws))


def test_the_judge_passes_independent_draws_and_fails_a_lost_tail():
    target = TARGETS["student_t"]
    arguments = target.arguments()
    law = stats.multivariate_t(np.zeros(arguments["size"]), df=arguments["df"])
    x = law.rvs((4, 1000), random_state=0)
    assert not misses(estimate(target.statistics, {"x": x}))
    assert misses(estimate(target.statistics, {"x": np.clip(x, -5, 5)}))
