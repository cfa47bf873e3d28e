"""The pretext of GraphMAE: reconstruct the features of masked nodes."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_gnn import ops
from lightning_gnn.errors import InputError
from lightning_gnn.graph import CSR, Batch, Graph, GraphSpec, Schema, Seeds, features
from lightning_gnn.graph.devices import placed
from lightning_gnn.graph.features import Features, SparseRows
from lightning_gnn.graph.schema import starts
from lightning_gnn.tasks.base import Encode, Rows
from lightning_gnn.tasks.graph import Readout
from lightning_gnn.tasks.heads import at_least_float32
from lightning_gnn.tasks.pretraining.base import MASK_WHOLE_BATCH, PretrainingObjective

# Where a sampler expands seeds, the decoder reads on average at most so many neighbours of a node.
DECODER_NEIGHBORS = 10
# The number of nodes on which features are tested for being one-hot.
CHECKED_NODES = 4096


def categorical_columns(graph: Graph) -> list[list[int]]:
    """The ``[start, end]`` columns of each categorical feature that transforms have left one-hot.

    Features without names count as one categorical feature if they are one-hot, as atom types are.
    """
    if graph.features is None:
        return []
    x = features.dense(features.head(graph.features, min(graph.num_nodes, CHECKED_NODES)))
    if graph.schema.columns:
        spans = [
            [start, start + column.width]
            for column, start in starts(graph.schema.columns)
            if column.kind == "category"
        ]
    else:
        # The widest prefix with one entry in each row, since a transform may have appended more.
        widths = ((x != 0).cumsum(1) == 1).all(0).nonzero()[:, 0] + 1
        spans = [[0, int(widths[-1])]] if len(widths) and widths[-1] > 1 else []
    return [
        [start, end] for start, end in spans if end <= x.shape[1] and _is_one_hot(x[:, start:end])
    ]


def _is_one_hot(x: Tensor) -> bool:
    """Whether each row has at most one entry, which lies in (0, 1]."""
    return bool(((x != 0).sum(1) <= 1).all() and ((x >= 0) & (x <= 1)).all())


def masked_seeds(
    graph: Graph,
    masked: Tensor,
    region: Tensor | None,
    random: np.random.Generator,
    with_neighbors: bool,
    mask_whole_batch: bool,
) -> Seeds:
    """The seeds of a step: first the masked nodes, then the neighbours that the decoder reads.

    The targets ``near_ptr`` and ``near`` are a CSR with a row for each masked node, whose columns
    are its neighbours' positions among the seeds.

    Args:
        graph: The message graph.
        masked: The nodes whose features are reconstructed.
        region: The nodes that the step will see, if the sampler has chosen them already.
        random: Draws a sample of the neighbours.
        with_neighbors: Whether the decoder reads neighbours.
        mask_whole_batch: Whether the sampler will expand the seeds. The objective then masks a
            share of the nodes that this adds, and the decoder reads a sample of the neighbours.
    """
    neighbors, _ = graph.csr.take(masked)
    keep = ~torch.isin(neighbors.col, masked) & with_neighbors
    targets = {}
    if region is not None:
        keep &= torch.isin(neighbors.col, region)
    elif mask_whole_batch:
        draws = torch.from_numpy(random.random(neighbors.num_edges))
        keep &= draws * neighbors.counts[neighbors.row] < DECODER_NEIGHBORS
        targets[MASK_WHOLE_BATCH] = torch.empty(0)
    neighbors = neighbors.keep(keep)
    context, positions = neighbors.col.unique(return_inverse=True)
    targets |= {"near_ptr": neighbors.rowptr, "near": len(masked) + positions}
    return Seeds(torch.cat([masked, context]), targets=targets)


class MaskedAttributes(PretrainingObjective):
    """Masks nodes, and decodes their features. The options are those of ``MaskedTask``."""

    numeric: Tensor  # the feature columns that are neither categorical nor a node's type

    def __init__(
        self,
        spec: GraphSpec,
        readout: Readout | None,
        width: int,
        rate: float,
        exponent: float,
        token: bool,
        decoder: str,
    ) -> None:
        super().__init__(spec, readout)
        self.rate = rate
        self.exponent = exponent
        self.categories = [slice(*span) for span in spec.targets["categories"]]
        is_numeric = torch.ones(spec.num_features, dtype=torch.bool)
        for span in self.categories:
            is_numeric[span] = False
        for column, start in starts(Schema.parse(spec.schema).columns):
            if column.kind == "type":
                is_numeric[start : start + 1] = False
        if not (self.categories or is_numeric.any()):
            raise InputError(
                "The nodes have no features to hide. Use target='edges', or add features with a "
                "transform such as degree or random_walk."
            )
        self.register_buffer("numeric", is_numeric.nonzero()[:, 0], persistent=False)
        self.token = nn.Parameter(torch.zeros(spec.num_features)) if token else None
        self.attends = decoder == "neighbors"
        if self.attends:
            self.gate = nn.Linear(width, 1, bias=False)
        else:
            self.hidden = nn.Sequential(nn.Linear(width, width), nn.ELU())
        self.out = nn.Linear(width, spec.num_features)

    def pretext(self, encoder: Encode, batch: Batch, random: np.random.Generator) -> Rows:
        x = batch.features
        assert x is not None
        rowptr = batch.targets["near_ptr"]
        scored = batch.seed_index[: len(rowptr) - 1]
        mask = self._draw_mask(batch, scored, random)
        embeddings = encoder(batch.replace(x=self._apply_mask(x, mask)))
        if self.attends:
            neighbors = CSR(rowptr, batch.targets["near"], len(embeddings))
            # GraphMAE's re-masking: the decoder reads no embedding of a masked node.
            neighbors = neighbors.keep(~mask[batch.seed_index][neighbors.col])
            scores = functional.leaky_relu(self.gate(embeddings), 0.2)
            attention = ops.edge_softmax(neighbors, scores.index_select(0, neighbors.col))
            decoded = ops.spmm(neighbors, embeddings, attention).to(embeddings.dtype)
        else:
            decoded = self.hidden(embeddings[: len(scored)])
        output = at_least_float32(self.out(decoded))
        original = features.dense(features.take(x, scored)).to(output.dtype)
        return {"loss": self.loss(output, original)}

    def _draw_mask(self, batch: Batch, scored: Tensor, random: np.random.Generator) -> Tensor:
        """``[nodes]`` true for masked nodes, alike for all copies of a node in the mini-batch."""
        nodes, node_of_copy = batch.graph_nodes.unique(return_inverse=True)
        rate = self.rate if MASK_WHOLE_BATCH in batch.targets else 0
        mask = torch.from_numpy(random.random(len(nodes)) < rate)
        mask[node_of_copy[scored.cpu()]] = True
        return placed(mask[node_of_copy], scored.device)

    def _apply_mask(self, x: Features, mask: Tensor) -> Features:
        if self.token is None and isinstance(x, SparseRows):
            keep = ~mask[x.csr.row]
            return SparseRows(x.csr.keep(keep), x.values[keep])
        token = 0 if self.token is None else self.token
        return torch.where(mask[:, None], token, features.widened(x))

    def loss(self, output: Tensor, x: Tensor) -> Tensor:
        """``[nodes]`` the mean of a term for each categorical feature and one for all others.

        A missing category adds 0.
        """
        terms = [-(x[:, span] * output[:, span].log_softmax(1)).sum(1) for span in self.categories]
        if 0 < len(self.numeric) < x.shape[1]:
            output, x = output[:, self.numeric], x[:, self.numeric]
        if len(self.numeric) == 1:  # a single number has no direction, so no cosine
            terms.append((output - x)[:, 0].square())
        elif len(self.numeric):
            cosine = (output * functional.normalize(x)).sum(1) / output.norm(dim=1).clamp(min=1e-8)
            terms.append((1 - cosine).clamp(min=0) ** self.exponent)
        return torch.stack(terms).mean(0)
