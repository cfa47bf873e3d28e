"""Copies of the user's model and data, set up as for a fit, on which the checks work."""

import copy
import itertools
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from lightning_gnn.checks.findings import NotApplicable
from lightning_gnn.diagnostics.batches import BatchStatistics
from lightning_gnn.graph import Batch, Proposal, Seeds, Stage
from lightning_gnn.graph.features import LazyRows
from lightning_gnn.samplers import FullSampler, GraphsSampler, NeighborSampler
from lightning_gnn.tasks import Split
from lightning_gnn.training import GraphDataModule, GraphModule, optimizers
from lightning_gnn.training.inference import memory
from lightning_gnn.training.loader import EVALUATION_SEED, Loader

# After so many steps without an item, a sampler is taken to find none.
IDLE_STEPS = 200

M = TypeVar("M", bound=torch.nn.Module)


@dataclass
class Steps:
    """What a few steps of training showed.

    Attributes:
        losses: The mean of each.
        gradients: By parameter, the largest absolute entry; absent if it never had a gradient.
        kept: The most bytes that a step kept for its backward pass.
    """

    losses: list[float] = field(default_factory=list)
    gradients: dict[str, float] = field(default_factory=dict)
    kept: int = 0


class Trial:
    """The parts of a run, on the CPU.

    Attributes:
        memory: The bytes that the device of training has.
    """

    def __init__(
        self, model: GraphModule, data: GraphDataModule, count: int, device_memory: float | None
    ) -> None:
        self.model, self.count = copied(model).cpu(), count
        self.memory = device_memory or memory.total(torch.device("cpu"))
        self.data = object.__new__(type(data))  # copy.copy would drop the loaded graph
        vars(self.data).update(vars(data), trainer=None)
        self.data.prepare_data()
        self.model._set_up(self.data, "fit")
        self.encoder, self.task, self.sampler = (
            self.model.encoder,
            self.data.task,
            self.data.sampler,
        )
        self.split, self.timed = self.data.split, self.task.has_cutoffs(self.data.graph)
        self.train = self.split.stages["train"]

    @cached_property
    def raw(self) -> Split:
        """The split before the transforms."""
        return self.task.split(self.data.graph) if self.data._transforms.later else self.split

    def transformed(self, stage: Stage) -> Stage:
        return self.data._transforms.stage(stage)

    @cached_property
    def batches(self) -> list[Batch]:
        """The first of training."""
        return self.batches_of(self.train, self.count)

    def batches_of(self, stage: Stage, count: int) -> list[Batch]:
        loader = Loader(stage, self.task, self.sampler, self.data.seed)
        every = itertools.chain.from_iterable(map(loader.epoch, range(count + IDLE_STEPS)))
        useful = (each for each in itertools.islice(every, count + IDLE_STEPS) if each.loss_share)
        if not (found := list(itertools.islice(useful, count))):
            raise RuntimeError(f"none of the sampler's first {IDLE_STEPS} steps has an item")
        return found

    @cached_property
    def statistics(self) -> BatchStatistics:
        found = BatchStatistics()
        for batch in self.batches:
            found.add(batch)
        return found

    def seeds(self, stage: Stage, items: Tensor) -> Seeds:
        """Those of evaluation, for some positions in a stage."""
        items = items[: stage.step_items]
        seeds = self.task.seeds(stage, Proposal(items), EVALUATION_SEED)
        seeds.items = items
        return seeds

    def evaluation_batch(self, stage: Stage, items: Tensor) -> Batch:
        """With edges, also where evaluation goes layer by layer."""
        way, seeds = self.data.evaluated, self.seeds(stage, items)
        others = {"sampled": self.sampler, "graphs": GraphsSampler(), "whole": FullSampler()}
        sampler = others.get(way) or NeighborSampler().for_depth(self.encoder.hops)
        return sampler.sample(stage.graph, seeds).for_step(seeds, EVALUATION_SEED, 1)

    def rows(
        self, batch: Batch, training: bool = False, objective: Any = None
    ) -> dict[str, Tensor]:
        """The objective's, with the step's own dropout."""
        torch.default_generator.manual_seed(batch.step_seed or 0)
        self.model.train(training)
        with torch.set_grad_enabled(training):
            return (objective or self.model.objective).train(training)(self.encoder, batch)

    @cached_property
    def batch_bytes(self) -> int:
        """Of the largest batch's own arrays."""

        def size(batch: Batch) -> int:
            x = batch.features
            width = x.shape[1] if isinstance(x, Tensor | LazyRows) else 0
            return batch.num_nodes * (40 + 4 * width) + 32 * batch.block.csr.num_edges

        return max(map(size, self.batches))

    @cached_property
    def least_bytes(self) -> int:
        """What a step takes at the very least, which is known without taking one."""
        rows = max(each.reach[-2:][0] if each.reach else each.num_nodes for each in self.batches)
        return self.batch_bytes + 12 * rows * self.encoder.out_dim

    @cached_property
    def steps(self) -> Steps:
        """Trains the copy, so that weights which begin at zero no longer hide what it does."""
        if self.least_bytes > memory.total(torch.device("cpu")):
            raise NotApplicable("A step does not fit in this machine's memory; see fan_out.")
        model, found = self.model, Steps()
        options = {
            "lr": model.lr,
            "weight_decay": model.weight_decay,
            **(model.optimizer_args or {}),
        }
        optimizer = optimizers.make_optimizer(model.optimizer, model.parameters(), **options)
        for batch in self.batches:
            optimizer.zero_grad()
            kept: dict[int, int] = {}
            with saved_tensors_hooks(lambda t, kept=kept: _noted(t, kept), lambda t: t):  # type: ignore[misc]
                losses = self.rows(batch, training=True)["loss"]
            loss = (losses if batch.loss_weights is None else losses * batch.loss_weights).mean()
            if loss.requires_grad:
                loss.backward()
            for shared in (*model.parameters(), batch.graph.features):
                if isinstance(shared, Tensor):
                    kept.pop(shared.untyped_storage().data_ptr(), None)
            found.losses.append(float(loss.detach()))
            found.kept = max(found.kept, sum(kept.values()))
            for name, each in model.named_parameters():
                if each.grad is not None and each.numel():
                    size = float(each.grad.to_dense().abs().nan_to_num(torch.inf, torch.inf).max())
                    found.gradients[name] = max(size, found.gradients.get(name, 0))
            if not loss.isfinite() or torch.inf in found.gradients.values():
                break
            optimizer.step()
        return found


def copied(module: M) -> M:
    """A deep copy, also of a module that keeps results of its latest step."""
    memo = {}
    for value in (value for each in module.modules() for value in vars(each).values()):
        held = value.values() if isinstance(value, dict) else value
        for each in held if isinstance(value, dict | list | tuple) else [value]:
            if isinstance(each, Tensor) and not each.is_leaf:
                memo[id(each)] = each.detach().clone()
    return copy.deepcopy(module, memo)


def _noted(tensor: Tensor, kept: dict[int, int]) -> Tensor:
    if tensor.layout is torch.strided:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
    return tensor.detach()


def spread(count: int, most: int) -> Tensor:
    """At most ``most`` positions below ``count``, evenly apart."""
    return torch.arange(size := min(count, most)) * count // max(1, size)
