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
from lightning_gnn.training.runs import console, folder
from lightning_gnn.training.runs.interruption import supervising
from lightning_gnn.training.runs.recorder import AtomicCheckpointIO, Recorder, run_settings
from lightning_gnn.training.runs.results import Result, evaluate

DEFAULT_EPOCHS = 200
TRAINER_DEFAULTS = {"logger": False, "enable_model_summary": False, "num_sanity_val_steps": 0}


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
        patience: Stop after this many validations without improvement.
        ckpt_path: A checkpoint to resume from, in its own folder and with its run's options.
        trainer: Arguments of Lightning's ``Trainer``, such as ``max_epochs`` (200 by default),
            ``devices``, or ``enable_progress_bar=False`` to print nothing.
    """
    if not isinstance(model, GraphModule) or not isinstance(data, GraphDataModule):
        raise InputError(
            f"run() got a {type(model).__name__} and a {type(data).__name__}. "
            "Pass GraphModule(encoder) and GraphDataModule(dataset)."
        )
    new_limit = any(name.startswith("max_") for name in trainer)
    earlier = {} if ckpt_path is None else run_settings(checkpoints.read(ckpt_path), new_limit)
    trainer = earlier.get("trainer", {}) | trainer
    patience = earlier.get("patience") if patience is None else patience
    seed = earlier.get("seed_everything", torch.initial_seed() % 2**32) if seed is None else seed
    check_count("seed", seed, 0)
    check_range("seed", seed, 0, 2**32, "[)")
    with console.tidy_libraries():
        L.seed_everything(seed, verbose=False)
        job = Run(out, patience, ckpt_path)
        stored = {}
        for name, value in trainer.items():
            with suppress(TypeError):  # callbacks and loggers are objects
                stored[name] = plain(value)
        config = {"seed_everything": seed, "patience": patience, "trainer": stored}
        return job.fit(make_trainer(job.trainer_arguments(trainer)), model, data, config)


class Run:
    """The part of a run that ``run()`` and the command share."""

    def __init__(self, out: str | Path | None, patience: int | None, ckpt_path: Any) -> None:
        if patience is not None:
            check_count("patience", patience)
        self.out, self.ckpt_path, self.root = out, ckpt_path, Path()
        self.earlier: dict[str, Any] = {}
        self.start: dict[str, Any] = {}
        self.recorder, self.reporter = Recorder(None, patience), Reporter()
        if ckpt_path is not None:
            checkpoint = checkpoints.read(ckpt_path)
            self.earlier = run_settings(checkpoint)
            trained = checkpoint[checkpoints.KEY]["origin"].get("training", {})
            self.start = {"pretrained": trained.get("pretrained")}  # which config.yaml must keep
            if "optimizer_states" not in checkpoint:
                raise InputError(f"{ckpt_path} holds only weights. Resume from last.ckpt.")
            self.recorder.folder = Path(ckpt_path).parent
            if out is not None and Path(out).resolve() != self.recorder.folder.resolve():
                raise InputError(
                    f"A run resumes in its own folder, {self.recorder.folder}. Do not give out, or "
                    f"copy that folder to {out} and resume there."
                )

    def trainer_arguments(self, given: dict[str, Any]) -> dict[str, Any]:
        """The user's arguments of ``Trainer``, with what a run needs added."""
        arguments: dict[str, Any] = {**TRAINER_DEFAULTS, **given}
        limits = [arguments.get(name) for name in ("max_epochs", "max_steps", "max_time")]
        if limits[0] is None and limits[1] in (None, -1) and limits[2] is None:
            arguments["max_epochs"] = DEFAULT_EPOCHS
        self.root = Path(arguments.get("default_root_dir") or "")
        check_count("accumulate_grad_batches", arguments.get("accumulate_grad_batches", 1))
        every, epochs = arguments.get("check_val_every_n_epoch") or 1, arguments.get("max_epochs")
        if arguments.get("limit_val_batches") == 0 or (epochs is not None and 0 <= epochs < every):
            raise InputError(
                "With these options no epoch is validated, so none can be chosen. Correct "
                "max_epochs, check_val_every_n_epoch or limit_val_batches."
            )
        if arguments.get("enable_checkpointing") is False or arguments.get("barebones"):
            raise InputError(
                "A run tests its best checkpoint, so checkpointing cannot be off. Leave that "
                "option out, or use a stock Trainer's fit()."
            )
        callbacks, plugins = (
            with_progress(arguments)["callbacks"],
            listed(arguments.get("plugins")),
        )
        if not any(isinstance(plugin, CheckpointIO) for plugin in plugins):
            plugins.append(AtomicCheckpointIO())
        return arguments | {
            "callbacks": [*callbacks, self.reporter, self.recorder],
            "plugins": plugins,
        }

    def fit(
        self, trainer: L.Trainer, model: GraphModule, data: GraphDataModule, config: dict[str, Any]
    ) -> Result:
        """Train, test the best epoch, and write the files."""
        seed = config["seed_everything"]
        if self.earlier.get("seed_everything", seed) != seed:
            raise InputError(
                f"The run has the seed {self.earlier['seed_everything']}, and cannot go on with "
                f"{seed}. Leave the seed out, or start a new run."
            )
        if model.encoder.origin and self.ckpt_path is None and (model.spec or not model.pretrained):
            warn(
                "The encoder is already trained, and this run goes on from its weights. "
                "For an independent run, make a new encoder."
            )
        first = rank_zero_only.rank == 0  # type: ignore[attr-defined]
        if first and self.ckpt_path is None:
            self.recorder.folder = folder.claim(self.out, model.encoder.plugin_name(), self.root)
        self.reporter.folder = self.recorder.folder
        with folder.held(self.recorder.folder if first else None):
            if first:
                folder.check_writable(self.recorder.path(""))
            model.share_task(data, training=True)
            self.recorder.config = config | {
                "model": model.config() | self.start,
                "data": data.config(),
            }
            with supervising(trainer):
                trainer.fit(model, datamodule=data, ckpt_path=self.ckpt_path)
            epoch = self._restore_best(trainer, model, data)
        chosen = {"best_epoch": epoch, "seed": seed}
        return evaluate(trainer, model, data, ("val", "test"), self.recorder.folder, chosen)

    def _restore_best(self, trainer: L.Trainer, model: GraphModule, data: GraphDataModule) -> int:
        path = self.recorder.path("best.ckpt")
        best = checkpoints.read(path) if trainer.is_global_zero and path.exists() else None
        kept = best and {name: best[name] for name in ("state_dict", "epoch", checkpoints.KEY)}
        # Other machines need not share rank 0's disk. After ddp_spawn this process is alone.
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            kept = trainer.strategy.broadcast(kept)
        if kept is None:
            raise InputError(
                "Training ended before any validation, so there is no best epoch to test. Raise "
                "max_epochs or max_steps, or validate more often."
            )
        model.load_state_dict(kept["state_dict"])
        model.encoder.origin = kept[checkpoints.KEY]["origin"]
        data.pair(model.encoder, training=False)  # after ddp_spawn, only the ranks have
        if model.choose_on_validation(data) and best is not None:
            checkpoints.write(best | {"state_dict": model.state_dict()}, path)
        return kept["epoch"]


def with_progress(arguments: dict[str, Any]) -> dict[str, Any]:
    """Arguments of ``Trainer`` with our progress bar, unless they have one or want none."""
    callbacks = listed(arguments.get("callbacks"))
    own_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
    if arguments.get("enable_progress_bar") is not False and not own_bar:
        callbacks.append(console.RunProgress())
    return arguments | {"callbacks": callbacks}


def make_trainer(arguments: dict[str, Any]) -> L.Trainer:
    """A stock ``Trainer``. What it refuses is the user's input."""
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


def listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
