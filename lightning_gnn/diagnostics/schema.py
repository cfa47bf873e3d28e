"""A database's tables and keys, as plain data and as a drawing."""

import json
from collections.abc import Mapping
from typing import Any

from lightning_gnn.diagnostics.charts import text
from lightning_gnn.graph import Schema

BOX_WIDTH, BOX_HEIGHT, ACROSS, DOWN = 150, 38, 170, 96
# A longer name is cut short in its box.
NAME_LENGTH = 22


def described(schema: Schema) -> dict[str, Any]:
    """For a run's protocol: each table's rows, and the foreign keys. Nothing without a database."""
    reading = dict(schema.reading)
    if "rows" not in reading:
        return {}
    keys = [
        [child, ",".join(by), parent] for child, by, parent, _ in json.loads(reading["keys"])[1]
    ]
    return {"database": {"tables": json.loads(reading["rows"]), "keys": keys}}


def drawn(database: Mapping[str, Any]) -> str:
    """An SVG in which each table stands below those that it refers to."""
    tables, keys = database["tables"], database["keys"]
    levels = _levels(tables, keys)
    width = ACROSS * max(map(len, levels))
    places: dict[str, tuple[float, float]] = {}

    def under_parents(name: str) -> float:
        above = [
            places[parent][0] for child, _, parent in keys if child == name and parent in places
        ]
        return sum(above) / len(above) if above else 0

    for depth, names in enumerate(levels):
        for place, name in enumerate(sorted(names, key=under_parents)):
            places[name] = round(width * (place + 0.5) / len(names)), 26 + depth * DOWN
    marks = [
        _arrow(places[child], places[parent], f"{child}.{by} → {parent}")
        for child, by, parent in keys
    ]
    for name, (x, y) in places.items():
        short = name if len(name) <= NAME_LENGTH else f"{name[: NAME_LENGTH - 1]}…"
        marks.append(
            f'<g><title>{text(name)}</title><rect class="table" x="{x - BOX_WIDTH / 2}" y="{y}" '
            f'width="{BOX_WIDTH}" height="{BOX_HEIGHT}" rx="5"/>'
            f'<text class="name" x="{x}" y="{y + 16}">{text(short)}</text>'
            f'<text x="{x}" y="{y + 31}">{tables[name]:,} rows</text></g>'
        )
    height = 30 + (len(levels) - 1) * DOWN + BOX_HEIGHT
    return (
        f'<svg viewBox="0 0 {width} {height}" role="img" aria-label="Tables and keys" '
        f'text-anchor="middle" style="max-width:{1.2 * width:.0f}px">{"".join(marks)}</svg>'
    )


def _levels(tables: Mapping[str, int], keys: list[list[str]]) -> list[list[str]]:
    levels, left = [], list(tables)
    while left:
        waiting = {child for child, _, parent in keys if parent in left and parent != child}
        level = [name for name in left if name not in waiting] or left[:1]  # a circle is cut
        levels.append(level)
        left = [name for name in left if name not in level]
    return levels


def _arrow(child: tuple[float, float], parent: tuple[float, float], title: str) -> str:
    (x, y), (to_x, to_y) = child, (parent[0], parent[1] + BOX_HEIGHT)
    if child == parent:
        to_x, to_y, path = x + 20, y, f"M{x + 55} {y}c0 -26 -35 -26 -35 0"
    else:
        to_x += max(-60, min(60, (x - to_x) / 6))
        middle = (y + to_y) / 2
        path = f"M{x} {y}C{x} {middle} {to_x:.0f} {middle} {to_x:.0f} {to_y}"
    return (
        f'<g class="c0"><title>{text(title)}</title><path class="key" d="{path}"/>'
        f'<circle cx="{to_x:.0f}" cy="{to_y}" r="4"/></g>'
    )
