"""A checkpoint's settings as the base of a command's own."""

from typing import Any

import lightning as L

from lightning_gnn.component import check_stored
from lightning_gnn.errors import InputError, warn
from lightning_gnn.training import GraphDataModule
from lightning_gnn.training.checkpoint import checkpoints, provenance
from lightning_gnn.training.runs.recorder import run_settings

# Options that suited the machine of training, and change no result.
_MACHINE = ("evaluation", "memory_limit", "spill_dir")


def path_among(arguments: list[str], option: str = "--ckpt_path") -> str | None:
    """The last value that was typed for an option."""
    path = None
    for flag, following in zip(arguments, [*arguments[1:], None], strict=False):
        if flag == option:
            path = following
        elif flag.startswith(f"{option}="):
            path = flag.partition("=")[2]
    return None if path == "null" else path


def settings(
    path: str, resuming: bool, arguments: list[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The checkpoint, and its settings in the shape of a config file."""
    checkpoint = checkpoints.read(path)
    block = checkpoint[checkpoints.KEY]
    given = block["origin"].get("data", {})
    data = {k: v for k, v in given.items() if v is not None and (resuming or k not in _MACHINE)}
    if "unstored" in data.get("dataset", {}):  # such as data frames
        del data["dataset"]
    config = {"model": block["model"], "data": data}
    if resuming:
        config |= run_settings(checkpoint, any(a.startswith("--trainer.max_") for a in arguments))
    check_stored(config)  # the parser would import whatever a class_path names
    return checkpoint, config


def pretrained_settings(path: str) -> dict[str, Any]:
    """A checkpoint's encoder, in the shape of a config file."""
    config = {"model": {"encoder": checkpoints.read(path)[checkpoints.KEY]["model"]["encoder"]}}
    check_stored(config)
    return config


def check_data_is_named(
    data: GraphDataModule, checkpoint: dict[str, Any], arguments: list[str]
) -> None:
    """Ask for data that was not stored."""
    stored = checkpoint[checkpoints.KEY]["origin"].get("data", {}).get("dataset")
    default = data.config()["dataset"] == GraphDataModule().config()["dataset"]
    if (stored is None or "unstored" in stored) and default and not _names_data(arguments):
        raise InputError(
            "The model was trained on a Python object, which a checkpoint does not hold. "
            "Name the data with --data.dataset, or load the checkpoint in Python."
        )


class SameData(L.Callback):
    """Notices data that has changed. As a callback it waits until the data is prepared."""

    def __init__(self, checkpoint: dict[str, Any], arguments: list[str]) -> None:
        self.origin, self.named = checkpoint[checkpoints.KEY]["origin"], _names_data(arguments)

    def setup(self, trainer: Any, pl_module: L.LightningModule, stage: str) -> None:
        data = trainer.datamodule
        then, now = self.origin.get("data", {}), data.config()
        keys = ("dataset", "add_reverse_edges")
        if now["dataset"] is None or any(then.get(key) != now[key] for key in keys):
            return
        if (spec := getattr(pl_module, "spec", None)) is not None:
            data.follow(spec, labelled=not self.named or stage != "predict")
        if not self.named:
            provenance.check_same_data(self.origin, {"graph": data.source.fingerprint})
        elif stage != "predict" and data.source.fingerprint != self.origin["fingerprints"]["graph"]:
            warn("The data has changed since the model was trained on it.")


def _names_data(arguments: list[str]) -> bool:
    return any(flag.startswith("--data.dataset") for flag in arguments)
