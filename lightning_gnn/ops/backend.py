"""Choose the back end and the floating type that an operation computes with."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType

import torch
from torch import Tensor

from lightning_gnn.graph.csr import CSR
from lightning_gnn.ops.backends import cpu, reference

_reference_forced = False


def select(x: Tensor) -> ModuleType:
    """The back end that computes on ``x``."""
    return cpu if x.is_cpu and x.dtype in cpu.DTYPES and not _reference_forced else reference


@contextmanager
def portable() -> Iterator[None]:
    """Run the plain torch implementations on the CPU too, in every thread.

    Other devices always run them, so this tests their code path without such a device.

    Example:
        >>> import torch
        >>> from lightning_gnn import ops
        >>> with ops.portable():
        ...     ops.relu(torch.tensor([-1.0, 2.0]))
        tensor([0., 2.])
    """
    global _reference_forced
    previous, _reference_forced = _reference_forced, True
    try:
        yield
    finally:
        _reference_forced = previous


@contextmanager
def watching(watcher: Callable[[CSR, Tensor], None]) -> Iterator[None]:
    """Call ``watcher`` with the edge weights of each sparse product and softmax.

    This runs the reference back end, since fused kernels never store their weights.
    """
    reference.watchers.append(watcher)
    try:
        with portable():
            yield
    finally:
        reference.watchers.pop()


def floating(*tensors: Tensor | None) -> torch.dtype:
    """The type to compute in. Sums over many edges need more than half precision."""
    double = any(tensor is not None and tensor.dtype is torch.float64 for tensor in tensors)
    return torch.float64 if double else torch.float32
