"""What a model needs to know of its data."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class GraphSpec:
    """The widths and counts of a graph, from which a model is built. Checkpoints store it.

    It takes the place of the ``in_channels`` and ``num_relations`` that PyG's models ask for.

    Attributes:
        num_features: The width of the node features; 0 if there are none.
        num_edge_features: The width of the edge features; 0 if there are none.
        weighted: Whether some edge has a weight other than 1.
        negative_weights: Whether some edge weight is below 0.
        num_relations: The number of values of ``edge_type``; 0 if there is none.
        featureless_nodes: How many nodes have no features.
        featureless: What these get: learned ``embeddings``, or embeddings by ``degree``.
        schema: JSON of the names and scaling of types and features; "" if they have none.
        embedded_ids: JSON of the user's id for each learned embedding; "" if there are none.
        timed: Whether edges or nodes have times.
        transform_statistics: JSON of what the transforms learned from the training nodes, or "".
        added_transforms: JSON of the names of the transforms that ``auto`` put after the user's,
            or "". They belong to the model, and so apply to any data that it gets.
        time_scale: JSON of the typical size of the times, and of their unit if it is evident.
        cutoffs: Whether the items are seen as of their times.
        rules: The version of the rules by which the data was read and split.
        attributes: JSON of the role, the shape of a row and the type of each further attribute of
            the nodes and edges, such as ``pos``; "" if there are none.
        targets: What the task found out about its labels, in the task's own keys.

    Example:
        >>> import torch
        >>> from lightning_gnn import Graph
        >>> spec = Graph([[0, 1], [1, 2]], torch.ones(3, 8), edge_attrs={"edge_type": [0, 1]}).spec
        >>> spec.num_features, spec.num_relations
        (8, 2)
    """

    num_features: int
    num_edge_features: int = 0
    weighted: bool = False
    negative_weights: bool = False
    targets: dict[str, Any] = field(default_factory=dict)
    num_relations: int = 0
    featureless_nodes: int = 0
    featureless: str = "embeddings"
    schema: str = field(default="", repr=False)
    embedded_ids: str = field(default="", repr=False)
    timed: bool = field(default=False, compare=False)
    transform_statistics: str = field(default="", repr=False)
    added_transforms: str = field(default="", repr=False)
    time_scale: str = field(default="", repr=False, compare=False)
    cutoffs: bool = field(default=False, repr=False, compare=False)
    rules: int = field(default=1, repr=False, compare=False)
    attributes: str = field(default="", repr=False, compare=False)
