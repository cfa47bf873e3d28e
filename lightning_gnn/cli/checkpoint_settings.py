"""A checkpoint's settings as the base of a command's own."""

from typing import Any

import lightning as L

from lightning_gnn.component import agrees, check_stored
from lightning_gnn.errors import InputError, warn
from lightning_gnn.training import GraphDataModule, subclasses
from lightning_gnn.training.checkpoint import checkpoints, provenance
from lightning_gnn.training.runs.recorder import run_settings

# Options that suited the machine of training, and change no result.
_MACHINE_OPTIONS = ("evaluation", "memory_limit", "spill_dir")


def typed_value(arguments: list[str], option: str) -> str | None:
    """The last value that was typed for an option, which is needed before parsing."""
    value = None
    for flag, following in zip(arguments, [*arguments[1:], None], strict=False):
        if flag == option:
            value = following
        elif flag.startswith(f"{option}="):
            value = flag.partition("=")[2]
    return None if value == "null" else value


def as_config(
    checkpoint: dict[str, Any], resuming: bool, arguments: list[str], model_class: Any
) -> dict[str, Any]:
    """A checkpoint's settings, in the shape of a config file."""
    stored = checkpoint[checkpoints.KEY]
    data = {
        name: value
        for name, value in stored["origin"].get("data", {}).items()
        if value is not None and (resuming or name not in _MACHINE_OPTIONS)
    }
    if "unstored" in data.get("dataset", {}):  # such as data frames
        del data["dataset"]
    model = subclasses.stored_arguments(model_class, stored)
    unstored = model.get("task", {}).get("unstored")
    if unstored and set(unstored) <= {"loss", "metrics"} and not resuming:  # it predicts without
        model["task"] = {name: value for name, value in model["task"].items() if name != "unstored"}
    config = {"model": model, "data": data}
    if resuming:
        new_limit = any(flag.startswith("--trainer.max_") for flag in arguments)
        config |= run_settings(checkpoint, new_limit)
    check_stored(config)  # the parser would import whatever a class_path names
    return config


def encoder_as_config(path: str) -> dict[str, Any]:
    """A checkpoint's encoder, in the shape of a config file."""
    config = {"model": {"encoder": checkpoints.read(path)[checkpoints.KEY]["model"]["encoder"]}}
    check_stored(config)
    return config


class SameData(L.Callback):
    """Notices that a checkpoint's data has changed. As a callback, it waits for downloads."""

    def __init__(self, checkpoint: dict[str, Any], arguments: list[str]) -> None:
        self.origin = checkpoint[checkpoints.KEY]["origin"]
        self.dataset_was_typed = any(flag.startswith("--data.dataset") for flag in arguments)

    def check_dataset_is_known(self, data: GraphDataModule) -> None:
        """Do not let the default dataset stand in for one that could not be stored."""
        stored = self.origin.get("data", {}).get("dataset")
        is_default = data.config()["dataset"] == GraphDataModule().config()["dataset"]
        if (stored is None or "unstored" in stored) and is_default and not self.dataset_was_typed:
            raise InputError(
                "The model was trained on a Python object, which a checkpoint does not hold. "
                "Name the data with --data.dataset, or load the checkpoint in Python."
            )

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        data: GraphDataModule = trainer.datamodule
        stored, current = self.origin.get("data", {}), data.config()
        same_options = all(
            agrees(stored.get(name), current[name]) for name in ("dataset", "add_reverse_edges")
        )
        if current["dataset"] is None or not same_options:
            return
        if self.dataset_was_typed and stage == "predict":
            return
        trained_spec = pl_module.spec or pl_module._resumed_spec
        fingerprint = data._source.load(data._options(), trained_spec).fingerprint
        if not self.dataset_was_typed:
            provenance.check_same_data(self.origin, {"graph": fingerprint})
        elif fingerprint != self.origin["fingerprints"]["graph"]:
            warn("The data has changed since the model was trained on it.")
