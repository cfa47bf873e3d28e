"""Stages and seeds whose items are whole graphs, for supervised and self-supervised tasks."""

from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from lightning_gnn.errors import InputError
from lightning_gnn.graph import CSR, Batch, Graph, Seeds, Stage
from lightning_gnn.graph.rows import gathered
from lightning_gnn.tasks.base import Rows, targets_at


def check_collection(graph: Graph, needed_by: str) -> None:
    """Refuse data that is a single graph."""
    if graph.graph_ptr is None:
        raise InputError(
            f"{needed_by} needs a collection of graphs, and the data is one graph. Give a PyG data "
            "set or list of graphs; for tables, set --data.dataset.graph_id."
        )


def graph_stage(name: str, collection: Graph, graphs: Tensor, targets: Rows) -> Stage:
    """A stage that scores some graphs, and whose message graph has only their nodes."""
    nodes, _ = collection.nodes_of(graphs)
    if not len(nodes):
        raise InputError(f"No graph of the {name} split has a node. Check the data.")
    if len(nodes) != collection.num_nodes:
        collection = collection.subgraph(nodes)
    return Stage(name, collection, graphs, targets, kind="graph")


def graph_predict_stage(collection: Graph) -> Stage:
    """The stage of all graphs, for inference."""
    graphs = torch.arange(collection.num_graphs)
    targets = {"graph": graphs, "missing": missing_graphs(collection)}
    return Stage("predict", collection, graphs, targets, kind="graph")


def missing_graphs(collection: Graph) -> Tensor:
    """``[graphs]`` true for a placeholder: a graph that the dataset could not read."""
    missing = collection.graph_attrs.get("missing", torch.zeros(collection.num_graphs))
    return missing.bool().flatten()


def graph_seeds(stage: Stage, positions: Tensor) -> Seeds:
    """All nodes of some of a stage's graphs. The target ``ptr`` groups them by graph, as in PyG."""
    nodes, ptr = stage.graph.nodes_of(gathered(stage.items, positions))
    return Seeds(nodes, targets=targets_at(stage, positions) | {"ptr": ptr})


def seeds_by_graph(batch: Batch) -> CSR:
    """What a readout pools over: a row for each graph, with its seeds as columns."""
    ptr = batch.targets["ptr"]
    num_seeds = len(batch.seed_index)
    return CSR(ptr, torch.arange(num_seeds, dtype=torch.int32, device=ptr.device), num_seeds)


def identify_graphs(collection: Graph, graphs: Tensor) -> dict[str, Any]:
    """The column ``id``: the user's names for these graphs, or else their indices."""
    names = collection.names.graphs
    if not names:
        return {"id": graphs}
    ids = collection.cached("graph_names", lambda: pa.array(names, pa.large_string()))
    return {"id": ids.take(graphs.numpy())}
