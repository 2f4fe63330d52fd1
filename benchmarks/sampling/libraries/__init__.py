"""The libraries measured. Each module's `build(posterior, raw_data, **options)` gives a Sampler."""

from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks.sampling.posteriors import Draws
from models.structured_data import STRUCTURED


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
    compiles_in_build: bool = True


_BLACKJAX = Library(
    "blackjax_run", ("blackjax", "jax"), {}, device_per_chain=True, compiles_in_build=False
)
_NUTPIE = ("nutpie", "pymc", "pytensor", "numba")
LIBRARIES = {
    "probjax": Library("probjax_run", ("jax",), {}, compiles_in_build=False),
    "numpyro": Library("numpyro_run", ("numpyro", "jax"), {}, device_per_chain=True),
    "blackjax": _BLACKJAX._replace(options={"adaptation": "window"}),
    "blackjax_low_rank": _BLACKJAX._replace(options={"adaptation": "low_rank"}),
    "nutpie": Library("nutpie_run", _NUTPIE, {"adaptation": "diag"}, caches_on_disk=True),
    "nutpie_low_rank": Library(
        "nutpie_run", _NUTPIE, {"adaptation": "low_rank"}, caches_on_disk=True
    ),
    "stan": Library("stan_run", ("cmdstanpy",), {}, caches_on_disk=True),
}

# Stan runs the structured posteriors whose gradient is a loop or a gather, where it could win.
_STRUCTURED_IN_STAN = ("volatility", "nyc")


def has_model(library: str, posterior: str) -> bool:
    """BlackJAX runs the first ten only."""
    if posterior not in STRUCTURED:
        return True
    if library == "stan":
        return posterior in _STRUCTURED_IN_STAN
    return not library.startswith("blackjax")
