"""Families of distributions, supports and special functions."""

from probjax.distributions.base import Distribution
from probjax.distributions.categorical import Categorical, Multinomial, OrderedLogistic
from probjax.distributions.composed_supports import real_vector
from probjax.distributions.counts import (
    Bernoulli,
    BetaBinomial,
    Binomial,
    DiscreteUniform,
    Geometric,
    NegativeBinomial,
    Poisson,
)
from probjax.distributions.divergence import kl_divergence
from probjax.distributions.fields import ZeroSumNormal
from probjax.distributions.independent import Independent
from probjax.distributions.limited import Censored, Truncated, ZeroInflated
from probjax.distributions.location_scale import (
    Cauchy,
    Gumbel,
    HalfCauchy,
    HalfNormal,
    HalfStudentT,
    Laplace,
    Logistic,
    Normal,
    StudentT,
)
from probjax.distributions.mixtures import HiddenMarkov, Mixture
from probjax.distributions.multivariate import Dirichlet, LKJCholesky, MultivariateNormal
from probjax.distributions.nonnegative import (
    Beta,
    ChiSquared,
    Exponential,
    Gamma,
    InverseGamma,
    LogNormal,
    Pareto,
    Rayleigh,
    Uniform,
    Weibull,
)
from probjax.distributions.supports import (
    correlation_cholesky,
    interval,
    ordered,
    positive,
    positive_ordered,
    real,
    simplex,
    sum_to_zero,
    unit_interval,
)

__all__ = [
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Censored",
    "ChiSquared",
    "Dirichlet",
    "DiscreteUniform",
    "Distribution",
    "Exponential",
    "Gamma",
    "Geometric",
    "Gumbel",
    "HalfCauchy",
    "HalfNormal",
    "HalfStudentT",
    "HiddenMarkov",
    "Independent",
    "InverseGamma",
    "LKJCholesky",
    "Laplace",
    "LogNormal",
    "Logistic",
    "Mixture",
    "Multinomial",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "OrderedLogistic",
    "Pareto",
    "Poisson",
    "Rayleigh",
    "StudentT",
    "Truncated",
    "Uniform",
    "Weibull",
    "ZeroInflated",
    "ZeroSumNormal",
    "correlation_cholesky",
    "interval",
    "kl_divergence",
    "ordered",
    "positive",
    "positive_ordered",
    "real",
    "real_vector",
    "simplex",
    "sum_to_zero",
    "unit_interval",
]
