"""The metrics of a whole stage, and the choices that are made by them."""

from collections.abc import Iterable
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
        rank: A sort key that is greater for a better score. The loss breaks ties.
    """

    metrics: dict[str, float]
    monitor: str
    rank: list[float]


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


def score(objective: Objective, rows: Rows, monitor: str | None, calibrate: bool) -> Score:
    """Score a stage from the joined rows of all its batches.

    With ``calibrate`` these are validation rows during a fit, so the objective may choose settings
    such as a threshold on them, and ``monitor`` must be among their metrics.
    """
    if calibrate:
        objective.calibrate(rows)
    metrics = objective.metrics(rows)
    if "loss" in rows:  # a linear probe reports its own
        metrics["loss"] = float(rows["loss"].double().mean())
    requested = (monitor or "").removeprefix("val/")
    if calibrate and requested and requested not in metrics:
        raise MonitorError(
            f"monitor={monitor!r} is not among the validation metrics."
            f"{suggest(requested, metrics)} Use one of {', '.join(metrics)}."
        )
    monitored = next(name for name in (requested, *objective.monitors, "loss") if name in metrics)
    sign = -1 if monitored in objective.minimized else 1
    return Score(metrics, monitored, [sign * metrics[monitored], -metrics["loss"]])


@torch.no_grad()
def adopt_best_alternative(
    encoder: Encoder,
    objective: Objective,
    monitor: str | None,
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
    best = max(rows_of, key=lambda setting: score(objective, rows_of[setting], monitor, True).rank)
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
