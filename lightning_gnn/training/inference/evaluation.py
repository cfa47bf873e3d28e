"""The three strategies of evaluation, and the choice among them."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor

from lightning_gnn._support.files import local_path
from lightning_gnn.encoders import Encoder
from lightning_gnn.errors import InputError, check_choice, check_range, warn
from lightning_gnn.graph import Batch, Graph, Proposal, Seeds, Stage
from lightning_gnn.graph.parts import exchange_of
from lightning_gnn.samplers import FullSampler, GraphsSampler, NeighborSampler, Sampler
from lightning_gnn.tasks import Task
from lightning_gnn.training.inference import layerwise, memory
from lightning_gnn.training.loader import EVALUATION_SEED, EvaluationLoader
from lightning_gnn.training.ranks import CPU, Ranks

# The items in a step whose embeddings only need to be looked up.
LOOKUP_ITEMS = 1 << 16
# The mean number of nodes in a step of whole graphs.
STEP_NODES = 1 << 13
# The most seeds in a batch of prediction under cut-off times.
SAMPLED_SEEDS = 1 << 10


@dataclass(frozen=True)
class EvaluationOptions:
    """The arguments ``evaluation``, ``memory_limit`` and ``spill_dir`` of ``GraphDataModule``."""

    mode: str
    memory_limit: float | None
    spill_dir: str | None

    def __post_init__(self) -> None:
        check_choice("evaluation", self.mode, ("auto", "whole", "layerwise"))
        if self.memory_limit is not None:
            check_range("memory_limit", self.memory_limit)
        if self.spill_dir is not None:
            local_path(self.spill_dir)

    def budget(self, device: torch.device, ranks: Ranks) -> float:
        """The bytes that one rank may plan to use on a device."""
        if self.memory_limit is None:
            return memory.budget(device, ranks)
        return self.memory_limit * 1e9


class Evaluation(ABC):
    """How validation, test and prediction get their batches."""

    @property
    @abstractmethod
    def name(self) -> str:
        """The value of ``GraphDataModule.evaluated``."""

    @abstractmethod
    def sampler(self, stage: Stage) -> Sampler:
        """The sampler that gives a stage's seeds all the edges that evaluation uses."""

    def loader(self, stage: Stage, task: Task, ranks: Ranks, workers: int) -> EvaluationLoader:
        """The batches of a stage. Only sampled evaluation has work for ``workers``."""
        sampler = self.sampler(stage)
        sample = partial(sampler.sample, stage.graph, seed=EVALUATION_SEED)
        step_items = stage.step_items or sampler.batch_size or len(stage)
        return EvaluationLoader(stage, task, sample, step_items, ranks)


@dataclass(frozen=True)
class WholeGraphEvaluation(Evaluation):
    """The encoder runs on all of the graph at once, or on a few graphs of a collection."""

    in_collection: bool = False

    @property
    def name(self) -> str:
        return "graphs" if self.in_collection else "whole"

    def sampler(self, stage: Stage) -> Sampler:
        if not self.in_collection:
            return FullSampler()
        nodes_per_item = stage.graph.num_nodes / len(stage) if stage.kind == "graph" else 1
        return GraphsSampler(math.ceil(STEP_NODES / nodes_per_item))


@dataclass(frozen=True)
class LayerwiseEvaluation(Evaluation):
    """The embeddings are computed one layer at a time, in chunks, and then looked up."""

    name: ClassVar[str] = "layerwise"
    hops: int | None
    options: EvaluationOptions

    def sampler(self, stage: Stage) -> Sampler:
        return NeighborSampler().for_depth(self.hops)

    def loader(self, stage: Stage, task: Task, ranks: Ranks, workers: int) -> EvaluationLoader:
        if stage.needs_edges:
            return super().loader(stage, task, ranks, workers)
        all_seeds = task.seeds(stage, Proposal(torch.arange(len(stage))), EVALUATION_SEED)
        if all_seeds.hide is not None or all_seeds.time is not None:
            raise InputError(
                f"The task {task.plugin_name()} hides edges from some seeds in evaluation, so "
                "their embeddings cannot be shared layer by layer. Set evaluation='whole'."
            )
        limits = layerwise.Limits(self.options.budget(CPU, ranks) / 2, self.options.spill_dir)
        embeddings = layerwise.LayerwiseEmbeddings(stage.graph, all_seeds.nodes, limits, ranks)

        def look_up(seeds: Seeds) -> Batch:
            return Batch.looked_up(stage.graph, seeds, embeddings)

        step_items = min(LOOKUP_ITEMS, stage.step_items or LOOKUP_ITEMS)
        return EvaluationLoader(stage, task, look_up, step_items, ranks)


