"""Layer arithmetic on features in any form: dense, not yet gathered, or sparse."""

import math
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_gnn._cpu.jit import array, evenly, over_ranges
from lightning_gnn._support import clock
from lightning_gnn.errors import InputError
from lightning_gnn.graph.csr import CSR
from lightning_gnn.graph.features import Features, LazyRows, SparseRows, dense, head
from lightning_gnn.ops import backend
from lightning_gnn.ops.backends.cpu import kernels
from lightning_gnn.ops.dense import LARGE, affine
from lightning_gnn.ops.products import spmm

# What a multiply-add costs along an edge, in those of a dense product.
EDGE_COST = 8

F = TypeVar("F", Tensor, Features)


def linear(x: Features, layer: nn.Linear) -> Tensor:
    """``layer(x)``. Sparse rows are never made dense."""
    return _mapped(x, layer.weight, layer.bias) if _plain(layer) else layer(dense(x))


def propagate(
    csr: CSR, x: Features, weight: Tensor | None, layer: nn.Linear, root: nn.Linear | None = None
) -> Tensor:
    """``layer(spmm(csr, x, weight))``, with the two products in the cheaper order.

    With ``root``, ``root(x[:rows])`` is added.
    """
    if root is not None and csr.num_rows > csr.num_cols:
        raise InputError(f"root needs a row of x for each of {csr.num_rows} destinations.")
    wide, narrow = layer.in_features, layer.out_features
    sum_first = csr.num_edges * wide * EDGE_COST + csr.num_rows * wide * narrow
    project_first = csr.num_edges * narrow * EDGE_COST + csr.num_cols * wide * narrow
    by_heads = weight is not None and weight.dim() > 1
    sums_first = not isinstance(x, SparseRows) and sum_first <= project_first
    if root is not None and not (
        sums_first and _plain(layer) and _plain(root) and root.bias is None and not by_heads
    ):
        return propagate(csr, x, weight, layer).add_(linear(head(x, csr.num_rows), root))
    if not _plain(layer):
        return layer(spmm(csr, dense(x), weight))
    if not sums_first:
        out = spmm(csr, _mapped(x, layer.weight), weight)
        return out if layer.bias is None else out.add_(layer.bias)
    matrix, rows = layer.weight, csr.num_rows
    if root is not None:
        # Each node's own row comes out beside its sum, so one dense product serves both layers.
        csr, origin = csr.cached("beside_own", csr.beside_own)
        weight = (
            None
            if weight is None
            else functional.pad(weight, (0, 1), value=1).index_select(0, origin)
        )
        matrix = torch.cat([root.weight, matrix], 1)
    if isinstance(x, LazyRows) and backend.compiled(x.store):
        with clock.section("fetch"):  # the sum costs next to nothing beside reading the rows
            col = x.index.int().index_select(0, csr.col)
            sums = spmm(CSR(csr.rowptr, col, len(x.store)), x.store, weight)
    else:
        sums = spmm(csr, dense(x), weight)
    return affine(sums.view(rows, matrix.shape[1]).to(matrix.dtype), matrix, layer.bias)


def dropout(x: F, p: float, training: bool = True) -> F:
    """Dropout that follows torch's seed. On sparse rows it touches only the non-zeros."""
    if not training or p == 0:
        return x
    if isinstance(x, SparseRows):
        return SparseRows(x.csr, dropout(x.values, p))
    values = dense(x)
    if not _hashed(values, p):
        return functional.dropout(values, p)
    return _Dropout.apply(values, _key(), p)


def relu(x: Tensor, p: float = 0.0, training: bool = True) -> Tensor:
    """``dropout(x.relu(), p, training)`` in one pass, which keeps only its result for backward."""
    p = p if training else 0
    if not _hashed(x, p) or (not p and x.numel() < LARGE):
        return dropout(x.relu(), p)
    return _ReLU.apply(x, _key() if p else 0, p)


def _plain(layer: nn.Linear) -> bool:
    """Pruning and spectral norms work through hooks, which only a call of the layer runs."""
    hooked = layer._forward_pre_hooks or layer._forward_hooks
    return not hooked and type(layer).forward is nn.Linear.forward


def _mapped(x: Features, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    if not isinstance(x, SparseRows):
        return affine(dense(x), matrix, bias)
    out = spmm(x.csr, matrix.t(), x.values)
    return out if bias is None else out.add_(bias)


def _hashed(x: Tensor, p: float) -> bool:
    return backend.compiled(x) and 0 <= p < 1 and x.numel() < 2**32


def _key() -> int:
    return int(torch.randint(2**62, ()))


def _elementwise(kernel: Any, x: Tensor, *args: Any) -> Tensor:
    out, count = backend.empty(x, *x.shape), x.numel()
    over_ranges(
        kernel, evenly(count, 4 * count), array(x).reshape(-1), *args, array(out).reshape(-1)
    )
    return out


def _dropped(x: Tensor, key: int, p: float, floor: float) -> Tensor:
    limit = min(round((1 - p) * 2**32), 2**32 - 1)
    return _elementwise(kernels.drop, x, key, limit, 1 / (1 - p), floor)


class _Dropout(torch.autograd.Function):
    """The mask is a hash of a key, so it is cheap to draw and need not be kept."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, key: int, p: float) -> Tensor:
        ctx.key, ctx.p = key, p
        return _dropped(x, key, p, -math.inf)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        return _Dropout.apply(grad, ctx.key, ctx.p), None, None


class _ReLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, key: int, p: float) -> Tensor:
        ctx.scale = 1 / (1 - p)
        ctx.save_for_backward(out := _dropped(x, key, p, 0.0))
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        (out,) = ctx.saved_tensors
        if torch.is_grad_enabled():  # for a second derivative
            return grad * (out > 0) * ctx.scale, None, None
        gate = array(out).reshape(-1)
        return _elementwise(kernels.where_positive, grad, gate, ctx.scale), None, None
