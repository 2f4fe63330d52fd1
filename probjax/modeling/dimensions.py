"""Which axes of a model's statements are one dimension: the same `Groups`, or the same rows."""

from collections.abc import Mapping

from probjax.modeling.labels import Labels
from probjax.modeling.sites import Role
from probjax.modeling.structure import Structure
from probjax.program.axes import Axis

# The name and labels of some `Groups`; or for rows, a term that has them, and None.
Shared = tuple[str, Labels | None]
SharedAxes = tuple[Shared | None, ...]
SharedDimensions = Mapping[str, SharedAxes]


def shared_dimensions(structure: Structure) -> SharedDimensions:
    """For each statement, what each of its axes runs over, where that is established."""
    graph, sites = structure.axes.graph, structure.target.sites
    axes = {site.name: graph.of(structure.slot(site.name)) for site in sites}
    meaning: dict[Axis, Shared] = {}
    for site in sites:
        for axis, dimension in zip(axes[site.name], site.dimensions, strict=False):
            if dimension.groups is not None:
                meaning.setdefault(axis, (dimension.groups, dimension.labels))
    for axis, levels in structure.axes.levels.items():
        meaning.setdefault(axis, (levels.columns[0].value.name, levels.labels))
    # Rows are named after a term that leaves none out, if there is one.
    terms = structure.slots.observations
    partial = {name for name, t in terms.items() if t.where is not None or t.weights is not None}
    likelihoods = structure.having(Role.OBSERVED, Role.LIKELIHOOD)
    for site in sorted(likelihoods, key=lambda site: site.name in partial):
        for axis in axes[site.name][:1]:
            meaning.setdefault(axis, (site.name, None))

    found = {}
    for site in sites:
        shared = [meaning.get(axis) for axis in axes[site.name]]
        for number, (labels, groups) in enumerate(site.dimensions):  # Its own labels come first.
            if (other := shared[number]) is None or other[1] != labels:
                shared[number] = None if groups is None else (groups, labels)
        found[site.name] = tuple(shared)
    return found
