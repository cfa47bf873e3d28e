"""Which edges repeat, and which lack their reverse."""

from collections.abc import Iterable

import numpy as np
from numpy import ndarray as Array


def survey(
    source: Array, target: Array, size: int, attributes: Iterable[Array] = ()
) -> tuple[Array, int]:
    """A mask of the edges without a reverse, and how many edges repeat an earlier one.

    Two edges are the same only if they also agree in all ``attributes``.
    """
    pairs = np.minimum(source, target).astype(np.int64) * size + np.maximum(source, target)
    ordered = np.sort(pairs)
    shared = ordered[1:][ordered[1:] == ordered[:-1]]
    lacking = source != target
    if not len(shared):
        return lacking, 0
    # Only edges whose ends another edge joins too need a closer look.
    ends = np.zeros(size, bool), np.zeros(size, bool)
    ends[0][shared // size] = ends[1][shared % size] = True
    close = np.flatnonzero(
        ends[0][np.minimum(source, target)] & ends[1][np.maximum(source, target)]
    )
    keys = [
        pairs[close],
        *(column for a in attributes for column in a[close].reshape(len(close), -1).T),
    ]
    order = np.lexsort(keys) if len(keys) > 1 else np.argsort(keys[0])
    changes = np.zeros(len(close), bool)
    for key in keys:
        key = key[order]
        changes[1:] |= key[1:] != key[:-1]
    group, close = np.cumsum(changes), close[order]
    sides = 2 * group + (source[close] < target[close])
    counts = np.bincount(sides, minlength=2 * group[-1] + 2)
    lacking[close] &= counts[sides ^ 1] == 0
    return lacking, len(close) - int(np.count_nonzero(counts))
