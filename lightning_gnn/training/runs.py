"""A whole run: fit, pick the best epoch, test, and write the run folder."""

import platform
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import lightning as L
import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.plugins.io import CheckpointIO
from lightning.pytorch.utilities import rank_zero_only

from lightning_gnn.component import plain
from lightning_gnn.errors import InputError, check_count, check_range
from lightning_gnn.training import checkpoints, console, folder
from lightning_gnn.training.datamodule import GraphDataModule
from lightning_gnn.training.module import GraphModule
from lightning_gnn.training.recorder import AtomicCheckpointIO, Recorder, run_settings

DEFAULT_EPOCHS = 200
TRAINER_DEFAULTS = {"logger": False, "enable_model_summary": False, "num_sanity_val_steps": 0}
_PACKAGES = ("lightning-gnn", "torch", "lightning", "torch_geometric")


@dataclass(frozen=True)
class Result:
    """What ``result.json`` holds, and where it is.

    Attributes:
        metrics: Such as ``val/accuracy`` and ``test/accuracy``, of the best epoch.
        counts: The items in ``train``, ``val`` and ``test``.
        protocol: What the scores depend on: split, seed, choices made on validation, versions.
        out: The run folder.
    """

    metrics: dict[str, float]
    counts: dict[str, int]
    protocol: dict[str, Any]
    out: Path | None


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
    earlier = {} if ckpt_path is None else run_settings(checkpoints.read(ckpt_path))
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
        self.out, self.ckpt_path = out, ckpt_path
        self.recorder = Recorder(None, patience)
        if ckpt_path is not None:
            if "optimizer_states" not in checkpoints.read(ckpt_path):
                raise InputError(f"{ckpt_path} holds only weights. Resume from last.ckpt.")
            self.recorder.folder = Path(ckpt_path).parent
            if out is not None and Path(out).resolve() != self.recorder.folder.resolve():
                raise InputError(
                    f"A run resumes in its own folder, {self.recorder.folder}. Do not give out, or "
                    f"copy that folder to {out} and resume there."
                )

    def trainer_arguments(self, given: dict[str, Any]) -> dict[str, Any]:
        """The user's arguments of ``Trainer``, with what a run needs added."""
        arguments = TRAINER_DEFAULTS | given
        limits = [arguments.get(name) for name in ("max_epochs", "max_steps", "max_time")]
        if limits[0] is None and limits[1] in (None, -1) and limits[2] is None:
            arguments["max_epochs"] = DEFAULT_EPOCHS
        if arguments.get("enable_checkpointing") is False or arguments.get("barebones"):
            raise InputError(
                "A run tests its best checkpoint, so checkpointing cannot be off. Leave that "
                "option out, or use a stock Trainer's fit()."
            )
        callbacks, plugins = (
            with_progress(arguments)["callbacks"],
            _listed(arguments.get("plugins")),
        )
        if not any(isinstance(plugin, CheckpointIO) for plugin in plugins):
            plugins.append(AtomicCheckpointIO())
        return arguments | {"callbacks": [*callbacks, self.recorder], "plugins": plugins}

    def fit(
        self, trainer: L.Trainer, model: GraphModule, data: GraphDataModule, config: dict[str, Any]
    ) -> Result:
        """Train, test the best epoch, and write the files."""
        first = rank_zero_only.rank == 0  # type: ignore[attr-defined]
        if first and self.ckpt_path is None:
            self.recorder.folder = folder.claim(self.out, model.encoder.plugin_name())
        simple = {k: v for k, v in config["trainer"].items() if not isinstance(v, dict | list)}
        self.recorder.settings = config | {"trainer": simple}
        with folder.released_on_failure(None if self.ckpt_path else self.recorder.folder):
            if first:
                folder.check_writable(self.recorder.path(""))
                model.share_task(data, training=True)
                described = {"model": model.config(), "data": data.config()}
                folder.write_config(self.recorder.path(""), config | described)
            trainer.fit(model, datamodule=data, ckpt_path=self.ckpt_path)
            epoch = self._restore_best(trainer, model, data)
        chosen = {"best_epoch": epoch, "seed": config["seed_everything"]}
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
        model.origin = kept[checkpoints.KEY]["origin"]
        if model.choose_on_validation(data) and best is not None:
            checkpoints.write(best | {"state_dict": model.state_dict()}, path)
        return kept["epoch"]


def with_progress(arguments: dict[str, Any]) -> dict[str, Any]:
    """Arguments of ``Trainer`` with our progress bar, unless they have one or want none."""
    callbacks = _listed(arguments.get("callbacks"))
    own_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
    if arguments.get("enable_progress_bar") is not False and not own_bar:
        callbacks.append(console.RunProgress())
    return arguments | {"callbacks": callbacks}


def make_trainer(arguments: dict[str, Any]) -> L.Trainer:
    """A stock ``Trainer``. What it refuses is the user's input."""
    try:
        return L.Trainer(**arguments)
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise InputError(f"The Trainer cannot be made: {error}") from error


def evaluate(
    trainer: L.Trainer,
    model: GraphModule,
    data: GraphDataModule,
    stages: Iterable[str],
    out: Path | None,
    chosen: dict[str, Any],
) -> Result:
    """Score the model as it is, show the table, and write ``result.json`` if there is a folder."""
    metrics: dict[str, float] = {}
    for stage in stages:
        model.latest.pop(stage, None)
        method = trainer.validate if stage == "val" else trainer.test
        logged = method(model, datamodule=data, verbose=False)
        metrics |= {key: v for key, v in (logged[0] if logged else {}).items() if "/" in key}
        if score := model.latest.get(stage):  # in full precision, unless it ran in other processes
            metrics |= {f"{stage}/{name}": value for name, value in score.metrics.items()}
    versions = {name: version(name) for name in _PACKAGES} | {"python": platform.python_version()}
    monitor = {"monitor": f"val/{score.monitor}"} if (score := model.latest.get("val")) else {}
    protocol = {
        "dataset": data.config()["dataset"],
        "add_reverse_edges": data.add_reverse_edges,
        "task": data.task.plugin_name(),
        **data.split.protocol,
        **model.origin.get("training", {}),
        "evaluation": "exact, on the whole message graph",
        **monitor,
        **chosen,
        **model.encoder.protocol(),
        **model.objective.protocol(),
        "fingerprints": data.fingerprints(),
        "versions": versions,
    }
    if trainer.is_global_zero:
        if out is not None:
            counts = data.split.counts
            folder.write_result(out, {"metrics": metrics, "counts": counts, "protocol": protocol})
        if trainer.progress_bar_callback is not None:
            console.show_metrics(metrics, _note(model, protocol, out))
    return Result(metrics, data.split.counts, protocol, out)


def _note(model: GraphModule, protocol: dict[str, Any], out: Path | None) -> str:
    chosen = model.encoder.protocol() | model.objective.protocol()
    parts = [f"epoch {protocol['best_epoch'] + 1}"] if "best_epoch" in protocol else []
    parts += [f"{name.removeprefix('selected_')} {value:.4g}" for name, value in chosen.items()]
    sentences = [f"Chosen on validation: {', '.join(parts)}."] if parts else []
    return " ".join(sentences + ([f"Written to {out}"] if out else []))


def _listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
