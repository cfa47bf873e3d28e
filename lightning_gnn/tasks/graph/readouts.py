"""Readouts pool the embeddings of a graph's nodes into one embedding for the graph."""

import copy
from abc import ABC, abstractmethod
from typing import Self

import torch
from torch import Tensor, nn

from lightning_gnn import ops
from lightning_gnn.component import Component
from lightning_gnn.errors import MAX_DEPTH, check_count
from lightning_gnn.graph import CSR


class Readout(Component, nn.Module, ABC):
    """Global pooling: maps ``[nodes, width]`` node embeddings to ``[graphs, out_dim]``.

    A subclass implements ``forward``. Where PyG's ``global_mean_pool`` takes a ``batch`` vector,
    it takes a ``CSR`` with a row for each graph, so that ``lightning_gnn.ops`` does the pooling.

    The constructor only stores options, since the width is not known yet. A readout with
    parameters creates them in ``make_weights``. A task holds the readout without weights, and
    each model gets a copy from ``built``.

    Attributes:
        out_dim: The width of a graph's embedding, which is known once the readout is built.

    Example:
        >>> from lightning_gnn import ops
        >>> from lightning_gnn.tasks.graph import Readout
        >>> class MinReadout(Readout):
        ...     def forward(self, vectors, graphs):
        ...         return -ops.spmm(graphs, -vectors, reduce="max")
        >>> MinReadout().built(width=16).out_dim
        16
    """

    group = "readouts"
    out_dim: int

    def __init__(self) -> None:
        super().__init__()

    def make_weights(self, width: int) -> None:
        """Create the parameters, and set ``out_dim`` if it differs from the nodes' ``width``."""

    @abstractmethod
    def forward(self, vectors: Tensor, graphs: CSR) -> Tensor:
        """Pool the nodes of each graph.

        Args:
            vectors: ``[nodes, width]`` node embeddings.
            graphs: A row for each graph, with its nodes as columns. It may leave nodes out, such
                as those that an augmentation dropped.

        Returns:
            ``[graphs, out_dim]``, which must be finite also for a graph without nodes.
        """

    def built(self, width: int) -> Self:
        """Return a copy with fresh weights, for node embeddings of this width."""
        readout = copy.deepcopy(self)
        readout.out_dim = width
        readout.make_weights(width)
        return readout


class SumReadout(Readout):
    """The sum of the node embeddings, ``Σᵢ hᵢ``, which tells graphs of different sizes apart.

    Example:
        >>> import torch
        >>> from lightning_gnn.graph import CSR
        >>> from lightning_gnn.tasks.graph import SumReadout
        >>> graphs = CSR(torch.tensor([0, 2, 3]), torch.arange(3), 3)  # of two nodes and of one
        >>> SumReadout()(torch.tensor([[1.0], [3.0], [5.0]]), graphs).tolist()
        [[4.0], [5.0]]
    """

    def forward(self, vectors: Tensor, graphs: CSR) -> Tensor:
        """Sum over each graph's nodes."""
        return ops.spmm(graphs, vectors)


class MeanReadout(Readout):
    """The mean of the node embeddings, ``Σᵢ hᵢ / n``, whose scale does not grow with the graph.

    Example:
        >>> import torch
        >>> from lightning_gnn.graph import CSR
        >>> from lightning_gnn.tasks.graph import MeanReadout
        >>> graphs = CSR(torch.tensor([0, 2, 3]), torch.arange(3), 3)  # of two nodes and of one
        >>> MeanReadout()(torch.tensor([[1.0], [3.0], [5.0]]), graphs).tolist()
        [[2.0], [5.0]]
    """

    def forward(self, vectors: Tensor, graphs: CSR) -> Tensor:
        """Average over each graph's nodes."""
        return ops.spmm(graphs, vectors, reduce="mean")


class MaxReadout(Readout):
    """The maximum of each channel, ``maxᵢ hᵢ``, which tells whether a pattern occurs anywhere.

    Example:
        >>> import torch
        >>> from lightning_gnn.graph import CSR
        >>> from lightning_gnn.tasks.graph import MaxReadout
        >>> graphs = CSR(torch.tensor([0, 2, 3]), torch.arange(3), 3)  # of two nodes and of one
        >>> MaxReadout()(torch.tensor([[1.0], [3.0], [5.0]]), graphs).tolist()
        [[3.0], [5.0]]
    """

    def forward(self, vectors: Tensor, graphs: CSR) -> Tensor:
        """Take the maximum over each graph's nodes."""
        return ops.spmm(graphs, vectors, reduce="max")


class AttentionReadout(Readout):
    """A mean of the node embeddings, weighted by a learned score: ``Σᵢ softmaxᵢ(w · hᵢ) hᵢ``.

    After Li et al. 2016, "Gated Graph Sequence Neural Networks"
    (https://arxiv.org/abs/1511.05493).

    Example:
        >>> from lightning_gnn.tasks.graph import AttentionReadout
        >>> AttentionReadout().built(width=16).out_dim
        16
    """

    def make_weights(self, width: int) -> None:
        """Create the scoring vector ``w``."""
        self.gate = nn.Linear(width, 1, bias=False)

    def forward(self, vectors: Tensor, graphs: CSR) -> Tensor:
        """Attend over each graph's nodes."""
        scores = self.gate(vectors).index_select(0, graphs.col)
        return ops.spmm(graphs, vectors, ops.edge_softmax(graphs, scores))


class Set2SetReadout(Readout):
    """An LSTM that attends to the nodes several times. It doubles the width.

    Starting from ``out = 0``, each step computes:

        q   = LSTM(out)
        out = q ‖ Σᵢ softmaxᵢ(q · hᵢ) hᵢ

    From Vinyals et al. 2016, "Order Matters: Sequence to sequence for sets"
    (https://arxiv.org/abs/1511.06391).

    Args:
        steps: The number of attention steps.

    Example:
        >>> from lightning_gnn.tasks.graph import Set2SetReadout
        >>> Set2SetReadout(steps=2).built(width=16).out_dim
        32
    """

    def __init__(self, steps: int = 3) -> None:
        super().__init__()
        check_count("steps", steps, most=MAX_DEPTH)
        self.steps = steps

    def make_weights(self, width: int) -> None:
        """Create the LSTM cell."""
        self.out_dim = 2 * width
        self.cell = nn.LSTMCell(self.out_dim, width)

    def forward(self, vectors: Tensor, graphs: CSR) -> Tensor:
        """Run the attention steps on all graphs at once."""
        out = vectors.new_zeros(graphs.num_rows, self.out_dim)
        state = None
        for _ in range(self.steps):
            state = self.cell(out, state)
            query = state[0]
            attention = ops.edge_softmax(graphs, ops.sddmm(graphs, query, vectors))
            out = torch.cat([query, ops.spmm(graphs, vectors, attention)], 1).to(vectors.dtype)
        return out
