"""Turn a column into a matrix of features."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy import ndarray as Array
from scipy import sparse

from lightning_gnn._tabular import headers
from lightning_gnn._tabular.arrow_types import is_list_of_plain_values
from lightning_gnn._tabular.cells import Cells, any_match, factorize, is_text
from lightning_gnn.errors import InputError
from lightning_gnn.graph import ids
from lightning_gnn.graph.schema import Column, Encoded

KINDS = ("number", "boolean", "category", "list", "date")
DECLARED_KINDS = (*KINDS, "text")
MAX_CATEGORIES = 1_000_000
# Up to this many distinct values, a text column is a category even if few of them repeat.
FEW_CATEGORIES = 20
HASHED_WIDTH = 64


def encode(cells: Cells, name: str, kind: str | None, required: bool) -> Encoded | str:
    """The column's features, or the reason to leave it out.

    Args:
        cells: The column.
        name: The name of the features.
        kind: One of ``KINDS``, or None to take it from the header or the cells.
        required: Whether the user or a trained model asks for the column, so that it is kept.
    """
    header, dtype = cells.table.headers[cells.index], cells.raw.type
    if not kind and header.kind in KINDS:
        kind = header.kind
    if not required and (header.kind == "ignore" or not header.name):
        return "marked so" if header.kind else "without a name"
    if pa.types.is_nested(dtype) and not is_list_of_plain_values(dtype):
        if required:
            title = cells.table.title(cells.index)
            raise InputError(f"{title} holds {dtype}, which is no feature. Leave it out.")
        return f"nested: {dtype}"[:60]
    holds_lists = hasattr(dtype, "value_type")
    holds_texts = holds_lists and (is_text(dtype.value_type) or dtype.value_type == pa.null())
    if holds_lists and not holds_texts and kind != "list":
        matrix = stack_vectors(cells)
        return Encoded(Column(name, "vector", size=matrix.shape[1]), matrix)
    if holds_lists or (kind or header.kind) in ("list", "array"):
        return multi_hot(cells, name, "list", *split_lists(cells))

    if not kind and header.kind != "text":
        kind = _kind_of_quantity(cells)
    if kind in ("number", "boolean", "date"):  # one parser, whether the kind is guessed or known
        return _encode_quantity(cells, name, kind, cells.parse(kind), required)

    values, codes = cells.distinct()
    if not kind and any_match(values, r"\|"):
        items, rows, item_codes = split_lists(cells)
        if 2 * len(items) <= len(rows) or len(items) <= FEW_CATEGORIES:
            return multi_hot(cells, name, "list", items, rows, item_codes)
    rows = np.flatnonzero(codes >= 0)
    if not required:
        if not len(rows):
            return "empty"
        if len(values) == 1 and len(rows) == len(codes):
            return "constant"
        if len(values) == len(codes) or len(values) > max(FEW_CATEGORIES, len(rows) / 2):
            return "mostly unique text"
    return multi_hot(cells, name, "category", values, rows, codes[rows])


def _kind_of_quantity(cells: Cells) -> str | None:
    """The kind of a column that is not text. Numbers such as 00501 are text."""
    dtype = cells.raw.type
    if not pa.types.is_temporal(dtype):
        if is_text(dtype) and any_match(cells.text(), r"^0\d+$"):
            return None
        if (values := cells.numbers()) is not None:
            are_flags = ((values == 0) | (values == 1) | np.isnan(values)).all()
            return "boolean" if are_flags else "number"
        if cells.booleans() is not None:
            return "boolean"
    return None if cells.dates() is None else "date"


def _encode_quantity(
    cells: Cells, name: str, kind: str, values: Array, required: bool
) -> Encoded | str:
    """The values, and a second column that flags the missing ones if there are any."""
    missing = np.isnan(values)
    known, has_gaps = values[~missing], bool(missing.any())
    if not required:
        if not len(known):
            return "empty"
        if not has_gaps and not np.ptp(known):
            return "constant"
        if kind == "number" and (known % 1 == 0).all():
            if headers.is_id(name):
                return "an id"
            if headers.is_row_number(name) and len(np.unique(known)) == len(values):
                return "the row's number"
    # Centre and scale roughly, so that single precision loses nothing that matters. This cancels
    # out later, when the training rows are known and set the scale.
    center, scale = 0.0, 1.0
    if kind != "boolean" and len(known):
        center = float(np.median(known) if len(known) > 1 else known[0])
        distances = np.abs(known - center)
        if distances.any():
            scale = float(np.median(distances[distances > 0]))
    scaled = np.where(missing, 0, (values - center) / scale)
    cells.refuse(np.abs(scaled) > 1e30, "far beyond the others. Correct it, or list it in na.")
    matrix = np.stack([scaled, missing] if has_gaps else [scaled], 1).astype(np.float32)
    return Encoded(Column(name, kind, flagged=has_gaps, mean=center, scale=scale), matrix)


def split_lists(cells: Cells) -> tuple[pa.Array, Array, Array]:
    """The distinct items of list or ``a|b`` cells, and each occurrence's row and item code."""
    column = cells.raw
    if not hasattr(column.type, "value_type"):
        declared_array = cells.table.headers[cells.index].kind == "array"
        column = pc.split_pattern(cells.text(), ";" if declared_array else "|")
    column = column.combine_chunks()
    items = pc.utf8_trim_whitespace(pc.list_flatten(column).cast(pa.string())).fill_null("")
    items = ids.compose_accents(items)
    filled = pc.not_equal(items, "")
    values, codes = factorize(items.filter(filled))
    return values, pc.list_parent_indices(column).filter(filled).to_numpy(), codes


