"""Which arrays and facts make up a graph."""

from typing import Any

from torch import Tensor

from lightning_gnn.graph import CSR, Block, Graph
from lightning_gnn.graph.features import SparseRows
from lightning_gnn.graph.schema import Names, Schema, from_text_arrays, text_arrays

_ROLES = ("node", "edge", "graph")


def taken_apart(graph: Graph) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The arrays, and the facts that it would take a pass over them to find."""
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
    spec = graph.spec
    facts: dict[str, Any] = {
        "nodes": graph.num_nodes,
        "edges": graph.num_edges,
        "features": spec.num_features,
    }
    facts |= {"weighted": spec.weighted, "negative_weights": spec.negative_weights}
    facts |= {"relations": spec.num_relations, "featureless_nodes": spec.featureless_nodes}
    names = {name: getattr(graph.names, name) for name in ("classes", "graphs", "undirected")}
    return arrays, facts | {"schema": graph.schema.text, "names": names}


def put_together(arrays: dict[str, Tensor], facts: dict[str, Any]) -> Graph:
    """The graph, in constant time: it was checked and sorted before it was stored."""
    graph = Graph.__new__(Graph)
    graph.num_nodes = len(arrays["n_id"])
    graph.csr = CSR(arrays["rowptr"], arrays["col"], graph.num_nodes)
    graph.n_id, graph.e_id = arrays["n_id"], arrays["e_id"]
    graph.features, graph.graph_ptr = arrays.get("x"), arrays.get("graph_ptr")
    if "x.col" in arrays:
        rows = CSR(arrays["x.rowptr"], arrays["x.col"], facts["features"])
        graph.features = SparseRows(rows, arrays["x"])
    for role in _ROLES:
        own = {k.partition(".")[2]: v for k, v in arrays.items() if k.startswith(f"{role}.")}
        setattr(graph, f"{role}_attrs", own)
    weight = graph.edge_attrs["edge_weight"] if facts["weighted"] else None
    block = Block(graph.csr, arrays["totals"], weight)
    known = ("negative_weights", "relations", "featureless_nodes")
    graph.remember(block=block, **{name: facts[name] for name in known})
    ids = from_text_arrays(arrays["ids.ends"], arrays["ids"]) if "ids" in arrays else None
    names, graph.schema = facts["names"], Schema.parse(facts["schema"])
    graph.names = Names(ids, tuple(names["classes"]), tuple(names["graphs"]), names["undirected"])
    if "fingerprints" in facts:
        graph.remember(fingerprint=facts["fingerprints"]["graph"])
        graph.csr.remember(fingerprint=facts["fingerprints"]["edges"])
    return graph
