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
MARK, CHECKED = ".running", "check.json"

_locks: dict[Path, BaseFileLock] = {}


def claim(out: str | Path | None, name: str, root: Path) -> Path:
    """A folder of this run's own: ``out``, which must be new or empty, or one under ``runs``.

    One that was only checked, or whose run was killed before it had any result, counts as empty.
    Go on with :func:`held`.
    """
    numbered = (root / "runs" / f"{name}-{number}" for number in itertools.count(1))
    for folder in numbered if out is None else [Path(out).expanduser()]:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            names = {path.name for path in folder.iterdir()}
            if names <= {CHECKED} or (MARK in names and _has_no_result(folder)):
                lock = FileLock(folder / MARK, timeout=0)
                lock.acquire()  # decides a race between two runs, and ends with the process
                _locks[folder] = lock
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


@contextmanager
def held(folder: Path | None) -> Iterator[None]:
    """While a run writes its folder. One that fails without a result is left empty."""
    try:
        yield
    except BaseException:
        if folder in _locks and _has_no_result(folder):
            (folder / "config.yaml").unlink(missing_ok=True)
        raise
    finally:
        if folder is not None:
            if lock := _locks.pop(folder, None):
                lock.release()
            with suppress(OSError):
                (folder / MARK).unlink()


def _has_no_result(folder: Path) -> bool:
    names = {path.name for path in folder.iterdir() if not path.name.endswith(".partial")}
    return names <= {MARK, CHECKED, "config.yaml"}


def check_writable(folder: Path) -> None:
    """Refuse, before any work, a folder that takes no files."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"{folder} cannot be written ({error}). Choose another place.") from error


def write_config(folder: Path, config: Mapping[str, Any]) -> None:
    """Write ``config.yaml``. A resumed run keeps the callbacks and loggers that it does not set."""
    earlier = (
        yaml.safe_load((folder / "config.yaml").read_text())
        if (folder / "config.yaml").exists()
        else None
    )
    if earlier:
        objects = {
            k: v for k, v in earlier.get("trainer", {}).items() if isinstance(v, dict | list)
        }
        config = {**config, "trainer": objects | config["trainer"]}
    with replacing(folder / "config.yaml") as file:
        yaml.safe_dump({"format": CONFIG_FORMAT, **config}, file, sort_keys=False)


def write_result(folder: Path, result: Mapping[str, Any]) -> None:
    with replacing(folder / "result.json") as file:
        json.dump({"format": RESULT_FORMAT, **result}, file, indent=2)
        file.write("\n")
