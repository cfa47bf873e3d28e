"""Differentiable sparse operations. None keeps a tensor of size edges x width for backward."""

from lightning_gnn._cpu.buffers import release_memory
from lightning_gnn.ops.attention import attend
from lightning_gnn.ops.backend import portable
from lightning_gnn.ops.edgewise import edge_normalize, edge_softmax, edge_sum
from lightning_gnn.ops.messages import edge_apply
from lightning_gnn.ops.products import sddmm, spmm
from lightning_gnn.ops.rows import dropout, linear, propagate, relu

__all__ = [
    "attend",
    "dropout",
    "edge_apply",
    "edge_normalize",
    "edge_softmax",
    "edge_sum",
    "linear",
    "portable",
    "propagate",
    "release_memory",
    "relu",
    "sddmm",
    "spmm",
]
