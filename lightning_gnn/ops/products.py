"""SpMM and SDDMM. Each is the other's gradient, so both differentiate any number of times."""

from typing import Any, ClassVar, Literal

from torch import Tensor

from lightning_gnn.errors import InputError, check_choice
from lightning_gnn.graph.csr import CSR
from lightning_gnn.ops import backend
from lightning_gnn.ops.operation import Operation


def spmm(
    csr: CSR, x: Tensor, weight: Tensor | None = None, reduce: Literal["sum", "mean", "max"] = "sum"
) -> Tensor:
    """Aggregate the neighbours' rows at each destination (sparse-dense matrix product).

        out[i] = reduce over the edges e into i of weight[e] x[col[e]]

    A node without incoming edges gets zeros. ``max`` has a first derivative only, in which tied
    messages share the gradient.

    Args:
        csr: The edges.
        x: ``[columns, width]``.
        weight: ``[edges]``, or ``[edges, heads]`` so that each head weights an equal part of the
            width. By default 1.
        reduce: The aggregation. ``mean`` divides by the number of edges, not by their weights.

    Returns:
        ``[rows, width]``, in single precision or better.

    Example:
        >>> import torch
        >>> from lightning_gnn import Graph, ops
        >>> csr = Graph([[0, 1], [2, 2]], num_nodes=3).csr
        >>> ops.spmm(csr, torch.tensor([[1.0], [3.0], [9.0]]), reduce="mean").flatten()
        tensor([0., 0., 2.])
    """
    check_choice("reduce", reduce, ("sum", "mean", "max"))
    (x,) = backend.for_kernels(x)
    dtype = backend.floating(x)
    if weight is None and reduce == "max":
        weight = x.new_ones(csr.num_edges, dtype=dtype)
    if weight is not None:
        weight = as_columns(csr, weight).to(dtype)
    check_rows("x", x, csr.num_cols, 1 if weight is None else weight.shape[1])
    out = (weighted_max if reduce == "max" else weighted_sum)(csr, weight, x)
    return out / csr.counts.clamp(min=1)[:, None] if reduce == "mean" else out


def sddmm(csr: CSR, dst: Tensor, src: Tensor, heads: int = 1) -> Tensor:
    """The dot product of each edge's two endpoints (sampled dense-dense matrix product).

        out[e, h] = dst[row[e], part h] · src[col[e], part h]

    Args:
        csr: The edges.
        dst: ``[rows, width]``.
        src: ``[columns, width]``.
        heads: The number of equal parts of the width.

    Returns:
        ``[edges, heads]``, in single precision or better.

    Example:
        >>> import torch
        >>> from lightning_gnn import Graph, ops
        >>> csr = Graph([[0, 1], [2, 2]], num_nodes=3).csr
        >>> x = torch.tensor([[1.0, 0.0], [1.0, 1.0], [2.0, 3.0]])
        >>> ops.sddmm(csr, x, x).flatten()
        tensor([2., 5.])
    """
    check_rows("dst", dst, csr.num_rows, heads)
    check_rows("src", src, csr.num_cols, heads)
    if dst.shape[1] != src.shape[1]:
        raise InputError(f"dst is {dst.shape[1]} wide and src {src.shape[1]}. Make them equal.")
    return edge_dot(csr, *(x.contiguous() for x in backend.for_kernels(dst, src)), heads)


def as_columns(csr: CSR, values: Tensor) -> Tensor:
    """Edge values as ``[edges, heads]``."""
    if values.dim() not in (1, 2) or values.shape[0] != csr.num_edges:
        raise InputError(
            f"The edge values have shape {list(values.shape)}. "
            f"Give [{csr.num_edges}] or [{csr.num_edges}, heads]."
        )
    return values[:, None] if values.dim() == 1 else values


def check_rows(name: str, x: Tensor, count: int, heads: int = 1) -> None:
    """Refuse any shape but ``[count, heads * size]``, since the kernels check no bounds."""
    if x.dim() != 2 or x.shape[0] != count or heads < 1 or x.shape[1] % heads:
        raise InputError(
            f"{name} has shape {list(x.shape)}. Give [{count}, width], with a width that the "
            f"{heads} head(s) divide."
        )


def check_square_product(csr: CSR, weight: Tensor, x: Tensor, like: Tensor) -> None:
    """Refuse operands for which ``A x`` does not have the shape of both ``x`` and ``like``."""
    check_rows("The state", x, csr.num_cols)
    if csr.num_rows != csr.num_cols or weight.shape != (csr.num_edges,) or x.shape != like.shape:
        raise InputError(
            f"The matrix is {csr.num_rows} x {csr.num_cols} with {list(weight.shape)} entries, and "
            f"the states are {list(x.shape)} and {list(like.shape)}. Give a square matrix with "
            f"[{csr.num_edges}] entries, and states of one shape."
        )


class _WeightedSum(Operation):
    name = "weighted_sum"
    inputs: ClassVar = {"weight?": "edges heads", "x": "cols width"}
    outputs = ("rows width",)

    def saved(self, needs: Any, inputs: Any, outputs: Any) -> Any:
        weight, x = inputs
        return weight, x if needs[0] else None

    def gradients(self, csr: CSR, needs: Any, saved: Any, grad: Tensor, *options: Any) -> Any:
        weight, x = saved
        return (
            edge_dot(csr, grad, x, weight.shape[1]) if needs[0] else None,
            transposed_sum(csr, weight, grad) if needs[1] else None,
        )


class _TransposedSum(_WeightedSum):
    name = "transposed_sum"
    inputs: ClassVar = {"weight?": "edges heads", "x": "rows width"}
    outputs = ("cols width",)

    def gradients(self, csr: CSR, needs: Any, saved: Any, grad: Tensor, *options: Any) -> Any:
        weight, x = saved
        return (
            edge_dot(csr, x, grad, weight.shape[1]) if needs[0] else None,
            weighted_sum(csr, weight, grad) if needs[1] else None,
        )


class _EdgeDot(Operation):
    name = "edge_dot"
    inputs: ClassVar = {"dst": "rows width", "src": "cols width"}
    options: ClassVar = {"heads": int}
    outputs = ("edges heads",)

    def saved(self, needs: Any, inputs: Any, outputs: Any) -> Any:
        return inputs

    def gradients(self, csr: CSR, needs: Any, saved: Any, grad: Tensor, *options: Any) -> Any:
        dst, src = saved
        return (
            weighted_sum(csr, grad, src) if needs[0] else None,
            transposed_sum(csr, grad, dst) if needs[1] else None,
        )


class _WeightedMax(Operation):
    name = "weighted_max"
    inputs: ClassVar = {"weight": "edges heads", "x": "cols width"}
    outputs = ("rows width",)

    def saved(self, needs: Any, inputs: Any, outputs: Any) -> Any:
        return *inputs, outputs

    def gradients(self, csr: CSR, needs: Any, saved: Any, grad: Tensor, *options: Any) -> Any:
        return weighted_max_backward(csr, *saved, grad)


class _WeightedMaxBackward(Operation):
    name = "weighted_max_backward"
    inputs: ClassVar = _WeightedMax.inputs | {"maxima": "rows width", "grad": "rows width"}
    outputs = ("edges heads", "cols width")


weighted_sum, transposed_sum, edge_dot = _WeightedSum(), _TransposedSum(), _EdgeDot()
weighted_max, weighted_max_backward = _WeightedMax(), _WeightedMaxBackward()
