"""Standardise the named columns of a feature matrix, and convert it to other columns."""

import re
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from lightning_gnn.errors import InputError, warn
from lightning_gnn.graph import virtual
from lightning_gnn.graph.features import SparseRows
from lightning_gnn.graph.schema import SCALED, Column, rows_by_type, starts

# Dense rows are converted this many at a time, which bounds the temporary memory.
_CHUNK_ROWS = 1 << 14
# The least rows that stand for a matrix in parts.
SAMPLE_ROWS = 10_000
# No training row of fewer than 100 million can lie so many standard deviations from their mean.
MAX_DEVIATIONS = 1e4


def fit_scaling(
    x: Tensor | SparseRows | None,
    columns: Sequence[Column],
    is_training: np.ndarray | bool = True,
    types: Tensor | None = None,
    type_names: Sequence[str] = (),
) -> tuple[Column, ...]:
    """The columns of ``x``, with the mean and standard deviation of its training rows.

    Missing values and the rows of other node types do not count. A column without a value in any
    training row is fitted to all its values.
    """
    if not any(column.kind in SCALED for column in columns):
        return tuple(columns)
    if x is not None and (sample := _sample_rows(x, is_training)) is not None:
        x, is_training = x[sample], True  # type: ignore[index]
        types = None if types is None else types[sample]
    matrix = _as_matrix(x)
    if sparse.issparse(matrix):
        matrix = matrix.tocsc()
    fitted = []
    for column, start in starts(columns):
        if column.kind in SCALED:
            values = matrix[:, start : start + column.width]
            values = values.toarray() if sparse.issparse(values) else values
            rows = values[:, -1] == 0 if column.flagged else np.ones(len(values), bool)
            if column.owner and types is not None:
                rows &= types.numpy() == type_names.index(column.owner)
            if (rows & is_training).any():
                rows &= is_training
            numbers = values[rows, 0].astype(np.float64) if rows.any() else np.zeros(1)
            deviation = float(numbers.std()) if np.ptp(numbers) else 1.0
            mean = column.mean + column.scale * float(numbers.mean())
            scale = column.scale * deviation
            # A constant column would keep its rough scale, which may be a rounding error too.
            spread = numbers if np.ptp(numbers) else np.append(numbers[0], numbers[0] + 1)
            if is_constant(column.mean + column.scale * spread):
                scale = max(1.0, abs(mean))
            column = replace(column, mean=mean, scale=scale)
        fitted.append(column)
    return tuple(fitted)


def is_constant(values: np.ndarray) -> bool:
    """Whether numbers differ at most by rounding errors, such as 0.3 and 0.1 + 0.2 do."""
    if not len(values):
        return True
    size, spread = np.abs(values).max(), np.ptp(values)
    # Errors of single precision, or around 0, look like small differences but for being few.
    is_tiny = spread < min(0.5, 1e-6 * size) or size < 1e-12
    return bool(spread <= 1e-14 * size or (is_tiny and len(np.unique(values)) <= 32))


def warn_of_outliers(x: Tensor | SparseRows | None, columns: Sequence[Column]) -> None:
    """A standardised number that is far beyond all of training swamps the other features."""
    scaled = [(column, start) for column, start in starts(columns) if column.kind in SCALED]
    if x is None or not scaled or not x.shape[0]:
        return
    matrix = _as_matrix(x)
    extremes = [matrix.max(0), -matrix.min(0)]
    sizes = np.maximum(*(e.toarray().ravel() if sparse.issparse(e) else e for e in extremes))
    column, start = max(scaled, key=lambda entry: sizes[entry[1]])
    if sizes[start] > MAX_DEVIATIONS:
        warn(
            f"The feature {column} has a value {sizes[start]:.3g} standard deviations from its "
            f"training mean, {column.mean:.6g}. Check its unit; list a marker for missing values "
            "in na."
        )


def convert_columns(
    x: Tensor | SparseRows | None,
    num_rows: int,
    have: Sequence[Column],
    want: Sequence[Column],
    node_types: Sequence[str],
) -> Any:
    """``x``, whose columns are ``have``, in the order and scale of ``want``; None without any.

    The result is ``[x, 1] @ transform``, where the constant column of ones shifts the means.
    """
    matrix = np.zeros((num_rows, 0), np.float32) if x is None else _as_matrix(x)
    entries = _transform_entries(have, want, node_types, np.asarray((matrix != 0).sum(0)).ravel())
    if not (width := sum(column.width for column in want)):
        return None
    rows, cols, values = np.array(entries).reshape(-1, 3).T
    shape = sum(column.width for column in have) + 1, width
    transform = sparse.csr_array((values, (rows.astype(int), cols.astype(int))), shape)
    transform.eliminate_zeros()
    if isinstance(x, virtual.VirtualTensor):

        def read(index: Tensor) -> Tensor:
            return _transformed(_as_matrix(x.rows(index)), transform)

        return virtual.VirtualTensor.through(x, (num_rows, width), torch.float32, read)
    return _transformed(matrix, transform)


