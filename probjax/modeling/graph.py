"""Directed acyclic graphs: a model's own, read from its trace, or one given as edges."""

import itertools
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax

from probjax.modeling.sites import Role, Site
from probjax.modeling.structure import Structure, names_of
from probjax.runtime.errors import ModelError, list_some, require_known
from probjax.runtime.problems import warn
from probjax.runtime.results import Saved

Nodes = Hashable | Iterable[Hashable]


@dataclass(frozen=True, eq=False, repr=False)
class Graph(Saved):
    """A directed acyclic graph, for factorising a joint density and testing d-separation.

    `model.graph()` gives a model's own, and this class makes one from a list of edges.
    `pj.plot.graph` draws either. Graphs need NetworkX.

    Args:
        edges: Pairs `(parent, child)`. A node is any hashable value, usually a name.
        nodes: Needed only for nodes that have no edges. The attribute of this name has every
            node, with parents before their children.
        observed: The nodes that are data, which a plot shades.
        derived: The nodes that are functions of their parents, and so are not random.
        plates: For each node that is repeated, the label of its plate.

    Raises:
        ModelError: If an edge is not a pair, the edges form a cycle, or `observed` or `derived`
            names an unknown node.
        ImportError: If NetworkX is not installed.

    Examples:
        >>> graph = pj.Graph([("rain", "wet"), ("sprinkler", "wet")])
        >>> graph.factorization()
        'p(rain) p(sprinkler) p(wet | rain, sprinkler)'
        >>> graph.d_separated("rain", "sprinkler")
        True
        >>> graph.d_separated("rain", "sprinkler", given="wet")
        False
    """

    kind = "graph"

    edges: tuple[tuple[Any, Any], ...]
    nodes: tuple[Any, ...] = ()
    observed: tuple[Any, ...] = ()
    derived: tuple[Any, ...] = ()
    plates: Mapping[Any, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        nx = _networkx()
        vars(self)["edges"] = tuple(dict.fromkeys(map(_as_edge, self.edges)))
        graph = self.to_networkx()
        if not nx.is_directed_acyclic_graph(graph):
            cycle = " → ".join(str(parent) for parent, _ in nx.find_cycle(graph))
            raise ModelError(f"The edges form a cycle: {cycle}, and back.")
        order = nx.lexicographical_topological_sort(graph, list(graph).index)
        vars(self)["nodes"] = tuple(order)
        for role in ("observed", "derived"):
            vars(self)[role] = self._known(getattr(self, role))

    def parents(self, node: Hashable) -> tuple[Any, ...]:
        """The nodes that have an edge to this one.

        Args:
            node: One of `nodes`.

        Returns:
            A tuple of nodes, in the order of `nodes`.

        Raises:
            ModelError: If the node is unknown.
        """
        self._known(node)
        return tuple(other for other in self.nodes if (other, node) in self.edges)

    def factorization(self) -> str:
        """The joint density, written as a product of each node's density given its parents.

        Returns:
            Text such as `"p(mu) p(y | mu)"`. A derived node is replaced by its own parents.
        """
        causes: dict[Any, set[Any]] = {}
        for node in self.nodes:
            parts = (causes[p] if p in self.derived else {p} for p in self.parents(node))
            causes[node] = set().union(*parts)
        given = {n: ", ".join(str(c) for c in self.nodes if c in causes[n]) for n in self.nodes}
        random = (node for node in self.nodes if node not in self.derived)
        return " ".join(f"p({n} | {given[n]})" if given[n] else f"p({n})" for n in random)

    def d_separated(self, a: Nodes, b: Nodes, given: Nodes = ()) -> bool:
        """Whether the graph implies that `a` and `b` are independent, conditional on `given`.

        Args:
            a: A node, or a collection of nodes.
            b: Another node, or a collection of others.
            given: The node or nodes to condition on. By default there are none: `observed` nodes
                count only if they are listed here.

        Returns:
            True if `given` blocks every path between `a` and `b`.

        Raises:
            ModelError: If a node is unknown.
            ValueError: If a node is in more than one of the three.
        """
        sets = [set(self._known(nodes)) for nodes in (a, b, given)]
        if any(one & other for one, other in itertools.combinations(sets, 2)):
            raise ValueError("A node can be in only one of a, b and given.")
        return bool(_networkx().is_d_separator(self.to_networkx(), *sets))

    def to_networkx(self) -> Any:
        """The same graph for NetworkX's algorithms.

        Returns:
            A new `networkx.DiGraph`, with these nodes and edges.
        """
        graph = _networkx().DiGraph()
        graph.add_nodes_from(self.nodes)
        graph.add_edges_from(self.edges)
        return graph

    def _known(self, nodes: Any) -> tuple[Any, ...]:
        several = isinstance(nodes, Iterable) and not isinstance(nodes, str)
        names = tuple(nodes) if several and nodes not in self.nodes else (nodes,)
        require_known(names, self.nodes, "The call")
        return names

    def _title(self) -> str:
        return f"Graph: {self.factorization()}"


def _as_edge(edge: Any) -> tuple[Any, Any]:
    ends = tuple(edge) if isinstance(edge, Iterable) else ()
    if len(ends) != 2:
        raise ModelError(f"Each edge must be a pair (parent, child), not {edge!r}.")
    return ends[0], ends[1]


def _networkx() -> Any:
    """The library, imported when first needed."""
    try:
        import networkx
    except ImportError as error:
        raise ImportError("Graphs need NetworkX: pip install networkx") from error
    return networkx


def graph_of(structure: Structure) -> Graph:
    """A node for each statement, and an edge wherever one's value is an input of another."""
    sites = structure.having(Role.PARAMETER, Role.DERIVED, Role.OBSERVED, Role.LIKELIHOOD)
    sites = [site for site in sites if site.fills is None]  # Those are part of their term's node.
    names = [site.name for site in sites]
    graph = _networkx().DiGraph()
    graph.add_nodes_from(names)
    graph.add_edges_from((a, site.name) for site in sites for a in site.parents if a in graph)
    # The statements do not settle the direction of these, so they yield to the edges above.
    for a, b in (*_edges_of_added_priors(structure), *_edges_through_columns(structure, sites)):
        if a in graph and b in graph and not _networkx().has_path(graph, b, a):
            graph.add_edge(a, b)
    observed = tuple(site.name for site in structure.having(Role.OBSERVED, Role.LIKELIHOOD))
    if structure.escaped_columns and len(observed) > 1:
        warn(
            f"{list_some(names_of(structure.escaped_columns))} cannot be followed through the "
            "function, so an edge from one observed term to another may be missing."
        )
    derived = tuple(site.name for site in structure.having(Role.DERIVED))
    plates = {site.name: _plate(site) for site in sites if len(site.shape) > site.event_ndim}
    return Graph(tuple(graph.edges), tuple(names), observed, derived, plates)


def _edges_of_added_priors(structure: Structure) -> Iterator[tuple[str, str]]:
    for term in structure.having(Role.PRIOR):
        owners = [
            site.name for site in structure.having(Role.PARAMETER) if site.name in term.prior_of
        ]
        yield from itertools.combinations(owners, 2)
        yield from ((a, b) for b in owners for a in term.parents if a not in owners)


def _edges_through_columns(structure: Structure, sites: list[Site]) -> Iterator[tuple[str, str]]:
    """From a term to each statement that reads the column which the term observes."""
    run = structure.slots
    marks = dict.fromkeys([*run.values.values(), *run.inspection.responses.values()], "")
    marks |= {slot: column.name for column, slot in structure.columns.items() if column.shape}
    sources = structure.flow.sources(marks)

    def columns(slots: object) -> set[str]:
        return set[str]().union(*(sources[slot] for slot in jax.tree.leaves(slots))) - {""}

    def inputs(site: Site) -> object:
        if site.role is Role.DERIVED:
            return structure.flow.makers[run.values[site.name]].inputs
        if site.role is Role.LIKELIHOOD:
            return run.inspection.added[site.name]
        return (run.priors | run.observations)[site.name].distribution

    reads = {site.name: columns(inputs(site)) for site in sites}
    for term in structure.having(Role.OBSERVED):
        observes = columns(run.observations[term.name].value)
        yield from ((term.name, name) for name in reads if reads[name] & observes)


def _plate(site: Site) -> str:
    """Nodes share a plate if they repeat over the same groups, or as many times."""
    names = [dimension.groups for dimension in site.dimensions] or [None]
    axes = zip(names, site.shape, strict=False)
    return " by ".join(f"{name} ({size})" if name else str(size) for name, size in axes)
