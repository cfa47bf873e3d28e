"""The labels of a database's entity: from a file, a column or a rule, with their split."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy import ndarray as Array

from lightning_gnn._tabular.headers import normalize
from lightning_gnn.datasets.database import joins, rules
from lightning_gnn.datasets.database.row_times import TimeReader
from lightning_gnn.datasets.tables import label_rows, labels
from lightning_gnn.datasets.tables.label_rows import LabelRows
from lightning_gnn.datasets.tables.nodes import IdSpace
from lightning_gnn.datasets.tables.options import LabelOptions
from lightning_gnn.datasets.tables.vocabulary import assign_by_name
from lightning_gnn.errors import InputError
from lightning_gnn.graph import timescale

# The shares of the labels that come before validation, and before the test.
BEFORE = (0.7, 0.85)


@dataclass(frozen=True)
class Labelling:
    """The dataset's options of the same names."""

    labels: Any
    label: str | None
    rule: rules.Rule | None
    label_columns: list[Any] | None
    classes: list[str] | None
    split_times: list[Any] | None


@dataclass(frozen=True, eq=False)
class Labelled:
    """Labels in time, or else one label for each row of the entity's table.

    Attributes:
        validation: The first time of validation, if the labels have times.
    """

    in_time: LabelRows | None = None
    of_rows: labels.Labels | None = None
    stages: Array | None = None
    validation: float | None = None


def read(
    options: Labelling, entity: str, database: rules.Database, times: TimeReader, labelled: bool
) -> Labelled:
    """The labels. Unless ``labelled``, it is only made sure that none becomes a feature."""
    reader, table = times.reader, database.catalog.tables[entity]
    if not labelled:
        is_in_time = reader.memory.training.get("labels") == "in time"
        return Labelled(LabelRows.none() if is_in_time else None)
    split_times = options.split_times and [
        timescale.moment("split_times", time, database.unit) for time in options.split_times
    ]
    if split_times and (len(split_times) != 2 or split_times[0] >= split_times[1]):
        raise InputError("split_times are the start of validation, and then that of the test.")
    if options.rule is not None:
        return _in_time(rules.labels_by(options.rule, entity, database, reader, split_times), None)

    assign_by_name(table, "split")
    stages = reader.stages(table)
    if options.label is not None:
        table.assign("label", table.require("label", options.label))
        target = labels.from_columns(reader, table, options.classes)
    else:
        space = IdSpace(entity, table, joins.ids_of(database.catalog, reader, entity))
        file = reader.open(options.labels, "label", "the labels", [space.keys])
        columns = options.label_columns
        if len(columns) == 3 if columns else label_rows.time_column(reader, file) is not None:
            return _in_time(_from_file(options, file, space, database, times), split_times)
        static = LabelOptions(None, columns, None, options.classes)
        target, of_file = labels.from_file(reader, file, space, static)
        stages = stages if of_file is None else of_file
    reader.decide("labels", f"labels of {entity}: {target}", target.stated)
    if entity not in database.times:
        if split_times:
            raise InputError(f"split_times has no effect, since {entity} has no times. Set times.")
        return Labelled(None, target, stages)
    y = target.y.reshape(len(table), -1)
    has_label = np.asarray((~np.isnan(y) if target.is_regression else y >= 0).any(1))
    stages, validation = _split(database.times[entity], stages, split_times, has_label)
    return Labelled(None, target, stages, validation)


def _from_file(
    options: Labelling, file: Any, space: IdSpace, database: rules.Database, times: TimeReader
) -> LabelRows:
    reader, key = times.reader, database.catalog.primary.get(space.name, ())
    if not database.times:
        raise InputError(
            f"{file.name} dates its labels, but no table has times, so each label would see its "
            "future. Name the tables' columns in times, as in {orders: date}."
        )
    parts = [index for column in key if (index := file.search(column)) is not None]
    if 1 < len(key) == len(parts):  # the first stands for the id, and all are looked up
        file.roles |= dict.fromkeys(parts[1:], "more of the id")
    else:
        parts = []
    names = [*map(normalize, key[:1]), normalize(space.name).removesuffix("s") + "id"]
    label_rows.assign_roles(reader, file, options.label_columns, [*names, "entity", "entityid"])
    ids, dates = (reader.cells(file, role) for role in ("id", "time"))
    columns = key if parts else [file.headers[ids.index].name]
    rows = joins.rows_with(joins.values_of(reader, file, columns), space.keys)
    ids.refuse(rows < 0, f"which is no key of {space.name}. Correct it, or remove the row.")
    cutoffs = times.read(file, dates.index)
    dates.refuse(np.isinf(cutoffs), "but each label needs its time. Fill it in.")
    return label_rows.read(reader, file, rows, cutoffs, options.classes)


def _in_time(rows: LabelRows, split_times: list[float] | None) -> Labelled:
    stages, validation = _split(rows.times, rows.stages, split_times, np.ones(len(rows.rows), bool))
    return Labelled(replace(rows, stages=stages), validation=validation)


def _split(
    times: Array, stages: Array | None, split_times: list[float] | None, has_label: Array
) -> tuple[Array, float]:
    """Each label's stage, and the first time that training must know nothing of."""
    if stages is not None and split_times:
        raise InputError("split_times has no effect, since the labels have a split. Remove one.")
    if stages is None:
        distinct, counts = np.unique(times[has_label], return_counts=True)
        if not split_times and len(distinct) < 3:
            raise InputError(
                f"The labels have {len(distinct)} time(s), and a split needs three. Give it."
            )
        if not split_times:
            test = np.searchsorted(counts.cumsum(), BEFORE[1] * counts.sum(), "right").clip(
                2, len(distinct) - 1
            )
            val = np.searchsorted(counts.cumsum(), BEFORE[0] * counts.sum(), "right").clip(
                1, test - 1
            )
            split_times = [distinct[val], distinct[test]]
        stages = np.searchsorted(split_times, times, "right").astype(np.int8)
    elif 1 not in stages and len(np.unique(times[stages == 0])) > 1:  # the last fifth validates
        training = np.sort(times[stages == 0])
        start = max(training[4 * len(training) // 5], training[training > training[0]][0])
        stages = np.where((stages == 0) & (times >= start), 1, stages).astype(np.int8)
    return stages, float(times[(stages > 0) & has_label].min(initial=np.inf))
