"""Join what was read from the tables into the arrays of a graph."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy import ndarray as Array
from scipy import sparse

from lightning_gnn._tabular import side
from lightning_gnn._tabular.reader import Reader, described, listed, pick
from lightning_gnn._tabular.table import stacked
from lightning_gnn.datasets.tables.edges import EdgeTable
from lightning_gnn.datasets.tables.nodes import Space
from lightning_gnn.errors import InputError, warn
from lightning_gnn.graph.reverse import survey
from lightning_gnn.graph.schema import Column, Encoded, feature_matrix, text_arrays

# Edge features are a dense matrix.
MAX_EDGE_FEATURES = 4096


@dataclass(frozen=True, eq=False)
class Edges:
    """All edges, with the row of the tables that each one came from if some were added."""

    index: Array
    origin: Array | None
    attributes: dict[str, Array]
    relations: tuple[str, ...]
    columns: tuple[Column, ...]


def _coded(
    parts: list[tuple[list[str], Array]], alike: bool = True
) -> tuple[tuple[str, ...], Array]:
    """Several lists of names with codes into each, as codes into all the names, sorted."""
    names = sorted({name for own, _ in parts for name in own})
    spelled: dict[str, str] = {}
    for name in names if alike else ():
        other = spelled.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
        if other != name:
            warn(
                f"{other!r} and {name!r} are taken for two types. If they are one, spell it alike."
            )
            break
    place = {name: index for index, name in enumerate(names)}
    codes = [np.array([place[name] for name in own], np.int64)[codes] for own, codes in parts]
    return tuple(names), np.concatenate(codes)


def by_role(
    reader: Reader, spaces: Mapping[str, Space], role: str
) -> tuple[tuple[str, ...], Array]:
    """The names in a column of the node tables and each node's code. Without one, its space's."""
    parts = []
    for space in spaces.values():
        if space.table.role_of(role) is None:
            parts.append(([space.name], np.zeros(len(space.table), int)))
        else:
            values, codes = reader.names(space.table, role)
            parts.append((values.to_pylist(), codes))
    return _coded(parts, alike=role != "graph_id")


def node_features(
    reader: Reader,
    spaces: Mapping[str, Space],
    types: tuple[tuple[str, ...], Array],
    chosen: Any,
    order: str | None,
) -> list[Encoded]:
    """The features of each node type, with their rows in the whole graph."""
    parts, owners = [], set[str]()
    with_tables = [space for space in spaces.values() if space.listed] or list(spaces.values())
    for space in spaces.values():
        table, own = space.table, pick(chosen, space.name)
        own = None if own is None or (space not in with_tables and own is chosen) else listed(own)
        files = [choice for choice in own or () if side.is_side_file(choice)]
        columns = None if own is None else [choice for choice in own if choice not in files]
        if len(with_tables) > 1 and not isinstance(chosen, Mapping) and own:
            raise InputError("There are several node types. Give features as {type: [...]}.")
        ids, sides = reader.cells(table, table.column_of("id")), []
        for number, file in enumerate(files):
            name = "side file" + f" {number + 1}" * bool(number)
            part, how = (
                side.node_lists(file, name, ids)
                if ".json" in str(file).lower()[-8:]
                else side.node_matrix(file, name, ids, space.listed, order)
            )
            if how == side.IN_TABLE_ORDER:
                order_of_ids = [each.numpy() for each in text_arrays(space.keys)]
                reader.memory.check_rows(f"{name} of {space.name}", file, part.matrix, order_of_ids)
            sides.append(part)
            reader.notes.append(f"{str(file).rpartition('/')[2]}: {described([part])}, {how}")
        codes = types[1][space.start : space.start + len(table)]
        for code in (present := np.unique(codes)):
            owner, rows = (
                types[0][code],
                np.flatnonzero(codes == code) if len(present) > 1 else None,
            )
            if owner in owners:
                raise InputError(f"The type {owner!r} is in two id spaces. Give it one.")
            owners.add(owner)
            found = reader.encode(table, columns, owner, rows)
            found += [side.for_rows(part, owner, rows) for part in sides]
            if len(spaces) > 1:
                everywhere = space.start + (np.arange(len(table)) if rows is None else rows)
                found = [replace(part, rows=everywhere) for part in found]
            parts += found
    return parts


def all_edges(
    reader: Reader, files: list[EdgeTable], spaces: Mapping[str, Space], chosen: Any, directed: bool
) -> Edges:
    """The rows of all files in their order, then the reverses that an undirected graph lacks."""
    index = np.concatenate(
        [
            np.stack(
                [rows + spaces[name].start for rows, name in zip(f.ends, f.types, strict=True)]
            )
            for f in files
        ],
        1,
    )
    attributes: dict[str, Array] = {}
    named = [_relations(reader, file, files) for file in files]
    relations, codes = _coded(named) if any(names != [""] for names, _ in named) else ((), None)
    if codes is not None:
        attributes["edge_type"] = codes
    readers = {"edge_weight": _weights, "edge_time": _times, "edge_split": _stages}
    for name, read in readers.items():
        found = [read(reader, file) for file in files]
        having = [file for file, values in zip(files, found, strict=True) if values is not None]
        if having and len(having) < len(files):
            lacking = next(file for file in files if file not in having).table.name
            if name != "edge_weight":
                raise InputError(
                    f"{having[0].table.name} has a {name[5:]} column, and {lacking} has none. "
                    "Give all files one, or list the column in ignore."
                )
            reader.notes.append(f"  the edges of {lacking} have the weight 1")
            found = [
                np.ones(len(f.table), np.float32) if v is None else v
                for f, v in zip(files, found, strict=True)
            ]
        if having:
            attributes[name] = np.concatenate(found)  # type: ignore[arg-type]

    parts = _edge_features(reader, files, chosen)
    if parts:
        attributes["edge_attr"] = feature_matrix(parts, index.shape[1], dense=True)
    size = sum(len(space.keys) for space in spaces.values())
    one_way, repeats = survey(index[0], index[1], size, attributes.values())
    loops, added = int((index[0] == index[1]).sum()), np.flatnonzero(one_way)
    way = "directed" if directed else f"undirected, so {len(added):,} reverses are added"
    counted = f"{repeats:,} repeated and {loops:,} self-loops, all kept"
    reader.notes.append(f"{size:,} nodes; {index.shape[1]:,} rows of edges ({counted}); {way}")
    origin = None
    if not directed and len(added):
        origin = np.concatenate([np.arange(index.shape[1]), added])
        index = np.concatenate([index, index[::-1].take(added, 1)], 1)
        attributes = {name: values[origin] for name, values in attributes.items()}
    return Edges(index, origin, attributes, relations, tuple(part.column for part in parts))


def _relations(reader: Reader, file: EdgeTable, files: list[EdgeTable]) -> tuple[list[str], Array]:
    if file.table.role_of("relation") is not None:
        values, codes = reader.names(file.table, "relation")
        return values.to_pylist(), codes
    name = file.key if isinstance(file.key, str) and file.stage is None else ""
    if not name and len({tuple(each.types) for each in files}) > 1:
        name = " to ".join(file.types)
    if not name and any(each.table.role_of("relation") is not None for each in files):
        raise InputError(f"{file.table.name} has no relation column, unlike others. Give it one.")
    return [name], np.zeros(len(file.table), np.int8)


def _weights(reader: Reader, file: EdgeTable) -> Array | None:
    if (index := file.table.role_of("weight")) is None:
        return None
    cells = reader.cells(file.table, index)
    weights = cells.numbers(forced=True)
    assert weights is not None
    cells.refuse(
        np.isnan(weights), "but each edge needs its weight. Fill it in, or remove the row."
    )
    cells.refuse(np.abs(weights) > 1e38, "too large for a weight. Scale the weights.")
    return weights.astype(np.float32)


def _times(reader: Reader, file: EdgeTable) -> Array | None:
    return reader.times(file.table)


def _stages(reader: Reader, file: EdgeTable) -> Array | None:
    stages = reader.stages(file.table)
    if file.stage is None:
        return stages
    if stages is not None and (stages != file.stage).any():
        raise InputError(f"{file.table.name} is given as {file.key}, but its split column differs.")
    return np.full(len(file.table), file.stage, np.int8)


def _edge_features(reader: Reader, files: list[EdgeTable], chosen: Any) -> list[Encoded]:
    own = None if chosen is None else listed(chosen)
    sides = [choice for choice in own or () if side.is_side_file(choice)]
    columns = None if own is None else [choice for choice in own if choice not in sides]
    table = stacked([file.table for file in files])
    parts = reader.encode(table, columns, edges=True) if len(table) else []
    for number, file in enumerate(sides):
        if ".json" in str(file).lower()[-8:]:
            raise InputError(f"Edges have no ids for {file} to go by. Give .npy or .npz.")
        matrix = side.read_matrix(file, len(table), table.name)
        name = "side file" + f" {number + 1}" * bool(number)
        ends = (reader.cells(table, table.column_of(end)).text() for end in ("source", "target"))
        order = [each.numpy() for ids in ends for each in text_arrays(ids.combine_chunks())]
        reader.memory.check_rows(f"{name} for edges", file, matrix, order)
        parts.append(Encoded(Column(name, "vector", size=matrix.shape[1]), matrix))
        reader.notes.append(f"  edge features: {described(parts[-1:])}")
    if (width := sum(part.column.width for part in parts)) > MAX_EDGE_FEATURES:
        raise InputError(
            f"The edge features are {width:,} wide, more than the limit of {MAX_EDGE_FEATURES:,}. "
            "Choose fewer with edge_features."
        )
    return parts


def permuted(x: Any, order: Array) -> Any:
    return None if x is None else (sparse.csr_array(x) if sparse.issparse(x) else x)[order]


def all_ids(reader: Reader, spaces: Mapping[str, Space]) -> pa.Array:
    columns = [reader.cells(s.table, s.table.column_of("id")).text() for s in spaces.values()]
    return pa.concat_arrays([column.cast(pa.large_string()).combine_chunks() for column in columns])
