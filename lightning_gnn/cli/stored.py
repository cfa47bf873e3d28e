"""A checkpoint's settings as the base of a command's own."""

from typing import Any

from lightning_gnn.component import check_stored
from lightning_gnn.errors import InputError, warn
from lightning_gnn.training import GraphDataModule, checkpoints, provenance
from lightning_gnn.training.recorder import run_settings


def path_among(arguments: list[str]) -> str | None:
    """The last ``--ckpt_path`` that was typed."""
    path = None
    for flag, following in zip(arguments, [*arguments[1:], None], strict=False):
        if flag == "--ckpt_path":
            path = following
        elif flag.startswith("--ckpt_path="):
            path = flag.partition("=")[2]
    return None if path == "null" else path


def settings(
    path: str, resuming: bool, arguments: list[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The checkpoint, and its settings in the shape of a config file."""
    checkpoint = checkpoints.read(path)
    block = checkpoint[checkpoints.KEY]
    data = {k: v for k, v in block["origin"].get("data", {}).items() if v is not None}
    config = {"model": block["model"], "data": data}
    if resuming:
        config |= run_settings(checkpoint, any(a.startswith("--trainer.max_") for a in arguments))
    check_stored(config)  # the parser would import whatever a class_path names
    return checkpoint, config


def check_data(data: GraphDataModule, checkpoint: dict[str, Any], arguments: list[str]) -> None:
    """Ask for data that was not stored, and notice data that has changed."""
    origin = checkpoint[checkpoints.KEY]["origin"]
    then, now = origin.get("data", {}), data.config()
    named = any(flag.startswith("--data.dataset") for flag in arguments)
    if then.get("dataset") is None:
        if not named and now["dataset"] == GraphDataModule().config()["dataset"]:
            raise InputError(
                "The model was trained on a Python object, which a checkpoint does not hold. "
                "Name the data with --data.dataset, or load the checkpoint in Python."
            )
    elif all(then[key] == now[key] for key in ("dataset", "add_reverse_edges")):
        if not named:
            provenance.check_same_data(origin, {"graph": data.graph.fingerprint})
        elif data.graph.fingerprint != origin["fingerprints"]["graph"]:
            warn("The data has changed since the model was trained on it.")
