"""What a model needs to know of its data."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class GraphSpec:
    """Plain data from which a model is built. Checkpoints store it.

    Attributes:
        num_features: The width of the node features; 0 if there are none.
        num_edge_features: The width of the edge features; 0 if there are none.
        weighted: Whether some edge has a weight other than 1.
        negative_weights: Whether some edge weight is below 0.
        targets: What the task found out about its labels, in the task's own keys.
    """

    num_features: int
    num_edge_features: int = 0
    weighted: bool = False
    negative_weights: bool = False
    targets: dict[str, Any] = field(default_factory=dict)
