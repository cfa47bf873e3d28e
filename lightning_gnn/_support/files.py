"""Local paths, files that appear whole or not at all, and files that are kept between runs."""

import errno
import json
import os
import re
import secrets
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from filelock import FileLock

from lightning_gnn.errors import InputError, warn

__all__: list[str] = []

PARTIAL = ".partial"
# Path() turns the two slashes of a URL into one. A single letter is a drive of Windows.
_URL = re.compile(r"[A-Za-z][\w+.-]+(::[\w+.-]+)*:/")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_LFS_POINTER = b"version https://git-lfs"


class WriteError(InputError, OSError):
    """A file cannot be written."""


def local_path(path: Any) -> Path:
    """A path with ``~`` expanded. A URL is refused, since it would be taken for a folder's name."""
    if _URL.match(os.fspath(path)):
        raise InputError(
            f"{path} is a URL, and only local paths are supported. Use a local folder or a "
            "mounted file system, and copy the files."
        )
    return Path(path).expanduser()


def refuse_lfs_pointer(path: Path) -> None:
    """A clone that was made without Git LFS has a few lines of text in place of a large file."""
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise InputError(
                f"{path} is a Git LFS pointer, and not the file itself. Fetch that with: "
                "git lfs pull"
            )


def cache_folder() -> Path:
    """``LIGHTNING_GNN_CACHE``, or else ``lightning-gnn`` in the user's cache folder."""
    if chosen := os.environ.get("LIGHTNING_GNN_CACHE"):
        return local_path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "lightning-gnn").expanduser()


@contextmanager
def writing(path: Path | None) -> Iterator[None]:
    """Report a full disk in one sentence, however a library has wrapped the system's error."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause: BaseException | None = error
        while cause is not None and getattr(cause, "errno", None) not in _NO_ROOM:
            cause = cause.__cause__ or cause.__context__
        if not isinstance(cause, OSError):
            raise
        raise WriteError(
            f"{path or cause.filename or 'A file'} cannot be written: {cause.strerror}. Make "
            "room on that disk, or choose another. The files that were written before are whole."
        ) from error


@contextmanager
def replacing(path: Path, mode: str = "w") -> Iterator[IO[Any]]:
    """Write so that ``path`` is always a whole file, even with a kill or with other writers."""
    partial = path.with_name(f".{path.name[:50]}.{secrets.token_hex(6)}{PARTIAL}")
    text: dict[str, Any] = {} if "b" in mode else {"encoding": "utf-8", "newline": ""}
    try:
        with writing(path):
            with partial.open(mode, **text) as file:
                yield file
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read_record(path: Path, newest_format: int) -> dict[str, Any] | None:
    """One of our JSON files, or None if it is absent or damaged."""
    try:
        record = json.loads(path.read_bytes())
        is_newer = record["format"] > newest_format
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None
    if is_newer:
        raise InputError(f"{path} has a format that this lightning-gnn does not know. Upgrade it.")
    return record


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
                file.write(_checksum(computed))  # NumPy ignores what follows the array
    except OSError as error:
        warn(
            f"The cache {path.parent} cannot be written ({error}), so each run repeats this work. "
            "Set LIGHTNING_GNN_CACHE to a writable folder."
        )
    return make() if computed is None else computed


def _mapped(path: Path) -> np.ndarray | None:
    """The cached array, or None if it is absent or damaged, and so must be made again."""
    try:
        values = np.load(path, mmap_mode="c", allow_pickle=False)
        with path.open("rb") as file:
            file.seek(values.offset + values.nbytes)
            return values if file.read() == _checksum(values) else None
    except Exception:  # each kind of damage to the header raises something else
        return None


def _checksum(values: np.ndarray) -> bytes:
    header = zlib.crc32(f"{values.dtype.str}{values.shape}".encode())
    return zlib.crc32(values.ravel().view("u1").data, header).to_bytes(4)
