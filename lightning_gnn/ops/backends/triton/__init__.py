"""The back end of Triton kernels, for GPUs. The reference back end documents its functions.

- No kernel stores anything of the size edges x width, and none uses atomics, so the results are
  deterministic. What flows to the sources is summed over the transposed CSR.
- Half precision is read as it is, and summed in single precision.
- Offsets are 64 bits wide.

``tiles`` explains how the work is divided, and how hubs are split.
"""

# ruff: noqa: F401
from lightning_gnn.ops.backends.reference import to_edges
from lightning_gnn.ops.backends.triton.attention import attention, attention_backward, softmax
from lightning_gnn.ops.backends.triton.launching import splitting_at
from lightning_gnn.ops.backends.triton.sampling import draw_evenly
from lightning_gnn.ops.backends.triton.series import polynomial, polynomial_backward
from lightning_gnn.ops.backends.triton.sparse import (
    edge_dot,
    to_nodes,
    transposed_sum,
    weighted_max,
    weighted_max_backward,
    weighted_sum,
)
