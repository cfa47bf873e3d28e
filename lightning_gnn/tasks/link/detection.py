"""Find a graph's links: whether they are directed, whether they are events, which edges repeat."""

import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray as Array

from lightning_gnn._cpu.jit import array
from lightning_gnn.errors import InputError, warn
from lightning_gnn.graph import Graph, timeline
from lightning_gnn.graph.reverse import survey
from lightning_gnn.graph.timescale import follow_time
from lightning_gnn.tasks.link import relations
from lightning_gnn.tasks.link.index import edge_ends, take, unique_rows
from lightning_gnn.tasks.link.links import Edges, Links
from lightning_gnn.tasks.splits import ranks


class LinkDefinition(NamedTuple):
    """The options of ``LinkTask`` that say what a link is."""

    split: str
    relation: relations.Selection
    reverse_relations: relations.Selection
    directed: bool | None
    self_links: bool | None


def find_links(graph: Graph, definition: LinkDefinition) -> Links:
    """The links of a graph. What ``definition`` leaves open is inferred from the data."""
    method = _split_method(graph, definition.split)
    has_edge_times = "edge_time" in graph.edge_attrs
    if timeline.has_times(graph) and method != "random":
        graph = _with_edge_times(graph)

    # Keep the predicted relations, and flip their mirrors to match them.
    edges = _original_edges(graph)
    held_out = np.unique(edges.relation[edges.stage > 0]) if method == "given" else None
    partners = relations.partners(
        graph, edges.triples, definition.relation, definition.reverse_relations, held_out
    )
    edges = edges[partners[edges.relation] >= 0]
    mirror = partners[edges.relation] != edges.relation
    edges = replace(edges.flipped(mirror), relation=partners[edges.relation])

    multi_relational = len(np.unique(edges.relation)) > 1
    loops = multi_relational if definition.self_links is None else definition.self_links
    is_link = ~mirror & (loops | (edges.source != edges.target))
    if not is_link.any():
        raise InputError("The graph has no edge between two nodes to predict. Check the data.")
    timed = method == "time" or (method == "given" and _stages_follow_time(edges[is_link]))
    if timed:
        timeline.arrivals(graph)  # refuses times in different units
        _check_ends_exist(graph)

    # Decide whether the links are directed. Those between two types always are.
    size = graph.num_nodes
    kinds = _node_kinds(graph)
    undirected = graph.names.undirected
    symmetric = not undirected and _is_symmetric(edges[is_link], size, method, timed)
    directed = definition.directed
    if directed is None:
        directed = not (undirected or symmetric)
        if multi_relational and undirected and not kinds.any():
            warn(
                "The edges have relations and are read as undirected, so (a, r, b) and (b, r, a) "
                "are one link. For a knowledge graph, set --data.dataset.directed true; the task's "
                "directed=False silences this."
            )
    if not directed:
        edges = _oriented_by_type(edges, kinds, is_link)
        directed = bool((kinds[edges.source] != kinds[edges.target]).all())

    # Number groups and links by the user's ids, so that the order of the nodes does not matter.
    order = array(graph.in_order_of_ids(torch.arange(size)))
    source, target = order.argsort()[np.stack([edges.source, edges.target])]
    pair = np.minimum(source, target) * size + np.maximum(source, target)
    ascending = source < target
    family = None
    if method == "given" and not timed:  # a given split may hold a pair out in one relation only
        family = relations.families(edges.triples, size, len(partners))[edges.relation]
    group = unique_rows(edges.time if timed else None, pair, family)[0]
    link = unique_rows(group, ascending & directed, edges.relation)[0]

    rows = np.flatnonzero(is_link)
    if method == "per_source":  # a link counts from its first time
        rows = rows[edges.time[rows].argsort(kind="stable")]
    # An event that is listed twice is two links, but not one that is listed in both directions.
    repeat = ranks(2 * link[rows] + ascending[rows]) if timed else None
    chosen = rows[unique_rows(link[rows], repeat)[1]]

    timed_by_nodes = timed and not has_edge_times
    flip = np.zeros(len(edges), bool)
    if not directed and (symmetric or method != "per_source"):
        node_time = timeline.node_times(graph) if timed_by_nodes else None
        flip = _coin_flips(edges, pair, source > target, node_time)
        flip &= kinds[edges.source] == kinds[edges.target]
    return Links(
        graph,
        method,
        timed,
        directed,
        loops,
        edges,
        mirror,
        link,
        group,
        chosen,
        flip,
        timed_by_nodes,
        partners,
        kinds,
        order,
    )


def given_stages(graph: Graph) -> Array | None:
    """``[slots]`` the data's ``edge_split``: 0, 1 or 2 for train, val or test, and -1 for none."""
    stages = graph.edge_attrs.get("edge_split")
    if stages is None:
        return None
    is_integer_list = stages.dim() == 1 and not stages.is_floating_point()
    if not is_integer_list or not torch.isin(stages.long(), torch.arange(-1, 3)).all():
        raise InputError("edge_split needs an integer an edge: 0, 1 or 2 for train, val or test.")
    return array(stages.to(torch.int8))


