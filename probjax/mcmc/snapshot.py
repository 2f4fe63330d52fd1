"""A run between two pages of its sampling phase, and how a checkpoint writes that down.

Every field goes by its name. The keys here stay for good, and a new field needs a default.
"""

from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np

from probjax.mcmc.centring import Centring
from probjax.mcmc.findings import Findings
from probjax.mcmc.kernels.base import Point
from probjax.mcmc.kernels.refinement import MOST_HALVINGS
from probjax.mcmc.metric import Metric
from probjax.mcmc.skew import Skew
from probjax.mcmc.state import SamplerState
from probjax.mcmc.store import Stored
from probjax.transforms.coordinates import Coordinates, Quadratic

Content = dict[str, Any]


class Snapshot(NamedTuple):
    state: SamplerState
    stored: Stored
    findings: Findings
    coordinates: Coordinates


def to_content(snapshot: Snapshot) -> Content:
    """The snapshot as nested dicts."""
    state = snapshot.state
    parts = {
        "point": state.point._asdict(),
        "metric": state.metric._asdict(),
        "centring": {name: centring._asdict() for name, centring in state.centring.items()},
    }
    return {
        "state": _by_name(state) | parts,
        "stored": snapshot.stored._asdict(),
        "findings": _by_name(snapshot.findings),
        "effects": snapshot.coordinates.effects,
        "quadratics": {name: q._asdict() for name, q in snapshot.coordinates.quadratics.items()},
    }


def from_content(content: Content) -> Snapshot:
    """The reverse of `to_content`, which also reads what the first release wrote."""
    if "state" not in content:
        content = _name_the_fields(content)
    state = content["state"]
    parts = {
        "point": Point(**state["point"]),
        "metric": Metric(**state["metric"]),
        "centring": {
            name: (Skew if "tilt" in change else Centring)(**change)
            for name, change in state["centring"].items()
        },
    }
    quadratics = {name: Quadratic(**q) for name, q in content.get("quadratics", {}).items()}
    return Snapshot(
        coordinates=Coordinates(tuple(content.get("effects", ())), quadratics),
        state=SamplerState(**state | parts),
        stored=Stored(**content["stored"]),
        findings=Findings(**content["findings"]),
    )


def _by_name(record: SamplerState | Findings) -> Content:
    return {field.name: getattr(record, field.name) for field in fields(record)}


def _name_the_fields(old: Content) -> Content:
    """The first release kept its fields by position, and split no steps."""

    def named(names: str, values: tuple[Any, ...] | np.ndarray) -> Content:
        return dict(zip(names.split(), values, strict=True))

    made, goal, pending, caution, notes = old["own"]
    may_shorten, shortened, divergence_rate, *_ = caution  # Its answer to divergences.
    values, stats = old["arrays"]
    metric, most_steps, length = old["setting"]
    point, step, evaluations, pages = old["chains"]
    summed = "acceptance steps divergent cut_short"
    state = {
        "point": named("position gradient log_density", point),
        "step": step,
        "metric": named("scale basis stretch", metric),
        "centring": {k: named("weight log_typical_scale", v) for k, v in old["centring"].items()},
        "most_steps": most_steps,
        "length": length,
        "most_halvings": MOST_HALVINGS if may_shorten or shortened != 1 else 0,
        "pages": pages,
        "evaluations": evaluations,
    }
    stored = {
        "values": values,
        "stats": named(f"log_density energy step_size {summed}", stats)
        | {"refined": 0 * stats[-1]},
        "pending": named(summed, pending) | {"refined": 0 * pending[-1]},
        "made": made,
        "goal": goal,
    }
    findings = notes | {"redrawn": divergence_rate > 0}
    return {"state": state, "stored": stored, "findings": findings}
