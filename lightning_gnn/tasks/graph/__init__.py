"""Graph classification and regression, and the readouts that pool node embeddings."""

from lightning_gnn.tasks.graph.readouts import (
    AttentionReadout,
    MaxReadout,
    MeanReadout,
    Readout,
    Set2SetReadout,
    SumReadout,
)
from lightning_gnn.tasks.graph.task import GraphTask

__all__ = [
    "AttentionReadout",
    "GraphTask",
    "MaxReadout",
    "MeanReadout",
    "Readout",
    "Set2SetReadout",
    "SumReadout",
]
