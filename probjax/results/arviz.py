"""A posterior in ArviZ's form: xarray's datasets, with named dimensions and ArviZ's statistics."""

from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from probjax.modeling.dimensions import SharedAxes, SharedDimensions, shared_dimensions
from probjax.modeling.identity import has_all_rows, require_all_rows, structure_of
from probjax.modeling.labels import Labels
from probjax.modeling.prediction.pointwise import (
    is_joint,
    likelihood_terms,
    observed_terms,
    rows_of,
)
from probjax.results.aliases import ALIASES, Alias
from probjax.results.arviz_priors import log_priors
from probjax.results.record import PosteriorRecord
from probjax.results.row_likelihoods import row_likelihoods
from probjax.runtime.problems import warn_of

if TYPE_CHECKING:
    import xarray

Arrays = dict[str, np.ndarray]

_SAMPLE_DIMENSIONS = ("chain", "draw")
_STACKED_DIMENSION = "sample"  # What ArviZ calls those two together.
_ARVIZ_NAMES = {
    "divergent": "diverging",
    "steps": "n_steps",
    "acceptance": "acceptance_rate",
    "log_density": "lp",
}


class _Axis(NamedTuple):
    """One axis of a variable.

    Attributes:
        dimension: The name that it should have. Axes with the same name and entries share it.
        entries: The labels along it.
        alias: `name_dim_0` and so on, which is its name when it is not shared.
        alias_entries: The variable's own labels, or else positions.
    """

    dimension: str
    entries: Labels
    alias: str
    alias_entries: Labels


class _Variable(NamedTuple):
    """`values` has these `axes` last, after those of the chain and the draw if it has any."""

    values: np.ndarray
    axes: tuple[_Axis, ...] = ()


def to_arviz(
    post: PosteriorRecord,
    log_likelihood: bool,
    predict: Callable[[], Arrays] | None,
    shared_dims: bool,
    log_prior: bool,
) -> Any:
    """An `InferenceData` before ArviZ 1, and a `DataTree` since.

    `predict` draws the posterior predictive group, if that is wanted.
    """
    try:
        import arviz
    except ImportError as error:
        raise ImportError("This needs ArviZ: pip install arviz") from error

    shared = _shared(post) if shared_dims else {}
    posterior = {}
    for q in post._quantities:
        axes = _axes(q.name, q.shape, q.axis_labels, shared.get(q.name))
        posterior[q.name] = _Variable(np.array(post.draws[q.name]), axes)
    groups = {"posterior": posterior}
    is_asked = log_likelihood or predict is not None
    if is_asked:
        require_all_rows(post, "A group with an entry for each row")
    if is_asked or (post.model is not None and has_all_rows(post)):
        groups |= _groups_of_terms(post, shared, log_likelihood, predict)
    if log_prior:
        groups["log_prior"] = _group_of_priors(post, shared)

    is_tree = not arviz.__version__.startswith("0.")
    sets: dict[str, Any] = _datasets(groups, is_tree)
    sets |= _datasets({"sample_stats": _sample_stats(post)}, is_tree)
    if not is_tree:
        return arviz.InferenceData(**sets)
    from probjax.results.arviz_tree import AliasedTree

    return AliasedTree.from_dict(sets)


def _shared(post: PosteriorRecord) -> SharedDimensions:
    if post._dimensions is not None:
        return post._dimensions
    return {} if post.model is None else shared_dimensions(structure_of(post))


def _sample_stats(post: PosteriorRecord) -> dict[str, _Variable]:
    stats = {_ARVIZ_NAMES.get(name, name): np.array(x) for name, x in post.stats.items()}
    if post.info["method"].startswith("NUTS"):
        stats["reached_max_treedepth"] = stats["cut_short"].copy()
        if post.info["thin"] == 1:  # Thinning adds up the steps of several trees.
            # A tree of depth d has 2^(d-1) to 2^d - 1 steps, unless some were split.
            # A Gibbs sweep adds one evaluation to each draw's.
            depth = np.frexp(stats["n_steps"] - bool(post.info.get("gibbs")))[1]
            stats["tree_depth"] = np.where(stats.get("refined", 0) > 0, np.nan, depth)
    return {name: _Variable(x) for name, x in stats.items()}


def _groups_of_terms(
    post: PosteriorRecord,
    shared: SharedDimensions,
    log_likelihood: bool,
    predict: Callable[[], Arrays] | None,
) -> dict[str, dict[str, _Variable]]:
    """The observed data, and the log likelihoods and predictions if they are wanted."""
    sites = structure_of(post).sites
    observed = observed_terms(post)
    terms = likelihood_terms(post, None) if log_likelihood else []
    names = list(dict.fromkeys(observed + terms))
    data = rows_of(post, names) if names else {}

    # ArviZ would count a row that is left out as one predicted with certainty.
    kept, axes = {}, {}
    for name in names:
        shape = sites[name].shape or (1,)
        kept[name] = np.flatnonzero(np.broadcast_to(data[name].frequencies, shape[0]))
        first, *rest = _axes(name, shape, (), shared.get(name))
        axes[name] = (_take(first, kept[name]), *rest)

    def of_draws(name: str, x: np.ndarray) -> _Variable:
        x = x.reshape(*post.stats["steps"].shape, -1, *x.shape[2:])
        return _Variable(x[:, :, kept[name]], axes[name][: x.ndim - 2])

    def of_one_density(name: str, x: np.ndarray) -> _Variable:
        axis = _Axis(f"{name}_joint", (0,), f"{name}_joint", (0,))
        return _Variable(x.reshape(*post.stats["steps"].shape, 1), (axis,))

    values = {name: np.atleast_1d(data[name].value)[kept[name]] for name in observed}
    groups = {"observed_data": {name: _Variable(x, axes[name]) for name, x in values.items()}}
    if log_likelihood:
        likelihoods, problems = row_likelihoods(post, terms)
        warn_of(problems)
        groups["log_likelihood"] = {
            name: of_one_density(name, x) if is_joint(post, name) else of_draws(name, x)
            for name, x in likelihoods.items()
        }
    if predict is not None:
        drawn = predict()
        groups["posterior_predictive"] = {name: of_draws(name, drawn[name]) for name in observed}
    return groups


