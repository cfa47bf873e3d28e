"""Labels from a rule: an aggregate of the rows that an entity gets within a window of time."""

import operator
import re
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields
from typing import Any

import numpy as np
from numpy import ndarray as Array

from lightning_gnn._tabular.cells import per_cell
from lightning_gnn._tabular.table import Table
from lightning_gnn.datasets.database.catalog import Catalog, Key
from lightning_gnn.datasets.tables.label_rows import LabelRows
from lightning_gnn.datasets.tables.labels import Labels
from lightning_gnn.datasets.tables.options import as_list
from lightning_gnn.datasets.tables.reader import Reader
from lightning_gnn.errors import InputError, check_choice, check_count, suggest
from lightning_gnn.graph import timescale

MAX_LABEL_ROWS = 50_000_000
MAX_CUTOFFS = 100_000
# Without split_times, validation and the test each get this share of the windows.
HELD_OUT = 0.15
_SECONDS = {"h": 3600, "hour": 3600, "d": 86_400, "day": 86_400, "w": 604_800, "week": 604_800}
_COMPARISONS = {"==": operator.eq, "=": operator.eq, "!=": operator.ne, "<=": operator.le}
_COMPARISONS |= {"<>": operator.ne, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
_CONDITION = re.compile(r"\s*(.+?)\s*(==|!=|<>|<=|>=|<|>|=)\s*(.+?)\s*")


@dataclass(frozen=True)
class Rule:
    """The entries of the option ``rule``, which ``DatabaseDataset`` describes."""

    table: str
    window: str | float
    aggregate: str = "exists"
    column: str | None = None
    filter: str | list[str] | None = None
    active: str | float | None = None
    key: str | None = None
    closed: str = "right"
    cutoffs: int | None = None

    @staticmethod
    def of(option: Mapping[str, Any]) -> "Rule":
        """The rule, as far as it can be checked without the data."""
        required = {field.name: field.default is MISSING for field in fields(Rule)}
        for name in option.keys() - required:
            raise InputError(
                f"rule has no entry {name!r}.{suggest(name, required)} "
                f"It has {', '.join(required)}."
            )
        if lacking := [name for name in required if required[name] and name not in option]:
            raise InputError(f"rule needs a {lacking[0]}, as in {{table: orders, window: 30d}}.")
        rule = Rule(**option)
        check_choice("rule's aggregate", rule.aggregate, ("exists", "count", "sum", "mean"))
        check_choice("rule's closed", rule.closed, ("left", "right"))
        if (rule.column is None) == (rule.aggregate in ("sum", "mean")):
            raise InputError(
                "A rule has a column just if its aggregate is sum or mean. Correct it."
            )
        if rule.cutoffs is not None:
            check_count("rule's cutoffs", rule.cutoffs)
        return rule


@dataclass(frozen=True, eq=False)
class Database:
    """What a rule reads. ``times`` has minus infinity for a row that has always existed."""

    catalog: Catalog
    links: Mapping[Key, Array]
    times: Mapping[str, Array]
    unit: str


def labels_by(
    rule: Rule, entity: str, database: Database, reader: Reader, split_times: list[float] | None
) -> LabelRows:
    """A row for each cut-off and each entity that exists then, if its aggregate is defined."""
    name = database.catalog.require("rule", rule.table)
    table, count = database.catalog.tables[name], len(database.catalog.tables[entity])
    if name not in database.times:
        raise InputError(f"The rule's table {name} has no times. Name its column in times.")
    owners, times = _owners(database, name, entity, rule.key), database.times[name]
    is_event = (owners >= 0) & np.isfinite(times)
    if not is_event.any():
        raise InputError(f"No row of {name} has both a time and a row of {entity}. Check its keys.")
    if database.unit not in timescale.PER_SECOND and _are_dates_as_numbers(times[is_event]):
        raise InputError(
            f"The times of {name} are dates like 20200131, whose differences are no durations. "
            "Set date_format='%Y%m%d'."
        )
    window = _duration("window", rule.window, database.unit)
    cutoffs, stages = _cutoffs(rule, times[is_event], window, split_times, database.unit)
    if count * len(cutoffs) > MAX_LABEL_ROWS and not (rule.active or rule.aggregate == "mean"):
        raise InputError(
            f"{count:,} entities at {len(cutoffs):,} cut-offs are more than the limit of "
            f"{MAX_LABEL_ROWS:,} label rows. Set the rule's cutoffs or active."
        )
    weights = _matches(reader, table, rule.filter).astype(np.float64)
    if not weights[is_event].any():
        raise InputError(f"No row of {name} meets the rule's filter {rule.filter!r}. Correct it.")
    values = weights
    if rule.column is not None:
        values = reader.cells(table, table.require("rule's column", rule.column)).parse("number")
        values, weights = np.nan_to_num(values) * weights, weights * ~np.isnan(values)

    order = np.flatnonzero(is_event)[times[is_event].argsort(kind="stable")]
    times, owners, weights, values = (column[order] for column in (times, owners, weights, values))
    born = database.times.get(entity, np.full(count, -np.inf))
    side: Any = rule.closed
    empty = int(
        (times.searchsorted(cutoffs, side) == times.searchsorted(cutoffs + window, side))[
            stages > 0
        ].sum()
    )
    if 2 * empty > (stages > 0).sum():
        reader.doubt(
            "labels",
            f"{empty:,} of the {(stages > 0).sum():,} windows of validation and the test hold no "
            f"row of {name}, whose last is at {timescale.shown(times[-1], database.unit)}.",
            "Look for a stray date, or set split_times or a longer window.",
        )
    rows, labels = [], []
    for cutoff in cutoffs:
        inside = slice(*times.searchsorted([cutoff, cutoff + window], side))
        counts, sums = (np.bincount(owners[inside], w[inside], count) for w in (weights, values))
        is_asked = (born <= cutoff) & (counts > 0 if rule.aggregate == "mean" else True)
        if rule.active is not None:
            since = cutoff - _duration("active", rule.active, database.unit)
            is_asked &= (
                np.bincount(owners[slice(*times.searchsorted([since, cutoff]))], None, count) > 0
            )
        rows.append(np.flatnonzero(is_asked))
        labels.append((sums / counts.clip(1) if rule.aggregate == "mean" else sums)[is_asked])
    y, sizes = np.concatenate(labels), list(map(len, rows))
    target = Labels(y[:, None], (rule.aggregate,), stated=True)
    if rule.aggregate == "exists":
        target = Labels((y > 0).astype(np.int64), ("0", "1"), stated=True)
    first, last = (timescale.shown(cutoffs[end], database.unit) for end in (0, -1))
    reader.decide(
        "labels",
        f"labels by the rule: {len(y):,} rows at {len(cutoffs):,} cut-offs, from {first} to {last}",
        True,
    )
    return LabelRows(np.concatenate(rows), cutoffs.repeat(sizes), target, stages.repeat(sizes))


def _are_dates_as_numbers(times: Array) -> bool:
    month, day = times // 100 % 100, times % 100
    is_date = (
        (times > 19e6) & (times < 21e6) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    )
    return bool(is_date.all())


def _cutoffs(
    rule: Rule, times: Array, window: float, split_times: list[float] | None, unit: str
) -> tuple[Array, Array]:
    """The cut-offs and their stages. No window reaches into a later stage, or beyond the data."""
    first, last = times.min(), times.max()
    if (last - first) / window > MAX_CUTOFFS:
        raise InputError(f"The window gives more than {MAX_CUTOFFS:,} cut-offs. Make it longer.")
    if split_times is None:
        day = 86_400 * timescale.PER_SECOND.get(unit, 0)
        end = last // day * day if day and window % day == 0 else last
        steps = max(1, round(HELD_OUT * ((end - first) // window)))
        steps = min(steps, rule.cutoffs or steps)
        split_times = [end - 2 * steps * window, end - steps * window]
    val, test = split_times
    # The first cut-off is the earliest that has a row before it.
    counts = [np.ceil((val - first) / window) - 1, (test - val) // window, (last - test) // window]
    for stage, count in zip(("training", "validation", "the test"), counts, strict=True):
        if count < 1 or val > last:
            shown = [timescale.shown(time, unit) for time in (first, last, val, test)]
            raise InputError(
                f"No whole window fits into {stage}: the rule's rows run from {shown[0]} to "
                f"{shown[1]}, validation begins at {shown[2]} and the test at {shown[3]}. Shorten "
                "the window, or set other split_times."
            )
    steps_of = [np.arange(min(int(count), rule.cutoffs or MAX_CUTOFFS)) for count in counts]
    parts = [
        val - window * (steps_of[0][::-1] + 1),
        val + window * steps_of[1],
        test + window * steps_of[2],
    ]
    return np.concatenate(parts), np.arange(3, dtype=np.int8).repeat(list(map(len, parts)))


def _duration(entry: str, value: Any, unit: str) -> float:
    match = re.fullmatch(r"(\d+\.?\d*) *([a-z]*?)s?", str(value).strip().lower())
    if unit in timescale.PER_SECOND and match and match[2] in _SECONDS and float(match[1]):
        return float(match[1]) * _SECONDS[match[2]] * timescale.PER_SECOND[unit]
    if unit not in timescale.PER_SECOND and match and not match[2] and float(match[1]):
        return float(match[1])
    wanted = (
        "hours, days or weeks, such as 30d"
        if unit in timescale.PER_SECOND
        else "a number, as the times are"
    )
    raise InputError(f"The rule's {entry}={value!r} cannot work. Give {wanted}.")


def _owners(database: Database, name: str, entity: str, column: str | None) -> Array:
    """Each row's entity, along the shortest chain of keys; or -1."""
    chains: list[list[Key]] = [[key] for key in database.links if key.child == name]
    if column is not None:
        wanted = database.catalog.columns("rule's key", name, column)
        chains = [chain for chain in chains if chain[0].columns == wanted]
    while chains and not (found := [chain for chain in chains if chain[-1].parent == entity]):
        chains = [
            [*chain, key]
            for chain in chains
            for key in database.links
            if key.child == chain[-1].parent
            and key.parent not in {step.child for step in chain} | {key.child}
        ]
    if not chains:
        raise InputError(f"No key leads from the rule's table {name} to {entity}. Check keys.")
    if len(found) > 1:
        ways = " or by ".join(", ".join(map(str, chain)) for chain in found[:2])
        raise InputError(f"{name} reaches {entity} by {ways}. Set the rule's key to a column.")
    rows = np.arange(len(database.catalog.tables[name]))
    for key in found[0]:
        rows = np.where(rows >= 0, database.links[key][rows.clip(0)], -1)
    return rows


def _matches(reader: Reader, table: Table, conditions: Any) -> Array:
    """The rows that meet all conditions. As in SQL, an empty cell meets none."""
    is_met = np.ones(len(table), bool)
    for condition in as_list(conditions):
        match = _CONDITION.fullmatch(str(condition))
        if not match or re.search(r"(?i)\s(and|or)\s.*[<>=]|^[<>=]", match[3]):
            raise InputError(
                f"The rule's filter {condition!r} cannot work. Write one such as status != 1, or a "
                "list of them, all of which must hold."
            )
        cells = reader.cells(table, table.require("rule's filter", match[1]))
        compare, wanted = _COMPARISONS[match[2]], match[3]
        if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", wanted):
            numbers = cells.parse("number")
            is_met &= compare(numbers, float(wanted)) & ~np.isnan(numbers)
            continue
        if wanted.casefold() in ("true", "false") and (flags := cells.booleans()) is not None:
            is_met &= compare(flags, wanted.casefold() == "true") & ~np.isnan(flags)
            continue
        values, codes = cells.distinct()
        texts, wanted = values.to_pylist(), wanted.strip("'\"")
        if compare not in (operator.eq, operator.ne) or wanted not in texts:
            raise InputError(
                f"The rule's filter {condition!r} compares with text, which needs == or != and a "
                f"value that the column has.{suggest(wanted, texts[:1000])}"
            )
        is_met &= per_cell([compare(text, wanted) for text in texts], codes, False)
    return is_met
