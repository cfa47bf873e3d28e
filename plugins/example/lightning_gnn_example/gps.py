"""An encoder: message passing plus global attention."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_gnn import Batch, GraphSpec, InputError, ops
from lightning_gnn.encoders import Encoder


class GPS(Encoder):
    """In each layer a node hears the mean of its neighbours, and attends to all nodes of its graph.

    After Rampasek et al. 2022. Attention costs the square of a graph's size, and knows nothing of
    the edges, so it gains from a transform such as ``random_walk``.

    Args:
        hidden: The width, over all heads.
        layers: The number of layers.
        heads: The number of heads.
        dropout: Applied to what each part of a layer adds.
    """

    hops = None  # unbounded
    follows_edges = False

    def __init__(
        self, hidden: int = 64, layers: int = 2, heads: int = 4, dropout: float = 0.1
    ) -> None:
        super().__init__()
        if min(hidden, layers, heads) < 1 or hidden % heads:
            raise InputError(
                f"hidden={hidden} must be a multiple of heads={heads}, and layers positive."
            )
        self.hidden = self.out_dim = hidden
        self.depth, self.heads, self.dropout = layers, heads, dropout

    def make_weights(self, spec: GraphSpec) -> None:
        self.input, self.norm = nn.Linear(spec.num_features, self.hidden), nn.LayerNorm(self.hidden)
        self.layers = nn.ModuleList(
            Layer(self.hidden, self.heads, self.dropout) for _ in range(self.depth)
        )

    def encode(self, batch: Batch) -> Tensor:
        batch = batch.induced()  # every layer computes every node
        graphs, index = batch.by_graph()
        # Each node's cell in a table with a row for each graph.
        places = torch.empty_like(index)
        places[graphs.col] = (
            torch.arange(len(index), device=index.device) - graphs.rowptr[graphs.row]
        )
        longest = int(graphs.counts.max()) if len(index) else 0
        present = torch.arange(longest, device=index.device) < graphs.counts[:, None]
        x = functional.layer_norm(ops.linear(self.inputs(batch), self.input), [self.hidden])
        for layer in self.layers:
            x = layer(x, batch, index * longest + places, present)
        return batch.at_seeds(self.norm(x))


class Layer(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, nn.Dropout(dropout)
        self.norm, self.local = nn.LayerNorm(width), nn.Linear(width, width)
        self.project, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, x: Tensor, batch: Batch, cells: Tensor, present: Tensor) -> Tensor:
        block, own = batch.block, self.norm(x)
        # The sampling weights and the whole graph's degrees make a sampled mean unbiased.
        near = ops.spmm(block.csr, own, block.sample_weight) / block.degree().clamp(min=1)[:, None]
        parts = self.project(own)
        table = parts.new_zeros(present.numel(), parts.shape[1]).index_copy(0, cells, parts)
        table = table.view(*present.shape, 3, self.heads, x.shape[1] // self.heads).permute(
            2, 0, 3, 1, 4
        )
        far = functional.scaled_dot_product_attention(
            table[0], table[1], table[2], present[:, None, None]
        )
        far = far.transpose(1, 2).reshape(-1, x.shape[1]).index_select(0, cells)
        x = x + self.dropout(self.local(near.to(x.dtype)) + self.merge(far))
        return x + self.dropout(self.mlp(x))
