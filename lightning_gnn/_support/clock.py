"""Where a process's time goes. Each moment counts for the innermost open section of its thread."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any

__all__: list[str] = []

seconds: Any = Counter()
"""By section, since the process began. Those of a loader's threads are under ``(name,)``."""


class _Thread(threading.local):
    inner = 0.0
    beside = False


_thread = _Thread()


def work_beside() -> None:
    """Mark this thread as one for which the training step need not wait."""
    _thread.beside = True


def counted() -> float:
    """The seconds that this thread has spent in sections, to be subtracted from a longer span."""
    return _thread.inner


@contextmanager
def section(name: str) -> Iterator[None]:
    before, start = _thread.inner, perf_counter()
    try:
        yield
    finally:
        span = perf_counter() - start
        seconds[(name,) if _thread.beside else name] += span - (_thread.inner - before)
        _thread.inner = before + span
