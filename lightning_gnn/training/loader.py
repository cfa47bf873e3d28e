"""Turns a sampler and a task into batches."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

import lightning as L
import numpy as np

from lightning_gnn.graph import Batch, Proposal, Stage
from lightning_gnn.samplers import Sampler
from lightning_gnn.tasks import Task


def derive(*numbers: int) -> int:
    """A seed that is independent of those derived from any other numbers."""
    sequence = np.random.SeedSequence([len(numbers), *numbers])
    return int(sequence.generate_state(1, np.uint64)[0] >> np.uint64(1))


@dataclass
class Loader:
    """Sized, and each batch is a function of seed, epoch, index and rank.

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
        plan = self.graph_sampler.plan(self.stage, derive(self.seed, epoch), self.rank, self.ranks)
        steps = [(epoch, index, proposal) for index, proposal in enumerate(plan)][start:]
        if not self.workers or len(steps) < 2:
            yield from (self._batch(*step) for step in steps)
            return
        pool = ThreadPoolExecutor(self.workers, thread_name_prefix="lightning-gnn-loader")
        ahead: deque[Future[Batch]] = deque()
        try:
            for step in steps:
                ahead.append(pool.submit(self._batch, *step))
                if len(ahead) > self.workers:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _batch(self, epoch: int, index: int, proposal: Proposal) -> Batch:
        for_task, for_sampler, for_step = (
            derive(self.seed, epoch, index, self.rank, use) for use in range(3)
        )
        seeds = self.task.seeds(self.stage, proposal, for_task)
        batch = self.graph_sampler.sample(self.stage.graph, seeds, for_sampler)
        return batch.for_step(for_step, proposal.share)
