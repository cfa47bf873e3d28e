"""Run the parts of a kernel on several threads."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

import torch

from lightning_gnn._cpu import openmp


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool per process, because a fork inherits the parent's pool but not its threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="lightning-gnn")


def run_in_parallel(jobs: Sequence[Callable[[], object]]) -> None:
    """Call each job once, and raise the first error. Jobs must release the GIL to gain anything."""
    if len(jobs) == 1:
        jobs[0]()
        return
    pending = iter(jobs)
    errors: list[BaseException] = []

    def work(*_: object) -> None:
        try:
            for job in pending:
                job()
        except BaseException as error:  # raised below, once no thread writes any more
            errors.append(error)

    if openmp.available():
        openmp.run_on_team(work, errors)
    else:
        futures = [_pool(os.getpid()).submit(work) for _ in jobs[1 : torch.get_num_threads()]]
        work()
        wait(futures)
    if errors:
        raise errors[0]
