"""R-hat, effective sample size and Monte Carlo error, in NumPy.

The definitions are those of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021). Internally
the draws of a batch of scalars have shape (scalar, half chain, draw). A scalar that is constant,
or is missing or infinite somewhere, gets NaN.
"""

import functools
from collections.abc import Callable, Mapping
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from probjax.results.record import PosteriorRecord
from probjax.runtime.arrays import UserArray, as_numbers
from probjax.runtime.errors import DataError, require_count, suggest
from probjax.runtime.threads import on_all_cores

LEAST_DRAWS = 4  # A chain, for R-hat and ESS to exist.
_DRAWS_A_BATCH = 2**17  # Near the size of a CPU's cache.
# Short chains have a high plain R-hat by nature, but not this high once they are this long.
_STUCK_R_HAT = 1.5
_DRAWS_TO_BE_STUCK = 50
_FIRST_LAGS = 23  # Most sequences end within these, which cost less than a Fourier transform.


class Mixing(NamedTuple):
    """The diagnostics that a summary shows, each with an entry for each scalar."""

    ess_bulk: np.ndarray
    ess_tail: np.ndarray
    r_hat: np.ndarray


class _Ranks(NamedTuple):
    """The draws of half chains: all of them sorted, and the normal score of each."""

    ordered: np.ndarray
    scores: np.ndarray


def r_hat(draws: UserArray, superchains: int | None = None) -> np.ndarray:
    """The rank-normalised split R-hat of each scalar, which compares the chains with each other.

    It is near 1 if the chains agree, and should be under 1.01. As in Vehtari and others (2021), it
    is the larger of the R-hats of the draws' ranks, and of their distances from the median.

    Args:
        draws: An array of shape (chain, draw, ...), such as `post["mu"]`. For a single chain `x`,
            pass `x[None]`.
        superchains: For many short chains, the number of groups that the nested R-hat of Margossian
            and others (2024) compares. Chain `i` is in group `i % superchains`, and the chains of a
            group must have shared a starting point. By default single chains are compared.

    Returns:
        An array of shape (...), or a number if `draws` has two axes. It is NaN for a scalar that is
        constant or has a draw that is not finite, and for chains of under four draws.

    Raises:
        DataError: If `draws` does not hold numbers.
        ValueError: If `draws` has fewer than two axes, or a superchain has under two chains.

    Examples:
        >>> draws = np.random.default_rng(0).normal(size=(4, 1000))
        >>> print(pj.r_hat(draws).round(2))
        1.0
        >>> draws[0] += 3  # One chain is now somewhere else.
        >>> print(pj.r_hat(draws) > 1.01)
        True
    """
    draws = _as_chains(draws)
    if superchains is not None and 2 * require_count(superchains, "superchains", 2) > len(draws):
        raise ValueError(
            f"{superchains} superchains need two chains each, not {len(draws)} in all."
        )
    return _by_scalar(lambda x: [_rank_r_hat(x, _rank(x), superchains)], draws)[0]


def ess(draws: UserArray, method: str = "bulk") -> np.ndarray:
    """The effective sample size of each scalar, over all the chains.

    That is the number of independent draws that would give as precise an estimate. The bulk and the
    tail ESS should both be at least 400 (Vehtari and others, 2021).

    Args:
        draws: An array of shape (chain, draw, ...), such as `post["mu"]`. For a single chain `x`,
            pass `x[None]`.
        method: What is to be estimated. `"bulk"` is the centre, judged from the draws' ranks.
            `"tail"` is the worse of the 5% and the 95% quantile. `"mean"` is the mean.

    Returns:
        An array of shape (...), or a number if `draws` has two axes. It is NaN for a scalar that is
        constant or has a draw that is not finite, and for chains of under four draws.

    Raises:
        DataError: If `draws` does not hold numbers.
        ValueError: If `draws` has fewer than two axes, or `method` is unknown.

    Examples:
        >>> draws = np.random.default_rng(0).normal(size=(4, 1000))
        >>> print(3000 < pj.ess(draws) < 5000)  # These 4,000 draws are independent.
        True
        >>> print(pj.ess(draws.cumsum(axis=1)) < 100)  # Those of a random walk are not.
        True
    """
    methods = {
        "bulk": lambda x: [_ess(_rank(x).scores)],
        "tail": lambda x: [_tail_ess(x, _sorted(x))],
        "mean": lambda x: [_ess(_halves(x))],
    }
    if method not in methods:
        raise ValueError(f"There is no ESS method {method!r}. {suggest(method, methods)}")
    return _by_scalar(methods[method], draws)[0]


