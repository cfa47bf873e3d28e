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
from rich.console import Console
from rich.table import Table

from lightning_gnn.diagnostics.report import metric_table
from lightning_gnn.errors import GraphWarning, printable
from lightning_gnn.graph.features import SparseRows


def console() -> Console:
    """Users' text is never read as markup."""
    return Console(markup=False, highlight=False, emoji=False)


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
    ours = issubclass(category, GraphWarning)
    text = (
        f"warning: {printable(str(message))}\n"
        if ours
        else warnings.formatwarning(message, category, *place[:2])
    )
    sys.stderr.write(text)


def show_summary(model: Any, data: Any, devices: str) -> None:
    """The graph, the split and the model."""
    graph, split, spec = data.transformed, data.split, data.transformed.spec
    shape = [
        f"{graph.num_nodes:,} nodes",
        f"{graph.num_edges:,} {'weighted ' * spec.weighted}edges",
    ]
    shape.append(
        f"{spec.num_features:,} {'sparse ' * isinstance(graph.features, SparseRows)}features"
    )
    for count, what in (
        (len(graph.schema.node_types), "node types"),
        (spec.num_relations, "relations"),
        (spec.num_edge_features, "edge features"),
    ):
        shape += [f"{count:,} {what}"] * bool(count)
    if graph.num_graphs > 1:
        shape.append(f"{graph.num_graphs:,} graphs")
    if isolated := int((graph.block.degree_without_loops() == 0).sum()):
        shape.append(f"{isolated:,} nodes without an incoming edge")
    counts = ", ".join(f"{count:,} {name}" for name, count in split.counts.items())
    how = [split.protocol.get("split"), split.protocol.get("completed")]
    how.append("inductive" if split.protocol.get("inductive") else None)
    parameters = sum(parameter.numel() for parameter in model.parameters())
    sampler = [data.sampler.plugin_name(), *_chosen_options(data.sampler)]
    facts = (_fact(name, value) for name, value in data.sampling.items())
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_row("Graph", ", ".join(shape))
    table.add_row("Task", printable(f"{model.task.plugin_name()}: {split.summary}"))
    table.add_row("Split", f"{counts} ({'; '.join(filter(None, how))})")
    table.add_row("Sampler", "; ".join(filter(None, [", ".join(sampler), ", ".join(facts)])))
    if data.evaluated in ("layerwise", "sampled"):
        ways = {"layerwise": "exact, layer by layer", "sampled": "through the sampler"}
        table.add_row("Scoring", ways[data.evaluated])
    about = f"{model.encoder.plugin_name()}, {parameters:,} parameters, on {devices}"
    if model.encoder.transductive:
        about += f"; transductive, with embeddings for {model.spec.featureless_nodes:,} nodes"
    elif model.spec.featureless_nodes:
        about += "; degrees as features"
    table.add_row("Model", about)
    console().print(table)


def _chosen_options(sampler: Any) -> list[str]:
    options = sampler.config()["init_args"].items()
    return [f"{k}={v}" for k, v in options if v is not None and v is not False and v != "native"]


def _fact(name: str, value: Any) -> str:
    """A sampler's floats are shares."""
    shown = f"{value:.1%} of" if isinstance(value, float) else value
    return f"{shown} {name.replace('_', ' ')}"


def show_metrics(metrics: Mapping[str, float], *notes: str) -> None:
    """One row for each metric, and one column for each stage and for its baseline."""
    (stages, rows), table = metric_table(metrics), Table("", box=box.SIMPLE_HEAD)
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
        self._bar: progress.Progress | None = None

    def enable(self) -> None:
        self._enabled = True

    def disable(self) -> None:
        self._enabled = False

    def on_train_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        if not self._enabled:
            return
        devices = f"{trainer.world_size} x " * (trainer.world_size > 1) + pl_module.device.type
        show_summary(pl_module, trainer.datamodule, devices)  # type: ignore[attr-defined]
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(bar_width=None),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(compact=True),
            progress.TextColumn("left {task.fields[metrics]}", markup=False),
            console=console(),
            refresh_per_second=4,
        )
        steps = trainer.estimated_stepping_batches
        total = steps if 0 <= steps < float("inf") else None
        self._task = self._bar.add_task("", total=total, completed=trainer.global_step, metrics="")
        self._bar.start()

    def on_train_batch_end(self, trainer: L.Trainer, *args: Any, **kwargs: Any) -> None:
        if self._bar is not None:
            last = f"/{trainer.max_epochs}" if (trainer.max_epochs or 0) > 0 else ""
            epoch = f"Epoch {trainer.current_epoch + 1}{last}"
            self._bar.update(self._task, completed=trainer.global_step, description=epoch)

    def on_validation_end(self, trainer: L.Trainer, pl_module: Any) -> None:
        if self._bar is not None and (score := pl_module.latest.get("val")):
            text = f" val/{score.monitor} {score.metrics[score.monitor]:.4f}"
            self._bar.update(self._task, metrics=text)

    def on_train_end(self, *args: Any) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None

    def on_exception(self, *args: Any) -> None:
        self.on_train_end()
