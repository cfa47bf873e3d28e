"""The run folder and its text files."""

import itertools
import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import BaseFileLock, FileLock, Timeout

from lightning_gnn._support.files import replacing
from lightning_gnn.errors import InputError

CONFIG_FORMAT = 1
RESULT_FORMAT = 1
LOCK_FILE = ".running"
CHECKED = "check.json"

_locks: dict[Path, BaseFileLock] = {}


def claim(out: str | Path | None, name: str, root: Path) -> Path:
    """Lock a folder for this run: ``out``, which must be new or empty, or one under ``runs``.

    One that was only checked, or whose run was killed before it had any result, counts as empty.
    The folder stays locked until the block of ``held`` ends.
    """
    numbered = (root / "runs" / f"{name}-{number}" for number in itertools.count(1))
    for folder in numbered if out is None else [Path(out).expanduser()]:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            names = {path.name for path in folder.iterdir()}
            if names <= {CHECKED} or (LOCK_FILE in names and _has_no_result(folder)):
                lock(folder)
                (folder / "config.yaml").unlink(missing_ok=True)
                return folder
        except Timeout:
            continue
        except FileExistsError:
            if out is not None or not folder.parent.is_dir():
                raise InputError(f"{folder} cannot be a folder. Choose another --out.") from None
        except OSError as error:
            raise InputError(
                f"{folder} cannot be written ({error}). Choose another --out."
            ) from error
    saved = [path for name in ("last", "best") if (path := folder / f"{name}.ckpt").exists()]
    resume = f", or continue that run with fit --ckpt_path {saved[0]}" if saved else ""
    raise InputError(
        f"The folder {out} is not empty, and a run never overwrites another. Choose another "
        f"--out{resume}."
    )


def lock(folder: Path) -> Path:
    """Lock a folder until the block of ``held`` ends. Raises ``Timeout`` if another run has it."""
    file_lock = FileLock(folder / LOCK_FILE, timeout=0)
    file_lock.acquire()  # decides a race between two runs, and ends with the process
    _locks[folder] = file_lock
    return folder


@contextmanager
def held(folder: Path | None) -> Iterator[None]:
    """Unlock a claimed folder at the end. A run that fails without a result leaves it empty."""
    try:
        yield
    except BaseException:
        if folder in _locks and _has_no_result(folder):
            (folder / "config.yaml").unlink(missing_ok=True)
        raise
    finally:
        if folder is not None:
            if file_lock := _locks.pop(folder, None):
                file_lock.release()
            with suppress(OSError):
                (folder / LOCK_FILE).unlink()


def _has_no_result(folder: Path) -> bool:
    names = {path.name for path in folder.iterdir() if not path.name.endswith(".partial")}
    return names <= {LOCK_FILE, CHECKED, "config.yaml"}


def check_writable(folder: Path) -> None:
    """Refuse, before any work, a folder that takes no files."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"{folder} cannot be written ({error}). Choose another place.") from error


def write_config(folder: Path, config: Mapping[str, Any]) -> None:
    """Write ``config.yaml``. A resumed run keeps the callbacks and loggers that it does not set."""
    path = folder / "config.yaml"
    if path.exists() and (earlier := yaml.safe_load(path.read_text())):
        trainer = earlier.get("trainer", {}).items()
        objects = {name: value for name, value in trainer if isinstance(value, dict | list)}
        config = {**config, "trainer": objects | config["trainer"]}
    with replacing(path) as file:
        yaml.safe_dump({"format": CONFIG_FORMAT, **config}, file, sort_keys=False)


def write_result(folder: Path, result: Mapping[str, Any]) -> None:
    with replacing(folder / "result.json") as file:
        json.dump({"format": RESULT_FORMAT, **result}, file, indent=2)
        file.write("\n")
