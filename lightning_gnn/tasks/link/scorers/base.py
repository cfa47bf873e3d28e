"""The base class of scorers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor, nn

from lightning_gnn import ops
from lightning_gnn.component import Component
from lightning_gnn.graph import CSR, Graph


@dataclass(frozen=True, eq=False)
class Pairs:
    """A grid of pairs: a row for each query, and a column for each candidate.

    ``source``, ``target`` and ``relation`` broadcast to the grid. In ``Scorer.context`` nodes are
    those of the graph; in ``Scorer.forward`` they are rows of the vectors.

    Attributes:
        source: ``[queries, 1 or candidates]``.
        target: ``[queries or 1, candidates]``.
        relation: ``2 r`` for the relation ``r``, or ``2 r + 1`` if ``source`` is really the target
            of a directed link.
        time: In ``context``: ``[queries, 1]`` if the links are events.
        hide: In ``context``: the ids of the edges that the step hides.
        features: ``[queries, candidates, ...]`` from ``context``.
        related: From ``context``: a row for each pair, with more nodes whose vectors it needs.
    """

    source: Tensor
    target: Tensor
    relation: Tensor
    time: Tensor | None = None
    hide: Tensor | None = None
    features: Tensor | None = None
    related: CSR | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.source), self.target.shape[1]

    def flat(self, values: Tensor) -> Array:
        """``[queries * candidates]`` one of the fields, for each pair."""
        return np.ascontiguousarray(values.expand(self.shape).numpy()).ravel()


class Scorer(Component, nn.Module, ABC):
    """Scores pairs from their nodes' vectors. A task holds it unbuilt; a model builds a copy.

    A plugin implements :meth:`make_weights` and :meth:`forward`.

    Attributes:
        reads_relations: Whether the relation changes the score.
        needs_time: Whether the links must be events.
        bilinear: Whether a pair costs one dot product, so that all candidates are cheap to rank.
    """

    group = "scorers"
    reads_relations: bool = False
    needs_time: bool = False
    bilinear: bool = False

    def __init__(self) -> None:
        super().__init__()

    @abstractmethod
    def make_weights(self, width: int, relations: int, symmetric: bool) -> None:
        """Create the parameters, once.

        Args:
            width: Of the encoder's vectors.
            relations: More than any value of ``Pairs.relation``.
            symmetric: Whether the links are undirected, so that both orders must score alike.
        """

    @abstractmethod
    def forward(self, vectors: Tensor, pairs: Pairs) -> Tensor:
        """``[queries, candidates]`` logits."""

    def transform(self, vectors: Tensor) -> Tensor:
        """What is done once for each node, and then given to :meth:`forward`."""
        return vectors

    def context(self, graph: Graph, pairs: Pairs) -> Pairs:
        """``pairs`` with ``features`` or ``related`` from the message graph, on the CPU.

        It reads no weights, and nothing in ``pairs.hide`` or from ``pairs.time`` on.
        """
        return pairs


def rows(vectors: Tensor, index: Tensor) -> Tensor:
    """``vectors[index]``, with a backward pass that is faster and the same in every run."""
    return vectors.index_select(0, index.flatten()).view(*index.shape, vectors.shape[1])


def products(asking: Tensor, vectors: Tensor, target: Tensor) -> Tensor:
    """The dot products of ``[queries, 1 or candidates, width]`` with the targets' vectors."""
    if asking.shape[1] > 1:
        return (asking * rows(vectors, target)).sum(2)
    if len(target) == 1:
        return asking[:, 0] @ rows(vectors, target[0]).t()
    if len(vectors) <= 8 * target.shape[1]:  # a dense product is that much faster a pair
        return (asking[:, 0] @ vectors.t()).gather(1, target)
    rowptr = torch.arange(len(target) + 1, device=target.device) * target.shape[1]
    grid = CSR(rowptr, target.flatten(), len(vectors))
    return ops.sddmm(grid, asking[:, 0], vectors).view(target.shape)
