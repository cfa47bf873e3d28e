"""Score a model, and report what the scores depend on."""

import copy
import platform
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from html import escape
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

import lightning as L
import pyarrow as pa
import torch

from lightning_gnn.diagnostics import reporting, schema
from lightning_gnn.errors import InputError
from lightning_gnn.graph.parts import together
from lightning_gnn.ops import backend
from lightning_gnn.tasks.base import Baselines
from lightning_gnn.training.checkpoint import checkpoints
from lightning_gnn.training.datamodule import GraphDataModule
from lightning_gnn.training.module import GraphModule
from lightning_gnn.training.ranks import is_distributed
from lightning_gnn.training.runs import baselines, console, folder
from lightning_gnn.training.runs.interruption import supervising

_PACKAGES = ("lightning-gnn", "torch", "lightning", "torch_geometric")


@dataclass(frozen=True)
class Result:
    """What ``result.json`` holds, and where it is.

    Attributes:
        metrics: Such as ``val/accuracy`` and ``test/accuracy``, of the best epoch.
        counts: The items in ``train``, ``val`` and ``test``.
        protocol: What the scores depend on: split, seed, choices made on validation, versions.
        out: The run folder.

    Example:
        >>> result = run(model, data, out="runs/first")  # doctest: +SKIP
        >>> result.metrics["test/accuracy"], result.protocol["best_epoch"]  # doctest: +SKIP
    """

    metrics: dict[str, float]
    counts: dict[str, int]
    protocol: dict[str, Any]
    out: Path | None

    @cached_property
    def predictor(self) -> Any:
        """A ``Predictor`` with the best epoch's weights, on the run's data."""
        from_run = vars(self).get("_model_and_data")
        if from_run is None and self.out is None:
            raise InputError("This result has no run folder, and so no model. Run with out.")
        predictor_class = import_module("lightning_gnn").Predictor  # which builds on this package
        if from_run is None:
            return predictor_class.load(self.out)
        model, data = from_run
        if self.out is not None and (best := self.out / "best.ckpt").exists():
            model = copy.deepcopy(model, {id(model._trainer): None})  # it may have trained on since
            model.restore(checkpoints.read(best))
        return predictor_class(model, data)

    def predict(self, ids: Any = None, **options: Any) -> pa.Table:
        """``Predictor.predict``: by default for all items of the run's data."""
        return self.predictor.predict(ids, **options)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _repr_html_(self) -> str:
        """A table of the metrics by stage, for a notebook."""
        stages = [stage for stage in ("val", "test") if f"{stage}/loss" in self.metrics]
        names = dict.fromkeys(name.partition("/")[2] for name in self.metrics)
        rows = [["", *(f"{stage} ({self.counts[stage]:,} items)" for stage in stages)]]
        for name in names:
            values = (self.metrics.get(f"{stage}/{name}") for stage in stages)
            rows.append([name, *("" if value is None else f"{value:.4f}" for value in values)])
        cells = ("".join(f"<td>{escape(cell)}</td>" for cell in row) for row in rows)
        where = f"<p>The run folder is {escape(str(self.out))}.</p>" if self.out else ""
        return f"<table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>{where}"


