"""A whole run: fit, pick the best epoch, test, and write the run folder."""

import copy
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import lightning as L
import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import ModelPruning, ProgressBar, StochasticWeightAveraging
from lightning.pytorch.plugins.io import CheckpointIO
from lightning.pytorch.trainer.connectors.checkpoint_connector import _CheckpointConnector
from lightning.pytorch.utilities import rank_zero_only

from lightning_gnn._support.files import local_path
from lightning_gnn.component import plain
from lightning_gnn.diagnostics.reporting import Reporter
from lightning_gnn.encoders import Encoder
from lightning_gnn.errors import InputError, check_count, check_range, warn
from lightning_gnn.training import hardware
from lightning_gnn.training.callbacks import NEED_A_LOGGER, remove_those_for_fit
from lightning_gnn.training.checkpoint import checkpoints
from lightning_gnn.training.compiling import with_compiled_encoder
from lightning_gnn.training.datamodule import GraphDataModule
from lightning_gnn.training.module import GraphModule
from lightning_gnn.training.ranks import is_distributed
from lightning_gnn.training.runs import console, folder
from lightning_gnn.training.runs.interruption import supervising
from lightning_gnn.training.runs.recorder import (
    FIXED_EPOCHS,
    AtomicCheckpointIO,
    Recorder,
    run_settings,
)
from lightning_gnn.training.runs.results import Result, evaluate

# A run without a limit stops by patience, or at the latest here.
MAX_EPOCHS = 2000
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
        model: What to train. Of ``torch.compile(model)``, the encoder is compiled.
        data: What to train on.
        out: A new or empty folder. By default a new one under ``runs``.
        seed: For the weights, batches and dropout. By default torch's current seed.
        patience: Early stopping: end after this many validations without improvement. If no limit
            such as ``max_epochs`` is given, it is 100 for full batches, and less for mini-batches.
        ckpt_path: A checkpoint to resume from, in its own folder and with its run's options.
        trainer: Arguments of Lightning's ``Trainer``, such as ``max_epochs``, ``devices``, or
            ``enable_progress_bar=False`` to print nothing.

    Example:
        >>> result = run(GraphModule("gcn"), GraphDataModule("digits"))  # doctest: +SKIP
        >>> result.metrics["test/accuracy"]  # doctest: +SKIP
    """
    model = with_compiled_encoder(model)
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

    settings = settings_of(seed, patience, trainer)
    with console.tidy_libraries():
        L.seed_everything(seed, verbose=False)
        return fit_and_test(model, data, trainer, settings, out, ckpt_path, checkpoint)


def settings_of(seed: int, patience: int | None, trainer: dict[str, Any]) -> dict[str, Any]:
    """What ``config.yaml`` holds besides the model and the data."""
    storable = {}
    for name, value in trainer.items():
        with suppress(TypeError):  # callbacks and loggers are objects
            storable[name] = plain(value)
    return {"seed_everything": seed, "patience": patience, "trainer": storable}


class Fitted(NamedTuple):
    """A run whose model has the best epoch's weights, and has not been tested."""

    trainer: L.Trainer
    folder: Path | None
    protocol: dict[str, Any]
    config: dict[str, Any]


def fit_and_test(model: GraphModule, data: GraphDataModule, *arguments: Any) -> Result:
    """What ``run`` and ``lightning-gnn fit`` share. It takes the arguments of ``fitted``."""
    with fitted(model, data, *arguments) as fit:
        return evaluate(fit.trainer, model, data, ("val", "test"), fit.folder, fit.protocol)


