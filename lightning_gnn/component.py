"""The base of every plugin: it remembers its constructor's arguments as plain data."""

import functools
import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from lightning_gnn import registry
from lightning_gnn._support import objects
from lightning_gnn.errors import InputError, suggest

__all__ = ["Component"]


class Component:
    """The base class of all plugins: encoders, samplers, tasks, datasets and the rest.

    It records the constructor's arguments, so a name and plain data describe a plugin in the same
    way in Python, in YAML and in checkpoints. A misspelled argument is refused with a suggestion.

    Example:
        >>> from lightning_gnn.samplers import Sampler
        >>> sampler = Sampler.create({"class_path": "neighbor", "init_args": {"batch_size": 64}})
        >>> sampler.config()["init_args"]["batch_size"]
        64
    """

    group: ClassVar[str]
    """The entry-point group, without ``lightning_gnn.``."""

    _init_args: dict[str, Any]
    # The options that a trained model can predict without, and those of them that were not stored.
    _dispensable: ClassVar[frozenset[str]] = frozenset()
    _lacks: tuple[str, ...] = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__init__" in cls.__dict__:
            cls.__init__ = _recording(cls.__init__)  # type: ignore[method-assign]

    def __setattr__(self, name: str, value: Any) -> None:
        # A built-in keeps each option under its own name, so a later change is stored too.
        if self.__dict__.get("_follows_changes") and name in self._init_args:
            self._init_args[name] = value
        super().__setattr__(name, value)

    @classmethod
    def plugin_name(cls) -> str:
        """The registered name, or else the class's path."""
        return registry.name_of(cls.group, cls) or f"{cls.__module__}.{cls.__qualname__}"

    def config(self) -> dict[str, Any]:
        """``{"class_path": name, "init_args": {...}}``, safe under ``weights_only=True``.

        Defaults are included, so a stored component does not change when a default does.
        Arguments that are not plain data are only named, under ``"unstored"``.
        """
        arguments = {}
        unstored = []
        for name, value in self.__dict__.get("_init_args", {}).items():
            try:
                arguments[name] = plain(value)
            except TypeError:
                unstored.append(name)
        config = {"class_path": self.plugin_name(), "init_args": arguments}
        return config | {"unstored": unstored} if unstored else config

    def _with(self, **options: Any) -> Self:
        """The same component with some other options."""
        return type(self)(**self._init_args | options)

    @classmethod
    def create(cls, source: "Component | str | Mapping[str, Any]") -> Self:
        """Make a component of this kind from a name or a ``config()``; pass an instance on.

        Only registered or already imported classes are built, so stored data imports nothing.
        """
        if isinstance(source, cls):
            return source
        if isinstance(source, str):
            source = {"class_path": source}
        if not isinstance(source, Mapping) or "class_path" not in source:
            raise InputError(
                f"{source!r} is no {cls.__name__}. Pass an instance of one, or one of the names "
                f"{', '.join(registry.names(cls.group))}."
            )
        name = source["class_path"]
        plugin: Any = objects.find(name) if "." in name else registry.load(cls.group, name)
        if not _is_subclass(plugin, cls):
            raise InputError(f"{name} is no subclass of {cls.__name__}. Derive it from that class.")
        unstored = source.get("unstored", ())
        if needed := [option for option in unstored if option not in plugin._dispensable]:
            kind = cls.__name__.lower()
            raise InputError(
                f"The {kind} {name} was given {', '.join(needed)} as Python objects, which are not "
                f"stored. Make the {kind} again and pass it as an argument, as in {kind}=..."
            )
        arguments = source.get("init_args", {})
        component = plugin(**{option: _instantiated(value) for option, value in arguments.items()})
        if unstored:
            component._lacks = tuple(unstored)
        return component


