"""Trains one setting into a run folder, and scores it on validation alone."""

import math
import statistics
import time
import warnings
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import lightning as L

from lightning_gnn.errors import GraphWarning
from lightning_gnn.experiments.settings import Setting
from lightning_gnn.tasks import Task
from lightning_gnn.training import GraphDataModule, GraphModule
from lightning_gnn.training.runs import fitting, folder
from lightning_gnn.training.runs.baselines import Monitor
from lightning_gnn.training.runs.interruption import StopRequest
from lightning_gnn.training.runs.recorder import Recorder

# A trial is compared with the earlier ones after these multiples of its patience.
RUNGS = (0.3, 0.6, 1.2, 2.4, 4.8)
MIN_EARLIER_TRIALS = 2
# Each prepared variant of the data can hold a copy of the features.
KEPT_VARIANTS = 3


@dataclass
class Trial:
    """One run of a setting.

    Attributes:
        status: ``finished``, ``pruned``, ``out of time``, ``interrupted``, or ``failed: REASON``.
        ranks: After each validation, the best ``Score.rank`` so far.
        validation_seconds: How long the slowest validation took.
        warnings: What its set-up warned of, which matters only if it wins.
    """

    setting: Setting
    seed: int
    folder: Path
    status: str = "finished"
    ranks: list[list[float]] = field(default_factory=list)
    monitor: Monitor | None = None
    best_epoch: int = 0
    seconds: float = 0.0
    validation_seconds: float = 0.0
    warnings: list[str] = field(default_factory=list)
    error: Exception | None = None

    @property
    def rank(self) -> list[float]:
        """Greater is better. The first entry is the signed validation score."""
        return self.ranks[-1] if self.ranks and self.error is None else [-math.inf]


