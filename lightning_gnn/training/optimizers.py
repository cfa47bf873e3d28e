"""Optimizers and schedulers by name, so that a checkpoint can store the choice."""

import inspect
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import lightning as L
import torch
from torch.optim import Optimizer, lr_scheduler

from lightning_gnn.component import plain
from lightning_gnn.errors import InputError, check_choice, check_range, suggest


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
    scheduler_interval: str = "epoch"
    parameter_groups: dict[str, dict[str, Any]] | None = None

    def check(self) -> None:
        """Refuse what can be known to be wrong before there are parameters."""
        check_range("lr", self.lr)
        check_range("weight_decay", self.weight_decay, ends="[)")
        _find("optimizer", self.optimizer, OPTIMIZERS)
        check_choice("scheduler_interval", self.scheduler_interval, ("epoch", "step"))
        if self.scheduler_interval == "step" and (
            self.scheduler is None
            or _find("scheduler", self.scheduler, SCHEDULERS) is lr_scheduler.ReduceLROnPlateau
        ):
            raise InputError("scheduler_interval='step' needs a scheduler other than plateau.")
        if not all(
            isinstance(options, Mapping) for options in (self.parameter_groups or {}).values()
        ):
            raise InputError("Give parameter_groups like {'encoder.*': {'lr': 0.001}}.")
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

    def groups(self, parameters: Iterable[tuple[str, torch.Tensor]]) -> list[dict[str, Any]]:
        """The parameters that no pattern matches, and then those of each pattern in turn."""
        rest, groups = dict(parameters), []
        accepted = inspect.signature(_find("optimizer", self.optimizer, OPTIMIZERS)).parameters
        for pattern, options in (self.parameter_groups or {}).items():
            if unknown := options.keys() - accepted.keys() - {"name"}:
                raise InputError(
                    f"The optimizer has no option {min(unknown)!r}. Correct parameter_groups."
                )
            names = [n for n in rest if fnmatchcase(n, pattern) or n.startswith(f"{pattern}.")]
            if not names:
                raise InputError(
                    f"The pattern {pattern!r} of parameter_groups matches no parameter that is "
                    f"left. Those are {', '.join(list(rest)[:12])}{', ...' * (len(rest) > 12)}."
                )
            groups.append({"params": [rest.pop(name) for name in names], **options})
        return [{"params": list(rest.values())}, *groups] if rest else groups

    def make_optimizer(self, parameters: Iterable[tuple[str, torch.Tensor]]) -> Optimizer:
        cls = _find("optimizer", self.optimizer, OPTIMIZERS)
        arguments = {"lr": self.lr, **(self.optimizer_args or {})}
        # A decay of 0 must replace AdamW's default, and must not reach an optimizer without one.
        if self.weight_decay or "weight_decay" in inspect.signature(cls).parameters:
            arguments["weight_decay"] = self.weight_decay or 0.0
        return _instantiate("optimizer", cls, self.groups(parameters), arguments)

    def configure(self, parameters: Iterable[tuple[str, torch.Tensor]], trainer: L.Trainer) -> Any:
        """The result of ``configure_optimizers``. By default a schedule spans the whole run."""
        optimizer = self.make_optimizer(parameters)
        if self.scheduler is None:
            return optimizer
        cls = _find("scheduler", self.scheduler, SCHEDULERS)
        arguments = dict(_SCHEDULER_DEFAULTS.get(cls, {}))
        if self.spans_the_run() and 0 < (length := self._length(trainer)) < math.inf:
            names = _LENGTH_ARGUMENTS & inspect.signature(cls).parameters.keys()
            arguments |= dict.fromkeys(names, length)
        arguments |= self.scheduler_args or {}
        needs_validation = issubclass(cls, lr_scheduler.ReduceLROnPlateau)
        schedule = {
            "scheduler": _instantiate("scheduler", cls, optimizer, arguments),
            "interval": self.scheduler_interval,
            "monitor": "val/loss",
            "frequency": (trainer.check_val_every_n_epoch or 1) if needs_validation else 1,
        }
        return {"optimizer": optimizer, "lr_scheduler": schedule}

    def _length(self, trainer: L.Trainer) -> float:
        by_step = self.scheduler_interval == "step"
        return trainer.estimated_stepping_batches if by_step else trainer.max_epochs or 0

    def check_resumable(self, checkpoint: dict[str, Any], trainer: L.Trainer) -> None:
        """Refuse to resume, for another length of the run, a schedule that spans the run."""
        if not self.spans_the_run():  # any other schedule is a subclass's own
            return
        for state in checkpoint.get("lr_schedulers", []):
            for name in (_LENGTH_ARGUMENTS & state.keys()) - set(self.scheduler_args or ()):
                if state[name] != (length := self._length(trainer)):
                    raise InputError(
                        f"The learning rate's schedule spans the run's {state[name]} "
                        f"{self.scheduler_interval}s, so it cannot go on to {length}. Keep "
                        "max_epochs, or start a new run."
                    )


def describe_in_use(trainer: L.Trainer) -> dict[str, Any]:
    """The optimizers and schedulers that really train, whoever made them, for a run's protocol."""

    def options(group: dict[str, Any]) -> dict[str, Any]:
        kept = {name: group.get(name) for name in ("lr", "weight_decay", "momentum")}
        kept["lr"] = group.get("initial_lr", kept["lr"])
        return {name: float(value) for name, value in kept.items() if value is not None}

    described = {
        "optimizers": [
            {
                "class": type(optimizer).__name__,
                "groups": list(map(options, optimizer.param_groups)),
            }
            for optimizer in trainer.optimizers
        ],
        "schedulers": [
            {"class": type(config.scheduler).__name__, "interval": config.interval}
            for config in trainer.lr_scheduler_configs
        ],
    }
    return {name: entries for name, entries in described.items() if entries}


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
