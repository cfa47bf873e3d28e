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

# For so few queries, scoring all nodes is faster than gathering the candidates' embeddings.
FEW_QUERIES = 8


@dataclass(frozen=True, eq=False)
class Pairs:
    """The pairs of nodes that a scorer scores, as a grid: queries by candidates.

    A row is a query: a source with a relation. A column is a candidate for its target. ``source``,
    ``target`` and ``relation`` broadcast to the grid, so that what a row or a column shares is
    stored, and can be computed, once. In ``Scorer.context``, nodes are indices into the graph. In
    ``Scorer.forward``, they are rows of the embeddings.

    Attributes:
        source: ``[queries, 1 or candidates]``.
        target: ``[queries or 1, candidates]``.
        relation: ``[queries, 1 or candidates]`` ``2 r`` for the relation ``r``, or ``2 r + 1`` in
            head prediction, where ``source`` is really the target of a directed link.
        time: In ``context``: ``[queries, 1]`` if the links are events.
        hide: In ``context``: the ids of the edges that the step hides.
        features: ``[queries, candidates, ...]`` whatever ``context`` computed for each pair.
        related: From ``context``: a CSR with a row for each pair, which lists further nodes whose
            embeddings the pair needs, such as its common neighbours.

    Example:
        >>> import torch
        >>> from lightning_gnn.tasks.link import Pairs
        >>> source, target = torch.tensor([[0], [1]]), torch.tensor([[5, 6, 7]])
        >>> pairs = Pairs(source, target, relation=torch.zeros_like(source))
        >>> pairs.shape, pairs.flat(pairs.source).tolist()
        ((2, 3), [0, 0, 0, 1, 1, 1])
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
        """The numbers of queries and of candidates."""
        return len(self.source), self.target.shape[1]

    def flat(self, values: Tensor) -> Array:
        """One of the fields, broadcast to the grid, as a flat NumPy array with an entry a pair."""
        return np.ascontiguousarray(values.expand(self.shape).numpy()).ravel()


class Scorer(Component, nn.Module, ABC):
    """The base class of scorers (decoders), which turn two nodes' embeddings into a logit.

    A plugin implements ``make_weights`` and ``forward``. It may add ``transform`` for work that is
    done once for each node, and ``context`` for what a pair needs from the graph. The constructor
    only takes options: the task holds a scorer without weights, and each model builds a copy.

    Attributes:
        reads_relations: Whether the relation changes the score.
        needs_time: Whether the links must be events.
        bilinear: Whether a pair costs one dot product, so that all candidates are cheap to rank.

    Example:
        >>> from lightning_gnn.tasks.link import Scorer
        >>> class Distance(Scorer):
        ...     def make_weights(self, width, relations, symmetric):
        ...         pass
        ...     def forward(self, vectors, pairs):
        ...         return -(vectors[pairs.source] - vectors[pairs.target]).norm(dim=-1)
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
            width: The width of the encoder's embeddings.
            relations: The number of relation codes, which exceeds any in ``Pairs.relation``.
            symmetric: Whether the links are undirected, so that both orders must score alike.
        """

    @abstractmethod
    def forward(self, vectors: Tensor, pairs: Pairs) -> Tensor:
        """``[queries, candidates]`` logits, from the ``[nodes, ...]`` output of ``transform``."""

    def transform(self, vectors: Tensor) -> Tensor:
        """Map the ``[nodes, width]`` embeddings before ``forward``, once for each node."""
        return vectors

    def context(self, graph: Graph, pairs: Pairs) -> Pairs:
        """``pairs`` with ``features`` or ``related`` added from the message graph.

        It runs on the CPU as a mini-batch is sampled, and must read no weights, nor any edge that
        is in ``pairs.hide`` or from ``pairs.time`` on.
        """
        return pairs


def rows(vectors: Tensor, index: Tensor) -> Tensor:
    """``vectors[index]``, with a backward pass that is faster and the same in every run."""
    return vectors.index_select(0, index.flatten()).view(*index.shape, vectors.shape[1])


def products(query: Tensor, vectors: Tensor, target: Tensor) -> Tensor:
    """The dot products of ``[queries, 1 or candidates, width]`` with the targets' embeddings."""
    if query.shape[1] > 1:
        return (query * rows(vectors, target)).sum(2)
    if len(target) == 1:  # all queries share their candidates
        if len(query) <= FEW_QUERIES and len(vectors) <= 4 * target.shape[1]:
            return (query[:, 0] @ vectors.t()).index_select(1, target[0])
        return query[:, 0] @ rows(vectors, target[0]).t()
    if len(vectors) <= 8 * target.shape[1]:  # a dense product is about 8 times as fast a pair
        return (query[:, 0] @ vectors.t()).gather(1, target)
    rowptr = torch.arange(len(target) + 1, device=target.device) * target.shape[1]
    grid = CSR(rowptr, target.flatten(), len(vectors))
    return ops.sddmm(grid, query[:, 0], vectors).view(target.shape)
