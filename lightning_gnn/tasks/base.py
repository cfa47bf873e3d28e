"""The base classes of tasks and their objectives."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from lightning_gnn.component import Component
from lightning_gnn.graph import Batch, Graph, GraphSpec, Proposal, Seeds, Stage
from lightning_gnn.graph.cache import digest

Rows = dict[str, Tensor]
"""Tensors with one row for each item."""


@dataclass(frozen=True, eq=False)
class Split:
    """A task's division of a graph.

    Attributes:
        stages: ``train``, ``val`` and ``test``.
        targets: Plain data about the labels, which becomes ``GraphSpec.targets``.
        protocol: Plain data about how the split was made.
        summary: A line for the user about what is predicted.
        note: What a reader of the scores has to know.
        labelled: If the stages serve a probe, the split of the labels behind them.
    """

    stages: dict[str, Stage]
    targets: dict[str, Any]
    protocol: dict[str, Any]
    summary: str = ""
    note: str = ""
    labelled: "Split | None" = None

    @property
    def counts(self) -> dict[str, int]:
        own = {name: len(stage) for name, stage in self.stages.items()}
        return own if self.labelled is None else self.labelled.counts | {"train": own["train"]}

    @property
    def fingerprint(self) -> str:
        """A hash of which items are in which stage."""
        stages = (self.labelled or self).stages.items()
        # From which end a pair is asked is no matter of the split.
        return digest(
            {k: s.items.sort().values if s.items.dim() > 1 else s.items for k, s in stages}
        )


class Objective(nn.Module, ABC):
    """A task's parameters and arithmetic: head, loss and metrics.

    Attributes:
        monitors: The metrics that may choose the best epoch; the first that is defined does.
        minimized: The metrics for which lower is better.
    """

    monitors: tuple[str, ...] = ("loss",)
    minimized: frozenset[str] = frozenset({"loss", "rmse", "mae"})

    @abstractmethod
    def forward(self, encoder: Callable[[Batch], Tensor], batch: Batch) -> Rows:
        """Rows for the batch's items. With targets they include ``loss``, one number an item."""

    @abstractmethod
    def metrics(self, rows: Rows) -> dict[str, float]:
        """The metrics of a whole stage's rows. One that is undefined for them is left out."""

    @abstractmethod
    def predictions(self, rows: Rows) -> dict[str, Any]:
        """The columns of the prediction file: tensors or Arrow arrays, with one entry an item."""

    def embeddings(self, vectors: Tensor, batch: Batch) -> Tensor:
        """A vector for each row, from those of the seeds."""
        return vectors

    def outcomes(self, rows: Rows) -> Rows:
        """What the report draws of a stage's rows: any one of these sets, with a row an item.

        ``class`` and ``predicted``; ``[items, targets]`` ``value`` and ``predicted``; ``[items,
        labels]`` ``flags``, ``predicted`` and ``score``; ``rank``; or ``loss``. If only some items
        are scored, ``item`` has their positions.
        """
        return {"loss": rows["loss"]} if "loss" in rows else {}

    def calibrate(self, rows: Rows) -> None:
        """Choose settings, such as a threshold, on validation rows. Called only while fitting."""

    def protocol(self) -> dict[str, Any]:
        """What :meth:`calibrate` chose, as plain data."""
        return {}


class Task(Component, ABC):
    """Splits a graph, turns items into seeds, and makes the objective. It has no parameters.

    Attributes:
        uses_labels: Whether training reads what the task is scored on.
    """

    group = "tasks"
    uses_labels: bool = True

    @abstractmethod
    def split(self, graph: Graph) -> Split:
        """The same split for the same graph, whatever the global seed and the rank."""

    @abstractmethod
    def predict_stage(self, graph: Graph) -> Stage:
        """The items that ``predict`` covers. The graph need have no labels.

        A task may take keyword arguments here, which ``GraphDataModule.ask`` passes on.
        """

    @abstractmethod
    def seeds(self, stage: Stage, proposal: Proposal, seed: int) -> Seeds:
        """The seeds and targets of one step, as a pure function of the arguments."""

    @abstractmethod
    def objective(self, spec: GraphSpec, width: int) -> Objective:
        """A new objective for an encoder whose vectors have this width."""

    def after_transforms(self, split: Split) -> Split:
        """The split once its stages' graphs are final, for what depends on their features."""
        return split

    def has_cutoffs(self, graph: Graph) -> bool:
        """Whether the seeds have cut-off times, and so need a sampler that respects them."""
        return False

    def of_graphs(self, graph: Graph) -> bool:
        """Whether whole graphs are scored, so that batches of them are the default."""
        return False

    def training_nodes(self, stage: Stage) -> Tensor:
        """The nodes that training scores, with a column for each role that they have."""
        return self.seeds(stage, Proposal(torch.arange(len(stage))), 0).nodes

    def check_sampler(self, proposal: Proposal) -> None:
        """Before training: refuse options that have no effect with proposals like this one."""

    def references(self, stage: Stage) -> dict[str, float]:
        """Figures to report beside a model's metrics, such as ``baseline/auroc``."""
        return {}

    def identify(self, graph: Graph, rows: Rows) -> dict[str, Any]:
        """The first columns of the prediction file, which say what each row is about."""
        return {"id": rows["id"]}

    def check_targets(self, trained: dict[str, Any], found: dict[str, Any]) -> None:
        """Refuse labels that do not fit a model built for others. Both are ``Split.targets``."""
