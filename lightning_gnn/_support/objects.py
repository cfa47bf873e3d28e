"""Networks, losses and metrics from other libraries, named by their class and plain arguments."""

import importlib
import inspect
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from lightning_gnn.errors import InputError

# Stored settings may make us import these, and nothing else.
_LIBRARIES = ("torch.nn", "torch_geometric.nn", "torchmetrics")
# The attribute in which an object that we made keeps its class and arguments.
STORED_AS = "_lightning_gnn_config"


def path_of(definition: Any) -> str:
    """The path under which ``find`` gives this class or function."""
    return f"{definition.__module__}.{definition.__qualname__}"


def find(path: str) -> Any:
    """The class or function at a dotted path, whose module must have been imported."""
    module, _, name = path.rpartition(".")
    if any(f"{module}.".startswith(f"{library}.") for library in _LIBRARIES):
        with suppress(ImportError):
            importlib.import_module(module)
    definition = vars(sys.modules[module]).get(name) if module in sys.modules else None
    if definition is None:
        raise InputError(
            f"The class {path} is neither a registered plugin nor imported. Install the package "
            f"that registers it, or import its module before loading (--import {module})."
        )
    return definition


def is_module_class(value: Any) -> bool:
    """Whether ``value`` is a subclass of ``torch.nn.Module``."""
    from torch import nn

    return isinstance(value, type) and issubclass(value, nn.Module)


def description(source: type | str | Mapping[str, Any]) -> dict[str, Any]:
    """``{"class_path": ..., "init_args": ...}`` for a class, a path or such a mapping."""
    if not isinstance(source, Mapping):
        source = {"class_path": source if isinstance(source, str) else path_of(source)}
    if "class_path" not in source or source.keys() - {"class_path", "init_args", "dict_kwargs"}:
        raise InputError(f"{dict(source)} cannot work. Give the keys class_path and init_args.")
    arguments = {**(source.get("init_args") or {}), **(source.get("dict_kwargs") or {})}
    return {"class_path": source["class_path"], "init_args": arguments}


def make(cls: Any, arguments: Mapping[str, Any]) -> Any:
    """An instance of a subclass of ``torch.nn.Module``. No other class is ever called."""
    if not is_module_class(cls):
        raise InputError(f"{cls!r} is no subclass of torch.nn.Module. Name such a class.")
    import torch

    parameters = inspect.signature(cls).parameters
    try:
        tensors = {  # such as a loss's weight, which YAML gives as a list
            name: torch.tensor(value, dtype=torch.float32)
            for name, value in arguments.items()
            if isinstance(value, list | int | float)
            and name in parameters
            and re.fullmatch(
                r"\W*(typing.Optional\W)?torch.Tensor\W*(None)?", str(parameters[name].annotation)
            )
        }
        instance = cls(**{**arguments, **tensors})
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{cls.__name__} cannot be made from {dict(arguments)}: {error}. Correct its arguments."
        ) from error
    vars(instance)[STORED_AS] = {"class_path": path_of(cls), "init_args": dict(arguments)}
    return instance


def name_of(value: Any) -> str:
    """What messages and a run's protocol call a function or an object."""
    return getattr(value, "__name__", None) or type(value).__name__
