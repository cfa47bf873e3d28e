"""Samplers turn a graph into mini-batches: they choose what each step sees."""

from lightning_gnn.samplers.base import Sampler
from lightning_gnn.samplers.cluster import ClusterSampler
from lightning_gnn.samplers.full import FullSampler
from lightning_gnn.samplers.graphs import GraphsSampler
from lightning_gnn.samplers.layerwise import LayerwiseSampler
from lightning_gnn.samplers.neighbor import NeighborSampler
from lightning_gnn.samplers.subgraph import SubgraphSampler
from lightning_gnn.samplers.temporal import TemporalSampler

__all__ = [
    "ClusterSampler",
    "FullSampler",
    "GraphsSampler",
    "LayerwiseSampler",
    "NeighborSampler",
    "Sampler",
    "SubgraphSampler",
    "TemporalSampler",
]
