"""The back end of Numba kernels, for float32 and float64 tensors on the CPU."""

# ruff: noqa: F401
from lightning_gnn.ops.backends.cpu.attention import fused_attention
from lightning_gnn.ops.backends.cpu.layers import affine, dropout, relu_dropout
from lightning_gnn.ops.backends.cpu.narrow import fused_polynomial
from lightning_gnn.ops.backends.cpu.sparse import (
    DTYPES,
    edge_dot,
    empty,
    gather,
    horner_step,
    horner_step_backward,
    scatter_add,
    subtract_max,
    weighted_max,
    weighted_max_backward,
    weighted_sum,
)
from lightning_gnn.ops.backends.reference import scatter_max

READS_FEATURE_STORE = True
