"""The libraries measured. Each module's `build(posterior, raw_data, **options)` gives a Sampler."""

from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks.sampling.posteriors import Draws


class Result(NamedTuple):
    draws: Draws  # name -> (chain, draw, ...)
    notes: dict[str, Any]


Sampler = Callable[[int], Result]  # takes a seed


class Library(NamedTuple):
    module: str
    packages: tuple[str, ...]
    options: dict[str, str]
    caches_on_disk: bool = False
    device_per_chain: bool = False


_BLACKJAX = ("blackjax", "jax")
_NUTPIE = ("nutpie", "pymc", "pytensor", "numba")
LIBRARIES = {
    "probjax": Library("probjax_run", ("jax",), {}),
    "numpyro": Library("numpyro_run", ("numpyro", "jax"), {}, device_per_chain=True),
    "blackjax": Library("blackjax_run", _BLACKJAX, {"adaptation": "window"}, device_per_chain=True),
    "blackjax_low_rank": Library(
        "blackjax_run", _BLACKJAX, {"adaptation": "low_rank"}, device_per_chain=True
    ),
    "nutpie": Library("nutpie_run", _NUTPIE, {"adaptation": "diag"}, caches_on_disk=True),
    "nutpie_low_rank": Library(
        "nutpie_run", _NUTPIE, {"adaptation": "low_rank"}, caches_on_disk=True
    ),
    "stan": Library("stan_run", ("cmdstanpy",), {}, caches_on_disk=True),
}
