"""Turn a column into features."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy import ndarray as Array
from scipy import sparse

from lightning_gnn._tabular import headers
from lightning_gnn._tabular.cells import Cells, composed, factorised, is_text
from lightning_gnn.errors import InputError
from lightning_gnn.graph.schema import Column, Encoded

KINDS = ("number", "boolean", "category", "list", "date")
MAX_CATEGORIES = 1_000_000
# Up to this many distinct values, a text column is a category even if few of them repeat.
FEW_CATEGORIES = 20


def encode(cells: Cells, owner: str, kind: str | None, chosen: bool) -> Encoded | str:
    """The features, or the reason to leave the column out.

    Args:
        cells: The column.
        owner: The node type of these rows.
        kind: How to read it, if that is known.
        chosen: Whether the user or a model asks for it, so that it is not left out.
    """
    heading, held = cells.table.headings[cells.index], cells.raw.type
    name = heading.name or f"column {cells.index}"
    kind = kind or (heading.kind if heading.kind in KINDS else None)
    if not chosen and (heading.kind == "ignore" or not heading.name):
        return "marked so" if heading.kind else "without a name"
    if pa.types.is_nested(held) and pa.types.is_nested(getattr(held, "value_type", held)):
        if chosen:
            raise InputError(f"{cells.table.title(cells.index)} holds {held}, which is no feature.")
        return "nested"
    if hasattr(held, "value_type") and not is_text(held.value_type) and kind != "list":
        return vectors(cells, name, owner)
    if kind == "list" or hasattr(held, "value_type") or (heading.kind == "array" and not kind):
        return indicators(Column(name, "list", owner), *lists(cells), cells)
    if kind is None and heading.kind != "text":
        kind, values = _measured(cells)
    elif kind in ("number", "boolean", "date"):
        read = {"number": cells.numbers, "boolean": cells.booleans, "date": cells.dates}[kind]
        values = read(True)
    if kind not in (None, "category"):
        assert values is not None
        known = values[~np.isnan(values)]
        if not chosen and (not len(known) or (len(known) == len(values) and not np.ptp(known))):
            return "constant" if len(known) else "empty"
        if not chosen and kind == "number" and (known % 1 == 0).all():
            if headers.is_id(name):
                return "an id"
            if headers.is_row_number(name) and len(np.unique(known)) == len(values):
                return "the row's number"
        return _quantity(cells, name, str(kind), owner, values)

    distinct, codes = cells.distinct()
    filled = int((codes >= 0).sum())
    if not kind and pc.any(pc.match_substring(distinct, "|")).as_py():
        items, rows, places = lists(cells)
        if 2 * len(items) <= len(rows) or len(items) <= FEW_CATEGORIES:
            return indicators(Column(name, "list", owner), items, rows, places, cells)
    if not chosen:
        if not filled or (len(distinct) == 1 and filled == len(codes)):
            return "constant" if filled else "empty"
        if len(distinct) == len(codes) or len(distinct) > max(FEW_CATEGORIES, filled / 2):
            return "mostly unique text"
    rows = np.flatnonzero(codes >= 0)
    return indicators(Column(name, "category", owner), distinct, rows, codes[rows], cells)


def _measured(cells: Cells) -> tuple[str | None, Array | None]:
    """What a column holds if it is not text. Numbers such as 00501 are codes."""
    held = cells.raw.type
    if not pa.types.is_temporal(held):
        if is_text(held) and pc.any(pc.match_substring_regex(cells.text(), r"^0\d+$")).as_py():
            return None, None
        if (values := cells.numbers()) is not None:
            flags = ((values == 0) | (values == 1) | np.isnan(values)).all()
            return "boolean" if flags else "number", values
        if (values := cells.booleans()) is not None:
            return "boolean", values
    return (None, None) if (values := cells.dates()) is None else ("date", values)


def _quantity(cells: Cells, name: str, kind: str, owner: str, values: Array) -> Encoded:
    """Centred and scaled roughly, so that single precision loses nothing that matters.

    That cancels out when the training rows are known and set the scale.
    """
    missing, mean, scale = np.isnan(values), 0.0, 1.0
    if kind != "boolean" and not missing.all():
        mean = float(np.median(values[~missing]))
        distances = np.abs(values[~missing] - mean)
        scale = float(np.median(distances[distances > 0])) if distances.any() else 1.0
    scaled = np.where(missing, 0, (values - mean) / scale)
    cells.refuse(np.abs(scaled) > 1e30, "far beyond the others. Correct it, or list it in na.")
    flagged = bool(missing.any())
    matrix = np.stack([scaled, missing][: 1 + flagged], 1).astype(np.float32)
    return Encoded(
        Column(name, kind, owner, flagged=flagged, mean=mean, scale=scale), matrix, cells.rows
    )


def lists(cells: Cells) -> tuple[pa.Array, Array, Array]:
    """The distinct items of ``a|b`` cells; and for each item its row and its place among them."""
    column = cells.raw
    if not hasattr(column.type, "value_type"):
        array = cells.table.headings[cells.index].kind == "array"
        column = pc.split_pattern(cells.text(), ";" if array else "|")
    column = column.combine_chunks()
    items = pc.utf8_trim_whitespace(pc.list_flatten(column).cast(pa.string()))
    if pc.all(pc.string_is_ascii(items)).as_py() is False:
        items = composed(items.fill_null(""))
    filled = pc.not_equal(items, "").fill_null(False)
    distinct, places = factorised(pa.chunked_array([items.filter(filled)]))
    return distinct, pc.list_parent_indices(column).filter(filled).to_numpy(), places


def indicators(
    column: Column, values: pa.Array, rows: Array, places: Array, cells: Cells
) -> Encoded:
    """A 1 for each value that a row has. The values are sorted, so rows' order does not matter."""
    if len(values) > MAX_CATEGORIES:
        raise InputError(
            f"{column.name!r} of {cells.table.name} has {len(values):,} distinct values, more than "
            f"the limit of {MAX_CATEGORIES:,}. Leave it out of the features."
        )
    order = pc.sort_indices(values).to_numpy()
    shape = len(cells.raw), len(values)
    matrix = sparse.csr_array((np.ones(len(rows), bool), (rows, order.argsort()[places])), shape)
    named = Column(column.name, column.kind, column.owner, tuple(values.take(order).to_pylist()))
    return Encoded(named, matrix.astype(np.float32), cells.rows)


def vectors(cells: Cells, name: str, owner: str) -> Encoded:
    column = cells.raw.combine_chunks()
    sizes = pc.list_value_length(column).fill_null(-1).to_numpy()
    cells.refuse(
        sizes != max(1, sizes.max()),
        "not a vector as long as the others. Correct it, or set kinds to make the column a list.",
    )
    matrix = np.asarray(pc.list_flatten(column).cast(pa.float32(), safe=False)).reshape(
        len(sizes), -1
    )
    cells.refuse(~np.isfinite(matrix).all(1), "with a missing or infinite entry. Correct it.")
    return Encoded(Column(name, "vector", owner, size=matrix.shape[1]), matrix, cells.rows)
