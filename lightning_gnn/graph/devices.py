"""Copy tensors to an accelerator without stalling the training step."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

# The share of a GPU's free memory that the features of a whole graph may take.
RESIDENT_SHARE = 0.5

_thread = threading.local()


def placed(tensor: Tensor, device: torch.device) -> Tensor:
    """``tensor`` on a device. Apple's GPUs have no double precision."""
    if device.type == "mps" and tensor.dtype is torch.float64:
        tensor = tensor.float()
    consumer = getattr(_thread, "consumer", None)
    if consumer is None or not tensor.is_cpu or device.type == "cpu":
        # A copy to a GPU is queued before the work that reads it, so the host need not wait.
        return tensor.to(device, non_blocking=tensor.is_cpu and device.type == "cuda")
    copy = tensor.pin_memory().to(device, non_blocking=True)
    copy.record_stream(consumer)  # else its memory could be reused while the step still reads it
    return copy


def fits(tensor: Tensor, device: torch.device) -> bool:
    """Whether a copy that stays on a GPU leaves enough room there."""
    free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0
    return tensor.nbytes <= RESIDENT_SHARE * free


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
