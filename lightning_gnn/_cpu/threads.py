"""Run parts of a kernel side by side, if possible on the threads that torch already has.

After each of torch's operations its OpenMP threads spin for a while, so threads of our own would
have to share the cores with them.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any

import torch

__all__: list[str] = []

_TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_PROCESS = os.getpid()


@cache
def _openmp() -> Any:
    """The entry to a parallel region, which the runtimes of GNU, LLVM and Intel all have."""
    try:
        enter = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (OSError, AttributeError):
        return None
    enter.argtypes, enter.restype = [_TASK, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint], None
    return enter


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool a process: a fork inherits the parent's pool but not its threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="lightning-gnn")


def together(jobs: Sequence[Callable[[], object]]) -> None:
    """Call each once. They must release the GIL to gain anything."""
    if len(jobs) == 1:
        jobs[0]()
        return
    # OpenMP's threads do not survive a fork, and a loader's thread would get a team of its own.
    main = os.getpid() == _PROCESS and threading.current_thread() is threading.main_thread()
    waiting, errors = iter(jobs), []

    def work(_: Any) -> None:
        try:
            for job in waiting:
                job()
        except BaseException as error:  # which cannot pass through C
            errors.append(error)

    count = torch.get_num_threads()
    if main and (enter := _openmp()) is not None:
        former = sys.unraisablehook

        def keep(lost: Any) -> None:
            """Ctrl-C can arrive in ``work`` before its ``try``, and C would drop it."""
            former(lost) if isinstance(lost.exc_value, Exception) else errors.append(lost.exc_value)

        try:
            sys.unraisablehook = keep
            # Always the whole team: another size would make the runtime end and start threads.
            enter(_TASK(work), None, count, 0)
        finally:
            sys.unraisablehook = former
        work(None)  # what is left if another error of a signal's handler ended this thread's turn
    else:
        others = [_pool(os.getpid()).submit(work, None) for _ in jobs[1:count]]
        work(None)
        wait(others)
    if errors:
        raise errors[0]
