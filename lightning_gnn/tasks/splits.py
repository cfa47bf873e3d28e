"""Ways to divide items into parts: by a dataset's masks, at random, by class or by time."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from lightning_gnn.errors import InputError

STAGES = ("train", "val", "test")
MASKS = ("train_mask", "val_mask", "test_mask")
# The default fractions of a split by time.
BY_TIME = (0.7, 0.15, 0.15)


def check_fractions(fractions: Sequence[float] | None) -> None:
    """Refuse fractions that do not divide the items into three parts."""
    if fractions is not None and (
        len(fractions) != 3 or min(fractions) <= 0 or not abs(sum(fractions) - 1) <= 1e-6
    ):
        raise InputError(
            f"fractions={fractions!r} cannot work. Give three positive numbers that sum to 1."
        )


def read_masks(
    attributes: dict[str, Tensor], index: int, unit: str, ids: Tensor
) -> dict[str, Tensor]:
    """The dataset's boolean masks by stage, checked to be disjoint. Only ``train`` is required.

    Args:
        attributes: Of the nodes or graphs. A mask has one column, or one for each of many splits.
        index: Which of those splits to read.
        unit: ``node`` or ``graph``, for messages.
        ids: The user's index of each node or graph, for messages.
    """
    if "train_mask" not in attributes:
        raise InputError(
            "The data has no train_mask. Give it one, or use split='stratified' or 'random'."
        )
    masks = {
        stage: attributes[name].reshape(len(ids), -1)
        for stage, name in zip(STAGES, MASKS, strict=True)
        if name in attributes
    }
    widths = {mask.shape[1] for mask in masks.values()} - {1}
    if len(widths) > 1:
        raise InputError(f"The masks hold {sorted(widths)} splits. Give each the same number.")
    num_splits = max(widths, default=1)
    if index >= num_splits:
        raise InputError(
            f"split_index={index}, but the data has {num_splits} split(s). "
            f"Use 0 to {num_splits - 1}."
        )
    for stage, columns in masks.items():
        mask = columns[:, index if columns.shape[1] > 1 else 0]
        if mask.dtype is not torch.bool and ((mask != 0) & (mask != 1)).any():
            raise InputError(f"{stage}_mask has values other than 0 and 1. Give a boolean mask.")
        masks[stage] = mask.bool()
    for first, second in combinations(masks, 2):
        shared = ids[masks[first] & masks[second]]
        if len(shared):
            raise InputError(
                f"{first}_mask and {second}_mask overlap in {len(shared):,} {unit}(s), first in "
                f"{unit} {int(shared[0])}, so scores would be too high. Make the masks disjoint, "
                "or use split='stratified'.",
                check="disjoint_splits",
            )
    return masks


def time_cuts(times: np.ndarray, fractions: Sequence[float]) -> np.ndarray:
    """The last time of each part but the last, so ``cuts.searchsorted(time)`` is a time's part.

    Equal times stay together, and no part is empty if there are enough distinct times.
    """
    distinct, counts = np.unique(times, return_counts=True)
    ideal_ends = np.cumsum(fractions)[:-1] * len(times)
    cuts = [-1]
    for part, end in enumerate(ideal_ends):
        nearest = int(np.abs(counts.cumsum() - end).argmin())
        latest = len(distinct) - 1 - len(ideal_ends) + part  # leaves a time for each later part
        cuts.append(max(cuts[-1] + 1, min(nearest, latest)))
    return distinct[np.minimum(cuts[1:], len(distinct) - 1)]


def by_fractions(
    items: Tensor, fractions: Sequence[float], seed: int, classes: Tensor | None = None
) -> list[Tensor]:
    """Random parts of the given relative sizes, each sorted.

    With ``classes``, one for each item, the parts are stratified. A class that is too small for
    all parts goes to the first.
    """
    order = np.random.default_rng(seed).permutation(len(items))
    if classes is not None:
        # Spread each class evenly over [0, 1), so that any cut takes its share of it.
        shuffled = classes.numpy()[order]
        rank = ranks(shuffled)
        position = np.where(rank == 0, 0, (rank + 0.5) / np.bincount(shuffled)[shuffled])
        order = order[position.argsort(kind="stable")]
    cuts = np.round(np.cumsum(fractions)[:-1] / sum(fractions) * len(items)).astype(int)
    return [items[part].sort().values for part in np.split(order, cuts)]


def per_class(items: Tensor, classes: Tensor, train: int, val: int, seed: int) -> list[Tensor]:
    """Draw ``train`` and ``val`` items of each class. The rest are for testing."""
    for label, size in enumerate(classes.bincount().tolist()):
        if 0 < size < train + val:
            raise InputError(
                f"Class {label} has {size} labelled items, fewer than train_per_class + "
                f"val_per_class = {train + val}. Lower them, or use split='stratified'."
            )
    order = np.random.default_rng(seed).permutation(len(items))
    part = np.digitize(ranks(classes.numpy()[order]), [train, train + val])
    return [items[order[part == i]].sort().values for i in range(3)]


def ranks(classes: np.ndarray) -> np.ndarray:
    """For each item, the number of earlier items of the same class."""
    sizes = np.bincount(classes)
    class_starts = np.repeat(sizes.cumsum() - sizes, sizes)
    rank = np.empty(len(classes), int)
    rank[classes.argsort(kind="stable")] = np.arange(len(classes)) - class_starts
    return rank
