"""Copy tensors to an accelerator without stalling the training step."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from lightning_gnn.errors import InputError
from lightning_gnn.graph.tracing import tracing

# The share of a GPU's free memory that features, or a graph that is sampled there, may take.
RESIDENT_SHARE = 0.5
VARIABLE = "LIGHTNING_GNN_DEVICE_SHARE"

_thread = threading.local()


def placed(tensor: Tensor, device: torch.device) -> Tensor:
    """``tensor`` on a device. Apple's GPUs have no double precision."""
    if device.type == "mps" and tensor.dtype is torch.float64:
        tensor = tensor.float()
    consumer = None if tracing() else getattr(_thread, "consumer", None)
    if consumer is None or device.type == "cpu":
        # A copy to a GPU is queued before the work that reads it, so the host need not wait.
        return tensor.to(device, non_blocking=tensor.is_cpu and device.type == "cuda")
    copy = (tensor.pin_memory() if tensor.is_cpu else tensor).to(device, non_blocking=True)
    copy.record_stream(consumer)  # else its memory could be reused while the step still reads it
    return copy


def free_bytes(device: torch.device) -> int:
    """The free memory of a GPU, with what torch holds unused. 0 for any other device."""
    if device.type != "cuda":
        return 0
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + unused


def room(device: torch.device) -> int:
    """The bytes that copies which stay on a device may take."""
    text = os.environ.get(VARIABLE) or str(RESIDENT_SHARE)
    if not text.replace(".", "", 1).isdecimal() or float(text) > 1:
        raise InputError(f"{VARIABLE}={text} cannot work. Use a number from 0 to 1, such as 0.25.")
    return int(float(text) * free_bytes(device))


@contextmanager
def beside_the_step(device: torch.device) -> Iterator[None]:
    """In a loader's thread: copy through pinned memory on a stream of its own, and wait for it."""
    if device.type != "cuda":
        yield
        return
    if not hasattr(_thread, "stream"):
        _thread.stream = torch.cuda.Stream(device)
    _thread.consumer = torch.cuda.default_stream(device)
    try:
        with torch.cuda.device(device), torch.cuda.stream(_thread.stream):
            yield
        _thread.stream.synchronize()
    finally:
        _thread.consumer = None
