"""From when each row of a database exists."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy import ndarray as Array

from lightning_gnn._tabular.cells import is_text
from lightning_gnn._tabular.table import Table
from lightning_gnn.datasets.database.catalog import Catalog, Key
from lightning_gnn.datasets.tables.options import as_list
from lightning_gnn.datasets.tables.reader import Reader
from lightning_gnn.datasets.tables.times import parse_times, read_times
from lightning_gnn.errors import InputError
from lightning_gnn.graph import timescale

# The time of a row that has always existed.
ALWAYS = -np.inf


@dataclass(eq=False)
class TimeReader:
    """Reads the columns of times, and makes sure that they can be compared.

    Attributes:
        unit: What the times that are numbers count, if the user has said so.
    """

    reader: Reader
    unit: str | None

    def __post_init__(self) -> None:
        self._dates: list[str] = []
        self._numbers: dict[str, Array] = {}

    @property
    def result_unit(self) -> str:
        """The unit of what ``read`` gives, as far as it is known."""
        return self.reader.memory.decided.get("time unit", "")

    def read(self, table: Table, index: int) -> Array:
        """A column as float64, with ``ALWAYS`` for an empty cell."""
        column = table.columns[index]
        is_text_or_marked = is_text(column.type) or self.reader.na
        filled = self.reader.cells(table, index).text() if is_text_or_marked else column
        rows = np.flatnonzero(~pc.is_null(filled, nan_is_null=True).to_numpy())
        times = np.full(len(table), ALWAYS)
        if not len(rows):
            return times
        part = table.select(rows, [index])
        part.roles = {0: "time"}
        values = read_times(self.reader, part, self.unit, None)
        assert values is not None
        if np.abs(values).max() > 2**53:
            raise InputError(f"{table.title(index)} of {table.name} is too fine. Set time_unit.")
        times[rows] = values
        title = f"the times in {table.title(index)} of {table.name}"
        first_rows = np.arange(min(len(rows), 1000))
        if self.unit or parse_times(self.reader.cells(part, 0, first_rows))[1]:
            self._dates.append(title)
        else:
            self._numbers[title] = values
        self._check_units()
        return times

    def _check_units(self) -> None:
        timescale.report(timescale.unit_conflict(self._numbers))
        for title, values in self._numbers.items() if self._dates else ():
            scale = timescale.scale_of(values)
            if not scale or scale.unit != "seconds":
                raise InputError(
                    f"{title.capitalize()} are plain numbers, but {self._dates[0]} are dates. Set "
                    "time_unit to what the numbers count, such as years."
                )


def of_all_tables(
    catalog: Catalog, links: Mapping[Key, Array], columns: Mapping[str, Any], times: TimeReader
) -> tuple[dict[str, Array], dict[str, str]]:
    """Each table's times, if any of its rows has one, and what they are in words."""
    by_table, origins = {}, {}
    for text, chosen in columns.items():
        name = catalog.require("times", text)
        by_table[name], origins[name] = _own_times(catalog.tables[name], as_list(chosen), times)
    is_open = {n: by_table[n] == ALWAYS if n in by_table else np.True_ for n in catalog.tables}
    for name in by_table:
        if count := int(is_open[name].sum()):
            times.reader.doubt(
                "time of rows",
                f"{count:,} row(s) of {name} have no time, and take that of the rows that they "
                "refer to, or else have always existed.",
                "If they may be later, fill their times in, or remove them.",
            )
    has_changed = True
    while has_changed:  # once for each step of the longest chain of keys
        has_changed = False
        for key, rows in links.items():
            if key.parent in by_table and is_open[key.child].any():
                inherited = np.where(
                    (rows >= 0) & is_open[key.child], by_table[key.parent][rows.clip(0)], ALWAYS
                )
                so_far = by_table.setdefault(key.child, np.full(len(rows), ALWAYS))
                if (inherited > so_far).any():
                    has_changed = True
                    origins.setdefault(key.child, "that of the latest row that it refers to")
                    np.maximum(so_far, inherited, out=so_far)
    _doubt_late_rows(links, by_table, is_open, times.reader)
    return {name: by_table[name] for name in origins}, origins


def _doubt_late_rows(
    links: Mapping[Key, Array],
    times: Mapping[str, Array],
    inherit: Mapping[str, Any],
    reader: Reader,
) -> None:
    """A key such as a customer's last order dates the customer after the orders that name it."""
    for key, rows in links.items():
        if key.child in times and key.parent in times and key.child != key.parent:
            parents = rows.clip(0)
            has_inherited = np.broadcast_to(inherit[key.parent], len(times[key.parent]))[parents]
            is_early = (rows >= 0) & has_inherited & (times[key.child] < times[key.parent][parents])
            if is_early.any():
                causes = [str(k) for k in links if k.child == key.parent and k.parent in times]
                reader.doubt(
                    "time of rows",
                    f"The rows of {key.parent} take their time through {', '.join(causes)}, and so "
                    f"exist only after {is_early.sum():,} row(s) of {key.child} that name them.",
                    "If that key is filled in later, it tells of the future: list it in ignore.",
                )


def _own_times(table: Table, columns: list[Any], times: TimeReader) -> tuple[Array, str]:
    if not 1 <= len(columns) <= 2:
        raise InputError(
            f"times gives {columns} for {table.name}. Give a column, or [date, time of day]."
        )
    indices = [table.require("times", column) for column in columns]
    values = times.read(table, indices[0])
    if len(indices) > 1:
        values += _seconds_of_day(times.reader, table, indices[1])
    for index in indices:
        table.roles.setdefault(index, "time")
    return values, " and ".join(map(table.title, indices))


def _seconds_of_day(reader: Reader, table: Table, index: int) -> Array:
    """A missing time of day is midnight. Arrow's type for it has become seconds by now."""
    cells = reader.cells(table, index)
    if pa.types.is_floating(cells.raw.type):
        return np.nan_to_num(cells.raw.to_numpy())
    text = pc.replace_substring_regex(cells.text().fill_null("0:00"), r"^(\d\d?:\d\d)$", r"\1:00")
    parsed = pc.strptime(text, "%H:%M:%S", "s", error_is_null=True)
    cells.refuse(parsed.is_null().to_numpy(), "which is no time of day, such as 14:30. Correct it.")
    return parsed.cast(pa.int64()).to_numpy() % 86_400
