"""Seeded splits of labelled items."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lightning_gnn.errors import InputError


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
        rank, size = _ranks(own), np.bincount(own)[own]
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
    part = np.digitize(_ranks(classes.numpy()[order]), [train, train + val])
    return [items[order[part == i]].sort().values for i in range(3)]


def _ranks(classes: np.ndarray) -> np.ndarray:
    """How many earlier items have each item's class."""
    order, sizes = np.argsort(classes, kind="stable"), np.bincount(classes)
    ranks = np.empty(len(classes), int)
    ranks[order] = np.arange(len(classes)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return ranks
