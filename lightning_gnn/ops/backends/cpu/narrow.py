"""``polynomial`` on a graph so small that sixteen columns of its state stay in the cache.

The columns are independent, so each strip goes through all powers on one thread, with no wait
for another. Nodes are sorted by degree, which keeps the hubs together and the loops predictable.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lightning_gnn._cpu.jit import array, threads_for
from lightning_gnn._cpu.lanes import COUNT
from lightning_gnn._cpu.threads import run_in_parallel
from lightning_gnn.graph.csr import CSR
from lightning_gnn.ops.backends.cpu import narrow_kernels as kernels
from lightning_gnn.ops.backends.cpu.sparse import empty, gather

# At this many rows a strip takes 2 MB.
MAX_ROWS = 1 << 15


def suits(csr: CSR, x: Tensor) -> bool:
    """Whether the graph is small enough."""
    return x.numel() > 0 and csr.num_rows <= MAX_ROWS


def polynomial(
    csr: CSR,
    weight: Tensor,
    inputs: list[Tensor],
    coefficients: Tensor,
    backward_factors: Tensor | None,
    keep_states: bool,
) -> Tensor:
    """``ops.polynomial``. It keeps its states in strips, and so has a backward pass of its own."""
    if backward_factors is None:
        backward_factors = coefficients.detach().to(weight.dtype).contiguous()
    return _NarrowPolynomial.apply(
        csr, keep_states, backward_factors, weight, coefficients, *inputs
    )


@dataclass(frozen=True, eq=False)
class _DegreeSorted:
    """A square CSR with its nodes renumbered by falling degree.

    Attributes:
        csr: The renumbered edges.
        slots: ``[edges]`` the original position of each edge.
        rank: ``[nodes]`` the new index of each node.
    """

    csr: CSR
    slots: Tensor
    rank: Tensor

    @staticmethod
    def of(csr: CSR) -> "_DegreeSorted":
        order = csr.counts.argsort(descending=True, stable=True)
        rank = torch.empty_like(order).index_copy_(0, order, torch.arange(len(order))).int()
        rows, slots = csr.take(order)
        renumbered = CSR(rows.rowptr, rank.index_select(0, rows.col), len(rank))
        return _DegreeSorted(renumbered, slots, rank)

    def transposed(self) -> "_DegreeSorted":
        csr, order = self.csr.transposed()
        return _DegreeSorted(csr, self.slots[order], self.rank)

    def arrays(self, weight: Tensor) -> list[Any]:
        """The kernels' ``rowptr, col, weight, rank``."""
        return [*map(array, (self.csr.rowptr, self.csr.col, gather(weight, self.slots), self.rank))]


def _first_and_last(tensors: Sequence[Tensor]) -> tuple[Any, Any]:
    """The kernels always take a pair, so a single input is passed twice."""
    return array(tensors[0]), array(tensors[-1])


def _over_strips(call: Callable[[int, int], None], strips: int, threads: int) -> None:
    """Each thread takes its strips in turn, so that its scratch arrays stay in the cache."""

    def work(thread: int) -> None:
        for strip in range(thread, strips, threads):
            call(strip, thread)

    run_in_parallel([partial(work, thread) for thread in range(threads)])


class _NarrowPolynomial(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        csr: CSR,
        keep_states: bool,
        backward_factors: Tensor,
        weight: Tensor,
        coefficients: Tensor,
        *inputs: Tensor,
    ) -> Tensor:
        rows, width = inputs[0].shape
        factors = array(coefficients.to(weight.dtype))
        strips = math.ceil(width / COUNT)
        threads = min(strips, threads_for(csr.num_edges * width * len(factors)))
        out = empty(weight, rows, width)
        packed = array(empty(weight, threads, len(inputs), rows, COUNT))
        # Backward needs every power of every strip. Without it, two states per thread take turns.
        count = (strips, len(factors)) if keep_states else (threads, 2)
        states = empty(weight, *count, rows, COUNT)
        graph = csr.cached("sorted", partial(_DegreeSorted.of, csr))
        operands = *graph.arrays(weight), factors, _first_and_last(inputs)
        state_array, out_array = array(states), array(out)

        def run_strip(strip: int, thread: int) -> None:
            strip_states = state_array[strip if keep_states else thread]
            kernels.forward(strip, *operands, packed[thread], strip_states, out_array)

        _over_strips(run_strip, strips, threads)
        ctx.csr, ctx.graph, ctx.factors = csr, graph, backward_factors
        ctx.strips, ctx.threads = strips, threads
        ctx.save_for_backward(weight, states if keep_states else None, *inputs)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        weight, states, *inputs = ctx.saved_tensors
        needs_weight = states is not None
        transposed = ctx.csr.cached("sorted_transposed", ctx.graph.transposed)
        # Separate tensors, so that autograd can add to each in place.
        grad_inputs = [empty(grad, *grad.shape) for _ in inputs]
        # Each strip writes its own share of these two gradients.
        weight_shares = empty(grad, ctx.strips, len(weight) if needs_weight else 0)
        factor_shares = grad.new_empty(ctx.strips, *ctx.factors.shape)
        scratch = array(empty(grad, ctx.threads, 6, len(grad), COUNT))
        operands = *transposed.arrays(weight), array(ctx.factors), array(grad)
        pairs = _first_and_last(inputs), _first_and_last(grad_inputs)
        state_array = array(states) if needs_weight else scratch
        weight_array, factor_array = array(weight_shares), array(factor_shares)

        def run_strip(strip: int, thread: int) -> None:
            strip_states = state_array[strip if needs_weight else thread]
            shares = weight_array[strip], factor_array[strip]
            kernels.backward(strip, *operands, *pairs, strip_states, scratch[thread], *shares)

        _over_strips(run_strip, ctx.strips, ctx.threads)
        grad_weight = None
        if needs_weight:
            grad_weight = torch.empty_like(weight)
            grad_weight.index_copy_(0, transposed.slots, weight_shares.sum(0))
        return None, None, None, grad_weight, factor_shares.double().sum(0), *grad_inputs
