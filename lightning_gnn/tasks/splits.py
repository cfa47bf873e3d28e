"""Seeded splits of labelled items."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lightning_gnn.errors import InputError

STAGES = ("train", "val", "test")
BY_TIME = (0.7, 0.15, 0.15)


def check_fractions(fractions: Sequence[float] | None) -> None:
    if fractions is not None and (
        len(fractions) != 3 or min(fractions) <= 0 or not abs(sum(fractions) - 1) <= 1e-6
    ):
        raise InputError(
            f"fractions={fractions!r} cannot work. Give three positive numbers that sum to 1."
        )


def time_cuts(times: np.ndarray, fractions: Sequence[float]) -> np.ndarray:
    """The last time of each part but the last, so ``cuts.searchsorted(time)`` is a time's part.

    Equal times stay together, and no part is empty if there are enough distinct ones.
    """
    distinct, counts = np.unique(times, return_counts=True)
    wanted, places = np.cumsum(fractions)[:-1] * len(times), [-1]
    for index, count in enumerate(wanted):
        nearest = int(np.abs(counts.cumsum() - count).argmin())
        places.append(max(places[-1] + 1, min(nearest, len(distinct) - 1 - len(wanted) + index)))
    return distinct[np.minimum(places[1:], len(distinct) - 1)]


def by_fractions(
    items: Tensor, fractions: Sequence[float], seed: int, classes: Tensor | None = None
) -> list[Tensor]:
    """Parts of the given relative sizes, in which every class has its share if there are any.

    A class too small for all parts goes to the first.
    """
    random = np.random.default_rng(seed)
    order = random.permutation(len(items))
    if classes is not None:
        # Spread each class evenly over [0, 1), so that any cut takes its share of it.
        own = classes.numpy()[order]
        rank, size = ranks(own), np.bincount(own)[own]
        order = order[np.argsort(np.where(rank == 0, 0, (rank + 0.5) / size), kind="stable")]
    cuts = np.round(np.cumsum(fractions)[:-1] / sum(fractions) * len(items)).astype(int)
    return [items[part].sort().values for part in np.split(order, cuts)]


def per_class(items: Tensor, classes: Tensor, train: int, val: int, seed: int) -> list[Tensor]:
    """So many items of each class for training and for validation, and the rest for testing."""
    sizes = torch.bincount(classes)
    short = ((sizes > 0) & (sizes < train + val)).nonzero().flatten()
    if len(short):
        raise InputError(
            f"Class {int(short[0])} has {int(sizes[short[0]])} labelled items, fewer than "
            f"train_per_class + val_per_class = {train + val}. Lower them, or use "
            "split='stratified'."
        )
    order = np.random.default_rng(seed).permutation(len(items))
    part = np.digitize(ranks(classes.numpy()[order]), [train, train + val])
    return [items[order[part == i]].sort().values for i in range(3)]


def ranks(classes: np.ndarray) -> np.ndarray:
    """How many earlier items have each item's class."""
    order, sizes = np.argsort(classes, kind="stable"), np.bincount(classes)
    found = np.empty(len(classes), int)
    found[order] = np.arange(len(classes)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return found
