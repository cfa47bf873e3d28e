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

from lightning_gnn._support.files import PARTIAL, local_path, replacing
from lightning_gnn.errors import InputError, warn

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
    numbered = (local_path(root) / "runs" / f"{name}-{number}" for number in itertools.count(1))
    for folder in numbered if out is None else [local_path(out)]:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            names = {path.name for path in folder.iterdir()}
            if names <= {CHECKED} or (LOCK_FILE in names and _has_no_result(folder)):
                _lock(folder)
                (folder / "config.yaml").unlink(missing_ok=True)
                return folder
        except Timeout:
            if out is not None:
                raise _in_use(folder) from None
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


def reclaim(folder: Path) -> Path:
    """Lock the folder of an earlier run to go on with it, until the block of ``held`` ends."""
    check_writable(folder)
    try:
        _lock(folder)
    except Timeout:
        raise _in_use(folder) from None
    return folder


def _lock(folder: Path) -> None:
    """Raises ``Timeout`` if another run has the folder."""
    file_lock = FileLock(folder / LOCK_FILE, timeout=0)
    file_lock.acquire()  # decides a race between two runs, and ends with the process
    _locks[folder] = file_lock
    for left_by_a_kill in folder.glob(f".*.ckpt*{PARTIAL}"):
        left_by_a_kill.unlink(missing_ok=True)


def _in_use(folder: Path) -> InputError:
    return InputError(
        f"The folder {folder} is not empty: another run is running in it. Wait for that or stop "
        "it, or use another folder."
    )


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
        if folder is not None and (file_lock := _locks.pop(folder, None)):
            # After the release, the file could be that of the next run. Windows refuses this.
            with suppress(OSError):
                (folder / LOCK_FILE).unlink()
            file_lock.release()


def _has_no_result(folder: Path) -> bool:
    names = {path.name for path in folder.iterdir() if not path.name.endswith(PARTIAL)}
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
    try:
        trainer = yaml.safe_load(path.read_bytes())["trainer"].items()
        objects = {name: value for name, value in trainer if isinstance(value, dict | list)}
        config = {**config, "trainer": objects | config["trainer"]}
    except FileNotFoundError:
        pass
    except (yaml.YAMLError, ValueError, TypeError, KeyError, AttributeError):
        warn(f"{path} is damaged. It is written again, without any callbacks and loggers it had.")
    with replacing(path) as file:
        yaml.safe_dump({"format": CONFIG_FORMAT, **config}, file, sort_keys=False)


def write_result(folder: Path, result: Mapping[str, Any]) -> None:
    with replacing(folder / "result.json") as file:
        json.dump({"format": RESULT_FORMAT, **result}, file, indent=2)
        file.write("\n")
