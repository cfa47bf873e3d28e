"""``auto``: a time limit goes in, and the best model on validation comes out."""

import shutil
import time
from pathlib import Path
from typing import Any, Literal

import torch

from lightning_gnn._support.terminal import console
from lightning_gnn.errors import InputError, MonitorError, check_count, check_range, printable, warn
from lightning_gnn.experiments import portfolio, search
from lightning_gnn.experiments.leaderboard import Leaderboard
from lightning_gnn.experiments.portfolio import Portfolio
from lightning_gnn.experiments.settings import Setting
from lightning_gnn.experiments.trials import Trial, TrialRunner
from lightning_gnn.tasks import Task
from lightning_gnn.training import GraphDataModule, GraphModule, Result
from lightning_gnn.training.preparation.traits import Traits
from lightning_gnn.training.runs import baselines, fitting, folder, results
from lightning_gnn.training.runs.console import show_data, tidy_libraries

# With fewer validation items than this, the best settings are run again with other seeds.
SMALL_VALIDATION = 2000
FINALISTS = 3
REPEATS = 2
# The most of the time limit that goes to those repeats, to the defaults, and to any other trial.
REPEATS_SHARE = 0.3
DEFAULTS_SHARE = 0.25
TRIAL_SHARE = 0.45
# On a large graph, the defaults may need most of the time for a single epoch.
LARGE_GRAPH_SHARE = 0.7
# The trials live here until the winner's files move up.
TRIALS = "trials"


def auto(
    data: GraphDataModule,
    task: Task | str | None = None,
    time_limit: float = 300,
    out: str | Path | None = None,
    seed: int = 0,
    *,
    monitor: str | None = None,
    monitor_mode: Literal["min", "max"] | None = None,
    baselines: bool = True,
    **trainer: Any,
) -> Result:
    """Try many models within a time limit, and test the one that is best on validation.

    It starts with the defaults of ``fit``, and goes on with a portfolio of settings that did well
    on similar data. Trials that lag behind are ended early. With the extra ``search``, the time
    that is left goes to variations of the best ones. If validation is small, the leaders are
    repeated with other seeds. Ctrl-C ends the trials, and keeps the best so far.

    The result is an ordinary run folder, whose ``config.yaml`` repeats the winner. It also holds
    ``leaderboard.csv``. Load the model with ``GraphModule.load_from_checkpoint``.

    Args:
        data: What to train on. Its sampler and transforms apply to every trial.
        task: What is learned. By default the data's task, or else ``node``. Trials may change
            options that are at their defaults and do not affect evaluation, such as the loss.
        time_limit: In seconds, for all of the call. How many trials fit depends on the machine.
        out: A new or empty folder. By default a new one under ``runs``.
        seed: For the trials and the search. The task's ``split_seed`` fixes the split.
        monitor: The validation metric to choose by. By default the task's main one.
        monitor_mode: Its direction, if the metric does not state one.
        baselines: Also score simple models, for the leaderboard and the result.
        trainer: Arguments of Lightning's ``Trainer``, such as ``accelerator``, or
            ``enable_progress_bar=False`` to print nothing. Trials run on one device.

    Example:
        >>> result = auto(GraphDataModule("digits"), time_limit=60)  # doctest: +SKIP
        >>> result.metrics["test/accuracy"], result.out / "best.ckpt"  # doctest: +SKIP
    """
    options = {"monitor": monitor, "monitor_mode": monitor_mode, "baselines": baselines}
    return run_auto(data, task, time_limit, out, seed, options, trainer, Portfolio.load())


def run_auto(
    data: GraphDataModule,
    task: Task | str | None,
    time_limit: float,
    out: str | Path | None,
    seed: int,
    model_options: dict[str, Any],
    trainer: dict[str, Any],
    known: Portfolio,
    start: float | None = None,
) -> Result:
    """``auto`` with any portfolio, and with a clock that may have begun earlier."""
    start = time.monotonic() if start is None else start
    if not isinstance(data, GraphDataModule):
        raise InputError(f"auto() got a {type(data).__name__}. Pass GraphDataModule(dataset).")
    check_range("time_limit", time_limit)
    check_count("seed", seed, 0)
    check_range("seed", seed, 0, 2**31, "[)")
    trainer = fitting.on_one_device(trainer)
    task = data.task if task is None else data.agree_on_task(Task.create(task), training=True)
    runner = TrialRunner(data, task, model_options, trainer)
    destination = folder.claim(out, "auto", Path(trainer.get("default_root_dir") or ""))
    with folder.held(destination), tidy_libraries(), torch.random.fork_rng(devices=[]):
        try:
            contest = Contest(runner, destination, seed, start, time_limit)
            runner.stop.listen()
            contest.hold(known)
            return contest.test_the_winner()
        finally:
            runner.stop.stop_listening()
            shutil.rmtree(destination / TRIALS, ignore_errors=True)


