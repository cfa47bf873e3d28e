"""The back end in plain torch, which runs on any device and which the others are tested against.

Node rows are ``[nodes, heads * size]`` and edge values ``[edges, heads]``, in one floating type.
The callers have checked the shapes. The functions of ``layers`` are differentiable. The gradients
of all others are defined once for all back ends, in ``lightning_gnn.ops``.
"""

# ruff: noqa: F401
from lightning_gnn.ops.backends.reference.attention import attention, attention_backward
from lightning_gnn.ops.backends.reference.layers import affine, dropout, plus_bias, relu_dropout
from lightning_gnn.ops.backends.reference.series import polynomial, polynomial_backward
from lightning_gnn.ops.backends.reference.sparse import (
    edge_chunks,
    edge_dot,
    floating,
    notify_watcher,
    scatter_add,
    scatter_max,
    softmax,
    to_edges,
    to_nodes,
    transposed_sum,
    watchers,
    weighted_max,
    weighted_max_backward,
    weighted_sum,
)
