"""Put a graph's types, features, labels and nodes into the order and scale that a model knows."""

import copy
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from scipy import sparse
from torch import Tensor

from lightning_gnn.errors import InputError, suggest, warn
from lightning_gnn.graph import features, validate
from lightning_gnn.graph.features import SparseRows
from lightning_gnn.graph.schema import SCALED, Column, Schema, starts

if TYPE_CHECKING:
    from lightning_gnn.graph.graph import Graph


def standardised(training: "Graph", nodes: Tensor) -> Schema:
    """The schema in which numbers have mean 0 and deviation 1 over the training rows.

    These are ``nodes``, or for a type that has none of them all its nodes; and all the edges.
    """
    schema, chosen = training.schema, np.zeros(training.num_nodes, bool)
    chosen[nodes.numpy()] = True
    types = training.node_attrs.get("node_type")

    def fitted(columns: Sequence[Column], x: Any, preferred: Any) -> tuple[Column, ...]:
        found = []
        for column, start in starts(columns):
            if column.kind in SCALED:
                values = x[:, start : start + column.width]
                values = values.toarray() if sparse.issparse(values) else values
                known = values[:, -1] == 0 if column.flagged else np.ones(len(values), bool)
                if column.owner and types is not None:
                    known &= types.numpy() == schema.node_types.index(column.owner)
                own = values[known & preferred if (known & preferred).any() else known, 0]
                own = own.astype(np.float64) if len(own) else np.zeros(1)
                spread = float(own.std()) if np.ptp(own) else 1.0
                mean = column.mean + column.scale * float(own.mean())
                column = replace(column, mean=mean, scale=column.scale * spread)
            found.append(column)
        return tuple(found)

    x, attr = _matrix(training.features), _matrix(training.edge_attrs.get("edge_attr"))
    columns = fitted(schema.columns, x.tocsc() if sparse.issparse(x) else x, chosen)
    return replace(schema, columns=columns, edge_columns=fitted(schema.edge_columns, attr, True))


def with_schema(graph: "Graph", target: Schema) -> "Graph":
    """The graph with the types and columns of ``target``. Without names on a side, as it is."""
    own = graph.schema
    if own == target or not (own.text and target.text):
        return graph
    other = _copy(graph)
    other.schema = target
    for attrs, name, what, have, want in (
        (other.node_attrs, "node_type", "node type", own.node_types, target.node_types),
        (other.edge_attrs, "edge_type", "relation", own.relations, target.relations),
    ):
        if want and not have:
            raise InputError(f"The model knows {what}s ({_some(want)}), but the data names none.")
        if have != want:
            attrs[name] = _positions(what, have, want, attrs[name])
    if own.columns != target.columns:
        x = _mapped(_matrix(graph.features), graph.num_nodes, own.columns, target.columns, own)
        other.features = None if x is None else features.stored(validate.as_tensor("x", x))
    if own.edge_columns != target.edge_columns:
        attr = _matrix(other.edge_attrs.pop("edge_attr", None))
        attr = _mapped(attr, graph.num_edges, own.edge_columns, target.edge_columns, own)
        other.edge_attrs |= {} if attr is None else {"edge_attr": torch.from_numpy(attr)}
    return other


def with_classes(graph: "Graph", classes: Sequence[str], several: bool) -> "Graph":
    """The graph with its labels numbered as in ``classes``, as columns if ``several``."""
    role = "graph_attrs" if "y" in graph.graph_attrs else "node_attrs"
    own, y = graph.names.classes, getattr(graph, role).get("y")
    if y is None or not (own and classes) or (own == tuple(classes) and several == (y.dim() > 1)):
        return graph
    other = _copy(graph)
    other.names, known = replace(graph.names, classes=tuple(classes)), y.view(len(y), -1)[:, 0] >= 0
    if y.dim() == 1:
        labels = torch.full_like(y, -1)
        labels[known] = _positions("class", own, classes, y[known])
        if several:
            labels = torch.eye(len(classes), dtype=y.dtype)[labels].where(known[:, None], -1)
    else:
        labels = y.new_zeros(len(y), len(classes)).where(known[:, None], -1)
        labels[:, _positions("label", own, classes, torch.arange(len(own)))] = y
    setattr(other, role, getattr(graph, role) | {"y": labels})
    return other


def with_targets(graph: "Graph", names: Sequence[str]) -> "Graph":
    """The graph with its columns of ``y`` in the order of ``names``, if it has just those."""
    role, own = "graph_attrs" if "y" in graph.graph_attrs else "node_attrs", graph.names.classes
    y = getattr(graph, role).get("y")
    if y is None or y.dim() < 2 or sorted(own) != sorted(names):
        return graph
    other = _copy(graph)
    other.names = replace(graph.names, classes=tuple(names))
    setattr(other, role, getattr(graph, role) | {"y": y[:, [*map(own.index, names)]]})
    return other


def embedded_ids(graph: "Graph") -> str:
    """JSON: the ids of the nodes without features, in the order of their rows; or ""."""
    if graph.names.ids is None or (rows := graph.embedding_rows) is None:
        return ""
    keys = _keys(graph, (rows >= 0).nonzero()[:, 0])
    return json.dumps(keys.take(rows[rows >= 0].argsort().numpy()).to_pylist())