def mcse(draws: UserArray, method: str = "mean") -> np.ndarray:
    """The Monte Carlo standard error of each scalar's estimated mean or standard deviation.

    It is in the scalar's own units, and allows for the draws' autocorrelation.

    Args:
        draws: An array of shape (chain, draw, ...), such as `post["mu"]`. For a single chain `x`,
            pass `x[None]`.
        method: The estimate whose error is wanted: `"mean"` or `"sd"`.

    Returns:
        An array of shape (...), or a number if `draws` has two axes. It is NaN for a scalar that is
        constant or has a draw that is not finite, and for chains of under four draws.

    Raises:
        DataError: If `draws` does not hold numbers.
        ValueError: If `draws` has fewer than two axes, or `method` is unknown.

    Examples:
        >>> draws = np.random.default_rng(0).normal(size=(4, 1000))
        >>> print(pj.mcse(draws).round(2))  # About 1 / sqrt(4000).
        0.02
    """

    def of_mean(x: np.ndarray) -> list[np.ndarray]:
        return [x.std(axis=(1, 2), ddof=1) / np.sqrt(_ess(_halves(x)))]

    def of_sd(x: np.ndarray) -> list[np.ndarray]:
        squares = (x - x.mean(axis=(1, 2), keepdims=True)) ** 2
        variance = squares.var(axis=(1, 2)) / _ess(_halves(squares))
        return [np.sqrt(variance / squares.mean(axis=(1, 2))) / 2]

    methods = {"mean": of_mean, "sd": of_sd}
    if method not in methods:
        raise ValueError(f"There is no MCSE method {method!r}. {suggest(method, methods)}")
    return _by_scalar(methods[method], draws)[0]


def mixing(draws: UserArray, superchains: int | None = None) -> Mixing:
    """All three at once, which is quicker since they share the draws' ranks."""

    def together(x: np.ndarray) -> list[np.ndarray]:
        ranks = _rank(x)
        ordered = _sorted(x) if x.shape[-1] % 2 else ranks.ordered  # Halves omit a middle draw.
        return [_ess(ranks.scores), _tail_ess(x, ordered), _rank_r_hat(x, ranks, superchains)]

    return Mixing(*_by_scalar(together, draws, outputs=3))


def _as_chains(draws: UserArray) -> np.ndarray:
    """The draws as an array of shape (chain, draw, ...)."""
    # A table of draws has two axes too, which would be taken for the chains and the draws.
    is_table = isinstance(draws, pd.DataFrame) and "draw" in draws.index.names
    if is_table or isinstance(draws, Mapping | PosteriorRecord):
        raise DataError(
            'Pass the array of one quantity, of shape (chain, draw, ...), such as post["mu"]. '
            "post.summary() has the diagnostics of them all."
        )
    draws = as_numbers(draws, "draws")
    if draws.ndim < 2:
        raise ValueError(
            f"Draws must have shape (chain, draw, ...), not {draws.shape}. "
            "For one chain, pass draws[None]."
        )
    return draws


