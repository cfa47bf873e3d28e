"""The base classes of tasks and their objectives."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from lightning_gnn.component import Component
from lightning_gnn.errors import InputError, warn
from lightning_gnn.graph import Batch, Graph, GraphSpec, Proposal, Seeds, Stage
from lightning_gnn.graph.cache import digest
from lightning_gnn.graph.rows import gathered
from lightning_gnn.graph.virtual import VirtualTensor

_ERRORS = re.compile(
    r"(?i)(.*[_/])?(loss|error|n?r?mse|mae|s?mape|r?msle|ece|nll|brier|perplexity)"
)
_SCORES = re.compile(
    r"(?i)(.*[_/])?(acc|accuracy|f1|precision|recall|auroc|auc|ap|auprc|mcc|r2|mrr|hits|ndcg)(@\d+)?"
)

Rows = dict[str, Tensor]
"""Named tensors that have one row for each item, so that mini-batches can be concatenated."""

Baselines = dict[str, dict[str, dict[str, float]]]
"""By a baseline's name and then by stage, its metrics."""

Encode = Callable[[Batch], Tensor]
"""An encoder as an objective sees it: from a batch to its seeds' ``[seeds, width]`` embeddings."""


@dataclass(frozen=True, eq=False)
class Split:
    """The training, validation and test stages that a task makes of a graph.

    PyG marks a split with masks on one graph. Here each ``Stage`` has a message graph of its own,
    with the items (nodes, links or graphs) that it scores and their targets. What a stage must not
    know, such as a held-out edge, is left out of its graph.

    Attributes:
        stages: The stages ``train``, ``val`` and ``test``.
        targets: What the objective needs to know of the labels, such as the number of classes.
            It becomes ``GraphSpec.targets`` and goes into checkpoints, so it must be plain data:
            numbers, strings, lists and dicts.
        protocol: How the split was made, as plain data for ``result.json``.
        summary: One line that tells the user what is predicted.
        note: What a reader of the scores has to know.
        labelled: For a self-supervised task with a linear probe, the split of the probe's labels.

    Example:
        >>> import torch
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.tasks import NodeTask
        >>> graph = Graph([[0], [1]], x=torch.ones(10, 3), y=torch.arange(10) % 2)
        >>> NodeTask().split(graph).counts
        {'train': 6, 'val': 2, 'test': 2}
    """

    stages: dict[str, Stage]
    targets: dict[str, Any]
    protocol: dict[str, Any]
    summary: str = ""
    note: str = ""
    labelled: "Split | None" = None

    @property
    def counts(self) -> dict[str, int]:
        """The number of items that are trained, validated and tested on."""
        counts = {name: len(stage) for name, stage in (self.labelled or self).stages.items()}
        return counts | {"train": len(self.stages["train"])} if self.labelled else counts

    @property
    def fingerprint(self) -> str:
        """A hash of which items are in which stage."""
        items = {name: stage.items for name, stage in (self.labelled or self).stages.items()}
        # Virtual items are all that the other stages leave, and too many to read.
        items = {name: t for name, t in items.items() if not isinstance(t, VirtualTensor)}
        # Sort each pair, so that edge direction does not change the fingerprint.
        return digest({name: t.sort().values if t.dim() > 1 else t for name, t in items.items()})


