"""Compile CPU kernels with Numba, and spread them over threads."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import Any

import numba
import numpy as np
import torch

__all__: list[str] = []

# Multiply-adds below which handing work to another thread costs more than it saves.
PARALLEL_WORK = 4_000_000


def kernel(function: Callable[..., Any]) -> Any:
    """Compile ``function`` on first use, serial and without the GIL.

    Numba's ``parallel=True`` hangs forked processes and changes torch's thread count.
    """
    options = {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no writable folder for the cache: compile in every process instead
        return numba.njit(**options)(function)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool a process: a fork inherits the parent's pool but not its threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="lightning-gnn")


def over_rows(compiled: Any, rowptr: np.ndarray, width: int, *args: Any) -> None:
    """Call ``compiled(first, last, rowptr, *args)`` on row ranges of equal edge counts."""
    rows, edges = len(rowptr) - 1, int(rowptr[-1])
    threads = min(torch.get_num_threads(), edges * width // PARALLEL_WORK)
    if threads < 2:
        compiled(0, rows, rowptr, *args)
        return
    cuts = [0, *np.searchsorted(rowptr, np.arange(1, threads) * edges // threads).tolist(), rows]
    over_ranges(compiled, cuts, rowptr, *args)


def over_ranges(compiled: Any, cuts: list[int], *args: Any) -> None:
    """Call ``compiled(first, last, *args)`` between each two cuts, on a thread each."""
    pool = _pool(os.getpid())
    jobs = [pool.submit(compiled, *ends, *args) for ends in pairwise(cuts[1:])]
    compiled(cuts[0], cuts[1], *args)
    for job in jobs:
        job.result()


def array(tensor: torch.Tensor) -> np.ndarray:
    """A CPU tensor as a C-contiguous array. Incoming gradients can have stride 0."""
    return (tensor.detach() if tensor.requires_grad else tensor).contiguous().numpy()
