"""``polynomial`` on a graph so small that sixteen columns of its state stay in the cache.

The columns are independent, so each strip goes through all powers on one thread, with no wait
for another. Nodes are sorted by degree, which keeps the hubs together and the loops predictable.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lightning_gnn._cpu.jit import array, threads_for
from lightning_gnn._cpu.lanes import COUNT
from lightning_gnn._cpu.threads import together
from lightning_gnn.graph.csr import CSR
from lightning_gnn.ops import backend
from lightning_gnn.ops.backends.cpu import narrow_kernels as kernels

# The most rows: a strip is then 2 MB.
MOST_ROWS = 1 << 15


@dataclass(frozen=True, eq=False)
class _Sorted:
    """A square CSR with its nodes renumbered: ``rank`` has their new places, ``slots`` old ones."""

    csr: CSR
    slots: Tensor
    rank: Tensor

    @staticmethod
    def of(csr: CSR) -> "_Sorted":
        order = csr.counts.argsort(descending=True, stable=True)
        rank = torch.empty_like(order).index_copy_(0, order, torch.arange(len(order))).int()
        rows, slots = csr.take(order)
        return _Sorted(CSR(rows.rowptr, rank.index_select(0, rows.col), len(rank)), slots, rank)

    def transposed(self) -> "_Sorted":
        csr, order = self.csr.transposed()
        return _Sorted(csr, self.slots[order], self.rank)

    def arrays(self, weight: Tensor) -> list[Any]:
        own = self.csr.rowptr, self.csr.col, backend.take(weight, self.slots), self.rank
        return list(map(array, own))


def _over_strips(call: Callable[[int, int], None], strips: int, threads: int) -> None:
    """Each thread takes its strips in turn, so that its scratch arrays stay in the cache."""

    def work(thread: int) -> None:
        for strip in range(thread, strips, threads):
            call(strip, thread)

    together([partial(work, thread) for thread in range(threads)])


class NarrowPolynomial(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        csr: CSR,
        later: tuple[bool, Tensor],
        weight: Tensor,
        coefficients: Tensor,
        *inputs: Tensor,
    ) -> Tensor:
        (keep, ctx.factors), ctx.csr = later, csr
        (rows, width), factors = inputs[0].shape, coefficients.to(weight.dtype).contiguous()
        strips, out = -(-width // COUNT), backend.empty(weight, rows, width)
        threads = min(strips, threads_for(csr.num_edges * width * len(factors)))
        own = array(backend.empty(weight, threads, len(inputs), rows, COUNT))
        states = backend.empty(
            weight, *((strips, len(factors)) if keep else (threads, 2)), rows, COUNT
        )
        edges = csr.cached("sorted", partial(_Sorted.of, csr)).arrays(weight)
        shared = *edges, array(factors), (array(inputs[0]), array(inputs[-1]))
        places, result = array(states), array(out)

        def call(strip: int, thread: int) -> None:
            kernels.forward(strip, *shared, own[thread], places[strip if keep else thread], result)

        _over_strips(call, strips, threads)
        ctx.threads = threads
        ctx.save_for_backward(weight, states if keep else None, *inputs)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        (weight, states, *inputs), csr, factors = ctx.saved_tensors, ctx.csr, ctx.factors
        (rows, width), keep = grad.shape, states is not None
        strips, forward = -(-width // COUNT), csr.cached("sorted", partial(_Sorted.of, csr))
        transposed = csr.cached("sorted_transposed", forward.transposed)
        # Apart, so that autograd can add to each in place.
        grads = [backend.empty(grad, rows, width) for _ in inputs]
        grad_weight = backend.empty(grad, strips, csr.num_edges * keep)
        grad_factors = grad.new_empty(strips, *factors.shape)
        scratch = array(backend.empty(grad, ctx.threads, 6, rows, COUNT))
        pairs = ((array(each[0]), array(each[-1])) for each in (inputs, grads))
        shared = *transposed.arrays(weight), array(factors), array(grad), *pairs
        places, sums = array(states) if keep else scratch, (array(grad_weight), array(grad_factors))

        def call(strip: int, thread: int) -> None:
            own = places[strip if keep else thread], scratch[thread]
            kernels.backward(strip, *shared, *own, sums[0][strip], sums[1][strip])

        _over_strips(call, strips, ctx.threads)
        summed = None
        if keep:
            summed = torch.empty_like(weight).index_copy_(0, transposed.slots, grad_weight.sum(0))
        return None, None, summed, grad_factors.double().sum(0), *grads
