import numpy as np
import torch

from lightning_gnn import ops
from lightning_gnn._cpu import buffers


def test_a_buffer_is_used_again_only_when_no_view_of_it_is_left():
    ops.release_memory()
    first = torch.from_numpy(buffers.empty((1 << 18,), np.float32))
    address, view = first.data_ptr(), first[5:].detach().numpy()
    del first
    assert buffers.empty((1 << 18,), np.float32).ctypes.data != address
    held = buffers.empty((1 << 18,), np.float32)
    del view
    assert buffers.empty((1 << 17, 2), np.int32).ctypes.data == address != held.ctypes.data


def test_idle_buffers_are_bounded_by_the_peak():
    ops.release_memory()
    for size in np.geomspace(1 << 18, 1 << 24, 40).astype(int):
        buffers.empty((size,), np.uint8)
    assert sum(len(block) for block, _ in buffers._blocks) <= 1.6 * (1 << 24)
