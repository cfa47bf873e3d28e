"""Standardise the named columns of a feature matrix, and convert it to other columns."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from lightning_gnn.errors import InputError, warn
from lightning_gnn.graph.features import SparseRows
from lightning_gnn.graph.schema import SCALED, Column, starts

# Dense rows are converted this many at a time, which bounds the temporary memory.
_CHUNK_ROWS = 1 << 14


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
            column = replace(column, mean=mean, scale=column.scale * deviation)
        fitted.append(column)
    return tuple(fitted)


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
    ones = np.ones((num_rows, 1), np.float32)
    if sparse.issparse(matrix):
        extended = sparse.hstack([matrix, sparse.csr_array(ones)], "csr")
        return (extended @ transform).astype(np.float32)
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
            outputs = {value: i for i, value in enumerate(column.values, to)}
            inputs = list(enumerate(source.values, start))
            entries += [(i, outputs[value], 1) for i, value in inputs if value in outputs]
            if new := [(i, value) for i, value in inputs if value not in outputs]:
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


def _as_matrix(x: Tensor | SparseRows | None) -> Any:
    """Features in single precision, for NumPy or SciPy."""
    if isinstance(x, SparseRows):
        return sparse.csr_array(
            (x.values.float().numpy(), x.csr.col.numpy(), x.csr.rowptr.numpy()), x.shape
        )
    return None if x is None else x.float().numpy()
