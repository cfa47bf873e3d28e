"""Layer arithmetic on features in any form: dense, not yet gathered, or sparse."""

from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_gnn import clock
from lightning_gnn.graph.csr import CSR
from lightning_gnn.graph.features import Features, LazyRows, SparseRows, dense
from lightning_gnn.jit import array
from lightning_gnn.ops import backend, kernels
from lightning_gnn.ops.products import spmm

# What a multiply-add costs along an edge, in those of a dense product.
EDGE_COST = 8

F = TypeVar("F", Tensor, Features)


def linear(x: Features, layer: nn.Linear) -> Tensor:
    """``layer(x)``. Sparse rows are never made dense."""
    out = _project(x, layer.weight)
    return out if layer.bias is None else out.add_(layer.bias)


def propagate(csr: CSR, x: Features, weight: Tensor | None, layer: nn.Linear) -> Tensor:
    """``layer(spmm(csr, x, weight))``, with the two products in the cheaper order."""
    wide, narrow = layer.in_features, layer.out_features
    sum_first = csr.num_edges * wide * EDGE_COST + csr.num_rows * wide * narrow
    project_first = csr.num_edges * narrow * EDGE_COST + csr.num_cols * wide * narrow
    if isinstance(x, SparseRows) or project_first < sum_first:
        out = spmm(csr, _project(x, layer.weight), weight)
        return out if layer.bias is None else out + layer.bias
    if isinstance(x, LazyRows) and backend.compiled(x.store):
        with clock.section("fetch"):  # the sum costs next to nothing beside reading the rows
            sums = spmm(CSR(csr.rowptr, x.index.int()[csr.col], len(x.store)), x.store, weight)
    else:
        sums = spmm(csr, dense(x), weight)
    return layer(sums.to(layer.weight.dtype))


def dropout(x: F, p: float, training: bool = True) -> F:
    """Dropout that follows torch's seed. On sparse rows it touches only the non-zeros."""
    if not training or p == 0:
        return x
    if isinstance(x, SparseRows):
        return SparseRows(x.csr, dropout(x.values, p))
    values = dense(x)
    if not backend.compiled(values) or not 0 < p < 1 or values.numel() >= 2**32:
        return functional.dropout(values, p)
    return _Dropout.apply(values, int(torch.randint(2**62, ())), p)


def _project(x: Features, matrix: Tensor) -> Tensor:
    if isinstance(x, SparseRows):
        return spmm(x.csr, matrix.t(), x.values)
    return functional.linear(dense(x), matrix)


class _Dropout(torch.autograd.Function):
    """The mask is a hash of a key, so it is cheap to draw and need not be kept."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, key: int, p: float) -> Tensor:
        ctx.key, ctx.p = key, p
        out, limit = backend.empty(x, *x.shape), min(round((1 - p) * 2**32), 2**32 - 1)
        kernels.drop(array(x).reshape(-1), key, limit, 1 / (1 - p), array(out).reshape(-1))
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        return _Dropout.apply(grad, ctx.key, ctx.p), None, None
