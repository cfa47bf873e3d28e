"""The metrics of a whole stage, and the choices that are made by them."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from lightning_gnn.encoders import Encoder
from lightning_gnn.errors import InputError, MonitorError, suggest
from lightning_gnn.graph import Batch
from lightning_gnn.tasks.base import Objective, Rows
from lightning_gnn.training.ranks import Ranks


@dataclass(frozen=True)
class Score:
    """A stage's metrics.

    Attributes:
        metrics: By name, with ``loss``.
        monitor: The name of the metric that chooses the best epoch.
        minimized: Whether that metric is better when it is lower.
    """

    metrics: dict[str, float]
    monitor: str
    minimized: bool

    @property
    def rank(self) -> list[float]:
        """A sort key that is greater for a better score. The loss breaks ties."""
        return [(-1 if self.minimized else 1) * self.metrics[self.monitor], -self.metrics["loss"]]


@dataclass(frozen=True)
class Watch:
    """The options ``monitor`` and ``monitor_mode`` of ``GraphModule``."""

    monitor: str | None = None
    mode: str | None = None

    @property
    def name(self) -> str:
        """The metric without its stage, or "" for the task's main one."""
        return (self.monitor or "").removeprefix("val/")

    def minimizes(self, objective: Objective, metric: str) -> bool:
        """The direction of the metric that chooses the best epoch, which must be known."""
        if self.mode is not None and metric == self.name:
            return self.mode == "min"
        if (higher_is_better := objective.higher_is_better(metric)) is None:
            raise MonitorError(
                f"monitor={metric!r} does not say whether higher or lower is better. Set "
                "monitor_mode to 'max' or 'min', or give the metric higher_is_better."
            )
        return not higher_is_better

    def with_logged(self, score: Score, objective: Objective, logged: Mapping[str, Any]) -> Score:
        """The score under the monitor, which may be among what others have ``logged``."""
        if self.name in ("", score.monitor):
            return score
        for key in (f"val/{self.name}", self.name):
            if key in logged and not key.startswith("train"):
                value = float(logged[key])
                check_finite(torch.tensor(value), f"metric {key}")
                minimized = self.minimizes(objective, self.name)
                return Score(score.metrics | {self.name: value}, self.name, minimized)
        names = [*score.metrics, *(key.removeprefix("val/") for key in logged)]
        names = [name for name in dict.fromkeys(names) if not name.startswith("train")]
        raise MonitorError(
            f"monitor={self.monitor!r} is not among the validation metrics."
            f"{suggest(self.name, names)} Use one of {', '.join(names)}."
        )


class Tally:
    """One rank's sums over the training steps of an epoch."""

    def __init__(self) -> None:
        self.sums: dict[str, Any] = {}

    def add(self, loss: Tensor, items: Tensor | int, statistics: dict[str, float]) -> None:
        """Add a step's summed loss and its number of items, without waiting for the device."""
        weighted = {name: items * value for name, value in statistics.items()}
        for name, value in {"loss": loss, "items": items, **weighted}.items():
            self.sums[name] = self.sums.get(name, 0) + value

    def pool(self, ranks: Ranks) -> dict[str, float]:
        """The sums over all ranks, which rank 0 alone holds from now on."""
        parts = ranks.gather({name: float(value) for name, value in self.sums.items()})
        names = dict.fromkeys(name for part in parts for name in part)
        pooled = {name: sum(part.get(name, 0.0) for part in parts) for name in names}
        self.sums = dict(pooled) if ranks.rank == 0 else {}
        return pooled

    def close(self, ranks: Ranks) -> dict[str, float]:
        """End the epoch and return its means, or nothing if it had no item."""
        pooled = self.pool(ranks)
        self.sums = {}
        items = pooled.pop("items", 0)
        return {name: total / items for name, total in pooled.items()} if items else {}


def check_finite(values: Tensor, what: str) -> None:
    """Keep a diverged model from giving scores or predictions that look like results."""
    if values.is_floating_point() and not values.isfinite().all():
        raise InputError(
            f"The {what} is NaN or infinite, so training has diverged. Lower the learning rate, "
            "scale the features, set gradient_clip_val on the Trainer, or use a higher precision."
        )


def joined(parts: list[Rows]) -> Rows:
    """The rows of several batches, concatenated on the CPU."""
    rows = {name: torch.cat([part[name].detach().cpu() for part in parts]) for name in parts[0]}
    for name in rows.keys() & {"output", "loss"}:
        check_finite(rows[name], f"model's {name}")
    return rows


def score(objective: Objective, rows: Rows, watch: Watch, calibrate: bool) -> Score:
    """Score a stage from the joined rows of all its batches.

    With ``calibrate`` these are validation rows during a fit, so the objective may choose settings
    such as a threshold on them. A monitor that is not among the metrics is left to ``with_logged``.
    """
    if calibrate:
        objective.calibrate(rows)
    with _counting_in_little_memory():
        metrics = objective.metrics(rows)
    if "loss" in rows:  # a linear probe reports its own
        metrics["loss"] = objective._stage_loss(rows)
    monitored = next(name for name in (watch.name, *objective.monitors, "loss") if name in metrics)
    return Score(metrics, monitored, watch.minimizes(objective, monitored))


@contextmanager
def _counting_in_little_memory() -> Iterator[None]:
    """In deterministic mode torchmetrics builds items x bins, which rows on the CPU never need."""
    mode = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode(0)
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(mode)


@torch.no_grad()
def adopt_best_alternative(
    encoder: Encoder,
    objective: Objective,
    watch: Watch,
    batches: Iterable[Batch],
    ranks: Ranks,
) -> bool:
    """Adopt the encoder's alternative that scores best on these batches. False if it has none."""
    parts: dict[Any, list[Rows]] = {}
    for batch in batches:
        for setting, embeddings in encoder.alternatives(batch):
            rows = objective(partial(_precomputed, batch, embeddings), batch)
            parts.setdefault(setting, []).append(ranks.gather_rows(rows, batch.loss_share))
        if not parts:
            return False
    rows_of = {setting: joined(parts[setting]) for setting in parts}
    best = max(rows_of, key=lambda setting: score(objective, rows_of[setting], watch, True).rank)
    encoder.adopt(best)
    objective.calibrate(rows_of[best])
    return True


def _precomputed(batch: Batch, embeddings: Tensor, requested: Batch) -> Tensor:
    """Stands in for the encoder. A self-supervised objective would pass another view."""
    if requested is not batch:
        raise InputError(
            "The encoder chooses a setting on validation, which needs labels with this task. "
            "Leave that option, such as GRAND's select_time, out."
        )
    return embeddings
