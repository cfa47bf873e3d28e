"""Any transform of PyTorch Geometric."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
import torch_geometric.transforms
from torch import Tensor
from torch_geometric.data import Data

from lightning_gnn.errors import InputError, suggest
from lightning_gnn.graph import Graph
from lightning_gnn.graph.features import take as rows_of
from lightning_gnn.graph.features import widened
from lightning_gnn.transforms.base import Transform, with_edges, with_features

_OF_EDGES = ("edge_weight", "edge_attr", "edge_type", "edge_time")


class PyGTransform(Transform):
    """A class of ``torch_geometric.transforms``, applied to each graph apart.

    It sees ``x``, ``pos`` and the edges with their attributes, and no labels or masks.

    Args:
        name: Such as ``NormalizeFeatures`` or ``GDC``. In Python also an instance or a function.
        options: The arguments of the class. An encoding needs ``{"attr_name": null}``, which
            appends it to the features.
        drops_nodes: Set this for a transform that removes nodes. It then runs before the split.
    """

    def __init__(
        self,
        name: str = "NormalizeFeatures",
        options: dict[str, Any] | None = None,
        drops_nodes: bool = False,
    ) -> None:
        self.name, self.options, self.drops_nodes = name, options, drops_nodes
        self._function: Callable[[Data], Data] = (
            name if callable(name) else _made(name, options or {})
        )
        self._label = (
            name if isinstance(name, str) else getattr(name, "__name__", type(name).__name__)
        )
        self.reads_edges = self._label != "NormalizeFeatures"
        if self._label.endswith("Split"):
            raise InputError(f"{self._label} would have no effect. Use the options of the task.")
        if callable(name) and options:
            raise InputError(
                "options has no effect on a transform that is made already. Leave it out."
            )

    def apply(self, graph: Graph) -> Graph:
        ptr = [0, graph.num_nodes] if graph.graph_ptr is None else graph.graph_ptr.unique().tolist()
        with torch.random.fork_rng(devices=[]):  # every rank, and every run, gets the same
            torch.default_generator.manual_seed(0)
            parts = [self._one(graph, first, end) for first, end in pairwise(ptr)]
        nodes = torch.cat([part.n_id for part in parts])
        if len(nodes) < graph.num_nodes and not self.drops_nodes:
            raise InputError(f"The transform {self._label} removes nodes. Set drops_nodes=True.")
        other, size = graph if len(nodes) == graph.num_nodes else graph.subgraph(nodes), 0
        for part in parts:
            part.edge_index, size = part.edge_index + size, size + len(part.n_id)

        def joined(name: str) -> Tensor:
            return torch.cat([part[name] for part in parts], int(name == "edge_index"))

        if "pos" in parts[0]:
            other = other.keep_edges(torch.ones(other.num_edges, dtype=torch.bool))
            other.node_attrs = other.node_attrs | {"pos": joined("pos")}
        edges = {name: joined(name) for name in _OF_EDGES if name in parts[0]}
        if (
            "edge_attr" in edges
            and edges["edge_attr"].dim() == 1
            and "edge_attr" not in graph.edge_attrs
        ):
            edges["edge_weight"] = edges.pop("edge_attr")  # as GDC calls its weights
        other = with_edges(other, joined("edge_index"), edges)
        return with_features(other, joined("x")) if "x" in parts[0] else other

    def _one(self, graph: Graph, first: int, end: int) -> Data:
        nodes, slots = torch.arange(first, end), slice(*graph.csr.rowptr[[first, end]].tolist())
        edge_index = torch.stack([graph.csr.col[slots], graph.csr.row[slots]]).long() - first
        given = {
            name: graph.edge_attrs[name][slots].clone()
            for name in _OF_EDGES
            if name in graph.edge_attrs
        }
        if graph.features is not None:
            given["x"] = widened(rows_of(graph.features, nodes))
        if "pos" in graph.node_attrs:
            given["pos"] = graph.node_attrs["pos"][nodes]
        try:
            data = self._function(
                Data(edge_index=edge_index, n_id=nodes, num_nodes=end - first, **given)
            )
        except Exception as error:
            raise InputError(
                f"The transform {self._label} fails on this graph ({type(error).__name__}: "
                f"{error}). Check its options, and what it needs of the data."
            ) from error
        if not isinstance(data, Data) or data.edge_index is None or "n_id" not in data:
            raise InputError(
                f"The transform {self._label} does not return one Data with an edge_index. "
                "Choose one that does."
            )
        known = {"x", "pos", "edge_index", "n_id", *_OF_EDGES}
        if new := [
            name for name, value in data.items() if isinstance(value, Tensor) and name not in known
        ]:
            raise InputError(
                f"The transform {self._label} adds {new[0]}, which no encoder reads. If it is an "
                "encoding, set its option attr_name to None, which appends it to the features."
            )
        if (
            len(data.n_id) > end - first
            or data.num_nodes > end - first
            or (data.n_id.diff() <= 0).any()
        ):
            raise InputError(
                f"The transform {self._label} adds or reorders nodes, which then have no id. For a "
                "virtual node, set the encoder's virtual_node."
            )
        for name in given.keys() & set(_OF_EDGES):
            if name in data and len(data[name]) != data.edge_index.shape[1]:
                raise InputError(
                    f"The transform {self._label} changes the edges, but not their {name}. "
                    "Leave that out, or tell it of them, as AddSelfLoops' option attr does."
                )
        return data


def _made(name: str, options: dict[str, Any]) -> Any:
    known = torch_geometric.transforms.__all__
    if name not in known:
        raise InputError(f"{name!r} is no transform of PyG.{suggest(str(name), known)}")
    try:
        return getattr(torch_geometric.transforms, name)(**options)
    except (TypeError, ValueError, AssertionError) as error:
        raise InputError(
            f"{name} cannot be made from options={options} ({error}). Correct them."
        ) from error
