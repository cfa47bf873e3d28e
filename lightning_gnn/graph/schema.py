"""The names behind a graph's types, feature columns, ids and classes."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from scipy import sparse
from torch import Tensor

from lightning_gnn.graph.csr import CSR, pointers
from lightning_gnn.graph.features import SPARSE_DENSITY, SPARSE_WIDTH, SparseRows

# The kinds of column that are standardised.
SCALED = ("number", "date")
# A smaller feature matrix is faster when it is dense, whatever its types.
MIN_ENTRIES_APART = 10_000_000


@dataclass(frozen=True)
class Column:
    """One of the user's features, which may take up several columns of the feature matrix.

    Attributes:
        name: The user's name for it.
        kind: ``number``, ``date``, ``boolean``, ``category``, ``list`` or ``vector``; ``hashed``
            for short codes of many categories; ``text``; ``age`` for a date that a mini-batch holds
            as its age at the cut-off; or ``type`` for the 1 that marks a node's type.
        owner: The node type that has it, or "" if there are no types. Other types have zeros there.
        values: For a category or a list, the value of each column.
        size: For a vector, its length.
        flagged: Whether one more column marks missing values, which are 0 in the first.
        mean: With ``scale``: a number or date is stored as ``(value - mean) / scale``.
        scale: See ``mean``.

    Example:
        >>> from lightning_gnn.graph import Column
        >>> Column("colour", "category", values=("red", "green", "blue")).width
        3
    """

    name: str
    kind: str
    owner: str = ""
    values: tuple[str, ...] = ()
    size: int = 1
    flagged: bool = False
    mean: float = 0.0
    scale: float = 1.0

    @property
    def width(self) -> int:
        """How many columns of the feature matrix it takes up."""
        return len(self.values) if self.kind in ("category", "list") else self.size + self.flagged

    @property
    def key(self) -> tuple[str, str, bool]:
        """What it is matched by in other data. The case of its name does not matter."""
        return self.owner, self.name.casefold(), self.kind == "type"

    def __str__(self) -> str:
        return repr(self.name) + (f" of {self.owner!r}" if self.owner else "")


@dataclass(frozen=True)
class Schema:
    """The names of a graph's types and features, like ``HeteroData.metadata()`` with columns.

    A checkpoint stores it, so that new data can be put into the order and scale of training.

    Attributes:
        node_types: The name of each ``node_type``.
        relations: The name of each ``edge_type``.
        columns: The node features, in order. Each node type has its own columns, so one linear
            layer over all of them is a separate projection for each type.
        edge_columns: The edge features, in order.
        reading: What the dataset guessed about its files, as pairs of its own keys and values.

    Example:
        >>> from lightning_gnn.graph import Schema
        >>> schema = Schema(node_types=("user", "item"), relations=("buys",))
        >>> Schema.parse(schema.text) == schema
        True
    """

    node_types: tuple[str, ...] = ()
    relations: tuple[str, ...] = ()
    columns: tuple[Column, ...] = ()
    edge_columns: tuple[Column, ...] = ()
    reading: tuple[tuple[str, str], ...] = ()

    @cached_property
    def text(self) -> str:
        """JSON, or "" if nothing has a name. One string is cheap to store and to compare."""
        return "" if self == Schema() else json.dumps(asdict(self))

    @staticmethod
    def parse(text: str) -> "Schema":
        """The schema whose ``text`` this is."""
        if not text:
            return Schema()
        fields = json.loads(text)

        def parse_column(column: Any) -> Column:
            return Column(**column | {"values": tuple(column["values"])})

        return Schema(
            tuple(fields["node_types"]),
            tuple(fields["relations"]),
            tuple(map(parse_column, fields["columns"])),
            tuple(map(parse_column, fields["edge_columns"])),
            tuple(map(tuple, fields["reading"])),
        )


@dataclass(frozen=True, eq=False)
class Names:
    """The user's ids for a graph's nodes, and names for its classes. Predictions use them.

    Attributes:
        ids: Text, indexed by ``n_id``. It is unique within a node type and a graph.
        classes: The name of each class, or of each column of a wider ``y``.
        graphs: The id of each graph of a collection.
        undirected: Whether each edge is there in both directions, as one relation.
        digits_are_text: Whether ids such as ``7`` were stored as text, and so stay text.

    Example:
        >>> import pyarrow as pa, torch
        >>> from lightning_gnn.graph import Graph, Names
        >>> graph = Graph([[0], [1]], names=Names(pa.array(["ann", "bob"])))
        >>> graph.identify(torch.tensor([1]))["id"].to_pylist()
        ['bob']
    """

    ids: pa.Array | None = None
    classes: tuple[str, ...] = ()
    graphs: tuple[str, ...] = ()
    undirected: bool = False
    digits_are_text: bool = False


@dataclass(frozen=True, eq=False)
class Encoded:
    """A column with its ``[rows, width]`` numbers, dense or SciPy sparse, for some rows or all."""

    column: Column
    matrix: Any
    rows: np.ndarray | None = None


def text_arrays(text: pa.Array) -> tuple[Tensor, Tensor]:
    """Text as numbers: where each entry ends, after a leading 0, and the UTF-8 bytes of all."""
    _, ends, data = pa.concat_arrays([text.cast(pa.large_string())]).buffers()
    offsets = np.frombuffer(ends, np.int64, len(text) + 1).copy()
    utf8 = np.frombuffer(data, "u1", offsets[-1]).copy()
    return torch.from_numpy(offsets), torch.from_numpy(utf8)


def from_text_arrays(ends: Tensor, data: Tensor) -> pa.Array:
    """The inverse of ``text_arrays``, which copies nothing."""
    buffers = [None, pa.py_buffer(ends.numpy()), pa.py_buffer(data.numpy())]
    return pa.Array.from_buffers(pa.large_string(), len(ends) - 1, buffers)


def starts(columns: Sequence[Column]) -> Iterator[tuple[Column, int]]:
    """Each column with its first position in the matrix."""
    return zip(columns, accumulate((column.width for column in columns), initial=0), strict=False)


def feature_matrix(parts: Sequence[Encoded], count: int, dense: bool = False) -> Any:
    """The parts side by side in ``count`` rows, sparse if that is faster; None without any."""
    *offsets, width = accumulate((part.column.width for part in parts), initial=0)
    if not width:
        return None
    first = parts[0]
    if len(parts) == 1 and first.rows is None and not (dense and sparse.issparse(first.matrix)):
        return first.matrix
    nonzeros = sum(
        part.matrix.nnz if sparse.issparse(part.matrix) else np.count_nonzero(part.matrix)
        for part in parts
    )
    if dense or width < SPARSE_WIDTH or nonzeros > SPARSE_DENSITY * count * width:
        x = np.zeros((count, width), np.float32)
        for part, start in zip(parts, offsets, strict=True):
            values = part.matrix.toarray() if sparse.issparse(part.matrix) else part.matrix
            rows = slice(None) if part.rows is None else part.rows
            x[rows, start : start + values.shape[1]] = values
        return x
    return _as_sparse(parts, count)


def rows_by_type(blocks: Iterable[Any]) -> SparseRows:
    """The matrices of the node types along a diagonal, where a row stores only its own type's."""
    counts, columns, values, width = [], [], [], 0
    for block in map(sparse.csr_array, blocks):
        counts.append(torch.from_numpy(np.diff(block.indptr)))
        columns.append(torch.from_numpy(block.indices.astype(np.int32, copy=False)) + width)
        values.append(torch.from_numpy(block.data.astype(np.float32, copy=False)))
        width += block.shape[1]
    csr = CSR(pointers(torch.cat(counts)), torch.cat(columns), width)
    return SparseRows(csr, torch.cat(values))


