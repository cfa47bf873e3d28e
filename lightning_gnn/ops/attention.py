"""GAT's additive attention and its weighted sum."""

from torch import Tensor
from torch.nn.functional import leaky_relu

from lightning_gnn.errors import InputError
from lightning_gnn.graph.csr import CSR
from lightning_gnn.ops import backend
from lightning_gnn.ops.edgewise import edge_sum, softmax_with_prior
from lightning_gnn.ops.layers import dropout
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

    On the CPU this is one fused kernel, which recomputes the weights for backward.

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
    values, dst, src = values.to(dtype), dst.to(dtype), src.to(dtype)
    edges, prior, bias = (None if t is None else t.to(dtype) for t in (edges, prior, bias))

    kernels = backend.select(values)
    if prior is None or not prior.requires_grad:  # to which the fused kernel gives no gradient
        out = kernels.fused_attention(csr, slope, p, prior, values, dst, src, edges, bias)
        if out is not None:
            return out
    scores = edge_sum(csr, dst, src)
    scores = leaky_relu(scores if edges is None else scores + edges, slope)
    out = spmm(csr, values, dropout(softmax_with_prior(csr, scores, prior), p))
    return out if bias is None else out.add_(bias)


def _check_shape(name: str, tensor: Tensor | None, *shape: int) -> None:
    if tensor is not None and tensor.shape != shape:
        raise InputError(f"{name} has shape {list(tensor.shape)}. Give {list(shape)}.")
