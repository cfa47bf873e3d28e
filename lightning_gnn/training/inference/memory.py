"""How much memory there is, and matrices that live on disk when it is too little."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import torch
from torch import Tensor

from lightning_gnn.errors import InputError
from lightning_gnn.training.ranks import Ranks

# The shares of the memory that evaluation plans to use. The ranks of a machine divide the host's.
GPU_SHARE = 0.5
HOST_SHARE = 0.25
# By controller, the file with the limit in versions 2 and 1 of Linux's control groups.
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def budget(device: torch.device, ranks: Ranks) -> float:
    """The bytes that one rank may plan with. It follows the machine's size, not its load."""
    share = GPU_SHARE if device.type == "cuda" else HOST_SHARE / ranks.devices
    return share * total(device)


def total(device: torch.device) -> float:
    """The bytes of a GPU, or those that this process's machine or job has."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return min([psutil.virtual_memory().total, *_cgroup_limits()])


def _cgroup_limits(root: Path = Path("/")) -> list[int]:
    """The memory limits of this process's container or batch job, and of the groups above it."""
    limits: list[int] = []
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, name = line.split(":", 2)
            if controller not in _LIMIT_FILES:
                continue
            group = Path(name.lstrip("/"))
            for folder in (group, *group.parents):
                path = root / "sys/fs/cgroup" / controller / folder / _LIMIT_FILES[controller]
                with suppress(OSError, ValueError):  # absent, or "max"
                    limits.append(int(path.read_text()))
    return limits


def shared_matrix(
    rows: int, width: int, dtype: torch.dtype, folder: str | None, ranks: Ranks
) -> Tensor:
    """``[rows, width]`` in a temporary file that the ranks of a machine map, and then unlink."""
    count = max(1, rows * width)
    size = count * dtype.itemsize
    creator = ranks.on_this_machine()[0]
    path = failure = None
    try:
        if ranks.rank == creator:
            try:
                handle, path = tempfile.mkstemp(prefix="lightning-gnn-", dir=folder)
                with open(handle, "wb") as file:
                    file.truncate(size)
                    if hasattr(os, "posix_fallocate"):  # else a full disk is a crash later
                        os.posix_fallocate(handle, 0, size)
            except OSError as error:
                failure = str(error)
        paths, failures = zip(*ranks.gather((path, failure)), strict=True)
        if any(failures):
            raise InputError(
                f"Evaluation needs {size / 1e9:.2f} GB in {folder or tempfile.gettempdir()} for a "
                f"layer's output ({next(filter(None, failures))}). Set spill_dir "
                "(--data.spill_dir) to a folder on a local disk with room."
            )
        values = torch.from_file(paths[creator], shared=True, size=count, dtype=dtype)
        ranks.barrier()  # all have mapped it
    finally:
        if path is not None:
            with suppress(OSError):  # Windows keeps the name of a mapped file
                os.unlink(path)
    return values[: rows * width].view(rows, width)
