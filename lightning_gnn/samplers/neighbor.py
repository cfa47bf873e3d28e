"""Neighbour sampling."""

from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from numpy import ndarray as Array

from lightning_gnn.errors import InputError, check_count, warn
from lightning_gnn.graph import Batch, Graph, Seeds
from lightning_gnn.samplers import backends, on_device
from lightning_gnn.samplers.base import Sampler, derive
from lightning_gnn.samplers.hops import DEFAULT_FANOUTS, checked_counts, expand, with_fanouts


class NeighborSampler(Sampler):
    """GraphSAGE's neighbour sampling, as in PyG's ``NeighborLoader``.

    It draws incoming edges hop by hop. A node's edges are drawn once, at the hop that first
    reaches it, and serve every layer. A sampled sum is unbiased, since each edge gets

        sample_weight = degree of its destination / number of edges drawn there

    Hamilton, Ying and Leskovec 2017, "Inductive Representation Learning on Large Graphs",
    https://arxiv.org/abs/1706.02216.

    Args:
        fanouts: Edges drawn for each node, starting at the seeds; -1 takes all. By default 15,
            10, then 5, for as many hops as the encoder has layers.
        batch_size: Items in a step, on each device.
        replace: Draw with replacement, so that every node with an edge gets its whole fan-out.
        weighted: Draw an edge with a probability ``q`` in proportion to its ``edge_weight``. One
            of weight 0 is never drawn.
        importance: With ``weighted``, make the sampling weight ``1 / (q drawn)``. That is
            unbiased with ``replace`` only.
        backend: ``pyg`` draws with pyg-lib.

    Example:
        >>> from lightning_gnn import Graph, Seeds
        >>> from lightning_gnn.samplers import NeighborSampler
        >>> star = Graph([[1, 2, 3, 4, 5, 6], [0, 0, 0, 0, 0, 0]])
        >>> NeighborSampler([2]).sample(star, Seeds([0])).block.sample_weight
        tensor([3., 3.])
    """

    def __init__(
        self,
        fanouts: list[int] | None = None,
        batch_size: int = 512,
        replace: bool = False,
        weighted: bool = False,
        importance: bool = False,
        backend: Literal["native", "pyg"] = "native",
    ) -> None:
        check_count("batch_size", batch_size)
        if importance and not weighted:
            raise InputError(
                "importance has no effect alone: an even draw is always corrected. Set "
                "weighted=True too, or leave importance out."
            )
        self.fanouts = checked_counts("fanouts", fanouts, DEFAULT_FANOUTS)
        self.batch_size: int = batch_size
        self.replace = replace
        self.weighted = weighted
        self.importance = importance
        self._backend = backends.find(backend)
        self.threadsafe = self._backend.threadsafe

    def for_depth(self, hops: int | None) -> Sampler:
        """The sampler with one fan-out for each of the encoder's hops."""
        return with_fanouts(self, DEFAULT_FANOUTS, hops)

    def prepare(self, graph: Graph, reads: frozenset[str] = frozenset()) -> dict[str, Any]:
        """Check the edge weights, and warn of options that bias training."""
        self._check_weights(graph)
        if self.importance and not self.replace:
            warn("The importance correction is unbiased only with replacement. Set replace=True.")
        if self.weighted and not self.importance and "edge_weight" in reads:
            warn(
                "Edge weights count twice in training, in the draw and in the encoder, but once "
                "in evaluation. Set importance=True and replace=True on the sampler."
            )
        return {}

    def draw(self, graph: Graph, seeds: Seeds, seed: int) -> Batch:
        """The seeds with their sampled neighbours, ordered by hop."""
        self._check_weights(graph)

        def draw_hop(hop: int, nodes: Array, hidden: Array, _: Array) -> backends.Drawn:
            # Our kernels hash the node into the seed. A generator needs another seed each hop.
            hop_seed = seed if self.threadsafe else derive(seed, hop)
            fanout = self.fanouts[hop]
            if self.weighted and fanout > 0:
                return self._draw_by_weight(graph, nodes, fanout, hidden, hop_seed)
            return self._backend.draw_evenly(
                graph.csr, nodes, fanout, self.replace, hidden, hop_seed
            )

        return expand(graph, seeds, self.fanouts, draw_hop)

    def _sample_for(self, device: torch.device, graph: Graph, seeds: Seeds, seed: int) -> Batch:
        on_cpu = partial(self.sample, graph, seeds, seed)
        # A subclass may draw in its own way.
        if type(self) is not NeighborSampler or self.weighted or self._backend.name != "native":
            return on_cpu()
        return on_device.sampled(device, graph, seeds, self.fanouts, self.replace, seed, on_cpu)

    def _check_weights(self, graph: Graph) -> None:
        if self.weighted and "edge_weight" not in graph.edge_attrs:
            raise InputError("weighted=True, but the graph has no edge_weight. Leave weighted out.")
        if self.weighted and graph.spec.negative_weights:
            raise InputError(
                "weighted=True, but the graph has negative edge weights, which cannot be chances. "
                "Map them to positive numbers, or leave weighted out."
            )

    def _draw_by_weight(
        self, graph: Graph, nodes: Array, fanout: int, hidden: Array, seed: int
    ) -> backends.Drawn:
        rows, slots = backends.visible_rows(graph.csr, nodes, hidden)
        degrees = rows.counts.numpy()
        weight = graph.edge_attrs["edge_weight"][slots]
        positive = weight > 0
        if not positive.all():  # pyg-lib would draw the others when it runs short
            rows, slots, weight = rows.keep(positive), slots[positive], weight[positive]
        counts, drawn = self._backend.draw_by_weight(
            rows, weight, nodes, fanout, self.replace, seed
        )
        if self.importance:
            sums = torch.zeros(len(nodes), dtype=torch.float64)
            sums.index_add_(0, rows.row, weight.double())
            scale = np.repeat(sums.numpy() / counts.clip(1), counts) / weight.numpy()[drawn]
            if not self.replace:  # a row that is taken whole needs no correction
                scale[np.repeat(counts == rows.counts.numpy(), counts)] = 1
        else:
            scale = np.repeat(degrees / counts.clip(1), counts)
        return counts, slots.numpy()[drawn], scale.astype(np.float32)
