"""Restore hidden features."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_gnn import ops
from lightning_gnn.errors import InputError
from lightning_gnn.graph import CSR, Batch, Graph, GraphSpec, Proposal, Schema, Seeds, features
from lightning_gnn.graph.devices import placed
from lightning_gnn.graph.features import Features, SparseRows
from lightning_gnn.graph.schema import starts
from lightning_gnn.tasks.base import Rows
from lightning_gnn.tasks.graph import Readout
from lightning_gnn.tasks.pretraining.base import PretrainingObjective

# Outside a region, the mean number of a node's neighbours that the decoder reads, at most.
NEIGHBORS = 10
CHECKED_NODES = 4096


def categories_of(graph: Graph) -> list[list[int]]:
    """The first and the end column of each category that is still one after any transforms.

    Features without names count as one if they are one-hot, as atom types are.
    """
    if graph.features is None:
        return []
    x = features.dense(features.head(graph.features, min(graph.num_nodes, CHECKED_NODES)))
    named = [[at, at + c.width] for c, at in starts(graph.schema.columns) if c.kind == "category"]
    if not graph.schema.columns:
        widths = ((x != 0).cumsum(1) == 1).all(0).nonzero()[:, 0] + 1  # others may be appended
        named = [[0, int(widths[-1])]] if len(widths) and widths[-1] > 1 else []
    parts = (x[:, start:end] for start, end in named)
    fit = [bool(((p != 0).sum(1) <= 1).all() and ((p >= 0) & (p <= 1)).all()) for p in parts]
    return [own for own, fits in zip(named, fit, strict=True) if fits and own[1] <= x.shape[1]]


def seeds_for(
    graph: Graph,
    nodes: Tensor,
    kept: Tensor | None,
    proposal: Proposal,
    around: bool,
    random: np.random.Generator,
) -> Seeds:
    """The hidden nodes first, then the neighbours that the decoder reads.

    Args:
        graph: The message graph.
        nodes: Those that the sampler proposed.
        kept: Which of them are hidden; None for all, and then others in the batch are hidden too.
        proposal: The sampler's.
        around: Whether the decoder reads neighbours.
        random: Chooses among many neighbours.
    """
    hidden = nodes if kept is None else nodes[kept]
    near = graph.csr.take(hidden)[0]
    keep = ~torch.isin(near.col, hidden) & around
    if proposal.region is not None:
        keep &= torch.isin(near.col, proposal.region)
    elif kept is None:
        keep &= torch.from_numpy(random.random(near.num_edges)) * near.counts[near.row] < NEIGHBORS
    near = near.keep(keep)
    others, places = near.col.unique(return_inverse=True)
    targets = {"near_ptr": near.rowptr, "near": len(hidden) + places}
    return Seeds(
        torch.cat([hidden, others]),
        targets=targets | ({"hide_more": places[:0]} if kept is None else {}),
    )


class MaskedAttributes(PretrainingObjective):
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
        self.rate, self.exponent = rate, exponent
        columns = starts(Schema.parse(spec.schema).columns)
        rest = torch.ones(spec.num_features, dtype=torch.bool)
        self.categories = [slice(*own) for own in spec.targets["categories"]]
        for part in self.categories + [slice(at, at + 1) for c, at in columns if c.kind == "type"]:
            rest[part] = False
        if not (self.categories or rest.any()):
            raise InputError(
                "The nodes have no features to hide. Use target='edges', or add features with a "
                "transform such as degree or random_walk."
            )
        self.rest: Tensor
        self.register_buffer("rest", rest.nonzero()[:, 0], persistent=False)
        self.token = nn.Parameter(torch.zeros(spec.num_features)) if token else None
        self.gate = nn.Linear(width, 1, bias=False) if decoder == "neighbors" else None
        self.hidden = None if self.gate else nn.Sequential(nn.Linear(width, width), nn.ELU())
        self.out = nn.Linear(width, spec.num_features)

    def pretext(
        self, encoder: Callable[[Batch], Tensor], batch: Batch, random: np.random.Generator
    ) -> Rows:
        x, rowptr = batch.features, batch.targets["near_ptr"]
        assert x is not None
        own, mask = batch.seed_index[: len(rowptr) - 1], self.mask(batch, random)
        vectors = encoder(batch.replace(x=self._masked(x, mask)))
        if self.gate is not None:
            near = CSR(rowptr, batch.targets["near"], len(vectors))
            near = near.keep(~mask[batch.seed_index][near.col])  # their vectors are hidden again
            scores = functional.leaky_relu(self.gate(vectors), 0.2).index_select(0, near.col)
            state = ops.spmm(near, vectors, ops.edge_softmax(near, scores)).to(vectors.dtype)
        elif self.hidden is not None:
            state = self.hidden(vectors[: len(own)])
        output = self.out(state)
        output = output.to(torch.promote_types(output.dtype, torch.float32))
        return {"loss": self.loss(output, features.dense(features.take(x, own)).to(output.dtype))}

    def mask(self, batch: Batch, random: np.random.Generator) -> Tensor:
        """``[nodes]`` whose features are hidden. A node can be in a batch several times."""
        nodes, places = batch.graph_nodes.unique(return_inverse=True)
        hidden = torch.from_numpy(
            random.random(len(nodes)) < self.rate * ("hide_more" in batch.targets)
        )
        hidden[places[batch.seed_index[: len(batch.targets["near_ptr"]) - 1].cpu()]] = True
        return placed(hidden[places], batch.seed_index.device)

    def _masked(self, x: Features, mask: Tensor) -> Features:
        if self.token is None and isinstance(x, SparseRows):
            return SparseRows(x.csr.keep(keep := ~mask[x.csr.row]), x.values[keep])
        return torch.where(
            mask[:, None], 0 if self.token is None else self.token, features.widened(x)
        )

    def loss(self, output: Tensor, x: Tensor) -> Tensor:
        """``[nodes]`` the mean over the categories and the rest. A missing category adds 0."""
        parts = [-(x[:, own] * output[:, own].log_softmax(1)).sum(1) for own in self.categories]
        if 0 < len(self.rest) < x.shape[1]:
            output, x = output[:, self.rest], x[:, self.rest]
        if len(self.rest) == 1:  # a single number has no direction
            parts.append((output - x)[:, 0].square())
        elif len(self.rest):
            cosine = (output * functional.normalize(x)).sum(1) / output.norm(dim=1).clamp(min=1e-8)
            parts.append((1 - cosine).clamp(min=0) ** self.exponent)
        return torch.stack(parts).mean(0)
