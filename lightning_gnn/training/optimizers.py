"""Optimizers and schedulers by name, so that a checkpoint can store the choice."""

import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import lightning as L
import torch
from torch.optim import Optimizer, lr_scheduler

from lightning_gnn.component import plain
from lightning_gnn.errors import InputError, check_range, suggest


def _subclasses_by_name(module: Any, base: type) -> dict[str, Any]:
    return {
        name.lower(): cls
        for name, cls in inspect.getmembers(module, inspect.isclass)
        if issubclass(cls, base) and cls is not base and not name.startswith("_")
    }


# Those left out need a closure of their own, sparse gradients, and a model without biases.
OPTIMIZERS = {
    name: cls
    for name, cls in _subclasses_by_name(torch.optim, Optimizer).items()
    if name not in ("lbfgs", "sparseadam", "muon")
}
SCHEDULERS = _subclasses_by_name(lr_scheduler, lr_scheduler.LRScheduler) | {
    "cosine": lr_scheduler.CosineAnnealingLR,
    "plateau": lr_scheduler.ReduceLROnPlateau,
    "step": lr_scheduler.StepLR,
    "exponential": lr_scheduler.ExponentialLR,
}
# The arguments by which a scheduler learns the length of the run.
_LENGTH_ARGUMENTS = {"T_max", "total_steps"}
_SCHEDULER_DEFAULTS: dict[Any, dict[str, Any]] = {
    lr_scheduler.StepLR: {"step_size": 50},
    lr_scheduler.ExponentialLR: {"gamma": 0.99},
}


@dataclass(frozen=True)
class Optimization:
    """The arguments of ``GraphModule`` that choose the optimizer and the scheduler."""

    lr: float
    weight_decay: float
    optimizer: str
    optimizer_args: dict[str, Any] | None
    scheduler: str | None
    scheduler_args: dict[str, Any] | None

    def check(self) -> None:
        """Refuse what can be known to be wrong before there are parameters."""
        check_range("lr", self.lr)
        check_range("weight_decay", self.weight_decay, ends="[)")
        _find("optimizer", self.optimizer, OPTIMIZERS)
        if self.scheduler is not None:
            _find("scheduler", self.scheduler, SCHEDULERS)
        elif self.scheduler_args:
            raise InputError("scheduler_args has no effect alone. Set scheduler too.")
        if repeated := {"lr", "weight_decay"} & set(self.optimizer_args or ()):
            raise InputError(f"optimizer_args holds {min(repeated)}. Pass it as its own option.")

    def config(self) -> dict[str, Any]:
        try:
            return plain(vars(self))
        except TypeError as error:
            raise InputError(
                f"optimizer_args or scheduler_args cannot be stored: {error}. Use numbers and "
                "lists, or override configure_optimizers."
            ) from error

    def spans_the_run(self) -> bool:
        """Whether the scheduler is one that is made for a known number of epochs."""
        if self.scheduler is None:
            return False
        parameters = inspect.signature(_find("scheduler", self.scheduler, SCHEDULERS)).parameters
        return bool(_LENGTH_ARGUMENTS & parameters.keys())

    def make_optimizer(self, parameters: Iterable[torch.Tensor]) -> Optimizer:
        cls = _find("optimizer", self.optimizer, OPTIMIZERS)
        arguments = {"lr": self.lr, **(self.optimizer_args or {})}
        # A decay of 0 must replace AdamW's default, and must not reach an optimizer without one.
        if self.weight_decay or "weight_decay" in inspect.signature(cls).parameters:
            arguments["weight_decay"] = self.weight_decay or 0.0
        return _instantiate("optimizer", cls, parameters, arguments)

    def configure(self, parameters: Iterable[torch.Tensor], trainer: L.Trainer) -> Any:
        """The result of ``configure_optimizers``. By default a schedule spans the whole run."""
        optimizer = self.make_optimizer(parameters)
        if self.scheduler is None:
            return optimizer
        cls = _find("scheduler", self.scheduler, SCHEDULERS)
        arguments = dict(_SCHEDULER_DEFAULTS.get(cls, {}))
        if trainer.max_epochs and trainer.max_epochs > 0:
            for name in _LENGTH_ARGUMENTS & inspect.signature(cls).parameters.keys():
                arguments[name] = trainer.max_epochs
        arguments |= self.scheduler_args or {}
        needs_validation = issubclass(cls, lr_scheduler.ReduceLROnPlateau)
        schedule = {
            "scheduler": _instantiate("scheduler", cls, optimizer, arguments),
            "monitor": "val/loss",
            "frequency": (trainer.check_val_every_n_epoch or 1) if needs_validation else 1,
        }
        return {"optimizer": optimizer, "lr_scheduler": schedule}

    def check_resumable(self, checkpoint: dict[str, Any], max_epochs: int | None) -> None:
        """Refuse to resume, for another number of epochs, a schedule that spans the run."""
        for state in checkpoint.get("lr_schedulers", []):
            for name in (_LENGTH_ARGUMENTS & state.keys()) - set(self.scheduler_args or ()):
                if state[name] != max_epochs:
                    raise InputError(
                        f"The learning rate's schedule spans the run's {state[name]} epochs, so it "
                        f"cannot go on to {max_epochs}. Keep max_epochs, or start a new run."
                    )


def _find(option: str, name: str, classes: dict[str, Any]) -> Any:
    if not isinstance(name, str) or name.lower() not in classes:
        raise InputError(
            f"{option}={name!r} is not known.{suggest(str(name), classes)} "
            f"Use one of the names {', '.join(sorted(classes))}."
        )
    return classes[name.lower()]


def _instantiate(option: str, cls: Any, first_argument: Any, arguments: dict[str, Any]) -> Any:
    try:
        return cls(first_argument, **arguments)
    except (TypeError, ValueError) as error:
        accepted = ", ".join(list(inspect.signature(cls).parameters)[1:])
        raise InputError(
            f"The {option} {cls.__name__} cannot be made: {error}. "
            f"Correct {option}_args; it takes {accepted}."
        ) from error
