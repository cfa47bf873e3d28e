"""Compile CPU kernels with Numba, and spread them over threads."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any

import numba
import numpy as np
import torch
from numba.core.caching import FunctionCache

from lightning_gnn._cpu.threads import run_in_parallel

# Multiply-adds below which handing work to another thread costs more than it saves.
PARALLEL_WORK = 500_000


class _ForgivingCache(FunctionCache):
    """A damaged file or a full disk costs a compilation, and does not end the run."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # each kind of damage raises something else
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, result)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile ``function`` on first use, serial and without the GIL.

    Numba's ``parallel=True`` hangs forked processes and changes torch's thread count.
    """
    compiled: Any = numba.njit(nogil=True, error_model="numpy")(function)
    # This is what cache=True does with Numba's own class. It raises if no folder is writable, and
    # every process then compiles.
    with suppress(RuntimeError):
        compiled._cache = _ForgivingCache(function)
    return compiled


def threads_for(work: int) -> int:
    """The number of threads that ``work`` multiply-adds pay for."""
    return max(1, min(torch.get_num_threads(), work // PARALLEL_WORK))


def over_rows(compiled: Any, rowptr: np.ndarray, width: int, *args: Any) -> None:
    """Call ``compiled(first, last, rowptr, *args)`` on row ranges of equal edge counts."""
    rows, edges = len(rowptr) - 1, int(rowptr[-1])
    threads = threads_for(edges * (width + 16))
    if threads == 1:
        compiled(0, rows, rowptr, *args)
        return
    inner_cuts = rowptr.searchsorted([i * edges // threads for i in range(1, threads)]).tolist()
    over_ranges(compiled, [0, *inner_cuts, rows], rowptr, *args)


def over_ranges(compiled: Any, cuts: list[int], *args: Any) -> None:
    """Call ``compiled(first, last, *args)`` between each two cuts, on a thread each."""
    run_in_parallel([partial(compiled, *ends, *args) for ends in pairwise(cuts)])


def evenly(count: int, work: int) -> list[int]:
    """Cuts of ``count`` equal items, for as many threads as their ``work`` pays for."""
    threads = threads_for(work)
    return [count * i // threads for i in range(threads + 1)]


def array(tensor: torch.Tensor) -> np.ndarray:
    """A CPU tensor as a C-contiguous array. Incoming gradients can have stride 0."""
    return (tensor.detach() if tensor.requires_grad else tensor).contiguous().numpy()