def _transformed(matrix: Any, transform: sparse.csr_array) -> Any:
    """The product of the rows, each with a 1 appended, and ``transform``."""
    num_rows, width = matrix.shape[0], transform.shape[1]
    ones = np.ones((num_rows, 1), np.float32)
    if sparse.issparse(matrix):
        extended = sparse.hstack([matrix, sparse.csr_array(ones)], "csr")
        converted = (extended @ transform).astype(np.float32)
        converted.sort_indices()
        return rows_by_type([converted])
    out = np.empty((num_rows, width), np.float32)
    for first in range(0, num_rows, _CHUNK_ROWS):
        chunk = slice(first, first + _CHUNK_ROWS)
        out[chunk] = np.hstack([matrix[chunk], ones[chunk]]) @ transform
    return torch.from_numpy(out)


def _transform_entries(
    have: Sequence[Column], want: Sequence[Column], node_types: Sequence[str], nonzeros: np.ndarray
) -> list[tuple[int, int, float]]:
    """The (input position, output position, factor) of each entry of the transform."""
    unread = {column.key: (column, start) for column, start in starts(have)}
    # A type's mean is shifted by its marker, so that the rows of other types stay 0.
    markers = {column.owner: start for column, start in unread.values() if column.kind == "type"}
    constant = sum(column.width for column in have)
    entries: list[tuple[int, int, float]] = []
    for column, to in starts(want):
        if column.owner and column.owner not in node_types:
            continue
        source, start = unread.pop(column.key, (None, 0))
        if source is None or (source.kind, source.size) != (column.kind, column.size):
            actual = f"a {source.kind} of {source.size}" if source else "no such column"
            raise InputError(
                f"The model reads the feature {column}, a {column.kind} of {column.size}, but the "
                f"data has {actual}. Give it the columns of the training data."
            )
        if column.kind in ("category", "list"):
            outputs = value_positions(source.values, column.values)
            entries += [
                (i, to + output, 1) for i, output in enumerate(outputs, start) if output >= 0
            ]
            inputs = zip(enumerate(source.values, start), outputs, strict=True)
            if new := [unknown for unknown, output in inputs if output < 0]:
                warn(
                    f"The feature {column} has {len(new):,} value(s) that the model does not know, "
                    f"such as {new[0][1]!r}, in {sum(nonzeros[i] for i, _ in new):,} place(s). "
                    "They count as missing."
                )
            continue
        shift = (source.mean - column.mean) / column.scale
        entries += [(start + i, to + i, source.scale / column.scale) for i in range(column.size)]
        entries.append((markers.get(column.owner, constant), to, shift))
        if source.flagged:
            entries.append((start + 1, to, -shift))  # a missing value stays 0
            if column.flagged:
                entries.append((start + 1, to + 1, 1))
            else:
                warn(
                    f"The feature {column} is missing in {nonzeros[start + 1]:,} row(s), and never "
                    "was in training. They get the training mean, or false."
                )
    if unread:
        names = ", ".join(str(column) for column, _ in unread.values())
        warn(f"The model does not read the feature(s) {names}.")
    return entries


def value_positions(values: Sequence[str], known: Sequence[str]) -> list[int]:
    """Where each category or class is among the known ones, in any spelling; or -1."""
    exact = {value: position for position, value in enumerate(known)}
    equivalent: dict[Any, list[int]] = {}
    if not exact.keys() >= set(values):
        for position, value in enumerate(known):
            equivalent.setdefault(_meaning(value), []).append(position)

    def position_of(value: str) -> int:
        matches = [exact[value]] if value in exact else equivalent.get(_meaning(value), [])
        return matches[0] if len(matches) == 1 else -1

    return list(map(position_of, values))


def _meaning(value: str) -> Any:
    """Formats write one value as 2, 2.0 or 2.00, and as True or true. But 02 is a code."""
    value = value.strip()
    if re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d{1,3})?", value):
        return Decimal(value)
    return value.casefold() if value.casefold() in ("true", "false") else value


def _sample_rows(x: Tensor | SparseRows, among: np.ndarray | bool = True) -> Tensor | None:
    """Evenly spaced rows of a matrix in parts that is too large to read whole; else None."""
    if not isinstance(x, virtual.VirtualTensor) or x.nbytes <= virtual.WHOLE_BYTES:
        return None
    count = max(SAMPLE_ROWS, virtual.WHOLE_BYTES * len(x) // x.nbytes)
    if isinstance(among, bool):
        return torch.arange(0, len(x), -(-len(x) // count))
    rows = np.flatnonzero(among)
    return torch.from_numpy(rows[:: max(1, -(-len(rows) // count))].copy())


def _as_matrix(x: Tensor | SparseRows | None) -> Any:
    """Features in single precision, for NumPy or SciPy. Of a large one in parts, only a sample."""
    if isinstance(x, virtual.VirtualTensor):
        sample = _sample_rows(x)
        x = x[slice(None) if sample is None else sample]
    if isinstance(x, SparseRows):
        return sparse.csr_array(
            (x.values.float().numpy(), x.csr.col.numpy(), x.csr.rowptr.numpy()), x.shape
        )
    return None if x is None else x.float().numpy()
