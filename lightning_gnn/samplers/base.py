"""The base class of samplers."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
import torch

from lightning_gnn.component import Component
from lightning_gnn.errors import InputError
from lightning_gnn.graph import Batch, Graph, Proposal, Seeds, Stage
from lightning_gnn.graph.validate import check_nodes


class Sampler(Component, ABC):
    """Proposes the items of each step, and builds the batch around their seeds.

    A plugin implements :meth:`draw`, which must be a pure function of its arguments: it runs on
    several threads at once, and resuming relies on it.

    Attributes:
        batch_size: Items a step on each rank; None for all of them.
        respects_time: Whether ``Seeds.time`` is honoured. Otherwise such seeds are refused.
        whole_graph: Whether every batch holds all edges, and so costs nothing to draw.
    """

    group = "samplers"
    respects_time: ClassVar[bool] = False
    whole_graph: ClassVar[bool] = False
    batch_size: int | None = None

    @abstractmethod
    def draw(self, graph: Graph, seeds: Seeds, seed: int) -> Batch:
        """Build the batch for checked seeds, usually through ``Batch.sampled``."""

    def sample(self, graph: Graph, seeds: Seeds, seed: int = 0) -> Batch:
        """The batch around ``seeds``. The same arguments always give the same batch."""
        if not isinstance(graph, Graph) or not isinstance(seeds, Seeds):
            raise InputError(
                f"sample() got a {type(graph).__name__} and a {type(seeds).__name__}. "
                "Pass Graph.from_pyg(data) and Seeds(node_indices)."
            )
        if seeds.time is not None and not self.respects_time:
            raise InputError(
                f"The seeds have cut-off times, but the sampler {self.plugin_name()} would show "
                "them later edges. Use a sampler that respects time."
            )
        check_nodes("Seeds.nodes", seeds.nodes, graph.num_nodes)
        return self.draw(graph, seeds, seed)

    def for_depth(self, hops: int | None) -> "Sampler":
        """The sampler to use for an encoder of this depth; None is unbounded."""
        return self

    def num_steps(self, stage: Stage, ranks: int = 1) -> int:
        """The steps in an epoch, which are the same on every rank."""
        return -(-len(stage) // (self.batch_size * ranks)) if self.batch_size else 1

    def plan(self, stage: Stage, seed: int, rank: int = 0, ranks: int = 1) -> list[Proposal]:
        """One rank's steps of an epoch. All ranks together cover each item once."""
        if self.batch_size is None:
            steps = [torch.arange(len(stage))]
        else:
            order = torch.from_numpy(np.random.default_rng(seed).permutation(len(stage)))
            steps = list(order.split(self.batch_size * ranks))
        return [
            Proposal(own, len(own) * ranks / len(step))
            if len(own := step[rank::ranks])
            else Proposal(step[:1], 0.0)
            for step in steps
        ]
