"""A graph as the arrays and the metadata that a store holds."""

from dataclasses import asdict
from typing import Any

from torch import Tensor

from lightning_gnn.graph import CSR, Block, Graph
from lightning_gnn.graph.decisions import Decision
from lightning_gnn.graph.features import SparseRows
from lightning_gnn.graph.schema import Names, Schema, from_text_arrays, text_arrays

_ROLES = ("node", "edge", "graph")
# The arrays whose values kernels and Arrow use as positions, without a check.
INDEX_ARRAYS = {"rowptr", "col", "x.rowptr", "x.col", "graph_ptr", "ids.ends", "n_id"}
INDEX_ARRAYS |= {"node.node_type", "edge.edge_type", "most_read"}


def to_arrays(graph: Graph) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The graph's arrays, and the metadata that would take a pass over them to recompute."""
    arrays = {"rowptr": graph.csr.rowptr, "col": graph.csr.col, "totals": graph.block.totals}
    arrays |= {"n_id": graph.n_id, "e_id": graph.e_id}
    if isinstance(x := graph.features, SparseRows):
        arrays |= {"x": x.values, "x.rowptr": x.csr.rowptr, "x.col": x.csr.col}
    elif x is not None:
        arrays["x"] = x
    if graph.graph_ptr is not None:
        arrays["graph_ptr"] = graph.graph_ptr
    if graph.names.ids is not None:
        arrays["ids.ends"], arrays["ids"] = text_arrays(graph.names.ids)
    for role in _ROLES:
        attributes = getattr(graph, f"{role}_attrs")
        arrays |= {f"{role}.{name}": values.to_dense() for name, values in attributes.items()}
    arrays |= {f"label.{name}": values for name, values in graph.label_rows.items()}
    spec = graph.spec
    return arrays, {
        "nodes": graph.num_nodes,
        "edges": graph.num_edges,
        "features": spec.num_features,
        "weighted": spec.weighted,
        "negative_weights": spec.negative_weights,
        "relations": spec.num_relations,
        "featureless_nodes": spec.featureless_nodes,
        "schema": graph.schema.text,
        "names": {
            name: getattr(graph.names, name)
            for name in ("classes", "graphs", "undirected", "digits_are_text")
        },
        "decisions": [asdict(decision) for decision in graph.decisions],
    }


def from_arrays(arrays: dict[str, Tensor], metadata: dict[str, Any]) -> Graph:
    """The graph, in constant time: it was validated and sorted before it was stored."""
    graph = Graph.__new__(Graph)
    graph.num_nodes = len(arrays["n_id"])
    graph._is_stored, graph._parts = True, None
    graph.csr = CSR._trusted(arrays["rowptr"], arrays["col"], graph.num_nodes)
    graph.n_id, graph.e_id = arrays["n_id"], arrays["e_id"]
    graph.graph_ptr = arrays.get("graph_ptr")
    graph.features = arrays.get("x")
    if "x.col" in arrays:
        rows = CSR._trusted(arrays["x.rowptr"], arrays["x.col"], metadata["features"])
        graph.features = SparseRows(rows, arrays["x"])
    for role in _ROLES:
        names = [name for name in arrays if name.startswith(f"{role}.")]
        setattr(graph, f"{role}_attrs", {name.partition(".")[2]: arrays[name] for name in names})
    if rows_of_labels := {k[6:]: values for k, values in arrays.items() if k.startswith("label.")}:
        graph.label_rows = rows_of_labels
    weight = graph.edge_attrs["edge_weight"] if metadata["weighted"] else None
    block = Block(graph.csr, arrays["totals"], weight)
    precomputed = ("negative_weights", "relations", "featureless_nodes")
    graph.remember(block=block, **{name: metadata[name] for name in precomputed})
    ids = from_text_arrays(arrays["ids.ends"], arrays["ids"]) if "ids" in arrays else None
    stored = metadata["names"]
    graph.names = Names(
        ids,
        tuple(stored["classes"]),
        tuple(stored["graphs"]),
        stored["undirected"],
        stored.get("digits_are_text", False),
    )
    graph.schema = Schema.parse(metadata["schema"])
    if decisions := metadata.get("decisions"):
        graph.decisions = tuple(Decision(**fields) for fields in decisions)
    if "fingerprints" in metadata:
        graph.remember(fingerprint=metadata["fingerprints"]["graph"])
        graph.csr.remember(fingerprint=metadata["fingerprints"]["edges"])
    return graph
