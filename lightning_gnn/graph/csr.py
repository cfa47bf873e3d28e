"""Sparse structure, compressed by row."""

import threading

import numpy as np
import torch
from torch import Tensor

from lightning_gnn.graph.cache import Cached
from lightning_gnn.jit import array, kernel

_local = threading.local()


class CSR(Cached):
    """Which columns each row has. In a graph a row is a destination and a column a source.

    Values are kept apart, one for each *slot*: a position in ``col``.

    Args:
        rowptr: ``[rows + 1]`` int64. Row ``i`` has the slots ``rowptr[i]:rowptr[i + 1]``.
        col: ``[slots]`` int32.
        num_cols: The number of columns.
    """

    def __init__(self, rowptr: Tensor, col: Tensor, num_cols: int) -> None:
        self.rowptr = rowptr.long().contiguous()
        self.col = col.int().contiguous()
        self.num_rows = rowptr.shape[0] - 1
        self.num_cols = num_cols
        self.num_edges = col.shape[0]

    @staticmethod
    def from_pairs(row: Tensor, col: Tensor, num_rows: int, num_cols: int) -> tuple["CSR", Tensor]:
        """Sort pairs by row, stably. Also returns the pair that each slot came from."""
        if row.is_cpu:
            rowptr, order = map(torch.from_numpy, _counting_sort(array(row.int()), num_rows))
        else:
            rowptr, order = (
                pointers(torch.bincount(row, minlength=num_rows)),
                row.argsort(stable=True),
            )
        return CSR(rowptr, col.int()[order], num_cols), order

    @property
    def device(self) -> torch.device:
        return self.col.device

    @property
    def counts(self) -> Tensor:
        """``[rows]``: the slots in each row."""
        return self.cached("counts", self.rowptr.diff)

    @property
    def row(self) -> Tensor:
        """``[slots]`` int32: the row of each slot."""
        return self.cached(
            "row", lambda: torch.repeat_interleave(self.counts.int(), output_size=self.num_edges)
        )

    def transposed(self) -> tuple["CSR", Tensor]:
        """The transpose, and for each of its slots the slot here."""
        return self.cached(
            "transposed", lambda: CSR.from_pairs(self.col, self.row, self.num_cols, self.num_rows)
        )

    def head(self, rows: int, num_cols: int) -> "CSR":
        """The first rows, whose columns all lie below ``num_cols``. Shares memory."""
        return CSR(self.rowptr[: rows + 1], self.col[: int(self.rowptr[rows])], num_cols)

    def keep(self, mask: Tensor) -> "CSR":
        """Only the slots where ``mask`` is true."""
        return CSR(pointers(mask)[self.rowptr], self.col[mask], self.num_cols)

    def take(self, rows: Tensor) -> tuple["CSR", Tensor]:
        """The given rows in their order, and the slots that they came from."""
        starts = self.rowptr[rows]
        counts = self.rowptr[rows + 1] - starts
        rowptr = pointers(counts)
        slots = torch.repeat_interleave(starts - rowptr[:-1], counts)
        slots += torch.arange(len(slots), device=self.device)
        return CSR(rowptr, self.col[slots], self.num_cols), slots

    def with_loops(self, rows: Tensor) -> tuple["CSR", Tensor]:
        """Append ``(i, i)`` to the rows where the mask is true.

        Also returns where each new slot finds its value in ``cat([slot values, row values])``.
        """
        added = pointers(rows)
        rowptr, looped = self.rowptr + added, rows.nonzero().squeeze(1)
        origin = rowptr.new_empty(self.num_edges + len(looped))
        slots = torch.arange(self.num_edges, device=self.device)
        origin[slots + added[self.row]] = slots
        origin[rowptr[looped + 1] - 1] = self.num_edges + looped
        diagonal = torch.arange(self.num_rows, dtype=torch.int32, device=self.device)
        return CSR(rowptr, torch.cat([self.col, diagonal])[origin], self.num_cols), origin

    def among(self, nodes: Tensor) -> tuple["CSR", Tensor]:
        """The slots between distinct ``nodes``, renumbered in their order, and their origin."""
        found = _induce(array(self.rowptr), array(self.col), array(nodes), blank(self.num_cols))
        rowptr, col, slots = map(torch.from_numpy, found)
        return CSR(rowptr, col, len(nodes)), slots

    def to(self, device: torch.device) -> "CSR":
        if device == self.device:
            return self
        return self.cached(
            device, lambda: CSR(self.rowptr.to(device), self.col.to(device), self.num_cols)
        )


def pointers(counts: Tensor) -> Tensor:
    """The running sum of ``counts``, starting with 0."""
    return torch.cat([counts.new_zeros(1, dtype=torch.long), counts.cumsum(0)])


def blank(size: int) -> np.ndarray:
    """This thread's renumbering table: all -1, which a kernel must restore before it returns."""
    table = getattr(_local, "table", None)
    if table is None or len(table) < size:
        table = _local.table = np.full(size, -1, np.int32)
    return table


@kernel
def _counting_sort(keys: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    pointer = np.zeros(size + 2, np.int64)
    for key in keys:
        pointer[key + 2] += 1
    for i in range(2, size + 2):
        pointer[i] += pointer[i - 1]
    order = np.empty(len(keys), np.int64)
    for i in range(len(keys)):
        order[pointer[keys[i] + 1]] = i
        pointer[keys[i] + 1] += 1
    return pointer[: size + 1], order


@kernel
def _induce(
    rowptr: np.ndarray, col: np.ndarray, nodes: np.ndarray, local: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    most = 0
    for node in nodes:
        most += rowptr[node + 1] - rowptr[node]
    new_rowptr = np.zeros(len(nodes) + 1, np.int64)
    new_col, slots = np.empty(most, np.int32), np.empty(most, np.int64)
    for i in range(len(nodes)):
        local[nodes[i]] = i
    count = 0
    for i in range(len(nodes)):
        for slot in range(rowptr[nodes[i]], rowptr[nodes[i] + 1]):
            if local[col[slot]] >= 0:
                new_col[count], slots[count] = local[col[slot]], slot
                count += 1
        new_rowptr[i + 1] = count
    for node in nodes:
        local[node] = -1
    return new_rowptr, new_col[:count].copy(), slots[:count].copy()
