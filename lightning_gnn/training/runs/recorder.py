"""The callback that keeps a run's checkpoints and metrics."""

import csv
from pathlib import Path
from typing import Any

import lightning as L
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.trainer.states import TrainerFn

from lightning_gnn._support import clock
from lightning_gnn._support.files import replacing, writing
from lightning_gnn._support.logs import read_log
from lightning_gnn.errors import warn
from lightning_gnn.graph.label_rows import has_entities
from lightning_gnn.training import callbacks, defaults
from lightning_gnn.training.checkpoint import checkpoints
from lightning_gnn.training.ranks import Ranks
from lightning_gnn.training.runs.folder import write_config
from lightning_gnn.training.runs.interruption import Stoppable, StopRequest, exit_all_ranks

# The length of a run that cannot stop by patience, and of a stored run that names no limit.
FIXED_EPOCHS = 200


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own saving is atomic only if TMPDIR is on the same file system."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        if "://" in str(path):
            return super().save_checkpoint(checkpoint, path, storage_options)
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        return checkpoints.write(checkpoint, Path(path))


def run_settings(checkpoint: dict[str, Any], new_limit: bool = False) -> dict[str, Any]:
    """The seed, patience and simple trainer options of the run that wrote a checkpoint.

    With ``new_limit``, the limits at which that run was to stop are left out.
    """
    state = checkpoint.get("callbacks", {}).get(Recorder.__qualname__, {})
    settings = state.get("settings", {})
    if new_limit and state.get("chose_patience"):  # it stood in for a limit
        settings = settings | {"patience": None}
    dropped = ("fast_dev_run", "max_") if new_limit else ("fast_dev_run",)
    trainer = settings.get("trainer", {})
    if settings and not any(name.startswith("max_") for name in trainer):
        trainer = trainer | {"max_epochs": FIXED_EPOCHS}
    kept = {name: value for name, value in trainer.items() if not name.startswith(dropped)}
    return settings | {"trainer": kept}


