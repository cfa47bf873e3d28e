"""The processes of a run, and what they tell each other."""

import socket
from dataclasses import dataclass
from typing import Any, TypeVar

import lightning as L
import torch
from torch import distributed

from lightning_gnn.tasks.base import Rows

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    """This process among all. Every rank must make the same calls in the same order.

    Attributes:
        rank: Among all ``size`` processes.
        machine: The number of this process's machine.
        devices: How many processes each machine is said to have.
    """

    rank: int = 0
    size: int = 1
    machine: int = 0
    devices: int = 1

    @staticmethod
    def of(trainer: L.Trainer | None) -> "Ranks":
        """The process that launches ``ddp_spawn`` is alone, whatever its trainer says."""
        if trainer is None or not (distributed.is_available() and distributed.is_initialized()):
            return Ranks()
        place = trainer.node_rank, trainer.num_devices
        return Ranks(trainer.global_rank, trainer.world_size, *place)

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in the order of the ranks."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        with torch.inference_mode(False):
            distributed.all_gather_object(values, value)
        return values

    def on_this_machine(self) -> list[int]:
        """The ranks that are really here, whatever the flags say."""
        places = self.gather((self.machine, socket.gethostname()))
        return [rank for rank, place in enumerate(places) if place == places[self.rank]]

    def rows(self, own: Rows, share: float) -> Rows:
        """All ranks' rows of a step, on the CPU, without those that only kept a rank in time."""
        count = None if share else 0
        parts = self.gather({name: rows.detach()[:count].cpu() for name, rows in own.items()})
        return {name: torch.cat([part[name] for part in parts]) for name in own}