class Objective(nn.Module, ABC):
    """The head, loss and metrics of a task: all of the model that follows the encoder.

    It holds what a PyG script writes in its training and test loops. A subclass implements
    ``forward``, ``metrics`` and ``predictions``.

    ``forward`` reduces nothing, and returns tensors with one row for each item. Training averages
    their ``loss``, with the sampler's weights. Evaluation concatenates the rows of all
    mini-batches and devices and calls ``metrics`` once, so that a metric such as AUROC is exact.

    Attributes:
        monitors: The metrics that may select the best epoch and drive early stopping. The first
            one that is defined on the validation stage is used.
        minimized: The metrics for which lower is better, besides those named like ``mse``.

    Example:
        >>> from lightning_gnn import GraphSpec
        >>> from lightning_gnn.tasks import NodeTask
        >>> spec = GraphSpec(num_features=3, targets={"kind": "binary", "width": 2})
        >>> NodeTask().objective(spec, width=16).monitors
        ('auroc', 'accuracy')
    """

    monitors: tuple[str, ...] = ("loss",)
    minimized: frozenset[str] = frozenset({"loss", "rmse", "nrmse", "mae", "ece"})
    # What the metrics of the option ``metrics`` say of themselves.
    _directions: Mapping[str, bool | None] = {}

    def __call__(self, encoder: Encode, batch: Batch, *args: Any, **kwargs: Any) -> Rows:
        """``forward``. If the loss is one number, such as a mean, each item gets that."""
        rows = super().__call__(encoder, batch, *args, **kwargs)
        if "loss" in rows and not rows["loss"].dim():
            columns = [*(c for c in rows.values() if c.dim()), batch.seed_index]
            if batch.loss_weights is not None:
                warn(
                    "The objective's loss is one number, so the sampler cannot weight its items, "
                    "and training is biased. Return a loss for each item."
                )
            rows["loss"] = rows["loss"].expand(len(columns[0]))
        return rows

    @abstractmethod
    def forward(self, encoder: Encode, batch: Batch) -> Rows:
        """Run the model on one mini-batch.

        Args:
            encoder: Maps a batch to the ``[seeds, width]`` embeddings of its seed nodes. It may be
                called several times, also on views from ``batch.replace``.
            batch: Its ``targets`` are those that ``Task.seeds`` gave.

        Returns:
            All that ``metrics``, ``predictions`` and ``Task.identify`` read, with one row for each
            item. Where the targets hold labels, this includes the ``loss``: ``[items]``, or
            their mean.
        """

    @abstractmethod
    def metrics(self, rows: Rows) -> dict[str, float]:
        """Compute the metrics from a whole stage's rows, which are on the CPU.

        Leave out a metric that is undefined for them. The mean ``loss`` is added by the caller.
        """

    @abstractmethod
    def predictions(self, rows: Rows) -> dict[str, Any]:
        """Return the prediction file's columns: tensors or Arrow arrays with an entry per item."""

    def higher_is_better(self, metric: str) -> bool | None:
        """A metric's direction, as it is declared or as its name says; None if it is not known."""
        if metric in self._directions:
            return self._directions[metric]
        if metric in self.minimized or _ERRORS.fullmatch(metric):
            return False
        # An objective that lists the minimized metrics has said that the others are not.
        is_declared = metric in self.monitors or type(self).minimized is not Objective.minimized
        return True if is_declared or _SCORES.fullmatch(metric) else None

    def _stage_loss(self, rows: Rows) -> float:
        return float(rows["loss"].double().mean())

    def _logits(self, rows: Rows) -> dict[str, Tensor]:
        """The further columns of a prediction file that is asked for logits."""
        raise InputError("This task's predictions have no logits besides them. Leave logits out.")

    def embeddings(self, vectors: Tensor, batch: Batch) -> Tensor:
        """Turn the seed nodes' embeddings into one for each item, as a graph readout does."""
        return vectors

    def outcomes(self, rows: Rows) -> Rows:
        """Return what the HTML report plots of a stage, with one row for each item.

        The keys are one of these sets:

        - ``class`` and ``predicted``, for classification, with the log-odds ``score`` if binary;
        - ``value`` and ``predicted``, each ``[items, targets]``, for regression;
        - ``flags``, ``predicted`` and ``score``, each ``[items, labels]``, for multi-label data;
        - ``rank``, for ranking;
        - ``loss``, for anything else.

        If only some of the items are scored, ``item`` has their positions.
        """
        return {"loss": rows["loss"]} if "loss" in rows else {}

    def calibrate(self, rows: Rows) -> None:
        """Choose settings, such as a decision threshold, on the validation rows.

        It is called only while fitting. Keep the choice in a buffer, so that checkpoints hold it.
        """

    def protocol(self) -> dict[str, Any]:
        """Return what ``calibrate`` chose, as plain data for ``result.json``."""
        return {}


