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

from lightning_gnn._support.files import replacing
from lightning_gnn.diagnostics import outcomes, report
from lightning_gnn.errors import InputError, warn
from lightning_gnn.graph import Batch, Stage
from lightning_gnn.tasks.base import Rows

FORMAT = 1


class Reporter(L.Callback):
    """Keeps a run's diagnostics in its folder, since the ranks may be other processes."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder, self._hook = folder, None
        self._vectors: Tensor | None = None
        self._points: list[Rows] = []

    def on_train_end(self, trainer: L.Trainer, pl_module: Any) -> None:
        if trainer.is_global_zero and (own := pl_module.diagnostics):
            own.on_train_end(trainer, pl_module)  # a model's own callbacks come after the others
            self._add(own.found)

    def on_test_start(self, trainer: L.Trainer, pl_module: Any) -> None:
        self._points, self._vectors = [], None
        if trainer.is_global_zero and self.folder is not None and pl_module.diagnostics:
            self._hook = pl_module.encoder.register_forward_hook(self._note)

    def _note(self, encoder: Any, given: Any, vectors: Tensor) -> None:
        self._vectors = vectors if self._vectors is None else self._vectors

    def on_test_batch_end(  # type: ignore[override]
        self, trainer: L.Trainer, pl_module: Any, outputs: Any, batch: Batch, index: int
    ) -> None:
        vectors, self._vectors = self._vectors, None
        if vectors is None or batch.asked is None or batch.asked.items is None:
            return
        stage, items = pl_module._data.split.stages["test"], batch.asked.items
        found = {"vector": vectors, "node": batch.asked.nodes}
        single = stage.items.dim() == 1 and len(items) == len(vectors)
        with _optional():
            if (stage.of_graphs or single) and not stage.needs_edges:
                found = {"vector": pl_module.objective.embeddings(vectors, batch), "item": items}
        if len(set(map(len, found.values()))) == 1:
            count = len(found["vector"])
            room = min(count, max(1, outcomes.POINTS // int(trainer.num_test_batches[0])))
            kept = torch.arange(room) * count // max(1, room)
            self._points.append({name: values[kept].cpu() for name, values in found.items()})

    def on_test_end(self, trainer: L.Trainer, pl_module: Any) -> None:
        watched, rows, pl_module.test_rows = self._hook is not None, pl_module.test_rows, None
        self.on_exception()
        if not watched or rows is None:
            return
        stages, names = pl_module._data.split.stages, pl_module.spec.targets.get("classes")
        figures: dict[str, Any] = {}
        with _optional():
            found = pl_module.objective.outcomes(rows)
            figures = outcomes.figures(found, stages["test"], stages["train"].graph, names)
            if parts := [each for each in self._points if each.keys() == self._points[0].keys()]:
                points = {name: torch.cat([each[name] for each in parts]) for name in parts[0]}
                figures["map"] = _map(points, found, stages["test"], names)
        pl_module.diagnostics.measure_energy(trainer, pl_module, stages["train"].graph)
        self._add({"test": figures, "energy": pl_module.diagnostics.found.get("energy")})

    def on_exception(self, *args: Any) -> None:
        if self._hook is not None:
            self._hook.remove()
        self._hook = None

    def _add(self, found: dict[str, Any]) -> None:
        if self.folder is not None and found:
            whole = {"format": FORMAT} | read(self.folder) | found
            with replacing(self.folder / "diagnostics.json") as file:
                file.write(json.dumps(whole) + "\n")


@contextmanager
def _optional() -> Iterator[None]:
    """A plugin's rows may be of any shape, and a figure must not cost a run its result."""
    try:
        yield
    except Exception as error:
        warn(f"The report lacks a figure, since the objective's rows raised {error!r}.")


def _map(points: Rows, found: Rows, stage: Stage, names: list[str] | None) -> dict[str, Any] | None:
    vectors, graph = points["vector"], stage.graph
    if "node" in points:
        if graph.schema.node_types and "node_type" in graph.node_attrs:
            types = graph.node_attrs["node_type"][points["node"]]
            return outcomes.embedding_map(
                vectors, types, list(graph.schema.node_types), "node type"
            )
        groups = outcomes.quantile_groups(graph.csr.counts[points["node"]])
        return outcomes.embedding_map(vectors, *groups, "degree")
    scored = found.get("item", torch.arange(len(next(iter(found.values()), ()))))
    kept = torch.isin(points["item"], scored)  # a probe's stage holds its training items too
    vectors, rows = vectors[kept], torch.searchsorted(scored, points["item"][kept])
    if not len(rows):
        return None
    if "class" in found:
        return outcomes.embedding_map(vectors, found["class"][rows], names, "true class")
    if "value" in found and not found["value"][rows, 0].isnan().any():
        groups = outcomes.quantile_groups(found["value"][rows, 0])
        return outcomes.embedding_map(vectors, *groups, "true value")
    if "flags" in found:
        groups = outcomes.quantile_groups((found["flags"][rows] > 0).sum(1))
        return outcomes.embedding_map(vectors, *groups, "number of labels")
    return outcomes.embedding_map(vectors, None, None, "")


def read(folder: Path) -> dict[str, Any]:
    """``diagnostics.json``, if there is one."""
    path = folder / "diagnostics.json"
    found = json.loads(path.read_text()) if path.exists() else {}
    if found.get("format", FORMAT) > FORMAT:
        raise InputError(f"{path} has a format that this lightning-gnn does not know. Upgrade it.")
    return found


def write(
    folder: Path, result: dict[str, Any], model: dict[str, Any], notes: Sequence[str]
) -> dict[str, Any]:
    """Write ``report.html`` from the folder's other files, and return the diagnostics."""
    epochs, found = [], read(folder)
    if (folder / "metrics.csv").exists():
        with (folder / "metrics.csv").open(newline="", encoding="utf-8") as file:
            epochs = list(csv.DictReader(file))
    with replacing(folder / "report.html") as file:
        file.write(report.page(result, model, notes, epochs, found))
    return found
