"""Features in files of their own, beside a table."""

import json
import zipfile
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from lightning_gnn._tabular.cells import Cells, all_match, factorize
from lightning_gnn._tabular.decoding import as_utf8, check_archive, read_bytes
from lightning_gnn._tabular.features import multi_hot
from lightning_gnn._tabular.memory import Memory
from lightning_gnn._tabular.sources import existing_file
from lightning_gnn.datasets.tables.nodes import IdSpace
from lightning_gnn.errors import InputError
from lightning_gnn.graph.ids import positions
from lightning_gnn.graph.schema import Column, Encoded, text_arrays

_JSON = (".json", ".json.gz")


def is_side_file(choice: Any) -> bool:
    """Whether an entry of ``features`` names a file rather than a column."""
    return str(choice).lower().endswith((".npy", ".npz", *_JSON))


def for_nodes(
    file: str, name: str, space: IdSpace, ids: Cells, feature_rows: str | None
) -> tuple[Encoded, str]:
    """A file's features for the nodes of an id space, and a note on how its rows were matched."""
    if file.lower().endswith(_JSON):
        return _read_json(file, name, ids)
    texts, table, num_listed = ids.text(), space.table, space.num_listed
    numbers = None
    if all_match(texts, r"^(0|[1-9]\d{0,9})$"):
        numbers = texts.cast(pa.int64()).to_numpy()
        listed = numbers[:num_listed]
        shuffled = (listed != np.arange(num_listed)).any() and listed.max() == num_listed - 1
        if shuffled and not feature_rows:
            raise InputError(
                f"The ids of {table.name} are 0 to {num_listed - 1} in another order, so the rows "
                f"of {file} may follow the table or the ids. Set feature_rows to 'table' or 'id'."
            )
    if feature_rows == "table" or (num_listed and not feature_rows):
        if num_listed != len(table):
            raise InputError(
                f"{file} cannot follow the node table, since {len(table) - num_listed:,} node(s) "
                "are in none. List all nodes in one, or set feature_rows='id'."
            )
        matrix = _read_matrix(file, num_listed, table.name)
        _check_row_order(ids.memory, f"{name} of {space.name}", file, matrix, [space.keys])
        return _as_vectors(name, matrix), "rows in the table's order"
    if numbers is None:
        raise InputError(
            f"The rows of {file} cannot be matched to ids that are not 0, 1, 2, ... Give a node "
            "table that lists the ids in the order of the rows."
        )
    matrix = _read_matrix(file, int(numbers.max()) + 1, "the ids from 0 to the highest")
    return _as_vectors(name, matrix[numbers]), "rows by id"


def for_edges(file: str, name: str, sources: Cells, targets: Cells) -> Encoded:
    """A file's features for the rows of an edge table."""
    if file.lower().endswith(_JSON):
        raise InputError(f"Edges have no ids for {file} to go by. Give .npy or .npz.")
    matrix = _read_matrix(file, len(sources.table), sources.table.name)
    ends = [cells.text().combine_chunks() for cells in (sources, targets)]
    _check_row_order(sources.memory, f"{name} for edges", file, matrix, ends)
    return _as_vectors(name, matrix)


def _as_vectors(name: str, matrix: Any) -> Encoded:
    return Encoded(Column(name, "vector", size=matrix.shape[1]), matrix)


def _read_matrix(file: str, num_rows: int, rows_of: str) -> Any:
    """A dense or sparse matrix of floats with so many rows. ``rows_of`` is for the message."""
    path = existing_file(file)
    try:
        if path.suffix.lower() == ".npz":
            check_archive(path)
            matrix = sparse.csr_array(sparse.load_npz(path))
            matrix.check_format()
        else:
            matrix = np.load(path, mmap_mode="r", allow_pickle=False)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} cannot be read ({error}). Write numbers with numpy.save, or a sparse matrix "
            "with scipy.sparse.save_npz."
        ) from error
    if matrix.ndim == 1:
        matrix = matrix[:, None]
    if matrix.ndim != 2 or matrix.shape[0] != num_rows or matrix.dtype.kind not in "fiub":
        raise InputError(
            f"{path} holds {matrix.dtype} of shape {list(matrix.shape)}. Give numbers, with one "
            f"row for each of the {num_rows:,} rows of {rows_of}."
        )
    return matrix if matrix.dtype in (np.float16, np.float32) else matrix.astype(np.float32)


def _check_row_order(memory: Memory, key: str, file: str, matrix: Any, ids: list[pa.Array]) -> None:
    """Refuse the training matrix beside a table whose rows, told apart by ``ids``, have changed."""
    arrays = [matrix.data, matrix.indices, matrix.indptr] if sparse.issparse(matrix) else [matrix]
    content = _checksum(arrays)
    order = _checksum(part.numpy() for column in ids for part in text_arrays(column))
    memory.decided[key] = f"{content} {order}"
    trained_content, _, trained_order = memory.training.get(key, "").partition(" ")
    if content == trained_content and order != trained_order:
        raise InputError(
            f"{file} is the side file of training, whose rows follow that table, but the rows "
            "of this table are others or in another order. Give a file in this table's order."
        )


def _checksum(arrays: Iterable[np.ndarray]) -> str:
    crc = 0
    for values in arrays:
        crc = zlib.crc32(values.ravel().view("u1").data, crc)
    return str(crc)


def _read_json(file: str, name: str, ids: Cells) -> tuple[Encoded, str]:
    """An object that maps each id to the indices or names of the features that the node has."""
    path = existing_file(file)
    try:
        pairs = json.loads(
            as_utf8(path, read_bytes(path))[0], object_pairs_hook=tuple
        )  # keeps repeated keys
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON ({error}). Correct it.") from error
    if not isinstance(pairs, tuple):
        raise InputError(f'{path} is not a JSON object. Write it like {{"id": [3, 17]}}.')
    items_of = {}
    for key, items in pairs:
        if not isinstance(items, list) or any(type(item) not in (int, str) for item in items):
            raise InputError(
                f"{path}: the entry of {key!r} is not a list of indices. Give vectors as .npy."
            )
        if key in items_of:
            raise InputError(f"{path} has the id {key!r} twice. Merge the two entries.")
        items_of[key] = items
    lists = items_of.values()
    sizes = list(map(len, lists))
    if len(set(sizes)) == 1 and any(len(set(items)) < len(items) - 1 for items in lists):
        raise InputError(f"{path} seems to hold vectors, not lists of indices. Give these as .npy.")
    keys = pa.array(list(items_of), pa.string())
    rows = positions(keys, ids.text().combine_chunks())
    if unknown := keys.filter(rows < 0).to_pylist():
        raise InputError(
            f"{path} has features for the id {unknown[0]!r}, which is not in {ids.table.name} "
            f"(such ids: {len(unknown):,}). Check the id column, or list these nodes in a node "
            "table."
        )
    values, codes = factorize(pa.array([str(i) for items in lists for i in items], pa.string()))
    part = multi_hot(ids, name, "list", values, np.repeat(rows, sizes), codes)
    absent = len(ids.table) - len(keys)
    return part, f"by id, {absent:,} node(s) not in it" if absent else "by id"
