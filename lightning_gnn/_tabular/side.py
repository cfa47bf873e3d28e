"""Features in files of their own."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from lightning_gnn._tabular.cells import Cells, factorised
from lightning_gnn._tabular.features import indicators
from lightning_gnn._tabular.sources import existing
from lightning_gnn._tabular.text import decoded
from lightning_gnn.errors import InputError
from lightning_gnn.graph.schema import Column, Encoded

IN_TABLE_ORDER = "rows in the table's order"
SUFFIXES = (".npy", ".npz", ".json", ".json.gz")


def is_side_file(choice: Any) -> bool:
    return not isinstance(choice, int) and str(choice).lower().endswith(SUFFIXES)


def read_matrix(source: Any, rows: int, of: str) -> Any:
    """A dense or sparse matrix with so many rows."""
    path = existing(source)
    try:
        if path.suffix.lower() == ".npz":
            matrix = sparse.csr_array(sparse.load_npz(path))
            matrix.check_format()
        else:
            matrix = np.load(path, mmap_mode="r", allow_pickle=False)
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} cannot be read ({error}). Write numbers with numpy.save, or a sparse matrix "
            "with scipy.sparse.save_npz."
        ) from error
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if matrix.ndim != 2 or matrix.shape[0] != rows or matrix.dtype.kind not in "fiub":
        raise InputError(
            f"{path} holds {matrix.dtype} of shape {list(matrix.shape)}. Give numbers, with one "
            f"row for each of the {rows:,} rows of {of}."
        )
    return matrix if matrix.dtype in (np.float16, np.float32) else matrix.astype(np.float32)


def node_matrix(
    source: Any, name: str, ids: Cells, listed: int, order: str | None
) -> tuple[Encoded, str]:
    """The rows of an array for the nodes, and how they were matched.

    Args:
        source: The file.
        name: For the features.
        ids: Of the nodes.
        listed: How many of them are in a node table.
        order: ``table`` or ``id``, if the user said what the rows follow.
    """
    texts, table = ids.text(), ids.table
    whole = pc.all(pc.match_substring_regex(texts, r"^(0|[1-9]\d{0,9})$")).as_py()
    numbers = texts.cast(pa.int64()).to_numpy() if whole else None
    if order is None and listed:
        own = None if numbers is None else numbers[:listed]
        if own is not None and own.max() == listed - 1 and (own != np.arange(listed)).any():
            raise InputError(
                f"The ids of {table.name} are 0 to {listed - 1} in another order, so the rows of "
                f"{source} may follow the table or the ids. Set feature_rows to 'table' or 'id'."
            )
    if (order or ("table" if listed else "id")) == "table":
        if listed != len(table):
            raise InputError(
                f"{source} cannot follow the node table, since {len(table) - listed:,} node(s) are "
                "in none. List all nodes in one, or set feature_rows='id'."
            )
        matrix, how = read_matrix(source, listed, table.name), IN_TABLE_ORDER
    elif numbers is None:
        raise InputError(
            f"The rows of {source} cannot be matched to ids that are not 0, 1, 2, ... Give a node "
            "table that lists the ids in the order of the rows."
        )
    else:
        matrix = read_matrix(source, int(numbers.max()) + 1, "the ids from 0 to the highest")
        matrix, how = matrix[numbers], "rows by id"
    return Encoded(Column(name, "vector", size=matrix.shape[1]), matrix), how


def node_lists(source: Any, name: str, ids: Cells) -> tuple[Encoded, str]:
    """JSON of id -> the indices or names of the features that the node has."""
    path = existing(source)
    try:
        pairs = json.loads(decoded(Path(path), None)[0], object_pairs_hook=tuple)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON ({error}). Correct it.") from error
    if not isinstance(pairs, tuple):
        raise InputError(f'{path} is not a JSON object. Write it like {{"id": [3, 17]}}.')
    seen: set[str] = set()
    for key, items in pairs:
        if not isinstance(items, list) or any(type(item) not in (int, str) for item in items):
            raise InputError(
                f"{path}: the entry of {key!r} is not a list of indices. Give vectors as .npy."
            )
        if key in seen:
            raise InputError(f"{path} has the id {key!r} twice. Merge the two entries.")
        seen.add(key)
    sizes = [len(items) for _, items in pairs]
    if len(set(sizes)) == 1 and any(len(set(items)) < len(items) - 1 for _, items in pairs):
        raise InputError(f"{path} seems to hold vectors, not lists of indices. Give these as .npy.")
    found = pc.index_in(
        pa.array([key for key, _ in pairs], pa.string()), ids.text().combine_chunks()
    )
    if found.null_count:
        key = pairs[pc.index(found.is_null(), True).as_py()][0]
        raise InputError(
            f"{path} has features for the id {key!r}, which is not in {ids.table.name} (such ids: "
            f"{found.null_count:,}). Check the id column, or list these nodes in a node table."
        )
    flat = pa.array([str(item) for _, items in pairs for item in items], pa.string())
    values, places = factorised(pa.chunked_array([flat]))
    rows = np.repeat(found.to_numpy(), sizes)
    lacking = len(ids.table) - len(pairs)
    how = "by id" + f", {lacking:,} node(s) not in it" * bool(lacking)
    return indicators(Column(name, "list"), values, rows, places, ids), how


def for_rows(part: Encoded, owner: str, rows: np.ndarray | None) -> Encoded:
    """The features of one node type's rows."""
    matrix = part.matrix if rows is None else part.matrix[rows]
    return Encoded(replace(part.column, owner=owner), matrix, rows)
