"""Turns a sampler and a task into batches."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

import lightning as L
import torch

from lightning_gnn._support import clock
from lightning_gnn.graph import Batch, Proposal, Seeds, Stage
from lightning_gnn.graph.devices import beside_the_step
from lightning_gnn.samplers import Sampler
from lightning_gnn.samplers.base import derive
from lightning_gnn.tasks import Task
from lightning_gnn.training.ranks import Ranks

# Seeds every draw in evaluation, so that a score depends on no run's seed.
EVALUATION_SEED = 0


@dataclass
class Loader:
    """For training. Sized, and each batch is a function of seed, epoch, index and rank.

    Attributes:
        trainer: Knows the epoch, and how many of its steps are done. Without one, each pass
            over the loader is the next epoch.
        workers: Threads that prepare batches ahead. The kernels release the GIL, so threads run
            beside the step and share the graph, where processes would have to copy each batch.
    """

    stage: Stage
    task: Task
    graph_sampler: Sampler  # Lightning would take a `sampler` for torch's kind
    seed: int = 0
    trainer: L.Trainer | None = None
    workers: int = 0
    rank: int = 0
    ranks: int = 1
    _passes: int = field(default=0, init=False)

    def __len__(self) -> int:
        return self.graph_sampler.num_steps(self.stage, self.ranks)

    def __iter__(self) -> Iterator[Batch]:
        # A generator, because Lightning calls iter() before it has settled on the epoch.
        if self.trainer is None:
            self._passes += 1
            yield from self.epoch(self._passes - 1)
        else:
            epoch = 0 if getattr(self.trainer, "overfit_batches", 0) else self.trainer.current_epoch
            done = self.trainer.fit_loop.epoch_loop.batch_progress.current.ready
            yield from self.epoch(epoch, done)

    def epoch(self, epoch: int, start: int = 0) -> Iterator[Batch]:
        """The batches of an epoch, from the step ``start`` on."""
        with clock.section("sampling"):
            place = self.rank, self.ranks
            plan = self.graph_sampler.plan(self.stage, derive(self.seed, epoch), *place)

        @clock.section("sampling")
        def make(index: int) -> Batch:
            for_task, for_sampler, for_step = (
                derive(self.seed, epoch, index, self.rank, use) for use in range(3)
            )
            proposal = plan[index]
            seeds = self.task.seeds(self.stage, proposal, for_task)
            seeds.region = proposal.region
            batch = self.graph_sampler.sample(self.stage.graph, seeds, for_sampler)
            weights, kept = proposal.weights, seeds.kept
            weights = weights if weights is None or kept is None else weights[kept]
            seeds.items = proposal.items if kept is None else proposal.items[kept]
            return batch.for_step(seeds, for_step, proposal.share, weights)

        return _ahead(make, range(start, len(plan)), self.workers, self.trainer)


@dataclass
class EvaluationLoader:
    """A stage's items in their order, each once over all ranks, in equally many steps a rank.

    Attributes:
        cut: Makes the batch for a step's seeds.
        size: The most items in a rank's step.
    """

    stage: Stage
    task: Task
    cut: Callable[[Seeds], Batch]
    size: int
    ranks: Ranks
    workers: int = 0
    trainer: L.Trainer | None = None

    def __len__(self) -> int:
        return -(-len(self.stage) // (self.size * self.ranks.size))

    def __iter__(self) -> Iterator[Batch]:
        return _ahead(self._batch, range(len(self)), self.workers, self.trainer)

    def _batch(self, index: int) -> Batch:
        step = self.size * self.ranks.size
        items = torch.arange(index * step, min((index + 1) * step, len(self.stage)))
        own = items.tensor_split(self.ranks.size)[self.ranks.rank]
        # A rank without a batch would leave the others waiting. Its row is dropped again.
        proposal = Proposal(own) if len(own) else Proposal(items[:1], 0)
        seeds = self.task.seeds(self.stage, proposal, EVALUATION_SEED)
        seeds.items = proposal.items
        return self.cut(seeds).for_step(seeds, EVALUATION_SEED, proposal.share)


def _ahead(
    make: Callable[[int], Batch], steps: range, workers: int, trainer: L.Trainer | None
) -> Iterator[Batch]:
    """``make`` for each step. Threads work ahead, and copy to a GPU while it computes."""
    if not workers or len(steps) < 2:
        yield from map(make, steps)
        return
    if trainer is not None and trainer.strategy.root_device.type == "cuda":
        make = partial(_on_device, make, trainer.strategy.root_device)
    yield from _in_threads(make, steps, workers)


def _on_device(make: Callable[[int], Batch], device: torch.device, index: int) -> Batch:
    batch = make(index)
    with beside_the_step(device):
        return batch.to(device)


def _in_threads(
    make: Callable[[int], Batch], steps: Iterable[int], workers: int
) -> Iterator[Batch]:
    pool = ThreadPoolExecutor(workers, "lightning-gnn-loader", clock.work_beside)
    ahead: deque[Future[Batch]] = deque()

    @clock.section("waiting")
    def oldest() -> Batch:
        return ahead.popleft().result()

    try:
        for step in steps:
            ahead.append(pool.submit(make, step))
            if len(ahead) > workers:
                yield oldest()
        while ahead:
            yield oldest()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
