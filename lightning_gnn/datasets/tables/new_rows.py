"""Read a few more rows of nodes or edges in the way that a trained model's tables were read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy import ndarray as Array

from lightning_gnn._tabular.sources import is_path, to_array
from lightning_gnn._tabular.table import Table
from lightning_gnn.datasets.tables import attributes, features, times
from lightning_gnn.datasets.tables.dataset import TablesDataset
from lightning_gnn.datasets.tables.end_types import assign_type_columns
from lightning_gnn.datasets.tables.nodes import keys_with_graph, read_nodes
from lightning_gnn.datasets.tables.options import NodeOptions, for_table, is_position, leaves
from lightning_gnn.datasets.tables.reader import STAGE_CODES, Reader
from lightning_gnn.datasets.tables.vocabulary import ENDS, ROLE_NAMES, column_named_for
from lightning_gnn.errors import InputError, suggest, warn
from lightning_gnn.graph import Column, Schema
from lightning_gnn.graph.columns import convert_columns, value_positions, warn_of_outliers
from lightning_gnn.graph.features import Features, SparseRows
from lightning_gnn.graph.schema import feature_matrix, node_inputs
from lightning_gnn.graph.validate import checked_features

_SIDE_FILE = "side file"
# Of a feature, once it is scaled.
MAX_SIZE = 1e12


@dataclass(frozen=True)
class NewNodes:
    """The rows of one table of nodes.

    Attributes:
        keys: The ids, in a collection after their graphs'.
        types: Positions in the model's node types, or zeros.
        x: The features in the model's columns and scale.
    """

    table: Table
    keys: pa.Array
    types: Array
    x: Features | None
    times: Array | None


@dataclass(frozen=True)
class NewEdges:
    """The rows of one table of edges, whose ends have not been looked up.

    Attributes:
        keys: Those of the sources and of the targets.
        types: For each end, the name of each row's node type if the table or an option says it.
        relations: The name of each row's relation, if the table or its key says it.
        attributes: ``edge_weight``, ``edge_time`` and ``edge_attr``, as far as they are given.
    """

    table: Table
    keys: list[pa.Array]
    types: list[list[str] | None]
    relations: list[str] | None
    attributes: dict[str, Array]


class RowReader:
    """Reads rows for a model with this schema, under the options of the dataset if it has any.

    Attributes:
        reads_labels: Whether the model's predictions depend on labels, which are never read here.
    """

    def __init__(self, dataset: Any, schema: Schema, is_collection: bool) -> None:
        self.dataset = (
            dataset if isinstance(dataset, TablesDataset) else TablesDataset(pa.table({}))
        )
        self.schema = schema
        self.is_collection = is_collection
        self.reads_labels = False
        self._times = self.dataset._record(times.TimeOptions)

    def nodes(self, source: Any) -> list[NewNodes]:
        """A table of nodes, or one for each node type."""
        reader, schema = self.dataset._reader(self.schema), self.schema
        options = self.dataset._record(NodeOptions)
        tables = _by_key(source, "the new nodes")
        if "" in tables and schema.node_types:
            tables = self._with_type(reader, tables[""])
        opened = {key: self._open(reader, table, "nodes") for key, table in tables.items()}
        given = opened.get("", opened)
        spaces = read_nodes(reader, replace(options, nodes=given, label=[], split=None))
        times.assign_node_times(reader, {s.table: None for s in spaces.values()}, is_open=True)
        parts = []
        for name, space in spaces.items():
            table = space.table
            if self.is_collection:
                space.keys = keys_with_graph(reader, _requiring(table, "graph_id"), space.keys)
            space.check_unique()
            names, codes = attributes.node_codes(reader, {name: space}, "node_type")
            known = _type_codes(names, schema.node_types)
            _add_absent(
                reader, table, [c for c in schema.columns if c.flagged and c.owner in names]
            )
            encoded = features.node_features(
                reader, {name: space}, replace(options, features=None), names, codes
            )
            typed = codes if schema.node_types else None
            x, columns, _ = node_inputs(encoded, typed, names, len(table))
            x = checked_features(x, len(table))
            x = convert_columns(x, len(table), columns, schema.columns, names)
            _check_sizes(table, x)
            warn_of_outliers(x, schema.columns)
            node_times = self._read_times(reader, table, name, "nodes")
            parts.append(NewNodes(table, space.keys, known[codes], x, node_times))
        return _after_warnings(reader, parts)

    def edges(self, source: Any) -> list[NewEdges]:
        """A table of edges, or one for each relation."""
        reader = self.dataset._reader(self.schema)
        parts = []
        for key, rows in _by_key(source, "the new edges").items():
            table = self._open(reader, rows, "edges")
            if len(table):
                parts.append(self._edges(reader, reader.open(table, "edges", ""), key))
        return _after_warnings(reader, parts)

    def _open(self, reader: Reader, source: Any, option: str) -> Table:
        table = reader.read(source, option, f"the new {option}")
        columns = self.schema.columns if option == "nodes" else self.schema.edge_columns
        index = table.search("x" if option == "nodes" else "edge_attr")
        if index is not None and any(column.name == _SIDE_FILE for column in columns):
            table.headers[index] = reader.vocabulary.parse(_SIDE_FILE)
        if self.reads_labels:
            self._warn_of_labels(reader, table, option)
        return table

    def _warn_of_labels(self, reader: Reader, table: Table, option: str) -> None:
        chosen = self.dataset.label if option == "nodes" else self.dataset.edge_label
        names = [name for name in leaves(chosen) if isinstance(name, str | int)]
        indices = [*map(table.search, names)]
        if option == "nodes" and chosen is None:
            indices = [*table.free_named(ROLE_NAMES["label"])]
        for index in indices:
            if index is not None and table.columns[index].null_count < len(table):
                reader.doubt(
                    "labels",
                    f"The model's predictions use the known labels, but {table.title(index)} of "
                    f"{table.name} is not read, since it would change the split.",
                    "To use it, load the Predictor with the updated data.",
                )

    def _with_type(self, reader: Reader, source: Any) -> dict[str, Any]:
        """A table without a key is of the one type with features, unless it names the types."""
        table = reader.read(source, "nodes", "the new nodes")
        if self.dataset.node_type is not None or column_named_for(table, "node_type") is not None:
            return {"": source}
        owners = {column.owner for column in self.schema.columns if column.kind != "type"}
        if len(owners) != 1:
            raise InputError(
                "It is not clear of which type the new nodes are. Give them as {type: table}, "
                f"with {' or '.join(self.schema.node_types)}."
            )
        return {owners.pop(): source}

    def _edges(self, reader: Reader, table: Table, key: Any) -> NewEdges:
        dataset, remembered = self.dataset, reader.memory.training
        key = key or self._key_of(table, remembered)
        for role in (*ENDS, "relation", "weight", "time", "graph_id"):
            option = for_table(getattr(dataset, role), key)
            if table.has_header:
                names = [remembered.get(f"{role} of {key}", role), role]
                chosen = None if option is None or is_position(option) else table.search(option)
                named = [chosen] if chosen in table.free else table.free_named(names)
                index = named[0] if named else None
                if index is None and role not in ENDS and option is None:
                    index = column_named_for(table, role)
            else:
                position = ENDS.index(role) if role in ENDS and not is_position(option) else option
                index = None if position is None else table.search(position)
            if role in ENDS and index is None:
                name = option if isinstance(option, str) else remembered.get(f"{role} of {key}")
                table.require(role, name or role)
            if not (role == "relation" and _names_relation(key) and option is None):
                table.assign(role, index)

        declared = [for_table(getattr(dataset, f"{end}_type"), key) for end in ENDS]
        assign_type_columns(reader, table, declared, {})
        types: list[list[str] | None] = [
            reader.text(table, f"{end} type").to_pylist()
            if table.has(f"{end} type")
            else ([name] * len(table) if name in self.schema.node_types else None)
            for end, name in zip(ENDS, declared, strict=True)
        ]
        keys = [reader.text(table, end) for end in ENDS]
        if self.is_collection:
            keys = [keys_with_graph(reader, _requiring(table, "graph_id"), ids) for ids in keys]
        relations = [key] * len(table) if _names_relation(key) else None
        if table.has("relation"):
            relations = reader.text(table, "relation").to_pylist()
        return NewEdges(table, keys, types, relations, self._attributes(reader, table, key))

    def _key_of(self, table: Table, remembered: Mapping[str, str]) -> Any:
        """The key in ``edges`` of the training table that has these columns as its ends."""
        edges = self.dataset.edges
        keys = list(edges) if isinstance(edges, Mapping) else [0]
        if len(keys) == 1 or not _names_relation(keys[0]):
            return keys[0]
        fitting = [
            key
            for key in keys
            if all(table.free_named([remembered.get(f"{end} of {key}", "#")]) for end in ENDS)
        ]
        return fitting[0] if len(fitting) == 1 else ""

    def _attributes(self, reader: Reader, table: Table, key: Any) -> dict[str, Array]:
        values = {}
        if table.has("weight"):
            values["edge_weight"] = attributes._weights(reader, table)
        if (edge_times := self._read_times(reader, table, key, "edges")) is not None:
            values["edge_time"] = edge_times
        if wanted := self.schema.edge_columns:
            of_others = len(self.schema.relations) > 1  # a column may belong to another relation
            _add_absent(reader, table, [c for c in wanted if of_others or c.flagged])
            parts = features.edge_features(reader, [table], None)
            x = checked_features(feature_matrix(parts, len(table), dense=True), len(table))
            columns = [part.column for part in parts]
            values["edge_attr"] = convert_columns(x, len(table), columns, wanted, ())
            _check_sizes(table, values["edge_attr"])
        return values

    def _read_times(self, reader: Reader, table: Table, *keys: Any) -> Array | None:
        remembered = reader.memory.training
        unit = self._times.unit_of(table, *keys)
        unit = unit or (remembered.get("option time_unit") if "edges" in keys else None)
        period = self._times.time_resolution or remembered.get("option time_resolution")
        return times.read_times(reader, table, unit, period)


def as_table(rows: Any, name: str) -> Any:
    """Records, rows or a mapping of columns as an Arrow table. Anything else stays as it is."""
    if isinstance(rows, Sequence) and not is_path(rows):
        if all(isinstance(row, Mapping) for row in rows):
            names = dict.fromkeys(key for row in rows for key in row)
            if rows and not names:
                raise InputError(f"The rows of {name} are empty. Give each its columns.")
            rows = {key: [row.get(key) for row in rows] for key in names}
        elif all(isinstance(row, list | tuple) and len(row) == len(rows[0]) for row in rows):
            rows = dict(enumerate(zip(*rows, strict=True)))
        else:
            raise InputError(f"The rows of {name} differ in form. Give a mapping for each.")
    if not isinstance(rows, Mapping):
        return rows
    if any(isinstance(values, str) or not hasattr(values, "__len__") for values in rows.values()):
        rows = {key: [cell] for key, cell in rows.items()}  # one record
    if len({len(values) for values in rows.values()}) > 1:
        raise InputError(f"The columns of {name} differ in length. Make them equally long.")
    return pa.table({str(key): to_array(values) for key, values in rows.items()})


def _by_key(source: Any, name: str) -> dict[str, Any]:
    """The tables under their node types or relations, or one table under ``""``."""

    def is_table(value: Any) -> bool:
        if isinstance(value, list | tuple):
            return not value or isinstance(value[0], Mapping | tuple)
        is_file = is_path(value) and Path(value).suffix[1:].isalpha()
        return is_file or isinstance(value, Mapping) or hasattr(value, "columns")

    is_keyed = isinstance(source, Mapping) and all(map(is_table, source.values()))
    tables = {k: as_table(v, name) for k, v in (source if is_keyed else {"": source}).items()}
    return {k: v for k, v in tables.items() if not hasattr(v, "columns") or len(v)}


def _add_absent(reader: Reader, table: Table, columns: list[Column]) -> None:
    """A record may leave out a cell that could be empty."""
    for column in columns:
        if table.search(column.name) is None:
            names = [table.headers[index].name for index in table.free]
            if not suggest(column.name, set(names) - {c.name for c in reader.trained.columns}):  # type: ignore[union-attr]
                table.append(
                    reader.vocabulary.parse(column.name), pa.nulls(len(table), pa.string())
                )


def _check_sizes(table: Table, x: Any) -> None:
    """A number that overflows in the model would spoil the answers for all its neighbours."""
    values = x.values if isinstance(x, SparseRows) else torch.zeros(0) if x is None else x
    if (is_huge := ~(values.abs() < MAX_SIZE)).any():
        place = int(is_huge.nonzero()[0, 0])
        row = int(x.csr.row[place]) if isinstance(x, SparseRows) else place
        raise InputError(
            f"{table.locate(row)} has a number far beyond all of training. Correct it."
        )


def _names_relation(key: Any) -> bool:
    return isinstance(key, str) and key != "" and key not in STAGE_CODES


def _requiring(table: Table, role: str) -> Table:
    if not table.has(role):
        table.assign(role, table.require(role, role))
    return table


def _type_codes(names: Sequence[str], known: Sequence[str]) -> Array:
    codes = np.array(value_positions(names, known or [""]))
    if (codes < 0).any():
        name = names[int(codes.argmin())]
        raise InputError(
            f"The node type {name!r} is not known to the model.{suggest(name, known)} Its types: "
            f"{', '.join(known) or 'none'}."
        )
    return codes


def _after_warnings(reader: Reader, parts: list[Any]) -> list[Any]:
    for decision in reader.decisions:
        if decision.remedy:
            warn(decision.warning)
    return parts
