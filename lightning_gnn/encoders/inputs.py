"""An encoder's inputs: in its precision, and with embeddings for nodes without features."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from lightning_gnn import ops
from lightning_gnn.errors import InputError, warn
from lightning_gnn.graph import Batch, GraphSpec
from lightning_gnn.graph.features import Features, LazyRows, dense, moved
from lightning_gnn.graph.rows import gathered
from lightning_gnn.graph.unseen import UNSEEN, known_neighbors

# Above this many learned numbers, they dominate the memory and the checkpoints.
LARGE_EMBEDDING = 50_000_000
# Degrees up to this have an embedding each; higher ones share one for each doubling.
EXACT_DEGREES = 32


class FilledInputs(nn.Module):
    """An embedding for each featureless node, or for each degree, plus a map of any features.

    Degrees are those of the message passing graph, so held-out and hidden edges do not count.

    Attributes:
        read_rows: While the table is updated row by row, the rows that were read since the last
            update, and their copies, which get the gradient.
    """

    read_rows: list[tuple[Tensor, Tensor]] | None = None

    def __init__(self, spec: GraphSpec, width: int) -> None:
        super().__init__()
        self.by_node = spec.featureless == "embeddings"
        rows = spec.featureless_nodes if self.by_node else EXACT_DEGREES + 32
        if rows * width > LARGE_EMBEDDING:
            warn(
                f"{rows:,} nodes without features get {rows * width:,} learned numbers, which take "
                f"{12 * rows * width / 1e9:.1f} GB with Adam. "
                "Give them features, or set featureless='degree'."
            )
        self.vectors = nn.Parameter(0.1 * torch.randn(rows, width))
        self.linear = nn.Linear(spec.num_features, width, bias=False) if spec.num_features else None

    def forward(self, batch: Batch, x: Features | None) -> Tensor:
        out = self._by_node(batch) if self.by_node else self._by_degree(batch)
        return out if x is None or self.linear is None else out + ops.linear(x, self.linear)

    def _by_node(self, batch: Batch) -> Tensor:
        table_rows = batch.graph.embedding_rows
        device = self.vectors.device
        if table_rows is None:
            return self.vectors.new_zeros(batch.num_nodes, self.vectors.shape[1])
        rows = gathered(table_rows, batch.graph_nodes)
        if len(rows) and rows.max() >= len(self.vectors):
            raise InputError(
                f"The model learned vectors for {len(self.vectors):,} nodes without features, and "
                f"has none for node {int(batch.n_id[rows.argmax()])}. Train on this graph."
            )
        if self.read_rows is not None and self.vectors.requires_grad and torch.is_grad_enabled():
            out = self._with_own_gradient(rows).to(device)
        else:
            out = self.vectors.index_select(0, rows.clamp(min=0).to(device))
        if (rows >= 0).all():
            return out
        out = out * (rows >= 0).to(device)[:, None]
        return self._with_fallbacks(batch, out, rows) if UNSEEN in batch.graph.node_attrs else out

    def _with_own_gradient(self, rows: Tensor) -> Tensor:
        """The rows, through a copy of those that are read, which keeps the table's gradient."""
        assert self.read_rows is not None
        distinct, places = rows.to(self.vectors.device).unique(return_inverse=True)
        is_absent = int(len(distinct) > 0 and distinct[0] < 0)  # for the nodes with features
        read = self.vectors.detach().index_select(0, distinct[is_absent:]).requires_grad_()
        self.read_rows.append((distinct[is_absent:], read))
        padded = torch.cat([read.new_zeros(1, read.shape[1]), read]) if is_absent else read
        return padded.index_select(0, places)

    def _with_fallbacks(self, batch: Batch, out: Tensor, rows: Tensor) -> Tensor:
        """A new node gets the mean embedding of its known neighbours, or else that of all nodes."""
        graph, nodes, device = batch.graph, batch.graph_nodes, self.vectors.device
        unseen = graph.node_attrs[UNSEEN][nodes].nonzero()[:, 0]
        if batch.cutoff is None:
            edges = known_neighbors(graph.csr, nodes[unseen], graph.node_attrs["embedding_row"])
        else:  # the graph has later edges too
            edges = known_neighbors(batch.block.csr.host or batch.block.csr, unseen, rows)
        positions, known = (index.to(device) for index in edges)
        counts = torch.bincount(positions, minlength=len(unseen))[:, None]
        sums = out.new_zeros(len(unseen), out.shape[1]).index_add(0, positions, self.vectors[known])
        means = sums / counts.clamp(min=1)
        if not counts.all():
            means = means.where(counts > 0, self.vectors.mean(0))
        return out.index_copy(0, unseen.to(device), means)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"read_rows": None}  # no optimizer would empty a copy's

    def grow(self, rows: int) -> None:
        """Add embeddings for new nodes, which start near the mean of the others."""
        known = self.vectors.detach()
        added = known.mean(0) + 0.01 * torch.randn(rows - len(known), known.shape[1]).to(known)
        self.vectors = nn.Parameter(torch.cat([known, added]), self.vectors.requires_grad)

    def _by_degree(self, batch: Batch) -> Tensor:
        return self.vectors.index_select(0, degree_rows(batch.block.degree().round()))


def degree_rows(degree: Tensor) -> Tensor:
    """The row of each degree's embedding."""
    bucket = EXACT_DEGREES + (degree.clamp(min=EXACT_DEGREES) / EXACT_DEGREES).log2().ceil()
    return torch.minimum(degree, bucket).long()


def in_precision(batch: Batch, dtype: torch.dtype) -> Batch:
    """The batch, or a copy whose floats have this type, as plain torch layers need them."""
    changes: dict[str, Any] = {}
    if (x := batch.features) is not None:
        stored = x if isinstance(x, Tensor) else x.store if isinstance(x, LazyRows) else x.values
        if stored.dtype != dtype:
            changes["x"] = dense(moved(x, None, dtype))
    for name in ("edge_weight", "edge_attr"):
        values = batch.graph.edge_attrs.get(name)
        if values is not None and values.is_floating_point() and values.dtype != dtype:
            changes[name] = batch[name].to(dtype)
    return copy.copy(batch).update(changes) if changes else batch
