"""An encoder plugin: a graph transformer."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_gnn import Batch, GraphSpec, InputError, ops
from lightning_gnn.encoders import Encoder


class GPS(Encoder):
    """Each layer averages over a node's neighbours, and attends to all nodes of its graph.

    With ``h = LayerNorm(x)``, a layer computes:

        x = x + Linear(mean of h over the neighbours) + SelfAttention(h)
        x = x + MLP(x)

    Attention costs the square of a graph's size. It knows nothing of the edges, so it gains from a
    positional encoding such as the transform ``random_walk``. After Rampasek et al. 2022, "Recipe
    for a General, Powerful, Scalable Graph Transformer" (https://arxiv.org/abs/2205.12454).

    Args:
        hidden: The width of the embeddings, over all heads.
        layers: The number of layers.
        heads: The number of attention heads.
        dropout: The dropout rate on each residual branch.

    Example:
        >>> from lightning_gnn import Graph
        >>> graph = Graph([[0, 1], [1, 2]], x=[[1.0], [2.0], [3.0]])
        >>> GPS(hidden=8).build(graph.spec)(graph.as_batch()).shape
        torch.Size([3, 8])
    """

    # Attention reaches every node of a graph, whether or not a path leads there.
    hops = None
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
        self.depth = layers
        self.heads = heads
        self.dropout = dropout

    def make_weights(self, spec: GraphSpec) -> None:
        """Create the layers, once the number of input features is known."""
        self.input = nn.Linear(spec.num_features, self.hidden)
        self.norm = nn.LayerNorm(self.hidden)
        self.layers = nn.ModuleList(
            Layer(self.hidden, self.heads, self.dropout) for _ in range(self.depth)
        )

    def encode(self, batch: Batch) -> Tensor:
        """Return the ``[seeds, hidden]`` embeddings of the seed nodes."""
        batch = batch.induced()  # all edges among the nodes, since every layer computes every node
        cells, mask = padded_layout(batch)
        # ops.linear also takes features that are sparse or not yet gathered.
        x = functional.layer_norm(ops.linear(self.inputs(batch), self.input), [self.hidden])
        for layer in self.layers:
            x = layer(x, batch, cells, mask)
        return batch.at_seeds(self.norm(x))


def padded_layout(batch: Batch) -> tuple[Tensor, Tensor]:
    """Place the nodes in a table with a row for each graph, as PyG's ``to_dense_batch`` does.

    Returns:
        Each node's cell in the flattened table, and a ``[graphs, longest]`` mask of the used cells.
    """
    graphs, graph_of_node = batch.by_graph()
    longest = int(graphs.counts.max()) if batch.num_nodes else 0
    mask = torch.arange(longest, device=graphs.device) < graphs.counts[:, None]
    column = torch.empty_like(graph_of_node)
    column[graphs.col] = torch.arange(len(column), device=graphs.device) - graphs.rowptr[graphs.row]
    return graph_of_node * longest + column, mask


class Layer(nn.Module):
    """Message passing and global attention side by side, followed by an MLP."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.dropout = nn.Dropout(dropout)
        self.norm = nn.LayerNorm(width)
        self.local = nn.Linear(width, width)
        self.project = nn.Linear(width, 3 * width)  # to queries, keys and values
        self.merge = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, x: Tensor, batch: Batch, cells: Tensor, mask: Tensor) -> Tensor:
        """Update the ``[nodes, width]`` states. ``padded_layout`` gives ``cells`` and ``mask``."""
        h = self.norm(x)
        block = batch.block
        # The sampling weights and the whole graph's degrees make a sampled mean unbiased.
        mean = ops.spmm(block.csr, h, block.sample_weight) / block.degree().clamp(min=1)[:, None]
        attended = self._attend(h, cells, mask)
        x = x + self.dropout(self.local(mean.to(x.dtype)) + self.merge(attended))
        return x + self.dropout(self.mlp(x))

    def _attend(self, h: Tensor, cells: Tensor, mask: Tensor) -> Tensor:
        """Multi-head self-attention within each graph."""
        width = h.shape[1]
        qkv = self.project(h)
        padded = qkv.new_zeros(mask.numel(), 3 * width).index_copy(0, cells, qkv)
        padded = padded.view(*mask.shape, 3, self.heads, width // self.heads)
        query, key, value = padded.permute(2, 0, 3, 1, 4)  # each [graphs, heads, longest, channels]
        out = functional.scaled_dot_product_attention(query, key, value, mask[:, None, None])
        return out.transpose(1, 2).reshape(-1, width).index_select(0, cells)
