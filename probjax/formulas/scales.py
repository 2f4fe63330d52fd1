"""The sizes that the data suggest for a linear predictor and for a family's other arguments.

Default priors are multiples of these, after Gelman, Jakulin, Pittau and Su (2008), so they follow
the data's units.
"""

import math
from typing import NamedTuple

import numpy as np

from probjax import distributions as dist
from probjax.formulas.families import LINKS

WIDTH = 2.5  # Of a default prior, in units of its `Scale`.
_TAIL = 3  # The degrees of freedom in the prior of a standard deviation, as in brms.
_FAR_OUT = 2.0  # Interquartile ranges from the median; for normal values, 2.7 sds.
_TYPICAL_DF = 10.0
_TYPICAL_CONCENTRATION = 3.0
_GUMBEL_SD = math.pi / math.sqrt(6)  # That of a Weibull variable's log, times its shape.


class Scale(NamedTuple):
    """A linear predictor's typical value and variation, and a typical sd of effects within it."""

    centre: float
    unit: float = 1.0
    effects: float = WIDTH
    is_linear: bool = False  # Whether the response's mean is the predictor itself.


class Sample(NamedTuple):
    """The rows' responses, with their frequencies, trials and offsets, and which are censored."""

    y: np.ndarray
    weights: np.ndarray
    trials: np.ndarray
    offset: np.ndarray
    censored: np.ndarray

    def mean(self, values: np.ndarray) -> float:
        return float(np.average(values, weights=self.weights))

    def spread(self, values: np.ndarray) -> float:
        """Their sd. Censoring at one limit can hide most of it, so try the exact rows too."""
        sds = [sd_of(values, self.weights), sd_of(values, self.weights * (self.censored == 0))]
        return max(sds) or abs(self.mean(values)) or 1.0

    def positive(self) -> "Sample":
        """The rows that have a logarithm, if any have."""
        rows = (self.y > 0) & (self.weights > 0)
        if not rows.any():
            return self._replace(y=np.ones_like(self.y))
        return Sample(*(x[rows] for x in self))


def sd_of(values: np.ndarray, weights: np.ndarray) -> float:
    """With the weights as frequencies; 0 if there are none."""
    if not weights.any():
        return 0.0
    deviations = values - np.average(values, weights=weights)
    return math.sqrt(np.average(deviations**2, weights=weights))


def without_leverage(columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weights, less for each row that is far out in a column, as in Huber's scatter matrix.

    Such rows set a column's sd. But a link flattens them, so its effect can be large for that sd.
    """
    if not columns.size:
        return weights
    quartiles = np.quantile(columns, [0.25, 0.5, 0.75], 0, weights=weights, method="inverted_cdf")
    ranges = quartiles[2] - quartiles[0]
    distances = np.abs(columns - quartiles[1])[:, ranges > 0] / ranges[ranges > 0]
    return weights / np.maximum(1, distances.max(axis=1, initial=0) / _FAR_OUT) ** 2


def half_t(scale: float | np.ndarray) -> dist.Distribution:
    """The default prior of a standard deviation."""
    return dist.HalfStudentT(_TAIL, scale)


def scale_of_predictor(family: str, link: str, sample: Sample, error: float) -> Scale:
    """That of the response, on the scale of the link, less any offset.

    `error` is a row's typical error if that is known, which the responses may not show.
    """
    offset = sample.mean(sample.offset)
    if family in ("ordinal", "categorical"):
        return Scale(0.0)
    if family in ("bernoulli", "binomial", "beta"):
        successes, trials = sample.weights @ sample.y, sample.weights @ sample.trials
        share = np.clip(successes, 0, trials) if trials > 0 else 0.0  # The model checks the rest.
        return Scale(LINKS[link]((share + 0.5) / (max(trials, 0) + 1)) - offset)
    if link == "identity":
        unit = math.hypot(sample.spread(sample.y - sample.offset), error)
        return Scale(sample.mean(sample.y) - offset, unit, unit, is_linear=True)
    positive = sample.positive()
    mean = sample.mean(sample.y) if sample.mean(sample.y) > 0 else positive.mean(positive.y)
    if link == "inverse":
        unit = sample.spread(sample.y) / mean**2
        return Scale(1 / mean - offset, unit, unit)
    logs = np.log(positive.y) - positive.offset
    unit = max(1.0, sd_of(logs, positive.weights))
    if family == "lognormal":
        return Scale(positive.mean(logs), unit, WIDTH * unit)
    exposure = sample.mean(np.exp(sample.offset - offset))
    return Scale(math.log(mean / exposure) - offset, unit, WIDTH * unit)


def typical_value(family: str, argument: str, sample: Sample) -> float:
    """What a family's argument would be if no predictor explained anything."""
    if argument in ("df", "concentration"):
        return _TYPICAL_DF if argument == "df" else _TYPICAL_CONCENTRATION
    if family in ("normal", "student_t"):
        return sample.spread(sample.y)
    positive = sample.positive()
    if family in ("lognormal", "weibull"):
        sd = positive.spread(np.log(positive.y))
        return sd if family == "lognormal" else _GUMBEL_SD / sd
    mean, variance = positive.mean(positive.y), positive.spread(positive.y) ** 2
    return mean**2 / variance if family == "gamma" else max(1.0, mean * (1 - mean) / variance)


def prior_of_argument(argument: str, typical: float) -> dist.Distribution:
    """The default for one of a family's arguments that has no formula."""
    if argument == "sigma":
        return half_t(typical)
    if argument == "df":  # Juárez and Steel (2010). Above 1, the response has a mean.
        return dist.Truncated(dist.Gamma(2, 1 / _TYPICAL_DF), low=1)
    return dist.LogNormal(math.log(typical), WIDTH)