@contextmanager
def fitted(
    model: GraphModule,
    data: GraphDataModule,
    trainer_arguments: dict[str, Any],
    settings: dict[str, Any],
    out: str | Path | None,
    ckpt_path: str | Path | None = None,
    checkpoint: dict[str, Any] | None = None,
    trial: bool = False,
) -> Iterator[Fitted]:
    """Train into a run folder, which stays locked until the block ends.

    Args:
        model: What to train.
        data: What to train on.
        trainer_arguments: The user's arguments of ``Trainer``.
        settings: From ``settings_of``.
        out: The run folder.
        ckpt_path: The checkpoint to resume from, if any.
        checkpoint: Its contents.
        trial: Whether the run is one of many, whose caller handles signals.
    """
    seed, patience = settings["seed_everything"], settings["patience"]
    if patience is not None:
        check_count("patience", patience)
    recorder, reporter = Recorder(patience, trial), Reporter()
    if not _has_limit(trainer_arguments):
        # A schedule such as the cosine needs to know the length of the run.
        has_schedule = model._optimization().spans_the_run() or any(
            isinstance(callback, StochasticWeightAveraging)
            for callback in as_list(trainer_arguments.get("callbacks"))
        )
        recorder.chooses_patience = patience is None and not has_schedule
        limit = {"max_epochs": FIXED_EPOCHS if has_schedule else MAX_EPOCHS}
        trainer_arguments = trainer_arguments | limit
        settings = settings | {"trainer": settings["trainer"] | limit}
    if ckpt_path is not None and checkpoint is not None:
        recorder.folder = _folder_to_resume(Path(ckpt_path), checkpoint, out, seed)
        model._resume(checkpoint[checkpoints.KEY])
    trainer = make_trainer(_for_a_run(trainer_arguments, reporter, recorder))
    if model.encoder.origin and ckpt_path is None and (model.spec or not model.pretrained):
        warn(
            "The encoder is already trained, and this run goes on from its weights. "
            "For an independent run, make a new encoder."
        )

    writes_files = rank_zero_only.rank == 0  # type: ignore[attr-defined]
    if writes_files and recorder.folder is not None:
        folder.reclaim(recorder.folder)
    elif writes_files:
        is_open = out is None and "encoder" in model._open_options()  # which names the folder
        needs_all_ranks = (
            is_open and trainer.world_size > 1 and data._source.is_in_parts(data.dataset)
        )
        if is_open and not needs_all_ranks:
            data.prepare_data()
            model._prepare(data, training=True, labelled=True)
        name = "run" if needs_all_ranks else model.encoder.plugin_name()
        root = Path(trainer_arguments.get("default_root_dir") or "")
        recorder.folder = folder.claim(out, name, root)
    reporter.folder = recorder.folder
    with folder.held(recorder.folder if writes_files else None):
        if writes_files:
            folder.check_writable(recorder.path(""))
        model.share_task(data, training=True)
        recorder.config = settings | {"model": model._settings(), "data": data.config()}
        if checkpoint is not None:  # config.yaml goes on naming the weights that the run began with
            training = checkpoint[checkpoints.KEY]["origin"].get("training", {})
            model_settings = recorder.config["model"]
            if "pretrained" in model_settings:
                model_settings["pretrained"] = training.get("pretrained")
            task_settings = model_settings.get("task", {"init_args": {}})
            if checkpoint[checkpoints.KEY]["spec"].get("rules", 1) == 1:
                keep_first_rules(task_settings, recorder.config["data"])
            _keep_one_half(task_settings["init_args"], checkpoint["state_dict"])
        with supervising(trainer):
            trainer.fit(model, datamodule=data, ckpt_path=ckpt_path)
        remove_those_for_fit(trainer)
        best_epoch = _restore_best(trainer, model, data, recorder.path("best.ckpt"))
        protocol = {"best_epoch": best_epoch, "seed": seed}
        yield Fitted(trainer, recorder.folder, protocol, recorder.config)


def keep_first_rules(task: Any, data: Any) -> None:
    """Set the options by which the settings of a run under version 1 of the rules repeat it."""
    data["rules"] = data.get("rules") or 1
    for part, option, value in ((task, "as_of_time", False), (data["dataset"], "rules", 1)):
        options = (part or {}).get("init_args") or {}
        if option in options and options[option] is None and options.get("split") != "time":
            options[option] = value


def _keep_one_half(task_options: dict[str, Any], weights: dict[str, Any]) -> None:
    """A resumed run without a threshold gets none, and so neither may a repeat of its config."""
    is_open = task_options.get("threshold") == "auto"
    if is_open and not any(name.endswith(".threshold") for name in weights):
        task_options["threshold"] = "argmax"


