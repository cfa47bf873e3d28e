"""The LightningDataModule: dataset + sampler + task."""

import os
from dataclasses import replace
from typing import Any, Literal, Self

import lightning as L
import torch
from lightning.pytorch.callbacks import BatchSizeFinder

from lightning_gnn.datasets import Dataset
from lightning_gnn.encoders import Encoder
from lightning_gnn.errors import InputError, check_choice, check_count
from lightning_gnn.graph import Graph, GraphSpec
from lightning_gnn.graph.decisions import RULES
from lightning_gnn.samplers import Sampler
from lightning_gnn.tasks import NodeTask, Split, Task
from lightning_gnn.training import callbacks
from lightning_gnn.training.inference.evaluation import EvaluationOptions
from lightning_gnn.training.loader import EvaluationLoader, Loader
from lightning_gnn.training.preparation.options import DataOptions
from lightning_gnn.training.preparation.pairing import shared_task
from lightning_gnn.training.preparation.prepared import PreparedData, prepare
from lightning_gnn.training.preparation.source import SourceCache
from lightning_gnn.training.preparation.transforms import Transforms
from lightning_gnn.training.ranks import Ranks
from lightning_gnn.transforms import Transform


class GraphDataModule(L.LightningDataModule):
    """Loads a graph, splits it, and samples mini-batches. Evaluation is exact with any sampler.

    Nothing is loaded until it is needed. The graphs, the split and the loaders all come from one
    ``PreparedData``, which is reused by every model that has the same task.

    Args:
        dataset: A dataset plugin. In Python also a ``Graph``, or a PyG ``Data`` or ``Dataset``.
        task: What is learned. By default the model's task.
        sampler: The sampler for training. By default ``full`` up to 100,000 nodes and 5 million
            edges, and beyond that ``neighbor``, or ``cluster`` for an encoder of unbounded depth
            (GRAND). Under a split by time it is ``temporal``, and for a task on graphs ``graphs``.
        add_reverse_edges: Add the reverse of each edge that lacks it. In a heterogeneous graph,
            add a reverse relation for each relation.
        num_workers: Threads that sample during the training step. They change no batch. By default
            1, if the sampler allows it.
        seed: The seed of the batches' order, the sampling and the dropout. By default the global
            seed.
        evaluation: ``whole`` runs the encoder on all of the graph at once, and ``layerwise`` one
            layer at a time in chunks, with the same result. ``auto`` goes by ``memory_limit``.
        memory_limit: The GB that a process may plan to use in evaluation. By default half of a
            GPU's memory, and a quarter of the machine's for all its processes together.
        spill_dir: The folder for layers' outputs that exceed that limit, or that processes share.
            By default the system's folder for temporary files.
        featureless: What nodes without features get. ``embeddings`` are learned for each node, and
            a new node gets a fallback; ``degree`` is the default in a collection of graphs.
        transforms: Applied in turn to each stage's own message graph. In Python also PyG's.
        rules: 1 splits, samples and scores as version 0.1 did, which that version's configs imply.

    Example:
        >>> data = GraphDataModule("synthetic", task="node", sampler="neighbor")
        >>> data.split.counts
        {'train': 1200, 'val': 400, 'test': 400}
    """

    def __init__(
        self,
        dataset: Dataset | str = "digits",
        task: Task | str | None = None,
        sampler: Sampler | str | None = None,
        add_reverse_edges: bool = False,
        num_workers: int | None = None,
        seed: int | None = None,
        evaluation: Literal["auto", "whole", "layerwise"] = "auto",
        memory_limit: float | None = None,
        spill_dir: str | None = None,
        featureless: Literal["embeddings", "degree"] | None = None,
        transforms: list[Transform | str] | None = None,
        rules: Literal[1, 2] | None = None,
    ) -> None:
        super().__init__()
        if num_workers is not None:
            check_count("num_workers", num_workers, 0, most=1024)
        if seed is not None:
            check_count("seed", seed, 0)
        check_choice("featureless", featureless, ("embeddings", "degree", None))
        check_choice("rules", rules, (1, RULES, None))
        self._rules = rules
        is_plugin = isinstance(dataset, Dataset | str | dict)
        self.dataset = Dataset.create(dataset) if is_plugin else None
        self.add_reverse_edges = add_reverse_edges
        self.num_workers = num_workers
        self.featureless = featureless
        self._task = None if task is None else Task.create(task)
        self._sampler = None if sampler is None else Sampler.create(sampler)
        self._seed = seed
        self._evaluation = EvaluationOptions(
            evaluation, memory_limit, spill_dir and os.fspath(spill_dir)
        )
        self._transforms = Transforms(transforms)

        self._source = SourceCache(None if is_plugin else dataset)
        self._prepared: PreparedData | None = None
        self._model_task: Task = NodeTask()
        self._run_seed = seed
        self._query: dict[str, Any] = {}

    def prepare_for(
        self,
        task: Task | str | None = None,
        trained_spec: GraphSpec | None = None,
        labelled: bool = True,
    ) -> PreparedData:
        """Load, scale, transform and split the data, unless that has been done for these arguments.

        Args:
            task: The model's task, which counts if the data has none. By default ``self.task``.
            trained_spec: The ``spec`` of a built model, whose columns, classes and scaling the data
                then follows. By default the data is scaled by its own training rows.
            labelled: Whether to read labels and make the split. Inference needs neither.
        """
        if task is not None:
            self.agree_on_task(Task.create(task), training=False)
        options, latest = self._options(), self._prepared
        is_current = latest is not None and latest._options == options
        with self._source.connected(options, Ranks.of(self.trainer)):
            if latest and is_current and latest._serves(self.task, trained_spec, labelled):
                self._prepared = replace(latest, task=self.task)
            else:
                reads_labels = labelled or self.task.predicts_from_labels
                source = self._source.load(options, trained_spec, reads_labels)
                self._prepared = prepare(source, self.task, options, trained_spec, labelled)
        return self._prepared

    def _latest(self, labelled: bool = True) -> PreparedData:
        """The latest preparation, which is made or given its split if need be."""
        latest = self._prepared
        if latest is None:
            return self.prepare_for(labelled=labelled)
        if labelled and latest._split is None:
            with_split = self.prepare_for(trained_spec=latest._trained_spec)
            latest = replace(with_split, sampler=latest.sampler, _evaluation=latest._evaluation)
            self._prepared = latest
        return latest

    def _serve(self, prepared: PreparedData, training: bool) -> None:
        """Make the loaders from ``prepared``. A new fit takes rank 0's seed."""
        self._prepared = prepared
        if training:
            seed = torch.initial_seed() % 2**32 if self._seed is None else self._seed
            self._run_seed = self.trainer.strategy.broadcast(seed) if self.trainer else seed

    def _variant(self, task: Task, more_transforms: list[str]) -> Self:
        """The same data for another task and with more transforms. It shares the loaded graph."""
        variant = object.__new__(type(self))  # copy.copy would drop the loaded graph
        vars(variant).update(vars(self), trainer=None, _task=task, _run_seed=self._seed)
        variant._transforms = self._transforms.with_added(more_transforms)
        return variant

    def _options(self) -> DataOptions:
        return DataOptions(
            dataset=self.dataset,
            sampler=self._sampler,
            add_reverse_edges=self.add_reverse_edges,
            num_workers=self.num_workers,
            seed=self._seed,
            evaluation=self._evaluation,
            featureless=self.featureless,
            transforms=self._transforms,
            rules=self._rules,
        )

    @property
    def task(self) -> Task:
        """The data's own task, or else that of the latest model, or else ``node``."""
        return self._task or self._model_task

    @property
    def seed(self) -> int:
        """The seed of the training batches."""
        return torch.initial_seed() % 2**32 if self._run_seed is None else self._run_seed

    @property
    def source(self) -> Graph:
        """The whole graph as the dataset gives it."""
        return self._prepared.source if self._prepared else self._source.load(self._options())

    @property
    def graph(self) -> Graph:
        """The whole graph in the model's order and scale, before the stages' transforms."""
        return self._latest(labelled=False).graph

    @property
    def transformed(self) -> Graph:
        """``graph`` after the transforms: what an encoder takes, with nothing held out."""
        return self._latest(labelled=False).transformed

    @property
    def split(self) -> Split:
        """The task's training, validation and test stages."""
        return self._latest().split

    @property
    def spec(self) -> GraphSpec:
        """What a model for this data is built from."""
        return self._latest().spec

    @property
    def input_spec(self) -> GraphSpec:
        """``spec`` without the labels, which data for inference need not have."""
        return self._latest(labelled=False).input_spec

    @property
    def sampler(self) -> Sampler:
        """The sampler for training."""
        if self._prepared is None and self._sampler is not None:
            return self._sampler
        return self._latest(labelled=False).sampler

    @property
    def batch_size(self) -> int | None:
        """The sampler's, which Lightning's ``Tuner.scale_batch_size`` reads and sets."""
        return vars(self).get("batch_size") or self.sampler.batch_size

    @batch_size.setter
    def batch_size(self, size: int) -> None:
        if type(self) is not GraphDataModule and vars(self).get("trainer") is None:
            vars(self)["batch_size"] = size  # an attribute of a subclass's own
            return
        vars(self).pop("batch_size", None)
        if "batch_size" not in self.sampler.config()["init_args"]:
            raise InputError(
                f"The sampler {self.sampler.plugin_name()} has no batch size. Choose one that has, "
                "such as neighbor."
            )
        self._sampler = (self._sampler or self.sampler)._with(batch_size=size)
        if prepared := self._prepared:
            sampler = prepared.sampler._with(batch_size=size)
            self._prepared = replace(prepared, sampler=sampler, _options=self._options())

    @property
    def sampling(self) -> dict[str, Any]:
        """What the sampler reported about the graph before training."""
        return self._prepared.sampling if self._prepared else {}

    @property
    def evaluated(self) -> str:
        """How stages are evaluated: ``whole``, ``graphs``, ``layerwise`` or ``sampled``."""
        return self._prepared._evaluation.name if self._prepared else "whole"

    def fingerprints(self) -> dict[str, str]:
        """Hashes of the graph and the split, by which a checkpoint notices other data."""
        return self._latest().fingerprints()

    def config(self) -> dict[str, Any]:
        """The arguments as plain data, but for the task. A Python object's dataset is None."""
        return self._options().config()

    def ask(self, **question: Any) -> Self:
        """Say what ``predict`` covers from now on. Without arguments, it is the task's default.

        Args:
            question: For link prediction, either ``pairs``: a file, a data frame or rows of two
                ids; or ``top_k``: how many new links each source gets. For labels in time,
                the cut-off ``time``.
        """
        self._query = {name: value for name, value in question.items() if value is not None}
        return self

    def agree_on_task(self, task: Task | None, training: bool) -> Task:
        """The task for a model that was given ``task``. A side with none takes the other's."""
        model_task = shared_task(task, self._task, training)
        if self._task is None and model_task.config() != self._model_task.config():
            self._prepared = None
        self._model_task = model_task
        return model_task

    def follow(self, spec: GraphSpec | None, labelled: bool = True) -> None:
        """The same as ``prepare_for(trained_spec=spec, labelled=labelled)``."""
        self.prepare_for(trained_spec=spec, labelled=labelled)

    def pair(self, encoder: Encoder, training: bool = True) -> None:
        """Make the loaders suit a built encoder, as ``PreparedData.for_encoder`` does."""
        prepared = self._latest(labelled=training)
        self._serve(prepared.for_encoder(encoder, training, self.trainer), training)

    def prepare_data(self) -> None:
        if self.dataset is not None and self._source.graph is None:
            self.dataset.prepare()

    def setup(self, stage: str) -> None:
        model = getattr(self.trainer, "lightning_module", None)
        if hasattr(model, "_set_up_early") and model._data is self:  # type: ignore[union-attr]
            model._set_up_early(self, stage)  # type: ignore[union-attr]
        if callbacks.of_type(self.trainer, BatchSizeFinder):
            self.batch_size = self.batch_size or 1  # refuses a sampler that has none

    def train_dataloader(self) -> Loader:
        return self._latest().train_loader(self.seed, self.trainer)

    def val_dataloader(self) -> EvaluationLoader:
        return self._latest().evaluation_loader(self.split.stages["val"], self.trainer)

    def test_dataloader(self) -> EvaluationLoader:
        return self._latest().evaluation_loader(self.split.stages["test"], self.trainer)

    def predict_dataloader(self) -> EvaluationLoader:
        prepared = self._latest(labelled=False)
        return prepared.evaluation_loader(prepared.predict_stage(**self._query), self.trainer)

    def state_dict(self) -> dict[str, Any]:
        return {"seed": self.seed}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        resuming = self.trainer is not None and self.trainer.state.fn == "fit"
        if resuming and self._seed not in (None, state_dict["seed"]):
            raise InputError(
                f"The run has the seed {state_dict['seed']}, and cannot go on with another. "
                "Leave the data's seed out, or start a new run."
            )
        self._run_seed = state_dict["seed"]

    def __getstate__(self) -> dict[str, Any]:
        """A spawned rank loads a plugin's graph itself, so a store is mapped and not copied."""
        if self.dataset is None:
            return vars(self)
        return vars(self) | {"_source": SourceCache(None), "_prepared": None}
