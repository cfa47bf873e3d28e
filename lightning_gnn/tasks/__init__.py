"""Tasks say what is learned."""

from lightning_gnn.tasks.base import Objective, Split, Task
from lightning_gnn.tasks.link import LinkTask
from lightning_gnn.tasks.node import NodeTask

__all__ = ["LinkTask", "NodeTask", "Objective", "Split", "Task"]
