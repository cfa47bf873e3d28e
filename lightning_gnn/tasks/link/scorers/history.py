"""A scorer that knows how often, and how lately, two nodes were active."""

from dataclasses import replace

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor, nn

from lightning_gnn._cpu.jit import array
from lightning_gnn.errors import InputError
from lightning_gnn.graph import Graph, timeline
from lightning_gnn.ops.ages import encode_ages
from lightning_gnn.tasks.link.index import PairIndex
from lightning_gnn.tasks.link.scorers.base import Pairs
from lightning_gnn.tasks.link.scorers.mlp import MLPScorer

# Of each stream of events: whose ages are read, counted from the latest.
LATEST = (1, 4)
AGE_WIDTH = 8
# The streams are u -> v, v -> u, from u, into u, from v, into v. This order swaps u and v.
_SWAPPED = [1, 0, 4, 5, 2, 3]


class HistoryScorer(MLPScorer):
    """``mlp``, which also reads six streams of earlier events, in any relation.

    They are those from ``u`` to ``v``, from ``v`` to ``u``, and from and into each of the two. Of
    each it gets the count, and the ages of the latest and the fourth latest.
    """

    needs_time = True

    def make_weights(self, width: int, relations: int, symmetric: bool) -> None:
        super().make_weights(width, relations, symmetric)
        self.symmetric = symmetric
        self.streams = nn.Linear(len(_SWAPPED) * (1 + len(LATEST) * AGE_WIDTH), self.hidden)
        self.history = nn.Linear(self.hidden, self.hidden, bias=False)

    def context(self, graph: Graph, pairs: Pairs) -> Pairs:
        assert pairs.time is not None
        index, size = graph.cached("streams", lambda: _streams(graph)), graph.num_nodes
        u, v, time = map(pairs.flat, (pairs.source, pairs.target, pairs.time))
        asked = [(u, v), (v, u), *((n, np.full_like(n, size + i)) for n in (u, v) for i in (0, 1))]
        features = np.stack([_summary(index, *stream, time) for stream in asked], 1)
        return replace(pairs, features=torch.from_numpy(features).unflatten(0, pairs.shape))

    def first_layer(self, vectors: Tensor, pairs: Pairs) -> Tensor:
        if pairs.features is None:
            raise InputError(
                "The model reads earlier events, and this data has no times. Add them."
            )
        ages = encode_ages(pairs.features[..., 1:], AGE_WIDTH).flatten(3)
        streams = torch.cat([pairs.features[..., :1].log1p() / 2, ages], 3).to(vectors.dtype)
        past = self.streams(streams.flatten(2)).relu()
        if self.symmetric:
            past = past + self.streams(streams[:, :, _SWAPPED].flatten(2)).relu()
        return super().first_layer(vectors, pairs) + self.history(past)


def _streams(graph: Graph) -> PairIndex:
    """Each event under its source and target, and with two more keys under each end alone."""
    added, size = graph.edge_attrs.get("edge_reversed"), graph.num_nodes
    own = slice(None) if added is None or graph.names.undirected else ~array(added)
    source, target = (array(end)[own].astype(np.int64) for end in (graph.csr.col, graph.csr.row))
    keys = np.concatenate([target, np.full_like(target, size), np.full_like(target, size + 1)])
    times = np.tile(timeline.arrivals(graph)[own], 3)
    return PairIndex.of(np.concatenate([source, source, target]), keys, times, size)


def _summary(index: PairIndex, nodes: Array, keys: Array, time: Array) -> Array:
    starts, ends = index.earlier(nodes, keys, time)
    ages = [np.where(ends - starts >= k, time - index.times[(ends - k).clip(0)], 0) for k in LATEST]
    return np.stack([ends - starts, *ages], 1).astype(np.float32)
