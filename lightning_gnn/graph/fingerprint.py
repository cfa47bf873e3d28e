"""The hash by which checkpoints and stores recognise a graph."""

from dataclasses import replace
from typing import TYPE_CHECKING

import torch

from lightning_gnn.graph.cache import digest
from lightning_gnn.graph.features import SparseRows
from lightning_gnn.graph.schema import text_arrays
from lightning_gnn.graph.validate import MASKS

if TYPE_CHECKING:
    from lightning_gnn.graph.graph import Graph


def fingerprint_of(graph: "Graph") -> str:
    """A hash of the content without the masks. Its parts and their names are a stored format."""
    parts = {"rowptr": graph.csr.rowptr, "col": graph.csr.col, "graph_ptr": graph.graph_ptr}
    if isinstance(x := graph.features, SparseRows):
        parts |= {"x": x.values, "x.rowptr": x.csr.rowptr, "x.col": x.csr.col}
    else:
        parts["x"] = x
    if graph.names.ids is not None:
        words = replace(graph.schema, reading=()).text
        words += repr((graph.names.classes, graph.names.graphs))
        parts["words"] = torch.frombuffer(bytearray(words.encode()), dtype=torch.uint8)
        parts["ids.ends"], parts["ids"] = text_arrays(graph.names.ids)
    parts |= {name: values for name, values in graph.node_attrs.items() if name not in MASKS}
    parts |= graph.edge_attrs | {"edge_reversed": None}
    for name, values in graph.graph_attrs.items():
        if name not in MASKS:
            parts[f"graph.{name}"] = values
    parts |= {f"label.{k}": values for k, values in graph.label_rows.items() if k not in MASKS}
    return digest(parts)