def _by_scalar(
    statistics: Callable[[np.ndarray], list[np.ndarray]], draws: UserArray, outputs: int = 1
) -> np.ndarray:
    """Stacked `statistics`, which take batches of shape (scalar, chain, draw)."""
    draws = _as_chains(draws)
    chains, length = draws.shape[:2]
    result = np.full((outputs, *draws.shape[2:]), np.nan)
    if length < LEAST_DRAWS or draws.size == 0:
        return result
    columns, flat = draws.reshape(chains, length, -1), result.reshape(outputs, -1)
    width = max(1, _DRAWS_A_BATCH // (chains * length))

    def fill(first: int) -> None:
        x = np.ascontiguousarray(np.moveaxis(columns[..., first : first + width], -1, 0), float)
        with np.errstate(all="ignore"):
            spread = np.ptp(x, axis=(1, 2))
            usable = np.flatnonzero(np.isfinite(spread) & (spread > 0))
            if len(usable):
                flat[:, first + usable] = statistics(x[usable])

    on_all_cores(fill, range(0, columns.shape[-1], width))
    return result


def _halves(x: np.ndarray) -> np.ndarray:
    half = x.shape[-1] // 2
    return np.concatenate([x[..., :half], x[..., -half:]], axis=1)


@functools.lru_cache(maxsize=2)
def _score_table(count: int) -> np.ndarray:
    """Normal scores of the ranks 1, 1.5, 2, ..., count."""
    levels = (np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4)
    return np.fromiter(map(NormalDist().inv_cdf, levels.tolist()), float)  # SciPy is slow to load.


def _rank(x: np.ndarray) -> _Ranks:
    halves = _halves(x)
    rows = halves.reshape(len(x), -1)
    # A radix sort on 16 bits leaves the draws so nearly in order that a merge sort has little left
    # to do. Together they take a quarter of the time of `argsort` on some processors.
    gaps = rows - rows[:, :16].mean(axis=1, keepdims=True)
    sizes = np.abs(gaps)
    keys = 32767 * gaps / (sizes + sizes[:, :16].max(axis=1, keepdims=True) + 1e-300)
    offsets = rows.shape[1] * np.arange(len(rows))[:, None]
    order = keys.astype(np.int16).argsort(kind="stable") + offsets
    order = order.take(rows.take(order).argsort(kind="stable") + offsets)
    ordered = rows.take(order)

    table, scores = _score_table(rows.shape[1]), np.empty(rows.size)
    changes = np.ones((len(rows), rows.shape[1] + 1), bool)
    changes[:, 1:-1] = ordered[:, 1:] != ordered[:, :-1]
    for change, places in zip(changes, order, strict=True):
        # Equal draws share their mean rank, which the first and last of their run determine.
        edges = np.flatnonzero(change)
        scores[places] = table.take(edges[:-1] + edges[1:] - 1).repeat(edges[1:] - edges[:-1])
    return _Ranks(ordered, scores.reshape(halves.shape))


def _sorted(x: np.ndarray) -> np.ndarray:
    return np.sort(x.reshape(len(x), -1))


def _plain_r_hat(x: np.ndarray) -> np.ndarray:
    length = x.shape[-1]
    within = x.var(axis=-1, ddof=1).mean(axis=-1)
    return np.sqrt((length - 1) / length + x.mean(axis=-1).var(axis=-1, ddof=1) / within)


def _nested_r_hat(x: np.ndarray, superchains: int) -> np.ndarray:
    chains = np.concatenate(np.split(x, 2, axis=1), axis=-1)  # Whole again.
    groups = [chains[:, k::superchains] for k in range(superchains)]
    between = np.var([group.mean(axis=(1, 2)) for group in groups], axis=0, ddof=1)
    within = [g.mean(-1).var(-1, ddof=1) + g.var(-1, ddof=1).mean(-1) for g in groups]
    nested = np.sqrt(1 + between / np.mean(within, axis=0))
    # Groups can agree because each has scattered over the same modes. Their chains then stay put.
    plain = _plain_r_hat(x)
    return np.where(
        (plain > _STUCK_R_HAT) & (chains.shape[-1] >= _DRAWS_TO_BE_STUCK), plain, nested
    )


def _rank_r_hat(x: np.ndarray, ranks: _Ranks, superchains: int | None) -> np.ndarray:
    """The larger of the R-hats of the draws' ranks, and of their distances from the median."""
    half = ranks.ordered.shape[1] // 2
    median = ranks.ordered[:, half - 1 : half + 1].mean(axis=1)[:, None, None]
    both = (ranks.scores, _rank(np.abs(x - median)).scores)
    return np.fmax(
        *(_nested_r_hat(z, superchains) if superchains else _plain_r_hat(z) for z in both)
    )


def _tail_ess(x: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """The lesser ESS of being below the 5% and the 95% quantile."""
    sizes = []
    for level in (0.05, 0.95):
        place, share = divmod(level * (ordered.shape[1] - 1), 1)
        low, high = ordered[:, int(place)], ordered[:, int(place) + 1]
        sizes.append(_ess(_halves(x <= (low + share * (high - low))[:, None, None]).astype(float)))
    return np.fmin(*sizes)


def _ess(x: np.ndarray, lags: int = _FIRST_LAGS) -> np.ndarray:
    """Geyer's initial monotone sequence estimate, over all chains."""
    _, chains, length = x.shape
    means, lags = x.mean(axis=-1, keepdims=True), min(lags, length)
    padded = np.zeros((len(x), chains, length + lags))
    np.subtract(x, means, out=padded[..., :length])
    if lags <= _FIRST_LAGS:  # The zeros keep one chain from reaching into the next.
        rows = padded.reshape(len(x), -1)
        shifted = sliding_window_view(rows, rows.shape[1] - lags + 1, axis=1)
        products = np.vecdot(shifted, shifted[:, :1])
    else:
        spectrum = np.fft.rfft(padded, size := 2 ** (length + lags - 1).bit_length())
        products = np.fft.irfft((spectrum.real**2 + spectrum.imag**2).sum(axis=1), size)[:, :lags]
    covariance = products / (chains * length)
    within = covariance[:, :1] * length / (length - 1)
    rho = 1 - (within - covariance) / (covariance[:, :1] + means.var(axis=1, ddof=1))
    rho[:, 0] = 1

    last = max((lags - 3) // 2, 0)
    pairs = rho[:, 0 : 2 * last + 2 : 2] + rho[:, 1 : 2 * last + 2 : 2]
    positive = np.logical_and.accumulate(pairs > 0, axis=1)
    positive[:, last] = False
    at, stop = np.arange(len(x)), positive.sum(axis=1)
    tail = np.where(pairs[at, stop] >= 0, rho[at, 2 * stop], np.maximum(rho[at, 2 * stop], 0))
    time = -1 + 2 * np.sum(np.minimum.accumulate(pairs, axis=1) * positive, axis=1) + tail
    total = chains * length
    # Too short to estimate anything, or alternating so strictly that there is no sequence to sum.
    sizes = np.where(stop > 0, total / np.maximum(time, 1 / np.log10(total)), np.nan)
    if lags < length and (unfinished := stop == last).any():
        sizes[unfinished] = _ess(x[unfinished], length)
    return sizes
