"""A whole run: fit, pick the best epoch, test, and write the run folder."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import lightning as L
import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.plugins.io import CheckpointIO
from lightning.pytorch.utilities import rank_zero_only

from lightning_gnn.component import plain
from lightning_gnn.diagnostics.reporting import Reporter
from lightning_gnn.errors import InputError, check_count, check_range, warn
from lightning_gnn.training.checkpoint import checkpoints
from lightning_gnn.training.datamodule import GraphDataModule
from lightning_gnn.training.module import GraphModule
from lightning_gnn.training.ranks import is_distributed
from lightning_gnn.training.runs import console, folder
from lightning_gnn.training.runs.interruption import supervising
from lightning_gnn.training.runs.recorder import AtomicCheckpointIO, Recorder, run_settings
from lightning_gnn.training.runs.results import Result, evaluate

DEFAULT_EPOCHS = 200
TRAINER_DEFAULTS: dict[str, Any] = {
    "logger": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
}


def run(
    model: GraphModule,
    data: GraphDataModule,
    out: str | Path | None = None,
    *,
    seed: int | None = None,
    patience: int | None = None,
    ckpt_path: str | Path | None = None,
    **trainer: Any,
) -> Result:
    """Fit, pick the best epoch on validation, test it, and write the run folder.

    The model is left with the weights of the best epoch.

    Args:
        model: What to train.
        data: What to train on.
        out: A new or empty folder. By default a new one under ``runs``.
        seed: For the weights, batches and dropout. By default torch's current seed.
        patience: Early stopping: end after this many validations without improvement.
        ckpt_path: A checkpoint to resume from, in its own folder and with its run's options.
        trainer: Arguments of Lightning's ``Trainer``, such as ``max_epochs`` (200 by default),
            ``devices``, or ``enable_progress_bar=False`` to print nothing.

    Example:
        >>> result = run(GraphModule("gcn"), GraphDataModule("digits"))  # doctest: +SKIP
        >>> result.metrics["test/accuracy"]  # doctest: +SKIP
    """
    if not isinstance(model, GraphModule) or not isinstance(data, GraphDataModule):
        raise InputError(
            f"run() got a {type(model).__name__} and a {type(data).__name__}. "
            "Pass GraphModule(encoder) and GraphDataModule(dataset)."
        )
    checkpoint = None if ckpt_path is None else checkpoints.read(ckpt_path)
    new_limit = any(name.startswith("max_") for name in trainer)
    resumed = run_settings(checkpoint or {}, new_limit)
    trainer = resumed["trainer"] | trainer
    if patience is None:
        patience = resumed.get("patience")
    if seed is None:
        seed = resumed.get("seed_everything", torch.initial_seed() % 2**32)
    check_count("seed", seed, 0)
    check_range("seed", seed, 0, 2**32, "[)")

    storable = {}
    for name, value in trainer.items():
        with suppress(TypeError):  # callbacks and loggers are objects
            storable[name] = plain(value)
    settings = {"seed_everything": seed, "patience": patience, "trainer": storable}
    with console.tidy_libraries():
        L.seed_everything(seed, verbose=False)
        return fit_and_test(model, data, trainer, settings, out, ckpt_path, checkpoint)


def fit_and_test(
    model: GraphModule,
    data: GraphDataModule,
    trainer_arguments: dict[str, Any],
    settings: dict[str, Any],
    out: str | Path | None,
    ckpt_path: str | Path | None,
    checkpoint: dict[str, Any] | None,
) -> Result:
    """What ``run`` and ``lightning-gnn fit`` share.

    Args:
        model: What to train.
        data: What to train on.
        trainer_arguments: The user's arguments of ``Trainer``.
        settings: ``seed_everything``, ``patience`` and ``trainer``, as ``config.yaml`` has them.
        out: The run folder.
        ckpt_path: The checkpoint to resume from, if any.
        checkpoint: Its contents.
    """
    seed, patience = settings["seed_everything"], settings["patience"]
    if patience is not None:
        check_count("patience", patience)
    recorder, reporter = Recorder(patience), Reporter()
    if ckpt_path is not None and checkpoint is not None:
        recorder.folder = _folder_to_resume(Path(ckpt_path), checkpoint, out, seed)
    trainer = make_trainer(_for_a_run(trainer_arguments, reporter, recorder))
    if model.encoder.origin and ckpt_path is None and (model.spec or not model.pretrained):
        warn(
            "The encoder is already trained, and this run goes on from its weights. "
            "For an independent run, make a new encoder."
        )

    writes_files = rank_zero_only.rank == 0  # type: ignore[attr-defined]
    if writes_files and ckpt_path is None:
        root = Path(trainer_arguments.get("default_root_dir") or "")
        recorder.folder = folder.claim(out, model.encoder.plugin_name(), root)
    reporter.folder = recorder.folder
    with folder.held(recorder.folder if writes_files else None):
        if writes_files:
            folder.check_writable(recorder.path(""))
        model.share_task(data, training=True)
        recorder.config = settings | {"model": model.config(), "data": data.config()}
        if checkpoint is not None:  # config.yaml goes on naming the weights that the run began with
            training = checkpoint[checkpoints.KEY]["origin"].get("training", {})
            recorder.config["model"]["pretrained"] = training.get("pretrained")
        with supervising(trainer):
            trainer.fit(model, datamodule=data, ckpt_path=ckpt_path)
        best_epoch = _restore_best(trainer, model, data, recorder.path("best.ckpt"))
    protocol = {"best_epoch": best_epoch, "seed": seed}
    return evaluate(trainer, model, data, ("val", "test"), recorder.folder, protocol)


def _folder_to_resume(
    ckpt_path: Path, checkpoint: dict[str, Any], out: str | Path | None, seed: int
) -> Path:
    if "optimizer_states" not in checkpoint:
        raise InputError(f"{ckpt_path} holds only weights. Resume from last.ckpt.")
    if out is not None and Path(out).resolve() != ckpt_path.parent.resolve():
        raise InputError(
            f"A run resumes in its own folder, {ckpt_path.parent}. Do not give out, or "
            f"copy that folder to {out} and resume there."
        )
    stored_seed = run_settings(checkpoint).get("seed_everything", seed)
    if stored_seed != seed:
        raise InputError(
            f"The run has the seed {stored_seed}, and cannot go on with {seed}. Leave the seed "
            "out, or start a new run."
        )
    return ckpt_path.parent


def _for_a_run(user_arguments: dict[str, Any], *callbacks: L.Callback) -> dict[str, Any]:
    """The user's arguments of ``Trainer``, checked, and with what a run needs added."""
    arguments = with_progress_bar(TRAINER_DEFAULTS | user_arguments)
    other_limit = arguments.get("max_steps") not in (None, -1) or arguments.get("max_time")
    if arguments.get("max_epochs") is None and not other_limit:
        arguments["max_epochs"] = DEFAULT_EPOCHS
    check_count("accumulate_grad_batches", arguments.get("accumulate_grad_batches", 1))
    epochs = arguments.get("max_epochs")
    first_validation = arguments.get("check_val_every_n_epoch") or 1
    ends_too_soon = epochs is not None and 0 <= epochs < first_validation
    if ends_too_soon or arguments.get("limit_val_batches") == 0:
        raise InputError(
            "With these options no epoch is validated, so none can be chosen. Correct "
            "max_epochs, check_val_every_n_epoch or limit_val_batches."
        )
    if arguments.get("enable_checkpointing") is False or arguments.get("barebones"):
        raise InputError(
            "A run tests its best checkpoint, so checkpointing cannot be off. Leave that "
            "option out, or use a stock Trainer's fit()."
        )
    plugins = as_list(arguments.get("plugins"))
    if not any(isinstance(plugin, CheckpointIO) for plugin in plugins):
        plugins.append(AtomicCheckpointIO())
    return arguments | {"callbacks": [*arguments["callbacks"], *callbacks], "plugins": plugins}


