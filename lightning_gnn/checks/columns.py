"""Features and labels as named columns of numbers, for the checks that look for leaks in them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy import ndarray as Array
from scipy import sparse
from torch import Tensor

from lightning_gnn.graph import Column, Graph, features

# The fewest and the most items of a stage that are looked at, and the most classes or targets.
MIN_ITEMS = 10
MAX_ITEMS = 5000
MAX_CLASSES = 100


def label_columns(
    targets: Mapping[str, Any], labels: list[Tensor]
) -> tuple[list[Array], list[str] | None]:
    """Each tensor of labels as ``[items, columns]``, and the columns' names if they are classes.

    A missing label is NaN. Single classes become one-hot, over the most frequent of ``labels[0]``.
    """
    if labels[0].dim() == 1 and not labels[0].is_floating_point():
        classes, counts = labels[0].unique(return_counts=True)
        classes = classes[counts.argsort(descending=True, stable=True)[:MAX_CLASSES]]
        columns = [(y[:, None] == classes).double().numpy() for y in labels]
        codes = classes.tolist()
    else:
        columns = [y.reshape(len(y), -1)[:, :MAX_CLASSES].double().numpy() for y in labels]
        if targets.get("kind") != "multilabel":
            return columns, None
        columns = [np.where(y < 0, np.nan, y) for y in columns]
        codes = range(columns[0].shape[1])
    names = targets.get("classes")
    return columns, [repr(names[code] if names else code) for code in codes]


def feature_rows(graph: Graph, nodes: Tensor) -> sparse.csr_array:
    """``[nodes, features]`` in double precision. The graph must have features."""
    assert graph.features is not None
    x = features.take(graph.features, nodes)
    if isinstance(x, features.SparseRows):
        return sparse.csr_array((x.values.double(), x.csr.col, x.csr.rowptr), x.shape)
    return sparse.csr_array(features.dense(x).double().numpy())


def feature_name(columns: tuple[Column, ...], index: int) -> str:
    """Names a column of the feature matrix, after the table's column that it encodes if any."""
    offset = index
    for column in columns:
        if offset < column.width:
            return f"feature {column}" + (f" = {column.values[offset]!r}" if column.values else "")
        offset -= column.width
    return f"feature in column {index}"


def centered(y: Array) -> Array:
    """Each column minus its mean, with 0 for NaN."""
    return np.nan_to_num(y - np.nanmean(np.where(np.isnan(y).all(0), 0, y), 0))


def correlations(x: sparse.sparray, y: Array) -> Array:
    """``[features, targets]`` Pearson correlations, which are 0 where either side is constant."""
    y = centered(y)
    sum_of_squares = np.maximum(x.multiply(x).sum(0) - x.sum(0) ** 2 / len(y), 0)
    scale = np.sqrt(sum_of_squares[:, None] * (y**2).sum(0))
    return np.divide(x.T @ y, scale, np.zeros_like(scale), where=scale > 1e-9)
