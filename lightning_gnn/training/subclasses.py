"""What is stored of a subclass of ``GraphModule``: its class, and the arguments that it takes."""

import inspect
from contextlib import suppress
from types import FrameType
from typing import Any

from lightning.pytorch.utilities.parsing import collect_init_args

from lightning_gnn.component import plain


def added_arguments(frame: FrameType | None, base: type) -> dict[str, Any]:
    """The plain arguments of the outermost constructor that those of ``base`` do not include.

    ``frame`` is that of the constructor of ``base``.
    """
    assert frame is not None
    arguments = {}
    for name, value in collect_init_args(frame, [], classes=(base,))[-1].items():
        if name not in inspect.signature(base).parameters:
            with suppress(TypeError):
                arguments[name] = plain(value)
    return arguments


def accepted(cls: type, arguments: dict[str, Any]) -> dict[str, Any]:
    """Those arguments that a class takes. A subclass may take fewer than ``GraphModule``."""
    parameters = inspect.signature(cls).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return {name: value for name, value in arguments.items() if takes_any or name in parameters}


def stored_arguments(cls: type, stored: dict[str, Any]) -> dict[str, Any]:
    """The arguments for ``cls`` from a checkpoint's description, with its own if it wrote that."""
    added = dict(stored.get("subclass", {}))
    is_its_class = added.pop("class_path", "").endswith(f".{cls.__qualname__}")
    return accepted(cls, stored["model"] | (added if is_its_class else {}))
