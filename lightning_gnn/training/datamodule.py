"""The LightningDataModule: dataset + sampler + task."""

import inspect
import os
from dataclasses import replace
from typing import Any, Literal, Self

import lightning as L
import torch

from lightning_gnn.datasets import Dataset
from lightning_gnn.encoders import Encoder
from lightning_gnn.errors import InputError, check_choice, check_count, warn
from lightning_gnn.graph import Graph, GraphSpec, Schema, Stage
from lightning_gnn.samplers import Sampler
from lightning_gnn.tasks import NodeTask, Split, Task
from lightning_gnn.training.inference.evaluation import Evaluation
from lightning_gnn.training.loader import EvaluationLoader, Loader
from lightning_gnn.training.preparation import inputs, pairing
from lightning_gnn.training.preparation.transforming import Transforms
from lightning_gnn.training.ranks import Ranks
from lightning_gnn.transforms import Transform


class GraphDataModule(L.LightningDataModule):
    """Loads a graph, splits it, and makes batches. Evaluation is exact, whatever trains.

    Args:
        dataset: A dataset plugin. In Python also a ``Graph``, or a PyG ``Data`` or ``Dataset``.
        task: By default the model's.
        sampler: For training. By default ``full`` up to 100,000 nodes and 5 million edges, and
            beyond that ``neighbor``, or ``cluster`` for an encoder of unbounded depth (GRAND).
            Under a split by time it is ``temporal``, and for a task on graphs ``graphs``.
        add_reverse_edges: Add the reverse of each edge that lacks it; with relations, a reverse
            relation for each.
        num_workers: Threads that sample beside the training step. They change no batch. By default
            1, if the sampler allows it.
        seed: Of the order of batches, the sampling and the dropout. By default the global seed.
        evaluation: ``whole`` runs the encoder on all of the graph at once, and ``layerwise`` one
            layer at a time in chunks, with the same result. ``auto`` goes by ``memory_limit``.
        memory_limit: The GB that a process may plan to use in evaluation. By default half of a
            GPU's memory, and a quarter of the machine's for all its processes together.
        spill_dir: Where layers' vectors go that exceed that, or that processes share. By default
            the system's folder for temporary files.
        featureless: What nodes without features get. ``embeddings`` are learned for each node, so
            the model takes no new nodes; ``degree`` is the default in a collection of graphs.
        transforms: Applied in turn to each stage's own message graph. In Python also PyG's.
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
    ) -> None:
        super().__init__()
        if num_workers is not None:
            check_count("num_workers", num_workers, 0)
        check_choice("featureless", featureless, ("embeddings", "degree", None))
        self.featureless, self._transforms = featureless, Transforms(transforms)
        if seed is not None:
            check_count("seed", seed, 0)
        described = isinstance(dataset, Dataset | str | dict)
        self.dataset = Dataset.create(dataset) if described else None
        self._given = None if described else dataset
        self._task = None if task is None else Task.create(task)
        self._sampler = None if sampler is None else Sampler.create(sampler)
        self.add_reverse_edges, self.num_workers = add_reverse_edges, num_workers
        self._own_seed = self._seed = seed
        self._adopted: Task = NodeTask()
        self._source: Graph | None = None
        self._graph: Graph | None = None
        self._followed: tuple[GraphSpec, bool] | None = None
        self._split: Split | None = None
        self._paired: Sampler | None = None
        self._encoder: Encoder | None = None
        self._evaluation = Evaluation(evaluation, memory_limit, spill_dir and os.fspath(spill_dir))
        self._question: dict[str, Any] = {}
        self.sampling: dict[str, Any] = {}
        self.evaluated = "whole"

    @property
    def task(self) -> Task:
        return self._task or self._adopted

    @property
    def source(self) -> Graph:
        """The whole graph as the dataset gives it, loaded on first use."""
        if self._source is None:
            if self.dataset is None:
                found: Any = self._given
            elif self._followed is None:
                found = self.dataset.load()
            else:
                spec, labelled = self._followed
                found = self.dataset.load_for(Schema.parse(spec.schema), labelled)
            graph = found if isinstance(found, Graph) else Graph.from_pyg(found)
            self._source = graph.with_reverse_edges() if self.add_reverse_edges else graph
        return self._source

    @property
    def graph(self) -> Graph:
        """The whole graph in the model's order and scale, before the stages' transforms."""
        if self._graph is None:
            source = self._transforms.before_split(self.source)
            if self._followed is None:
                self._graph = inputs.for_new_model(source, self.task)
            else:
                self._graph = inputs.for_trained_model(source, *self._followed)
        return self._graph

    @property
    def split(self) -> Split:
        """The task's split, made on first use."""
        if self._split is None:
            self._transforms.check_times(self.task.has_cutoffs(self.graph))
            split = self._transforms.split(self.task.split(self.graph))
            self._split = self.task.after_transforms(split)
        return self._split

    @property
    def transformed(self) -> Graph:
        """:attr:`graph` after the transforms: what an encoder takes, with nothing held out."""
        self._transforms.check_times(self.task.has_cutoffs(self.graph))
        return self._transforms.graph(self.graph)

    @property
    def spec(self) -> GraphSpec:
        """What a model for this data is built from."""
        return replace(self.input_spec, targets=self.split.targets)

    @property
    def input_spec(self) -> GraphSpec:
        """:attr:`spec` without the labels, which data for predictions need not have."""
        if self._followed is None:
            return inputs.spec_of(self.transformed, self.featureless)
        own = self._followed[0]
        if self.featureless not in (None, own.featureless):
            raise InputError(
                f"The model has featureless={own.featureless!r}. Leave that option out."
            )
        names = ("featureless", "featureless_nodes", "embedded_ids")
        return replace(self.transformed.spec, **{name: getattr(own, name) for name in names})

    def follow(self, spec: GraphSpec | None, labelled: bool = True) -> None:
        """Use the names and scaling of a built model's spec; or with None, this data's own.

        Args:
            spec: The model's.
            labelled: Whether labels will be needed.
        """
        if spec is not None and self._followed is None and self._split and spec == self.spec:
            return  # the model was built from this data
        former, wanted = self._followed, None if spec is None else (spec, labelled)
        if former != wanted and former != (spec, True):  # labels that are there do no harm
            self._followed = wanted
            self._graph = self._split = None
            if self.dataset is not None and type(self.dataset).load_for is not Dataset.load_for:
                self._source = None

    @property
    def sampler(self) -> Sampler:
        """The sampler that trains."""
        if chosen := self._paired or self._sampler:
            return chosen
        bounded = self._encoder is None or self._encoder.hops is not None
        return pairing.default_sampler(self.graph, self.task, bounded)

    @property
    def seed(self) -> int:
        return torch.initial_seed() % 2**32 if self._seed is None else self._seed

    def prepare_data(self) -> None:
        if self.dataset is not None and self._source is None:
            self.dataset.prepare()

    def agree_on_task(self, task: Task | None, training: bool) -> Task:
        """The task for a model that was given ``task``. A side with none takes the other's."""
        own = self._task
        task = task or own or NodeTask()
        if own is None:
            if task.config() != self.task.config():
                self._split = self._graph = None
            self._adopted = task
        elif type(task) is not type(own) or (training and task.config() != own.config()):
            raise InputError(
                f"The model's task {task.plugin_name()} is not the data's, {own.plugin_name()}, or "
                "has other options. Pass one task object to both GraphModule and GraphDataModule."
            )
        return task

    def pair(self, encoder: Encoder, training: bool = True) -> None:
        """Suit sampler and evaluation to an encoder, and warn of what will not work well."""
        self._encoder, timed = encoder, self.task.has_cutoffs(self.graph)
        if training or self.sampler.defines_model:
            self._paired = None
            self._paired = self.sampler.for_depth(encoder.hops)
        pairing.check_times(sampler := self.sampler, timed)
        if training:
            if self.split.protocol.get("split") == "test":
                raise InputError(
                    "split='test' holds nothing out, and is only for test. Leave it out."
                )
            self._seed = self._own_seed
            self._seed = self.trainer.strategy.broadcast(self.seed) if self.trainer else self.seed
            stage, ranks = self.split.stages["train"], Ranks.of(self.trainer)
            self.sampling = pairing.prepare(sampler, encoder, self.task, stage, ranks, timed)
            if self.num_workers and not sampler.threadsafe:
                warn(
                    f"num_workers={self.num_workers} has no effect: with these options the sampler "
                    "draws from torch's generator, and so cannot run beside a step. Leave it out."
                )
        self._choose_evaluation()

    def _choose_evaluation(self) -> None:
        given = self.transformed, self.sampler, self._encoder, self.trainer
        self.evaluated = self._evaluation.choose(*given, self.task.of_graphs(self.graph))

    def train_dataloader(self) -> Loader:
        stage, ranks = self.split.stages["train"], Ranks.of(self.trainer)
        place = self.trainer, self._workers, ranks.rank, ranks.size
        return Loader(stage, self.task, self.sampler, self.seed, *place)

    def val_dataloader(self) -> EvaluationLoader:
        return self._evaluating(self.split.stages["val"])

    def test_dataloader(self) -> EvaluationLoader:
        return self._evaluating(self.split.stages["test"])

    def predict_dataloader(self) -> EvaluationLoader:
        takes = inspect.signature(self.task.predict_stage).parameters
        if unknown := self._question.keys() - takes.keys():
            raise InputError(
                f"The task {self.task.plugin_name()} has no use for {min(unknown)}. Leave it out."
            )
        stage = self.task.predict_stage(self.graph, **self._question)
        return self._evaluating(self._transforms.stage(stage))

    def ask(self, **question: Any) -> Self:
        """Say what ``predict`` covers from now on. Without arguments, the task's default.

        Args:
            question: For links, either ``pairs``: a file, a data frame or rows of two ids; or
                ``top_k``: how many new links each source gets.
        """
        self._question = {name: value for name, value in question.items() if value is not None}
        return self

    def _evaluating(self, stage: Stage) -> EvaluationLoader:
        if self._encoder is None:
            self._choose_evaluation()
        hops = None if self._encoder is None else self._encoder.hops
        given = stage, self.task, self.sampler, self.trainer, hops
        loader = self._evaluation.loader(self.evaluated, *given)
        if self.evaluated == "sampled":
            loader.workers, loader.trainer = self._workers, self.trainer
        return loader

    @property
    def _workers(self) -> int:
        wanted = 1 if self.num_workers is None else self.num_workers
        return wanted if self.sampler.threadsafe else 0

    def config(self) -> dict[str, Any]:
        """The arguments as plain data, but for the task. A Python object's dataset is None."""
        return {
            "dataset": None if self.dataset is None else self.dataset.config(),
            "sampler": None if self._sampler is None else self._sampler.config(),
            "add_reverse_edges": self.add_reverse_edges,
            "num_workers": self.num_workers,
            "seed": self._own_seed,
            "evaluation": self._evaluation.mode,
            "memory_limit": self._evaluation.memory_limit,
            "spill_dir": self._evaluation.spill_dir,
            "featureless": self.featureless,
            "transforms": self._transforms.config(),
        }

    def fingerprints(self) -> dict[str, str]:
        """Hashes of the graph and the split, by which a checkpoint notices other data."""
        return {"graph": self.source.fingerprint, "split": self.split.fingerprint}

    def __getstate__(self) -> dict[str, Any]:
        """A spawned rank loads a described graph itself, so a store is mapped and not copied."""
        loaded = {} if self.dataset is None else dict.fromkeys(["_source", "_graph", "_split"])
        return vars(self) | loaded | {"_encoder": None}

    def state_dict(self) -> dict[str, Any]:
        return {"seed": self.seed}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        resuming = self.trainer is not None and self.trainer.state.fn == "fit"
        if resuming and self._own_seed not in (None, state_dict["seed"]):
            raise InputError(
                f"The run has the seed {state_dict['seed']}, and cannot go on with another. "
                "Leave the data's seed out, or start a new run."
            )
        self._seed = state_dict["seed"]
