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
from lightning_gnn.tasks.link.index import PairIndex, edge_ends
from lightning_gnn.tasks.link.scorers.base import Pairs
from lightning_gnn.tasks.link.scorers.mlp import MLPScorer

# The events of each stream whose ages are read, counted from the latest.
LATEST = (1, 4)
AGE_WIDTH = 8
# The streams are u -> v, v -> u, from u, into u, from v, into v. This order swaps u and v.
_SWAPPED = [1, 0, 4, 5, 2, 3]
_NO_TIMES = "The model reads earlier events, and this data has no times. Add them."


class HistoryScorer(MLPScorer):
    """The scorer ``mlp``, which also reads how often and how lately the two nodes were active.

    It follows six streams of earlier events, in any relation: those from ``u`` to ``v``, from ``v``
    to ``u``, and from and into each of the two. Of each stream it gets the count, and the ages of
    the latest and the fourth latest event. The links must be events.

    Example:
        >>> from lightning_gnn.tasks.link import HistoryScorer, LinkTask
        >>> task = LinkTask(HistoryScorer(hidden=32), split="time")
    """

    needs_time = True

    def make_weights(self, width: int, relations: int, symmetric: bool) -> None:
        """Create the MLP, and the layers that read the streams."""
        super().make_weights(width, relations, symmetric)
        self.symmetric = symmetric
        self.streams = nn.Linear(len(_SWAPPED) * (1 + len(LATEST) * AGE_WIDTH), self.hidden)
        self.history = nn.Linear(self.hidden, self.hidden, bias=False)

    def context(self, graph: Graph, pairs: Pairs) -> Pairs:
        """Add ``[queries, candidates, 6, 3]`` features: each stream's count and two ages."""
        if pairs.time is None:
            raise InputError(_NO_TIMES)
        index = graph.cached("streams", lambda: _streams(graph))
        u, v, time = map(pairs.flat, (pairs.source, pairs.target, pairs.time))
        outgoing, incoming = _keys_of_any_partner(graph, u)
        streams = [(u, v), (v, u), (u, outgoing), (u, incoming), (v, outgoing), (v, incoming)]
        features = np.stack([_summary(index, *stream, time) for stream in streams], 1)
        return replace(pairs, features=torch.from_numpy(features).unflatten(0, pairs.shape))

    def first_layer(self, vectors: Tensor, pairs: Pairs) -> Tensor:
        """``[queries, candidates, hidden]`` the MLP's first layer, plus a term for the streams."""
        if pairs.features is None:
            raise InputError(_NO_TIMES)
        ages = encode_ages(pairs.features[..., 1:], AGE_WIDTH).flatten(3)
        streams = torch.cat([pairs.features[..., :1].log1p() / 2, ages], 3).to(vectors.dtype)
        past = self.streams(streams.flatten(2)).relu()
        if self.symmetric:
            past = past + self.streams(streams[:, :, _SWAPPED].flatten(2)).relu()
        return super().first_layer(vectors, pairs) + self.history(past)


def _keys_of_any_partner(graph: Graph, nodes: Array) -> tuple[Array, Array]:
    """The keys, which no node has, of the events from and of those into each of some nodes."""
    outgoing = np.full_like(nodes, graph.num_nodes)
    return outgoing, outgoing + 1


def _streams(graph: Graph) -> PairIndex:
    """Each event under its source and target, and with two more keys under each end alone."""
    added = graph.edge_attrs.get("edge_reversed")
    slots = slice(None) if added is None or graph.names.undirected else ~array(added)
    source, target = edge_ends(graph, slots)
    keys = np.concatenate([target, *_keys_of_any_partner(graph, target)])
    times = np.tile(timeline.arrivals(graph)[slots], 3)
    return PairIndex.of(np.concatenate([source, source, target]), keys, times, graph.num_nodes)


def _summary(index: PairIndex, nodes: Array, keys: Array, time: Array) -> Array:
    """``[pairs, 3]`` the number of earlier events, and their ages, or 0 if there are too few."""
    starts, ends = index.earlier(nodes, keys, time)
    ages = [np.where(ends - starts >= k, time - index.times[(ends - k).clip(0)], 0) for k in LATEST]
    return np.stack([ends - starts, *ages], 1).astype(np.float32)
