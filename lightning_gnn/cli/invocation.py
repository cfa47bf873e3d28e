"""A command line after parsing, which is all that a subcommand needs."""

from dataclasses import dataclass
from typing import Any

from jsonargparse import Namespace

from lightning_gnn.training import GraphDataModule, GraphModule


@dataclass(frozen=True)
class Invocation:
    """The objects and values that flags, configs and a checkpoint's settings add up to.

    Attributes:
        options: Every parsed value, by its flag's name.
        trainer_arguments: The arguments of ``Trainer``, with callbacks and loggers instantiated.
        settings: ``seed_everything``, ``patience`` and ``trainer``, as ``config.yaml`` has them.
        checkpoint: The contents of ``--ckpt_path``, if it is given.
        start: The ``time.monotonic()`` at which the command began.
    """

    options: Namespace
    model: GraphModule
    data: GraphDataModule
    trainer_arguments: dict[str, Any]
    settings: dict[str, Any]
    checkpoint: dict[str, Any] | None
    start: float | None = None
