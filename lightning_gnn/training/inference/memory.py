"""How much memory there is, and tables that go to disk when it is too little."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import torch
from torch import Tensor

from lightning_gnn.errors import InputError
from lightning_gnn.training.ranks import Ranks

# The share of the memory that evaluation plans to use.
SHARE = 0.25


def budget(device: torch.device, ranks: Ranks) -> float:
    """The bytes that one rank may plan with. It follows the machine's size, not its load."""
    return SHARE * total(device) * (2 if device.type == "cuda" else 1 / ranks.devices)


def total(device: torch.device) -> float:
    """The bytes of a GPU, or those that this process's machine or job has."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return min([psutil.virtual_memory().total, *_group_limits()])


def _group_limits() -> list[int]:
    """What a container or a batch job is granted, in either version of Linux's control groups."""
    limits: list[int] = []
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, name = line.split(":", 2)
            file = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller)
            group = Path(name.lstrip("/"))
            for folder in (group, *group.parents) if file else ():
                with suppress(OSError, ValueError):  # absent, or "max"
                    path = Path("/sys/fs/cgroup", controller, folder, str(file))
                    limits.append(int(path.read_text()))
    return limits


def table(rows: int, width: int, dtype: torch.dtype, folder: str | None, ranks: Ranks) -> Tensor:
    """``[rows, width]`` in a file that the ranks of a machine share, and that has no name."""
    count, path, failure = max(1, rows * width), None, None
    owner = ranks.on_this_machine()[0]
    try:
        if ranks.rank == owner:
            try:
                handle, path = tempfile.mkstemp(prefix="lightning-gnn-", dir=folder)
                with open(handle, "wb") as file:
                    file.truncate(count * dtype.itemsize)
                    if hasattr(os, "posix_fallocate"):  # else a full disk is a crash later
                        os.posix_fallocate(handle, 0, count * dtype.itemsize)
            except OSError as error:
                failure = str(error)
        told = ranks.gather((path, failure))
        if failure := next((each[1] for each in told if each[1]), None):
            raise InputError(
                f"Evaluation needs {count * dtype.itemsize / 1e9:.2f} GB in "
                f"{folder or tempfile.gettempdir()} for a layer's vectors ({failure}). Set "
                "spill_dir (--data.spill_dir) to a folder on a local disk with room."
            )
        values = torch.from_file(str(told[owner][0]), shared=True, size=count, dtype=dtype)
        ranks.gather(None)  # all have mapped it
    finally:
        if path is not None:
            with suppress(OSError):  # Windows keeps the name of a mapped file
                os.unlink(path)
    return values[: rows * width].view(rows, width)
