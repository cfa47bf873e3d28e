"""The base class of samplers."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import torch

from lightning_gnn.component import Component
from lightning_gnn.errors import InputError
from lightning_gnn.graph import Batch, Graph, Proposal, Seeds, Stage
from lightning_gnn.graph.validate import check_nodes
from lightning_gnn.graph.virtual import VirtualTensor
from lightning_gnn.samplers.shuffling import permutation


def derive(*numbers: int) -> int:
    """A random seed that is independent of those derived from any other numbers."""
    words = [len(numbers)]  # as NumPy would split the numbers, which is slow
    for number in numbers:
        high, low = divmod(number % 2**64, 2**32)
        words += [low, high] if high else [low]
    low, high = np.random.SeedSequence(np.array(words, np.uint32)).generate_state(2).tolist()
    return (high << 32 | low) >> 1


class Plan(Sequence[Proposal]):
    """An epoch's steps, each of which is made when it is read, on a loader's thread."""

    def __init__(self, steps: int, propose: Callable[[int], Proposal]) -> None:
        self._steps = range(steps)
        self._propose = propose

    def __len__(self) -> int:
        return len(self._steps)

    def __getitem__(self, index: Any) -> Proposal:  # type: ignore[override]
        return self._propose(self._steps[index])


def _with_checked_nodes(draw: Callable[..., Batch]) -> Callable[..., Batch]:
    """Kernels trust their indices, and plugins call ``draw`` as well as ``sample``."""

    @functools.wraps(draw)
    def checked(self: "Sampler", graph: Graph, seeds: Seeds, *args: Any, **kwargs: Any) -> Batch:
        check_nodes("Seeds.nodes", seeds.nodes, graph.num_nodes)
        if seeds.region is not None:
            check_nodes("The region", seeds.region, graph.num_nodes)
        return draw(self, graph, seeds, *args, **kwargs)

    return checked


class Sampler(Component, ABC):
    """Makes the mini-batches, as PyG's ``NeighborLoader`` and ``ClusterLoader`` do.

    A sampler holds only options. The graph comes with each call, and threads and devices are the
    data module's business. A step is made in three calls, of which the task makes the second:

        sampler.plan(stage, seed)           -> a Proposal for each step: which items
        the task, for each Proposal         -> Seeds: which nodes need embeddings
        sampler.sample(graph, seeds, seed)  -> Batch: the nodes and edges that compute them

    A plugin implements ``draw``, which must be a pure function of its arguments: it runs on
    several threads at once, and resuming relies on it. Evaluation is exact and does not sample,
    unless the sampler declares ``defines_model``.

    Attributes:
        batch_size: Items in a step on each rank; None for all of them.
        respects_time: Whether ``Seeds.time`` is honoured. Otherwise such seeds are refused.
        whole_graph: Whether every batch holds all edges, and so costs nothing to draw.
        keeps_graphs: Whether every batch is made of whole graphs, and so leaves out no edge.
        needs_nodes: Whether it proposes a region and looks for the items in it, which therefore
            cannot be graphs.
        defines_model: Whether evaluation samples too. What a seed node gets must then depend on
            the random seed and on itself, never on the other seed nodes of its batch.
        threadsafe: Whether ``draw`` may run beside a training step.

    Example:
        >>> from lightning_gnn import Graph, Seeds
        >>> from lightning_gnn.samplers import Sampler
        >>> sampler = Sampler.create({"class_path": "neighbor", "init_args": {"fanouts": [5]}})
        >>> sampler.sample(Graph([[0, 1, 2], [1, 2, 3]]), Seeds([2])).n_id.tolist()
        [2, 1]
    """

    group = "samplers"
    respects_time: ClassVar[bool] = False
    whole_graph: ClassVar[bool] = False
    keeps_graphs: ClassVar[bool] = False
    needs_nodes: bool = False
    defines_model: bool = False
    threadsafe: bool = True
    batch_size: int | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "draw" in vars(cls):
            cls.draw = _with_checked_nodes(cls.draw)  # type: ignore[method-assign]

    @abstractmethod
    def draw(self, graph: Graph, seeds: Seeds, seed: int) -> Batch:
        """Build the mini-batch, usually with ``Batch.sampled``. The seeds have been checked."""

    def sample(self, graph: Graph, seeds: Seeds, seed: int = 0) -> Batch:
        """The mini-batch around the nodes ``seeds``. The same random ``seed`` gives the same."""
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
        return self.draw(graph, seeds, seed)

    def _sample_for(self, device: torch.device, graph: Graph, seeds: Seeds, seed: int) -> Batch:
        """``sample``, for a step on this device, which may draw the batch itself."""
        return self.sample(graph, seeds, seed)

    def for_depth(self, hops: int | None) -> "Sampler":
        """The sampler to use for an encoder of this depth; None is unbounded."""
        return self

    def prepare(self, graph: Graph, reads: frozenset[str] = frozenset()) -> dict[str, Any]:
        """Before training: check the graph, and compute what all batches share.

        Args:
            graph: The message graph of training.
            reads: The edge attributes that the encoder reads.

        Returns:
            Plain data for the run's summary and protocol.
        """
        return {}

    def num_steps(self, stage: Stage, ranks: int = 1) -> int:
        """The number of steps in an epoch, which is the same on every rank."""
        return math.ceil(len(stage) / (self.batch_size * ranks)) if self.batch_size else 1

    def plan(self, stage: Stage, seed: int, rank: int = 0, ranks: int = 1) -> Sequence[Proposal]:
        """One rank's steps of an epoch. All ranks together cover each item once."""
        size = self.batch_size * ranks if self.batch_size else len(stage)
        if isinstance(stage.items, VirtualTensor):  # too many to list
            order: torch.Tensor = permutation(len(stage), seed)
        else:
            order = torch.arange(len(stage))
            if self.batch_size:
                np.random.default_rng(seed).shuffle(order.numpy())

        def propose(index: int) -> Proposal:
            of_all_ranks = order[index * size : (index + 1) * size]
            items = of_all_ranks[rank::ranks]
            share = len(items) * ranks / len(of_all_ranks)
            return Proposal(
                items if share else of_all_ranks[:1], share, whole_graph=self.whole_graph
            )

        return Plan(self.num_steps(stage, ranks), propose)
