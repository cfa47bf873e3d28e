"""Sparse structure, compressed by row."""

import threading

import numpy as np
import torch
from torch import Tensor

from lightning_gnn._cpu.jit import array
from lightning_gnn.graph import kernels
from lightning_gnn.graph.cache import Cached, digest
from lightning_gnn.graph.devices import placed
from lightning_gnn.graph.rows import gathered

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
        self._host: CSR | None = None

    @staticmethod
    def from_pairs(row: Tensor, col: Tensor, num_rows: int, num_cols: int) -> tuple["CSR", Tensor]:
        """Sort pairs by row, stably. Also returns the pair that each slot came from."""
        if row.is_cpu:
            rowptr, order = map(torch.from_numpy, kernels.counting_sort(array(row.int()), num_rows))
        else:
            rising, order = row.sort(stable=True)  # bincount would wait for the device
            rowptr = torch.searchsorted(
                rising, torch.arange(num_rows + 1, device=row.device, dtype=row.dtype)
            )
        return CSR(rowptr, gathered(col.int(), order), num_cols), order

    @property
    def device(self) -> torch.device:
        return self.col.device

    @property
    def host(self) -> "CSR | None":
        """The same on the CPU, if it came from there: it can be read without waiting."""
        return self if self.col.is_cpu else self._host

    @property
    def counts(self) -> Tensor:
        """``[rows]``: the slots in each row."""
        return self.cached("counts", self.rowptr.diff)

    @property
    def row(self) -> Tensor:
        """``[slots]`` int32: the row of each slot."""

        def make() -> Tensor:
            if self.col.is_cpu:
                return torch.from_numpy(kernels.rows(array(self.rowptr), self.num_edges))
            return torch.repeat_interleave(self.counts.int(), output_size=self.num_edges)

        return self.cached("row", make)

    @property
    def fingerprint(self) -> str:
        """A hash of the structure. For the CPU."""
        return self.cached("fingerprint", lambda: digest({"rowptr": self.rowptr, "col": self.col}))

    def rows_of(self, slots: Tensor) -> Tensor:
        """The rows of a few slots, without making :attr:`row` for all."""
        return torch.searchsorted(self.rowptr, slots, right=True) - 1

    def loops(self) -> Tensor:
        """The slots on the diagonal. For the CPU."""
        return torch.from_numpy(kernels.diagonal(array(self.rowptr), array(self.col)))

    def transposed(self) -> tuple["CSR", Tensor]:
        """The transpose, and for each of its slots the slot here."""
        return self.cached(
            "transposed", lambda: CSR.from_pairs(self.col, self.row, self.num_cols, self.num_rows)
        )

    def head(self, rows: int, num_cols: int) -> "CSR":
        """The first rows, whose columns all lie below ``num_cols``. Shares memory."""
        host = self._host and self._host.head(rows, num_cols)
        count = host.num_edges if host else int(self.rowptr[rows])
        part = CSR(self.rowptr[: rows + 1], self.col[:count], num_cols)
        part._host = host
        return part

    def with_one_loop(self) -> tuple[Tensor, "CSR", Tensor]:
        """Each row without its own column, and then with it at the end.

        Returns the slots that stay, the structure, and where each of its slots finds its value in
        ``cat([values of those slots, row values])``.
        """
        host, size = self.host, self.num_rows
        is_loop = self.row == self.col
        count = self.num_edges - (int(is_loop.sum()) if host is None else len(host.loops()))
        stay = torch.arange(self.num_edges, device=self.device)
        rows, rowptr = torch.arange(size + 1, device=self.device), self.rowptr
        if count < self.num_edges:
            stay, rowptr = is_loop.byte().argsort(stable=True)[:count], pointers(~is_loop)[rowptr]
        rowptr, origin = rowptr + rows, rowptr.new_empty(count + size)
        places = torch.arange(count, device=self.device)
        origin.index_copy_(0, places + self.row.index_select(0, stay), places)
        origin.index_copy_(0, rowptr[1:] - 1, count + rows[:-1])
        col = torch.cat([self.col.index_select(0, stay), rows[:-1].int()]).index_select(0, origin)
        return stay, CSR(rowptr, col, self.num_cols), origin

    def keep(self, mask: Tensor) -> "CSR":
        """Only the slots where ``mask`` is true."""
        return CSR(pointers(mask)[self.rowptr], self.col[mask], self.num_cols)

    def take(self, rows: Tensor) -> tuple["CSR", Tensor]:
        """The given rows in their order, and the slots that they came from."""
        starts = gathered(self.rowptr[:-1], rows)
        counts = gathered(self.rowptr[1:], rows) - starts
        rowptr = pointers(counts)
        if self.col.is_cpu:
            found = kernels.take(*map(array, (rowptr, self.col, starts)))
            col, slots = map(torch.from_numpy, found)
            return CSR(rowptr, col, self.num_cols), slots
        slots = torch.repeat_interleave(starts - rowptr[:-1], counts)
        slots += torch.arange(len(slots), device=self.device)
        return CSR(rowptr, self.col[slots], self.num_cols), slots

    def with_missing_loops(self) -> tuple["CSR", Tensor]:
        """:meth:`with_loops` for the rows that lack their own column."""
        host, loops = self.host, (self.row == self.col).int()
        count = None if host is None else self.num_rows - len(host.col[host.loops()].unique())
        return self.with_loops(
            loops.new_zeros(self.num_rows).index_add_(0, self.row, loops) == 0, count
        )

    def with_loops(self, rows: Tensor, count: int | None = None) -> tuple["CSR", Tensor]:
        """Append ``(i, i)`` to the rows where the mask is true: ``count``, if that is known.

        Also returns where each new slot finds its value in ``cat([slot values, row values])``.
        """
        added = pointers(rows)
        rowptr, looped = self.rowptr + added, (~rows).byte().argsort(stable=True)
        looped = looped[: int(added[-1]) if count is None else count]
        origin = rowptr.new_empty(self.num_edges + len(looped))
        slots = torch.arange(self.num_edges, device=self.device)
        origin[slots + added[self.row]] = slots
        origin[rowptr[looped + 1] - 1] = self.num_edges + looped
        diagonal = torch.arange(self.num_rows, dtype=torch.int32, device=self.device)
        return CSR(rowptr, torch.cat([self.col, diagonal])[origin], self.num_cols), origin

    def beside_own(self) -> tuple["CSR", Tensor]:
        """Twice the rows: row ``2 i`` has only the column ``i``, and row ``2 i + 1`` is row ``i``.

        Also returns the slot that each new one came from, or ``num_edges`` for those added.
        """
        if self.col.is_cpu:
            found = kernels.beside_own(array(self.rowptr), array(self.col))
            rowptr, col, origin = map(torch.from_numpy, found)
            return CSR(rowptr, col, self.num_cols), origin
        rows, slots = (torch.arange(n, device=self.device) for n in (self.num_rows, self.num_edges))
        counts = torch.stack([torch.ones_like(rows), self.counts], 1).flatten()
        places, size = slots + self.row + 1, self.num_rows + self.num_edges
        col = torch.repeat_interleave(rows, self.counts + 1, output_size=size).int()
        origin = slots.new_full((size,), self.num_edges).index_copy_(0, places, slots)
        return CSR(pointers(counts), col.index_copy_(0, places, self.col), self.num_cols), origin

    def among(self, nodes: Tensor, groups: Tensor | None = None) -> tuple["CSR", Tensor]:
        """The slots between distinct ``nodes``, renumbered in their order, and their origin.

        With ``groups``, pointers into ``nodes``, each group is on its own, and a node may be in
        several.
        """
        groups = torch.tensor([0, len(nodes)]) if groups is None else groups
        arrays = map(array, (self.rowptr, self.col, nodes, groups))
        found = kernels.induce(*arrays, blank(self.num_cols))
        rowptr, col, slots = map(torch.from_numpy, found)
        return CSR(rowptr, col, len(nodes)), slots

    def to(self, device: torch.device) -> "CSR":
        if device == self.device:
            return self

        def move() -> CSR:
            there = CSR(placed(self.rowptr, device), placed(self.col, device), self.num_cols)
            # A view, since a reference to this object would form a cycle through its cache.
            there._host = CSR(self.rowptr, self.col, self.num_cols) if self.col.is_cpu else None
            return there

        return self.cached(device, move)


def pointers(counts: Tensor) -> Tensor:
    """The running sum of ``counts``, starting with 0."""
    return torch.cat([counts.new_zeros(1, dtype=torch.long), counts.cumsum(0)])


def blank(size: int) -> np.ndarray:
    """This thread's renumbering table: all -1, which a kernel must restore before it returns."""
    table = getattr(_local, "table", None)
    if table is None or len(table) < size:
        table = _local.table = np.full(size, -1, np.int32)
    return table
