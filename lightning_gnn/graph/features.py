"""Node features in three forms: a tensor, rows not yet gathered, or sparse rows."""

from dataclasses import dataclass
from typing import TypeAlias

import torch
from torch import Tensor

from lightning_gnn._support import clock
from lightning_gnn.graph.csr import CSR
from lightning_gnn.graph.devices import placed
from lightning_gnn.graph.rows import gathered
from lightning_gnn.graph.tracing import tracing
from lightning_gnn.graph.virtual import VirtualTensor

# Features at most this dense and at least this wide are faster as sparse rows.
SPARSE_DENSITY = 0.15
SPARSE_WIDTH = 64


@dataclass(frozen=True, eq=False)
class LazyRows:
    """``store[index]``, which a first layer can aggregate without making the copy."""

    store: Tensor
    index: Tensor

    @property
    def shape(self) -> tuple[int, int]:
        return self.index.shape[0], self.store.shape[1]


@dataclass(frozen=True, eq=False)
class SparseRows:
    """A matrix that is mostly zeros, such as a bag of words."""

    csr: CSR
    values: Tensor

    @property
    def shape(self) -> tuple[int, int]:
        return self.csr.num_rows, self.csr.num_cols


Features: TypeAlias = Tensor | LazyRows | SparseRows


def stored(x: Tensor) -> Tensor | SparseRows:
    """The matrix ``x`` as a graph stores it: sparse rows if it is sparse or mostly zeros."""
    if x.layout is torch.strided:
        if x.shape[1] < SPARSE_WIDTH or x.count_nonzero() > SPARSE_DENSITY * x.numel():
            return x.contiguous()
        row, col = x.nonzero(as_tuple=True)
        values = x[row, col]
    else:
        coo = x.to_sparse_coo().coalesce()
        row, col = coo.indices()
        values = coo.values()
    csr, order = CSR.from_pairs(row, col, *x.shape)
    return SparseRows(csr, values[order])


def dense(x: Features) -> Tensor:
    """``x`` as an ordinary tensor."""
    if isinstance(x, LazyRows):
        if tracing():
            return x.store.index_select(0, x.index)
        with clock.section("fetch"):
            return gathered(x.store, x.index)
    if isinstance(x, SparseRows):
        return x.values.new_zeros(x.shape).index_put((x.csr.row, x.csr.col), x.values)
    return x


def widened(x: Features) -> Tensor:
    """``x`` as an ordinary tensor. Half precision is for storage, and layers expect more."""
    rows = dense(x)
    return rows.float() if rows.dtype is torch.float16 else rows


def take(x: Features, index: Tensor) -> Features:
    """The rows ``index``. Dense ones are gathered only when they are needed."""
    if isinstance(x, SparseRows):
        with clock.section("fetch"):
            csr, slots = x.csr.take(index)
            return SparseRows(csr, x.values[slots])
    if isinstance(x, VirtualTensor):  # no kernel can read it in place
        with clock.section("fetch"):
            return x.rows(index)
    return LazyRows(x.store, x.index[index]) if isinstance(x, LazyRows) else LazyRows(x, index)


def head(x: Features, rows: int) -> Features:
    """The first rows."""
    if rows == x.shape[0]:
        return x
    if isinstance(x, SparseRows) and tracing():
        # No size may depend on values, so the later rows' entries join the last row, as zeros.
        rowptr = torch.cat([x.csr.rowptr[:rows], x.csr.rowptr[-1:]])
        values = x.values.where(x.csr.row < rows, 0)
        return SparseRows(CSR._trusted(rowptr, x.csr.col, x.csr.num_cols), values)
    if isinstance(x, SparseRows):
        csr = x.csr.head(rows, x.csr.num_cols)
        return SparseRows(csr, x.values[: csr.num_edges])
    return LazyRows(x.store, x.index[:rows]) if isinstance(x, LazyRows) else x[:rows]


def moved(x: Features, device: torch.device | None, dtype: torch.dtype | None = None) -> Features:
    """``x`` on a device and in a precision. None leaves either as it is."""
    if isinstance(x, SparseRows):
        return SparseRows(
            x.csr.to(device or x.csr.device),
            placed(x.values, device or x.values.device).to(dtype=dtype),
        )
    if (
        isinstance(x, LazyRows)
        and device in (None, x.store.device)
        and dtype in (None, x.store.dtype)
    ):
        return x
    rows = dense(x)
    return placed(rows, device or rows.device).to(dtype=dtype)
