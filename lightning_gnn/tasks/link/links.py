"""A graph's edges as the links that are predicted."""

import copy
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from numpy import ndarray as Array

from lightning_gnn._cpu.jit import array
from lightning_gnn.errors import InputError, warn
from lightning_gnn.graph import Graph, timeline
from lightning_gnn.graph.reverse import survey
from lightning_gnn.graph.timeline import Timeline
from lightning_gnn.tasks.link import relations
from lightning_gnn.tasks.link.index import numbered, taken
from lightning_gnn.tasks.splits import ranks


@dataclass(frozen=True)
class Reading:
    """The options of ``LinkTask`` that say what a link is."""

    split: str
    relation: relations.Chosen
    reverse_relations: relations.Chosen
    directed: bool | None
    self_links: bool | None


@dataclass(frozen=True, eq=False)
class Edges:
    """Some edges, each once whatever reverses were added. Times and stages may be None."""

    e_id: Array
    source: Array
    target: Array
    relation: Array
    time: Array | None
    stage: Array | None

    def __len__(self) -> int:
        return len(self.e_id)

    def __getitem__(self, index: Array) -> "Edges":
        return Edges(*(taken(values, index) for values in vars(self).values()))  # type: ignore[arg-type]

    def turned(self, mask: Array) -> "Edges":
        """With the ends swapped where ``mask`` is true."""
        ends = np.where(mask, self.target, self.source), np.where(mask, self.source, self.target)
        return replace(self, source=ends[0], target=ends[1])


@dataclass(frozen=True, eq=False)
class Links:
    """The links of a graph, and the edges that would give each away.

    Attributes:
        graph: The graph, with a time for each edge if the split needs one.
        method: The way to split.
        timed: Whether each link is an event, which is predicted from what came before it.
        directed: Whether a link's ends have roles.
        loops: Whether a node may link to itself.
        edges: The edges of the target relations, and their mirrors turned around.
        mirror: ``[edges]`` whether each is a mirror.
        link: ``[edges]`` the same for the edges that say the same.
        group: ``[edges]`` the same for the edges that are hidden together.
        chosen: The one edge that stands for each link, in an order that follows the user's ids.
        turn: ``[edges]`` the undirected ones that are asked from their listed target.
        by_birth: Whether a link has the time of its newer end.
        partners: ``[relations]`` the target relation that each is or mirrors, or -1.
        kinds: ``[nodes]`` the same for nodes that can stand in for each other.
        order: All nodes in the order of their ids.
    """

    graph: Graph
    method: str
    timed: bool
    directed: bool
    loops: bool
    edges: Edges
    mirror: Array
    link: Array
    group: Array
    chosen: Array
    turn: Array
    by_birth: bool
    partners: Array
    kinds: Array
    order: Array

    @property
    def targets(self) -> Array:
        """The relations that are predicted."""
        return np.flatnonzero(self.partners == np.arange(len(self.partners)))

    @property
    def bipartite(self) -> bool:
        """Whether no link joins two nodes of one type."""
        return bool((self.kinds[self.edges.source] != self.kinds[self.edges.target]).all())

    def members(self) -> tuple[Array, Array]:
        """For each group the ids of its edges, as a CSR."""
        line = Timeline.of(self.group, None, int(self.group.max()) + 1)
        return line.rowptr, self.edges.e_id[line.order]


def links_of(graph: Graph, reading: Reading) -> Links:
    return graph.cached(("links", repr(reading)), lambda: _read(graph, reading))


