"""Files that are kept between runs, and files that appear whole or not at all."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from filelock import FileLock

from lightning_gnn.errors import warn

__all__: list[str] = []


def cache_folder() -> Path:
    """``LIGHTNING_GNN_CACHE``, or else ``lightning-gnn`` in the user's cache folder."""
    if chosen := os.environ.get("LIGHTNING_GNN_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "lightning-gnn").expanduser()


@contextmanager
def replacing(path: Path, mode: str = "w") -> Iterator[IO[Any]]:
    """Write so that ``path`` is always a whole file, even if the process is killed."""
    partial = path.with_name(f".{path.name}.partial")
    text: dict[str, Any] = {} if "b" in mode else {"encoding": "utf-8", "newline": ""}
    try:
        with partial.open(mode, **text) as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def cached_array(name: str, make: Callable[[], np.ndarray]) -> np.ndarray:
    """``make()``, cached on disk. One process computes it while the others wait.

    ``name`` must hold a hash of all that the result depends on.
    """
    path = cache_folder() / f"{name}.npy"
    if (cached := _mapped(path)) is not None:
        return cached
    computed = None
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if (cached := _mapped(path)) is not None:
                return cached
            computed = make()
            with replacing(path, "wb") as file:
                np.save(file, computed, allow_pickle=False)
    except OSError as error:
        warn(
            f"The cache {path.parent} cannot be written ({error}), so each run repeats this work. "
            "Set LIGHTNING_GNN_CACHE to a writable folder."
        )
    return make() if computed is None else computed


def _mapped(path: Path) -> np.ndarray | None:
    try:
        return np.load(path, mmap_mode="c", allow_pickle=False)
    except (OSError, ValueError, EOFError):  # absent or cut off, and so made again
        return None
