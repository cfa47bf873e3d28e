"""Full-batch training."""

from lightning_gnn.graph import Batch, Graph, Seeds
from lightning_gnn.samplers.base import Sampler


class FullSampler(Sampler):
    """Full-batch training: each epoch is one step on the whole graph.

    Example:
        >>> from lightning_gnn import Graph, Seeds
        >>> from lightning_gnn.samplers import FullSampler
        >>> batch = FullSampler().sample(Graph([[0, 1, 2], [1, 2, 3]]), Seeds([2]))
        >>> batch.num_nodes, batch.seed_index.tolist()
        (4, [2])
    """

    whole_graph = True

    def __init__(self) -> None:
        super().__init__()

    def draw(self, graph: Graph, seeds: Seeds, seed: int) -> Batch:
        """The whole graph, without the edges that the seeds hide."""
        return graph.as_batch(seeds)
