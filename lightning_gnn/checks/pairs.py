"""Find pairs of nodes among edges by hashing, independently of the link task's own index."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from lightning_gnn.checks.trial import Trial, spread
from lightning_gnn.graph import Graph, Stage
from lightning_gnn.tasks.link.index import equal_keys


def hashed(*columns: Array) -> Array:
    """One number for each row. Among a million rows, two collide once in 10^7 times."""
    state = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        bits = column.astype(np.float64 if column.dtype.kind == "f" else np.int64).view(np.uint64)
        state = (state + bits + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
        state ^= state >> np.uint64(29)
    return state


@dataclass(frozen=True)
class Pairs:
    """Links or edges under the node indices of the user's graph."""

    source: Array
    target: Array
    relation: Array

    def __len__(self) -> int:
        return len(self.source)

    @staticmethod
    def of_items(stage: Stage, items: Tensor) -> "Pairs":
        """Some links of a stage."""
        source, target = stage.graph.n_id[stage.items[items]].t().numpy()
        relation = stage.targets.get("relation")
        return Pairs(source, target, 0 * source if relation is None else relation[items].numpy())

    @staticmethod
    def of_edges(graph: Graph, slots: Tensor) -> "Pairs":
        """Some edges of a graph. An added reverse counts as the edge that it was made from."""
        ends = graph.n_id[torch.stack([graph.csr.col[slots], graph.csr.rows_of(slots)])]
        types = graph.edge_attrs.get("edge_type")
        added = graph.edge_attrs.get("edge_reversed")
        relation = torch.zeros_like(slots) if types is None else types[slots]
        if added is not None:
            ends = torch.where(added[slots], ends.flip(0), ends)
            if not graph.names.undirected:
                relation = relation - added[slots] * (graph.spec.num_relations // 2)
        return Pairs(ends[0].numpy(), ends[1].numpy(), relation.numpy())

    def slots_near(self, graph: Graph) -> Tensor:
        """The slots of all edges that could join one of these pairs."""
        ends = torch.isin(graph.n_id, torch.from_numpy(np.append(self.source, self.target)))
        rows, slots = graph.csr.take(ends.nonzero()[:, 0])
        return slots[ends[rows.col]]

    def among(self, edges: "Pairs") -> tuple[Array, Array, Array]:
        """For each match of a pair and an edge: their positions, and whether it is in reverse."""
        both_ways = np.append(hashed(self.source, self.target), hashed(self.target, self.source))
        pair, edge = equal_keys(both_ways, hashed(edges.source, edges.target))
        return pair % len(self), edge, pair >= len(self)


def is_link_stage(stage: Stage) -> bool:
    """Whether the items are pairs whose existence, and not a label, is predicted."""
    return stage.items.shape[1:] == (2,) and "y" not in stage.targets


def goes_both_ways(graph: Graph) -> bool:
    """Whether each of a sample of the edges has its reverse."""
    slots = spread(graph.num_edges, 1000)
    source, target = graph.csr.col[slots].long(), graph.csr.rows_of(slots)
    rows = graph.csr.take(source)[0]
    return len(rows.row[rows.col == target[rows.row]].unique()) == len(slots)


def is_directed(trial: Trial) -> bool:
    """Whether ``u -> v`` says nothing of ``v -> u``."""
    stated = (trial.split.targets | trial.split.protocol).get("directed")
    graph = trial.data.graph
    if stated is None and not graph.names.undirected:  # so find out whether edges go both ways
        return "edge_reversed" in graph.edge_attrs or not goes_both_ways(graph)
    return bool(stated) and not graph.names.undirected


def named(graph: Graph, *ids: int) -> str:
    """Nodes, given by the user's indices, under the user's ids."""
    nodes = torch.cat([(graph.n_id == int(index)).nonzero()[:1, 0] for index in ids])
    return " - ".join(map(repr, graph.identify(nodes)["id"].tolist()))