class Task(Component, ABC):
    """Says what is learned, such as node classification or link prediction.

    A task scores *items*: nodes, links or graphs. It knows neither the sampler nor the encoder,
    so a new task works with all of them. A subclass implements four methods:

    1. ``split`` divides the items into stages, as PyG's ``RandomNodeSplit`` would.
    2. ``seeds`` names the nodes whose embeddings the items of one step need. They are what PyG's
       ``NeighborLoader`` calls ``input_nodes``: the sampler draws a mini-batch around them.
    3. ``objective`` makes the ``Objective``, which turns those embeddings into losses, metrics
       and predictions.
    4. ``predict_stage`` lists the items for inference.

    A task holds only its options. Weights belong to the objective, and data to the stages.
    ``plugins/example`` has a complete task, and ``lightning_gnn.testing.TaskContract`` tests one.

    Attributes:
        uses_labels: Whether training reads the labels that the task is scored on. It is false for
            self-supervised tasks.
        predicts_from_labels: Whether inference reads the training labels too.

    Example:
        >>> import torch
        >>> from lightning_gnn.graph import Graph, Proposal
        >>> from lightning_gnn.tasks import Task
        >>> task, graph = Task.create("node"), Graph([[0, 1], [1, 2]])
        >>> task.seeds(task.predict_stage(graph), Proposal(torch.tensor([2, 0])), seed=0).nodes
        tensor([2, 0])
    """

    group = "tasks"
    uses_labels: bool = True
    predicts_from_labels: bool = False

    @abstractmethod
    def split(self, graph: Graph) -> Split:
        """Make the training, validation and test stages.

        The same graph must give the same split in every process, whatever the global seed. So
        draw from a generator that an option of the task seeds.
        """

    @abstractmethod
    def predict_stage(self, graph: Graph) -> Stage:
        """Make the stage of the items that ``predict`` covers. The graph may have no labels.

        A task may take keyword arguments here, which ``GraphDataModule.ask`` passes on.
        """

    @abstractmethod
    def seeds(self, stage: Stage, proposal: Proposal, seed: int) -> Seeds:
        """Return the seed nodes and the targets of one step.

        The result must depend on the arguments alone. Steps are prepared in threads, and a
        resumed run must get the same ones.

        Args:
            stage: A stage from ``split`` or ``predict_stage``.
            proposal: Its ``items`` are the positions in ``stage.items`` that the step scores.
            seed: The random seed for all that the step draws, such as negative samples.
        """

    @abstractmethod
    def objective(self, spec: GraphSpec, width: int) -> Objective:
        """Make a new objective, with fresh weights.

        Args:
            spec: Describes the data. ``spec.targets`` is the split's ``targets``.
            width: The width of the encoder's embeddings.
        """

    def after_transforms(self, split: Split) -> Split:
        """Complete the split with what depends on its transformed graphs, such as feature types."""
        return split

    def has_cutoffs(self, graph: Graph) -> bool:
        """Whether the seeds have cut-off times, and so need a temporal sampler."""
        return False

    def of_graphs(self, graph: Graph) -> bool:
        """Whether the items are whole graphs, which makes mini-batches of graphs the default."""
        return False

    def training_nodes(self, stage: Stage) -> Tensor:
        """Return the nodes that training scores, with a column for each role, such as source."""
        return self.seeds(stage, Proposal(torch.arange(len(stage))), 0).nodes

    def check_sampler(self, proposal: Proposal) -> None:
        """Raise ``InputError`` for options that have no effect with proposals like this one.

        It is called before training, with the sampler's first proposal.
        """

    def references(self, stage: Stage) -> dict[str, float]:
        """Return figures to report beside the model's metrics, such as ``baseline/auroc``."""
        return {}

    def baselines(self, split: Split) -> Baselines:
        """Score simple models that the GNN should beat, once at the end of a run.

        They must see only what the GNN may see. Return, for example,
        ``{"majority": {"val": {"accuracy": 0.3}, "test": {"accuracy": 0.31}}}``.
        """
        return {}

    def check_scores(self, validation: dict[str, float]) -> None:
        """Warn if the validation metrics of the chosen epoch miss what an option asked for."""

    def identify(self, graph: Graph, rows: Rows) -> dict[str, Any]:
        """Return the first columns of the prediction file, which name the item of each row."""
        return {"id": rows["id"]}

    def check_targets(self, trained: dict[str, Any], found: dict[str, Any]) -> None:
        """Raise ``InputError`` if the labels of new data do not fit a trained model.

        Args:
            trained: The ``Split.targets`` that the model was built for.
            found: Those of the new data.
        """


def targets_at(stage: Stage, positions: Tensor) -> Rows:
    """The targets of the items at some positions of a stage."""
    return {name: gathered(values, positions) for name, values in stage.targets.items()}
