"""Readouts turn the vectors of a graph's nodes into one for the graph."""

import copy
from abc import ABC, abstractmethod
from typing import Self

import torch
from torch import Tensor, nn

from lightning_gnn import ops
from lightning_gnn.component import Component
from lightning_gnn.errors import check_count
from lightning_gnn.graph import CSR


class Readout(Component, nn.Module, ABC):
    """A task holds it unbuilt; a model builds a copy. A plugin implements :meth:`forward`.

    Attributes:
        out_dim: The width of a graph's vector, known once the readout is built.
    """

    group = "readouts"
    out_dim: int

    def __init__(self) -> None:
        super().__init__()

    def make_weights(self, width: int) -> None:
        """Create the parameters, and set ``out_dim`` if it is not ``width``."""

    @abstractmethod
    def forward(self, vectors: Tensor, graphs: CSR) -> Tensor:
        """``[graphs, out_dim]``, finite for a graph without nodes.

        Args:
            vectors: ``[nodes, width]``.
            graphs: A row for each graph, with its nodes as columns.
        """

    def built(self, width: int) -> Self:
        """A copy with weights."""
        other = copy.deepcopy(self)
        other.out_dim = width
        other.make_weights(width)
        return other


class SumReadout(Readout):
    """The sum, which tells graphs of different sizes apart."""

    def forward(self, vectors: Tensor, graphs: CSR) -> Tensor:
        return ops.spmm(graphs, vectors)


class MeanReadout(Readout):
    """The mean, whose scale does not grow with the graph."""

    def forward(self, vectors: Tensor, graphs: CSR) -> Tensor:
        return ops.spmm(graphs, vectors, reduce="mean")


class MaxReadout(Readout):
    """Each column's maximum, which tells whether a pattern occurs."""

    def forward(self, vectors: Tensor, graphs: CSR) -> Tensor:
        return ops.spmm(graphs, vectors, reduce="max")


class AttentionReadout(Readout):
    """A mean that is weighted by the softmax of a learned score (Li et al. 2016)."""

    def make_weights(self, width: int) -> None:
        self.gate = nn.Linear(width, 1, bias=False)

    def forward(self, vectors: Tensor, graphs: CSR) -> Tensor:
        scores = self.gate(vectors).index_select(0, graphs.col)
        return ops.spmm(graphs, vectors, ops.edge_softmax(graphs, scores))


class Set2SetReadout(Readout):
    """An LSTM that attends to the nodes several times (Vinyals et al. 2016). It doubles the width.

    Args:
        steps: How often it attends.
    """

    def __init__(self, steps: int = 3) -> None:
        super().__init__()
        check_count("steps", steps)
        self.steps = steps

    def make_weights(self, width: int) -> None:
        self.cell, self.out_dim = nn.LSTMCell(2 * width, width), 2 * width

    def forward(self, vectors: Tensor, graphs: CSR) -> Tensor:
        out, state = vectors.new_zeros(graphs.num_rows, self.out_dim), None
        for _ in range(self.steps):
            state = self.cell(out, state)
            attention = ops.edge_softmax(graphs, ops.sddmm(graphs, state[0], vectors))
            out = torch.cat([state[0], ops.spmm(graphs, vectors, attention)], 1).to(vectors.dtype)
        return out
