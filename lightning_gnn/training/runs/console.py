"""What a run shows: a summary before, one progress bar during, a table after."""

import logging
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import lightning as L
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.utilities.warnings import PossibleUserWarning
from rich import box, progress
from rich.table import Table

from lightning_gnn._support.terminal import console
from lightning_gnn.diagnostics.report import metric_table
from lightning_gnn.encoders import ModuleEncoder
from lightning_gnn.errors import GraphWarning, printable
from lightning_gnn.graph import Graph
from lightning_gnn.graph.features import SparseRows
from lightning_gnn.samplers import Sampler
from lightning_gnn.tasks import Split
from lightning_gnn.training.datamodule import GraphDataModule
from lightning_gnn.training.module import GraphModule
from lightning_gnn.training.preparation.prepared import PreparedData
from lightning_gnn.training.runs.recorder import Recorder

_SCORING = {"layerwise": "exact, layer by layer", "sampled": "through the sampler"}


@contextmanager
def tidy_libraries() -> Iterator[None]:
    """Hide Lightning's notes and advice, which do not apply to these loaders."""
    loggers = [logging.getLogger(f"lightning.{name}") for name in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=PossibleUserWarning)
        warnings.filterwarnings("ignore", message=r".*torch\.jit\.script.*")
        try:
            for logger in loggers:
                logger.setLevel(max(logger.level, logging.WARNING))
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)


def show_warning(message: Warning | str, category: type[Warning], *place: Any, **_: Any) -> None:
    """A ``warnings.showwarning`` for the command, where our source lines help nobody."""
    if issubclass(category, GraphWarning):
        sys.stderr.write(f"warning: {printable(str(message))}\n")
    else:
        sys.stderr.write(warnings.formatwarning(message, category, *place[:2]))


def show_summary(
    model: GraphModule, data: GraphDataModule, devices: str, patience: int | None = None
) -> None:
    """A line each for the graph, the task, the split, the sampler and the model."""
    table = _data_table(data._latest())
    table.add_row("Sampler", _describe_sampler(data.sampler, data.sampling))
    if data.evaluated in _SCORING:
        table.add_row("Scoring", _SCORING[data.evaluated])
    table.add_row("Model", _describe_model(model, devices))
    if model._defaults_note:
        table.add_row("Defaults", model._defaults_note)
    if patience is not None:
        table.add_row("Stopping", f"after {patience} validations without a better one")
    console().print(table)


def show_data(prepared: PreparedData) -> None:
    """A line each for the graph, the task and the split."""
    console().print(_data_table(prepared))


def _data_table(prepared: PreparedData) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_row("Graph", _describe_graph(prepared.transformed))
    table.add_row("Task", printable(f"{prepared.task.plugin_name()}: {prepared.split.summary}"))
    table.add_row("Split", _describe_split(prepared.split))
    return table


def _describe_graph(graph: Graph) -> str:
    spec = graph.spec
    always = {
        "nodes": graph.num_nodes,
        "weighted edges" if spec.weighted else "edges": graph.num_edges,
        "sparse features"
        if isinstance(graph.features, SparseRows)
        else "features": spec.num_features,
    }
    if_any = {
        "node types": len(graph.schema.node_types),
        "relations": spec.num_relations,
        "edge features": spec.num_edge_features,
        "graphs": graph.num_graphs if graph.num_graphs > 1 else 0,
        "nodes without an incoming edge": int((graph.block.degree_without_loops() == 0).sum()),
    }
    counts = always | {name: count for name, count in if_any.items() if count}
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def _describe_split(split: Split) -> str:
    counts = ", ".join(f"{count:,} {name}" for name, count in split.counts.items())
    method = [split.protocol.get("split"), split.protocol.get("completed")]
    if split.protocol.get("inductive"):
        method.append("inductive")
    return f"{counts} ({'; '.join(filter(None, method))})"


