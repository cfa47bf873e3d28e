"""Look the values of keys up."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy import ndarray as Array

from lightning_gnn._tabular.cells import all_match, factorize, per_cell
from lightning_gnn._tabular.table import Table
from lightning_gnn.datasets.database.catalog import Catalog, Key
from lightning_gnn.datasets.tables.reader import Reader
from lightning_gnn.errors import InputError
from lightning_gnn.graph.ids import positions

EMPTY, DANGLING = -1, -2
SEPARATOR = "|"


def values_of(reader: Reader, table: Table, columns: Sequence[str]) -> pa.Array:
    """A key's values as text, with null where a part is missing. Several parts are joined."""
    parts = []
    for column in columns:
        text = reader.cells(table, table.require("keys", column)).text().cast(pa.large_string())
        if all_match(text[:1000], r"^-?\d+\.0$") and all_match(text, r"^-?\d+\.0$"):
            text = pc.utf8_slice_codeunits(text, 0, -2)  # a data frame's integers with gaps
        if len(columns) > 1:
            text = pc.replace_substring_regex(text, r"([\\|])", r"\\\1")
        parts.append(text)
    if len(parts) > 1:
        parts = [pc.binary_join_element_wise(*parts, pa.scalar(SEPARATOR, pa.large_string()))]
    return parts[0].combine_chunks()


def is_unique(reader: Reader, table: Table, columns: Sequence[str]) -> bool:
    """Whether every row has a value of its own."""
    first = table.columns[table.require("keys", columns[0])]
    if len(columns) == 1 and pa.types.is_integer(first.type) and not first.null_count:
        return bool(np.diff(np.sort(first.to_numpy())).all())
    values = values_of(reader, table, columns)
    return not values.null_count and len(values.unique()) == len(values)


def rows_with(wanted: pa.Array, known: pa.Array) -> Array:
    """Each wanted value's position among the known ones, or ``EMPTY`` or ``DANGLING``."""
    distinct, codes = factorize(wanted)
    rows = positions(distinct, known.fill_null(""))
    return per_cell(np.where(rows < 0, DANGLING, rows), codes, EMPTY).astype(np.int32)


def found_share(catalog: Catalog, reader: Reader, key: Key) -> float:
    """The share of a key's distinct values that its parent has, in a sample; NaN without any."""
    child = catalog.tables[key.child]
    indices = [child.require("keys", column) for column in key.columns]
    if any(pa.types.is_nested(child.columns[index].type) for index in indices):
        return math.nan
    sample = child.select(np.arange(0, len(child), len(child) // 100_000 + 1), indices)
    distinct = values_of(reader, sample, key.columns).drop_null().unique()
    known = values_of(reader, catalog.tables[key.parent], key.targets)
    return float((rows_with(distinct, known) >= 0).mean()) if len(distinct) else math.nan


def parent_rows(catalog: Catalog, reader: Reader, key: Key, allow_dangling: bool) -> Array:
    """``[child's rows]`` the row that each refers to, or a negative number."""
    child, parent = catalog.tables[key.child], catalog.tables[key.parent]
    known = values_of(reader, parent, key.targets)
    codes = factorize(known)[1]
    first_rows = np.unique(codes, return_index=True)[1]
    is_repeat = codes >= 0
    is_repeat[first_rows] = False
    reader.cells(parent, parent.require("keys", key.targets[0])).refuse(
        is_repeat, f"as in an earlier row, so {key} is ambiguous. Keep one row, or correct keys."
    )
    rows = rows_with(values_of(reader, child, key.columns), known)
    if not allow_dangling:
        reader.cells(child, child.require("keys", key.columns[0])).refuse(
            rows == DANGLING,
            f"which {key.parent} lacks. Correct the dangling key(s), or set allow_dangling to "
            "keep their rows without that edge.",
        )
    return rows


def ids_of(catalog: Catalog, reader: Reader, name: str) -> pa.Array:
    """The id of each row: its primary key, or else its number from 1."""
    table = catalog.tables[name]
    if name not in catalog.primary:
        return pa.array(np.arange(1, len(table) + 1)).cast(pa.large_string())
    ids = values_of(reader, table, catalog.primary[name])
    if ids.null_count:
        row = int(np.argmax(ids.is_null()))
        raise InputError(f"{table.locate(row)} has no primary key. Fill it in, or correct keys.")
    return ids
