"""The user's own classes on the command line: networks, losses, and subclasses of the model."""

import importlib
import inspect
import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import Namespace

from lightning_gnn._support import objects
from lightning_gnn.component import Component
from lightning_gnn.encoders import ModuleEncoder
from lightning_gnn.errors import InputError, warn
from lightning_gnn.training import GraphModule

# The options whose values may be the path of a class or a function.
_NAME_CODE = re.compile(
    r"(^|\.)(class_path|model|encoder|task|module|conv|loss|metrics(\.\w+)?)\+?$"
)
_PATH = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)+")


def import_named(arguments: list[str]) -> None:
    """Import the modules that the flags and configs name. Those of a checkpoint never are."""
    for flag, value in _flags(arguments):
        if flag == "--import":
            for module in value.split(","):
                _import(module)
            continue
        with suppress(yaml.YAMLError):
            contents = _contents(value) if flag in ("--config", "-c") else yaml.safe_load(value)
            for path in _paths(flag.lstrip("-"), contents):
                module = path.rpartition(".")[0]
                if module != "__main__" and not os.path.exists(path):
                    with suppress(InputError):  # the parser names the option
                        _import(module)


def _flags(arguments: list[str]) -> Iterator[tuple[str, str]]:
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=False):
        if argument.startswith("-"):
            flag, has_value, value = argument.partition("=")
            yield flag, value if has_value else following


def _contents(config: str) -> Any:
    """A config, which is a file or is typed out. The parser reports one that cannot be read."""
    with suppress(OSError, ValueError, yaml.YAMLError):
        return yaml.safe_load(Path(config).read_bytes() if os.path.isfile(config) else config)
    return None


def _paths(key: str, value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _paths(f"{key}.{name}", item)
    elif isinstance(value, list):
        for item in value:
            yield from _paths(key, item)
    elif isinstance(value, str) and _NAME_CODE.search(key) and _PATH.fullmatch(value):
        yield value


def _import(module: str) -> None:
    """A module in the working folder is found too, as it is under ``python -m``."""
    package = module.partition(".")[0]
    is_here = Path(package).is_dir() or Path(f"{package}.py").is_file()
    try:
        if package not in sys.modules and is_here and find_spec(package) is None:
            sys.path.append(os.getcwd())
        importlib.import_module(module)
    except (ImportError, ValueError) as error:
        raise InputError(f"The module {module} cannot be imported: {error}.") from error


def model_class(
    arguments: list[str], stored_path: str | None, resuming: bool
) -> tuple[type[GraphModule], list[str]]:
    """The class that flags, configs or a checkpoint name, and the arguments in one plain form.

    LightningCLI's ``--model PATH`` and ``init_args`` become ``--model.class_path`` and options of
    the model itself.
    """
    path, plain_arguments = None, []
    flags = iter(argument.replace("--model.init_args.", "--model.", 1) for argument in arguments)
    for argument in flags:
        flag, has_value, value = argument.partition("=")
        if flag not in ("--model", "--model.class_path", "--config", "-c"):
            plain_arguments.append(argument)
            continue
        value = value if has_value else next(flags, "")
        contents = _contents(value)
        config = contents if flag in ("--config", "-c") else {"model": contents}
        model = config.get("model") if isinstance(config, Mapping) else None
        model = {"class_path": model} if isinstance(model, str) else model
        if isinstance(model, Mapping) and "class_path" in model:
            path = model["class_path"]
            options = {k: v for k, v in model.items() if k != "init_args"} | model.get(
                "init_args", {}
            )
            flag, value = "--config", json.dumps({**config, "model": options}, default=str)
        plain_arguments += [flag, value] if value else [flag]
    if path is None and stored_path is not None:
        try:
            objects.find(path := stored_path)
        except InputError as error:
            if resuming:
                raise
            warn(f"{error} Meanwhile the weights run in a plain GraphModule.")
            path = None
    cls = GraphModule if path is None else objects.find(str(path))
    if not (isinstance(cls, type) and issubclass(cls, GraphModule)):
        raise InputError(
            f"{path} is no subclass of GraphModule. Name a network with --model.encoder."
        )
    return cls, plain_arguments


def with_objects(value: Any) -> Any:
    """Parsed options in which networks, losses and metrics are made so that they can be stored."""
    if isinstance(value, list):
        return list(map(with_objects, value))
    if isinstance(value, dict):
        return {key: with_objects(item) for key, item in value.items()}
    if not isinstance(value, Namespace):
        return value
    if "class_path" in value and "." in str(value["class_path"]):
        cls = objects.find(value["class_path"])
        if objects.is_module_class(cls) and not issubclass(cls, Component | GraphModule):
            return _made(cls, objects.description(value.as_dict())["init_args"])
    return Namespace(**{key: with_objects(item) for key, item in vars(value).items()})


def _made(cls: Any, arguments: dict[str, Any]) -> Any:
    """The parser gives None for an argument without a type, which ``ModuleEncoder`` may know."""
    parameters = inspect.signature(cls).parameters
    required = {name for name, each in parameters.items() if each.default is each.empty}
    given = {k: v for k, v in arguments.items() if v is not None or k not in required}
    if (required - given.keys()) & {"in_channels", "hidden_channels", "num_layers"}:
        return ModuleEncoder(cls, args=given)
    return objects.make(cls, given)