@dataclass(frozen=True)
class SampledEvaluation(Evaluation):
    """The training sampler is part of the model, as ``temporal`` is, and samples here too."""

    name: ClassVar[str] = "sampled"
    training_sampler: Sampler

    def sampler(self, stage: Stage) -> Sampler:
        return self.training_sampler

    def loader(self, stage: Stage, task: Task, ranks: Ranks, workers: int) -> EvaluationLoader:
        loader = super().loader(stage, task, ranks, workers)
        loader.workers = workers
        if stage.name == "predict":
            loader.sample = partial(_sample_in_chunks, stage.graph, loader.sample)
        return loader


def _sample_in_chunks(graph: Graph, sample: Callable[[Seeds], Batch], seeds: Seeds) -> Batch:
    """Ranking all candidates makes every node a seed, whose subgraphs do not fit one batch."""
    if len(seeds) <= SAMPLED_SEEDS or seeds.time is None or seeds.hide is not None:
        return sample(seeds)
    return Batch.looked_up(graph, seeds, _ChunkedEmbeddings(seeds, sample))


@dataclass(frozen=True)
class _ChunkedEmbeddings:
    """Encodes timed seeds a chunk at a time. What a seed gets does not depend on its batch."""

    seeds: Seeds
    sample: Callable[[Seeds], Batch]

    def __call__(self, encoder: Encoder, batch: Batch) -> Tensor:
        assert self.seeds.time is not None
        embeddings = None
        for start in range(0, len(self.seeds), SAMPLED_SEEDS):
            chunk = slice(start, start + SAMPLED_SEEDS)
            sampled = self.sample(Seeds(self.seeds.nodes[chunk], self.seeds.time[chunk]))
            rows = encoder(sampled.to(batch.seed_index.device))
            if embeddings is None:
                embeddings = rows.new_empty(len(self.seeds), rows.shape[1])
            embeddings[chunk] = rows
        assert embeddings is not None
        return embeddings

    def release(self) -> None:
        """Nothing is kept between calls."""


def choose_evaluation(
    options: EvaluationOptions,
    graph: Graph,
    sampler: Sampler,
    scores_graphs: bool,
    encoder: Encoder | None,
    ranks: Ranks,
) -> Evaluation:
    """The strategy for a built encoder, or for any encoder. All ranks choose the same one."""
    if sampler.defines_model:
        if options.mode != "auto":
            raise InputError(
                f"The sampler {sampler.plugin_name()} is part of the model with these options, "
                f"so evaluation={options.mode!r} would score another model. Leave it out."
            )
        return SampledEvaluation(sampler)
    if exchange_of(graph) and encoder is not None:
        if options.mode == "whole" or encoder.passes() is None:
            raise InputError(
                "The store's parts are on several machines, so evaluation goes layer by layer. "
                "Leave evaluation out, and use an encoder such as gcn, gat, sage or rgcn."
            )
        options = replace(options, mode="layerwise")
    if options.mode == "whole":
        return WholeGraphEvaluation()
    if options.mode == "auto" and (scores_graphs or encoder is None):
        return WholeGraphEvaluation(in_collection=scores_graphs)
    if encoder is None:
        return LayerwiseEvaluation(None, options)

    if options.spill_dir is not None and not os.access(options.spill_dir, os.W_OK | os.X_OK):
        raise InputError(f"spill_dir={options.spill_dir!r} is no writable folder. Choose another.")
    needed = layerwise.whole_bytes(encoder, graph)
    if options.mode == "auto" and all(ranks.gather(needed <= options.budget(ranks.device, ranks))):
        return WholeGraphEvaluation()
    if encoder.passes() is not None:
        return LayerwiseEvaluation(encoder.hops, options)
    reason = f"{encoder.plugin_name()} with these options cannot be evaluated layer by layer"
    if options.mode == "layerwise":
        raise InputError(f"The encoder {reason}. Leave evaluation out, or change the encoder.")
    warn(
        f"Evaluating the whole graph takes about {needed / 1e9:.2g} GB and may not fit, but "
        f"the encoder {reason}. gcn, gat, sage, gin and grand's defaults can. "
        "evaluation='whole' silences this."
    )
    return WholeGraphEvaluation()
