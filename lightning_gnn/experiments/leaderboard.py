"""The trials of ``auto``, by setting and best first."""

import math
import statistics
from pathlib import Path
from typing import Any

import pyarrow as pa

from lightning_gnn.experiments.trials import Trial
from lightning_gnn.tasks.base import Baselines
from lightning_gnn.training.inference.predictions import write_csv
from lightning_gnn.training.runs.baselines import Monitor

FILE = "leaderboard.csv"


class Leaderboard:
    """Holds only validation scores.

    Attributes:
        trials: In the order in which they ran.
    """

    def __init__(self, baselines: Baselines) -> None:
        self.trials: list[Trial] = []
        self._baselines = baselines

    @property
    def monitor(self) -> Monitor | None:
        return next((trial.monitor for trial in self.trials if trial.monitor), None)

    def standings(self) -> list[list[Trial]]:
        """The trials of each setting, by their mean score.

        Settings that were repeated come first. A single run that is ahead of their means was behind
        their first runs, and so has only been spared the second look.
        """
        by_name: dict[str, list[Trial]] = {}
        for trial in self.trials:
            runs = by_name.setdefault(trial.setting.name, [])
            if not runs or trial.status == "finished":  # a repeat that was cut short says nothing
                runs.append(trial)

        def key(runs: list[Trial]) -> list[float]:
            means = [statistics.fmean(v) for v in zip(*(t.rank for t in runs), strict=False)]
            return [len(runs) > 1, *means]

        return sorted(by_name.values(), key=key, reverse=True)

    def best_runs(self) -> list[Trial]:
        """The best run of each setting that has a score, in the order of the standings."""
        best = [max(runs, key=lambda trial: trial.rank) for runs in self.standings()]
        return [trial for trial in best if math.isfinite(trial.rank[0])]

    def table(self) -> pa.Table:
        """A row for each setting, and then one for each baseline."""
        monitor = self.monitor or Monitor("score", False)
        rows: list[dict[str, Any]] = []
        for place, runs in enumerate(self.standings(), 1):
            setting = runs[0].setting
            scores = [monitor.signed(t.rank[0]) for t in runs if math.isfinite(t.rank[0])]
            rows.append(
                {
                    "rank": place,
                    "name": setting.name,
                    "encoder": setting.encoder,
                    f"val/{monitor.name}": round(statistics.fmean(scores), 6) if scores else None,
                    "std": round(statistics.stdev(scores), 6) if len(scores) > 1 else None,
                    "runs": len(runs),
                    "seconds": round(sum(trial.seconds for trial in runs), 1),
                    "status": runs[0].status,
                    "settings": setting.describe(),
                }
            )
        for name, by_stage in self._baselines.items():
            if (score := by_stage["val"].get(monitor.name)) is not None:
                row = {"name": name, f"val/{monitor.name}": round(score, 6), "status": "baseline"}
                rows.append(row)
        return pa.Table.from_pylist(rows)

    def write(self, folder: Path) -> None:
        write_csv(self.table(), folder / FILE)
