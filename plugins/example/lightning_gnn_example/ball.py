"""A sampler plugin: the k-hop subgraph around the seed nodes."""

import torch

from lightning_gnn import Batch, Graph, InputError, Seeds
from lightning_gnn.samplers import Sampler


class BallSampler(Sampler):
    """Takes all nodes within some hops of the seeds, and all edges among them.

    It is PyG's ``k_hop_subgraph`` as a sampler, and suits sparse graphs. The base class shuffles
    the task's items, divides them into mini-batches and shards these over devices.

    Args:
        hops: The radius. An encoder with at most so many layers gives exact embeddings.
        batch_size: The number of items in a mini-batch, on each device.

    Example:
        >>> from lightning_gnn import Graph, Seeds
        >>> path = Graph([[0, 1, 2], [1, 2, 3]])
        >>> BallSampler(hops=2).sample(path, Seeds([3])).n_id.tolist()
        [1, 2, 3]
    """

    def __init__(self, hops: int = 2, batch_size: int = 128) -> None:
        if not 0 <= hops <= 100 or batch_size < 1:
            raise InputError(f"hops={hops} must be 0 to 100, and batch_size={batch_size} positive.")
        self.hops = hops
        self.batch_size = batch_size

    def for_depth(self, hops: int | None) -> Sampler:
        """Refuse an encoder whose receptive field is larger than the ball."""
        if hops is not None and hops > self.hops:
            raise InputError(f"The encoder looks {hops} hops far. Set the sampler's hops to that.")
        return self

    def draw(self, graph: Graph, seeds: Seeds, seed: int) -> Batch:
        """Make the mini-batch. A sampler that draws at random would use ``seed`` for that."""
        # A slot is an edge's position in graph.csr. The task may hide some, such as the links that
        # this step predicts: they must neither be followed nor be in the mini-batch.
        hidden = graph.slots_of(seeds.hide)
        nodes = seeds.nodes.unique()
        for _ in range(self.hops):
            incoming, slots = graph.csr.take(nodes)  # a row is a destination, a column a source
            sources = incoming.col[~torch.isin(slots, hidden)]
            nodes = torch.cat([nodes, sources]).unique()
        csr, slots = graph.csr.among(nodes)
        visible = ~torch.isin(slots, hidden)
        # Batch.sampled adds the features, the attributes and the whole graph's degrees.
        return Batch.sampled(
            graph,
            seeds,
            nodes=nodes,
            csr=csr.keep(visible),
            slots=slots[visible],
            seed_index=torch.searchsorted(nodes, seeds.nodes),
        )
