"""Read rows from other processes, by collectives in which all processes take part.

Reading happens within a block that all ranks enter. In each round every rank says what it wants,
and then answers the others. A rank that is done goes on answering until all are, so the ranks need
not read equally often. Between blocks nothing listens.
"""

import hashlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import torch
from torch import Tensor, distributed

from lightning_gnn._support import clock
from lightning_gnn.errors import InputError

T = TypeVar("T")
READING, DONE, FAILED = range(3)
LOST_PROCESS = (
    "Another process of this run has stopped or cannot be reached. Its own output has the cause. "
    "Start all processes again, with --ckpt_path to resume."
)

_thread = threading.local()


class _AnotherRankFailed(InputError):
    """The block has ended on all ranks, so there is nothing more to wait for."""


class Exchange:
    """This process's end of the collectives. Every rank must make one at the same point.

    The loader's thread has a process group of its own, and so reads during the training step.

    Attributes:
        loader: The one thread that makes mini-batches. All ranks must give it the same work.
        bytes_sent: To other ranks, as requests and as answers.
    """

    def __init__(self) -> None:
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()
        self.bytes_sent = 0
        self._answers: WeakValueDictionary[int, Callable[[Tensor], Tensor]] = WeakValueDictionary()
        with _reaching_others():  # the rows are on the CPU, whatever device trains
            self._groups = [distributed.new_group(backend="gloo") for _ in range(2)]
        self.loader = ThreadPoolExecutor(1, "lightning-gnn-loader", _become_loader)

    @property
    def _group(self) -> Any:
        return self._groups[getattr(_thread, "is_loader", False)]

    def offer(self, name: str, answer: Callable[[Tensor], Tensor]) -> None:
        """Let the others read rows under this name, for as long as ``answer`` lives."""
        self._answers[_key(name)] = answer

    @contextmanager
    def together(self) -> Iterator[None]:
        """A block in which this thread may read. An error on one rank ends it on all."""
        if getattr(_thread, "exchange", None) is self:
            yield
            return
        _thread.exchange = self
        try:
            try:
                yield
            except _AnotherRankFailed:
                raise
            except Exception as error:
                self.wait_for_all(f"Process {self.rank} of this run failed: {error}")
                raise
            self.wait_for_all()
        finally:
            _thread.exchange = None

    def wait_for_all(self, failure: str = "") -> None:
        """Answer the others until each has come to this point, or has failed."""
        nothing = torch.empty(0, dtype=torch.long), [0] * self.size, 0
        states = [READING]
        while READING in states:
            states = self._round(FAILED if failure else DONE, 0, *nothing)[0]
        if FAILED in states:
            first = next(filter(None, self._gather(failure)))
            if not failure:
                raise _AnotherRankFailed(first)

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in the order of the ranks."""
        with self.together():
            self.wait_for_all()
            return self._gather(value)

    def _gather(self, value: T) -> list[T]:
        values: list[Any] = [None] * self.size
        with _reaching_others(), torch.inference_mode(False):
            distributed.all_gather_object(values, value, self._group)
        return values

    def read(self, name: str, index: Tensor, counts: list[int], like: Tensor) -> Tensor:
        """The rows ``index``, of which ``counts[0]`` come from rank 0, and so on."""
        if getattr(_thread, "exchange", None) is not self:
            raise InputError(
                f"Some of the store's {name} are on other machines, which answer only while a "
                "mini-batch is made or the model runs on it. Read what you need there."
            )
        row_bytes = like.shape[1:].numel() * like.element_size()
        answers = self._round(READING, _key(name), index, counts, row_bytes)[1]
        return answers.view(like.dtype).view(len(index), *like.shape[1:])

    @torch.inference_mode(False)
    def _round(
        self, state: int, key: int, index: Tensor, counts: list[int], row_bytes: int
    ) -> tuple[list[int], Tensor]:
        """The state of each rank, and the bytes of the rows that this one asked for."""
        header = torch.tensor([[state, key, count] for count in counts])
        ones = [1] * self.size
        states, keys, sizes = self._all_to_all(header, ones, ones).t().tolist()
        if READING not in states:
            return states, index
        requests = self._all_to_all(index.clone(), counts, sizes).split(sizes)
        answers = [torch.empty(0, dtype=torch.uint8)] * self.size
        for rank, request in enumerate(requests):
            if len(request):
                answers[rank] = self._answers[keys[rank]](request).flatten().view(torch.uint8)
        expected = [count * row_bytes for count in counts]
        return states, self._all_to_all(torch.cat(answers), list(map(len, answers)), expected)

    def _all_to_all(self, values: Tensor, sent: list[int], received: list[int]) -> Tensor:
        out = values.new_empty(sum(received), *values.shape[1:])
        with _reaching_others():
            distributed.all_to_all_single(out, values, received, sent, self._group)
        self.bytes_sent += values.nbytes * (len(values) - sent[self.rank]) // max(1, len(values))
        return out


def before_another_collective() -> None:
    """Within a block, a rank that waited in any other collective would leave readers unanswered."""
    if (exchange := getattr(_thread, "exchange", None)) is not None:
        exchange.wait_for_all()


def _become_loader() -> None:
    _thread.is_loader = True
    clock.mark_background_thread()


def _key(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:7])


@contextmanager
def _reaching_others() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise _AnotherRankFailed(LOST_PROCESS) from error
