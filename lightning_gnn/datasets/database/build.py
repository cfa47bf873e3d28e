"""The steps from a database's tables to a graph."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy import ndarray as Array

from lightning_gnn.datasets.database import joins, keys, labelling, row_times, rules
from lightning_gnn.datasets.database.catalog import Catalog, Key
from lightning_gnn.datasets.database.features import TableEncoder
from lightning_gnn.datasets.database.holding import Holding
from lightning_gnn.datasets.database.labelling import Labelled, Labelling
from lightning_gnn.datasets.tables.reader import Reader, stage_masks
from lightning_gnn.graph import Column, Graph, Names, Schema, timescale
from lightning_gnn.graph.label_rows import IS_ENTITY

# A date column may be a table's time if this share of its rows would be seen before their dates.
LATE_SHARE = 0.01
CHUNK_ROWS = 1 << 22


@dataclass(frozen=True)
class Structure:
    """The dataset's options of the same names."""

    entity: str | None
    keys: Mapping[str, Any]
    times: Mapping[str, Any]
    time_unit: str | None
    allow_dangling: bool
    kinds: Mapping[str, str]


def build_graph(
    catalog: Catalog,
    reader: Reader,
    options: Structure,
    labels: Labelling | None,
    labelled: bool,
    holding: Holding,
) -> Graph:
    """A node for each row, and two edges for each filled key. The catalog loses its tables."""
    origins = keys.settle(catalog, reader, options.keys)
    links = {
        k: joins.parent_rows(catalog, reader, k, options.allow_dangling) for k in catalog.foreign
    }
    time_reader = row_times.TimeReader(reader, options.time_unit)
    times, time_origins = row_times.of_all_tables(catalog, links, options.times, time_reader)
    database = rules.Database(catalog, links, times, time_reader.result_unit)
    entity = options.entity and catalog.require("entity", options.entity)
    found = Labelled()
    if entity and labels:
        found = labelling.read(labels, entity, database, time_reader, labelled)
    _note_labels(reader, database, found)

    sizes = {name: len(table) for name, table in catalog.tables.items()}
    starts = dict(zip(sizes, np.cumsum([0, *sizes.values()]).tolist(), strict=False))
    count = sum(sizes.values())
    attributes: dict[str, Any] = {"node_type": np.arange(len(sizes)).repeat(list(sizes.values()))}
    if times:
        attributes["node_time"] = _node_times(sizes, times, found)
    if entity:
        attributes |= _of_entity(
            found, slice(starts[entity], starts[entity] + sizes[entity]), count
        )

    kinds: dict[str, dict[int, str]] = {name: {} for name in sizes}
    for text, kind in options.kinds.items():
        for name, index in catalog.matching("kinds", text, not reader.trained):
            kinds[name][index] = kind
    ids: list[pa.Array] = []
    columns: list[Any] = []

    def blocks() -> Iterator[Any]:
        for name in sizes:
            ids.append(joins.ids_of(catalog, reader, name))
            _describe_table(reader, database, name, origins, time_origins.get(name))
            yield _features(reader, database, name, kinds[name], found, columns)
            del catalog.tables[name]
            pa.default_memory_pool().release_unused()

    x = holding.features(blocks())
    reader.check_text_model()
    reader.memory.decided["rows"] = json.dumps(sizes)
    relations = tuple(name for key in links for name in (str(key), f"reverse of {key}"))
    reading = tuple(sorted(reader.memory.decided.items()))
    named = found.of_rows or (found.in_time and found.in_time.labels)
    graph = Graph(
        [[], []],
        x,
        node_attrs={name: torch.from_numpy(values) for name, values in attributes.items()},
        schema=Schema(tuple(sizes), relations, tuple(columns), (), reading),
        names=Names(pa.concat_arrays(ids), named.classes if named else ()),
    )
    graph.decisions = tuple(reader.decisions)
    if entity and found.in_time:
        label_rows = replace(found.in_time, times=_whole(found.in_time.times))
        graph = label_rows.added_to(graph, starts[entity])
    num_edges = 2 * sum(int((rows >= 0).sum()) for rows in links.values())
    return holding.with_edges(graph, partial(_edges, links, starts), num_edges) if links else graph


def _note_labels(reader: Reader, database: rules.Database, found: Labelled) -> None:
    """Say what the labels' times mean for the features, and let a model remember it."""
    decided, trained = reader.memory.decided, reader.memory.training
    if reader.trained:
        decided |= {k: trained[k] for k in ("labels", "ages") if k in trained}
    elif found.validation is not None:
        decided |= {"labels": "in time" if found.in_time else "of rows", "ages": "yes"}
        first = (
            timescale.shown(found.validation, database.unit)
            if found.validation < np.inf
            else "the end"
        )
        reader.decide("scaling", f"scaling and vocabularies come from the rows before {first}")
    if found.in_time and len(found.in_time.times):
        timed = {f"the times of {n}": t[np.isfinite(t)] for n, t in database.times.items()}
        if conflict := timescale.rounding_conflict(timed, found.in_time.times):
            remedy = "Round the labels' times down, or give those rows a time of day."
            reader.doubt("time of rows", conflict.text.replace("edges", "rows"), remedy)


