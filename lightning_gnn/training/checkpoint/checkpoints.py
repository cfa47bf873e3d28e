"""The checkpoint format: Lightning's, plus one block of plain data that describes the model."""

import os
from pathlib import Path
from typing import Any

import torch

from lightning_gnn._support.files import replacing
from lightning_gnn.errors import InputError

KEY = "lightning_gnn"
FORMAT = 1


def read(path: Any, map_location: Any = "cpu") -> dict[str, Any]:
    """Load a checkpoint without running any code from it."""
    if isinstance(path, str | os.PathLike) and not Path(path).is_file():
        inside = Path(path) / "best.ckpt"
        remedy = f"Use {inside}." if inside.is_file() else "Give the path of a run's best.ckpt."
        raise InputError(f"There is no checkpoint file at {path}. {remedy}")
    try:
        checkpoint = torch.load(path, map_location=map_location, weights_only=True)
    except Exception as error:  # each kind of damage raises something else
        raise InputError(
            f"{path} is not a checkpoint that loads safely: it is another kind of file, is cut "
            f"off, or holds Python objects ({type(error).__name__}). Use a run's best.ckpt or "
            "last.ckpt."
        ) from error
    description(checkpoint, path)
    return checkpoint


def description(checkpoint: Any, path: Any = "The file") -> dict[str, Any]:
    """The checked block of a loaded checkpoint."""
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


def check_shapes(stored: dict[str, torch.Tensor], own: dict[str, torch.Tensor]) -> None:
    """Refuse weights that were made for another model or other widths."""
    for name in sorted(stored.keys() | own.keys()):
        then, now = (list(s[name].shape) if name in s else "absent" for s in (stored, own))
        if then != now:
            raise InputError(
                f"The checkpoint does not fit this model and data: {name} is {then} there and "
                f"{now} here. Use the options and data that it was trained with, or "
                "GraphModule.load_from_checkpoint(path) alone."
            )


def write(checkpoint: dict[str, Any], path: Path) -> None:
    """Save so that ``path`` is always a whole file, even if the process is killed."""
    with replacing(path, "wb") as file:
        torch.save(checkpoint, file)
