"""Tasks say what is learned: the split, the head, the loss and the metrics."""

from lightning_gnn.tasks.base import Objective, Split, Task
from lightning_gnn.tasks.edge import EdgeTask
from lightning_gnn.tasks.graph import GraphTask
from lightning_gnn.tasks.link import LinkTask
from lightning_gnn.tasks.node import NodeTask
from lightning_gnn.tasks.pretraining import ContrastiveTask, MaskedTask

__all__ = [
    "ContrastiveTask",
    "EdgeTask",
    "GraphTask",
    "LinkTask",
    "MaskedTask",
    "NodeTask",
    "Objective",
    "Split",
    "Task",
]
