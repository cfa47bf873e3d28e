"""GAT's additive attention and its weighted sum."""

from typing import Any, ClassVar

from torch import Tensor
from torch.nn.functional import leaky_relu

from lightning_gnn.errors import InputError
from lightning_gnn.graph.csr import CSR
from lightning_gnn.ops import backend
from lightning_gnn.ops.backends import reference
from lightning_gnn.ops.edgewise import edge_sum, softmax_with_prior
from lightning_gnn.ops.layers import dropout
from lightning_gnn.ops.operation import Operation
from lightning_gnn.ops.products import check_rows, spmm


def attend(
    csr: CSR,
    values: Tensor,
    dst: Tensor,
    src: Tensor,
    slope: float = 0.2,
    *,
    edges: Tensor | None = None,
    prior: Tensor | None = None,
    bias: Tensor | None = None,
    p: float = 0.0,
) -> Tensor:
    """Aggregate ``values`` under additive attention, as GAT does (Velickovic et al. 2018).

    For each head, with the softmax over the edges into node ``i``:

        score[e] = LeakyReLU(dst[i] + src[col[e]] + edges[e])
        out[i] = Σ_e softmax(score + log prior)[e] values[col[e]] + bias

    This is one fused kernel, which recomputes the weights for backward.

    Args:
        csr: The edges.
        values: ``[columns, width]``, of which each head weights an equal part.
        dst: ``[rows, heads]`` the destinations' terms of the score.
        src: ``[columns, heads]`` the sources' terms.
        slope: The negative slope of the LeakyReLU.
        edges: ``[edges, heads]`` the edges' terms.
        prior: ``[edges]`` positive factors on the weights before they are normalised.
        bias: ``[width]``.
        p: The probability of dropping an attention weight.

    Returns:
        ``[rows, width]``, in single precision or better.

    Example:
        >>> import torch
        >>> from lightning_gnn import Graph, ops
        >>> csr = Graph([[0, 1], [2, 2]], num_nodes=3).csr
        >>> values, scores = torch.tensor([[1.0], [3.0], [9.0]]), torch.zeros(3, 1)
        >>> ops.attend(csr, values, scores, scores).flatten()
        tensor([0., 0., 2.])
    """
    check_rows("dst", dst, csr.num_rows)
    heads = dst.shape[1]
    check_rows("values", values, csr.num_cols, heads)
    _check_shape("src", src, csr.num_cols, heads)
    _check_shape("edges", edges, csr.num_edges, heads)
    _check_shape("prior", prior, csr.num_edges)
    _check_shape("bias", bias, values.shape[1])
    dtype = backend.floating(values)
    (values,), dst, src = backend.for_kernels(values), dst.to(dtype), src.to(dtype)
    edges, prior, bias = (None if t is None else t.to(dtype) for t in (edges, prior, bias))

    if _can_fuse(prior):
        mask = _dropout_mask(csr, dst, heads, p)
        out, _ = attention(csr, values, dst, src, None, edges, prior, mask, float(slope))
        return out if bias is None else backend.for_dense(out).plus_bias(out, bias)
    scores = edge_sum(csr, dst, src)
    scores = leaky_relu(scores if edges is None else scores + edges, slope)
    out = spmm(csr, values, dropout(softmax_with_prior(csr, scores, prior), p))
    return out if bias is None else out.add_(bias)


def fuses_v2(csr: CSR, prior: Tensor | None) -> bool:
    """Whether ``attend_v2`` is faster here than the steps that it consists of."""
    return backend.wanted(csr.device) == "triton" and _can_fuse(prior)


def attend_v2(
    csr: CSR, dst: Tensor, src: Tensor, vector: Tensor, slope: float, prior: Tensor | None, p: float
) -> Tensor:
    """As ``attend``, with the values ``src`` and GATv2's scores, for ``[heads, size]`` vectors.

    score[e] = vector · LeakyReLU(dst[i] + src[col[e]])
    """
    heads, dtype = len(vector), backend.floating(dst, src)
    check_rows("dst", dst, csr.num_rows, heads)
    _check_shape("src", src, csr.num_cols, dst.shape[1])
    _check_shape("vector", vector, heads, dst.shape[1] // heads)
    _check_shape("prior", prior, csr.num_edges)
    (dst, src), vector = backend.for_kernels(dst, src), vector.to(dtype)
    prior = None if prior is None else prior.to(dtype)
    mask = _dropout_mask(csr, vector, heads, p)
    return attention(csr, src, dst, src, vector, None, prior, mask, float(slope))[0]


def _can_fuse(prior: Tensor | None) -> bool:
    """The fused kernel gives the prior no gradient, and shows no watcher its weights."""
    return (prior is None or not prior.requires_grad) and not reference.watchers


def _dropout_mask(csr: CSR, like: Tensor, heads: int, p: float) -> Tensor | None:
    return dropout(like.new_ones(csr.num_edges, heads), p) if p else None


def _check_shape(name: str, tensor: Tensor | None, *shape: int) -> None:
    if tensor is not None and tensor.shape != shape:
        raise InputError(f"{name} has shape {list(tensor.shape)}. Give {list(shape)}.")


class _AttentionInputs(Operation):
    """The terms of a score are one number a head for GAT, and as wide as the values for GATv2."""

    options: ClassVar = {"slope": float}

    def _sizes(self, rowptr: Tensor, col: Tensor, num_cols: int, args: Any) -> dict[str, Any]:
        sizes = super()._sizes(rowptr, col, num_cols, args)
        vector, edges = args[3:5]
        heads = sizes["terms"] if vector is None else vector.shape[0]
        fixed = {"heads": heads, "vectors": 0 if vector is None else heads, "2": 2}
        return sizes | fixed | {"edges_with_terms": 0 if edges is None else sizes["edges"]}

    def check(self, sizes: dict[str, Any], *args: Any) -> None:
        super().check(sizes)
        vector, edges = args[3:5]
        fits = vector is None or sizes["terms"] == sizes["width"] == vector.numel()
        if not fits or not (vector is None or edges is None):
            raise InputError("With a vector, give terms as wide as the values, and none of edges.")


class _Attention(_AttentionInputs):
    name = "attention"
    inputs: ClassVar = {
        "values": "cols width",
        "dst": "rows terms",
        "src": "cols terms",
        "vector?": "heads size",
        "edge_terms?": "edges heads",
        "prior?": "edges",
        "mask?": "edges heads",
    }
    outputs = ("rows width", "rows 2 heads")

    def saved(self, needs: Any, inputs: Any, outputs: Any) -> Any:
        return *inputs, *outputs

    def gradients(self, csr: CSR, needs: Any, saved: Any, grad: Tensor, *options: Any) -> Any:
        return *attention_backward(csr, *saved, grad, *options), None, None


class _AttentionBackward(_AttentionInputs):
    name = "attention_backward"
    inputs: ClassVar = _Attention.inputs | {
        "result": "rows width",
        "stats": "rows 2 heads",
        "grad": "rows width",
    }
    outputs = ("cols width", "rows terms", "cols terms", "vectors size", "edges_with_terms heads")


attention, attention_backward = _Attention(), _AttentionBackward()