def _describe_sampler(sampler: Sampler, facts: dict[str, Any]) -> str:
    options = [
        f"{name}={value}"
        for name, value in sampler.config()["init_args"].items()
        if value is not None and value is not False and value != "native"
    ]
    learned = []
    for name, value in facts.items():
        amount = f"{value:.1%} of" if isinstance(value, float) else value  # floats are shares
        learned.append(f"{amount} {name.replace('_', ' ')}")
    parts = [", ".join([sampler.plugin_name(), *options]), ", ".join(learned)]
    return "; ".join(filter(None, parts))


def _describe_model(model: GraphModule, devices: str) -> str:
    assert model.spec is not None
    parameters = sum(parameter.numel() for parameter in model.parameters())
    name = model.encoder.plugin_name()
    if isinstance(model.encoder, ModuleEncoder):
        depth = "unbounded depth" if model.encoder.hops is None else f"{model.encoder.hops} hops"
        name = f"{type(model.encoder.network).__name__}, {depth}"
    text = f"{name}, {parameters:,} parameters, on {devices}"
    if model.encoder.transductive:
        return f"{text}; transductive, with embeddings for {model.spec.featureless_nodes:,} nodes"
    return f"{text}; degrees as features" if model.spec.featureless_nodes else text


def show_metrics(metrics: Mapping[str, float], *notes: str) -> None:
    """One row for each metric, and one column for each stage and for its baseline."""
    stages, rows = metric_table(metrics)
    table = Table("", box=box.SIMPLE_HEAD)
    for stage in stages:
        table.add_column(stage, justify="right")
    for row in rows:
        table.add_row(*row)
    console().print(table)
    for note in filter(None, notes):
        console().print(printable(note), soft_wrap=True)


class RunProgress(ProgressBar):
    """One bar for all epochs, so that the time left is that of the whole run."""

    def __init__(self) -> None:
        super().__init__()
        self._enabled = True
        self._open_ended = False
        self._bar: progress.Progress | None = None

    def enable(self) -> None:
        self._enabled = True

    def disable(self) -> None:
        self._enabled = False

    def on_train_start(self, trainer: L.Trainer, pl_module: Any) -> None:
        if not self._enabled:
            return
        devices = pl_module.device.type
        if trainer.world_size > 1:
            devices = f"{trainer.world_size} x {devices}"
        recorders = [c for c in trainer.checkpoint_callbacks if isinstance(c, Recorder)]
        patience = recorders[0].resolve_patience(trainer) if recorders else None
        # Without a limit of the user's, there is no end to count towards.
        self._open_ended = bool(recorders) and recorders[0].chooses_patience
        show_summary(pl_module, trainer.datamodule, devices, patience)  # type: ignore[attr-defined]
        time_left = [progress.TimeRemainingColumn(compact=True), progress.TextColumn("left")]
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(bar_width=None),
            progress.TimeElapsedColumn(),
            *([] if self._open_ended else time_left),
            progress.TextColumn("{task.fields[metrics]}", markup=False),
            console=console(),
            refresh_per_second=4,
        )
        steps = trainer.estimated_stepping_batches
        total = steps if 0 <= steps < float("inf") and not self._open_ended else None
        self._task = self._bar.add_task("", total=total, completed=trainer.global_step, metrics="")
        self._bar.start()

    def on_train_batch_end(self, trainer: L.Trainer, *args: Any, **kwargs: Any) -> None:
        if self._bar is not None:
            has_limit = (trainer.max_epochs or 0) > 0 and not self._open_ended
            last = f"/{trainer.max_epochs}" if has_limit else ""
            epoch = f"Epoch {trainer.current_epoch + 1}{last}"
            self._bar.update(self._task, completed=trainer.global_step, description=epoch)

    def on_validation_end(self, trainer: L.Trainer, pl_module: Any) -> None:
        if self._bar is not None and "val" in pl_module.latest:
            score = pl_module._validation_score()
            text = f" val/{score.monitor} {score.metrics[score.monitor]:.4f}"
            self._bar.update(self._task, metrics=text)

    def on_train_end(self, *args: Any) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None

    def on_exception(self, *args: Any) -> None:
        self.on_train_end()