def _split_method(graph: Graph, method: str) -> str:
    has_times = timeline.has_times(graph)
    if method in ("auto", "given"):  # only inference gets here with "given" and without a split
        if "edge_split" in graph.edge_attrs:
            return "given"
        return "time" if has_times else "random"
    if method != "random" and not has_times:
        raise InputError(
            f"split={method!r} needs times, and the graph has none. Give it edge_time (for tables, "
            "set --data.dataset.time), or use split='random'."
        )
    return method


def _coin_flips(edges: Edges, pair: Array, descending: Array, node_time: Array | None) -> Array:
    """Which undirected edges to flip. A hash of the pair chooses its source.

    The listed order is an accident, often of the ids. But a link that arrives with its newer end
    has that end as its source, since being new would give it away as a target.
    """
    hashed = pair.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    hashed = (hashed ^ (hashed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    flip = descending ^ (hashed >> np.uint64(63) == 0)
    if node_time is None:
        return flip
    source_time, target_time = node_time[edges.source], node_time[edges.target]
    return np.where(source_time == target_time, flip, source_time < target_time)


def _original_edges(graph: Graph) -> Edges:
    """The edges in the order of the data, without added reverses."""
    attrs = graph.edge_attrs
    e_id = array(graph.e_id)
    slots = e_id.argsort(kind="stable")
    if "edge_reversed" in attrs:
        slots = slots[~array(attrs["edge_reversed"].bool())[slots]]
    source, target = edge_ends(graph, slots)
    relation = array(attrs["edge_type"])[slots] if "edge_type" in attrs else np.zeros_like(slots)
    time = take(timeline.edge_times(graph), slots)
    return Edges(e_id[slots], source, target, relation, time, take(given_stages(graph), slots))


def _with_edge_times(graph: Graph) -> Graph:
    """With times on nodes only, an edge arrives with its later end. Both times get one dtype."""
    edge_time, node_time = timeline.edge_times(graph), timeline.node_times(graph)
    if node_time is None or (edge_time is not None and edge_time.dtype == node_time.dtype):
        return graph
    if edge_time is None:
        of_node = graph.node_attrs["node_time"].flatten()
        times = torch.maximum(of_node[graph.csr.col], of_node[graph.csr.row])
    else:
        times = torch.from_numpy(edge_time).double()
    graph = copy.copy(graph)
    graph.edge_attrs = graph.edge_attrs | {"edge_time": times}
    return graph


def _check_ends_exist(graph: Graph) -> None:
    edge_time, node_time = timeline.edge_times(graph), timeline.node_times(graph)
    if node_time is None or edge_time is None:
        return
    for nodes in map(array, (graph.csr.col, graph.csr.row)):
        early = edge_time < node_time[nodes]
        if early.any():
            slot = early.argmax()
            name = graph.identify(torch.tensor([nodes[slot]]))["id"].tolist()[0]
            raise InputError(
                f"The node {name!r} has an edge at the time {edge_time[slot]}, before its own "
                f"time, {node_time[nodes[slot]]} (edges like it: {early.sum():,}). A node's time "
                "says from when it exists. Correct it, or leave the nodes' times out. For tables, "
                "time_unit and time_resolution put both on one scale."
            )


def _stages_follow_time(edges: Edges) -> bool:
    """Whether each stage of a given split begins when the one before has ended, or later."""
    if edges.time is None or edges.time.min() == edges.time.max():
        return False
    stages = [edges.time[edges.stage == stage] for stage in range(3)]
    return sum(map(bool, map(len, stages))) < 2 or follow_time(stages, "an edge")


def _is_symmetric(edges: Edges, num_nodes: int, method: str, timed: bool) -> bool:
    """Whether each edge is listed in both directions. Held-out edges must not decide that."""
    if method == "given" and (edges.stage == 0).any():
        edges = edges[edges.stage == 0]
    elif timed:
        edges = edges[edges.time <= np.median(edges.time)]
    keys = [edges.relation, edges.time] if timed else [edges.relation]
    return not survey(edges.source, edges.target, num_nodes, keys)[0].any()


def _node_kinds(graph: Graph) -> Array:
    types = graph.node_attrs.get("node_type")
    kinds = np.zeros(graph.num_nodes, np.int64) if types is None else array(types)
    return kinds if graph.graph_index is None else unique_rows(array(graph.graph_index), kinds)[0]


def _oriented_by_type(edges: Edges, kinds: Array, is_link: Array) -> Edges:
    """Flip the undirected edges between two types so that all point as the first link does."""
    if not kinds.any():
        return edges
    order = np.argsort(~is_link, kind="stable")
    source, target = kinds[edges.source][order], kinds[edges.target][order]
    type_pair, first = unique_rows(np.minimum(source, target), np.maximum(source, target))
    return edges.flipped((source != source[first][type_pair])[order.argsort()])
