"""Samplers choose the part of the graph that a step sees."""

from lightning_gnn.samplers.base import Sampler
from lightning_gnn.samplers.full import FullSampler
from lightning_gnn.samplers.neighbor import NeighborSampler

__all__ = ["FullSampler", "NeighborSampler", "Sampler"]
