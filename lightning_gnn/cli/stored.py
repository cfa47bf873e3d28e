"""A checkpoint's settings as the base of a command's own."""

from typing import Any

from lightning_gnn.component import check_stored
from lightning_gnn.errors import InputError, warn
from lightning_gnn.training import GraphDataModule, GraphModule, checkpoints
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


def settings(path: str, resuming: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """The checkpoint, and its settings in the shape of a config file."""
    checkpoint = checkpoints.read(path)
    block = checkpoint[checkpoints.KEY]
    data = {k: v for k, v in block["origin"].get("data", {}).items() if v is not None}
    config = {"model": block["model"], "data": data}
    config |= run_settings(checkpoint) if resuming else {}
    check_stored(config)  # the parser would import whatever a class_path names
    return checkpoint, config


def check_model(model: GraphModule, checkpoint: dict[str, Any], resuming: bool) -> None:
    """Refuse flags that cannot take effect, and point out those that change the model."""
    then, now = checkpoint[checkpoints.KEY]["model"], model.config()
    for name in ("encoder", "task"):
        if then[name]["class_path"] != now[name]["class_path"]:
            raise InputError(
                f"The checkpoint's {name} is {then[name]['class_path']}, not "
                f"{now[name]['class_path']}. Leave --model.{name} out, or start a new run."
            )
    for name in then.keys() - {"encoder"} - (set() if resuming else {"task", "monitor"}):
        if then[name] != now[name]:
            raise InputError(
                f"--model.{name} differs from the checkpoint's, {then[name]!r}, and cannot be "
                "changed afterwards. Leave it out, or start a new run."
            )
    old, new = then["encoder"]["init_args"], now["encoder"]["init_args"]
    if changed := [f"{k}={new.get(k)!r} (was {old[k]!r})" for k in old if old[k] != new.get(k)]:
        warn(f"The encoder runs with other options than it was trained with: {', '.join(changed)}.")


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
            checkpoints.check_same_data(origin, {"graph": data.graph.fingerprint})
        elif data.graph.fingerprint != origin["fingerprints"]["graph"]:
            warn("The data has changed since the model was trained on it.")
