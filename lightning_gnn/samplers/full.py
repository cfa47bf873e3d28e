"""Full-batch training."""

from lightning_gnn.graph import Batch, Graph, Seeds
from lightning_gnn.samplers.base import Sampler


class FullSampler(Sampler):
    """One step an epoch, on the whole graph."""

    whole_graph = True

    def __init__(self) -> None:
        super().__init__()

    def draw(self, graph: Graph, seeds: Seeds, seed: int) -> Batch:
        return graph.as_batch(seeds)
