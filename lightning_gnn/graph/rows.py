"""Gather rows of a tensor."""

import numpy as np
import torch
from torch import Tensor

from lightning_gnn._cpu import buffers
from lightning_gnn._cpu.jit import evenly, kernel, over_ranges
from lightning_gnn._cpu.simd import prefetch
from lightning_gnn.graph.tracing import tracing
from lightning_gnn.graph.virtual import VirtualTensor

# How many rows ahead the copy prefetches.
AHEAD = 16


def gathered(values: Tensor, index: Tensor) -> Tensor:
    """``values.index_select(0, index)``, up to twice as fast by prefetching and a kept buffer."""
    if isinstance(values, VirtualTensor):
        return values.rows(index)
    plain = values.is_cpu and values.layout is torch.strided and not values.requires_grad
    if tracing() or not (plain and values.is_contiguous()) or values.dtype is torch.bfloat16:
        return values.index_select(0, index)
    source = values.numpy()
    rows = index.long().contiguous().numpy()
    # The kernel copies 4 bytes at a time, and pays only for rows of a cache line or more.
    if source.ndim != 2 or source.strides[0] < 64 or source.strides[0] % 4:
        return torch.from_numpy(source.take(rows, 0))
    out = buffers.empty((len(rows), source.shape[1]), source.dtype)
    cuts = evenly(len(rows), out.nbytes)
    over_ranges(_copy_rows, cuts, source.view(np.int32), rows, out.view(np.int32))
    return torch.from_numpy(out)


@kernel
def _copy_rows(
    first: int, last: int, values: np.ndarray, index: np.ndarray, out: np.ndarray
) -> None:
    width = values.shape[1]
    for i in range(first, last):
        if np.uint64(index[i]) >= len(values):
            raise IndexError("a row is out of range")
        prefetch(values, index[min(i + AHEAD, len(index) - 1)] * width, min(width + 15, 128))
        for k in range(np.uint64(width)):
            out[np.uint64(i), k] = values[np.uint64(index[i]), k]
