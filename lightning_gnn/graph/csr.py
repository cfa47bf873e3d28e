"""A sparse matrix's structure in the compressed sparse row (CSR) format."""

from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from lightning_gnn.errors import InputError
from lightning_gnn.graph import bounds, kernels
from lightning_gnn.graph.cache import Cached, digest, memoized
from lightning_gnn.graph.devices import placed
from lightning_gnn.graph.kernels import on_tensors
from lightning_gnn.graph.renumbering import renumbering_table
from lightning_gnn.graph.rows import gathered
from lightning_gnn.graph.tracing import tracing
from lightning_gnn.graph.virtual import VirtualTensor

_by_arrays: WeakValueDictionary[tuple[object, ...], "CSR"] = WeakValueDictionary()


class CSR(Cached):
    """Edges grouped by destination, in the compressed sparse row format.

    It holds the same edges as an ``edge_index`` that is sorted by its second row. As in PyG's
    ``adj_t``, a row is a destination and a column is a source:

        edge_index = stack([csr.col, csr.row])
        node i receives messages from col[rowptr[i] : rowptr[i + 1]]

    A **slot** is the position of an edge in ``col``. A CSR holds no values: edge weights, edge
    features and attention scores are separate tensors with one row for each slot. A method that
    reorders or drops edges therefore also returns an index with which to gather such tensors.

    The arrays are checked once, and must not be written to afterwards.

    Args:
        rowptr: ``[rows + 1]`` int64. Row ``i`` has the slots ``rowptr[i]:rowptr[i + 1]``.
        col: ``[edges]`` int32, the column of each slot.
        num_cols: The number of columns.

    Example:
        >>> import torch
        >>> from lightning_gnn.graph import CSR
        >>> source, destination = torch.tensor([[0, 1, 2], [2, 0, 0]])
        >>> csr, order = CSR.from_pairs(destination, source, 3, 3)
        >>> csr.rowptr.tolist(), csr.col.tolist(), order.tolist()
        ([0, 2, 2, 3], [1, 2, 0], [1, 2, 0])
    """

    rowptr: Tensor
    col: Tensor
    num_rows: int
    num_cols: int
    num_edges: int
    _is_traced = False  # whether its operations must go through torch's dispatcher
    # Sizes that neither a traced program nor a GPU's host can read from the arrays: the number of
    # self-loops, and for each hop of a mini-batch that of its first rows' edges and self-loops.
    _num_loops: int | None = None
    _hop_sizes: tuple[tuple[int, int], ...] = ()
    _longer: "CSR | None" = None  # on a GPU, that of which this one is the first rows

    def __init__(self, rowptr: Tensor, col: Tensor, num_cols: int) -> None:
        bounds.check_size("num_cols", num_cols)
        bounds.check_indices("col", col, num_cols)
        bounds.check_pointers("rowptr", rowptr, col.shape[0])
        self._set(rowptr, col, num_cols)

    @staticmethod
    def _trusted(rowptr: Tensor, col: Tensor, num_cols: int) -> "CSR":
        """A CSR of arrays that are known to be valid, which are therefore not read."""
        csr = CSR.__new__(CSR)
        csr._set(rowptr, col, num_cols)
        return csr

    @staticmethod
    def _traced(rowptr: Tensor, col: Tensor, num_cols: int) -> "CSR":
        """The CSR in the backward pass of a registered operation, which may be traced."""
        csr = CSR.__new__(CSR)
        csr._is_traced = True
        csr._set(rowptr, col, num_cols)
        return csr

    @staticmethod
    def _known(rowptr: Tensor, col: Tensor, num_cols: int) -> "CSR":
        """The CSR that has these arrays, with its caches; or else a new one, checked."""
        if (csr := _by_arrays.get(_identity(rowptr, col, num_cols))) is not None:
            return csr
        if col.is_cpu:
            return CSR(rowptr, col, num_cols)
        bounds.assert_on_device(rowptr, col, num_cols)
        return CSR._trusted(rowptr, col, num_cols)

    def _set(self, rowptr: Tensor, col: Tensor, num_cols: int) -> None:
        self.rowptr = rowptr.long().contiguous()
        self.col = col.int().contiguous()
        self.num_rows = rowptr.shape[0] - 1
        self.num_cols = num_cols
        self.num_edges = col.shape[0]
        self._host: CSR | None = None
        if not (self._is_traced or tracing() or isinstance(col, VirtualTensor)):
            _by_arrays.setdefault(_identity(self.rowptr, self.col, num_cols), self)

    @property
    def _is_readable(self) -> bool:
        """Whether the compiled loops can read the arrays."""
        return self.col.is_cpu and not tracing()

    @staticmethod
    def from_pairs(row: Tensor, col: Tensor, num_rows: int, num_cols: int) -> tuple["CSR", Tensor]:
        """Sort pairs by row, stably. Also returns for each slot the position of its pair."""
        for name, indices, size in (("row", row, num_rows), ("col", col, num_cols)):
            bounds.check_size(f"num_{name}s", size)
            bounds.check_indices(name, indices, size)
        if len(row) != len(col):
            raise InputError(f"row has {len(row)} entries and col {len(col)}. Make them equal.")
        return CSR._sorted(row, col, num_rows, num_cols)

    @staticmethod
    def _sorted(row: Tensor, col: Tensor, num_rows: int, num_cols: int) -> tuple["CSR", Tensor]:
        if row.is_cpu and not tracing():
            rowptr, order = on_tensors(kernels.counting_sort, row.int(), num_rows)
        else:
            sorted_rows, order = row.sort(stable=True)  # bincount would wait for the device
            all_rows = torch.arange(num_rows + 1, device=row.device, dtype=row.dtype)
            rowptr = torch.searchsorted(sorted_rows, all_rows)
        return CSR._trusted(rowptr, gathered(col.int(), order), num_cols), order

    @property
    def device(self) -> torch.device:
        """Where ``rowptr`` and ``col`` are."""
        return self.col.device

    @property
    def host(self) -> "CSR | None":
        """This CSR on the CPU, if it came from there. Reading it does not wait for a GPU."""
        return self if self.col.is_cpu else self._host

    @property
    def counts(self) -> Tensor:
        """``[rows]`` the number of edges in each row."""
        return self.cached("counts", self.rowptr.diff)

    @property
    @memoized
    def row(self) -> Tensor:
        """``[edges]`` int32, the row of each slot."""
        if self._longer is not None and not tracing():
            return self._longer.row[: self.num_edges]
        return _rows(self.rowptr, self.num_edges)

    @property
    @memoized
    def fingerprint(self) -> str:
        """A hash of the structure. CPU only."""
        return digest({"rowptr": self.rowptr, "col": self.col})

    def rows_of(self, slots: Tensor) -> Tensor:
        """The rows of a few slots, without computing ``row`` for all of them."""
        return torch.searchsorted(self.rowptr, slots, right=True) - 1

    def loops(self) -> Tensor:
        """The slots of the self-loops. CPU only."""
        return on_tensors(kernels.diagonal, self.rowptr, self.col)

    @memoized
    def transposed(self) -> tuple["CSR", Tensor]:
        """The edges grouped by source, and for each of their slots the slot in this CSR."""
        return CSR._sorted(self.col, self.row, self.num_cols, self.num_rows)

    def head(self, rows: int, num_cols: int) -> "CSR":
        """A view of the first rows, whose columns must all lie below ``num_cols``."""
        if not 0 <= rows <= self.num_rows:
            raise InputError(f"rows={rows} cannot work. Use 0 to {self.num_rows}.")
        if self._host is None:
            return CSR(self.rowptr[: rows + 1], self.col[: int(self.rowptr[rows])], num_cols)
        return self._head(rows, num_cols, self._host.head(rows, num_cols).num_edges)

    def _head(self, rows: int, num_cols: int, edges: int, loops: int | None = None) -> "CSR":
        """``head``, where its sizes are known and its columns are known to be in range."""
        view = CSR._trusted(self.rowptr[: rows + 1], self.col[:edges], num_cols)
        view._num_loops = loops
        if self._host is not None and not tracing():
            view._host = self._host._head(rows, num_cols, edges, loops)
        if not (self.col.is_cpu or tracing()):
            view._longer = self
        return view

    def _measure(self, reach: tuple[int, ...] | None, may_have_loops: bool) -> None:
        """Note the sizes that a mini-batch's layers will ask for."""
        if not self._is_readable or (self._num_loops is not None and not reach):
            return
        loops = self.loops().numpy() if may_have_loops else np.empty(0)
        self._num_loops = len(loops)
        if reach:
            edges = self.rowptr.numpy()[list(reach[:-1])]
            self._hop_sizes = tuple(
                zip(edges.tolist(), loops.searchsorted(edges).tolist(), strict=True)
            )

    @property
    @memoized
    def _longest_row_at_most(self) -> int:
        """A bound on the number of edges in a row, which costs no read from a GPU."""
        if self.host is None or not self.num_rows:
            return self.num_edges
        return int(np.diff(self.host.rowptr.numpy()).max())

    def _count_loops(self) -> int:
        if self._num_loops is not None:
            return self._num_loops
        host = None if tracing() else self.host
        return int((self.row == self.col).sum()) if host is None else len(host.loops())

    def _renumbered(self, index: Tensor, num_cols: int) -> "CSR":
        """With the column ``index[j]`` in place of each column ``j``."""
        make = CSR if self.col.is_cpu else CSR._trusted
        return make(self.rowptr, index.int().index_select(0, self.col), num_cols)

    def keep(self, mask: Tensor) -> "CSR":
        """Only the slots where ``mask`` is true."""
        bounds.check_mask("The mask", mask, self.num_edges)
        return CSR._trusted(pointers(mask)[self.rowptr], self.col[mask], self.num_cols)

    def take(self, rows: Tensor) -> tuple["CSR", Tensor]:
        """The given rows in their order, and the slots that their edges came from."""
        bounds.check_indices("rows", rows, self.num_rows)
        starts = gathered(self.rowptr[:-1], rows)
        counts = gathered(self.rowptr[1:], rows) - starts
        rowptr = pointers(counts)
        if self._is_readable and not isinstance(self.col, VirtualTensor):
            col, slots = on_tensors(kernels.take, rowptr, self.col, starts)
        else:
            slots = torch.repeat_interleave(starts - rowptr[:-1], counts)
            slots += self._range(len(slots))
            col = self.col[slots]
        return CSR._trusted(rowptr, col, self.num_cols), slots

    def among(self, nodes: Tensor, groups: Tensor | None = None) -> tuple["CSR", Tensor]:
        """The subgraph that ``nodes`` induce, and the slots that its edges came from. CPU only.

        Args:
            nodes: Distinct nodes. The subgraph numbers them in this order.
            groups: Pointers into ``nodes``. Each group then induces a separate subgraph, and a
                node may be in several groups.
        """
        if groups is None:
            groups = torch.tensor([0, len(nodes)])
        bounds.check_indices("nodes", nodes, min(self.num_rows, self.num_cols))
        bounds.check_pointers("groups", groups, len(nodes))
        if isinstance(self.col, VirtualTensor) and len(groups) == 2:
            return self._among_by_rows(nodes)
        table = renumbering_table(self.num_cols)
        rowptr, col, slots = on_tensors(
            kernels.induce, self.rowptr, self.col, self.num_cols, nodes.long(), groups.long(), table
        )
        return CSR._trusted(rowptr, col, len(nodes)), slots

    def _among_by_rows(self, nodes: Tensor) -> tuple["CSR", Tensor]:
        """``among`` for one group. It reads only their rows, and has no kernel to compile."""
        rows, slots = self.take(nodes)
        position = torch.full((self.num_cols,), -1, dtype=torch.int32)
        col = position.index_put_((nodes,), torch.arange(len(nodes), dtype=torch.int32))[rows.col]
        return CSR._trusted(rows.rowptr, col, len(nodes)).keep(col >= 0), slots[col >= 0]

    def with_one_loop(self) -> tuple[Tensor, "CSR", Tensor]:
        """Remove all self-loops, and then append exactly one to each row.

        Returns:
            The slots that are kept, the new CSR, and for each of its slots an index into
            ``cat([values of the kept slots, values of the rows' loops])``.
        """
        kept, csr, places = self._with_one_loop()
        positions = self._range(len(places))
        origin = (csr.row.long() + len(places)).index_copy_(0, places, positions)
        return positions if kept is None else kept, csr, origin

    @memoized
    def _with_one_loop(self) -> tuple[Tensor | None, "CSR", Tensor]:
        """The slots that are kept (None: all), the new CSR, and their places in it."""
        self._check_loops_fit()
        kept, rowptr, row, col = None, self.rowptr, self.row, self.col
        if count := self._count_loops():
            is_loop = row == col
            kept = is_loop.byte().argsort(stable=True)[: self.num_edges - count]
            rowptr, row, col = pointers(~is_loop)[rowptr], row[kept], col[kept]
        places = self._range(col.shape[0]) + row
        size = col.shape[0] + self.num_rows
        rowptr = rowptr + self._range(self.num_rows + 1)
        new_row = _rows(rowptr, size)
        csr = CSR._trusted(rowptr, new_row.index_copy(0, places, col), self.num_cols)
        if not tracing():
            csr.remember(row=new_row)
        return kept, csr, places

    def _check_loops_fit(self) -> None:
        if self.num_rows > self.num_cols:
            raise InputError(
                f"{self.num_rows} rows have no self-loops among {self.num_cols} columns."
            )

    def with_missing_loops(self) -> tuple["CSR", Tensor]:
        """``with_loops`` for the rows that have no self-loop."""
        host = self.host
        is_loop = (self.row == self.col).int()
        loop_counts = is_loop.new_zeros(self.num_rows).index_add_(0, self.row, is_loop)
        missing = None if host is None else self.num_rows - len(host.col[host.loops()].unique())
        return self.with_loops(loop_counts == 0, missing)

    def with_loops(self, rows: Tensor, count: int | None = None) -> tuple["CSR", Tensor]:
        """Append a self-loop to some rows.

        Args:
            rows: ``[rows]`` a mask of the rows that get one.
            count: How many do, if that is known. It saves waiting for a GPU.

        Returns:
            The new CSR, and for each of its slots an index into
            ``cat([values of the slots, values of the rows' loops])``.
        """
        bounds.check_mask("rows", rows, self.num_rows)
        added = pointers(rows)
        rowptr = self.rowptr + added
        count = int(added[-1]) if count is None or self._is_readable else count
        looped = (~rows).byte().argsort(stable=True)[:count]
        origin = rowptr.new_empty(self.num_edges + looped.shape[0])
        slots = self._range(self.num_edges)
        origin[slots + added[self.row]] = slots
        origin[rowptr[looped + 1] - 1] = self.num_edges + looped
        diagonal = torch.arange(self.num_rows, dtype=torch.int32, device=self.device)
        make = CSR if self.col.is_cpu or self.num_rows > self.num_cols else CSR._trusted
        return make(rowptr, torch.cat([self.col, diagonal])[origin], self.num_cols), origin

    def beside_own(self) -> tuple["CSR", Tensor]:
        """Twice the rows: row ``2 i`` has only the column ``i``, and row ``2 i + 1`` is row ``i``.

        One sparse product then gives each node's features beside the sum over its neighbours.

        Returns:
            The new CSR, and the slot that each of its edges came from, or ``num_edges`` if none.
        """
        if self._is_readable:
            rowptr, col, origin = on_tensors(kernels.interleave_identity, self.rowptr, self.col)
        else:
            rows = self._range(self.num_rows)
            slots = self._range(self.num_edges)
            new_slots = slots + self.row + 1
            size = self.num_rows + self.num_edges
            rowptr = pointers(torch.stack([torch.ones_like(rows), self.counts], 1).flatten())
            col = torch.repeat_interleave(rows, self.counts + 1, output_size=size).int()
            col.index_copy_(0, new_slots, self.col)
            origin = slots.new_full((size,), self.num_edges).index_copy_(0, new_slots, slots)
        return CSR(rowptr, col, self.num_cols), origin

    def to(self, device: torch.device) -> "CSR":
        """This CSR on a device. It is copied there only once."""
        if device == self.device:
            return self

        def move() -> CSR:
            return self._as(placed(self.rowptr, device), placed(self.col, device))

        return self.cached(device, move)

    def _as(self, rowptr: Tensor, col: Tensor) -> "CSR":
        """The same edges, in copies of the arrays on another device."""
        moved = CSR._trusted(rowptr, col, self.num_cols)
        moved._num_loops, moved._hop_sizes = self._num_loops, self._hop_sizes
        if self.col.is_cpu:
            # A view, since a reference to this object would form a cycle through its cache.
            moved._host = CSR._trusted(self.rowptr, self.col, self.num_cols)
        return moved

    def _range(self, count: int) -> Tensor:
        return torch.arange(count, device=self.device)


def pointers(counts: Tensor) -> Tensor:
    """The running sum of ``counts``, starting with 0."""
    return torch.cat([counts.new_zeros(1, dtype=torch.long), counts.cumsum(0)])


def without_hidden(csr: CSR, slots: Tensor, hidden: Tensor | None) -> tuple[CSR, Tensor]:
    """Edges that came from a graph's ``slots``, and those slots, without the ``hidden`` ones."""
    if hidden is None or not len(hidden):
        return csr, slots
    visible = ~torch.isin(slots, hidden)
    return csr.keep(visible), slots[visible]


def _rows(rowptr: Tensor, num_edges: int) -> Tensor:
    if rowptr.is_cpu and not tracing():
        return on_tensors(kernels.expand_rowptr, rowptr, num_edges)
    slots = torch.arange(num_edges, device=rowptr.device)
    return torch.searchsorted(rowptr[1:], slots, right=True, out_int32=True)


def _identity(rowptr: Tensor, col: Tensor, num_cols: int) -> tuple[object, ...]:
    """Equal for views of the same memory, which stays taken as long as a CSR holds it."""
    return *((a.data_ptr(), a.shape, a.stride(), a.dtype) for a in (rowptr, col)), num_cols
