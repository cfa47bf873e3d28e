"""Tasks say what is learned."""

from lightning_gnn.tasks.base import Objective, Split, Task
from lightning_gnn.tasks.node import NodeTask

__all__ = ["NodeTask", "Objective", "Split", "Task"]