def with_embedding_rows(graph: "Graph", ids: str, count: int) -> "Graph":
    """The graph in which each node without features points to the row that a model learned."""
    if (rows := graph.embedding_rows) is None:
        return graph
    nodes = (rows >= 0).nonzero()[:, 0]
    if ids and graph.names.ids is not None:
        keys = _keys(graph, nodes)
        found = pc.index_in(keys, pa.array(json.loads(ids), keys.type)).fill_null(-1)
        own = torch.from_numpy(found.to_numpy().astype(np.int64))
    else:
        keys, own = pa.array(graph.n_id[nodes].numpy()), rows[nodes].where(rows[nodes] < count, -1)
    if len(new := (own < 0).nonzero()[:, 0]):
        name = str(keys[int(new[0])].as_py()).replace("\t", " ")
        raise InputError(
            f"The node {name!r} is new (new nodes: {len(new):,}), but the model learned a vector "
            "for each node without features, and knows only those of its training. Train on the "
            "new graph, or give nodes features, or train with featureless='degree'."
        )
    if torch.equal(own, rows[nodes]):
        return graph
    other = _copy(graph)
    other.node_attrs["embedding_row"] = rows.index_put((nodes,), own)
    return other


def _keys(graph: "Graph", nodes: Tensor) -> pa.Array:
    columns = [*graph.identify(nodes).values()][::-1]
    return pc.binary_join_element_wise(*columns, pa.scalar("\t", pa.large_string()))


def _copy(graph: "Graph") -> "Graph":
    other = copy.copy(graph)
    other.node_attrs, other.edge_attrs = dict(graph.node_attrs), dict(graph.edge_attrs)
    return other


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:6])) + ", ..." * (len(names) > 6)


def _positions(what: str, have: Sequence[str], want: Sequence[str], codes: Tensor) -> Tensor:
    """``codes`` into ``have`` as codes into ``want``."""
    place = {name: index for index, name in enumerate(want)}
    found = torch.tensor([place.get(name, -1) for name in have], dtype=torch.long)[codes]
    if len(unknown := codes[found < 0]):
        name = have[int(unknown[0])]
        raise InputError(
            f"The {what} {name!r} is not known to the model, which has {_some(want) or 'none'}."
            f"{suggest(name, want)} Rename or remove it, or train a new model."
        )
    return found


def _matrix(x: Tensor | SparseRows | None) -> Any:
    if isinstance(x, SparseRows):
        arrays = x.values.float().numpy(), x.csr.col.numpy(), x.csr.rowptr.numpy()
        return sparse.csr_array(arrays, x.shape)
    return None if x is None else x.float().numpy()


def _mapped(x: Any, count: int, have: Sequence[Column], want: Sequence[Column], own: Schema) -> Any:
    """``x`` in the columns ``want``: a sparse linear map of its columns and a constant one."""
    known = {column.key: (column, start) for column, start in starts(have)}
    constant, entries = sum(column.width for column in have), list[tuple[int, int, float]]()
    x = np.zeros((count, 0), np.float32) if x is None else x
    filled = np.asarray((x != 0).sum(0)).ravel()
    marks = {column.owner: start for column, start in known.values() if column.kind == "type"}
    for column, to in starts(want):
        if column.owner and column.owner not in own.node_types:
            continue
        source, start = known.pop(column.key, (None, 0))
        if source is None or (source.kind, source.size) != (column.kind, column.size):
            found = f"a {source.kind} of {source.size}" if source else "no such column"
            raise InputError(
                f"The model reads the feature {column}, a {column.kind} of {column.size}, but the "
                f"data has {found}. Give it the columns of the training data."
            )
        if column.kind in ("category", "list"):
            place = {value: to + i for i, value in enumerate(column.values)}
            pairs = list(enumerate(source.values, start))
            entries += [(i, place[value], 1) for i, value in pairs if value in place]
            if new := [(i, value) for i, value in pairs if value not in place]:
                warn(
                    f"The feature {column} has {len(new):,} value(s) that the model does not know, "
                    f"such as {new[0][1]!r}, in {sum(filled[i] for i, _ in new):,} place(s). They "
                    "count as missing."
                )
            continue
        shift = (source.mean - column.mean) / column.scale
        entries += [(start + i, to + i, source.scale / column.scale) for i in range(column.size)]
        entries.append((marks.get(column.owner, constant), to, shift))
        if source.flagged:
            entries.append((start + 1, to, -shift))
            if column.flagged:
                entries.append((start + 1, to + 1, 1))
            else:
                warn(
                    f"The feature {column} is missing in {filled[start + 1]:,} row(s), and never "
                    "was in training. They get the training mean, or false."
                )
    if known:
        unread = ", ".join(str(column) for column, _ in known.values())
        warn(f"The model does not read the feature(s) {unread}.")
    if not (width := sum(column.width for column in want)):
        return None
    rows, cols, values = np.array(entries).reshape(-1, 3).T
    matrix = sparse.csr_array((values, (rows.astype(int), cols.astype(int))), (constant + 1, width))
    matrix.eliminate_zeros()
    ones = np.ones((count, 1), np.float32)
    if sparse.issparse(x):
        return (sparse.hstack([x, sparse.csr_array(ones)], "csr") @ matrix).astype(np.float32)
    out = np.empty((count, width), np.float32)
    for part in range(0, count, 1 << 14):
        chunk = slice(part, part + (1 << 14))
        out[chunk] = np.hstack([x[chunk], ones[chunk]]) @ matrix
    return out