class Recorder(Stoppable, Checkpoint):
    """Writes ``metrics.csv``, ``last.ckpt`` and ``best.ckpt``, and does the early stopping.

    At SIGTERM or Ctrl-C it writes ``last.ckpt`` after the next optimizer step, and ends the run.
    The class's name is the key of its state in checkpoints, and so cannot change.

    Args:
        patience: Stop after this many validations without a better one.
        trial: Leave signals to the caller, and write ``last.ckpt`` only at the end.

    Attributes:
        folder: The run folder, which the other ranks learn from rank 0.
        config: The contents of ``config.yaml``.
        chooses_patience: Whether the patience follows from the number of steps in an epoch.
        waited: The validations since the best one.
    """

    def __init__(self, patience: int | None, trial: bool = False) -> None:
        self.patience = patience
        self.trial = trial
        self.chooses_patience = False
        self.folder: Path | None = None
        self.config: dict[str, Any] = {}
        self.best_rank: list[float] | None = None
        self.best_epoch = 0
        self.waited = 0
        self._rows: list[dict[str, Any]] = []
        self._columns: list[str] = []
        self._epoch_was_validated = False
        self._stop = StopRequest()
        self._tally: dict[str, float] = {}  # the training sums of an epoch that was interrupted

    def path(self, name: str) -> Path:
        assert self.folder is not None
        return self.folder / name

    def setup(self, trainer: L.Trainer, pl_module: L.LightningModule, stage: str) -> None:
        self.folder = trainer.strategy.broadcast(self.folder)

    def state_dict(self) -> dict[str, Any]:
        trainer = self.config["trainer"].items()
        return {
            "best_rank": self.best_rank,
            "best_epoch": self.best_epoch,
            "waited": self.waited,
            "tally": self._tally,
            "chose_patience": self.chooses_patience,
            "settings": {
                "seed_everything": self.config["seed_everything"],
                "patience": self.config["patience"],
                "trainer": {k: v for k, v in trainer if not isinstance(v, dict | list)},
            },
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_rank = state_dict["best_rank"]
        self.best_epoch = state_dict["best_epoch"]
        self.waited = state_dict["waited"]
        self._tally = state_dict.get("tally", {})
        same_patience = self.patience == state_dict.get("settings", {}).get("patience")
        self.chooses_patience = same_patience and state_dict.get("chose_patience", False)

    def resolve_patience(self, trainer: L.Trainer) -> int | None:
        """The patience, whose default is known once the Trainer has counted an epoch's steps."""
        if self.chooses_patience and self.patience is None:
            steps = trainer.val_check_batch or trainer.num_training_batches
            epochs = trainer.check_val_every_n_epoch or 1
            stage = trainer.datamodule.split.stages["train"]  # type: ignore[attr-defined]
            of_links, of_entities = (
                stage.kind == "link",
                "time" in stage.targets and has_entities(stage.graph),
            )
            self.patience = defaults.patience(steps, epochs, of_links, of_entities)
            self.config["patience"] = self.patience
        return self.patience

    def on_train_start(self, trainer: L.Trainer, pl_module: Any) -> None:
        if not self.trial:
            self._stop.listen()
        self.resolve_patience(trainer)
        self._record_what_trains(pl_module)
        pl_module.tally.sums = self._tally if trainer.is_global_zero else {}
        self._tally = {}
        if not trainer.strategy.broadcast(self.path("best.ckpt").exists()) and self.best_rank:
            warn(f"{self.path('best.ckpt')} is missing, so the best epoch is chosen from here on.")
            self.best_rank = None
            self.waited = 0
        self._stop_if_out_of_patience(trainer)
        if not trainer.is_global_zero:
            return
        write_config(self.path(""), self.config)  # only now, so a refused resume changes nothing
        rows = read_log(self.path("metrics.csv"))
        self._rows = [row for row in rows if int(row["step"]) <= trainer.global_step]

    def _record_what_trains(self, model: Any) -> None:
        """The rules and Lightning's tuners have run by now, and the optimizer has been made."""
        fixed = {k: v for k, v in self.config["model"].items() if k in ("task", "pretrained")}
        self.config["model"] = model._settings() | fixed
        self.config["data"]["sampler"] = model._data.config()["sampler"]

    def on_train_batch_end(  # type: ignore[override]
        self, trainer: L.Trainer, pl_module: Any, outputs: Any, batch: Any, index: int
    ) -> None:
        done = index + 1
        remaining = trainer.num_training_batches - done
        # A checkpoint holds no gradients, and Lightning skips a validation that was due at one.
        accumulating = done % trainer.accumulate_grad_batches != 0
        validation_is_due = done % (trainer.val_check_batch or 1) == 0
        epoch_ends = remaining < 1 or trainer.global_step == trainer.max_steps
        if accumulating or validation_is_due or epoch_ends:
            return
        signal_number = self._stop.after_a_step(trainer)
        # Evaluation layer by layer can outlast the time that a scheduler leaves after SIGTERM.
        last_chance = remaining <= trainer.accumulate_grad_batches
        if signal_number or (last_chance and trainer.datamodule.evaluated == "layerwise"):  # type: ignore[attr-defined]
            self._tally = pl_module.tally.pool(Ranks.of(trainer))
            self._save(trainer, "last.ckpt")
            self._tally = {}
        if signal_number:
            exit_all_ranks(trainer, signal_number, self.path("last.ckpt"))

    def on_train_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        self._stop.stop_listening()
        if averaged := callbacks.has_finished_swa(trainer):
            pl_module._calibrate(pl_module._data)  # type: ignore[operator]
            self._save(trainer, "best.ckpt")
        elif averaged is not None:
            warn(
                "The run ended before the averaging of StochasticWeightAveraging, so it tests its "
                "best epoch. Leave patience out."
            )
        if not self.trial:
            self.obey_sigterm()

    def on_exception(self, trainer: L.Trainer, pl_module: Any, exception: BaseException) -> None:
        self._stop.stop_listening()

    def on_validation_end(self, trainer: L.Trainer, pl_module: Any) -> None:
        if trainer.state.fn != TrainerFn.FITTING or trainer.sanity_checking:
            return
        rank = trainer.strategy.broadcast(pl_module._validation_score().rank)
        self._epoch_was_validated = True
        self.waited += 1
        if self.best_rank is None or rank > self.best_rank:
            self.best_rank = rank
            self.best_epoch = trainer.current_epoch
            self.waited = 0
            self._save(trainer, "best.ckpt")
        self._stop_if_out_of_patience(trainer)

    def _stop_if_out_of_patience(self, trainer: L.Trainer) -> None:
        if self.patience is not None and self.waited >= self.patience:
            trainer.should_stop = True

    def on_train_epoch_end(self, trainer: L.Trainer, pl_module: Any) -> None:
        logged = {
            name: f"{float(value):.7g}"
            for name, value in sorted(trainer.callback_metrics.items())
            if self._epoch_was_validated or not name.startswith("val/")
        }
        if pl_module.diagnostics is not None:
            logged |= {name: f"{value:.4g}" for name, value in pl_module.diagnostics.latest.items()}
        self._epoch_was_validated = False
        if trainer.is_global_zero:
            self._append({"epoch": trainer.current_epoch, "step": trainer.global_step, **logged})
        is_last = trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs
        if is_last or not self.trial:
            self._save(trainer, "last.ckpt")
        if signal_number := self._stop.on_any_rank(trainer):
            exit_all_ranks(trainer, signal_number, self.path("last.ckpt"))

    @clock.section("checkpoints")
    def _save(self, trainer: L.Trainer, name: str) -> None:
        trainer.save_checkpoint(self.path(name), weights_only=False)

    def _append(self, row: dict[str, Any]) -> None:
        """Add a row to ``metrics.csv``. A new column means writing the whole file again."""
        self._rows.append(row)
        if row.keys() <= set(self._columns):
            path = self.path("metrics.csv")
            with writing(path), path.open("a", newline="") as file:
                csv.DictWriter(file, self._columns, lineterminator="\n").writerow(row)
            return
        self._columns = list(dict.fromkeys(name for logged in self._rows for name in logged))
        with replacing(self.path("metrics.csv")) as file:
            writer = csv.DictWriter(file, self._columns, lineterminator="\n")
            writer.writeheader()
            writer.writerows(self._rows)
