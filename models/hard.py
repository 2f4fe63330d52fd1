"""Posteriors that are hard to sample and have known answers: modes, funnels and heavy tails.

    target = TARGETS["funnel"]
    post = pj.sample(target.bind())
    for statistic in target.statistics:
        print(statistic.label, statistic.of(post).mean(), statistic.exact)

The answers written as numbers come from quadrature, which tests/models/test_hard.py repeats.
`centred_schools` and `one_compartment` read their data from PROBJAX_REFERENCE_DATA when bound.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy import stats

import probjax as pj
from models.posteriordb import one_compartment
from models.posteriordb_data import load_data


class Statistic(NamedTuple):
    """A function of the parameters whose posterior mean is `exact`.

    `of` takes draws by name, and gives a (chain, draw) array: of booleans for a probability.
    """

    label: str
    of: Callable[[Any], np.ndarray]
    exact: float


class HardTarget(NamedTuple):
    """A model function, its arguments (which a peer's model takes too), and the answers."""

    function: Callable[..., pj.Model]
    arguments: Callable[[], dict[str, Any]]
    statistics: tuple[Statistic, ...]

    def bind(self) -> pj.Model:
        return self.function(**self.arguments())


@pj.model
def two_modes(m, left_share, centres, scales):
    """A mixture of two normals. Each has a row of `centres` and of `scales`."""
    x = m.param("x", shape=centres.shape[1])
    shares = jnp.array([left_share, 1 - left_share])
    left, right = jnp.log(shares) + pj.Normal(centres, scales).log_prob(x).sum(axis=1)
    m.add("modes", jnp.logaddexp(left, right), prior_of="x")


@pj.model
def trilateration(m, stations, distance, error):
    """A position from its distances to stations. If they are in line, its mirror image fits too."""
    east = m.param("east", pj.Normal(0, 3))
    north = m.param("north", pj.Normal(0, 3))
    true_distance = jnp.hypot(stations[:, 0] - east, stations[:, 1] - north)
    m.observe("distance", pj.Normal(true_distance, error), distance)


@pj.model
def funnel(m, scale, size):
    """Neal's (2003) funnel in `size` dimensions. It is hard only with `auto_center=False`."""
    v = m.param("v", pj.Normal(0, scale))
    x = m.param("x", shape=size - 1)
    m.add("funnel", pj.Normal(0, jnp.exp(v / 2)).log_prob(x), prior_of="x")


@pj.model
def centred_schools(m, y, sigma):
    mu = m.param("mu", pj.Normal(0, 5))
    tau = m.param("tau", pj.HalfCauchy(5))
    theta = m.param("theta", pj.Normal(mu, tau), shape=len(y))
    m.observe("y", pj.Normal(theta, sigma), y)


@pj.model
def cauchy(m, size):
    m.param("x", pj.Cauchy(0, 1), shape=size)


@pj.model
def student_t(m, df, size):
    """The spherical multivariate t, whose elements are all large or all small together."""
    x = m.param("x", shape=size)
    m.add("student_t", -(df + size) / 2 * jnp.log1p(x @ x / df), prior_of="x")


def _modes(
    left_share: float,
    centres: tuple[float, float] = (-1.0, 1.0),
    widths: tuple[float, float] = (0.1, 0.1),
    other_widths: tuple[float, float] = (1.0, 1.0),
    size: int = 1,
) -> HardTarget:
    """Modes that lie apart in x[0], and have `other_widths` in every other element."""
    arguments = {
        "left_share": left_share,
        "centres": np.array([[centre] + [0.0] * (size - 1) for centre in centres]),
        "scales": np.column_stack([widths] + [other_widths] * (size - 1)),
    }
    mixture = stats.norm(centres, widths)

    def below(limit: float) -> Statistic:
        exact = mixture.cdf(limit) @ [left_share, 1 - left_share]
        return Statistic(f"P(x[0] < {limit:g})", lambda d: d["x"][..., 0] < limit, exact)

    # The first limit gives the modes' shares, and the second splits the heavier mode.
    valley = np.average(centres, weights=widths[::-1])
    heavier = centres[0] if left_share > 0.5 else centres[1]
    return HardTarget(two_modes, lambda: arguments, (below(valley), below(heavier)))


def _trilateration() -> HardTarget:
    # Simulated from (0.4, 1.5). The stations are almost on the line north = 0.
    arguments = {
        "stations": np.array([[-3, 0.1], [-1.5, -0.1], [0, 0.05], [1.5, -0.1], [3, 0.05]]),
        "distance": np.array([3.69, 2.47, 1.57, 1.95, 2.92]),
        "error": 0.1,
    }
    statistics = (
        Statistic("P(north < 0)", lambda d: d["north"] < 0, 0.080252),
        Statistic("E[east]", lambda d: d["east"], 0.421773),
    )
    return HardTarget(trilateration, lambda: arguments, statistics)


def _funnel(scale: float, size: int) -> HardTarget:
    v = stats.norm(0, scale)
    statistics = (
        Statistic("P(v < its 1% point)", lambda d: d["v"] < v.ppf(0.01), 0.01),
        Statistic("P(v < its 5% point)", lambda d: d["v"] < v.ppf(0.05), 0.05),
        Statistic("P(v > its 95% point)", lambda d: d["v"] > v.ppf(0.95), 0.05),
        Statistic("E[v]", lambda d: d["v"], 0.0),
    )
    return HardTarget(funnel, lambda: {"scale": scale, "size": size}, statistics)


def _centred_schools() -> HardTarget:
    def arguments() -> dict[str, Any]:
        data = load_data("eight_schools")
        return {"y": data["y"].astype(float), "sigma": data["sigma"].astype(float)}

    statistics = (
        Statistic("P(tau < 0.05)", lambda d: d["tau"] < 0.05, 0.010156),
        Statistic("P(tau < 0.25)", lambda d: d["tau"] < 0.25, 0.050731),
        Statistic("P(tau > 10)", lambda d: d["tau"] > 10, 0.047431),
        Statistic("E[log tau]", lambda d: np.log(d["tau"]), 0.802139),
    )
    return HardTarget(centred_schools, arguments, statistics)


def _tail(name: str, of: Callable[[Any], np.ndarray], law: Any, mass: float) -> Statistic:
    limit = law.isf(mass)
    return Statistic(f"P({name} > {limit:.3g})", lambda d: of(d) > limit, mass)


def _cauchy(size: int) -> HardTarget:
    def first(draws: Any) -> np.ndarray:
        return np.abs(draws["x"][..., 0])

    def largest(draws: Any) -> np.ndarray:
        return np.abs(draws["x"]).max(axis=-1)

    far = 100
    statistics = (
        _tail("abs(x[0])", first, stats.halfcauchy, 0.05),
        _tail("abs(x[0])", first, stats.halfcauchy, 0.01),
        Statistic(
            f"P(max abs(x) > {far})",
            lambda d: largest(d) > far,
            1 - stats.halfcauchy.cdf(far) ** size,
        ),
    )
    return HardTarget(cauchy, lambda: {"size": size}, statistics)


def _student_t(df: float, size: int) -> HardTarget:
    def mean_square(draws: Any) -> np.ndarray:
        return np.mean(draws["x"] ** 2, axis=-1)

    statistics = (
        _tail("x[0]", lambda d: d["x"][..., 0], stats.t(df), 0.025),
        _tail("mean(x²)", mean_square, stats.f(size, df), 0.05),
        _tail("mean(x²)", mean_square, stats.f(size, df), 0.01),
    )
    return HardTarget(student_t, lambda: {"df": df, "size": size}, statistics)


def _one_compartment() -> HardTarget:
    def arguments() -> dict[str, Any]:
        data = load_data("one_compartment")
        return {
            "times": data["times"],
            "dose": float(data["D"]),
            "volume": float(data["V"]),
            "concentration": data["C_hat"],
        }

    # E[K_m] is 2.488, but K_m has no variance, so its mean has no Monte Carlo error to judge by.
    statistics = (
        Statistic("P(K_m < 0.1)", lambda d: d["K_m"] < 0.1, 0.064099),
        Statistic("P(K_m > 10)", lambda d: d["K_m"] > 10, 0.040790),
        Statistic("P(K_m > 30)", lambda d: d["K_m"] > 30, 0.007302),
        Statistic("E[log k_a]", lambda d: np.log(d["k_a"]), -0.277458),
        Statistic("E[log K_m]", lambda d: np.log(d["K_m"]), -0.097279),
        Statistic("E[log V_m]", lambda d: np.log(d["V_m"]), -0.078488),
        Statistic("E[log sigma]", lambda d: np.log(d["sigma"]), -2.062022),
    )
    return HardTarget(one_compartment, arguments, statistics)


TARGETS = {
    "unequal_modes": _modes(0.8),
    # In these two, the mode with 1% of the mass has by far the higher density.
    "wide_mode": _modes(0.01, other_widths=(1.0, 100.0), size=11),
    "narrow_mode": _modes(0.01, other_widths=(0.4, 30.0), size=11),
    # The valley is at 1.5, so the heavier mode's basin holds an eighth of the starts in (-2, 2).
    "small_basin": _modes(0.1, centres=(0.0, 2.0), widths=(0.15, 0.05)),
    "trilateration": _trilateration(),
    "funnel": _funnel(scale=3.0, size=10),
    "mild_funnel": _funnel(scale=1.5, size=3),
    "mildest_funnel": _funnel(scale=1.0, size=2),
    "centred_schools": _centred_schools(),
    "cauchy": _cauchy(size=5),
    "student_t": _student_t(df=3.0, size=10),
    "one_compartment": _one_compartment(),
}
