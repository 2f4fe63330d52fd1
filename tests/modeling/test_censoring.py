"""Values that rounding has moved off a censoring limit are reported, and no others."""

import numpy as np
import pytest

import probjax as pj
from probjax.modeling.analysis import analyse
from probjax.modeling.censoring import find_missed_limits

RANDOM = np.random.default_rng(0)
LATENT = RANDOM.normal(0.5, 1, 400)
LIMITS = RANDOM.choice([0.1, 0.7, 1.3], 400)
CAPPED = np.minimum(LATENT, 0.7)
DEADLINES = RANDOM.integers(1_700_000_000, 1_730_000_000, 400)


@pj.model
def tobit(m, y, low=None, high=None, nest=lambda family: family, **rows):
    mu = m.param("mu", pj.Normal(0, 10))
    m.observe("y", nest(pj.Censored(pj.Normal(mu, 1), low, high)), y, **rows)


def missed(*data, **named):
    return [problem.names for problem in find_missed_limits(analyse(tobit(*data, **named)))]


@pytest.mark.slow
def test_a_fit_and_a_posterior_report_a_response_kept_in_float32():
    model = tobit(CAPPED.astype(np.float32), high=0.7)
    for method in (pj.fit_mle, pj.sample):
        with pytest.warns(pj.InferenceWarning, match="short of a censoring limit"):
            result = method(model)
        assert [problem.kind for problem in result.problems] == ["missed_limit"]


ROUNDED = {
    "a lower limit": {"y": np.maximum(LATENT, 0.1).astype(np.float32), "low": 0.1},
    "the limits": {"y": np.minimum(LATENT, LIMITS), "high": LIMITS.astype(np.float32)},
    "logarithms": {
        "y": np.log(np.minimum(np.exp(LATENT), 0.7).astype(np.float32), dtype=float),
        "high": np.log(0.7),
    },
    "extra zeros": {
        "y": CAPPED.astype(np.float32),
        "high": 0.7,
        "nest": lambda family: pj.ZeroInflated(family, 0.1),
    },
    "a logarithm near 0": {
        "y": np.log(np.minimum(np.exp(LATENT), 1.05).astype(np.float32), dtype=float),
        "high": np.log(1.05),
    },
    "truncated there too": {
        "y": CAPPED.astype(np.float32),
        "high": 0.7,
        "nest": lambda family: pj.Truncated(family, -9, 0.7),
    },
    "one component's limit": {
        "y": np.concatenate([CAPPED, LATENT]).astype(np.float32),
        "high": np.array([0.7, 9]),
        "nest": lambda family: pj.Mixture([0.5, 0.5], family),
    },
    "little spread": {"y": np.float32(1000.293 + CAPPED / 100), "high": 1000.3},
    "one row": {"y": np.array([-1, 0, 0.5, 0.7], np.float32), "high": 0.7},
}


@pytest.mark.parametrize("case", ROUNDED)
def test_rounding_is_found_wherever_it_came_from(case):
    assert missed(**ROUNDED[case]) == [("y",)]


HARMLESS = {
    "float64": {"y": CAPPED, "high": 0.7},
    "both in float32": {"y": CAPPED.astype(np.float32), "high": np.float32(0.7)},
    "rounded past the limit": {"y": np.minimum(LATENT, 0.1).astype(np.float32), "high": 0.1},
    "rows left out": {"y": CAPPED.astype(np.float32), "high": 0.7, "where": LATENT < 0.7},
    "near by chance": {"y": 1e3 + np.minimum(RANDOM.normal(size=100_000), 0), "high": 1e3},
    "censored anyway": {"y": CAPPED.astype(np.float32), "high": 0.7, "censored": LATENT > 0.7},
    "small units": {"y": np.maximum(np.exp(RANDOM.normal(-14, 4, 1000)), 1e-9), "low": 1e-9},
    "deadlines": {"y": DEADLINES + np.round(100 * (CAPPED - 0.7)), "high": DEADLINES},
    "times in seconds": {"y": 1.7e9 + 60 * CAPPED, "high": 1.7e9 + 42},
}


@pytest.mark.parametrize("case", HARMLESS)
def test_values_that_are_censored_or_truly_near_a_limit_pass(case):
    assert missed(**HARMLESS[case]) == []
