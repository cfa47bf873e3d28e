"""Call the sparse kernels on tensors. The reference back end documents each function."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_gnn._cpu import buffers
from lightning_gnn._cpu.jit import array, evenly, over_ranges, over_rows
from lightning_gnn.graph.csr import CSR
from lightning_gnn.ops.backends.cpu import kernels
from lightning_gnn.ops.backends.horner import Horner
from lightning_gnn.ops.backends.reference.sparse import endpoints

DTYPES = {torch.float32: np.float32, torch.float64: np.float64}


def _launch(kernel: Any, csr: CSR, width: int, *tensors: Tensor) -> None:
    """Run ``kernel(first, last, rowptr, col, *tensors)``, on threads if the work pays for them."""
    over_rows(kernel, array(csr.rowptr), width, array(csr.col), *map(array, tensors))


def empty(like: Tensor, *shape: int) -> Tensor:
    """A large result reuses a buffer, and so causes no page faults."""
    return torch.from_numpy(buffers.empty(shape, DTYPES[like.dtype]))


def weighted_sum(csr: CSR, weight: Tensor | None, x: Tensor) -> Tensor:
    width = x.shape[1]
    if not (width and csr.num_edges):
        return x.new_zeros(csr.num_rows, width)
    if weight is None:
        weight = csr.cached(("ones", x.dtype), lambda: x.new_ones(csr.num_edges, 1))
    out = empty(x, csr.num_rows, width)
    _launch(kernels.weighted_sum, csr, width, weight, x, out)
    return out


def transposed_sum(csr: CSR, weight: Tensor | None, x: Tensor) -> Tensor:
    transposed, order = csr.transposed()
    return weighted_sum(transposed, None if weight is None else gather(weight, order), x)


def edge_dot(csr: CSR, dst: Tensor, src: Tensor, heads: int) -> Tensor:
    out = empty(dst, csr.num_edges, heads)
    _launch(kernels.edge_dot, csr, dst.shape[1], dst, src, out)
    return out


def weighted_max(csr: CSR, weight: Tensor, x: Tensor) -> Tensor:
    out = empty(x, csr.num_rows, x.shape[1])
    _launch(kernels.weighted_max, csr, x.shape[1], weight, x, out)
    return out


def weighted_max_backward(
    csr: CSR, weight: Tensor, x: Tensor, out: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor]:
    grads = x.new_empty(weight.shape), x.new_zeros(x.shape)
    kernels.weighted_max_backward(*map(array, (csr.rowptr, csr.col, weight, x, out, grad, *grads)))
    return grads


def gather(values: Tensor, index: Tensor) -> Tensor:
    if not values.numel():
        return values.index_select(0, index)
    rows = array(values).reshape(len(values), -1)
    out = empty(values, len(index), *values.shape[1:])
    cuts = evenly(len(index), len(index) * (8 + rows.shape[1]))
    over_ranges(kernels.gather_rows, cuts, rows, array(index), array(out))
    return out


def scatter_add(out: Tensor, index: Tensor, values: Tensor) -> Tensor:
    kernels.scatter_add(array(index), array(values), array(out))
    return out


def to_edges(csr: CSR, values: Tensor, by_source: bool) -> Tensor:
    return gather(values, endpoints(csr, by_source)[0])


def to_nodes(csr: CSR, values: Tensor, by_source: bool) -> Tensor:
    index, num_nodes = endpoints(csr, by_source)
    return scatter_add(values.new_zeros(num_nodes, values.shape[1]), index, values)


def softmax(csr: CSR, scores: Tensor, by_source: bool) -> Tensor:
    index, num_nodes = endpoints(csr, by_source)
    maxima = scores.new_full((num_nodes, scores.shape[1]), torch.finfo(scores.dtype).min)
    out = empty(scores, *scores.shape)
    kernels.subtract_max(*map(array, (index, scores, maxima, out)))
    out.exp_()
    return out.div_(gather(to_nodes(csr, out, by_source).clamp_(min=1), index))


def _step(
    csr: CSR, weight: Tensor, state: Tensor, factors: Tensor, inputs: Sequence[Tensor], out: Tensor
) -> None:
    _launch(kernels.horner, csr, state.shape[1], weight, state, factors, inputs[0], inputs[-1], out)


def _step_backward(
    transposed: CSR,
    weight: Tensor,
    grad: Tensor,
    state: Tensor,
    factors: Tensor,
    inputs: Sequence[Tensor],
    outputs: tuple[Tensor, ...],
) -> None:
    operands = weight, grad, state, factors, inputs[0], inputs[-1]
    _launch(kernels.horner_backward, transposed, 2 * grad.shape[1], *operands, *outputs)


_horner = Horner(_step, _step_backward, empty)
polynomial, polynomial_backward = _horner.forward, _horner.backward