def _has_limit(trainer_arguments: dict[str, Any]) -> bool:
    return (
        trainer_arguments.get("max_epochs") is not None
        or trainer_arguments.get("max_steps") not in (None, -1)
        or bool(trainer_arguments.get("max_time"))
    )


def _folder_to_resume(
    ckpt_path: Path, checkpoint: dict[str, Any], out: str | Path | None, seed: int
) -> Path:
    if "optimizer_states" not in checkpoint:
        raise InputError(f"{ckpt_path} holds only weights. Resume from last.ckpt.")
    if out is not None and local_path(out).resolve() != ckpt_path.parent.resolve():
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
    for callback in arguments["callbacks"]:
        if isinstance(callback, NEED_A_LOGGER) and not arguments["logger"]:
            raise InputError(
                f"{type(callback).__name__} writes to a logger, and a run has none by default. "
                "Pass one, such as logger=CSVLogger('logs')."
            )
        if isinstance(callback, ModelPruning) and not callback._make_pruning_permanent:
            raise InputError(
                "A run tests its best checkpoint, which no model could load with the masks of "
                "pruning in it. Leave make_pruning_permanent=True."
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
    # Lightning has moved the model to the CPU. The process that spawned the ranks has no device.
    has_device = is_distributed() or trainer.world_size == 1
    if has_device and type(model.encoder).alternatives is not Encoder.alternatives:
        model.to(trainer.strategy.root_device)
    adopted = model.choose_on_validation(data)
    model.cpu()
    if adopted and checkpoint is not None:
        checkpoints.write(checkpoint | {"state_dict": model.state_dict()}, path)
    return best["epoch"]


def on_one_device(arguments: dict[str, Any]) -> dict[str, Any]:
    """For many runs in one process. Lightning would start the whole program again for each rank."""
    devices = arguments.get("devices", "auto")
    is_one = len(devices) == 1 if isinstance(devices, list) else str(devices) in ("1", "auto")
    if not is_one or arguments.get("num_nodes", 1) != 1:
        raise InputError(
            "auto and compare train on one device. Leave devices and num_nodes out. To train the "
            "best model on more, use fit --config with its run's config.yaml."
        )
    return arguments | {"devices": 1} if devices == "auto" else arguments


@contextmanager
def fresh_callbacks(arguments: dict[str, Any]) -> Iterator[None]:
    """Put the user's callbacks back as they were, so that no run inherits the state of another."""
    callbacks = as_list(arguments.get("callbacks"))
    states = [copy.deepcopy(callback.state_dict()) for callback in callbacks]
    try:
        yield
    finally:
        for callback, state in zip(callbacks, states, strict=True):
            callback.load_state_dict(state)


def trainer_for_scoring(arguments: dict[str, Any], out: Path) -> L.Trainer:
    """A Trainer that scores a model, and adds the test's figures to a run folder's diagnostics."""
    reporter = Reporter()
    reporter.folder = out
    callbacks = [*as_list(arguments.get("callbacks")), reporter]
    return make_trainer(with_progress_bar(TRAINER_DEFAULTS | arguments | {"callbacks": callbacks}))


def with_progress_bar(arguments: dict[str, Any]) -> dict[str, Any]:
    """Arguments of ``Trainer`` with our progress bar, unless they have one or want none."""
    callbacks = as_list(arguments.get("callbacks"))
    has_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
    if arguments.get("enable_progress_bar") is not False and not has_bar:
        callbacks.append(console.RunProgress())
    return arguments | {"callbacks": callbacks}


class _OnlyNamedCheckpoints(_CheckpointConnector):
    """Under SLURM, Lightning would load any run's ``hpc_ckpt_*.ckpt`` in the working folder."""

    _hpc_resume_path = None


def make_trainer(arguments: dict[str, Any]) -> L.Trainer:
    """A stock ``Trainer``. What it refuses is reported as an error in the user's input."""
    try:
        trainer = L.Trainer(**hardware.with_accelerator(arguments))
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise InputError(f"The Trainer cannot be made: {error}") from error
    hardware.check(trainer)
    hardware.announce(trainer, arguments)
    trainer._checkpoint_connector = _OnlyNamedCheckpoints(trainer)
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
