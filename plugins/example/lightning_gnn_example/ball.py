"""A sampler: everything within some hops."""

import torch

from lightning_gnn import Batch, Graph, InputError, Seeds
from lightning_gnn.samplers import Sampler


class BallSampler(Sampler):
    """All nodes within some hops of the seeds, and all edges among them. It suits sparse graphs.

    Args:
        hops: How far. Up to so many layers, the seeds' vectors are exact.
        batch_size: Items in a step, on each device.
    """

    def __init__(self, hops: int = 2, batch_size: int = 128) -> None:
        if hops < 0 or batch_size < 1:
            raise InputError(f"hops={hops} and batch_size={batch_size} must be at least 0 and 1.")
        self.hops, self.batch_size = hops, batch_size

    def for_depth(self, hops: int | None) -> Sampler:
        if hops is not None and hops > self.hops:
            raise InputError(f"The encoder looks {hops} hops far. Set the sampler's hops to that.")
        return self

    def draw(self, graph: Graph, seeds: Seeds, seed: int) -> Batch:
        hidden, nodes = graph.slots_of(seeds.hide), seeds.nodes.unique()
        for _ in range(self.hops):
            edges, slots = graph.csr.take(nodes)  # a row is a destination, a column a source
            nodes = torch.cat([nodes, edges.col[~torch.isin(slots, hidden)]]).unique()
        csr, slots = graph.csr.among(nodes)
        visible, places = ~torch.isin(slots, hidden), torch.searchsorted(nodes, seeds.nodes)
        return Batch.sampled(
            graph,
            seeds,
            nodes=nodes,
            csr=csr.keep(visible),
            slots=slots[visible],
            seed_index=places,
        )
