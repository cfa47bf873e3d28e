"""Use any transform of PyTorch Geometric."""

from itertools import pairwise
from typing import Any

import torch
import torch_geometric.transforms
from torch import Tensor
from torch_geometric.data import Data

from lightning_gnn.errors import InputError, suggest
from lightning_gnn.graph import Graph, features
from lightning_gnn.transforms.base import Transform, with_edges, with_features

_EDGE_ATTRS = ("edge_weight", "edge_attr", "edge_type", "edge_time")
_KNOWN_ATTRS = ("x", "pos", "edge_index", "n_id", *_EDGE_ATTRS)


class PyGTransform(Transform):
    """A transform of ``torch_geometric.transforms``, applied to each graph of the data separately.

    Its ``Data`` holds ``x``, ``pos`` and the edges with their attributes, but no labels or masks.
    It runs under a fixed seed. It may not add or reorder nodes, nor add attributes.

    Args:
        name: The name of the class, such as ``NormalizeFeatures`` or ``GDC``. In Python it may also
            be an instance or a function.
        options: The arguments of the class. An encoding needs ``{"attr_name": null}``, which
            appends it to the features.
        drops_nodes: Set this for a transform that removes nodes. It then runs before the split.

    Example:
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.transforms import PyGTransform
        >>> PyGTransform("ToUndirected")(Graph([[0, 1], [1, 2]])).num_edges
        4
    """

    def __init__(
        self,
        name: str = "NormalizeFeatures",
        options: dict[str, Any] | None = None,
        drops_nodes: bool = False,
    ) -> None:
        self.name = name
        self.options = options
        self.drops_nodes = drops_nodes
        if callable(name):
            self._transform = name
            self._label = getattr(name, "__name__", type(name).__name__)
        else:
            self._transform = _instantiate(name, options or {})
            self._label = name
        self.reads_edges = self._label != "NormalizeFeatures"
        if self._label.endswith("Split"):
            raise InputError(f"{self._label} would have no effect. Use the options of the task.")
        if callable(name) and options:
            raise InputError(
                "options has no effect on a transform that is made already. Leave it out."
            )

    def apply(self, graph: Graph) -> Graph:
        """Transform each graph as a ``Data``, and join the results."""
        ptr = [0, graph.num_nodes] if graph.graph_ptr is None else graph.graph_ptr.unique().tolist()
        with torch.random.fork_rng(devices=[]):  # so that every rank and every run gets the same
            torch.default_generator.manual_seed(0)
            parts = [self._run(_as_data(graph, start, end)) for start, end in pairwise(ptr)]

        def joined(name: str) -> Tensor:
            return torch.cat([part[name] for part in parts])

        nodes = joined("n_id")
        if len(nodes) < graph.num_nodes:
            if not self.drops_nodes:
                raise self._error("removes nodes. Set drops_nodes=True.")
            graph = graph.subgraph(nodes)
        if "pos" in parts[0]:
            graph = graph.replace(node_attrs={"pos": joined("pos")})
        attributes = {name: joined(name) for name in _EDGE_ATTRS if name in parts[0]}
        adds_edge_attr = "edge_attr" in attributes and "edge_attr" not in graph.edge_attrs
        if adds_edge_attr and attributes["edge_attr"].dim() == 1:
            attributes["edge_weight"] = attributes.pop("edge_attr")  # as GDC calls its weights
        edges, offset = [], 0
        for part in parts:
            edges.append(part.edge_index + offset)
            offset += len(part.n_id)
        graph = with_edges(graph, torch.cat(edges, 1), attributes)
        return with_features(graph, joined("x")) if "x" in parts[0] else graph

    def _run(self, data: Data) -> Data:
        """Transform one graph, and refuse a result that a ``Graph`` cannot hold."""
        size = data.num_nodes
        edge_attrs = [name for name in _EDGE_ATTRS if name in data]
        try:
            data = self._transform(data)
        except Exception as error:
            raise self._error(
                f"fails on this graph ({type(error).__name__}: {error}). Check its options, and "
                "what it needs of the data."
            ) from error
        if not isinstance(data, Data) or data.edge_index is None or "n_id" not in data:
            raise self._error("does not return one Data with an edge_index. Choose one that does.")
        for name, value in data.items():
            if isinstance(value, Tensor) and name not in _KNOWN_ATTRS:
                raise self._error(
                    f"adds {name}, which no encoder reads. If it is an encoding, set its option "
                    "attr_name to None, which appends it to the features."
                )
        if max(len(data.n_id), data.num_nodes) > size or (data.n_id.diff() <= 0).any():
            raise self._error(
                "adds or reorders nodes, which then have no id. For a virtual node, set the "
                "encoder's virtual_node."
            )
        for name in edge_attrs:
            if name in data and len(data[name]) != data.edge_index.shape[1]:
                raise self._error(
                    f"changes the edges, but not their {name}. Leave that out, or tell it of them, "
                    "as AddSelfLoops' option attr does."
                )
        return data

    def _error(self, problem: str) -> InputError:
        return InputError(f"The transform {self._label} {problem}")


def _as_data(graph: Graph, start: int, end: int) -> Data:
    """A copy of the graph that has the nodes from ``start`` to ``end``."""
    nodes = torch.arange(start, end)
    slots = slice(*graph.csr.rowptr[[start, end]].tolist())
    edge_index = torch.stack([graph.csr.col[slots], graph.csr.row[slots]]).long() - start
    data = Data(edge_index=edge_index, n_id=nodes, num_nodes=end - start)
    for name in _EDGE_ATTRS:
        if name in graph.edge_attrs:
            data[name] = graph.edge_attrs[name][slots].clone()
    if graph.features is not None:
        data.x = features.widened(features.take(graph.features, nodes))
    if "pos" in graph.node_attrs:
        data.pos = graph.node_attrs["pos"][nodes]
    return data


def _instantiate(name: str, options: dict[str, Any]) -> Any:
    known = torch_geometric.transforms.__all__
    if name not in known:
        raise InputError(f"{name!r} is no transform of PyG.{suggest(str(name), known)}")
    try:
        return getattr(torch_geometric.transforms, name)(**options)
    except (TypeError, ValueError, AssertionError) as error:
        raise InputError(
            f"{name} cannot be made from options={options} ({error}). Correct them."
        ) from error
