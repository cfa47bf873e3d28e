"""The run folder and its text files."""

import itertools
import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from lightning_gnn.errors import InputError
from lightning_gnn.files import replacing

CONFIG_FORMAT = 1
RESULT_FORMAT = 1


def claim(out: str | Path | None, name: str, root: Path) -> Path:
    """A folder of this run's own: ``out``, which must be new or empty, or one under ``runs``."""
    numbered = (root / "runs" / f"{name}-{number}" for number in itertools.count(1))
    for folder in numbered if out is None else [Path(out).expanduser()]:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if not any(folder.iterdir()):
                (folder / "config.yaml").touch(exist_ok=False)  # decides a race between two runs
                return folder
        except FileExistsError:
            if not folder.is_dir() and (out is not None or not folder.parent.is_dir()):
                raise InputError(f"{folder} cannot be a folder. Choose another --out.") from None
        except OSError as error:
            raise InputError(
                f"{folder} cannot be written ({error}). Choose another --out."
            ) from error
    raise InputError(
        f"The folder {out} is not empty, and a run never overwrites another. Choose another "
        f"--out, or continue that run with fit --ckpt_path {Path(str(out), 'last.ckpt')}."
    )


@contextmanager
def released_on_failure(folder: Path | None) -> Iterator[None]:
    """Give up a folder that got no result, so that the corrected command can use it."""
    try:
        yield
    except BaseException:
        if folder is not None and {path.name for path in folder.iterdir()} <= {"config.yaml"}:
            (folder / "config.yaml").unlink(missing_ok=True)
        raise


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