def _group_of_priors(post: PosteriorRecord, shared: SharedDimensions) -> dict[str, _Variable]:
    """A prior has one density for each event, and so the leading axes of its parameter."""
    sites = structure_of(post).sites
    variables = {}
    for name, x in log_priors(post).items():
        labels = sites[name].quantity.axis_labels
        variables[name] = _Variable(x, _axes(name, x.shape[2:], labels, shared.get(name)))
    return variables


def _axes(
    name: str, shape: tuple[int, ...], labels: tuple[Labels, ...], shared: SharedAxes | None
) -> tuple[_Axis, ...]:
    """`labels` are those of the leading axes, and `shared` says what each axis runs over."""
    axes = []
    for number, size in enumerate(shape):
        alias = f"{name}_dim_{number}"
        own = labels[number] if number < len(labels) else tuple(range(size))
        owner, entries = (shared and shared[number]) or (None, None)
        if owner is None:
            axes.append(_Axis(alias, own, alias, own))
        elif entries is None:  # The rows of the term `owner`.
            axes.append(_Axis(f"{owner}_dim_0", own, alias, own))
        else:
            axes.append(_Axis(owner, entries, alias, own))
    return tuple(axes)


def _take(axis: _Axis, rows: np.ndarray) -> _Axis:
    return axis._replace(
        entries=tuple(axis.entries[row] for row in rows),
        alias_entries=tuple(axis.alias_entries[row] for row in rows),
    )


def _datasets(
    groups: Mapping[str, Mapping[str, _Variable]], is_tree: bool
) -> dict[str, "xarray.Dataset"]:
    """Variables keep their names where they can. A dimension or an alias gives way to them."""
    import xarray

    def legal(name: str) -> str:
        return name.replace("/", "_") if is_tree else name  # In a DataTree it is a path.

    given = dict.fromkeys(name for variables in groups.values() for name in variables)
    names = {name: name for name in given if legal(name) == name and name not in _SAMPLE_DIMENSIONS}
    for name in (name for name in given if name not in names):
        names[name] = _unused(legal(name), "_", {*names.values(), *_SAMPLE_DIMENSIONS})
    taken = {*names.values(), *_SAMPLE_DIMENSIONS, _STACKED_DIMENSION}

    def dataset(variables: Mapping[str, _Variable]) -> xarray.Dataset:
        entries: dict[str, Labels] = {}
        arrays = {}
        aliases: dict[str, list[Alias]] = {names[name]: [] for name in variables}
        for name, (values, axes) in variables.items():
            dimensions = list(_SAMPLE_DIMENSIONS[: values.ndim - len(axes)])
            entries |= {d: tuple(range(n)) for d, n in zip(dimensions, values.shape, strict=False)}
            for axis in axes:
                dimension, labels = _unused(legal(axis.dimension), "_dim", taken), axis.entries
                # An array cannot have a dimension twice, nor a dataset one with two sets of labels.
                others = (d for d in entries if entries[d] != labels)
                if dimension in (clashes := {*dimensions, *others}):
                    dimension = _unused(legal(axis.alias), "_dim", taken | clashes)
                    labels = axis.alias_entries
                entries[dimension] = labels
                dimensions.append(dimension)
                if (alias := legal(axis.alias)) not in {*taken, dimension}:
                    own = pd.Series(_coordinate(axis.alias_entries), _coordinate(labels))
                    aliases[names[name]].append(Alias(alias, dimension, own))
            arrays[names[name]] = (dimensions, values)
        coordinates = {d: (d, _coordinate(labels)) for d, labels in entries.items()}
        # ArviZ 1 cannot summarise a dataset with a second coordinate that some variable lacks.
        common = [d for d in entries if not is_tree or all(d in own for own, _ in arrays.values())]
        second = {
            alias.name: (alias.dimension, alias.entries.tolist())
            for of_variable in aliases.values()
            for alias in of_variable
            if alias.dimension in common
        }
        result = xarray.Dataset(arrays, second | coordinates)
        for name in aliases if is_tree else ():
            result[name].encoding[ALIASES] = tuple(aliases[name])
        return result

    return {group: dataset(variables) for group, variables in groups.items() if variables}


def _unused(name: str, suffix: str, taken: Collection[str]) -> str:
    while name in taken:
        name += suffix
    return name


def _coordinate(labels: Labels) -> list[Any]:
    """Numbers as they are, and any other labels as text, which every ArviZ file can hold."""
    return list(labels if all(isinstance(x, int | float) for x in labels) else map(str, labels))
