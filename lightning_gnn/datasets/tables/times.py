"""The times of nodes and edges: their unit, their resolution, and the nodes' time column."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy import ndarray as Array

from lightning_gnn._tabular.cells import Cells
from lightning_gnn._tabular.table import Table
from lightning_gnn.datasets.tables.reader import Reader, short_name
from lightning_gnn.datasets.tables.vocabulary import ROLE_NAMES
from lightning_gnn.errors import InputError
from lightning_gnn.graph import timescale
from lightning_gnn.graph.timescale import PER_SECOND, follow_time

UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
UNITS |= {"days": "days", "years": "years"}
_TIME_WORDS = re.compile(r"(?i)time|date|year|month|day|created|joined|signup|since|_at$|^ts?$")


@dataclass(frozen=True)
class TimeOptions:
    """The dataset's options ``time_unit`` and ``time_resolution``."""

    time_unit: str | Mapping[str, str] | None = None
    time_resolution: str | None = None

    def unit_of(self, table: Table, *keys: Any) -> str | None:
        """The unit that is stated for a table: by its file's name, or by one of its ``keys``."""
        if not isinstance(self.time_unit, Mapping):
            return self.time_unit
        names = (table.name, os.path.basename(table.name), *keys)
        return next((self.time_unit[name] for name in names if name in self.time_unit), None)

    def check_used(self, keys: Mapping[Table, tuple[Any, ...]]) -> None:
        """Refuse options for times that no table has. ``keys`` are those of each timed table."""
        if not keys and (self.time_unit or self.time_resolution):
            name = "time_unit" if self.time_unit else "time_resolution"
            raise InputError(f"{name} has no effect, since no table has times. Set time.")
        for key in self.time_unit if isinstance(self.time_unit, Mapping) else ():
            if not any(TimeOptions({key: "s"}).unit_of(table, *keys[table]) for table in keys):
                raise InputError(
                    f"time_unit has the key {key!r}, which is no table with times. Use edges, "
                    "nodes, one of their keys, or a file's name; set time for the nodes' times."
                )


def read_times(reader: Reader, table: Table, unit: str | None, period: str | None) -> Array | None:
    """Each row's time in int64, or in float64 if there are fractions.

    Dates, and numbers in a stated ``unit``, become seconds since 1970, or whichever such unit a
    trained model has. With a ``period`` they are rounded down to it.
    """
    if not table.has("time"):
        return None
    cells = reader.cells(table, "time")
    times, are_dates = parse_times(cells)
    source_unit = "seconds" if are_dates else UNITS.get(unit or "", "")
    if source_unit in ("days", "years"):
        cells.refuse((times % 1 != 0) & (source_unit == "years"), "which is no year. Correct it.")
        start_of_year = (times - 1970).astype("datetime64[Y]").astype("datetime64[s]")
        times = times * 86_400 if source_unit == "days" else start_of_year.astype(np.int64)
        source_unit = "seconds"
    trained_unit = reader.memory.training.get("time unit", "")
    target_unit = trained_unit if trained_unit in PER_SECOND else "seconds"
    if source_unit:
        times = _converted(times, PER_SECOND[source_unit], PER_SECOND[target_unit])
    elif scale := timescale.scale_of(times):
        target_unit = scale.unit
    else:
        target_unit = ""
    reader.memory.decided.setdefault("time unit", target_unit)
    if period is None:
        return times
    if target_unit not in PER_SECOND:
        raise InputError(
            f"time_resolution needs the unit of the times of {table.name}, which is not evident. "
            "Set time_unit."
        )
    return timescale.rounded_down(times, period, PER_SECOND[target_unit])


def parse_times(cells: Cells) -> tuple[Array, bool]:
    """The times, and whether they were written as dates."""
    times = None
    if not (pa.types.is_temporal(cells.raw.type) or cells.has_date_format()):
        with suppress(pa.ArrowInvalid):
            integers = cells.text().cast(pa.int64())  # exact, even for nanoseconds
            if not integers.null_count:
                return integers.to_numpy(), False
        times = cells.numbers()
    are_dates = times is None
    if times is None:
        times = cells.parse("date")
    cells.refuse(
        np.isnan(times), "but each row needs its time. Fill it in, or list the column in ignore."
    )
    return _whole_if_possible(times), are_dates


def _converted(times: Array, per_second: int, wanted: int) -> Array:
    if wanted >= per_second:
        return _whole_if_possible(times * (wanted // per_second))
    whole, rest = np.divmod(times, per_second // wanted)
    return _whole_if_possible(whole + rest / (per_second // wanted) if rest.any() else whole)


def _whole_if_possible(times: Array) -> Array:
    return times.astype(np.int64) if (times % 1 == 0).all() else times


def compare_units(reader: Reader, times: Mapping[Table, Array]) -> None:
    """Record a doubt if the tables' times are not on one scale."""
    columns = {
        f"the times in {table.title(table.index_of('time'))} of {short_name(table)}": values
        for table, values in times.items()
    }
    if conflict := timescale.unit_conflict(columns):
        remedy = "Set time_unit for each table, such as {nodes: ms, edges: s}, or convert them."
        reader.doubt("time", conflict.text, remedy)


def assign_node_times(reader: Reader, stages: Mapping[Table, Array | None], is_open: bool) -> None:
    """Take a column such as ``time`` for the nodes' time if their split follows it.

    Otherwise it stays a feature, as a date of birth should. ``is_open`` says that no option has
    chosen the nodes' time or their features.
    """
    if any(table.has("time") for table in stages):
        return
    trained_name = reader.memory.training.get("node time")
    names = [trained_name] if trained_name else () if reader.trained else ROLE_NAMES["time"]
    columns = {table: table.free_named(names) for table in stages if table.has_header}
    if not reader.trained and any(table.has("time") for table in reader.tables):  # of the edges
        for table, indices in columns.items():
            indices += [i for i in table.free if _TIME_WORDS.search(table.headers[i].name)]
    following = {
        table: index
        for table, indices in columns.items()
        for index in indices
        if trained_name or _split_follows(reader.cells(table, index), stages[table])
    }
    if not following:
        return
    table, index = next(iter(following.items()))
    evidence = f"The split follows {table.title(index)} of {short_name(table)}."
    remedy = f"To predict each node as of its time, set time={table.headers[index].name!r}."
    following = {table: indices[0] for table, indices in columns.items() if indices} | following
    if len(following) < len(stages) or not (is_open or trained_name):
        reader.doubt("nodes' time", f"{evidence} But nodes will see later edges.", remedy)
    elif reader.applies_new_rule("nodes' time", evidence, remedy):
        reader.memory.decided["node time"] = table.headers[index].normalized
        reader.decide("time", f"  the nodes' time is {table.title(index)}, which the split follows")
        for table, index in following.items():
            table.assign("time", index)


def _split_follows(cells: Cells, stages: Array | None) -> bool:
    if stages is None:
        return False
    try:
        times = parse_times(cells)[0]
    except InputError:  # it holds something else
        return False
    return follow_time([times[stages == stage] for stage in range(3)], "a node", announce=False)


def holds_times(cells: Cells) -> bool:
    """Whether a column holds dates, or numbers such as seconds since 1970."""
    try:
        times, are_dates = parse_times(replace(cells, rows=np.arange(min(1000, len(cells.table)))))
    except InputError:
        return False
    scale = timescale.scale_of(times)
    return are_dates or bool(scale and scale.unit)