def plain(value: Any) -> Any:
    """``value`` in built-in types only. Raises TypeError where that would lose something."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Component):
        return value.config()
    if stored := getattr(value, "__dict__", {}).get(objects.STORED_AS):
        return plain(stored)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    raise TypeError(f"{type(value).__name__} is not plain data")


def agrees(stored: Any, current: Any) -> bool:
    """Whether plain settings are the same, but for plugins' options that were added since."""
    if not (isinstance(stored, Mapping) and isinstance(current, Mapping)):
        return bool(stored == current)
    if "init_args" in stored and "init_args" in current:
        known = {k: v for k, v in current["init_args"].items() if k in stored["init_args"]}
        current = {**current, "init_args": known}
    return stored.keys() == current.keys() and all(agrees(stored[k], current[k]) for k in stored)


def check_stored(value: Any) -> None:
    """Refuse stored settings that name any class but a known component or ``nn.Module``."""
    if isinstance(value, Mapping):
        path = str(value.get("class_path", ""))
        if value.get("unstored"):
            raise InputError(
                f"{path} was given {', '.join(value['unstored'])} as Python objects, which are "
                "not stored. Load the checkpoint in Python, and pass that part as an argument."
            )
        cls = objects.find(path) if "." in path else Component
        if not (_is_subclass(cls, Component) or objects.is_module_class(cls)):
            raise InputError(f"The stored settings name {path}, which is no plugin.")
        value = list(value.values())
    for item in value if isinstance(value, list) else []:
        check_stored(item)


def _is_subclass(value: Any, base: type) -> bool:
    return isinstance(value, type) and issubclass(value, base)


def _instantiated(value: Any) -> Any:
    """Build a nested component that is stored by its path; a name is the owner's to resolve."""
    if isinstance(value, Mapping) and "." in str(value.get("class_path", "")):
        plugin = objects.find(value["class_path"])
        if _is_subclass(plugin, Component):
            return plugin.create(value)
    return value


def options_of(cls: type) -> dict[str, Any]:
    """The defaults by option name, following ``**options`` up the base classes."""
    options: dict[str, Any] = {}
    for base in cls.__mro__:
        if "__init__" not in base.__dict__ or not issubclass(base, Component):
            continue
        parameters = list(inspect.signature(base.__dict__["__init__"]).parameters.values())[1:]
        for parameter in parameters:
            if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
                options.setdefault(parameter.name, parameter.default)
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            return options
    return options | {"**": None}


def _recording(init: Callable[..., None]) -> Callable[..., None]:
    """A constructor that first checks the names of its arguments and records their values."""
    signature = inspect.signature(init)

    @functools.wraps(init)
    def wrapper(self: Component, *args: Any, **kwargs: Any) -> None:
        if "_init_args" in self.__dict__:  # a base class's constructor, called by the outermost
            return init(self, *args, **kwargs)
        known = options_of(type(self))
        for name in kwargs:
            if name not in known and "**" not in known:
                raise InputError(
                    f"{type(self).__name__} has no option {name!r}.{suggest(name, known)} "
                    f"Its options: {', '.join(known) or 'none'}."
                )
        bound = signature.bind(self, *args, **kwargs)
        bound.apply_defaults()
        recorded: dict[str, Any] = {}
        for name, value in list(bound.arguments.items())[1:]:
            kind = signature.parameters[name].kind
            if kind is inspect.Parameter.VAR_KEYWORD:
                recorded.update(value)
            elif kind is not inspect.Parameter.VAR_POSITIONAL:
                recorded[name] = value
            elif value:
                recorded[name] = object()  # positional extras have no name to be stored under
        if built_in := type(self).__module__.startswith("lightning_gnn."):
            # Built-ins hand **options on untouched, so their bases' defaults are theirs too.
            recorded |= {k: v for k, v in known.items() if k not in recorded and k != "**"}
        self.__dict__["_init_args"] = recorded
        init(self, *args, **kwargs)
        self.__dict__["_follows_changes"] = built_in

    return wrapper
