"""The arguments of `pj.sample` that can be checked without the model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self, cast

from probjax.mcmc.settings import Method, as_method, require_positive
from probjax.mcmc.state import MANY_CHAINS, USUAL_CHAINS
from probjax.modeling.local_rows import LocalRows
from probjax.runtime.arrays import UserArray
from probjax.runtime.errors import require_count

Start = Mapping[str, UserArray]

_SUPERCHAINS = 8  # Many chains start from this many points, for nested R-hat to compare.


@dataclass(frozen=True)
class Options:
    """What the user asked for. The help of `pj.sample` explains each."""

    draws: int
    chains: int
    warmup: int | None
    method: Method
    seed: int
    starts: Sequence[Start | None]  # One for each chain if `has_own_starts`, and else one for all.
    has_own_starts: bool
    until_ess: float | None
    thin: int
    keep: tuple[str, ...] | None
    auto_center: bool
    vectorize: bool | None
    shards_rows: bool

    @classmethod
    def checked(
        cls,
        *,
        draws: int,
        chains: int | None,
        warmup: int | None,
        method: str | Method,
        seed: int,
        start: Start | Sequence[Start] | None,
        until_ess: float | None,
        thin: int,
        keep: str | Sequence[str] | None,
        auto_center: bool,
        vectorize: bool | None,
        shard: str,
        local_rows: LocalRows,
    ) -> Self:
        """Raises `ValueError` for an argument that no model could take."""
        if until_ess is not None:
            require_positive(until_ess, "until_ess")
        if shard not in ("chains", "rows"):
            raise ValueError(f'shard must be "chains" or "rows", not {shard!r}.')
        has_own_starts = isinstance(start, list | tuple)
        starts = cast(Sequence[Start | None], start if has_own_starts else [start])
        if not starts:
            raise ValueError("start is an empty list. Give one dict a chain, or leave it out.")
        if chains is None:
            chains = len(starts) if has_own_starts else USUAL_CHAINS
        chains = require_count(chains, "chains")
        if has_own_starts and len(starts) != chains:
            raise ValueError(f"start has {len(starts)} entries, but there are {chains} chains.")
        return cls(
            draws=require_count(draws, "draws"),
            chains=chains,
            warmup=None if warmup is None else require_count(warmup, "warmup", 0),
            method=as_method(method),
            seed=require_count(seed, "seed", 0),
            starts=starts,
            has_own_starts=has_own_starts,
            until_ess=until_ess,
            thin=require_count(thin, "thin"),
            keep=None if keep is None else _as_names(keep),
            auto_center=auto_center,
            vectorize=vectorize,
            shards_rows=shard == "rows" or bool(local_rows),
        )

    @property
    def superchains(self) -> int | None:
        """How many groups of chains share a start, if they do."""
        return _SUPERCHAINS if self.chains >= MANY_CHAINS and not self.has_own_starts else None

    @property
    def is_tuned(self) -> bool:
        """Whether warm-up learns the step and the metric."""
        return self.method.step is None and self.warmup != 0


def _as_names(keep: str | Sequence[str]) -> tuple[str, ...]:
    names = tuple(keep) if isinstance(keep, Iterable) and not isinstance(keep, str) else (keep,)
    if not names:
        raise ValueError("keep must name at least one quantity.")
    return names
