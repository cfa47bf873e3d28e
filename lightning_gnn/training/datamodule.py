"""The LightningDataModule: dataset + sampler + task."""

from dataclasses import replace
from typing import Any

import lightning as L
import torch

from lightning_gnn.datasets import Dataset
from lightning_gnn.encoders import Encoder
from lightning_gnn.errors import InputError, check_count, warn
from lightning_gnn.graph import Graph, GraphSpec, Stage
from lightning_gnn.samplers import FullSampler, NeighborSampler, Sampler
from lightning_gnn.tasks import NodeTask, Split, Task
from lightning_gnn.training.loader import Loader

# Up to these sizes the default is to train on the whole graph.
FULL_BATCH_NODES = 100_000
FULL_BATCH_EDGES = 5_000_000


class GraphDataModule(L.LightningDataModule):
    """Loads a graph, splits it, and makes batches. Evaluation always uses the whole graph.

    Args:
        dataset: A dataset plugin. In Python also a ``Graph``, or a PyG ``Data`` or ``Dataset``.
        task: By default the model's.
        sampler: For training. By default ``full`` up to 100,000 nodes and 5 million edges, and
            ``neighbor`` beyond.
        add_reverse_edges: Add the reverse of each edge that lacks it.
        num_workers: Threads that sample beside the training step. They change no batch.
        seed: Of the order of batches, the sampling and the dropout. By default the global seed.
    """

    def __init__(
        self,
        dataset: Dataset | str = "digits",
        task: Task | str | None = None,
        sampler: Sampler | str | None = None,
        add_reverse_edges: bool = False,
        num_workers: int = 1,
        seed: int | None = None,
    ) -> None:
        super().__init__()
        check_count("num_workers", num_workers, 0)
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
        self._graph: Graph | None = None
        self._split: Split | None = None
        self._paired: Sampler | None = None

    @property
    def task(self) -> Task:
        return self._task or self._adopted

    @property
    def graph(self) -> Graph:
        """The whole graph, loaded on first use."""
        if self._graph is None:
            source = self._given if self.dataset is None else self.dataset.load()
            graph = source if isinstance(source, Graph) else Graph.from_pyg(source)
            self._graph = graph.with_reverse_edges() if self.add_reverse_edges else graph
        return self._graph

    @property
    def split(self) -> Split:
        """The task's split, made on first use."""
        if self._split is None:
            self._split = self.task.split(self.graph)
        return self._split

    @property
    def spec(self) -> GraphSpec:
        """What a model for this data is built from."""
        return replace(self.graph.spec, targets=self.split.targets)

    @property
    def sampler(self) -> Sampler:
        """The sampler that trains."""
        if chosen := self._paired or self._sampler:
            return chosen
        small = (
            self.graph.num_nodes <= FULL_BATCH_NODES and self.graph.num_edges <= FULL_BATCH_EDGES
        )
        return FullSampler() if small else NeighborSampler()

    @property
    def seed(self) -> int:
        return torch.initial_seed() % 2**32 if self._seed is None else self._seed

    def prepare_data(self) -> None:
        if self.dataset is not None and self._graph is None:
            self.dataset.prepare()

    def agree_on_task(self, task: Task | None, training: bool) -> Task:
        """The task for a model that was given ``task``. A side with none takes the other's."""
        own = self._task
        task = task or own or NodeTask()
        if own is None:
            if task.config() != self.task.config():
                self._split = None
            self._adopted = task
        elif type(task) is not type(own) or (training and task.config() != own.config()):
            raise InputError(
                f"The model's task {task.plugin_name()} is not the data's, {own.plugin_name()}, or "
                "has other options. Pass one task object to both GraphModule and GraphDataModule."
            )
        return task

    def pair(self, encoder: Encoder) -> None:
        """Suit the sampler to an encoder before training, and warn of what will not work well."""
        self._paired, self._seed = None, self._own_seed
        self._paired = self.sampler.for_depth(encoder.hops)
        self._seed = self.trainer.strategy.broadcast(self.seed) if self.trainer else self.seed
        if not (self._paired.whole_graph or encoder.corrects_sampling):
            warn(
                f"The encoder {encoder.plugin_name()} ignores sampling weights and whole-graph "
                "degrees. If its layers sum or normalise by degree, sampled training and exact "
                "evaluation differ in scale. gcn, sage and gin correct for this."
            )
        stage = self.split.stages["train"]
        seeds = self.task.seeds(stage, FullSampler().plan(stage, 0)[0], 0).nodes
        if encoder.hops != 0 and not stage.graph.block.degree_without_loops()[seeds].any():
            warn(
                "No training seed has an incoming edge, so the graph cannot inform it: messages "
                "flow from edge_index[0] to edge_index[1]. Set add_reverse_edges=True "
                "(--data.add_reverse_edges true) to let them flow both ways."
            )

    def train_dataloader(self) -> Loader:
        loader = Loader(self.split.stages["train"], self.task, self.sampler, self.seed)
        loader.workers = self.num_workers
        if trainer := self.trainer:
            loader.rank, loader.ranks = trainer.global_rank, trainer.world_size
            loader.trainer = trainer
        return loader

    def val_dataloader(self) -> Loader:
        return self._exact(self.split.stages["val"])

    def test_dataloader(self) -> Loader:
        return self._exact(self.split.stages["test"])

    def predict_dataloader(self) -> Loader:
        return self._exact(self.task.predict_stage(self.graph))

    def _exact(self, stage: Stage) -> Loader:
        """Every rank scores all items, so a result depends on no count of devices."""
        return Loader(stage, self.task, FullSampler())

    def config(self) -> dict[str, Any]:
        """The arguments as plain data, but for the task. A Python object's dataset is None."""
        return {
            "dataset": None if self.dataset is None else self.dataset.config(),
            "sampler": None if self._sampler is None else self._sampler.config(),
            "add_reverse_edges": self.add_reverse_edges,
            "num_workers": self.num_workers,
            "seed": self._own_seed,
        }

    def fingerprints(self) -> dict[str, str]:
        """Hashes of the graph and the split, by which a checkpoint notices other data."""
        return {"graph": self.graph.fingerprint, "split": self.split.fingerprint}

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
