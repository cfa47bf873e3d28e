"""Look-up of plugins in the entry-point groups ``lightning_gnn.*``. Imports only what is chosen."""

import sys
from collections.abc import Iterable
from functools import cache
from importlib.metadata import EntryPoint, entry_points

from lightning_gnn.errors import InputError, suggest

__all__ = ["load", "names"]

PREFIX = "lightning_gnn."
# Version 0.1 left these names to plugins. One that has taken such a name keeps it.
_YIELDING = {"database", "edge", "graphcon", "gread", "relational"}


@cache
def installed() -> dict[str, list[EntryPoint]]:
    """Every entry point, by group without the prefix."""
    points = entry_points()
    return {
        group.removeprefix(PREFIX): _in_force(points.select(group=group))
        for group in sorted(points.groups)
        if group.startswith(PREFIX)
    }


def _in_force(points: Iterable[EntryPoint]) -> list[EntryPoint]:
    points = sorted(points, key=lambda point: point.name)
    taken = {point.name for point in points if package_of(point) != "lightning-gnn"} & _YIELDING
    return [p for p in points if p.name not in taken or package_of(p) != "lightning-gnn"]


def package_of(point: EntryPoint) -> str:
    """The distribution that registered ``point``."""
    return point.dist.name if point.dist else point.module


def names(group: str) -> list[str]:
    """The names that are registered in a group such as ``"encoders"``.

    Example:
        >>> "gcn" in names("encoders")
        True
    """
    return sorted({point.name for point in installed().get(group, [])})


def load(group: str, name: str) -> type:
    """Import the class that is registered under ``name`` in a group such as ``"encoders"``.

    Raises:
        InputError: The name is unknown or registered twice, or its package does not import.
    """
    matches = [point for point in installed().get(group, []) if point.name == name]
    if not matches:
        known = names(group)
        raise InputError(
            f"{name!r} is not among the installed {group}.{suggest(name, known)} "
            f"Installed: {', '.join(known) or 'none'}."
        )
    if len(matches) > 1:
        owners = " and ".join(sorted(package_of(point) for point in matches))
        raise InputError(
            f"The name {name!r} in {PREFIX}{group} is registered by {owners}. "
            "Uninstall one of them, or give the class by its full path."
        )
    point = matches[0]
    try:
        loaded = point.load()
    except Exception as error:
        raise InputError(
            f"The plugin {name!r} of the package {package_of(point)} does not load "
            f"({type(error).__name__}: {error}). Repair or reinstall that package."
        ) from error
    if not isinstance(loaded, type):
        raise InputError(
            f"The plugin {name!r} of the package {package_of(point)} points to {point.value}, "
            "which is not a class. Correct the package's entry point."
        )
    return loaded


def name_of(group: str, cls: type) -> str | None:
    """The name that stands for ``cls`` alone, if there is one. Imports nothing."""
    points = installed().get(group, [])
    for point in points:
        registered = getattr(sys.modules.get(point.module), point.attr or "", None)
        if registered is cls and sum(other.name == point.name for other in points) == 1:
            return point.name
    return None
