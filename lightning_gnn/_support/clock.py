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
    in_sections = 0.0
    is_background = False


_thread = _Thread()


def mark_background_thread() -> None:
    """Mark this thread as one for which the training step need not wait."""
    _thread.is_background = True


def counted() -> float:
    """The seconds that this thread has spent in sections, to be subtracted from a longer span."""
    return _thread.in_sections


@contextmanager
def section(name: str) -> Iterator[None]:
    """Count a block's time under ``name``, less that of the sections inside it."""
    before = _thread.in_sections
    start = perf_counter()
    try:
        yield
    finally:
        span = perf_counter() - start
        nested = _thread.in_sections - before
        seconds[(name,) if _thread.is_background else name] += span - nested
        _thread.in_sections = before + span
