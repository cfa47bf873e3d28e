"""Make a graph of another and its additions: all of both, or only what some nodes receive."""

import copy
from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch
from numpy import ndarray as Array
from torch import Tensor

from lightning_gnn.graph import CSR, Block, Graph
from lightning_gnn.graph.block import edge_totals
from lightning_gnn.graph.features import take
from lightning_gnn.graph.unseen import UNSEEN
from lightning_gnn.serving.additions import Additions, joined, stacked


def whole(additions: Additions) -> Graph:
    """The graph that the data would give with the new rows at its end."""
    base, messages = additions.graph, additions.messages
    is_kept = torch.ones(base.num_edges, dtype=torch.bool).index_fill_(0, messages.replaced, False)
    slots = is_kept.nonzero()[:, 0]
    sources = np.concatenate([base.csr.col[slots].numpy(), messages.sources])
    targets = np.concatenate([base.csr.row[slots].numpy(), messages.targets])
    added = np.arange(len(messages.sources))
    graph = _with_edges(additions, additions.num_nodes, sources, targets, slots, added)
    graph.features = stacked(base.features, additions.x)  # type: ignore[assignment]
    graph.node_attrs = _node_attributes(additions, slice(None), slice(None))

    ids = base.names.ids
    ids = pa.array(np.arange(int(base.n_id.max()) + 1)) if ids is None else ids
    graph.n_id = torch.cat([base.n_id, len(ids) + torch.arange(len(additions.ids))])
    ids = pa.concat_arrays([ids.cast(pa.large_string()), additions.ids])
    graph.names = replace(base.names, ids=ids)
    if base.graph_ptr is not None and additions.graphs:
        names, sizes = zip(*additions.graphs, strict=True)
        graph.graph_ptr = torch.cat(
            [base.graph_ptr, base.num_nodes + torch.tensor(sizes).cumsum(0)]
        )
        old_names = base.names.graphs or tuple(map(str, range(base.num_graphs)))
        graph.names = replace(graph.names, graphs=old_names + names)
        graph.graph_attrs = {
            name: torch.cat([values, blank(name, values, len(names))])
            for name, values in base.graph_attrs.items()
        }
    return graph


def around(additions: Additions, seeds: Array, hops: int) -> tuple[Graph, Array]:
    """The part of ``whole`` from which messages reach the seeds, and their places in it.

    Its degrees are those of the whole graph, also at the rim, where it has no edges.
    """
    base, messages = additions.graph, additions.messages
    nodes = frontier = np.unique(seeds)
    no_edges = np.empty(0, np.int64)
    slot_parts, added_parts = [no_edges], [no_edges]
    for _ in range(hops):
        edges, slots = base.csr.take(torch.from_numpy(frontier[frontier < base.num_nodes]))
        added = np.flatnonzero(np.isin(messages.targets, frontier))
        frontier = np.setdiff1d(np.append(edges.col.numpy(), messages.sources[added]), nodes)
        nodes = np.union1d(nodes, frontier)
        slot_parts.append(slots.numpy())
        added_parts.append(added)
    added, kept = np.concatenate(added_parts), np.concatenate(slot_parts)
    slots = torch.from_numpy(kept[~np.isin(kept, messages.replaced.numpy())])

    sources = nodes.searchsorted(np.append(base.csr.col[slots].numpy(), messages.sources[added]))
    targets = nodes.searchsorted(
        np.append(base.csr.rows_of(slots).numpy(), messages.targets[added])
    )
    graph = _with_edges(additions, len(nodes), sources, targets, slots, added)
    count = int(nodes.searchsorted(base.num_nodes))
    old, new = torch.from_numpy(nodes[:count]), torch.from_numpy(nodes[count:] - base.num_nodes)
    if base.features is not None:
        new_rows = None if additions.x is None else take(additions.x, new)
        rows = take(base.features, old)
        graph.features = stacked(rows, take(rows, old[:0]) if new_rows is None else new_rows)  # type: ignore[assignment]
    graph.node_attrs = _node_attributes(additions, old, new)
    graph.n_id = torch.arange(len(nodes))
    graph.names = replace(base.names, ids=additions.ids_of(old.numpy(), new.numpy()))
    weight = graph.edge_attrs.get("edge_weight")
    graph.remember(block=Block(graph.csr, _totals(additions, nodes, old), weight), spec=base.spec)
    return graph, nodes.searchsorted(seeds)


def blank(name: str, like: Tensor, count: int) -> Tensor:
    """Rows of an attribute that new data lacks: labels are unknown, and masks are false."""
    if name not in ("y", "edge_label"):
        return like.new_zeros(count, *like.shape[1:])
    dtype = like.dtype if like.dtype.is_signed else torch.long
    unknown = torch.nan if like.is_floating_point() else -1
    return torch.full((count, *like.shape[1:]), unknown, dtype=dtype)


def _with_edges(
    additions: Additions, size: int, sources: Array, targets: Array, slots: Tensor, added: Array
) -> Graph:
    """A copy of the graph whose edges are some of its slots, and then some of the added ones."""
    base, messages, rows = additions.graph, additions.messages, torch.from_numpy(added)
    graph = copy.copy(base)
    graph.num_nodes = size
    graph.csr, order = CSR._sorted(torch.from_numpy(targets), torch.from_numpy(sources), size, size)
    graph.e_id = torch.cat([base.e_id[slots], messages.e_id[rows]])[order]
    old = {name: values[slots] for name, values in base.edge_attrs.items()}
    new = {name: values[rows] for name, values in messages.attributes.items()}
    if "edge_reversed" in new and "edge_reversed" not in old:
        old["edge_reversed"] = torch.zeros(len(slots), dtype=torch.bool)
    graph.edge_attrs = {name: values[order] for name, values in joined(old, new).items()}
    return graph


def _node_attributes(
    additions: Additions, old: Tensor | slice, new: Tensor | slice
) -> dict[str, Tensor]:
    """Those of some of the graph's nodes, and then those of some added ones."""
    base = additions.graph
    first = {name: values[old] for name, values in base.node_attrs.items()}
    second = {name: values[new] for name, values in additions.node_attrs.items()}
    if (rows := base.embedding_rows) is not None:
        first["embedding_row"] = rows[old]
        if UNSEEN not in first and additions.has_unseen:
            first[UNSEEN] = torch.zeros_like(rows[old], dtype=torch.bool)
    return joined(first, {name: values for name, values in second.items() if name in first})


def _totals(additions: Additions, nodes: Array, old: Tensor) -> Tensor:
    """``Block.totals`` of some sorted nodes, of which the first ones are ``old``."""
    messages = additions.messages
    totals = additions.graph.block.totals_without(messages.replaced, old)
    totals = torch.cat([totals, totals.new_zeros(len(nodes) - len(old), totals.shape[1])])
    added = np.flatnonzero(np.isin(messages.targets, nodes))
    weight = messages.attributes.get("edge_weight")
    is_loop = torch.from_numpy(messages.sources[added] == messages.targets[added])
    gained = edge_totals(is_loop, None if weight is None else weight[added], totals)
    return totals.index_add_(
        0, torch.from_numpy(nodes.searchsorted(messages.targets[added])), gained
    )
