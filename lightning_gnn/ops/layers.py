"""Layer arithmetic on features in any form: dense, not yet gathered, or sparse."""

from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_gnn._support import clock
from lightning_gnn.errors import InputError
from lightning_gnn.graph.csr import CSR
from lightning_gnn.graph.features import Features, LazyRows, SparseRows, dense, head
from lightning_gnn.graph.tracing import tracing
from lightning_gnn.ops import backend
from lightning_gnn.ops.products import spmm

# The cost of a multiply-add along an edge, relative to one in a dense product.
EDGE_COST = 8

F = TypeVar("F", Tensor, Features)


def linear(x: Features, layer: nn.Linear) -> Tensor:
    """``layer(x)``, for features in any form. Sparse features stay sparse.

    A layer with forward hooks, or with a ``forward`` of its own, is called on dense features.

    Args:
        x: ``[nodes, in_features]``, such as ``Encoder.inputs`` returns.
        layer: The linear map.

    Example:
        >>> import torch
        >>> from lightning_gnn import ops
        >>> ops.linear(torch.ones(3, 4), torch.nn.Linear(4, 2)).shape
        torch.Size([3, 2])
    """
    return _project(x, layer.weight, layer.bias) if _is_plain(layer) else layer(dense(x))


def propagate(
    csr: CSR, x: Features, weight: Tensor | None, layer: nn.Linear, root: nn.Linear | None = None
) -> Tensor:
    """A weighted sum over neighbours and a linear map, in whichever order is cheaper.

        out[i] = layer(Σ_e weight[e] x[col[e]]) + root(x[i])

    Args:
        csr: The edges.
        x: ``[columns, in_features]``, in any form.
        weight: As in ``spmm``.
        layer: The map of the sum.
        root: A map of the destination's own features. The destinations must then be the first
            rows of ``x``, as they are in a ``Block``.

    Returns:
        ``[rows, out_features]``.

    Example:
        >>> import torch
        >>> from lightning_gnn import Graph, ops
        >>> csr = Graph([[0, 1], [2, 2]], num_nodes=3).csr
        >>> ops.propagate(csr, torch.ones(3, 4), None, torch.nn.Linear(4, 2)).shape
        torch.Size([3, 2])
    """
    num_dst = csr.num_rows
    if root is not None and num_dst > csr.num_cols:
        raise InputError(f"root needs a row of x for each of {num_dst} destinations.")
    sum_first = not isinstance(x, SparseRows) and _sum_first_is_cheaper(csr, layer)
    if root is not None:
        multi_head = weight is not None and weight.dim() > 1
        mergeable = _is_plain(layer) and _is_plain(root) and root.bias is None and not multi_head
        if not (sum_first and mergeable and _on_cpu_kernels(csr)):
            return propagate(csr, x, weight, layer).add_(linear(head(x, num_dst), root))
    if not _is_plain(layer):
        return layer(spmm(csr, dense(x), weight))
    if not sum_first:
        out = spmm(csr, _project(x, layer.weight), weight)
        return out if layer.bias is None else out.add_(layer.bias)

    matrix = layer.weight
    if root is not None:
        # Each node's own row comes out beside its sum, so one dense product serves both layers.
        csr, origin = csr.cached("beside_own", csr.beside_own)
        if weight is not None:
            weight = functional.pad(weight, (0, 1), value=1).index_select(0, origin)
        matrix = torch.cat([root.weight, matrix], 1)
    sums = _aggregate(csr, x, weight).view(num_dst, matrix.shape[1])
    return affine(sums.to(matrix.dtype), matrix, layer.bias)


def dropout(x: F, p: float, training: bool = True) -> F:
    """Zero each element with probability ``p``, and scale the others by ``1 / (1 - p)``.

    The mask follows torch's seed, but on the CPU it is not the one that torch would draw. Sparse
    features stay sparse, and only their non-zeros are touched.

    Example:
        >>> import torch
        >>> from lightning_gnn import ops
        >>> ops.dropout(torch.ones(100), 0.5).unique()
        tensor([0., 2.])
    """
    if not training or p == 0:
        return x
    if isinstance(x, SparseRows):
        return SparseRows(x.csr, dropout(x.values, p))
    values = dense(x)
    return backend.for_dense(values).dropout(values, p)


def relu(x: Tensor, p: float = 0.0, training: bool = True) -> Tensor:
    """``dropout(x.relu(), p, training)``.

    On the CPU this is one pass over memory, which keeps only its result for backward.

    Example:
        >>> import torch
        >>> from lightning_gnn import ops
        >>> ops.relu(torch.tensor([-1.0, 2.0]), p=0.5, training=False)
        tensor([0., 2.])
    """
    return backend.for_dense(x).relu_dropout(x, p if training else 0)


def affine(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``torch.nn.functional.linear``, by the back end of ``x``."""
    return backend.for_dense(x).affine(x, weight, bias)


def _is_plain(layer: nn.Linear) -> bool:
    """Pruning and spectral norms work through hooks, which only a call of the layer runs."""
    hooked = layer._forward_pre_hooks or layer._forward_hooks
    return not hooked and type(layer).forward is nn.Linear.forward


def _on_cpu_kernels(csr: CSR) -> bool:
    """Elsewhere, arranging the edges anew costs more launches than it saves."""
    return backend.wanted(csr.device) == "cpu" and not tracing()


def _sum_first_is_cheaper(csr: CSR, layer: nn.Linear) -> bool:
    in_dim, out_dim = layer.in_features, layer.out_features
    sum_first = csr.num_edges * in_dim * EDGE_COST + csr.num_rows * in_dim * out_dim
    project_first = csr.num_edges * out_dim * EDGE_COST + csr.num_cols * in_dim * out_dim
    return sum_first <= project_first


def _project(x: Features, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    if not isinstance(x, SparseRows):
        return affine(dense(x), matrix, bias)
    out = spmm(x.csr, matrix.t(), x.values)
    return out if bias is None else out.add_(bias)


def _aggregate(csr: CSR, x: Features, weight: Tensor | None) -> Tensor:
    """``spmm``, straight from the feature store if the rows have not been gathered yet."""
    if not isinstance(x, LazyRows) or x.store.dtype is not backend.floating(x.store) or tracing():
        return spmm(csr, dense(x), weight)
    with clock.section("fetch"):  # the sum costs next to nothing beside reading the rows
        return spmm(csr._renumbered(x.index, len(x.store)), x.store, weight)
