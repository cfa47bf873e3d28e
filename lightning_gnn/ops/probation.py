"""Use Triton's kernels on a device only after they have given the reference's results there."""

import math
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from lightning_gnn.errors import warn
from lightning_gnn.graph.csr import CSR
from lightning_gnn.ops.backends import reference

# The trial splits rows at so many edges, so that a small graph has hubs.
TRIAL_CHUNK = 16
NODES, HEADS, WIDTH = 9, 3, 15

_verdicts: dict[torch.device, ModuleType] = {}
_lock = threading.RLock()


def triton_or_reference(device: torch.device) -> ModuleType:
    """The back end ``triton``, if it works on this device. The first call finds that out."""
    if device not in _verdicts:
        with _lock:
            if device not in _verdicts:
                try:
                    _verdicts[device] = _tried(device)
                except Exception as error:  # a driver, a compiler or a library may be at fault
                    dismiss(device, error)
    return _verdicts[device]


def dismiss(device: torch.device, error: Exception) -> None:
    """Use the reference on this device from here on."""
    _verdicts[device] = reference
    cause = (str(error).strip().splitlines() or [""])[-1]
    warn(
        f"The back end triton does not work on {device}, so the slower one, reference, is used. "
        f"The results are not affected. The cause is {type(error).__name__}: {cause}"
    )


def current(device: torch.device) -> AbstractContextManager[Any]:
    """Triton launches on the current GPU, wherever the tensors are."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


def _tried(device: torch.device) -> ModuleType:
    triton = import_module("lightning_gnn.ops.backends.triton")
    with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
        for function, args in _trials():
            expected = getattr(reference, function)(*args)
            with current(device), triton.splitting_at(TRIAL_CHUNK):
                moved = [a.to(device) if isinstance(a, Tensor | CSR) else a for a in args]
                actual = getattr(triton, function)(*moved)
            if not _are_close(actual, expected):
                raise ArithmeticError(f"{function} differs from the reference.")
    return triton


def _are_close(actual: Any, expected: Any) -> bool:
    if isinstance(expected, tuple):
        return all(map(_are_close, actual, expected))
    same_shape = actual.shape == expected.shape
    return same_shape and torch.allclose(actual.cpu(), expected, rtol=1e-3, atol=1e-4)


def _trials() -> Iterator[tuple[str, tuple[Any, ...]]]:
    """Each function with arguments: empty rows, hubs at both ends, repeated edges, odd widths."""
    generator = torch.Generator().manual_seed(0)

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")

    counts = torch.tensor([0, 3, 2 * TRIAL_CHUNK + 5, 0, TRIAL_CHUNK + 1, 1, 2, 7, 0], device="cpu")
    edges = int(counts.sum())
    col = torch.randint(-NODES, NODES - 1, (edges,), generator=generator, device="cpu").clamp(min=0)
    csr = CSR(torch.cat([counts[:1] * 0, counts.cumsum(0)]), col, NODES)
    x, grad, weight = normal(NODES, WIDTH), normal(NODES, WIDTH), normal(edges, HEADS)
    signs = weight.sign()  # so that maxima are tied

    yield "weighted_sum", (csr, weight, x)
    yield "transposed_sum", (csr, weight[:, :1], x)
    yield "edge_dot", (csr, grad, x, HEADS)
    yield "weighted_max", (csr, signs, x)
    yield "weighted_max_backward", (csr, signs, x, reference.weighted_max(csr, signs, x), grad)
    yield "to_nodes", (csr, weight, True)
    yield "softmax", (csr, (50 * weight).masked_fill(weight > 1, -math.inf), False)

    per_edge = normal(edges).exp(), 2.0 * (normal(edges, HEADS) > 0)
    gat = x, normal(NODES, HEADS), normal(NODES, HEADS), None, weight, *per_edge
    gat_v2 = x, normal(NODES, WIDTH), x, normal(HEADS, WIDTH // HEADS), None, *per_edge
    cases: list[Any] = [gat, gat_v2]
    for inputs in cases:
        arguments: Any = (csr, *inputs, 0.2)
        yield "attention", arguments
        results = reference.attention(*arguments)
        yield "attention_backward", (csr, *inputs, *results, grad, 0.2)

    series = csr, weight[:, 0] / 4, x, grad, normal(3, 2)
    yield "polynomial", (*series, None, True)
    states = reference.polynomial(*series, None, True)[1]
    yield "polynomial_backward", (*series, states, normal(NODES, WIDTH), True)