def _read(graph: Graph, reading: Reading) -> Links:
    method, own_times = _method(graph, reading.split), "edge_time" in graph.edge_attrs
    if timeline.has_times(graph) and method != "random":
        graph = _with_edge_times(graph)
    edges, mirror, partners = _predicted(graph, reading, method)
    several = len(np.unique(edges.relation)) > 1
    loops = several if reading.self_links is None else reading.self_links
    wanted = ~mirror & (loops | (edges.source != edges.target))
    if not wanted.any():
        raise InputError("The graph has no edge between two nodes to predict. Check the data.")
    timed = method == "time" or (method == "given" and _in_order(edges[wanted]))
    if timed:
        _check_ends_exist(graph)

    size, kinds, time = graph.num_nodes, _kinds(graph), edges.time if timed else None
    symmetric = not graph.names.undirected and _symmetric(edges[wanted], size, method, timed)
    directed = reading.directed
    if directed is None:
        directed = not (graph.names.undirected or symmetric)
    if several and graph.names.undirected and reading.directed is None and not kinds.any():
        warn(
            "The edges have relations and are read as undirected, so (a, r, b) and (b, r, a) are "
            "one link. For a knowledge graph, set --data.dataset.directed true; the task's "
            "directed=False silences this."
        )
    if not directed:
        edges = _by_type(edges, kinds, wanted)
        directed = bool((kinds[edges.source] != kinds[edges.target]).all())
    order = array(graph.in_order_of_ids(torch.arange(size)))
    source, target = order.argsort()[np.stack([edges.source, edges.target])]
    pair = np.minimum(source, target) * size + np.maximum(source, target)
    apart = None
    if method == "given" and not timed:
        typed = edges.source, edges.target, edges.relation
        apart = relations.twins(typed, size, len(partners))[edges.relation]
    group = numbered(time, pair, apart)[0]
    link = numbered(group, (source < target) & directed, edges.relation)[0]

    rows = np.flatnonzero(wanted)
    if edges.time is not None and method == "per_source":  # a link counts from its first time
        rows = rows[np.argsort(edges.time[rows], kind="stable")]
    # An event that is listed twice is two links, but not one that is listed in both directions.
    repeat = ranks(2 * link[rows] + (source < target)[rows]) if timed else None
    chosen = rows[numbered(link[rows], repeat)[1]]
    by_birth, turn = timed and not own_times, np.zeros(len(edges), bool)
    if not directed and (symmetric or method != "per_source"):
        turn = _turns(
            edges, pair, source > target, timeline.node_times(graph) if by_birth else None
        )
        turn &= kinds[edges.source] == kinds[edges.target]
    facts = graph, method, timed, directed, loops
    return Links(*facts, edges, mirror, link, group, chosen, turn, by_birth, partners, kinds, order)


def _method(graph: Graph, method: str) -> str:
    given, has_times = "edge_split" in graph.edge_attrs, timeline.has_times(graph)
    if method == "auto" or (method == "given" and not given):  # the latter is only for predicting
        return "given" if given else "time" if has_times else "random"
    if method in ("time", "per_source") and not has_times:
        raise InputError(
            f"split={method!r} needs times, and the graph has none. Give it edge_time (for tables, "
            "set --data.dataset.time), or use split='random'."
        )
    return method


def _predicted(graph: Graph, reading: Reading, method: str) -> tuple[Edges, Array, Array]:
    """``Links.edges``, ``mirror`` and ``partners``."""
    edges = _originals(graph)
    typed = edges.source, edges.target, edges.relation
    scored = np.unique(edges.relation[edges.stage > 0]) if method == "given" else None  # type: ignore[operator]
    partners = relations.partners(graph, typed, reading.relation, reading.reverse_relations, scored)
    edges = edges[partners[edges.relation] >= 0]
    mirror = partners[edges.relation] != edges.relation
    return replace(edges.turned(mirror), relation=partners[edges.relation]), mirror, partners


def _turns(edges: Edges, pair: Array, falling: Array, born: Array | None) -> Array:
    """The order of undirected ends is an accident, often of the ids, so a coin chooses the source.

    A link that comes with its newer end is asked from that, which else would be the answer.
    """
    mixed = pair.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    turn = falling ^ (mixed >> np.uint64(63) == 0)
    if born is None:
        return turn
    source, target = born[edges.source], born[edges.target]
    return np.where(source == target, turn, source < target)


def _originals(graph: Graph) -> Edges:
    attrs, slots = graph.edge_attrs, np.argsort(array(graph.e_id), kind="stable")
    if "edge_reversed" in attrs:
        slots = slots[~array(attrs["edge_reversed"].bool())[slots]]
    ends = (array(end)[slots].astype(np.int64) for end in (graph.csr.col, graph.csr.row))
    relation = array(attrs["edge_type"])[slots] if "edge_type" in attrs else np.zeros_like(slots)
    time, stage = taken(timeline.edge_times(graph), slots), taken(given_stages(graph), slots)
    return Edges(array(graph.e_id)[slots], next(ends), next(ends), relation, time, stage)


