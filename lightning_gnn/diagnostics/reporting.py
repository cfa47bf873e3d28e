"""Gathers what the report shows, and writes ``diagnostics.json`` and ``report.html``."""

import csv
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import lightning as L
import torch
from torch import Tensor

from lightning_gnn._support.files import read_record, replacing
from lightning_gnn._support.logs import read_log
from lightning_gnn.diagnostics import outcomes, report
from lightning_gnn.errors import warn
from lightning_gnn.graph import Batch, Graph
from lightning_gnn.tasks.base import Rows

FORMAT = 1


class Reporter(L.Callback):
    """Writes a run's diagnostics to its folder, since the ranks may be other processes."""

    def __init__(self) -> None:
        self.folder: Path | None = None
        self._hook: Any = None
        self._embeddings: Tensor | None = None
        self._points: list[Rows] = []

    def on_train_end(self, trainer: L.Trainer, pl_module: Any) -> None:
        if trainer.is_global_zero and (diagnostics := pl_module.diagnostics):
            diagnostics.on_train_end(trainer, pl_module)  # a model's callbacks run after this one
            self._update_file(diagnostics.found)

    def on_test_start(self, trainer: L.Trainer, pl_module: Any) -> None:
        self._points = []
        self._embeddings = None
        if trainer.is_global_zero and self.folder is not None and pl_module.diagnostics:
            self._hook = pl_module.encoder.register_forward_hook(self._keep_first_output)

    def _keep_first_output(self, encoder: Any, inputs: Any, embeddings: Tensor) -> None:
        if self._embeddings is None:
            self._embeddings = embeddings

    def on_test_batch_end(  # type: ignore[override]
        self, trainer: L.Trainer, pl_module: Any, outputs: Any, batch: Batch, index: int
    ) -> None:
        """Keep a few of the batch's embeddings for the map: those of its items, or of its nodes."""
        embeddings, self._embeddings = self._embeddings, None
        if embeddings is None or batch.asked is None or batch.asked.items is None:
            return
        stage = pl_module._data.split.stages["test"]
        items = batch.asked.items
        points = {"embedding": embeddings, "node": batch.asked.nodes}
        one_seed_an_item = stage.kind == "node" and len(items) == len(embeddings)
        if (stage.kind == "graph" or one_seed_an_item) and not stage.needs_edges:
            with _optional():
                of_items = pl_module.objective.embeddings(embeddings, batch)
                points = {"embedding": of_items, "item": items}
        count = len(points["embedding"])
        if all(len(column) == count for column in points.values()):
            quota = min(count, max(1, outcomes.POINTS // int(trainer.num_test_batches[0])))
            kept = torch.arange(quota) * count // max(1, quota)
            self._points.append({name: column[kept].cpu() for name, column in points.items()})

    def on_test_end(self, trainer: L.Trainer, pl_module: Any) -> None:
        rows, pl_module.test_rows = pl_module.test_rows, None
        was_recording = self._hook is not None
        self._remove_hook()
        if not was_recording or rows is None:
            return
        stages = pl_module._data.split.stages
        classes = pl_module.spec.targets.get("classes")
        figures: dict[str, Any] = {}
        with _optional():
            scored = pl_module.objective.outcomes(rows)
            figures = outcomes.figures(scored, stages["test"], stages["train"].graph, classes)
            if parts := [part for part in self._points if part.keys() == self._points[0].keys()]:
                points = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
                if "node" in points:
                    figures["map"] = _map_of_nodes(points, stages["test"].graph)
                else:
                    figures["map"] = _map_of_items(points, scored, classes)
        pl_module.diagnostics.measure_energy(trainer, pl_module.encoder, stages["train"].graph)
        self._update_file({"test": figures, "energy": pl_module.diagnostics.found.get("energy")})

    def on_exception(self, *args: Any) -> None:
        self._remove_hook()

    def _remove_hook(self) -> None:
        if self._hook is not None:
            self._hook.remove()
        self._hook = None

    def _update_file(self, entries: dict[str, Any]) -> None:
        if self.folder is not None and entries:
            contents = {"format": FORMAT} | read(self.folder) | entries
            with replacing(self.folder / "diagnostics.json") as file:
                file.write(json.dumps(contents) + "\n")


@contextmanager
def _optional() -> Iterator[None]:
    """A plugin's rows may be of any shape, and a figure must not cost a run its result."""
    try:
        yield
    except Exception as error:
        warn(f"The report lacks a figure, since the objective's rows raised {error!r}.")


def _map_of_nodes(points: Rows, graph: Graph) -> dict[str, Any] | None:
    """Coloured by node type, or else by degree."""
    embeddings, nodes = points["embedding"], points["node"]
    if graph.schema.node_types and "node_type" in graph.node_attrs:
        types = graph.node_attrs["node_type"][nodes]
        return outcomes.embedding_map(embeddings, types, list(graph.schema.node_types), "node type")
    groups = outcomes.quantile_groups(graph.csr.counts[nodes])
    return outcomes.embedding_map(embeddings, *groups, "degree")


def _map_of_items(points: Rows, scored: Rows, classes: list[str] | None) -> dict[str, Any] | None:
    """Coloured by the true label. ``scored`` is the result of ``Objective.outcomes``."""
    scored_items = scored.get("item", torch.arange(len(next(iter(scored.values()), ()))))
    kept = torch.isin(points["item"], scored_items)  # a probe's stage holds its training items too
    embeddings = points["embedding"][kept]
    rows = torch.searchsorted(scored_items, points["item"][kept])
    if not len(rows):
        return None
    if "class" in scored:
        return outcomes.embedding_map(embeddings, scored["class"][rows], classes, "true class")
    if "value" in scored and not scored["value"][rows, 0].isnan().any():
        groups = outcomes.quantile_groups(scored["value"][rows, 0])
        return outcomes.embedding_map(embeddings, *groups, "true value")
    if "flags" in scored:
        groups = outcomes.quantile_groups((scored["flags"][rows] > 0).sum(1))
        return outcomes.embedding_map(embeddings, *groups, "number of labels")
    return outcomes.embedding_map(embeddings, None, None, "")


def read(folder: Path) -> dict[str, Any]:
    """``diagnostics.json``, if there is a whole one."""
    path = folder / "diagnostics.json"
    diagnostics = read_record(path, FORMAT)
    if diagnostics is None and path.exists():
        warn(f"{path} is damaged, so the report lacks the figures that it held.")
    return diagnostics or {}


def write(
    folder: Path, result: dict[str, Any], model: dict[str, Any], notes: Sequence[str]
) -> dict[str, Any]:
    """Write ``report.html`` from the folder's other files, and return the diagnostics."""
    diagnostics = read(folder)
    epochs, leaderboard = read_log(folder / "metrics.csv"), _rows(folder / "leaderboard.csv")
    with replacing(folder / "report.html") as file:
        file.write(report.page(result, model, notes, epochs, diagnostics, leaderboard))
    return diagnostics


def _rows(path: Path) -> list[dict[str, str]]:
    if not path.exists():
        return []
    with path.open(newline="", encoding="utf-8", errors="replace") as file:
        return list(csv.DictReader(file))
