"""Directed acyclic graphs: a model's own, read from its trace, or one given as edges."""

import itertools
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax

from probjax.modeling.groups import Groups
from probjax.modeling.model import Model
from probjax.modeling.newdata import length
from probjax.modeling.prediction import inputs_from, sketch
from probjax.modeling.simulation import response_shape
from probjax.modeling.statements import Recorder
from probjax.runtime.errors import ModelError, require_known
from probjax.runtime.flow import Flow
from probjax.runtime.results import Saved

Nodes = Hashable | Iterable[Hashable]


@dataclass(frozen=True, eq=False, repr=False)
class Graph(Saved):
    """A graph of `(parent, child)` edges. `nodes` need only be given to add ones without edges.

    A `derived` node is a function of its parents. `plates` maps a node that repeats to the label
    of its plate.
    """

    kind = "graph"

    edges: tuple[tuple[Any, Any], ...]
    nodes: tuple[Any, ...] = ()
    observed: tuple[Any, ...] = ()
    derived: tuple[Any, ...] = ()
    plates: Mapping[Any, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        nx = networkx()
        vars(self)["edges"] = tuple(dict.fromkeys((parent, child) for parent, child in self.edges))
        graph = self.to_networkx()
        if not nx.is_directed_acyclic_graph(graph):
            cycle = " → ".join(str(parent) for parent, _ in nx.find_cycle(graph))
            raise ModelError(f"The edges form a cycle: {cycle}, and back.")
        order = nx.lexicographical_topological_sort(graph, list(graph).index)
        vars(self)["nodes"] = tuple(order)
        for role in ("observed", "derived"):
            vars(self)[role] = self._known(getattr(self, role))

    def parents(self, node: Hashable) -> tuple[Any, ...]:
        """The nodes with an edge to this one."""
        self._known(node)
        return tuple(other for other in self.nodes if (other, node) in self.edges)

    def factorization(self) -> str:
        """The joint density as a product, such as "p(mu) p(y | mu)", without the derived nodes."""
        causes: dict[Any, set[Any]] = {}
        for node in self.nodes:
            parts = (causes[p] if p in self.derived else {p} for p in self.parents(node))
            causes[node] = set().union(*parts)
        given = {n: ", ".join(str(c) for c in self.nodes if c in causes[n]) for n in self.nodes}
        random = (node for node in self.nodes if node not in self.derived)
        return " ".join(f"p({n} | {given[n]})" if given[n] else f"p({n})" for n in random)

    def d_separated(self, a: Nodes, b: Nodes, given: Nodes = ()) -> bool:
        """Whether the graph makes `a` and `b` independent once `given`, and no other, is known."""
        sets = [set(self._known(nodes)) for nodes in (a, b, given)]
        if any(one & other for one, other in itertools.combinations(sets, 2)):
            raise ValueError("A node can be in only one of a, b and given.")
        return bool(networkx().is_d_separator(self.to_networkx(), *sets))

    def to_networkx(self) -> Any:
        """The same graph as a `networkx.DiGraph`."""
        graph = networkx().DiGraph()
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


def networkx() -> Any:
    """The library, imported when first needed."""
    try:
        import networkx
    except ImportError as error:
        raise ImportError("Graphs need NetworkX: pip install networkx") from error
    return networkx


def graph_of(model: Model) -> Graph:
    """A node for each statement, and an edge wherever one's value is an input of another."""

    def inputs(m: Recorder, words: Any) -> dict[str, Any]:
        priors = {name: (u.prior.distribution, u.prior.support) for name, u in m.unknowns.items()}
        return priors | m.observations | m.added

    program = sketch(model, inputs)
    m, flow = program.declared, Flow(program.staged)
    run, names = flow.outputs, [n for n in m.names if n not in m.pinned and n not in m.prior_of]
    marks = {run.values[name]: name for name in reversed(names) if name in run.values}
    reads = {name: jax.tree.leaves(slots) for name, slots in run.results.items()}
    for name in m.derived:
        slot = run.values[name]  # Another node's slot, if the value is only a copy of that one's.
        making = [s for step in flow.steps if slot in step.outputs for s in step.inputs]
        reads[name] = making if marks[slot] == name else [slot]

    def upstream(marks: Mapping[int, str]) -> dict[str, set[str]]:
        sources = flow.sources(marks)
        return {name: set().union(*(sources[s] for s in slots)) for name, slots in reads.items()}

    parents = upstream(marks)
    edges = [(a, b) for b in names for a in names if a in parents[b]]
    # The statements do not settle the direction of these, so they yield to the edges above.
    others: list[tuple[str, str]] = []
    for term, owners in m.prior_of.items():
        free = [name for name in names if name in owners]
        others += itertools.combinations(free, 2)
        others += [(a, b) for b in free for a in names if a in parents[term] and a not in free]
    for argument in (name for name, value in model.data.items() if length(value)):
        slots = inputs_from(
            flow, lambda x: sketch(replace(model, data=x), inputs), model.data, argument
        )
        sources = flow.sources(dict.fromkeys(slots or (), "") | marks)
        makers = [n for n, t in run.terms.items() if t.value is not None and "" in sources[t.value]]
        uses = reads | {name: jax.tree.leaves(t.distribution) for name, t in run.terms.items()}
        others += [(a, b) for a in makers for b in names if any("" in sources[s] for s in uses[b])]
    graph = networkx().DiGraph(edges)
    graph.add_nodes_from(names)
    for a, b in others:
        if not networkx().has_path(graph, b, a):
            graph.add_edge(a, b)
    observed = tuple(name for name in names if name in m.observations or name in m.added)
    return Graph(tuple(graph.edges), tuple(names), observed, tuple(m.derived), _plates(m))


def _plates(m: Recorder) -> dict[str, str]:
    """Nodes share a plate if they repeat over the same groups, or as many times."""
    axes = {n: (u.shape, u.prior.support.event_ndim, u.over) for n, u in m.unknowns.items()}
    axes |= {n: (m.values[n].shape, 0, over) for n, over in m.derived.items()}
    axes |= {n: (term.shape, 0, None) for n, term in m.added.items() if n not in m.prior_of}
    for name, term in m.observations.items():
        axes[name] = (response_shape(term), term.distribution.support.event_ndim, None)
    return {
        name: f"{over.name} ({shape[0]})" if isinstance(over, Groups) else str(shape[0])
        for name, (shape, event, over) in axes.items()
        if len(shape) > event
    }
