"""``lightning-gnn plugins``."""

import argparse
from collections import Counter

from rich import box
from rich.table import Table

from lightning_gnn import registry
from lightning_gnn._support.terminal import console


def list_plugins(arguments: list[str]) -> None:
    """Print every registered name with its package, without importing any."""
    installed = registry.installed()
    parser = argparse.ArgumentParser("lightning-gnn plugins", description="List the plugins.")
    parser.add_argument("group", nargs="?", choices=list(installed), help="only this kind")
    only = parser.parse_args(arguments).group

    table = Table("Kind", "Name", "Class", "Package", box=box.SIMPLE_HEAD)
    for group, points in installed.items():
        counts = Counter(point.name for point in points)
        for i, point in enumerate(points if only in (None, group) else []):
            name = f"{point.name} (duplicate: unusable)" if counts[point.name] > 1 else point.name
            table.add_row("" if i else group, name, point.attr, registry.package_of(point))
    console().print(table)
