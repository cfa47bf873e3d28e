"""The processes of a distributed run, and the collectives between them."""

import socket
from dataclasses import dataclass
from typing import Any, TypeVar

import lightning as L
import torch
from torch import distributed

from lightning_gnn.graph.exchange import before_another_collective
from lightning_gnn.tasks.base import Rows

T = TypeVar("T")
CPU = torch.device("cpu")


def is_distributed() -> bool:
    """Whether this process is in a process group. The one that launches ``ddp_spawn`` is not."""
    return distributed.is_available() and distributed.is_initialized()


@dataclass(frozen=True)
class Ranks:
    """This process's place in a run. Every rank must make the same calls in the same order.

    Attributes:
        rank: This process's number among all.
        size: The number of processes.
        machine: The number of this process's machine.
        devices: How many processes each machine has, according to the Trainer.
        device: Where this process computes.
        sharing: The ranks that share their files with this one, if that is known.
    """

    rank: int = 0
    size: int = 1
    machine: int = 0
    devices: int = 1
    device: torch.device = CPU
    sharing: tuple[int, ...] = ()

    @staticmethod
    def of(trainer: L.Trainer | None) -> "Ranks":
        """The place that a Trainer gives this process. Without one, it is alone on the CPU."""
        if trainer is None:
            return Ranks()
        device = trainer.strategy.root_device
        if not is_distributed():
            return Ranks(device=device)
        return Ranks(
            trainer.global_rank, trainer.world_size, trainer.node_rank, trainer.num_devices, device
        )

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in the order of the ranks."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        before_another_collective()
        with torch.inference_mode(False):
            distributed.all_gather_object(values, value)
        return values

    def barrier(self) -> None:
        """Wait until every rank has come this far."""
        self.gather(None)

    @property
    def host(self) -> tuple[int, str]:
        """What tells machines apart."""
        return self.machine, socket.gethostname()

    def on_this_machine(self) -> list[int]:
        """The ranks that share this machine, by host name as well as by the Trainer's flags."""
        if self.sharing:
            return list(self.sharing)
        machines = self.gather(self.host)
        return [rank for rank, machine in enumerate(machines) if machine == machines[self.rank]]

    def gather_rows(self, rows: Rows, loss_share: float) -> Rows:
        """All ranks' rows of a step, on the CPU. A padding batch, of share 0, contributes none."""
        count = None if loss_share else 0
        parts = self.gather({name: column.detach()[:count].cpu() for name, column in rows.items()})
        return {name: torch.cat([part[name] for part in parts]) for name in rows}
