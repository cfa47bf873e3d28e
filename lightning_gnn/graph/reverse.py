"""Find the edges that repeat, and those that lack their reverse."""

from collections.abc import Iterable

import numpy as np
from numpy import ndarray as Array


def survey(
    source: Array, target: Array, size: int, attributes: Iterable[Array] = ()
) -> tuple[Array, int]:
    """A mask of the edges without a reverse, and how many edges repeat an earlier one.

    ``size`` is the number of nodes. Two edges match only if they agree in all ``attributes`` too.
    """
    pairs = np.minimum(source, target).astype(np.int64) * size + np.maximum(source, target)
    sorted_pairs = np.sort(pairs)
    repeated = sorted_pairs[1:][sorted_pairs[1:] == sorted_pairs[:-1]]
    lacks_reverse = source != target
    if not len(repeated):
        return lacks_reverse, 0

    # Only edges whose ends another edge joins too need a closer look.
    is_low_end, is_high_end = np.zeros((2, size), bool)
    is_low_end[repeated // size] = is_high_end[repeated % size] = True
    candidates = np.flatnonzero(
        is_low_end[np.minimum(source, target)] & is_high_end[np.maximum(source, target)]
    )
    keys = [pairs[candidates]]
    for values in attributes:
        keys.extend(values[candidates].reshape(len(candidates), -1).T)
    order = np.lexsort(keys) if len(keys) > 1 else np.argsort(keys[0])
    group = np.cumsum(run_starts(keys, order))
    candidates = candidates[order]

    # A group holds the matching edges of both directions, and each direction gets one bin.
    bins = 2 * group + (source[candidates] < target[candidates])
    counts = np.bincount(bins, minlength=2 * group[-1] + 2)
    lacks_reverse[candidates] &= counts[bins ^ 1] == 0
    return lacks_reverse, len(candidates) - int(np.count_nonzero(counts))


def run_starts(keys: Iterable[Array], order: Array) -> Array:
    """A mask over ``order`` of the first entry, and of those that differ from the one before."""
    starts = np.zeros(len(order), bool)
    starts[:1] = True
    for key in keys:
        sorted_key = key[order]
        starts[1:] |= sorted_key[1:] != sorted_key[:-1]
    return starts