class Contest:
    """Spends the time: on the portfolio, then on the search, then on repeats of the leaders."""

    def __init__(
        self, runner: TrialRunner, out: Path, seed: int, start: float, time_limit: float
    ) -> None:
        self.runner = runner
        self.out = out
        self.seed = seed
        self.start = start
        self.time_limit = time_limit
        self.verbose = runner.trainer_arguments.get("enable_progress_bar") is not False
        self.notes: list[str] = []

        runner.data.prepare_data()
        self.data = runner.data_for(Setting("defaults"))
        self.prepared = self.data.prepare_for(runner.task)
        self.traits = Traits.of(self.prepared)
        split = self.prepared.split
        self.has_repeats = split.counts["val"] < SMALL_VALIDATION
        if self.verbose:
            show_data(self.prepared)
        wants_baselines = runner.model_options["baselines"]
        self.baselines = baselines.scored(runner.task, split) if wants_baselines else {}
        self.board = Leaderboard(self.baselines)

    def hold(self, known: Portfolio) -> None:
        """Run trials until the time is up."""
        settings = known.ordered_for(self.traits)
        first = portfolio.BEFORE_PLUGINS
        early, last = portfolio.plugin_settings(self.traits)
        settings = [*settings[:first], *early, *settings[first:], *last]
        share = LARGE_GRAPH_SHARE if self.traits.large else DEFAULTS_SHARE
        self._try(Setting("defaults"), self.seed, self._deadline(share))
        for setting in portfolio.like_the_baseline_first(self._untried(settings), self._unbeaten()):
            if not self._has_time():
                break
            self._try(setting, self.seed, self._deadline())
        self._search()
        if self.has_repeats:
            self._repeat_the_leaders()

    def _repeat_the_leaders(self) -> None:
        finalists = self.board.best_runs()[:FINALISTS]
        for repeat in range(1, REPEATS + 1):
            # A round is for all or none, since a mean compares unfairly with a single lucky run.
            if len(finalists) < 2 or self._seconds_left() < sum(t.seconds for t in finalists):
                return
            for trial in finalists:
                if not self.runner.stop.number and self._seconds_left() > 0:
                    deadline = time.monotonic() + self._seconds_left()
                    self._try(trial.setting, self.seed + repeat, deadline, prune=False)

    def _untried(self, settings: list[Setting]) -> list[Setting]:
        """Those that suit the labels and the monitor, and are not the defaults under a new name."""
        unsuited = set()
        if self.prepared.split.targets.get("kind") == "regression":
            unsuited |= {"label_hops"}
        if getattr(self.runner.task, "label_hops", None) == 0:  # inference is to need no labels
            unsuited |= {"mark_labelled"}
        if self.board.monitor is not None and self.board.monitor.name == "loss":
            unsuited |= {"loss", "num_negatives"}  # two kinds of loss do not compare
        settings = [setting for setting in settings if not unsuited & setting.task.keys()]
        first = self.board.trials[0].setting
        return [setting for setting in settings if not setting.is_like(first)]

    def _unbeaten(self) -> set[str]:
        """The baselines that are at least as good on validation as the defaults."""
        monitor, score = self.board.monitor, self.board.trials[0].rank[0]
        return {
            name
            for name, by_stage in self.baselines.items()
            if monitor and monitor.name in by_stage["val"]
            if monitor.signed(by_stage["val"][monitor.name]) >= score
        }

    def _search(self) -> None:
        bases = [trial.setting for trial in self.board.best_runs()[:FINALISTS]]
        if not bases or not self._has_time():
            return
        fixed_depth = self.traits.large or self.runner.data._sampler is not None
        try:
            variations = search.Search(bases, self.seed, fixed_depth)
        except ImportError:
            self.notes.append(search.MISSING_OPTUNA)
            return
        while self._has_time():
            variations.tell(self._try(variations.ask(), self.seed, self._deadline()).rank[0])

    def _seconds_left(self) -> float:
        """Less what it will take to validate and test the winner, and to write its report."""
        slowest = max((trial.validation_seconds for trial in self.board.trials), default=0)
        counts = self.prepared.split.counts
        ending = 0.5 + slowest * (2 + min(3, counts["test"] / counts["val"]))
        return self.start + self.time_limit - time.monotonic() - ending

    def _seconds_for_new_settings(self) -> float:
        leaders = self.board.best_runs()[:FINALISTS] if self.has_repeats else []
        one_round = 1.1 * sum(trial.seconds for trial in leaders)
        rounds = min(REPEATS, REPEATS_SHARE * self.time_limit // one_round) if leaders else 0
        return self._seconds_left() - rounds * one_round

    def _has_time(self) -> bool:
        quickest = min(trial.seconds for trial in self.board.trials)
        return not self.runner.stop.number and self._seconds_for_new_settings() > quickest / 2

    def _deadline(self, share: float = TRIAL_SHARE) -> float:
        return time.monotonic() + min(self._seconds_for_new_settings(), share * self.time_limit)

    def _try(self, setting: Setting, seed: int, deadline: float, prune: bool = True) -> Trial:
        board = self.board
        out = self.out / TRIALS / str(len(board.trials) + 1)
        trial = self.runner.run(setting, seed, out, deadline, board.trials if prune else [])
        if isinstance(trial.error, MonitorError):
            raise trial.error
        board.trials.append(trial)
        if board.best_runs():
            board.write(self.out)
        kept = [trial.folder for trial in board.best_runs()[:FINALISTS]]
        for earlier in board.trials:
            if earlier.folder not in kept:
                shutil.rmtree(earlier.folder, ignore_errors=True)
        if self.verbose:
            self._show(trial)
        return trial

    def _show(self, trial: Trial) -> None:
        line = f"{time.monotonic() - self.start:5.0f} s of {self.time_limit:g}  "
        line += f"{trial.setting.name:<22}"
        if trial.monitor and trial.error is None:
            line += f"val/{trial.monitor.name} {trial.monitor.signed(trial.rank[0]):.4f}  "
        remarks = [trial.status] if trial.status != "finished" else []
        if trial.seed != self.seed:
            remarks.append(f"repeated with seed {trial.seed}")
        if self.board.best_runs()[:1] == [trial]:
            remarks.append("best so far")
        console().print(printable(line + ", ".join(remarks)).rstrip(), soft_wrap=True)

    def test_the_winner(self) -> Result:
        """Make the winner's run folder the result, and score the test split for the first time."""
        trials = self.board.trials
        if not (best_runs := self.board.best_runs()):
            if self.runner.stop.number:
                raise SystemExit(128 + self.runner.stop.number)
            assert trials[0].error is not None
            raise trials[0].error
        winner = best_runs[0]
        for file in winner.folder.iterdir():
            file.replace(self.out / file.name)
        for message in dict.fromkeys(winner.warnings):
            warn(message)

        data = self.runner.data_for(winner.setting)
        encoder = winner.setting.make_encoder()
        model = GraphModule.load_from_checkpoint(
            self.out / "best.ckpt", encoder=encoder, task=data.task
        )
        facts = {
            "winner": winner.setting.name,
            "trials": len(trials),
            "time_limit": self.time_limit,
        }
        if self.runner.stop.number:
            facts["interrupted"] = True
        self.notes.insert(
            0,
            f"The best of {len(trials)} trial(s) on validation is {winner.setting.name}: "
            f"{winner.setting.encoder} with {winner.setting.describe()}.",
        )
        if data.task.predicts_from_labels and not self.runner.task.predicts_from_labels:
            self.notes.append(
                "It reads the training labels, so data for inference needs its known labels. "
                "To rule such models out, set the task's label_hops to 0."
            )
        if winner.status == "out of time":
            self.notes.append("It was still training when its time ran out. Raise time_limit.")
        protocol = {"best_epoch": winner.best_epoch, "seed": winner.seed, "auto": facts}
        trainer = fitting.trainer_for_scoring(self.runner.trainer_arguments, self.out)
        return results.evaluate(
            trainer, model, data, ("val", "test"), self.out, protocol, self.baselines, self.notes
        )
