"""Metrics of a whole stage, and choices made by them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lightning_gnn.errors import InputError, suggest
from lightning_gnn.graph import Batch
from lightning_gnn.tasks.base import Objective, Rows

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


def score(objective: Objective, parts: list[Rows], monitor: str | None, calibrate: bool) -> Score:
    """Score a stage from the rows of all its batches."""
    rows = joined(parts)
    if calibrate:
        objective.calibrate(rows)
    metrics = objective.metrics(rows) | {"loss": float(rows["loss"].double().mean())}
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
def choose(model: "GraphModule", batches: Iterable[Batch]) -> bool:
    """Adopt the encoder's alternative that scores best on these batches. False if it has none."""
    found: dict[Any, list[Rows]] = {}
    for batch in batches:
        batch = batch.to(model.device)
        for setting, vectors in model.encoder.alternatives(batch):
            rows = model.objective(lambda _, vectors=vectors: vectors, batch)
            found.setdefault(setting, []).append(rows)
    if not found:
        return False
    best = max(found, key=lambda s: score(model.objective, found[s], model.monitor, True).rank)
    model.encoder.adopt(best)
    model.objective.calibrate(joined(found[best]))
    return True
