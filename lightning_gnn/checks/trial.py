"""Copies of the user's model and data, set up as for a fit, on which the checks work."""

import copy
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from lightning_gnn.checks.findings import NotApplicable
from lightning_gnn.datasets import StoreDataset
from lightning_gnn.diagnostics.batches import BatchStatistics
from lightning_gnn.graph import Batch, Proposal, Seeds, Stage
from lightning_gnn.graph.features import LazyRows
from lightning_gnn.tasks import Split
from lightning_gnn.training import GraphDataModule, GraphModule
from lightning_gnn.training.inference import memory
from lightning_gnn.training.loader import EVALUATION_SEED, Loader

# After so many steps without an item, a sampler is taken to find none.
IDLE_STEPS = 200

M = TypeVar("M", bound=torch.nn.Module)


@dataclass
class Steps:
    """What a few steps of training showed.

    Attributes:
        losses: The mean loss of each step.
        gradients: By parameter, the largest absolute entry; absent if it never had a gradient.
        kept: The most bytes that a step kept for its backward pass.
    """

    losses: list[float] = field(default_factory=list)
    gradients: dict[str, float] = field(default_factory=dict)
    kept: int = 0


class Trial:
    """Copies of the parts of a run, set up on the CPU.

    Attributes:
        count: The number of training batches to look at.
        timed: Whether the task's seeds have cut-off times.
        train: The training stage.
        memory: The bytes that the device of training has.
    """

    def __init__(
        self, model: GraphModule, data: GraphDataModule, count: int, device_memory: float | None
    ) -> None:
        self.model = copied(model).cpu()
        self.was_trained = bool(model.encoder.origin)
        self.count = count
        self.memory = device_memory or memory.total(torch.device("cpu"))
        self.data = object.__new__(type(data))  # copy.copy would drop the loaded graph
        vars(self.data).update(vars(data), trainer=None, _source=copy.copy(data._source))
        self.data.prepare_data()
        if isinstance(self.data.dataset, StoreDataset):
            self.data.dataset.verify()
        self.model._set_up(self.data, "fit")
        self.prepared = self.data._latest()
        self.encoder = self.model.encoder
        self.task = self.prepared.task
        self.sampler = self.prepared.sampler
        self.split = self.prepared.split
        self.timed = self.task.has_cutoffs(self.prepared.graph)
        self.train = self.split.stages["train"]

    @cached_property
    def raw(self) -> Split:
        """The split before the transforms."""
        return self.task.split(self.data.graph) if self.data._transforms.after_split else self.split

    def transformed(self, stage: Stage) -> Stage:
        return self.prepared._transforms.apply_to_stage(stage)

    @cached_property
    def batches(self) -> list[Batch]:
        """The first training batches."""
        return self.batches_of(self.train, self.count)

    def batches_of(self, stage: Stage, count: int) -> list[Batch]:
        loader = Loader(stage, self.task, self.sampler, self.data.seed)
        limit = count + IDLE_STEPS
        steps = itertools.chain.from_iterable(map(loader.epoch, range(limit)))
        with_items = (batch for batch in itertools.islice(steps, limit) if batch.loss_share)
        batches = list(itertools.islice(with_items, count))
        if not batches:
            raise RuntimeError(f"none of the sampler's first {IDLE_STEPS} steps has an item")
        return batches

    @cached_property
    def statistics(self) -> BatchStatistics:
        statistics = BatchStatistics()
        for batch in self.batches:
            statistics.add(batch)
        return statistics

    def seeds(self, stage: Stage, items: Tensor) -> Seeds:
        """The seeds that evaluation uses for some positions in a stage."""
        items = items[: stage.step_items]
        seeds = self.task.seeds(stage, Proposal(items), EVALUATION_SEED)
        seeds.items = items
        return seeds

    def evaluation_batch(self, stage: Stage, items: Tensor) -> Batch:
        """A batch with its edges, even if evaluation goes layer by layer."""
        seeds = self.seeds(stage, items)
        sampler = self.prepared._evaluation.sampler(stage)
        return sampler.sample(stage.graph, seeds).for_step(seeds, EVALUATION_SEED, 1)

    def rows(
        self, batch: Batch, training: bool = False, objective: Any = None
    ) -> dict[str, Tensor]:
        """The objective's rows for a batch, with the dropout of that batch's step."""
        torch.default_generator.manual_seed(batch.step_seed or 0)
        self.model.train(training)
        with torch.set_grad_enabled(training):
            return (objective or self.model.objective).train(training)(self.encoder, batch)

    @cached_property
    def batch_bytes(self) -> int:
        """The memory of the largest batch's arrays."""

        def size(batch: Batch) -> int:
            x = batch.features
            width = x.shape[1] if isinstance(x, Tensor | LazyRows) else 0
            return batch.num_nodes * (40 + 4 * width) + 32 * batch.block.csr.num_edges

        return max(map(size, self.batches))

    @cached_property
    def least_bytes(self) -> int:
        """What a step takes at the very least, which is known without taking one."""
        rows = max(b.reach[-2:][0] if b.reach else b.num_nodes for b in self.batches)
        return self.batch_bytes + 12 * rows * self.encoder.out_dim

    @cached_property
    def steps(self) -> Steps:
        """Trains the copy, so that weights which begin at zero no longer hide what it does."""
        if self.least_bytes > memory.total(torch.device("cpu")):
            raise NotApplicable("A step does not fit in this machine's memory; see fan_out.")
        steps = Steps()
        optimizer = self.model._optimization().make_optimizer(self.model.named_parameters())
        for batch in self.batches:
            optimizer.zero_grad()
            loss, saved_bytes = self._loss_and_saved_bytes(batch)
            if loss.requires_grad:
                loss.backward()
            steps.losses.append(float(loss.detach()))
            steps.kept = max(steps.kept, saved_bytes)
            for name, parameter in self.model.named_parameters():
                if parameter.grad is not None and parameter.numel():
                    magnitudes = parameter.grad.to_dense().abs().nan_to_num(torch.inf, torch.inf)
                    largest = float(magnitudes.max())
                    steps.gradients[name] = max(largest, steps.gradients.get(name, 0))
            if not loss.isfinite() or torch.inf in steps.gradients.values():
                break
            optimizer.step()
        return steps

    def _loss_and_saved_bytes(self, batch: Batch) -> tuple[Tensor, int]:
        """A step's loss, and what autograd saves for it besides the weights and the features."""
        saved: dict[int, int] = {}

        def record(tensor: Tensor) -> Tensor:
            if tensor.layout is torch.strided:
                saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor.detach()

        with saved_tensors_hooks(record, lambda tensor: tensor):
            losses = self.rows(batch, training=True)["loss"]
        for shared in (*self.model.parameters(), batch.graph.features):
            if isinstance(shared, Tensor):
                saved.pop(shared.untyped_storage().data_ptr(), None)
        weighted = losses if batch.loss_weights is None else losses * batch.loss_weights
        return weighted.mean(), sum(saved.values())


def copied(module: M) -> M:
    """A deep copy, also of a module that keeps tensors of its latest step, which torch refuses."""
    attributes = [value for part in module.modules() for value in vars(part).values()]
    detached = {
        id(value): value.detach().clone()
        for value in _with_contents(attributes)
        if isinstance(value, Tensor) and not value.is_leaf
    }
    return copy.deepcopy(module, detached)


def _with_contents(attributes: list[Any]) -> Iterator[Any]:
    for value in attributes:
        if isinstance(value, dict):
            yield from value.values()
        else:
            yield from value if isinstance(value, list | tuple) else [value]


def spread(count: int, most: int) -> Tensor:
    """At most ``most`` positions below ``count``, evenly apart."""
    size = min(count, most)
    return torch.arange(size) * count // max(1, size)
