"""The data loaders, which turn a stage, a task and a sampler into mini-batches."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

import lightning as L
import torch

from lightning_gnn._support import clock
from lightning_gnn.graph import Batch, Graph, Proposal, Seeds, Stage
from lightning_gnn.graph.devices import beside_the_step
from lightning_gnn.graph.parts import exchange_of, together
from lightning_gnn.samplers import Sampler
from lightning_gnn.samplers.base import derive
from lightning_gnn.tasks import Task
from lightning_gnn.training.ranks import CPU, Ranks

# Seeds every random draw in evaluation, so that a score does not depend on the run's seed.
EVALUATION_SEED = 0


@dataclass
class Loader:
    """The training loader. Each mini-batch is a function of seed, epoch, step and rank.

    Attributes:
        trainer: Knows the epoch, and how many of its steps are done. Without one, each pass
            over the loader is the next epoch.
        workers: Threads that prefetch batches. The kernels release the GIL, so threads run during
            the training step and share the graph, where processes would have to copy each batch.
    """

    stage: Stage
    task: Task
    graph_sampler: Sampler  # Lightning would take an attribute `sampler` for torch's kind
    seed: int = 0
    trainer: L.Trainer | None = None
    workers: int = 0
    rank: int = 0
    ranks: int = 1
    _passes: int = field(default=0, init=False)

    @property
    def dataset(self) -> Stage:
        """The items, beyond whose number Lightning's Tuner does not raise the batch size."""
        return self.stage

    def __len__(self) -> int:
        return self.graph_sampler.num_steps(self.stage, self.ranks)

    def __iter__(self) -> Iterator[Batch]:
        # A generator, because Lightning calls iter() before it has settled on the epoch.
        if self.trainer is None:
            self._passes += 1
            yield from self.epoch(self._passes - 1)
        else:
            epoch = 0 if getattr(self.trainer, "overfit_batches", 0) else self.trainer.current_epoch
            steps_done = self.trainer.fit_loop.epoch_loop.batch_progress.current.ready
            yield from self.epoch(epoch, steps_done)

    def epoch(self, epoch: int, start: int = 0) -> Iterator[Batch]:
        """The mini-batches of an epoch, from the step ``start`` on."""
        with clock.section("sampling"):
            epoch_seed = derive(self.seed, epoch)
            plan = self.graph_sampler.plan(self.stage, epoch_seed, self.rank, self.ranks)

        device = CPU if self.trainer is None else self.trainer.strategy.root_device

        @clock.section("sampling")
        def make_batch(step: int) -> Batch:
            task_seed, sampler_seed, dropout_seed = (
                derive(self.seed, epoch, step, self.rank, purpose) for purpose in range(3)
            )
            proposal = plan[step]
            seeds = self.task.seeds(self.stage, proposal, task_seed)
            seeds.region = proposal.region
            batch = self.graph_sampler._sample_for(device, self.stage.graph, seeds, sampler_seed)
            seeds.items, loss_weights = proposal.items, proposal.weights
            if seeds.kept is not None:
                seeds.items = proposal.items[seeds.kept]
                loss_weights = None if loss_weights is None else loss_weights[seeds.kept]
            return batch.for_step(seeds, dropout_seed, proposal.share, loss_weights)

        return _prefetched(
            make_batch, range(start, len(plan)), self.workers, device, self.stage.graph
        )


@dataclass
class EvaluationLoader:
    """A stage's items in order, each on exactly one rank, in equally many steps on every rank.

    Attributes:
        sample: Makes the batch for a step's seeds.
        step_items: The most items in a step of one rank.
        fraction: The share of the items that the Trainer's ``limit_*_batches`` asks for.
    """

    stage: Stage
    task: Task
    sample: Callable[[Seeds], Batch]
    step_items: int
    ranks: Ranks
    workers: int = 0
    fraction: float = 1.0

    @property
    def _num_items(self) -> int:
        return math.ceil(len(self.stage) * self.fraction)

    @property
    def _steps(self) -> range:
        return range(-(-self._num_items // (self.step_items * self.ranks.size)))

    def __len__(self) -> int:
        """A stage is often one batch, so this is the length of which the fraction is our steps."""
        return math.ceil(len(self._steps) / self.fraction * (1 + 1e-12 * (self.fraction < 1)))

    def __iter__(self) -> Iterator[Batch]:
        return _prefetched(
            self._make_batch, self._steps, self.workers, self.ranks.device, self.stage.graph
        )

    def _make_batch(self, step: int) -> Batch:
        step_size = self.step_items * self.ranks.size
        items = torch.arange(step * step_size, min((step + 1) * step_size, self._num_items))
        local_items = items.tensor_split(self.ranks.size)[self.ranks.rank]
        # A rank without a batch would leave the others waiting, so it pads with one of share 0.
        proposal = Proposal(local_items) if len(local_items) else Proposal(items[:1], share=0)
        seeds = self.task.seeds(self.stage, proposal, EVALUATION_SEED)
        seeds.items = proposal.items
        return self.sample(seeds).for_step(seeds, EVALUATION_SEED, proposal.share)


def _prefetched(
    make_batch: Callable[[int], Batch],
    steps: range,
    workers: int,
    device: torch.device,
    graph: Graph,
) -> Iterator[Batch]:
    """The batch of each step. Threads work ahead, and copy to a GPU while it computes."""

    def with_all_ranks(step: int) -> Batch:
        with together(graph):
            return make_batch(step)

    if not workers or len(steps) < 2:
        yield from map(with_all_ranks, steps)
        return

    def prefetch(step: int) -> Batch:
        if device.type != "cuda":
            return with_all_ranks(step)
        with beside_the_step(device):
            return with_all_ranks(step).to(device)

    if exchange := exchange_of(graph):  # its steps are never cancelled, since other ranks need them
        pool = exchange.loader
    else:
        pool = ThreadPoolExecutor(workers, "lightning-gnn-loader", clock.mark_background_thread)
    pending: deque[Future[Batch]] = deque()

    @clock.section("waiting")
    def next_batch() -> Batch:
        return pending.popleft().result()

    try:
        for step in steps:
            pending.append(pool.submit(prefetch, step))
            if len(pending) > workers:
                yield next_batch()
        while pending:
            yield next_batch()
    finally:
        if not exchange:
            pool.shutdown(wait=False, cancel_futures=True)
