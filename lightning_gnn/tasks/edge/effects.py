"""What the training labels say about each end of an edge, such as that a user rates highly."""

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from lightning_gnn.graph.timeline import Timeline

# An end counts as having so many more labels, all at the mean.
SHRINKAGE = 5.0
FOLDS, ROUNDS = 10, 8
# With more classes or targets than this, only the numbers of labels are given.
MAX_WIDTH = 32


def width_of(targets: dict) -> int:
    """The number of columns of one end's effect."""
    width = 1 if targets["kind"] == "binary" else targets["width"]
    return width if width <= MAX_WIDTH else 0


def as_numbers(y: Tensor, targets: dict) -> Tensor:
    """``[edges, width]`` the labels, with NaN for a missing one."""
    if not width_of(targets):
        return torch.zeros(len(y), 0)
    if targets["kind"] == "regression":
        return (y - y.new_tensor(targets["mean"])) / y.new_tensor(targets["scale"])
    if y.dim() == 1:
        return torch.eye(targets["width"])[y][:, -width_of(targets) :]
    return y.where(y >= 0, torch.nan)


def centred(y: Tensor, targets: dict) -> Array:
    """``as_numbers`` around the ``centre`` of the training labels. A missing one is 0."""
    values = as_numbers(y, targets)
    return (values - values.new_tensor(targets.get("centre", []))).nan_to_num(0).double().numpy()


def fitted(ends: Array, values: Array, asked: Array, num_nodes: int) -> Array:
    """``[asked, 2, width + 1]`` each end's bias by ridge regression, and its count of labels."""
    counts = np.stack([np.bincount(ends[:, side], minlength=num_nodes) for side in (0, 1)])
    biases = np.zeros((2, num_nodes, values.shape[1]))
    for side in (0, 1) * ROUNDS:
        residuals = values - biases[1 - side, ends[:, 1 - side]]
        for column, residual in enumerate(residuals.T):
            sums = np.bincount(ends[:, side], residual, num_nodes)
            biases[side, :, column] = sums / (counts[side] + SHRINKAGE)
    return _with_counts(biases[(0, 1), asked], counts[(0, 1), asked])


def out_of_fold(ends: Array, values: Array, num_nodes: int) -> Array:
    """``fitted`` for the training edges themselves, none of which sees its own label."""
    folds = np.random.default_rng(0).permutation(len(ends)) % FOLDS
    effects = np.zeros((len(ends), 2, values.shape[1] + 1), np.float32)
    for inside in (folds == fold for fold in range(FOLDS)):
        effects[inside] = fitted(ends[~inside], values[~inside], ends[inside], num_nodes)
    return effects


def so_far(
    ends: Array, values: Array, times: Array, asked: Array, cutoffs: Array, num_nodes: int
) -> Array:
    """``[asked, 2, width + 1]`` each end's shrunk mean label before a cut-off, and their count."""
    means, counts = [], []
    for side in (0, 1):
        line = Timeline.of(ends[:, side], times, num_nodes)
        sums = np.vstack([np.zeros((1, values.shape[1])), values[line.order].cumsum(0)])
        first, last = line.rowptr[asked[:, side]], line.ends(asked[:, side], cutoffs)
        means.append((sums[last] - sums[first]) / (last - first + SHRINKAGE)[:, None])
        counts.append(last - first)
    return _with_counts(np.stack(means, 1), np.stack(counts, 1))


def _with_counts(effects: Array, counts: Array) -> Array:
    return np.concatenate([effects, np.log1p(counts)[..., None] / 4], 2).astype(np.float32)
