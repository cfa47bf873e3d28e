"""Checks of the indices that reach compiled kernels, which check no bounds themselves.

They read only tensors on the CPU. On other devices torch's own operations check their indices.
"""

import numpy as np
import torch
from torch import Tensor

from lightning_gnn.errors import InputError

MAX_INDEX = 2**31 - 1


def is_integer(tensor: Tensor) -> bool:
    """Whether the tensor's type is one of indices."""
    return not (tensor.is_floating_point() or tensor.is_complex() or tensor.dtype is torch.bool)


def check_indices(name: str, indices: Tensor, size: int) -> None:
    """Refuse anything but a list of integers from 0 to ``size - 1``."""
    if indices.dim() != 1 or (len(indices) and not is_integer(indices)):
        raise InputError(
            f"{name} has shape {list(indices.shape)} and type {indices.dtype}. Give a list of "
            "integers."
        )
    if not len(indices) or not indices.is_cpu:
        return
    values = indices.numpy()
    # As unsigned numbers, negative ones are the greatest, so one pass finds both kinds.
    unsigned = values.view(f"u{values.itemsize}") if values.itemsize >= 4 else values.astype("u4")
    if int(unsigned.max()) >= size:
        raise InputError(
            f"{name} holds {values[unsigned.argmax()]}, which is out of range. Use 0 to {size - 1}."
        )


def check_size(name: str, size: int) -> None:
    """Refuse a number of rows or columns that 32-bit indices cannot address."""
    if not 0 <= size <= MAX_INDEX:
        raise InputError(f"{name}={size} cannot work. Use 0 to {MAX_INDEX:,}.")


def check_pointers(name: str, pointers: Tensor, total: int) -> None:
    """Refuse anything but integers that rise from 0 to ``total``."""
    valid = pointers.dim() == 1 and len(pointers) > 0 and is_integer(pointers)
    if valid and pointers.is_cpu:
        values = pointers.numpy()
        valid = values[0] == 0 and values[-1] == total and not np.any(values[1:] < values[:-1])
    if not valid:
        raise InputError(f"{name} must be a list of integers that rises from 0 to {total}.")


def check_mask(name: str, mask: Tensor, size: int) -> None:
    """Refuse anything but ``[size]`` booleans. Integers would be taken for positions."""
    if mask.dtype is not torch.bool or mask.shape != (size,):
        raise InputError(
            f"{name} has shape {list(mask.shape)} and type {mask.dtype}. Give a boolean mask of "
            f"shape [{size}]; mask.bool() converts zeros and ones."
        )