def given_stages(graph: Graph) -> Array | None:
    """``[slots]`` 0, 1 or 2 for train, val or test, and -1 for none."""
    if (stages := graph.edge_attrs.get("edge_split")) is None:
        return None
    if (
        stages.dim() != 1
        or stages.is_floating_point()
        or not torch.isin(stages.long(), torch.arange(-1, 3)).all()
    ):
        raise InputError("edge_split needs an integer an edge: 0, 1 or 2 for train, val or test.")
    return array(stages.to(torch.int8))


def _with_edge_times(graph: Graph) -> Graph:
    """With times on nodes only, an edge comes with the later of its ends. One type serves both."""
    times, born = timeline.edge_times(graph), timeline.node_times(graph)
    if born is None or (times is not None and times.dtype == born.dtype):
        return graph
    other = copy.copy(graph)
    if times is None:
        nodes = graph.node_attrs["node_time"].flatten()
        found = torch.maximum(nodes[graph.csr.col], nodes[graph.csr.row])
    else:
        found = torch.from_numpy(times).double()
    other.edge_attrs = graph.edge_attrs | {"edge_time": found}
    return other


def _check_ends_exist(graph: Graph) -> None:
    if (born := timeline.node_times(graph)) is None:
        return
    times = timeline.edge_times(graph)
    for nodes in map(array, (graph.csr.col, graph.csr.row)):
        if times is not None and (early := times < born[nodes]).any():
            slot = int(early.argmax())
            name = graph.identify(torch.tensor([nodes[slot]]))["id"].tolist()[0]
            raise InputError(
                f"The node {name!r} has an edge at the time {times[slot]}, before its own time, "
                f"{born[nodes[slot]]} (edges like it: {int(early.sum()):,}). A node's time says "
                "from when it exists. Correct it, or leave the nodes' times out."
            )


def _in_order(edges: Edges) -> bool:
    """Whether each given stage begins when the one before has ended, or later."""
    if edges.time is None or edges.time.min() == edges.time.max():
        return False
    parts = [times for stage in range(3) if len(times := edges.time[edges.stage == stage])]
    if all(early.max() <= late.min() for early, late in pairwise(parts)):
        return True
    if all(np.quantile(early, 0.95) <= np.quantile(late, 0.05) for early, late in pairwise(parts)):
        early, late = next(each for each in pairwise(parts) if each[0].max() > each[1].min())
        warn(
            f"The given split nearly follows time, but a stage has an edge at {early.max()} and "
            f"the next one at {late.min()}. So it counts as static, and links see later edges. "
            "Correct those rows, or use split='time'."
        )
    return False


def _symmetric(edges: Edges, size: int, method: str, timed: bool) -> bool:
    """Whether each edge is listed both ways. What is held out must not decide that."""
    if method == "given" and np.any(edges.stage == 0):
        edges = edges[np.flatnonzero(edges.stage == 0)]
    elif timed and edges.time is not None:
        edges = edges[edges.time <= np.median(edges.time)]
    keys = [edges.relation, *([edges.time] if timed else [])]
    return not survey(edges.source, edges.target, size, keys)[0].any()  # type: ignore[arg-type]


def _kinds(graph: Graph) -> Array:
    types, graphs = graph.node_attrs.get("node_type"), graph.graph_index
    if graphs is not None:
        return numbered(array(graphs), None if types is None else array(types))[0]
    return np.zeros(graph.num_nodes, np.int64) if types is None else array(types)


def _by_type(edges: Edges, kinds: Array, wanted: Array) -> Edges:
    """Undirected edges between two types, all turned the way of the first one listed."""
    if not kinds.any():
        return edges
    order = np.argsort(~wanted, kind="stable")
    source, target = kinds[edges.source][order], kinds[edges.target][order]
    sort, first = numbered(np.minimum(source, target), np.maximum(source, target))
    return edges.turned((source != source[first][sort])[order.argsort()])
