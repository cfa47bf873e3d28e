"""Transforms that give a network what makes trees strong on table columns."""

from typing import Any

import torch
from torch import Tensor

from lightning_gnn import ops
from lightning_gnn.algorithms.aggregates import mean_and_max
from lightning_gnn.errors import MAX_DEPTH, MAX_WIDTH, InputError, check_count
from lightning_gnn.graph import Graph, features
from lightning_gnn.transforms.base import Transform, with_features

# The most rows from which quantiles are taken, and the most new numbers in one transform.
QUANTILE_ROWS = 20_000
MAX_NUMBERS = 2_000_000_000


def _dense_features(transform: Transform, graph: Graph, new_columns: int) -> Tensor:
    name = transform.plugin_name()
    if graph.features is None:
        raise InputError(f"The transform {name} needs node features. Leave it out.")
    if graph.num_nodes * new_columns > MAX_NUMBERS:
        raise InputError(
            f"The transform {name} would make {new_columns:,} dense columns for "
            f"{graph.num_nodes:,} nodes, and its limit is {MAX_NUMBERS:,} numbers. Leave it out."
        )
    return features.widened(graph.features)


class PiecewiseLinear(Transform):
    """Encodes each numeric column by its quantile bins, so that skew and outliers do no harm.

    With the edges ``b_0 < b_1 < ...`` of a column's bins, the value ``x`` becomes the columns

        e_k = clamp((x - b_k) / (b_{k+1} - b_k), 0, 1) - 1/2

    The edges are quantiles of the training nodes. A checkpoint stores them, and new data is encoded
    with the same ones. A column with at most two values, such as a one-hot one, stays as it is.

    Gorishniy et al. 2022, "On Embeddings for Numerical Features in Tabular Deep Learning",
    https://arxiv.org/abs/2203.05556.

    Args:
        bins: The most bins, and so the most new columns, for each column.

    Example:
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.transforms import PiecewiseLinear
        >>> graph = Graph([[0], [1]], x=[[0.0], [1.0], [1000.0]])
        >>> PiecewiseLinear(bins=2)(graph).features.tolist()
        [[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5]]
    """

    reads_edges = False

    def __init__(self, bins: int = 8) -> None:
        check_count("bins", bins, most=MAX_WIDTH)
        self.bins = bins

    def fit_statistics(self, graph: Graph, nodes: Tensor) -> Any:
        """For each column the edges of its bins, or none if it stays as it is."""
        _dense_features(self, graph, graph.spec.num_features)
        assert graph.features is not None
        nodes = nodes[:: len(nodes) // QUANTILE_ROWS + 1]
        ordered = features.widened(features.take(graph.features, nodes)).sort(0).values
        ranks = torch.linspace(0, len(nodes) - 1, self.bins + 1).round().long()
        is_numeric = (ordered.diff(dim=0) > 0).sum(0) > 1
        return [
            column.unique().tolist() if numeric else []
            for column, numeric in zip(ordered[ranks].t(), is_numeric.tolist(), strict=True)
        ]

    def apply(self, graph: Graph) -> Graph:
        """Encode the columns. Outside a data module, the quantiles are those of all nodes."""
        bin_edges = self.fitted_statistics or self.fit_statistics(
            graph, torch.arange(graph.num_nodes)
        )
        x = _dense_features(self, graph, sum(max(1, len(edges) - 1) for edges in bin_edges))
        if x.shape[1] != len(bin_edges):
            raise InputError(
                f"The model was trained on {len(bin_edges)} features a node, but this data has "
                f"{x.shape[1]}. Use data like the model's, or train a new model."
            )
        columns = []
        for column, edges in zip(x.split(1, 1), map(x.new_tensor, bin_edges), strict=True):
            if len(edges):
                column = ((column - edges[:-1]) / edges.diff()).clamp(0, 1) - 0.5
            columns.append(column)
        return with_features(graph, torch.cat(columns, 1))


class NeighborAggregates(Transform):
    """Appends the mean and the maximum of the features of each node's neighbours.

        x_i' = [x_i, mean_j x_j, max_j x_j]

    Here ``j`` runs over the sources of the edges into ``i``, without ``i`` itself. With two hops,
    the mean of the neighbours' means follows. The new columns are dense.

    Args:
        hops: How far the means reach.

    Example:
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.transforms import NeighborAggregates
        >>> graph = Graph([[1, 2], [0, 0]], x=[[0.0], [2.0], [4.0]])
        >>> NeighborAggregates()(graph).features[0].tolist()
        [0.0, 3.0, 4.0]
    """

    def __init__(self, hops: int = 1) -> None:
        check_count("hops", hops, most=MAX_DEPTH)
        self.hops = hops

    def apply(self, graph: Graph) -> Graph:
        """Append ``[nodes, (hops + 1) * features]`` columns."""
        width = graph.spec.num_features
        x = _dense_features(self, graph, (self.hops + 1) * width)
        csr = graph.csr.keep(graph.csr.row != graph.csr.col)
        columns = [mean_and_max(csr, x)]
        for _ in range(1, self.hops):
            columns.append(ops.spmm(csr, columns[-1][:, :width].contiguous(), reduce="mean"))
        return with_features(graph, torch.cat(columns, 1), append=True)
