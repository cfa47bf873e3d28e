"""Score pairs with an encoder that makes other embeddings for each query, as NBFNet does."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from lightning_gnn.errors import InputError
from lightning_gnn.graph import Batch, Graph
from lightning_gnn.tasks.link.scorers.base import Pairs, Scorer, rows

# The most numbers in one layer's states for a chunk of queries.
CHUNK_ELEMENTS = 1 << 23
# With more numbers than this in a step's states, they are recomputed in the backward pass.
KEPT_ELEMENTS = 1 << 26


class QueryScorer(Scorer):
    """Runs the encoder for the queries of the pairs that it gets, and then the task's scorer.

    It lives for one step, and ignores the embeddings that it is passed.
    """

    def __init__(self, scorer: Scorer, encoder: Any, batch: Batch) -> None:
        super().__init__()
        encoder.check_batch(batch)
        self.scorer, self.encoder, self.batch = scorer, encoder, batch

    def make_weights(self, width: int, relations: int, symmetric: bool) -> None:
        """It has none of its own."""

    def context(self, graph: Graph, pairs: Pairs) -> Pairs:
        """That of the task's scorer."""
        return self.scorer.context(graph, pairs)

    def forward(self, vectors: Tensor, pairs: Pairs) -> Tensor:
        """``[queries, candidates]`` logits. Pairs of one source and relation share a pass."""
        if pairs.related is not None:
            raise InputError(
                f"The scorer {self.scorer.plugin_name()} reads further nodes, which "
                f"{self.encoder.plugin_name()} makes needless. Use distmult or mlp."
            )
        num_seeds = len(vectors)
        keys = (pairs.relation * num_seeds + pairs.source).expand(pairs.shape).flatten()
        keys, order = keys.sort(stable=True)
        distinct, query, counts = keys.unique_consecutive(return_inverse=True, return_counts=True)
        target = pairs.target.expand(pairs.shape).flatten()[order]
        features = None if pairs.features is None else pairs.features.flatten(0, 1)[order, None]

        nodes, edges = self.batch.num_nodes, self.batch.block.csr.num_edges
        sums = min(edges, nodes * self.encoder.spec.num_relations)  # one a node and relation
        per_query = max(nodes, sums) * self.encoder.out_dim
        size = max(1, CHUNK_ELEMENTS // per_query)
        recomputes = torch.is_grad_enabled() and len(distinct) * per_query > KEPT_ELEMENTS
        ends, scores = [0, *counts.cumsum(0).tolist()], []
        for start in range(0, len(distinct), size):
            chunk = distinct[start : start + size]
            part = slice(ends[start], ends[start + len(chunk)])
            arguments = chunk % num_seeds, chunk // num_seeds, query[part] - start, target[part]
            of_part = None if features is None else features[part]
            if recomputes:
                scores.append(checkpoint(self._scores, *arguments, of_part, use_reentrant=False))
            else:
                scores.append(self._scores(*arguments, of_part))
        return torch.cat(scores)[order.argsort()].view(pairs.shape)

    def _scores(
        self,
        sources: Tensor,
        relations: Tensor,
        query: Tensor,
        target: Tensor,
        features: Tensor | None,
    ) -> Tensor:
        """``[pairs]`` logits, where ``query`` is each pair's place in ``sources``."""
        count = len(sources)
        states = self.encoder.encode_queries(self.batch, sources, relations).flatten(0, 1)
        numbers = torch.arange(count + len(query), device=query.device)
        needed = torch.cat([sources * count + numbers[:count], target * count + query])
        vectors = self.scorer.transform(rows(states, needed))
        pairs = Pairs(query[:, None], numbers[count:, None], relations[query, None])
        return self.scorer(vectors, replace(pairs, features=features))[:, 0]
