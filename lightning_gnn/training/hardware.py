"""Which devices and precisions a model can be trained on."""

from typing import Any

import lightning as L
import torch

from lightning_gnn.errors import InputError, warn


def with_accelerator(arguments: dict[str, Any]) -> dict[str, Any]:
    """Arguments of ``Trainer`` in which ``auto`` is CUDA or else the CPU, but never MPS."""
    of_strategy = getattr(arguments.get("strategy"), "accelerator", None)
    if arguments.get("accelerator", "auto") != "auto" or of_strategy is not None:
        return arguments
    return arguments | {"accelerator": "cuda" if torch.cuda.is_available() else "cpu"}


def check(trainer: L.Trainer) -> None:
    """Refuse a Trainer that would give wrong results."""
    if trainer.strategy.root_device.type == "mps":
        raise InputError(
            "Apple's GPUs (mps) are not supported: they lack double precision, and would round "
            "times. Set accelerator='cpu' (--trainer.accelerator cpu)."
        )
    if trainer.precision == "16-true":
        raise InputError(
            "The precision 16-true gives NaN, since the optimizer's state underflows. Use "
            "bf16-mixed or 16-mixed."
        )


def announce(trainer: L.Trainer, arguments: dict[str, Any]) -> None:
    """Say so if the Trainer has taken several GPUs that its arguments did not ask for."""
    count = trainer.num_devices
    if count > 1 and arguments.get("devices", "auto") == "auto" and trainer.is_global_zero:
        warn(
            f"This takes all {count} GPUs, so a step has {count} times the sampler's batch_size. "
            f"Set devices=1 (--trainer.devices 1) for one, or devices={count} to silence this."
        )