class Referee(L.Callback):
    """Ends a trial at its deadline, at a signal, or once it lags behind the earlier trials."""

    def __init__(
        self, trial: Trial, deadline: float, earlier: list[Trial], stop: StopRequest
    ) -> None:
        self.trial = trial
        self.deadline = deadline
        self.earlier = earlier
        self.stop = stop
        self.limit: dict[str, Any] = {}  # the arguments of a Trainer that would end alike
        self._validation_start = 0.0

    def on_train_batch_end(self, trainer: L.Trainer, *args: Any, **kwargs: Any) -> None:
        # Lightning validates once more when it is told to stop.
        time_left = self.deadline - time.monotonic() - self.trial.validation_seconds
        if self.stop.number or time_left < 0:
            self._end(trainer, "interrupted" if self.stop.number else "out of time")

    def on_validation_start(self, trainer: L.Trainer, pl_module: Any) -> None:
        self._validation_start = time.monotonic()

    def on_validation_end(self, trainer: L.Trainer, pl_module: Any) -> None:
        trial, score = self.trial, pl_module._validation_score()
        seconds = time.monotonic() - self._validation_start
        trial.validation_seconds = max(trial.validation_seconds, seconds)
        trial.monitor = Monitor(score.monitor, score.minimized)
        improved = score.rank > trial.rank
        trial.ranks.append(max(trial.rank, score.rank))
        if trainer.is_last_batch:
            self.limit = {"max_epochs": trainer.current_epoch + 1}
        elif improved:  # only a run that validates at this very step finds the same weights
            steps = trainer.global_step
            self.limit = {
                "max_epochs": None,
                "max_steps": steps,
                "val_check_interval": steps,
                "check_val_every_n_epoch": None,
            }
        recorder = next(c for c in trainer.checkpoint_callbacks if isinstance(c, Recorder))
        if self._lags(recorder.patience):
            self._end(trainer, "pruned")

    def _lags(self, patience: int | None) -> bool:
        """Whether even its recent gain, made once more, would leave it below the median."""
        ranks = self.trial.ranks
        count = len(ranks)
        if patience is None or count not in [max(2, round(rung * patience)) for rung in RUNGS]:
            return False
        others = [t.ranks[min(count, len(t.ranks)) - 1][0] for t in self.earlier if t.ranks]
        if len(others) < MIN_EARLIER_TRIALS:
            return False
        recent_gain = ranks[-1][0] - ranks[count * 2 // 3 - 1][0]
        return ranks[-1][0] + recent_gain < statistics.median(others)

    def _end(self, trainer: L.Trainer, status: str) -> None:
        trainer.should_stop = True
        self.trial.status = status


class TrialRunner:
    """Runs trials on the user's data, which is loaded once and prepared once for each variant.

    Args:
        data: The user's data.
        task: The user's task.
        model_options: More arguments of each ``GraphModule``.
        trainer_arguments: Of each ``Trainer``.
    """

    def __init__(
        self,
        data: GraphDataModule,
        task: Task,
        model_options: dict[str, Any],
        trainer_arguments: dict[str, Any],
    ) -> None:
        self.data = data
        self.task = task
        self.model_options = model_options
        self.trainer_arguments = trainer_arguments
        self.stop = StopRequest()
        self._variants: dict[str, GraphDataModule] = {}

    def data_for(self, setting: Setting) -> GraphDataModule:
        """The data with a setting's task options and transforms."""
        task = setting.make_task(self.task)
        key = repr((task.config(), setting.transforms))
        variant = self._variants.pop(key, None) or self.data._variant(task, setting.transforms)
        self._variants = dict([*self._variants.items(), (key, variant)][-KEPT_VARIANTS:])
        return variant

    def run(
        self, setting: Setting, seed: int, out: Path, deadline: float, earlier: list[Trial]
    ) -> Trial:
        """Train until patience, ``deadline`` or pruning against ``earlier``. Errors are kept."""
        trial = Trial(setting, seed, out)
        start = time.monotonic()
        with (
            warnings.catch_warnings(record=True) as caught,
            fitting.fresh_callbacks(self.trainer_arguments),
        ):
            warnings.simplefilter("always", GraphWarning)
            try:
                self._train(trial, Referee(trial, deadline, earlier, self.stop))
            except (Exception, SystemExit) as error:
                if isinstance(error, SystemExit) and not self.stop.number:
                    raise
                trial.error = error if isinstance(error, Exception) else InterruptedError("signal")
                trial.status = f"failed: {' '.join(str(trial.error).split()) or repr(error)}"
        trial.warnings = [str(w.message) for w in caught if w.category is GraphWarning]
        trial.seconds = time.monotonic() - start
        return trial

    def _train(self, trial: Trial, referee: Referee) -> None:
        L.seed_everything(trial.seed, verbose=False)
        model = trial.setting.make_model(self.task, **self.model_options)
        data = self.data_for(trial.setting)
        callbacks = [*fitting.as_list(self.trainer_arguments.get("callbacks")), referee]
        arguments = self.trainer_arguments | {"callbacks": callbacks, "enable_progress_bar": False}
        settings = fitting.settings_of(trial.seed, None, self.trainer_arguments)
        with fitting.fitted(model, data, arguments, settings, trial.folder, trial=True) as run:
            trial.best_epoch = run.protocol["best_epoch"]
        trial.setting = _resolved(trial.setting, model)
        if trial.status != "finished":
            config = run.config | {"trainer": run.config["trainer"] | referee.limit}
            folder.write_config(trial.folder, config)


def _resolved(setting: Setting, model: GraphModule) -> Setting:
    """The setting with the values that the defaults gave it."""
    setting = replace(setting, lr=model.lr, weight_decay=model.weight_decay)
    if setting.encoder is not None:
        return setting
    encoder = model.encoder.config()
    defaults = type(model.encoder)().config()["init_args"]
    options = {name: v for name, v in encoder["init_args"].items() if v != defaults[name]}
    return replace(setting, encoder=encoder["class_path"], options=options)
