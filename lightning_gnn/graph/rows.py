"""Gather rows of a tensor."""

import numpy as np
import torch
from torch import Tensor

from lightning_gnn._cpu import buffers
from lightning_gnn._cpu.jit import evenly, kernel, over_ranges
from lightning_gnn._cpu.simd import prefetch
from lightning_gnn.graph.tracing import tracing
from lightning_gnn.graph.virtual import VirtualTensor

# The copy prefetches so many rows ahead, or four times as many if each is within a cache line.
AHEAD = 16
MANY_ROWS = 4096


def gathered(values: Tensor, index: Tensor) -> Tensor:
    """``values.index_select(0, index)``, up to twice as fast by prefetching and a kept buffer."""
    if isinstance(values, VirtualTensor):
        return values.rows(index)
    plain = values.is_cpu and values.layout is torch.strided and not values.requires_grad
    if tracing() or not (plain and values.is_contiguous()) or values.dtype is torch.bfloat16:
        return values.index_select(0, index)
    source = values.numpy()
    rows = index.long().contiguous().numpy()
    # The kernel copies 4 bytes at a time, and its call pays only for long rows or for many.
    size = source.nbytes // max(1, len(source))
    if not size or size % 4 or source.ndim > 2 or (size < 64 and len(rows) < MANY_ROWS):
        return torch.from_numpy(source.take(rows, 0))
    out = buffers.empty((len(rows), *source.shape[1:]), source.dtype)
    words, copy = (array.view(np.int32).reshape(len(array), size // 4) for array in (source, out))
    cuts = evenly(len(rows), out.nbytes)
    over_ranges(_copy_rows, cuts, words, rows, copy)
    return torch.from_numpy(out)


@kernel
def _copy_rows(
    first: int, last: int, values: np.ndarray, index: np.ndarray, out: np.ndarray
) -> None:
    width = values.shape[1]
    ahead, words = (AHEAD, min(width + 15, 128)) if width >= 16 else (4 * AHEAD, 1)
    for i in range(first, last):
        if np.uint64(index[i]) >= len(values):
            raise IndexError("a row is out of range")
        prefetch(values, index[np.uint64(min(i + ahead, len(index) - 1))] * width, words)
        for k in range(np.uint64(width)):
            out[np.uint64(i), k] = values[np.uint64(index[i]), k]
