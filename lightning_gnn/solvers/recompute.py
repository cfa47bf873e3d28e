"""Steps whose states are computed again for backward, not kept."""

from collections.abc import Callable
from itertools import pairwise

from torch import Tensor
from torch.utils.checkpoint import checkpoint

# Checkpoints nest this many to a level, so memory grows with the logarithm of the time.
BRANCHES = 4


def recomputed(
    advance: Callable[[Tensor, float, float], Tensor], x: Tensor, grid: list[float]
) -> Tensor:
    """Apply ``advance(x, start, end)`` along ``grid``, under nested checkpoints."""
    steps = len(grid) - 1
    if steps == 1:
        return advance(x, grid[0], grid[1])
    cuts = sorted({steps * i // BRANCHES for i in range(BRANCHES + 1)})
    for first, last in pairwise(cuts):
        x = checkpoint(recomputed, advance, x, grid[first : last + 1], use_reentrant=False)
    return x
