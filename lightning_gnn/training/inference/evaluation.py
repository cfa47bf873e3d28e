"""Choose how a stage is evaluated: whole, layer by layer, or through the model's own sampler."""

import math
import os
from dataclasses import dataclass
from functools import partial

import lightning as L
import torch

from lightning_gnn.encoders import Encoder
from lightning_gnn.errors import InputError, check_choice, check_range, warn
from lightning_gnn.graph import Batch, Graph, Proposal, Seeds, Stage
from lightning_gnn.samplers import FullSampler, GraphsSampler, NeighborSampler, Sampler
from lightning_gnn.tasks import Task
from lightning_gnn.training.inference import evaluator, memory
from lightning_gnn.training.loader import EVALUATION_SEED, EvaluationLoader
from lightning_gnn.training.ranks import Ranks

# Items in a step once their vectors are known.
LOOKUP_ITEMS = 1 << 16
# The mean number of nodes in a step of whole graphs.
STEP_NODES = 1 << 13


@dataclass(frozen=True)
class Evaluation:
    """The options of ``GraphDataModule`` that concern evaluation."""

    mode: str
    memory_limit: float | None
    spill_dir: str | None

    def __post_init__(self) -> None:
        check_choice("evaluation", self.mode, ("auto", "whole", "layerwise"))
        if self.memory_limit is not None:
            check_range("memory_limit", self.memory_limit)

    def choose(
        self,
        graph: Graph,
        sampler: Sampler,
        encoder: Encoder | None,
        trainer: L.Trainer | None,
        of_graphs: bool,
    ) -> str:
        """``sampled``, ``graphs``, ``whole`` or ``layerwise``, the same on all ranks."""
        if sampler.defines_model:
            if self.mode != "auto":
                raise InputError(
                    f"The sampler {sampler.plugin_name()} is part of the model with these options, "
                    f"so evaluation={self.mode!r} would score another model. Leave it out."
                )
            return "sampled"
        if self.mode == "auto" and of_graphs:
            return "graphs"
        if self.mode == "whole" or encoder is None:
            return "layerwise" if self.mode == "layerwise" else "whole"
        if self.spill_dir is not None and not os.access(self.spill_dir, os.W_OK | os.X_OK):
            raise InputError(f"spill_dir={self.spill_dir!r} is no writable folder. Choose another.")
        ranks, needed = Ranks.of(trainer), evaluator.whole_bytes(encoder, graph)
        if self.mode == "auto" and all(ranks.gather(needed <= self._budget(trainer, ranks))):
            return "whole"
        if encoder.passes() is not None:
            return "layerwise"
        cannot = f"{encoder.plugin_name()} with these options cannot be evaluated layer by layer"
        if self.mode == "layerwise":
            raise InputError(f"The encoder {cannot}. Leave evaluation out, or change the encoder.")
        warn(
            f"Evaluating the whole graph takes about {needed / 1e9:.2g} GB and may not fit, but "
            f"the encoder {cannot}. gcn, gat, sage, gin and grand's defaults can. "
            "evaluation='whole' silences this."
        )
        return "whole"

    def loader(
        self,
        way: str,
        stage: Stage,
        task: Task,
        sampler: Sampler,
        trainer: L.Trainer | None,
        hops: int | None,
    ) -> EvaluationLoader:
        """The batches of a stage, in the way that :meth:`choose` gave."""
        ranks, graph = Ranks.of(trainer), stage.graph
        if way != "layerwise" or stage.needs_edges:
            if way == "graphs":
                nodes = graph.num_nodes / len(stage) if stage.of_graphs else 1
                sampler = GraphsSampler(math.ceil(STEP_NODES / nodes))
            elif way != "sampled":
                sampler = FullSampler() if way == "whole" else NeighborSampler().for_depth(hops)
            cut = partial(sampler.sample, graph, seed=EVALUATION_SEED)
            size = stage.step_items or sampler.batch_size or len(stage)
            return EvaluationLoader(stage, task, cut, size, ranks)
        everything = task.seeds(stage, Proposal(torch.arange(len(stage))), EVALUATION_SEED)
        if everything.hide is not None or everything.time is not None:
            raise InputError(
                f"The task {task.plugin_name()} hides edges from some seeds in evaluation, so "
                "their vectors cannot be shared layer by layer. Set evaluation='whole'."
            )
        limits = evaluator.Limits(self._budget(None, ranks) / 2, self.spill_dir)
        vectors = evaluator.Vectors(graph, everything.nodes, limits, ranks)

        def look_up(seeds: Seeds) -> Batch:
            return Batch.looked_up(graph, seeds, vectors)

        return EvaluationLoader(
            stage, task, look_up, min(LOOKUP_ITEMS, stage.step_items or LOOKUP_ITEMS), ranks
        )

    def _budget(self, trainer: L.Trainer | None, ranks: Ranks) -> float:
        """On the trainer's device, or else on the host."""
        if self.memory_limit is not None:
            return self.memory_limit * 1e9
        return memory.budget(
            trainer.strategy.root_device if trainer else torch.device("cpu"), ranks
        )