def evaluate(
    trainer: L.Trainer,
    model: GraphModule,
    data: GraphDataModule,
    stages: Sequence[str],
    out: Path | None,
    run_protocol: dict[str, Any],
    known_baselines: Baselines | None = None,
    remarks: Sequence[str] = (),
) -> Result:
    """Score the model as it is, show the table, and write the result and report to a folder.

    ``run_protocol`` says where the weights come from, such as the best epoch or a checkpoint.
    The baselines are scored here, unless they are known. ``remarks`` follow the table.
    """
    metrics: dict[str, float] = {}
    for stage in stages:
        metrics |= _score(trainer, model, data, stage)
    scores = _baselines(trainer, model, data) if known_baselines is None else known_baselines
    monitor = _monitor(model, metrics, stages[-1])
    # A task's own references keep their names.
    metrics |= baselines.as_metrics(scores, stages, monitor) | metrics
    limits = {f"limit_{s}_batches": getattr(trainer, f"limit_{s}_batches") for s in stages}
    limits = {name: limit for name, limit in limits.items() if repr(limit) != "1.0"}
    protocol = _protocol(model, data, run_protocol | limits, trainer.strategy.root_device)
    if limits:
        remarks = [*remarks, f"The model is scored only as far as {limits}, the baselines in full."]
    result = Result(metrics, data.split.counts, protocol, out)
    vars(result)["_model_and_data"] = model, data
    if not trainer.is_global_zero:
        return result

    data.task.check_scores({k[4:]: v for k, v in metrics.items() if k.startswith("val/")})
    notes = [data.split.note, _chosen_on_validation(model, protocol), *remarks]
    notes += model.encoder.remarks()
    notes += baselines.notes(scores, metrics, stages[-1], monitor, "auto" in protocol)
    if out is not None:
        contents = {"metrics": metrics, "counts": result.counts, "protocol": protocol}
        folder.write_result(out, contents)
        options = {"encoder": model.encoder.config()} | model._settings()
        options = {k: v for k, v in options.items() if k not in ("diagnostics", "baselines")}
        diagnostics = reporting.write(out, contents, options, [data.split.summary, *notes])
        notes.append(diagnostics.get("bottleneck", ""))
        notes.append(f"Written to {out}; the report is {out / 'report.html'}")
    if trainer.progress_bar_callback is not None:
        console.show_metrics(metrics, *notes)
    return result


def _score(
    trainer: L.Trainer, model: GraphModule, data: GraphDataModule, stage: str
) -> dict[str, float]:
    model.latest.pop(stage, None)
    run_stage = trainer.validate if stage == "val" else trainer.test
    with supervising(trainer):
        logged = run_stage(model, datamodule=data, verbose=False) or [{}]
    metrics = {name: value for name, value in logged[0].items() if "/" in name}
    if score := model.latest.get(stage):  # in full precision, unless it ran in other processes
        metrics |= {f"{stage}/{name}": value for name, value in score.metrics.items()}
    return metrics


def _baselines(trainer: L.Trainer, model: GraphModule, data: GraphDataModule) -> Baselines:
    scores: Baselines = {}
    with together(data.graph):
        if model.baselines and trainer.is_global_zero:
            scores = baselines.scored(data.task, data.split)
    return trainer.strategy.broadcast(scores) if is_distributed() else scores


def _monitor(model: GraphModule, metrics: dict[str, float], stage: str) -> baselines.Monitor:
    """The metric that chose the epoch, unless that is the loss, which the baselines lack."""
    names = model._watch.name, *model.objective.monitors
    name = next((n for n in names if n != "loss" and f"{stage}/{n}" in metrics), "loss")
    return baselines.Monitor(name, model._watch.minimizes(model.objective, name))


def _protocol(
    model: GraphModule, data: GraphDataModule, run_protocol: dict[str, Any], device: torch.device
) -> dict[str, Any]:
    data_config = data.config()
    validation = model.latest.get("val")
    evaluation = "exact, on the whole message graph"
    if data.sampler.defines_model:
        evaluation = "through the sampler, which is part of the model, with fixed draws"
    versions = {name: version(name) for name in _PACKAGES}
    return {
        **{name: data_config[name] for name in ("dataset", "add_reverse_edges", "transforms")},
        "task": data.task.plugin_name(),
        **schema.described(data.graph.schema),
        **data.split.protocol,
        **model.encoder.origin.get("training", {}),
        "evaluation": evaluation,
        "transductive": model.encoder.transductive,
        **({"monitor": f"val/{validation.monitor}"} if validation else {}),
        **({"defaults": model._defaults_note} if model._defaults_note else {}),
        **run_protocol,
        **model.encoder.protocol(),
        **model.objective.protocol(),
        "backend": backend.name_on(device),
        "fingerprints": data.fingerprints(),
        "versions": versions | {"python": platform.python_version()},
    }


def _chosen_on_validation(model: GraphModule, protocol: dict[str, Any]) -> str:
    has_best = "best_epoch" in protocol and protocol.get("averaging") != "StochasticWeightAveraging"
    choices = [f"epoch {protocol['best_epoch'] + 1}"] if has_best else []
    for name, value in (model.encoder.protocol() | model.objective.protocol()).items():
        choices.append(f"{name.removeprefix('selected_')} {value:.4g}")
    return f"Chosen on validation: {', '.join(choices)}." if choices else ""