def multi_hot(
    cells: Cells, name: str, kind: str, values: pa.Array, rows: Array, codes: Array
) -> Encoded:
    """A sparse matrix with a row for each cell, and a 1 for each pair of ``rows`` and ``codes``.

    Its columns are the sorted ``values``, so they do not depend on the order of the rows.
    """
    if len(values) > MAX_CATEGORIES:
        raise InputError(
            f"{name!r} of {cells.table.name} has {len(values):,} distinct values, more than "
            f"the limit of {MAX_CATEGORIES:,}. Leave it out of the features."
        )
    order = pc.sort_indices(values).to_numpy()
    shape = len(cells.raw), len(values)
    matrix = sparse.csr_array((np.ones(len(rows), bool), (rows, order.argsort()[codes])), shape)
    column = Column(name, kind, values=tuple(values.take(order).to_pylist()))
    return Encoded(column, matrix.astype(np.float32))


def hashed(part: Encoded) -> Encoded:
    """Categories as sums of short codes of ±1, each of which is a hash of the value's text."""
    keys = ids.hashes(pa.array(part.column.values, pa.string()))
    bits = np.unpackbits(keys.astype("<u8").view(np.uint8)).reshape(len(keys), HASHED_WIDTH)
    codes = (2 * bits.astype(np.float32) - 1) / HASHED_WIDTH**0.5
    return Encoded(Column(part.column.name, "hashed", size=HASHED_WIDTH), part.matrix @ codes)


def stack_vectors(cells: Cells) -> Array:
    """A float32 matrix from cells that are lists of equally many finite numbers."""
    column = cells.raw.combine_chunks()
    sizes = pc.list_value_length(column).fill_null(-1).to_numpy()
    cells.refuse(
        sizes != max(1, sizes.max()),
        "not a vector as long as the others. Correct it, or set kinds to make the column a list.",
    )
    entries = pc.list_flatten(column).cast(pa.float32(), safe=False)
    matrix = np.asarray(entries).reshape(len(sizes), -1)
    cells.refuse(~np.isfinite(matrix).all(1), "with a missing or infinite entry. Correct it.")
    return matrix
