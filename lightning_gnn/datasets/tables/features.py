"""Choose and encode the features of nodes and edges, from columns and side files."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy import ndarray as Array

from lightning_gnn._tabular import words
from lightning_gnn._tabular.features import HASHED_WIDTH, encode, hashed
from lightning_gnn._tabular.table import Choice, Table, concatenate
from lightning_gnn.datasets.tables import side_files
from lightning_gnn.datasets.tables.nodes import Spaces
from lightning_gnn.datasets.tables.options import Columns, NodeOptions, as_list, for_table
from lightning_gnn.datasets.tables.reader import Reader
from lightning_gnn.datasets.tables.vocabulary import REPEATABLE_ROLES
from lightning_gnn.errors import InputError
from lightning_gnn.graph.schema import Column, Encoded

# Edge features are a dense matrix.
MAX_EDGE_FEATURES = 4096
MAX_ONE_HOT_ENTRIES = 10_000_000
EDGE_BUCKETS = 256


def node_features(
    reader: Reader, spaces: Spaces, options: NodeOptions, type_names: tuple[str, ...], types: Array
) -> list[Encoded]:
    """The features of each node type, with their rows in the whole graph."""
    parts = []
    seen_types = set()
    by_type = isinstance(options.features, Mapping)
    # One list of features is meant for the types that have a node table, if any has.
    addressed = [space for space in spaces.values() if space.num_listed] or spaces.values()
    for space in spaces.values():
        table = space.table
        chosen = for_table(options.features, space.name) if by_type or space in addressed else None
        columns, files = _columns_and_files(chosen)
        if (columns or files) and len(addressed) > 1 and not by_type:
            raise InputError("There are several node types. Give features as {type: [...]}.")
        file_parts = []
        for name, file in files.items():
            ids = reader.cells(table, "id")
            part, matching = side_files.for_nodes(file, name, space, ids, options.feature_rows)
            file_parts.append(part)
            reader.decide("features", f"{file.rpartition('/')[2]}: {_describe(part)}, {matching}")
        codes = types[space.nodes]
        present = np.unique(codes)
        for code in present:
            node_type = type_names[code]
            if node_type in seen_types:
                raise InputError(f"The type {node_type!r} is in two id spaces. Give it one.")
            seen_types.add(node_type)
            positions = np.flatnonzero(codes == code)
            rows = positions if len(present) > 1 else None  # None stands for all, and spares a copy
            graph_rows = space.start + positions if len(spaces) > 1 else rows
            type_parts = _encode_columns(reader, table, columns, node_type, rows)
            for part in file_parts:
                type_parts.append(part if rows is None else Encoded(part.column, part.matrix[rows]))
            for part in type_parts:
                column = replace(part.column, owner=node_type)
                parts.append(Encoded(column, part.matrix, graph_rows))
    if featureless := set(type_names) - {part.column.owner for part in parts}:
        reader.decide(
            "features", f"  nodes without features: {', '.join(sorted(featureless)) or 'all'}"
        )
    return parts


def edge_features(reader: Reader, tables: list[Table], chosen: Columns) -> list[Encoded]:
    """The features of the rows of all edge tables."""
    columns, files = _columns_and_files(chosen)
    table = concatenate(tables, REPEATABLE_ROLES)
    parts = _encode_columns(reader, table, columns, of_edges=True) if len(table) else []
    for name, file in files.items():
        sources, targets = reader.cells(table, "source"), reader.cells(table, "target")
        parts.append(side_files.for_edges(file, name, sources, targets))
        reader.decide("features", f"  edge features: {_describe(parts[-1])}")
    if (width := sum(part.column.width for part in parts)) > MAX_EDGE_FEATURES:
        raise InputError(
            f"The edge features are {width:,} wide, more than the limit of {MAX_EDGE_FEATURES:,}. "
            "Choose fewer with edge_features."
        )
    return parts


def _columns_and_files(chosen: Columns) -> tuple[list[Choice] | None, dict[str, str]]:
    """The chosen columns, or None if there is no choice; and the side files by feature name."""
    if chosen is None:
        return None, {}
    columns = []
    files: dict[str, str] = {}
    for choice in as_list(chosen):
        if side_files.is_side_file(choice):
            files[f"side file {len(files) + 1}" if files else "side file"] = str(choice)
        else:
            columns.append(choice)
    return columns, files


def _encode_columns(
    reader: Reader,
    table: Table,
    chosen: list[Choice] | None,
    node_type: str = "",
    rows: Array | None = None,
    of_edges: bool = False,
) -> list[Encoded]:
    """The features of some rows: the ``chosen`` columns, or else all that are of use.

    With a trained model, they are only those that it knows, in the kinds that it knows.
    """
    option = "edge_features" if of_edges else "features"
    wanted = table.free if chosen is None else [table.require(option, name) for name in chosen]
    indices = dict.fromkeys(wanted)
    for index in indices.keys() & table.roles:
        raise InputError(
            f"{table.title(index)} of {table.name} is the {table.roles[index]}, and so "
            f"cannot be a feature. Remove it from {option}."
        )
    trained = reader.trained
    trained_kinds = {}
    if trained:
        trained_columns = trained.edge_columns if of_edges else trained.columns
        trained_kinds = {column.key: column.kind for column in trained_columns}
    parts = []
    left_out = {"not chosen": [index for index in table.free if index not in indices]}
    for index in indices:
        name = table.headers[index].name or f"column {index}"
        trained_kind = trained_kinds.get(Column(name, "", node_type).key)
        kind = trained_kind or reader.declared_kind(table, index)
        if trained_kind == "hashed":
            kind = reader.memory.training[f"hashed {name.casefold()}"]
        result: Encoded | str = "not in the model"
        if trained_kind or not trained:
            cells = reader.cells(table, index, rows)
            is_open = not (kind or of_edges) and reader.rules > 1
            if kind == "text" or (is_open and words.is_prose(cells)):
                buckets = EDGE_BUCKETS if of_edges else words.BUCKETS
                owner = "edges" if of_edges else node_type
                result = words.encode_text(cells, name, owner, reader.text_model, None, buckets)
            else:
                result = encode(cells, name, kind, bool(chosen or kind))
        if isinstance(result, str):
            left_out.setdefault(result, []).append(index)
        elif trained_kind == "hashed" or (of_edges and _is_too_wide(reader, result)):
            reader.memory.decided[f"hashed {name.casefold()}"] = result.column.kind
            parts.append(hashed(result))
        else:
            parts.append(result)
    if len({part.column.key for part in parts}) < len(parts):
        raise InputError(f"Two feature columns of {table.name} have one name. Rename one.")

    owner = "edge" if of_edges else node_type
    prefix = f"  {owner} " if owner else "  "
    if parts:
        reader.decide("features", f"{prefix}features: {_summarize(parts)}")
    if reasons := [f"{table.titles(unused)} ({why})" for why, unused in left_out.items() if unused]:
        reader.decide("features", f"{prefix}columns left out: {'; '.join(reasons)}")
    return parts


def _is_too_wide(reader: Reader, part: Encoded) -> bool:
    """Whether an edge column has too many values for a dense column each."""
    count = len(part.column.values)
    is_large = count > HASHED_WIDTH and count * part.matrix.shape[0] > MAX_ONE_HOT_ENTRIES
    return is_large and reader.rules > 1 and not reader.trained


def _describe(part: Encoded) -> str:
    column = part.column
    facts = column.kind
    if column.kind in ("category", "list", "vector"):
        facts += f" of {column.width:,}"
    if column.kind == "hashed":
        facts = f"many values, each hashed to a code of {column.width} numbers"
    if column.flagged:
        facts += f", {int(part.matrix[:, -1].sum()):,} missing"
    return f"{column.name} ({facts})"


def _summarize(parts: list[Encoded]) -> str:
    """Describe each feature, or count them by kind if there are many."""
    if len(parts) <= 12:
        return ", ".join(map(_describe, parts))
    texts: list[str] = []
    for kind in dict.fromkeys(part.column.kind for part in parts):
        group = [part for part in parts if part.column.kind == kind]
        if len(group) < 4:
            texts += map(_describe, group)
            continue
        facts = f"{group[0].column.name} ... {group[-1].column.name}"
        if with_gaps := sum(part.column.flagged for part in group):
            facts += f"; {with_gaps} with gaps"
        texts.append(f"{len(group):,} {kind} columns ({facts})")
    return ", ".join(texts)
