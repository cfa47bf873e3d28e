"""A config that version 0.1 wrote leaves some values out, and they keep that version's meaning."""

from collections.abc import Mapping

import yaml
from jsonargparse import Namespace

from lightning_gnn.training.runs.fitting import keep_first_rules
from lightning_gnn.training.runs.recorder import FIXED_EPOCHS


def restore(config: Namespace) -> None:
    """If the parsed options come from such a file, set what it and the flags leave open."""
    files = [path for path in config.get("config") or () if path is not None]
    if not any(_is_from_the_first_release(path.absolute) for path in files):
        return
    trainer = config["trainer"]
    if trainer.max_epochs is None and trainer.max_steps == -1 and not trainer.max_time:
        trainer.max_epochs = FIXED_EPOCHS
    keep_first_rules(config["model.task"], config["data"])
    task = config["model.task"].get("init_args") or {}
    chooses = task.get("min_precision") or task.get("min_recall")
    if task.get("threshold") == "auto" and not chooses:
        task["threshold"] = "argmax"


def _is_from_the_first_release(path: str) -> bool:
    """Every config that is written has a format, and later ones have the option ``baselines``."""
    with open(path, "rb") as file:
        contents = yaml.safe_load(file)
    if not isinstance(contents, Mapping) or not isinstance(contents.get("model"), Mapping):
        return False
    return "format" in contents and not contents["model"].keys() & {"baselines", "class_path"}
