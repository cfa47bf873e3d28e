"""Checks of the indices that reach compiled kernels, which check no bounds themselves.

On a GPU they wait for the answer, so what is derived from checked indices is not checked again.
A traced program has no values yet. Its operations check theirs when it runs.
"""

import numpy as np
import torch
from torch import Tensor

from lightning_gnn.errors import InputError
from lightning_gnn.graph.tracing import tracing

MAX_INDEX = 2**31 - 1


def is_integer(tensor: Tensor) -> bool:
    """Whether the tensor's type is one of indices."""
    return not (tensor.is_floating_point() or tensor.is_complex() or tensor.dtype is torch.bool)


def _has_values(tensor: Tensor) -> bool:
    return not (tracing() or tensor.is_meta)


def check_indices(name: str, indices: Tensor, size: int) -> None:
    """Refuse anything but a list of integers from 0 to ``size - 1``."""
    if indices.dim() != 1 or (not is_integer(indices) and len(indices)):
        raise InputError(
            f"{name} has shape {list(indices.shape)} and type {indices.dtype}. Give a list of "
            "integers."
        )
    if not _has_values(indices) or not len(indices):
        return
    values = (indices if indices.is_cpu else torch.stack(indices.aminmax()).cpu()).numpy()
    # As unsigned numbers, negative ones are the greatest, so one pass finds both kinds.
    unsigned = values.view(f"u{values.itemsize}") if values.itemsize >= 4 else values.astype("u4")
    if int(unsigned.max()) >= size:
        raise InputError(
            f"{name} holds {values[unsigned.argmax()]}, which is out of range. Use 0 to {size - 1}."
        )


def check_size(name: str, size: int) -> None:
    """Refuse a number of rows or columns that 32-bit indices cannot address."""
    if not tracing() and not 0 <= size <= MAX_INDEX:
        raise InputError(f"{name}={size} cannot work. Use 0 to {MAX_INDEX:,}.")


def check_pointers(name: str, pointers: Tensor, total: int) -> None:
    """Refuse anything but integers that rise from 0 to ``total``."""
    valid = pointers.dim() == 1 and pointers.shape[0] > 0 and is_integer(pointers)
    if valid and _has_values(pointers):
        values = pointers.cpu().numpy()
        valid = values[0] == 0 and values[-1] == total and not np.any(values[1:] < values[:-1])
    if not valid:
        raise InputError(f"{name} must be a list of integers that rises from 0 to {total}.")


def assert_on_device(rowptr: Tensor, col: Tensor, num_cols: int) -> None:
    """Let a GPU check a CSR's arrays without waiting for it. It ends the program if they fail."""
    ends = (rowptr[0] == 0) & (rowptr[-1] == len(col))
    valid = ends & (rowptr.diff() >= 0).all() & ((col >= 0) & (col < num_cols)).all()
    torch._assert_async(valid, "rowptr and col do not describe a CSR.")


def check_mask(name: str, mask: Tensor, size: int) -> None:
    """Refuse anything but ``[size]`` booleans. Integers would be taken for positions."""
    if mask.dtype is not torch.bool or mask.shape != (size,):
        raise InputError(
            f"{name} has shape {list(mask.shape)} and type {mask.dtype}. Give a boolean mask of "
            f"shape [{size}]; mask.bool() converts zeros and ones."
        )
