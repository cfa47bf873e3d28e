"""The attributes of a graph that a network may read, and those that carry gradients."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from torch import Tensor

from lightning_gnn.graph.unseen import UNSEEN
from lightning_gnn.graph.validate import MASKS

if TYPE_CHECKING:
    from lightning_gnn.graph.graph import Graph

# Labels and splits, which no network may see, and this package's own bookkeeping.
_NO_INPUTS = {"y", *MASKS, "edge_label", "edge_split", "edge_reversed", "embedding_row", UNSEEN}
DIFFERENTIABLE = "differentiable"


def describe_attributes(graph: "Graph") -> str:
    """``GraphSpec.attributes``."""
    described = {
        name: [role, list(values.shape[1:]), str(values.dtype).removeprefix("torch.")]
        for role, attributes in (("node", graph.node_attrs), ("edge", graph.edge_attrs))
        for name, values in sorted(attributes.items())
        if name not in _NO_INPUTS
    }
    return json.dumps(described) if described else ""


def keep_gradients(graph: "Graph", given: Mapping[str, Any], order: Tensor | None) -> None:
    """A graph stores detached tensors, and its batches read those that need a gradient from here.

    They are kept in the cache, so that no copy of the graph has them. ``order`` leads from the
    slots to the rows of the edges' tensors, unless they are in that order.
    """
    names = [
        n for n in ("x", "edge_weight", "edge_attr") if getattr(given.get(n), "requires_grad", 0)
    ]
    if names:
        graph.remember(**{DIFFERENTIABLE: ({name: given[name] for name in names}, order)})


def differentiable_inputs(
    graph: "Graph", nodes: Tensor | None, slots: Tensor | None
) -> dict[str, Tensor]:
    """The rows of those tensors for some nodes and slots, where None stands for all."""
    tensors, order = graph.remembered(DIFFERENTIABLE).get(DIFFERENTIABLE, ({}, None))
    if slots is not None and tensors:
        order = slots if order is None else order[slots]
    rows = {}
    for name, values in tensors.items():
        index = nodes if name == "x" else order
        rows[name] = values.to_dense().cpu() if index is None else values.to_dense().cpu()[index]
    return rows
