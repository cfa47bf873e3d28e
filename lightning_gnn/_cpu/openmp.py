"""Borrow the OpenMP threads that torch already has.

After each of torch's operations they spin for a while, so a thread pool has to share the cores
with them. ``benchmarks/threads.py`` measures what borrowing them gains.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

_TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_PROCESS = os.getpid()


@cache
def _gomp_parallel() -> Any:
    """The entry to a parallel region, which the runtimes of GNU, LLVM and Intel all have."""
    try:
        enter = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (OSError, AttributeError):
        return None
    enter.argtypes = [_TASK, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
    enter.restype = None
    return enter


def available() -> bool:
    """Whether the calling thread can use torch's team of threads."""
    # The team does not survive a fork, and a loader's thread would get a team of its own.
    is_main = os.getpid() == _PROCESS and threading.current_thread() is threading.main_thread()
    return is_main and _gomp_parallel() is not None


def run_on_team(work: Callable[..., None], errors: list[BaseException]) -> None:
    """Call ``work`` on every thread. It must catch its errors, which cannot pass through C."""
    previous_hook = sys.unraisablehook

    def keep_interrupt(unraisable: Any) -> None:
        """Ctrl-C can arrive in ``work`` before its ``try``, and C would drop it."""
        if isinstance(unraisable.exc_value, Exception):
            previous_hook(unraisable)
        else:
            errors.append(unraisable.exc_value)

    try:
        sys.unraisablehook = keep_interrupt
        # Always the whole team: another size would make the runtime end and start threads.
        _gomp_parallel()(_TASK(work), None, torch.get_num_threads(), 0)
    finally:
        sys.unraisablehook = previous_hook
    work()  # finishes the jobs if an error in a signal handler ended this thread's turn
