"""Pairs under the user's ids: read from a table, and written back as columns."""

import os
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy import ndarray as Array
from torch import Tensor

from lightning_gnn import registry
from lightning_gnn._cpu.jit import array
from lightning_gnn.errors import InputError, suggest, warn
from lightning_gnn.graph import timeline, timescale
from lightning_gnn.graph.id_index import node_index
from lightning_gnn.tasks.link import relations
from lightning_gnn.tasks.link.index import unique_rows
from lightning_gnn.tasks.link.links import Edges, Links

_ENDS = ("source", "target")


def link_types(links: Links) -> Array:
    """``[types, 3]`` the distinct source kinds, relations and target kinds, by target kind."""

    def make() -> Array:
        edges = links.listed
        columns = links.kinds[edges.source], edges.relation, links.kinds[edges.target]
        return np.stack(columns, 1)[unique_rows(*columns[::-1])[1]]

    return links.graph.cached(("link_types", id(links)), make)


def source_types(links: Links) -> Array:
    """The node types of the links' sources."""
    types = array(links.graph.node_attrs["node_type"])
    key = "source_types", id(links)
    return links.graph.cached(key, lambda: np.unique(types[links.listed.source]))


def read_pairs(links: Links, pairs: Any, what: str) -> Edges:
    """The rows of a file, a data frame or a list of pairs of ids, in their order."""
    label = f"{what} {pairs}" if isinstance(pairs, str | os.PathLike) else what
    if isinstance(pairs, list | tuple | np.ndarray | Tensor):
        pairs = _as_table(pairs, what)
    table = registry.load("datasets", "tables").read_pairs(pairs, links.graph.schema)  # type: ignore[attr-defined]
    ids = [table[end].cast(pa.large_string()) for end in _ENDS]

    if "relation" in table:
        coded = table["relation"].dictionary_encode()
        codes = [_relation_code(links, name, label) for name in coded.dictionary.to_pylist()]
        relation = np.array(codes)[coded.indices.to_numpy()]
    elif links.multi_relational:
        raise InputError(f"Several relations are predicted, so the {label} need a column relation.")
    else:
        relation = np.full(len(ids[0]), min(links.predicted))

    time = None
    if table["time"] is None:
        if links.timed and table["unused"]:
            warn(
                f"The {label} have no column time, and {table['unused']} is not read. "
                "If that is one, name it so."
            )
    elif links.timed:
        time = timeline.cutoffs(links.graph, torch.from_numpy(table["time"].copy()))
        compared = {f"the times of the {label}": time, "the times of the data": links.edges.time}
        timescale.report(timescale.unit_conflict(compared))
        timescale.report(timeline.rounding_conflict(links.graph, time))
        if not (time % 1).any() or links.edges.time.dtype.kind == "f":
            time = time.astype(links.edges.time.dtype)
        if time.dtype != links.edges.time.dtype:
            raise InputError(
                f"The times of the {label} have fractions, unlike the data's. Round them."
            )
    else:
        warn(f"The split is static, so the times of the {label} are not read: all edges count.")
    source, target = _find_nodes(links, ids, relation, label)
    return Edges(np.arange(len(source)), source, target, relation, time)


def _as_table(pairs: Any, what: str) -> pa.Table:
    rows = pairs.tolist() if hasattr(pairs, "tolist") else pairs
    if not rows or not all(isinstance(row, list | tuple) and len(row) == 2 for row in rows):
        raise InputError(
            f"The {what} must be rows of two ids, or a table with source and target, and relation "
            "or time where links have them."
        )
    return pa.table({end: [str(row[i]) for row in rows] for i, end in enumerate(_ENDS)})


def _relation_code(links: Links, name: str, label: str) -> int:
    predicted = links.predicted
    codes = relations.matching(name, predicted)
    if len(codes) != 1:
        raise InputError(
            f"The {label} name the relation {name!r}, which is not one of those that are "
            f"predicted.{suggest(name, predicted.values())}"
        )
    return codes[0]


def _find_nodes(links: Links, ids: list[pa.Array], relation: Array, label: str) -> Array:
    """``[2, rows]`` nodes. An id is looked for among the kinds that its relation has at its end."""
    index = node_index(links.graph)

    def look_up(wanted: pa.Array, kind: int) -> Array:
        rows, nodes = index.matches(wanted, lambda nodes: links.kinds[nodes] == kind)
        result = np.full(len(wanted), -1)
        result[rows] = nodes
        return np.where(np.bincount(rows, minlength=len(wanted)) == 1, result, -1)

    pairs = np.full((2, len(relation)), -1)
    matches = np.zeros(len(relation), int)
    source_exists = np.zeros(len(relation), bool)
    types = link_types(links)
    end_kinds = types[:, ::2]
    for kinds in np.unique(end_kinds, axis=0):
        ends = np.stack(list(map(look_up, ids, kinds)))
        relation_fits = np.isin(relation, types[(end_kinds == kinds).all(1), 1])
        source_exists |= relation_fits & (ends[0] >= 0)
        fits = relation_fits & (ends >= 0).all(0)
        pairs[:, fits] = ends[:, fits]
        matches += fits
    bad = matches != 1
    if bad.any():
        row = int(bad.argmax())
        end = int(source_exists[row])
        problem = (
            "these ids fit several types or graphs. Predict one relation between two types"
            if matches[row]
            else f"the {_ENDS[end]} {ids[end][row].as_py()!r} is no node that can stand there. "
            "Correct it, or add it to the data"
        )
        raise InputError(f"Row {row + 1} of the {label} (rows like it: {bad.sum():,}): {problem}.")
    return pairs


def identify(links: Links, pairs: Tensor) -> dict[str, Any]:
    """``source`` and ``target``, and what else it takes to tell ``[rows, 3]`` pairs apart."""
    source, target = links.graph.identify(pairs[:, 0]), links.graph.identify(pairs[:, 1])
    columns = {"source": source["id"], "target": target["id"]}
    if links.multi_relational:
        names = pa.array(relations.names_of(links.graph), pa.large_string())
        columns["relation"] = names.take(array(pairs[:, 2]))
    if "type" in source and len(link_types(links)) > len(links.predicted):
        columns |= {"source_type": source["type"], "target_type": target["type"]}
    if "graph" in source:
        columns["graph"] = source["graph"]
    return columns
