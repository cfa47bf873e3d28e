"""Node classification and regression."""

from lightning_gnn.tasks.node.task import NodeTask

__all__ = ["NodeTask"]
