"""Say which modes a posterior has: what separates them, their shares, and who sampled them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from probjax.mcmc.modes.review import CLEAR_SEPARATION, SeparateMode, separation
from probjax.mcmc.modes.weighing import MOST_HILLS
from probjax.modeling.layout import Quantity, scalar_names, scalar_owners
from probjax.runtime.errors import list_some
from probjax.runtime.problems import Problem

_SCALARS_SHOWN = 3
_MODES_SHOWN = 4


def multimodal(modes: Sequence[SeparateMode], parameters: Sequence[Quantity]) -> Problem:
    """The problem for two or more modes, heaviest first."""
    values = [_columns(mode, parameters) for mode in modes]
    gaps = np.array([separation(values[0], other) for other in values[1:]])
    # If no scalar is clear, those within half of the best will do.
    clear = gaps >= np.minimum(CLEAR_SEPARATION, gaps.max(axis=1, keepdims=True) / 2)
    ranked = np.argsort(-gaps.max(axis=0), kind="stable")
    separating = ranked[clear.any(axis=0)[ranked]]
    # Each lighter mode's best scalar comes first, so that no two are described alike.
    shown = list(dict.fromkeys([*gaps.argmax(axis=1), *separating]))[:_SCALARS_SHOWN]
    labels = np.array(scalar_names(parameters), dtype=object)
    sentences = [
        _sentence(mode, labels[shown], draws[:, shown].mean(axis=0))
        for mode, draws in zip(modes[:_MODES_SHOWN], values, strict=False)
    ]
    count = f"{'at least ' * (len(modes) >= MOST_HILLS)}{len(modes)}"
    return Problem(
        "multimodal",
        tuple(dict.fromkeys(scalar_owners(parameters)[separating].tolist())),
        f"The posterior has {count} separate modes, which differ in "
        f"{list_some(labels[separating], 4)}. {' '.join(sentences)} These are rough shares of "
        "the modes found. The draws cannot be relied on to weigh them, however many are taken. "
        "If the modes mean the same (swapped labels or signs), rule out all but one with an "
        "ordering or a support. If a plot shows one thin curved ridge through them, straighten "
        "it. Otherwise sample each alone: info['modes'] has a start for each.",
    )


def records(modes: Sequence[SeparateMode]) -> tuple[dict[str, Any], ...]:
    """What `info["modes"]` holds."""
    return tuple(
        {
            "share": mode.share,
            "chains": mode.chains,
            "start": {name: draws[-1] for name, draws in mode.draws.items()},
        }
        for mode in modes
    )


def _columns(mode: SeparateMode, parameters: Sequence[Quantity]) -> np.ndarray:
    parts = [mode.draws[parameter.name] for parameter in parameters]
    return np.hstack([part.reshape(len(part), -1) for part in parts])


def _sentence(mode: SeparateMode, labels: np.ndarray, means: np.ndarray) -> str:
    where = ", ".join(f"{label} ≈ {mean:.3g}" for label, mean in zip(labels, means, strict=True))
    percent = 100 * mode.share
    share = f"about {percent:.0f}%" if percent >= 1 else "under 1%"
    share = "over 99%" if percent > 99 else share
    chains = f"chain{'s' * (len(mode.chains) > 1)} {list_some(mode.chains)}"
    return (
        f"The one at {where} holds {share} of the mass ({chains if mode.chains else 'no chain'})."
    )
