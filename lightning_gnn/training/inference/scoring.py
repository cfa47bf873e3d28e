"""Metrics of a whole stage, and choices made by them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lightning_gnn.errors import InputError, suggest
from lightning_gnn.graph import Batch
from lightning_gnn.tasks.base import Objective, Rows
from lightning_gnn.training.ranks import Ranks

if TYPE_CHECKING:
    from lightning_gnn.training.module import GraphModule


@dataclass(frozen=True)
class Score:
    """A stage's metrics.

    Attributes:
        metrics: By name, with ``loss``.
        monitor: The name of the one that decides.
        rank: Greater for a better score.
    """

    metrics: dict[str, float]
    monitor: str
    rank: list[float]


class Tally:
    """One rank's sums over the training steps of an epoch."""

    def __init__(self) -> None:
        self.sums: dict[str, Any] = {}

    def add(self, loss: Tensor, items: Tensor | int, statistics: dict[str, float]) -> None:
        """Note a step's summed loss, for so many items. Nothing waits for the device."""
        step = {name: items * value for name, value in statistics.items()}
        for name, value in {"loss": loss, "items": items, **step}.items():
            self.sums[name] = self.sums.get(name, 0) + value

    def pool(self, ranks: Ranks) -> dict[str, float]:
        """The sums over all ranks, which rank 0 alone holds from now on."""
        parts = ranks.gather({name: float(value) for name, value in self.sums.items()})
        names = dict.fromkeys(name for part in parts for name in part)
        pooled = {name: sum(part.get(name, 0.0) for part in parts) for name in names}
        self.sums = dict(pooled) if ranks.rank == 0 else {}
        return pooled

    def close(self, ranks: Ranks) -> dict[str, float]:
        """The epoch's means, or none if it had no item."""
        pooled, self.sums = self.pool(ranks), {}
        items = pooled.pop("items", 0)
        return {name: total / items for name, total in pooled.items()} if items else {}


def check_finite(values: Tensor, what: str) -> None:
    """A diverged model must not produce scores or predictions that look like results."""
    if values.is_floating_point() and not values.isfinite().all():
        raise InputError(
            f"The {what} is NaN or infinite, so training has diverged. Lower the learning rate, "
            "scale the features, set gradient_clip_val on the Trainer, or use a higher precision."
        )


def joined(parts: list[Rows]) -> Rows:
    """The rows of several batches, on the CPU."""
    rows = {name: torch.cat([part[name].detach().cpu() for part in parts]) for name in parts[0]}
    for name in rows.keys() & {"output", "loss"}:
        check_finite(rows[name], f"model's {name}")
    return rows


def score(objective: Objective, rows: Rows, monitor: str | None, calibrate: bool) -> Score:
    """Score a stage from the :func:`joined` rows of all its batches."""
    if calibrate:
        objective.calibrate(rows)
    metrics = objective.metrics(rows)
    if "loss" in rows:  # a probe has its own
        metrics["loss"] = float(rows["loss"].double().mean())
    name = (monitor or "").removeprefix("val/")
    if name and name not in metrics and calibrate:
        raise InputError(
            f"monitor={monitor!r} is not among the validation metrics.{suggest(name, metrics)} "
            f"Use one of {', '.join(metrics)}."
        )
    name = next(n for n in (name, *objective.monitors, "loss") if n in metrics)
    sign = -1 if name in objective.minimized else 1
    return Score(metrics, name, [sign * metrics[name], -metrics["loss"]])


@torch.no_grad()
def choose(model: "GraphModule", batches: Iterable[Batch], ranks: Ranks) -> bool:
    """Adopt the encoder's alternative that scores best on these batches. False if it has none."""
    found: dict[Any, list[Rows]] = {}
    for batch in batches:
        batch = batch.to(model.device)
        for setting, vectors in model.encoder.alternatives(batch):
            rows = model.objective(partial(_known, batch, vectors), batch)
            found.setdefault(setting, []).append(ranks.rows(rows, batch.loss_share))
        if not found:
            return False
    whole = {setting: joined(parts) for setting, parts in found.items()}
    best = max(whole, key=lambda s: score(model.objective, whole[s], model.monitor, True).rank)
    model.encoder.adopt(best)
    model.objective.calibrate(whole[best])
    return True


def _known(batch: Batch, vectors: Tensor, asked: Batch) -> Tensor:
    if asked is not batch:
        raise InputError(
            "The encoder chooses a setting on validation, which needs labels with this task. "
            "Leave that option, such as GRAND's select_time, out."
        )
    return vectors
