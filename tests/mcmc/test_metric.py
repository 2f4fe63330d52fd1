import numpy as np
import pytest
from scipy import stats

from probjax.mcmc.metric import deviations, diagonal, learn_metric


def learnt(root, draws, struggling=True, form="auto"):
    """The metric for a normal with covariance root @ root.T, and that normal's whitened scales."""
    z = np.random.default_rng(0).normal(size=(4, draws, len(root)))
    x, g = deviations(z @ root.T), deviations(-z @ np.linalg.inv(root))
    metric = learn_metric(x, g, diagonal(np.ones(len(root))), form, 10**6 if struggling else None)
    return metric, np.linalg.svd(metric.whiten(root.T), compute_uv=False)


def rotation(size):
    return stats.ortho_group.rvs(size, random_state=1)


def test_a_few_draws_give_a_normals_exact_covariance():
    root = np.logspace(-6, 6, 10)[:, None] * rotation(10) * np.logspace(-2, 2, 10)
    metric, scales = learnt(root, draws=8)
    assert metric.kind == "dense"
    np.testing.assert_allclose(scales, 1, rtol=1e-4)


@pytest.mark.parametrize(
    ("stretch", "draws", "kind"),
    [
        (np.ones(150), 70, "diagonal"),
        (np.r_[30, 20, 1 / 30, np.ones(147)], 30, "low rank"),
        (np.logspace(-1.5, 1.5, 150), 100, "dense"),
    ],
)
def test_a_large_posterior_gets_the_metric_that_it_needs(stretch, draws, kind):
    metric, scales = learnt(rotation(150) * stretch, draws)
    assert metric.kind == kind
    assert scales.max() / scales.min() < max(1.01, stretch.max() / stretch.min() / 30)

    z, (first, *low_rank) = np.arange(150.0), metric.factors()
    compiled = first @ z if first.ndim == 2 else first * z
    compiled += low_rank[0] @ low_rank[1] @ z if low_rank else 0
    np.testing.assert_allclose(compiled, metric.unwhiten(z), rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("value", [0.0, np.nan, np.inf])
def test_useless_draws_leave_the_metric_as_it_was(value):
    previous = diagonal(np.ones(3))
    rows = np.full((20, 3), value)
    assert learn_metric(rows, rows, previous, "auto", 10**6) is previous
