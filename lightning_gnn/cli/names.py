"""Let jsonargparse take plugins' short names, in flags and in YAML alike."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from jsonargparse import _typehints

from lightning_gnn import registry
from lightning_gnn.component import Component
from lightning_gnn.errors import InputError


@contextmanager
def short_names() -> Iterator[None]:
    """Wrap a private function of jsonargparse, which has no public way to resolve names lazily.

    A failed look-up replaces the error of the parser, which buries its message.
    """
    original = _typehints.resolve_class_path_by_name
    failures = []

    def resolve(cls: Any, name: str) -> str:
        for base in cls if isinstance(cls, tuple) else (cls,):
            if isinstance(base, type) and issubclass(base, Component) and "." not in name:
                try:
                    plugin = registry.load(base.group, name)
                except InputError as error:
                    failures.append(error)
                    raise
                return f"{plugin.__module__}.{plugin.__qualname__}"
        return original(cls, name)

    _typehints.resolve_class_path_by_name = resolve
    try:
        yield
    except InputError:
        if failures:
            raise failures[0] from None
        raise
    finally:
        _typehints.resolve_class_path_by_name = original
