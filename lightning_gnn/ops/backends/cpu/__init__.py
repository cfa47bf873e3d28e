"""The back end of Numba kernels, for float32 and float64 tensors on the CPU."""

# ruff: noqa: F401
from lightning_gnn.ops.backends.cpu.attention import attention, attention_backward
from lightning_gnn.ops.backends.cpu.layers import affine, dropout, plus_bias, relu_dropout
from lightning_gnn.ops.backends.cpu.sparse import (
    DTYPES,
    edge_dot,
    polynomial,
    polynomial_backward,
    scatter_add,
    softmax,
    to_edges,
    to_nodes,
    transposed_sum,
    weighted_max,
    weighted_max_backward,
    weighted_sum,
)
from lightning_gnn.ops.backends.reference import scatter_max
