"""Labels in time: rows of a node, a cut-off and a label."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lightning_gnn.errors import InputError, check_choice
from lightning_gnn.graph import timeline, validate

if TYPE_CHECKING:
    from lightning_gnn.graph.graph import Graph

# The node attribute that marks the nodes of which predictions are wanted.
IS_ENTITY = "is_entity"


def checked(
    graph: "Graph", nodes: Any, times: Any, attributes: Mapping[str, Any]
) -> dict[str, Tensor]:
    """``Graph.label_rows``. Its ``node`` is an ``n_id``, and so survives in a subgraph."""
    if not timeline.has_times(graph):
        raise InputError(
            "The labels have times, and the graph has none, so each would see its future. Give "
            "it edge_time or node_time; for tables, set --data.dataset.time."
        )
    nodes = validate.as_indices("nodes", nodes)
    validate.check_nodes("nodes", nodes, graph.num_nodes)
    for name in attributes:
        check_choice("A mask", name, ("y", *validate.MASKS))
    rows = validate.checked_attributes("label row", {"time": times, **attributes}, len(nodes))
    rows["time"] = torch.from_numpy(timeline.cutoffs(graph, rows["time"]))
    return {"node": graph.n_id[nodes], **rows}


def entities(graph: "Graph") -> Tensor | None:
    """The nodes of which predictions are wanted, if the data says so."""
    if IS_ENTITY in graph.node_attrs:
        return graph.node_attrs[IS_ENTITY].nonzero()[:, 0]
    if not graph.label_rows:
        return None
    types = graph.node_attrs.get("node_type", torch.zeros_like(graph.n_id))
    labelled_types = types[torch.isin(graph.n_id, graph.label_rows["node"])]
    return torch.isin(types, labelled_types).nonzero()[:, 0]


def has_entities(graph: "Graph") -> bool:
    """Whether the graph is a database with an entity to predict, or has label rows."""
    return bool(graph.label_rows) or IS_ENTITY in graph.node_attrs
