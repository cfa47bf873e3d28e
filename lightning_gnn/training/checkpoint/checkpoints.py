"""The checkpoint format: Lightning's, plus one block of plain data that describes the model."""

import os
import zipfile
from contextlib import ExitStack
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any

import lightning as L
import torch
from lightning.pytorch.trainer.states import TrainerFn

from lightning_gnn._support.files import local_path, refuse_lfs_pointer, replacing
from lightning_gnn.component import plain
from lightning_gnn.errors import InputError, warn
from lightning_gnn.graph import GraphSpec

KEY = "lightning_gnn"
FORMAT = 1
_FOLDER_BIT = 0x10
_VERSION = version("lightning-gnn")


def read(path: Any) -> dict[str, Any]:
    """Load a checkpoint without running any code from it."""
    with ExitStack() as opened:
        file = path
        if isinstance(path, str | os.PathLike):
            # It is opened once, since a live run may replace it between the two passes.
            file = opened.enter_context(_existing(local_path(path)).open("rb"))
        verify(file, path)
        try:
            checkpoint = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # each kind of damage raises something else
            raise InputError(
                f"{path} is not a checkpoint that loads safely: it is another kind of file, is cut "
                f"off, or holds Python objects ({type(error).__name__}). Use a run's best.ckpt or "
                "last.ckpt."
            ) from error
    description(checkpoint, path)
    return checkpoint


def _existing(path: Path) -> Path:
    if not path.is_file():
        inside = path / "best.ckpt"
        remedy = f"Use {inside}." if inside.is_file() else "Give the path of a run's best.ckpt."
        raise InputError(f"There is no checkpoint file at {path}. {remedy}")
    refuse_lfs_pointer(path)
    return path


def verify(file: IO[bytes], name: Any) -> None:
    """Check the CRCs that torch writes into its archives, and does not check when it loads."""
    start = file.tell()
    try:
        if file.read(2) != b"PK" or not zipfile.is_zipfile(file):
            return  # torch.load says what else it is
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            has_crcs = any(member.CRC for member in members)  # torch can be told to leave them out
            # Torch reads nothing of a member that is marked as a folder, and keeps random memory.
            damaged = any(member.external_attr & _FOLDER_BIT for member in members)
            damaged = damaged or (has_crcs and archive.testzip() is not None)
    except Exception:  # each kind of damage raises something else
        damaged = True
    finally:
        file.seek(start)
    if damaged:
        raise InputError(
            f"{name} is damaged: its contents do not match their checksums. Copy it again, or "
            "use the run's other checkpoint."
        )


def check_source(trainer: L.Trainer) -> None:
    """Look at the file that Lightning has loaded by itself, without a check and perhaps unasked."""
    path = Path(trainer.ckpt_path or "")
    if path.is_file():
        with path.open("rb") as file:
            verify(file, path)
    if path.name.startswith("hpc_ckpt_") and trainer.state.fn != TrainerFn.FITTING:
        warn(
            f"The weights are those of {path}, which Lightning loads under SLURM if no ckpt_path "
            "is given. If it is another run's, give the Trainer its own default_root_dir."
        )


def describe(
    checkpoint: dict[str, Any], spec: GraphSpec, config: dict[str, Any], origin: dict[str, Any]
) -> None:
    """Add the block from which the model can be rebuilt."""
    checkpoint[KEY] = {
        "format": FORMAT,
        "version": _VERSION,
        "spec": plain(asdict(spec)),
        # The checkpoint has the weights, and must open without the file that they began as.
        "model": {name: value for name, value in config.items() if name != "pretrained"},
        "origin": origin,
    }


def description(checkpoint: Any, path: Any = "The file") -> dict[str, Any]:
    """The block that ``describe`` added, once its format has been checked."""
    block = checkpoint.get(KEY) if isinstance(checkpoint, dict) else None
    if not isinstance(block, dict) or not isinstance(block.get("format"), int):
        raise InputError(
            f"{path} is not a checkpoint of lightning-gnn: it does not describe a model. "
            "Use a run's best.ckpt or last.ckpt."
        )
    if block["format"] > FORMAT:
        raise InputError(
            f"{path} has checkpoint format {block['format']}, but this lightning-gnn reads up to "
            f"{FORMAT}. Upgrade lightning-gnn."
        )
    if lacking := ({"model", "spec"} - block.keys()) | ({"state_dict"} - checkpoint.keys()):
        raise InputError(f"{path} is damaged: it lacks {min(lacking)}. Use another checkpoint.")
    return block


def check_shapes(stored: dict[str, torch.Tensor], expected: dict[str, torch.Tensor]) -> None:
    """Refuse weights that were made for another model or other widths."""
    for name in sorted(stored.keys() | expected.keys()):
        if name.endswith(".threshold"):  # a binary head loads with or without one
            continue
        stored_shape = list(stored[name].shape) if name in stored else "absent"
        expected_shape = list(expected[name].shape) if name in expected else "absent"
        if stored_shape != expected_shape:
            raise InputError(
                f"The checkpoint does not fit this model and data: {name} is {stored_shape} there "
                f"and {expected_shape} here. Use the options and data that it was trained with, or "
                "GraphModule.load_from_checkpoint(path) alone."
            )


def write(checkpoint: dict[str, Any], path: Path) -> None:
    """Save so that ``path`` is always a whole file, even if the process is killed."""
    with replacing(path, "wb") as file:
        torch.save(checkpoint, file)


def drop_annealing_functions(checkpoint: dict[str, Any]) -> None:
    """In torch 2.7, SWA's scheduler stores a function, which only unsafe unpickling could read."""
    callbacks = checkpoint.get("callbacks", {}).values()
    states = [state.get("scheduler_state") for state in callbacks if isinstance(state, dict)]
    for state in filter(None, [*states, *checkpoint.get("lr_schedulers", [])]):
        state.pop("anneal_func", None)
