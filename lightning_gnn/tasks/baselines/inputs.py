"""The columns that the baselines learn from. They come from a stage's own message graph."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from sklearn.utils.extmath import randomized_svd
from torch import Tensor

from lightning_gnn import ops
from lightning_gnn.algorithms.aggregates import mean_and_max
from lightning_gnn.graph import CSR, Graph, Stage, features, timeline

# Trees take features up to this width as they are, and wider ones as their leading components.
NARROW = 64
COMPONENTS = 24
COMPONENT_ROWS = 4000
# The items whose neighbours are gathered at once.
CHUNK = 4096

Compress = Callable[[Graph, Tensor], Tensor]


class Inputs(NamedTuple):
    """Two descriptions of the same items.

    Attributes:
        without_graph: ``[items, width]`` from the features alone, dense or sparse; or None.
        with_graph: ``[items, width]`` with the degrees and the neighbours' aggregates.
    """

    without_graph: Any
    with_graph: np.ndarray


def sample_of(count: int, most: int) -> Tensor:
    """At most ``most`` positions below ``count``, the same ones each time."""
    if count <= most:
        return torch.arange(count)
    return torch.from_numpy(np.sort(np.random.default_rng(0).choice(count, most, replace=False)))


def feature_rows(graph: Graph, nodes: Tensor) -> Any:
    """The features of some nodes, as a NumPy or a SciPy matrix."""
    if graph.features is None:
        return np.zeros((len(nodes), 0), np.float32)
    rows = features.take(graph.features, nodes)
    if not isinstance(rows, features.SparseRows):
        return features.dense(rows).float().numpy()
    arrays = rows.values.float().numpy(), rows.csr.col.numpy(), rows.csr.rowptr.numpy()
    return sparse.csr_matrix(arrays, rows.shape)


def fit_compression(train: Stage) -> Compress:
    """A map from nodes to a few dense columns, learned from what training may see."""
    width = train.graph.spec.num_features
    projection = np.eye(width, dtype=np.float32) if width <= NARROW else _components(train)
    return lambda graph, nodes: torch.from_numpy(feature_rows(graph, nodes) @ projection)


def _components(train: Stage) -> np.ndarray:
    """``[features, columns]`` the leading components, and any few filled columns as they are."""
    nodes = (
        train.items.flatten() if "time" in train.targets else torch.arange(train.graph.num_nodes)
    )
    x = feature_rows(train.graph, nodes[sample_of(len(nodes), COMPONENT_ROWS)])
    components = randomized_svd(x, min(COMPONENTS, x.shape[0]), n_iter=3, random_state=0)[2].T
    # These are a table's numbers, which its many one-hot columns would otherwise blur.
    filled = np.flatnonzero(np.asarray((x != 0).mean(0)).ravel() > 0.5)
    kept = filled if len(filled) <= NARROW else filled[:0]
    return np.hstack([components, np.arange(x.shape[1])[:, None] == kept]).astype(np.float32)


def inputs_of(stage: Stage, positions: Tensor, compress: Compress) -> Inputs:
    """Describe some of a stage's nodes or graphs."""
    graph, items = stage.graph, stage.items[positions]
    has_features = graph.spec.num_features > 0
    if stage.kind == "graph":
        parts = [_graph_columns(graph, chunk, compress) for chunk in items.split(CHUNK // 16)]
        without_graph, with_graph = (torch.cat(part).numpy() for part in zip(*parts, strict=True))
        return Inputs(without_graph if has_features else None, with_graph)
    cutoffs = stage.targets.get("time")
    columns = [
        _node_columns(
            graph, stage.items[chunk], compress, None if cutoffs is None else cutoffs[chunk]
        )
        for chunk in positions.split(CHUNK)
    ]
    return Inputs(feature_rows(graph, items) if has_features else None, torch.cat(columns).numpy())


def _node_columns(
    graph: Graph, nodes: Tensor, compress: Compress, cutoffs: Tensor | None = None
) -> Tensor:
    """Each node's features and degree, and the mean and maximum of those of its neighbours."""
    csr, slots = graph.csr.take(nodes)
    visible = csr.col != nodes[csr.row]
    if cutoffs is not None:
        arrivals = torch.from_numpy(timeline.arrivals(graph))
        visible &= arrivals[slots] < cutoffs[csr.row]
    csr = csr.keep(visible)
    neighbors, columns = csr.col.long().unique(return_inverse=True)
    # A neighbour's degree counts all its edges, and so would tell of those after the cut-off.
    degrees = graph.csr.counts[neighbors] if cutoffs is None else torch.ones(len(neighbors))
    of_neighbors = torch.cat([compress(graph, neighbors), degrees.float()[:, None]], 1)
    aggregates = mean_and_max(CSR(csr.rowptr, columns.int(), len(neighbors)), of_neighbors)
    return torch.cat([compress(graph, nodes), csr.counts.float()[:, None], aggregates], 1)


def _graph_columns(graph: Graph, graphs: Tensor, compress: Compress) -> tuple[Tensor, Tensor]:
    """Each graph's size, with its nodes' columns pooled: without the edges, and with them."""
    nodes, ptr = graph.nodes_of(graphs)
    members = CSR(ptr, torch.arange(len(nodes), dtype=torch.int32), len(nodes))
    x = torch.cat([compress(graph, nodes), torch.ones(len(nodes), 1)], 1)
    without_graph = torch.cat([ops.spmm(members, x), ops.spmm(members, x, reduce="mean")], 1)
    structure = _node_columns(graph, nodes, compress)[:, x.shape[1] - 1 :].contiguous()
    return without_graph, torch.cat([without_graph, ops.spmm(members, structure, reduce="mean")], 1)
