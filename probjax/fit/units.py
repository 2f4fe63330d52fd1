"""The independent units of a data set, rows or clusters, which sandwiches and bootstraps share."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from probjax.modeling.encoded import Encoded, kept_rows_of
from probjax.modeling.groups import Groups, groups
from probjax.modeling.model import Model
from probjax.modeling.target import Target
from probjax.program.core import Program
from probjax.runtime.arrays import UserArray
from probjax.runtime.errors import (
    DataError,
    ModelError,
    ShapeError,
    list_some,
    naming_rows_among,
    require_known,
)
from probjax.transforms.summing.plan import Plan
from probjax.transforms.summing.summed import likelihoods_left
from probjax.transforms.summing.units import rows_in_sums, sum_numbers


class Units(NamedTuple):
    """Row `i` of a term is in unit `codes[term][i]`, which stands for `frequency` individuals.

    Units of one `stratum` are exchangeable. Terms of different lengths are separate samples.
    """

    codes: dict[str, np.ndarray]
    frequency: np.ndarray
    stratum: np.ndarray


def find_units(
    model: Model, target: Target, sums: Plan, clusters: UserArray, purpose: str
) -> Units:
    """The units of the target that is left when these `sums` are done in a model's own.

    `clusters` is None, the name of one of the model's arguments, or a label for each row.
    """
    units = _written_units(model, target, clusters, purpose)
    if not sums.summed:
        return units
    joined = _joined_by_sums(units, target, sums)
    needs = f"{purpose} needs independent units, but rows that share a value of"
    if clusters is not None and np.count_nonzero(joined.frequency) < len(units.frequency):
        raise DataError(f"{needs} {list_some(sums.summed)} are in different clusters.")
    if np.count_nonzero(joined.frequency) < 2:
        raise ModelError(f"{needs} {list_some(sums.summed)} are one unit, and here all rows do.")
    return joined


def _joined_by_sums(units: Units, target: Target, sums: Plan) -> Units:
    """Rows that share a discrete unknown are one unit, and their weights count within it."""
    from scipy.sparse import coo_array, csgraph

    count, numbers = len(units.frequency), sum_numbers(sums)
    size = count + sum(map(len, numbers.values()))
    pairs = rows_in_sums(target, sums).items()
    edges = [np.stack([units.codes[name][rows], count + own]) for name, (rows, own) in pairs]
    ends = np.hstack([np.zeros((2, 0), int), *edges])
    graph = coo_array((np.ones(ends.shape[1]), tuple(ends)), (size, size))
    found, joined = csgraph.connected_components(graph, directed=False)
    frequency, stratum = np.zeros(found), np.zeros(found, int)
    np.maximum.at(frequency, joined[:count], units.frequency)
    frequency[joined[count:]] = frequency[joined[count:]] > 0
    np.maximum.at(stratum, joined[:count], units.stratum)
    codes = {name: joined[own] for name, own in units.codes.items()}
    codes |= {name: joined[count + own] for name, own in numbers.items()}
    return Units({name: codes[name] for name in likelihoods_left(target, sums)}, frequency, stratum)


def _written_units(model: Model, target: Target, clusters: UserArray, purpose: str) -> Units:
    """The units of the model as it is written, before any sums join them."""
    rows = row_counts(target)
    for name, count in rows.items():
        if count is None:
            raise ModelError(
                f"{purpose} needs a log likelihood for each row, but {name!r} is one number. "
                "Give m.observe or m.add the rows, not their sum."
            )
    if not rows:
        raise ModelError(f"{purpose} needs data, but the model observes nothing.")
    if isinstance(clusters, str):
        known = model.function.columns if isinstance(model.function, Encoded) else model.data
        require_known([clusters], known, "The choice of clusters")
        clusters = groups(known[clusters], name=clusters)
    elif clusters is not None and (kept := kept_rows_of(model.function)) is not None:
        labels = clusters.codes if isinstance(clusters, Groups) else clusters
        if np.shape(labels) == kept.shape and not kept.all():  # A formula has dropped some rows.
            with naming_rows_among(kept):
                clusters = groups(np.asarray(labels, object)[kept], name="clusters")
    if clusters is not None:
        return cluster_units(clusters, rows)
    return _row_units(target.program, rows)


def _row_units(program: Program, rows: dict[str, int]) -> Units:
    """Terms with the same rows and weights describe the same individuals."""
    codes = {}
    first_units: dict[bytes, int] = {}
    samples: list[np.ndarray] = []
    for name, count in rows.items():
        slot = getattr(program.outputs.observations.get(name), "weights", None)
        is_constant = slot is not None and slot not in program.varying
        weights = program.evaluate(slot) if is_constant else np.ones(count)
        if weights.ndim > 1:
            raise ModelError(f"Sandwiches and resampling need one weight a row; {name!r} has more.")
        weights = np.broadcast_to(weights, count).astype(float)
        if weights.tobytes() not in first_units:
            first_units[weights.tobytes()] = sum(map(len, samples))
            samples.append(weights)
        codes[name] = first_units[weights.tobytes()] + np.arange(count)
    stratum = np.repeat(range(len(samples)), [len(weights) for weights in samples])
    return Units(codes, np.concatenate(samples), stratum)


def count_included(target: Target, units: Units) -> float:
    """The units, with their frequencies, of which some row is not left out."""
    program = target.program
    included = np.zeros(len(units.frequency), bool)
    for name, codes in units.codes.items():
        kept = np.ones(len(codes), bool)
        term = program.outputs.observations.get(name)
        for slot in () if term is None else (term.where, term.weights):
            if slot is not None and slot not in program.varying:
                mask = np.atleast_1d(program.evaluate(slot)) != 0
                kept &= mask.reshape(len(mask), -1).any(axis=1)
        included[codes[kept]] = True
    return float(units.frequency @ included)


def count_observations(target: Target) -> float:
    """The sample size of BIC, weights included. NaN if the likelihood is only a total."""
    return count_in(target, target.layout.likelihoods) or math.nan


def count_in(target: Target, names: Iterable[str]) -> float:
    """The number of values that these terms observe, times their weights."""
    program, counts = target.program, row_counts(target)
    count = 0.0
    for name, rows in ((name, counts[name]) for name in names):
        if (term := program.outputs.observations.get(name)) is None:
            count += rows or 0
            continue
        shape = term.shape[: len(term.shape) - program.outputs.inspection.supports[name].event_ndim]
        weights = np.ones(shape or term.shape[:1]).T  # A lone sequence counts by its length.
        if term.imputes:  # A partly missing vector counts too.
            known = program.evaluate(term.known)
            weights = weights * known.reshape(*weights.T.shape, -1).any(axis=-1).T
        for slot in (None if term.imputes else term.where, term.weights):
            if slot is not None and slot not in program.varying:
                weights = weights * program.evaluate(slot).T
        count += weights.sum()
    return float(count)


def row_counts(target: Target) -> dict[str, Any]:
    """How many rows each likelihood term has; None for one that is a single number."""
    terms = target.program.outputs.log_likelihoods
    return {name: (*target.program.shape(slot), None)[0] for name, slot in terms.items()}


def cluster_units(labels: UserArray, rows: dict[str, int]) -> Units:
    """The groups that `labels` form, for terms with these numbers of rows."""
    found = groups(labels)
    for name, count in rows.items():
        if count != len(found.codes):
            raise ShapeError(
                f"The clusters label {len(found.codes)} rows, but {name!r} has {count}."
            )
    if len(found) < 2:
        raise DataError(f"{found.name!r} has only one group; clusters must be at least two.")
    size = len(found)
    return Units(dict.fromkeys(rows, np.asarray(found.codes)), np.ones(size), np.zeros(size, int))
