"""Graphs as the items of a stage."""

from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from lightning_gnn.errors import InputError
from lightning_gnn.graph import CSR, Batch, Graph, Seeds, Stage
from lightning_gnn.graph.rows import gathered
from lightning_gnn.tasks.base import Rows


def check_collection(graph: Graph, what: str) -> None:
    if graph.graph_ptr is None:
        raise InputError(
            f"{what} needs a collection of graphs, and the data is one graph. Give a PyG data set "
            "or list of graphs; for tables, set --data.dataset.graph_id."
        )


def stage_of(name: str, graph: Graph, graphs: Tensor, targets: Rows) -> Stage:
    """A stage whose message graph has the nodes of its own graphs only."""
    nodes = graph.nodes_of(graphs)[0]
    if not len(nodes):
        raise InputError(f"No graph of the {name} split has a node. Check the data.")
    seen = graph if len(nodes) == graph.num_nodes else graph.subgraph(nodes)
    return Stage(name, seen, graphs, targets, of_graphs=True)


def every_graph(graph: Graph) -> Stage:
    """The stage of predictions."""
    graphs = torch.arange(graph.num_graphs)
    targets = {"graph": graphs, "missing": missing(graph)}
    return Stage("predict", graph, graphs, targets, of_graphs=True)


def missing(graph: Graph) -> Tensor:
    """``[graphs]`` those that only keep the place of one that could not be read."""
    return graph.graph_attrs.get("missing", torch.zeros(graph.num_graphs)).bool().flatten()


def seeds_of(stage: Stage, items: Tensor) -> Seeds:
    """The nodes of some items, with the items' targets and ``ptr``: where each one's begin."""
    nodes, ptr = stage.graph.nodes_of(gathered(stage.items, items))
    targets = {name: gathered(values, items) for name, values in stage.targets.items()}
    return Seeds(nodes, targets=targets | {"ptr": ptr})


def seeds_by_graph(batch: Batch) -> CSR:
    """A row for each item, with its seeds as columns."""
    ptr, count = batch.targets["ptr"], len(batch.seed_index)
    return CSR(ptr, torch.arange(count, dtype=torch.int32, device=ptr.device), count)


def identify(graph: Graph, graphs: Tensor) -> dict[str, Any]:
    if not graph.names.graphs:
        return {"id": graphs}
    names = graph.cached("graph_names", lambda: pa.array(graph.names.graphs, pa.large_string()))
    return {"id": names.take(graphs.numpy())}
