"""Differentiable operations for message passing.

They work on a ``CSR``, in which a row is a destination node and a column a source node. Edge
values follow the order of ``csr.col``. Below, edge ``e`` leads from ``col[e]`` to ``row[e]``.
No operation keeps an ``[edges, width]`` tensor for backward.
"""

from lightning_gnn._cpu.buffers import release_memory
from lightning_gnn.ops.attention import attend
from lightning_gnn.ops.backend import portable, use_backend
from lightning_gnn.ops.edgewise import edge_normalize, edge_softmax, edge_sum
from lightning_gnn.ops.layers import dropout, linear, propagate, relu
from lightning_gnn.ops.messages import edge_apply
from lightning_gnn.ops.products import sddmm, spmm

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
    "use_backend",
]
