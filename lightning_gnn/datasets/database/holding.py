"""Where a database's tables, features and edges are kept while they become a graph."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from numpy import ndarray as Array

from lightning_gnn._tabular.table import Table
from lightning_gnn.graph import Graph
from lightning_gnn.graph.features import SparseRows
from lightning_gnn.graph.schema import rows_by_type

EdgeChunks = Callable[[], Iterator[tuple[Array, Array, int]]]
"""Gives sources, targets and their relation, as often as it is called."""


class Holding:
    """Keeps them in memory. ``convert`` has a subclass that keeps them in files."""

    def table(self, table: Table) -> Table:
        """A table that has just been read."""
        return table

    def features(self, blocks: Iterable[Any]) -> SparseRows:
        """The feature matrix, from that of each table in turn."""
        return rows_by_type(blocks)

    def with_edges(self, graph: Graph, chunks: EdgeChunks, count: int) -> Graph:
        """A graph that has no edges yet, with so many."""
        edge_index, edge_type, end = np.empty((2, count), np.int32), np.empty(count, np.int64), 0
        for source, target, relation in chunks():
            part = slice(end, end := end + len(source))
            edge_index[0, part], edge_index[1, part], edge_type[part] = source, target, relation
        attributes = {"edge_type": torch.from_numpy(edge_type)}
        return graph.replace(edge_index=torch.from_numpy(edge_index), edge_attrs=attributes)
