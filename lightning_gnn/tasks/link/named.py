"""Pairs under the user's ids: from a file, and back into columns."""

import os
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy import ndarray as Array
from torch import Tensor

from lightning_gnn import registry
from lightning_gnn._cpu.jit import array
from lightning_gnn.errors import InputError, suggest, warn
from lightning_gnn.graph import timeline
from lightning_gnn.tasks.link import relations
from lightning_gnn.tasks.link.index import numbered
from lightning_gnn.tasks.link.links import Edges, Links

_COLUMNS = "source and target, and relation or time where links have them"


def sorts(links: Links) -> Array:
    """``[sorts, 3]`` the kind of the source, the relation and the kind of the target that occur."""

    def make() -> Array:
        edges = links.edges[links.chosen]
        found = links.kinds[edges.source], edges.relation, links.kinds[edges.target]
        return np.stack(found, 1)[numbered(*found[::-1])[1]]

    return links.graph.cached(("sorts", id(links)), make)


def read_pairs(links: Links, source: Any, what: str) -> Edges:
    """The rows of a table, a data frame or a list of pairs of ids, in their order."""
    label = f"{what} {source}" if isinstance(source, str | os.PathLike) else what
    if isinstance(source, list | tuple | np.ndarray | Tensor):
        source = _as_table(source, what)
    table = registry.load("datasets", "tables").read_pairs(source, links.graph.schema)  # type: ignore[attr-defined]
    ends, time = [table["source"], table["target"]], table["time"]
    if "relation" in table:
        coded = table["relation"].dictionary_encode()
        codes = [_relation(links, name, label) for name in coded.dictionary.to_pylist()]
        relation = np.array(codes)[coded.indices.to_numpy()]
    elif len(links.targets) > 1:
        raise InputError(f"Several relations are predicted, so the {label} need a column relation.")
    else:
        relation = np.full(len(ends[0]), links.targets[0])
    if time is None and links.timed and table["unused"]:
        warn(
            f"The {label} have no column time, and {table['unused']} is not read. "
            "If that is one, name it so."
        )
    if time is not None and not links.timed:
        warn(f"The split is static, so the times of the {label} are not read: all edges count.")
    elif time is not None:
        time = timeline.cutoffs(links.graph, torch.from_numpy(time.copy()))
        if (own := links.edges.time) is not None and own.dtype != time.dtype:
            raise InputError(
                f"The times of the {label} have fractions, unlike the data's. Round them."
            )
    source, target = _nodes(links, [end.cast(pa.large_string()) for end in ends], relation, label)
    return Edges(
        np.arange(len(source)), source, target, relation, time if links.timed else None, None
    )


def _as_table(pairs: Any, what: str) -> pa.Table:
    rows = pairs.tolist() if hasattr(pairs, "tolist") else pairs
    if not rows or not all(isinstance(row, list | tuple) and len(row) == 2 for row in rows):
        raise InputError(f"The {what} must be rows of two ids, or a table with {_COLUMNS}.")
    return pa.table(
        {end: [str(row[i]) for row in rows] for i, end in enumerate(("source", "target"))}
    )


def _relation(links: Links, name: str, label: str) -> int:
    names = {relations.names_of(links.graph)[code]: code for code in links.targets}
    found = [code for own, code in names.items() if name == own]
    found = found or [code for own, code in names.items() if name == relations.short(own)]
    if len(found) != 1:
        raise InputError(
            f"The {label} name the relation {name!r}, which is not one of those that are "
            f"predicted.{suggest(name, names)}"
        )
    return int(found[0])


def _nodes(links: Links, ends: list[pa.Array], relation: Array, label: str) -> Array:
    """``[2, rows]``. An id is looked for among the types that its relation has at that end."""
    ids = links.graph.identify(torch.arange(links.graph.num_nodes))["id"]
    ids = pa.array(ids.numpy()).cast(pa.large_string()) if isinstance(ids, Tensor) else ids

    def find(end: int, kind: int) -> Array:
        nodes = np.flatnonzero(links.kinds == kind)
        places = pc.index_in(ends[end], ids.take(nodes)).fill_null(-1).to_numpy()
        return timeline.looked_up(nodes, places)

    found, counts = np.full((2, len(relation)), -1), np.zeros(len(relation), int)
    own, seen = sorts(links), np.zeros((2, len(relation)), bool)
    for kinds in np.unique(own[:, ::2], axis=0):
        nodes = np.stack([find(end, kind) for end, kind in enumerate(kinds)])
        suits = np.isin(relation, own[(own[:, ::2] == kinds).all(1), 1])
        seen |= suits & (nodes >= 0)
        fits = suits & (nodes >= 0).all(0)
        found[:, fits], counts[fits] = nodes[:, fits], counts[fits] + 1
    if (bad := counts != 1).any():
        row = int(bad.argmax())
        end = int(seen[0, row])
        problem = (
            "these ids fit several types or graphs. Predict one relation between two types"
            if counts[row]
            else f"the {('source', 'target')[end]} {ends[end][row].as_py()!r} is no node that can "
            "stand there. Correct it, or add it to the data"
        )
        raise InputError(f"Row {row + 1} of the {label} (rows like it: {bad.sum():,}): {problem}.")
    return found


def identify(links: Links, pairs: Tensor) -> dict[str, Any]:
    """``source`` and ``target``, and what else it takes to tell ``[rows, 3]`` pairs apart."""
    graph = links.graph
    source, target = graph.identify(pairs[:, 0]), graph.identify(pairs[:, 1])
    columns = {"source": source["id"], "target": target["id"]}
    if len(links.targets) > 1:
        names = pa.array(relations.names_of(graph), pa.large_string())
        columns["relation"] = names.take(array(pairs[:, 2]))
    if "type" in source and len(sorts(links)) > len(links.targets):
        columns |= {"source_type": source["type"], "target_type": target["type"]}
    return columns | ({"graph": source["graph"]} if "graph" in source else {})
