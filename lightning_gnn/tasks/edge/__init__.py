"""Edge classification and regression."""

from lightning_gnn.tasks.edge.task import EdgeTask

__all__ = ["EdgeTask"]