def _restore_best(trainer: L.Trainer, model: GraphModule, data: GraphDataModule, path: Path) -> int:
    """Give the model on every rank the best epoch's weights, and return that epoch."""
    checkpoint = best = None
    if trainer.is_global_zero and path.exists():
        checkpoint = checkpoints.read(path)
        best = {name: checkpoint[name] for name in ("state_dict", "epoch", checkpoints.KEY)}
    if is_distributed():  # other machines need not share rank 0's disk
        best = trainer.strategy.broadcast(best)
    if best is None:
        raise InputError(
            "Training ended before any validation, so there is no best epoch to test. Raise "
            "max_epochs or max_steps, or validate more often."
        )
    model.load_state_dict(best["state_dict"])
    model.encoder.origin = best[checkpoints.KEY]["origin"]
    data.pair(model.encoder, training=False)  # after ddp_spawn, only the ranks have been set up
    if model.choose_on_validation(data) and checkpoint is not None:
        checkpoints.write(checkpoint | {"state_dict": model.state_dict()}, path)
    return best["epoch"]


def with_progress_bar(arguments: dict[str, Any]) -> dict[str, Any]:
    """Arguments of ``Trainer`` with our progress bar, unless they have one or want none."""
    callbacks = as_list(arguments.get("callbacks"))
    has_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
    if arguments.get("enable_progress_bar") is not False and not has_bar:
        callbacks.append(console.RunProgress())
    return arguments | {"callbacks": callbacks}


def make_trainer(arguments: dict[str, Any]) -> L.Trainer:
    """A stock ``Trainer``. What it refuses is reported as an error in the user's input."""
    try:
        trainer = L.Trainer(**arguments)
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise InputError(f"The Trainer cannot be made: {error}") from error
    launched = int(os.environ.get("WORLD_SIZE", 1)) if "TORCHELASTIC_RUN_ID" in os.environ else 1
    if launched > 1 and trainer.world_size == 1:
        raise InputError(
            f"torchrun started {launched} processes, but the Trainer is set up for one. Give "
            "--trainer.devices for each machine, and --trainer.num_nodes."
        )
    return trainer


def as_list(value: Any) -> list[Any]:
    """Lightning takes None, one object or a list for its callbacks and plugins."""
    if isinstance(value, list | tuple):
        return list(value)
    return [] if value is None else [value]
