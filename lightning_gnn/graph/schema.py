"""What a graph's numbers stand for."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from scipy import sparse
from torch import Tensor

from lightning_gnn.graph.features import SPARSE_DENSITY, SPARSE_WIDTH

SCALED = ("number", "date")


@dataclass(frozen=True)
class Column:
    """A run of columns in a feature matrix that comes from one of the user's.

    Attributes:
        name: The user's.
        kind: ``number``, ``date``, ``boolean``, ``category``, ``list`` or ``vector``; or ``type``
            for the 1 that marks a node's type.
        owner: The node type that has it, or "" if there are no types. Others have zeros there.
        values: For a category or a list, the value of each column.
        size: For a vector, its length.
        flagged: Whether one more column marks missing values, which are 0 in the first.
        mean: With ``scale``: a number or date is stored as ``(value - mean) / scale``.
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
        return len(self.values) if self.kind in ("category", "list") else self.size + self.flagged

    @property
    def key(self) -> tuple[str, str, bool]:
        return self.owner, self.name.casefold(), self.kind == "type"

    def __str__(self) -> str:
        return repr(self.name) + (f" of {self.owner!r}" if self.owner else "")


@dataclass(frozen=True)
class Schema:
    """The names behind a model's inputs, by which other data is put into the same order.

    Attributes:
        node_types: The name of each ``node_type``.
        relations: The name of each ``edge_type``.
        columns: Of the node features, in order. Each node type has its own, so one linear map
            of all is a projection for each type.
        edge_columns: Of the edge features.
        reading: What the dataset guessed about its files, as pairs of its own keys and values.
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
        if not text:
            return Schema()
        fields = json.loads(text)
        columns, edge_columns = (
            tuple(Column(**each | {"values": tuple(each["values"])}) for each in fields[name])
            for name in ("columns", "edge_columns")
        )
        types = tuple(fields["node_types"]), tuple(fields["relations"])
        return Schema(*types, columns, edge_columns, tuple(map(tuple, fields["reading"])))


@dataclass(frozen=True, eq=False)
class Names:
    """The user's words for a graph's nodes and labels.

    Attributes:
        ids: Text, indexed by ``n_id``. It is unique within a node type and a graph.
        classes: The name of each class, or of each column of a wider ``y``.
        graphs: The id of each graph of a collection.
        undirected: Whether each edge is there in both directions, as one relation.
    """

    ids: pa.Array | None = None
    classes: tuple[str, ...] = ()
    graphs: tuple[str, ...] = ()
    undirected: bool = False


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
    return torch.from_numpy(offsets), torch.from_numpy(
        np.frombuffer(data, "u1", offsets[-1]).copy()
    )


def from_text_arrays(ends: Tensor, data: Tensor) -> pa.Array:
    """The inverse of :func:`text_arrays`, which copies nothing."""
    buffers = [None, pa.py_buffer(ends.numpy()), pa.py_buffer(data.numpy())]
    return pa.Array.from_buffers(pa.large_string(), len(ends) - 1, buffers)


def starts(columns: Sequence[Column]) -> Iterator[tuple[Column, int]]:
    """Each column with its first position in the matrix."""
    position = 0
    for column in columns:
        yield column, position
        position += column.width


def feature_matrix(parts: Sequence[Encoded], count: int, dense: bool = False) -> Any:
    """The parts side by side, sparse if that is faster; None without any."""
    width = sum(part.column.width for part in parts)
    if not width:
        return None
    if (
        len(parts) == 1
        and parts[0].rows is None
        and not (dense and sparse.issparse(parts[0].matrix))
    ):
        return parts[0].matrix
    filled = sum(
        p.matrix.nnz if sparse.issparse(p.matrix) else np.count_nonzero(p.matrix) for p in parts
    )
    placed = zip(parts, (start for _, start in starts([p.column for p in parts])), strict=True)
    if dense or width < SPARSE_WIDTH or filled > SPARSE_DENSITY * count * width:
        x = np.zeros((count, width), np.float32)
        for part, start in placed:
            values = part.matrix.toarray() if sparse.issparse(part.matrix) else part.matrix
            x[slice(None) if part.rows is None else part.rows, start : start + values.shape[1]] = (
                values
            )
        return x
    entries = []
    for part, start in placed:
        coo = sparse.coo_array(part.matrix, dtype=np.float32)
        entries.append(
            (coo.data, coo.row if part.rows is None else part.rows[coo.row], coo.col + start)
        )
    values, rows, cols = map(np.concatenate, zip(*entries, strict=True))
    return sparse.coo_array((values, (rows, cols)), (count, width))


def node_inputs(
    parts: list[Encoded], types: np.ndarray | None, names: Sequence[str], count: int
) -> tuple[Any, tuple[Column, ...], dict[str, np.ndarray]]:
    """The features, their columns, and the node attributes that go with them.

    Args:
        parts: The user's features.
        types: ``[count]`` positions in ``names``, or None for a graph without types.
        names: Of the node types.
        count: The number of nodes.
    """
    attributes = {}
    if types is not None:
        attributes["node_type"], owners = types.astype(np.int64), {p.column.owner for p in parts}
        bare = np.array([name not in owners for name in names])[types]
        if bare.any():
            attributes["embedding_row"] = np.where(bare, bare.cumsum() - 1, -1)
        for index, name in enumerate(names):
            rows = np.flatnonzero(types == index)
            ones = np.ones((len(rows), 1), np.float32)
            parts = [*parts, Encoded(Column("type", "type", name), ones, rows)]
    return feature_matrix(parts, count), tuple(part.column for part in parts), attributes
