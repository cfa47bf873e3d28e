"""The columns that a data scientist would write in SQL: aggregates of an entity's earlier rows."""

import numpy as np
import torch
from numpy import ndarray as Array
from scipy import sparse

from lightning_gnn._cpu.jit import array
from lightning_gnn.graph import Graph, Stage, features, recency, timeline
from lightning_gnn.graph.ages import at_cutoffs
from lightning_gnn.graph.kernels import concatenate_ranges
from lightning_gnn.tasks.baselines.inputs import CHUNK, Inputs, sample_of

# Means are taken over so many of the latest rows of each relation.
WINDOWS = (1, 3, 10, 50)
# Of each relation's rows, and of the entity's own, the columns that are filled most often.
COLUMNS = 32
MAX_RELATIONS = 16


class AsOfAggregates:
    """For each relation into an entity: its count, the age of its latest row, and recent means."""

    def __init__(self, train: Stage) -> None:
        chosen = sample_of(len(train), CHUNK)
        nodes, cutoffs = train.items[chosen], train.targets["time"][chosen]
        self.of_entity = _most_filled(_features(train.graph, nodes, cutoffs))
        rows = _Rows(train.graph, nodes, cutoffs)
        relations, counts = np.unique(rows.relations, return_counts=True)
        self.columns = {
            relation: _most_filled(rows.values[rows.relations[rows.of_edges] == relation])
            for relation in relations[np.argsort(-counts, kind="stable")][:MAX_RELATIONS]
        }

    def __call__(self, stage: Stage, positions: torch.Tensor) -> Inputs:
        parts = [self._describe(stage, chunk) for chunk in positions.split(CHUNK)]
        columns = np.vstack(parts)
        return Inputs(columns[:, : len(self.of_entity)] if len(self.of_entity) else None, columns)

    def _describe(self, stage: Stage, positions: torch.Tensor) -> Array:
        nodes, cutoffs = stage.items[positions], stage.targets["time"][positions]
        rows = _Rows(stage.graph, nodes, cutoffs)
        parts = [_features(stage.graph, nodes, cutoffs)[:, self.of_entity].toarray()]
        for relation, columns in self.columns.items():
            mine = rows.relations == relation
            summary = np.zeros((len(nodes), 2))
            summary[rows.items[mine]] = np.stack([rows.counts, rows.ages], 1)[mine]
            parts.append(summary)
            for window in WINDOWS:
                edges = np.flatnonzero(mine[rows.of_edges] & (rows.ranks < window))
                of_edges = rows.of_edges[edges]
                shares = 1 / rows.counts[of_edges].clip(max=window)
                shape = len(nodes), len(rows.ranks)
                mean = sparse.csr_array((shares, (rows.items[of_edges], edges)), shape)
                parts.append((mean @ rows.values[:, columns]).toarray())
        return np.hstack([*parts, np.zeros((len(nodes), 1))]).astype(np.float32)


class _Rows:
    """The latest edges before each item's cut-off, in a row for each item and relation.

    Attributes:
        items: ``[rows]`` each row's item. ``relations``, ``counts`` and ``ages`` are alike.
        of_edges: ``[edges]`` each edge's row. ``ranks`` counts the later edges of that row.
        values: ``[edges, columns]`` the features of each edge's source, and its own.
    """

    def __init__(self, graph: Graph, nodes: torch.Tensor, cutoffs: torch.Tensor) -> None:
        line, first_rows = recency.by_relation(graph)
        rows, pointers = concatenate_ranges(first_rows, array(nodes))
        items = np.arange(len(nodes)).repeat(np.diff(pointers))
        times: Array = line.times  # type: ignore[assignment]
        ends = line.ends(rows, timeline.span(times, array(cutoffs), False, None)[1][items])
        counts = ends - line.rowptr[rows]
        self.items, ends, self.counts = (values[counts > 0] for values in (items, ends, counts))
        self.ages = array(cutoffs)[self.items] - times[ends - 1]
        types = graph.edge_attrs.get("edge_type")
        self.relations = 0 * ends if types is None else array(types)[line.order[ends - 1]]
        taken = self.counts.clip(max=max(WINDOWS))
        self.of_edges = np.arange(len(ends)).repeat(taken)
        self.ranks = np.arange(taken.sum()) - (taken.cumsum() - taken)[self.of_edges]
        slots = torch.from_numpy(line.order[ends[self.of_edges] - 1 - self.ranks])
        parts = [_features(graph, graph.csr.col[slots].long(), cutoffs[self.items[self.of_edges]])]
        if "edge_attr" in graph.edge_attrs:
            of_edges = graph.edge_attrs["edge_attr"][slots].float()
            parts.append(
                sparse.csr_array(of_edges.reshape(len(slots), graph.spec.num_edge_features).numpy())
            )
        self.values = sparse.hstack(parts, "csr")


def _features(graph: Graph, nodes: torch.Tensor, cutoffs: torch.Tensor) -> sparse.csr_array:
    if graph.features is None:
        return sparse.csr_array((len(nodes), 0))
    x = at_cutoffs(graph, features.take(graph.features, nodes), cutoffs)
    if not isinstance(x, features.SparseRows):
        return sparse.csr_array(features.dense(x).float().numpy())  # type: ignore[arg-type]
    arrays = x.values.float().numpy(), x.csr.col.numpy(), x.csr.rowptr.numpy()
    return sparse.csr_array(arrays, x.shape)


def _most_filled(matrix: sparse.csr_array) -> Array:
    counts = np.bincount(matrix.indices, minlength=matrix.shape[1])
    return np.sort(np.argsort(-counts, kind="stable")[: min(COLUMNS, np.count_nonzero(counts))])
