"""Stop a run at SIGTERM or Ctrl-C, at a point from which it resumes exactly."""

import os
import re
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import lightning as L
import torch
from lightning.pytorch.strategies.launchers import _MultiProcessingLauncher
from lightning.pytorch.utilities.exceptions import SIGTERMException
from torch.multiprocessing import ProcessExitedException, ProcessRaisedException

from lightning_gnn.errors import InputError
from lightning_gnn.graph.exchange import LOST_PROCESS

SIGNALS = (signal.SIGINT, signal.SIGTERM)
# Within an epoch, the ranks tell each other of signals about once in so many seconds.
POLL_SECONDS = 1.0
# How gloo and NCCL report that the other end of a collective has gone.
_LOST_PEER = re.compile(r"Connection (closed|reset) by peer|Broken pipe|remote process exit")


class Stoppable(L.Callback):
    """Outside training there is nothing to save, so SIGTERM ends the process as usual.

    Lightning would ignore it there, or hang the ranks. It restores the former handler itself.
    """

    def on_validation_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            self.obey_sigterm()

    def on_test_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        self.obey_sigterm()

    def on_predict_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        self.obey_sigterm()

    @staticmethod
    def obey_sigterm() -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


class StopRequest:
    """Records that a signal has arrived, so that the run can stop at a step of its choice.

    Lightning's own handler exits with status 0, saves nothing, and can hang the ranks, because it
    talks to them at whatever point each one is.
    """

    def __init__(self) -> None:
        self.number = 0
        self._previous_handlers: dict[int, Any] = {}
        self._interrupts = 0
        self._steps, self._steps_between_polls = 0, 1
        self._polled_at = time.monotonic()

    def listen(self) -> None:
        self._previous_handlers = _install(self._record)
        self._polled_at = time.monotonic()

    def stop_listening(self) -> None:
        _restore(self._previous_handlers)
        self._previous_handlers = {}

    def on_any_rank(self, trainer: L.Trainer) -> int:
        """The number of a signal that any rank has received, or 0."""
        if trainer.world_size == 1:
            return self.number
        # The same reduction lets all ranks agree on the step of the next one.
        seconds = time.monotonic() - self._polled_at
        steps = self._steps * POLL_SECONDS // max(seconds, 1e-3) if self._steps else None
        proposal = max(1, int(self._steps_between_polls if steps is None else steps))
        local = torch.tensor([self.number, -proposal], device=trainer.strategy.root_device)
        number, negated = trainer.strategy.reduce(local, reduce_op="max").tolist()
        self._steps, self._steps_between_polls, self._polled_at = 0, -negated, time.monotonic()
        return number

    def after_a_step(self, trainer: L.Trainer) -> int:
        """``on_any_rank``, but 0 between two polls, since each would stall every GPU."""
        self._steps += 1
        is_due = trainer.world_size == 1 or self._steps >= self._steps_between_polls
        return self.on_any_rank(trainer) if is_due else 0

    def _record(self, number: int, frame: Any) -> None:
        self._interrupts += number == signal.SIGINT
        if self._interrupts > 1:
            raise KeyboardInterrupt
        if number == signal.SIGINT:
            with suppress(OSError):
                os.write(2, b"\nSaving at the next step. Ctrl-C again stops without saving.\n")
        self.number = self.number or number

    def __getstate__(self) -> dict[str, Any]:
        return vars(StopRequest())


def exit_all_ranks(trainer: L.Trainer, number: int, checkpoint: Any) -> None:
    """End every rank with the status that the signal itself would have given."""
    if trainer.is_global_zero:
        if (bar := trainer.progress_bar_callback) is not None:
            bar.on_exception(trainer, trainer.lightning_module, SystemExit())
        print(
            f"Stopped by a signal, and saved after step {trainer.global_step:,}. "
            f"Continue with: lightning-gnn fit --ckpt_path {checkpoint}",
            file=sys.stderr,
            flush=True,
        )
    trainer.strategy.barrier()
    raise SystemExit(128 + number)


@contextmanager
def supervising(trainer: L.Trainer) -> Iterator[None]:
    """In a process that spawns the ranks: pass signals on to them, and their errors back."""
    launcher = trainer.strategy.launcher
    if not isinstance(launcher, _MultiProcessingLauncher):
        try:
            yield
        except SIGTERMException:  # in the moment before our handler is in place; its status is 0
            raise SystemExit(128 + signal.SIGTERM) from None
        except RuntimeError as error:
            if trainer.world_size > 1 and _LOST_PEER.search(str(error)):
                raise InputError(LOST_PROCESS) from error
            raise
        return

    received: list[int] = []

    def pass_on(number: int, frame: Any) -> None:
        # Always as SIGTERM: a terminal sends Ctrl-C to the ranks too, and a second would not save.
        received.append(number)
        for process in launcher.procs:
            process.terminate()

    previous_handlers = _install(pass_on)
    try:
        yield
    except ProcessExitedException as error:
        number = -error.exit_code if error.exit_code < 0 else error.exit_code - 128
        if number not in SIGNALS:
            raise
        raise SystemExit(128 + [*received, number][0]) from None
    except ProcessRaisedException as error:
        refusal = re.search(r"^[\w.]+\.InputError: (.*)\Z", str(error).rstrip(), re.MULTILINE)
        if refusal is None:
            raise
        raise InputError(refusal[1]) from None
    finally:
        _restore(previous_handlers)


def _install(handler: Any) -> dict[int, Any]:
    """Handle both signals, and return their previous handlers. Only the main thread can."""
    main = threading.current_thread() is threading.main_thread()
    return {number: signal.signal(number, handler) for number in SIGNALS if main}


def _restore(handlers: dict[int, Any]) -> None:
    for number, handler in handlers.items():
        signal.signal(number, signal.SIG_DFL if handler is None else handler)