def _stored_apart(parts: Sequence[Encoded], count: int) -> SparseRows | None:
    """Sparse rows, if each type fills so few of the columns that they take half the memory."""
    width = sum(part.column.width for part in parts)
    nonzeros = sum(p.matrix.nnz if sparse.issparse(p.matrix) else p.matrix.size for p in parts)
    if 4 * nonzeros > count * width or count * width < MIN_ENTRIES_APART:
        return None
    return rows_by_type([_as_sparse(parts, count)])


def _as_sparse(parts: Sequence[Encoded], count: int) -> sparse.coo_array:
    *offsets, width = accumulate((part.column.width for part in parts), initial=0)
    entries = []
    for part, start in zip(parts, offsets, strict=True):
        coo = sparse.coo_array(part.matrix, dtype=np.float32)
        rows = coo.row if part.rows is None else part.rows[coo.row]
        entries.append((coo.data, rows, coo.col + start))
    values, rows, cols = map(np.concatenate, zip(*entries, strict=True))
    return sparse.coo_array((values, (rows, cols)), (count, width))


def node_inputs(
    parts: list[Encoded],
    types: np.ndarray | None,
    names: Sequence[str],
    count: int,
    apart: bool = False,
) -> tuple[Any, tuple[Column, ...], dict[str, np.ndarray]]:
    """The features, their columns, and the node attributes that go with them.

    Args:
        parts: The user's features.
        types: ``[count]`` positions in ``names``, or None for a graph without types.
        names: The names of the node types.
        count: The number of nodes.
        apart: Store the types' features apart if that saves much memory.
    """
    attributes = {}
    if types is not None:
        attributes["node_type"] = types.astype(np.int64)
        owners = {part.column.owner for part in parts}
        featureless = np.array([name not in owners for name in names])[types]
        if featureless.any():
            attributes["embedding_row"] = np.where(featureless, featureless.cumsum() - 1, -1)
        for index, name in enumerate(names):
            rows = np.flatnonzero(types == index)
            ones = np.ones((len(rows), 1), np.float32)
            parts = [*parts, Encoded(Column("type", "type", name), ones, rows)]
    x = _stored_apart(parts, count) if apart and types is not None else None
    return x or feature_matrix(parts, count), tuple(part.column for part in parts), attributes
