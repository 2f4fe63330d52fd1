"""Eight hierarchies and latent fields on real data, written as a textbook would write them."""

import jax.numpy as jnp

import probjax as pj
from models.hierarchical import radon
from models.structured_data import JITTER, SEASONS, SUM_SCALE, Data


@pj.model
def election(m, X, factors, y):
    """Opinion polls of the 1988 US election (Gelman and Hill 2007, chapter 14)."""
    logits = X @ m.param("beta", pj.Normal(0, 100), shape=X.shape[1])
    for name, factor in factors.items():
        sd = m.param(f"sd_{name}", pj.Uniform(0, 100))
        logits += m.param(name, pj.Normal(0, sd), over=factor)[factor.codes]
    m.observe("y", pj.Bernoulli(logits=logits), y)


@pj.model
def ticks(m, X, factors, y):
    """Ticks on grouse chicks, by chick, brood and place (Elston and others 2001)."""
    log_rate = X @ m.param("beta", pj.Normal(0, 5), shape=X.shape[1])
    for name, factor in factors.items():
        sd = m.param(f"sd_{name}", pj.HalfNormal(2))
        log_rate += m.param(name, pj.Normal(0, sd), over=factor)[factor.codes]
    m.observe("y", pj.Poisson(log_rate=log_rate), y)


@pj.model
def exam(m, item, person, y):
    """Item response, with each item's log discrimination and difficulty correlated."""
    theta = m.param("theta", pj.Normal(0, 1), over=person)
    mu = m.param("mu", pj.Normal(0, [1, 5]))
    tau = m.param("tau", pj.Exponential(0.1), shape=2)
    factor = m.param("factor", pj.LKJCholesky(2, 4.0))
    m.derive("correlation", factor[1, 0])
    xi = m.param("xi", pj.MultivariateNormal(mu, chol=tau[:, None] * factor), over=item)
    a, b = jnp.exp(xi[:, 0]), xi[:, 1]
    m.observe("y", pj.Bernoulli(logits=a[item.codes] * (theta[person.codes] - b[item.codes])), y)


@pj.model
def discoveries(m, x, y):
    """Great discoveries a year, whose log rate is a Gaussian process with a Matérn 5/2 kernel."""
    mean = m.param("mean", pj.Normal(0, 2))
    amplitude = m.param("amplitude", pj.HalfNormal(1))
    length = m.param("length", pj.LogNormal(jnp.log(15), 0.7))
    r = jnp.sqrt(5) * jnp.abs(x[:, None] - x) / length
    kernel = amplitude**2 * ((1 + r + r**2 / 3) * jnp.exp(-r) + JITTER * jnp.eye(len(x)))
    f = m.param("f", pj.MultivariateNormal(mean, kernel))
    m.observe("y", pj.Poisson(log_rate=f), y)


@pj.model
def volatility(m, y):
    """Daily returns, whose log variance is a stationary autoregression."""
    mu = m.param("mu", pj.Normal(0, 5))
    phi = m.param("phi", pj.Uniform(-1, 1))
    sigma = m.param("sigma", pj.HalfCauchy(2))
    h = m.param("h", shape=len(y))
    m.add("first", pj.Normal(mu, sigma / jnp.sqrt(1 - phi**2)).log_prob(h[0]), prior_of="h")
    m.add("steps", pj.Normal(mu + phi * (h[:-1] - mu), sigma).log_prob(h[1:]), prior_of="h")
    m.observe("y", pj.Normal(0, jnp.exp(h / 2)), y)


@pj.model
def drivers(m, X, y):
    """Drivers hurt a month: a level, a season, the price of petrol and a seat-belt law."""
    s = m.param("s", pj.HalfStudentT(4, 1), shape=3)
    beta = m.param("beta", pj.Normal(0, 10), shape=2)
    level = m.param("level", shape=len(y))
    seasonal = m.param("seasonal", shape=len(y))
    years = sum(seasonal[k : len(y) - SEASONS + 1 + k] for k in range(SEASONS))
    m.add("years", pj.Normal(0, s[0]).log_prob(years), prior_of="seasonal")
    m.add("steps", pj.Normal(0, s[1]).log_prob(jnp.diff(level)), prior_of="level")
    m.observe("y", pj.Normal(level + seasonal + X @ beta, s[2]), y)


@pj.model
def accidents(m, first, second, scaling, log_exposure, y):
    """Children hurt by traffic in New York's tracts: the BYM2 model of Morris and others (2019)."""
    beta0 = m.param("beta0", pj.Normal(0, 1))
    sigma = m.param("sigma", pj.HalfNormal(1))
    rho = m.param("rho", pj.Beta(0.5, 0.5))
    theta = m.param("theta", pj.Normal(0, 1), shape=len(y))
    phi = m.param("phi", shape=len(y))
    m.add("neighbours", -0.5 * (phi[first] - phi[second]) ** 2, prior_of="phi")
    m.add("sum", pj.Normal(0, SUM_SCALE * len(y)).log_prob(phi.sum()), prior_of="phi")
    effect = sigma * (jnp.sqrt(1 - rho) * theta + jnp.sqrt(rho / scaling) * phi)
    m.observe("y", pj.Poisson(log_rate=log_exposure + beta0 + effect), y)


def bind(name: str, d: Data) -> pj.Model:
    """The named posterior, from what `structured_data.load_data` gives."""

    def factors() -> dict[str, pj.Groups]:
        pairs = zip(d["names"], d["codes"], d["levels"], strict=True)
        return {name: pj.groups(codes, labels=range(count)) for name, codes, count in pairs}

    return {
        "election88": lambda: election(d["X"], factors(), d["y"]),
        "radon_all": lambda: radon(pj.groups(d["county"]), d["x"], d["y"]),
        "grouseticks": lambda: ticks(d["X"], factors(), d["y"]),
        "sat": lambda: exam(pj.groups(d["item"]), pj.groups(d["person"]), d["y"]),
        "discoveries": lambda: discoveries(**d),
        "volatility": lambda: volatility(**d),
        "uk_drivers": lambda: drivers(**d),
        "nyc": lambda: accidents(**d),
    }[name]()
