"""Choose the back end that an operation computes with."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib.util import find_spec
from types import ModuleType
from typing import Any, Literal

import torch
from torch import Tensor

from lightning_gnn.errors import InputError, check_choice
from lightning_gnn.graph.csr import CSR
from lightning_gnn.graph.tracing import tracing
from lightning_gnn.ops import probation
from lightning_gnn.ops.backends import LaunchError, cpu, reference
from lightning_gnn.ops.backends.reference import floating

NAMES = ("cpu", "reference", "triton")
VARIABLE = "LIGHTNING_GNN_BACKEND"
# The devices that Triton compiles for. Its interpreter runs on the CPU.
TRITON_DEVICES = {"cuda"}
HAS_TRITON = find_spec("triton") is not None

_chosen: str | None = os.environ.get(VARIABLE) or None


@contextmanager
def use_backend(name: Literal["cpu", "reference", "triton"]) -> Iterator[None]:
    """Compute the operations with this back end, in every thread.

    Without a choice, tensors on the CPU take ``cpu``, those on a CUDA device ``triton``, and all
    others ``reference``. The environment variable ``LIGHTNING_GNN_BACKEND`` chooses for a whole
    process.

    Args:
        name: ``cpu`` is Numba kernels. ``reference`` is plain torch, on any device. ``triton`` is
            GPU kernels, which take tensors on the CPU only under ``TRITON_INTERPRET=1``.

    Example:
        >>> import torch
        >>> from lightning_gnn import Graph, ops
        >>> csr = Graph([[0, 1], [2, 2]], num_nodes=3).csr
        >>> with ops.use_backend("reference"):
        ...     ops.spmm(csr, torch.ones(3, 1)).flatten()
        tensor([0., 0., 2.])
    """
    global _chosen
    _check_available("name", name)
    previous, _chosen = _chosen, name
    try:
        yield
    finally:
        _chosen = previous


def portable() -> AbstractContextManager[None]:
    """The same as ``use_backend("reference")``.

    Example:
        >>> import torch
        >>> from lightning_gnn import ops
        >>> with ops.portable():
        ...     ops.relu(torch.tensor([-1.0, 2.0]))
        tensor([0., 2.])
    """
    return use_backend("reference")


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


def _check_available(what: str, name: str) -> None:
    check_choice(what, name, NAMES)
    if name == "triton" and not HAS_TRITON:
        raise InputError("The back end triton needs the package triton. Run: pip install triton")


def wanted(device: torch.device) -> str:
    """The name of the back end for a device, unless it turns out not to work there."""
    if _chosen is not None:
        return _chosen
    if device.type == "cpu":
        return "cpu"
    return "triton" if HAS_TRITON and device.type in TRITON_DEVICES else "reference"


def on(device: torch.device) -> ModuleType:
    """The back end that computes on a device."""
    name = wanted(device)
    if name == "reference":
        return reference
    if name == "cpu" and device.type == "cpu":
        return cpu
    _check_available(VARIABLE, name)
    interpreted = device.type == "cpu" and os.environ.get("TRITON_INTERPRET") == "1"
    if name == "cpu" or not (device.type in TRITON_DEVICES or interpreted):
        raise InputError(
            f"The back end {name} cannot compute on the device {device}. Move the tensors, or use "
            "the back end reference." + " TRITON_INTERPRET=1 runs it on the CPU." * (name != "cpu")
        )
    return probation.triton_or_reference(device)


def name_on(device: torch.device) -> str:
    """The name of ``on(device)``."""
    return on(device).__name__.rpartition(".")[2]


def for_dense(x: Tensor) -> ModuleType:
    """The back end of dense layers and dropout. Only ``cpu`` does better there than torch."""
    on_cpu = x.is_cpu and x.dtype in cpu.DTYPES and _chosen in (None, "cpu")
    return cpu if on_cpu and not tracing() else reference


def compute(function: str, csr: CSR, *args: Any) -> Any:
    """Call a function of the back end of ``csr``'s device."""
    device = csr.device
    kernels = on(device)
    if kernels is cpu or kernels is reference:
        return getattr(kernels, function)(csr, *map(_at_least_single, args))
    try:
        with probation.current(device):
            return getattr(kernels, function)(csr, *args)
    except LaunchError as error:  # each width and type is compiled on its first use
        probation.dismiss(device, error)
        return compute(function, csr, *args)


def _at_least_single(value: Any) -> Any:
    is_half = isinstance(value, Tensor) and value.dtype in (torch.float16, torch.bfloat16)
    return value.float() if is_half else value


def for_kernels(*rows: Tensor) -> list[Tensor]:
    """Node rows in one floating type. Half precision stays, since Triton reads it as it is."""
    dtype = rows[0].dtype
    if not dtype.is_floating_point or any(x.dtype is not dtype for x in rows):
        dtype = floating(*rows)
    return [x.to(dtype) for x in rows]
