"""Score a model, and report what the scores depend on."""

import platform
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import lightning as L

from lightning_gnn.training import console, folder
from lightning_gnn.training.datamodule import GraphDataModule
from lightning_gnn.training.interruption import supervising
from lightning_gnn.training.module import GraphModule

_PACKAGES = ("lightning-gnn", "torch", "lightning", "torch_geometric")
_EVALUATION = {
    False: "exact, on the whole message graph",
    True: "through the sampler, which is part of the model, with fixed draws",
}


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
        with supervising(trainer):
            logged = method(model, datamodule=data, verbose=False)
        metrics |= {key: v for key, v in (logged[0] if logged else {}).items() if "/" in key}
        if score := model.latest.get(stage):  # in full precision, unless it ran in other processes
            metrics |= {f"{stage}/{name}": value for name, value in score.metrics.items()}
    versions = {name: version(name) for name in _PACKAGES} | {"python": platform.python_version()}
    monitor = {"monitor": f"val/{score.monitor}"} if (score := model.latest.get("val")) else {}
    protocol = {
        "dataset": data.config()["dataset"],
        "add_reverse_edges": data.add_reverse_edges,
        "transforms": data.config()["transforms"],
        "task": data.task.plugin_name(),
        **data.split.protocol,
        **model.encoder.origin.get("training", {}),
        "evaluation": _EVALUATION[data.sampler.defines_model],
        "transductive": model.encoder.transductive,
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
            console.show_metrics(metrics, data.split.note, _note(model, protocol, out))
    return Result(metrics, data.split.counts, protocol, out)


def _note(model: GraphModule, protocol: dict[str, Any], out: Path | None) -> str:
    chosen = model.encoder.protocol() | model.objective.protocol()
    parts = [f"epoch {protocol['best_epoch'] + 1}"] if "best_epoch" in protocol else []
    parts += [f"{name.removeprefix('selected_')} {value:.4g}" for name, value in chosen.items()]
    sentences = [f"Chosen on validation: {', '.join(parts)}."] if parts else []
    return " ".join(sentences + ([f"Written to {out}"] if out else []))
