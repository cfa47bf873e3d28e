"""Self-supervised tasks, and the augmentations that they use."""

from lightning_gnn.tasks.pretraining.augmentations import (
    Augmentation,
    EdgeDrop,
    FeatureMask,
    NodeDrop,
    Subgraph,
    View,
)
from lightning_gnn.tasks.pretraining.contrastive import ContrastiveTask
from lightning_gnn.tasks.pretraining.masked import MaskedTask

__all__ = [
    "Augmentation",
    "ContrastiveTask",
    "EdgeDrop",
    "FeatureMask",
    "MaskedTask",
    "NodeDrop",
    "Subgraph",
    "View",
]
