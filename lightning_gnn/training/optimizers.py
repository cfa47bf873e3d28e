"""Optimizers and schedulers by name, so that a checkpoint can store the choice."""

import inspect
from collections.abc import Iterable
from typing import Any

import torch
from torch.optim import lr_scheduler

from lightning_gnn.errors import InputError, suggest


def _by_name(module: Any, base: type) -> dict[str, Any]:
    classes = {name: getattr(module, name) for name in dir(module) if not name.startswith("_")}
    return {
        name.lower(): cls
        for name, cls in classes.items()
        if isinstance(cls, type) and issubclass(cls, base) and cls is not base
    }


# These need a closure of their own, sparse gradients, and a model without biases.
OPTIMIZERS = {
    name: cls
    for name, cls in _by_name(torch.optim, torch.optim.Optimizer).items()
    if name not in ("lbfgs", "sparseadam", "muon")
}
SCHEDULERS = _by_name(lr_scheduler, lr_scheduler.LRScheduler) | {
    "cosine": lr_scheduler.CosineAnnealingLR,
    "plateau": lr_scheduler.ReduceLROnPlateau,
    "step": lr_scheduler.StepLR,
    "exponential": lr_scheduler.ExponentialLR,
}
_SPANS = {"T_max", "total_steps"}
_DEFAULTS: dict[Any, dict[str, Any]] = {
    lr_scheduler.StepLR: {"step_size": 50},
    lr_scheduler.ExponentialLR: {"gamma": 0.99},
}


def find(option: str, name: str, known: dict[str, Any]) -> Any:
    """The class of an optimizer or scheduler."""
    if not isinstance(name, str) or name.lower() not in known:
        raise InputError(
            f"{option}={name!r} is not known.{suggest(str(name), known)} "
            f"Use one of the names {', '.join(sorted(known))}."
        )
    return known[name.lower()]


def make_optimizer(
    name: str, parameters: Iterable[torch.Tensor], **arguments: Any
) -> torch.optim.Optimizer:
    """The optimizer called ``name``."""
    if not arguments["weight_decay"]:
        del arguments["weight_decay"]
        if "weight_decay" in inspect.signature(OPTIMIZERS[name.lower()]).parameters:
            arguments["weight_decay"] = 0.0
    return _make("optimizer", OPTIMIZERS[name.lower()], parameters, arguments)


def make_scheduler(
    name: str, optimizer: torch.optim.Optimizer, epochs: int | None, arguments: dict[str, Any]
) -> Any:
    """The scheduler called ``name``, which steps once an epoch and by default spans the run."""
    cls = SCHEDULERS[name.lower()]
    spans = _SPANS & set(inspect.signature(cls).parameters)
    defaults = dict.fromkeys(spans, epochs) if epochs and epochs > 0 else {}
    return _make("scheduler", cls, optimizer, _DEFAULTS.get(cls, {}) | defaults | arguments)


def check_span(state: dict[str, Any], epochs: int | None, arguments: dict[str, Any]) -> None:
    """Refuse to resume, for another number of epochs, a schedule that spans the run."""
    for name in (_SPANS & state.keys()) - arguments.keys():
        if state[name] != epochs:
            raise InputError(
                f"The learning rate's schedule spans the run's {state[name]} epochs, so it cannot "
                f"go on to {epochs}. Keep max_epochs, or start a new run."
            )


def _make(option: str, cls: Any, first: Any, arguments: dict[str, Any]) -> Any:
    try:
        return cls(first, **arguments)
    except (TypeError, ValueError) as error:
        takes = ", ".join(list(inspect.signature(cls).parameters)[1:])
        raise InputError(
            f"The {option} {cls.__name__} cannot be made: {error}. "
            f"Correct {option}_args; it takes {takes}."
        ) from error
