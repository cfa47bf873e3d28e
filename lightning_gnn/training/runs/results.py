"""Score a model, and report what the scores depend on."""

import platform
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import lightning as L

from lightning_gnn.diagnostics import reporting
from lightning_gnn.training.datamodule import GraphDataModule
from lightning_gnn.training.module import GraphModule
from lightning_gnn.training.runs import console, folder
from lightning_gnn.training.runs.interruption import supervising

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
    """Score the model as it is, show the table, and write the result and report to a folder."""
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
        notes, found = [data.split.note, _choices(model, protocol)], {}
        if out is not None:
            result = {"metrics": metrics, "counts": data.split.counts, "protocol": protocol}
            folder.write_result(out, result)
            options = {k: v for k, v in model.config().items() if k != "diagnostics"}
            found = reporting.write(out, result, options, [data.split.summary, *notes])
        if trainer.progress_bar_callback is not None:
            written = f"Written to {out}; the report is {out / 'report.html'}" if out else ""
            console.show_metrics(metrics, *notes, found.get("bottleneck", ""), written)
    return Result(metrics, data.split.counts, protocol, out)


def _choices(model: GraphModule, protocol: dict[str, Any]) -> str:
    chosen = model.encoder.protocol() | model.objective.protocol()
    parts = [f"epoch {protocol['best_epoch'] + 1}"] if "best_epoch" in protocol else []
    parts += [f"{name.removeprefix('selected_')} {value:.4g}" for name, value in chosen.items()]
    return f"Chosen on validation: {', '.join(parts)}." if parts else ""