def _node_times(sizes: Mapping[str, int], times: Mapping[str, Array], found: Labelled) -> Array:
    """What has always existed is dated just before everything else."""
    joined = np.concatenate(
        [times.get(n, np.full(size, row_times.ALWAYS)) for n, size in sizes.items()]
    )
    is_timed = np.isfinite(joined)
    earliest = np.inf if found.in_time is None else found.in_time.times.min(initial=2**62)
    joined[~is_timed] = min(earliest, joined.min(where=is_timed, initial=2**62)) - 1
    return _whole(joined)


def _whole(times: Array) -> Array:
    return times.astype(np.int64) if (times % 1 == 0).all() else times


def _of_entity(found: Labelled, nodes: slice, count: int) -> dict[str, Array]:
    attributes = {IS_ENTITY: np.zeros(count, bool)}
    attributes[IS_ENTITY][nodes] = True
    if found.of_rows is not None:
        attributes["y"] = found.of_rows.scatter(nodes, count)
    if found.stages is not None:
        stages = np.full(count, -1, np.int8)
        stages[nodes] = found.stages
        attributes |= stage_masks(stages)
    return attributes


def _edges(
    links: Mapping[Key, Array], starts: Mapping[str, int]
) -> Iterator[tuple[Array, Array, int]]:
    """For each key in turn, the edges to the rows that it names, and then their reverses."""
    for number, (key, rows) in enumerate(links.items()):
        for is_reverse, first in product((False, True), range(0, len(rows), CHUNK_ROWS)):
            children = first + np.flatnonzero(rows[first : first + CHUNK_ROWS] >= 0)
            child, parent = children + starts[key.child], rows[children] + starts[key.parent]
            yield (parent, child, 2 * number + 1) if is_reverse else (child, parent, 2 * number)


def _describe_table(
    reader: Reader,
    database: rules.Database,
    name: str,
    origins: Mapping[Key, str],
    time: str | None,
) -> None:
    catalog = database.catalog
    key = f"key {', '.join(catalog.primary[name])}" if name in catalog.primary else "no key"
    when = f"; time: {time}" if time else "; has always existed" * bool(database.times)
    reader.decide("table", f"{name}: {len(catalog.tables[name]):,} rows; {key}{when}")
    for link, rows in database.links.items():
        if link.child == name:
            gaps = {"empty": joins.EMPTY, "dangling": joins.DANGLING}
            counted = (
                f", {n:,} {what}" for what, code in gaps.items() if (n := (rows == code).sum())
            )
            reader.decide(
                "keys",
                f"  {', '.join(link.columns)} -> {link.parent} ({origins[link]}{''.join(counted)})",
            )


def _features(
    reader: Reader,
    database: rules.Database,
    name: str,
    kinds: dict[int, str],
    found: Labelled,
    all_columns: list[Column],
) -> Any:
    """The table's matrix. Its columns are added to ``all_columns``."""
    table = database.catalog.tables[name]
    times = database.times.get(name, np.full(len(table), row_times.ALWAYS))
    known = np.flatnonzero(times < (np.inf if found.validation is None else found.validation))
    has_ages = "ages" in reader.memory.decided
    per_second = timescale.PER_SECOND.get(database.unit, 0)
    encoder = TableEncoder(reader, name, table, known, times if has_ages else None, per_second)
    start = len(reader.decisions)
    columns, matrix, left_out = encoder.encoded(kinds)
    details = reader.decisions[start:]
    del reader.decisions[start:]
    if listed := [
        _described(c) for c in columns if table.search(c.name) in table.free and c.kind != "type"
    ]:
        reader.decide("features", f"  features: {', '.join(listed)}")
    reader.decisions.extend(details)
    if left_out:
        reasons = "; ".join(f"{', '.join(names)} ({why})" for why, names in left_out.items())
        reader.decide("features", f"  left out: {reasons}")
    refers = any(key.child == name != key.parent for key in database.links)
    if refers and found.validation is not None and not table.has("time") and per_second:
        _doubt_late_dates(reader, encoder, columns, found.validation)
    all_columns += columns
    return matrix


def _described(column: Column) -> str:
    has_count = column.kind in ("category", "list", "vector")
    return f"{column.name} ({column.kind}{f' of {column.width:,}' * has_count})"


def _doubt_late_dates(
    reader: Reader, encoder: TableEncoder, columns: list[Column], validation: float
) -> None:
    """A table of events that ``times`` leaves out would show its future to every label."""
    table, times = encoder.table, encoder.times
    for column in columns if times is not None else ():
        if column.kind == "age" and (index := table.search(column.name)) is not None:
            dates = reader.cells(table, index).parse("date") * encoder.per_second
            if np.mean((dates > times) & (dates >= validation)) > LATE_SHARE:
                reader.doubt(
                    "time of rows",
                    f"Rows of {encoder.name} are seen before their {column.name!r}, which lies in "
                    "validation or later.",
                    f"If that is when they came, add {{{encoder.name}: {column.name}}} to times.",
                )
