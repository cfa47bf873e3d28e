"""Steps whose states are computed again for backward, not kept."""

from collections.abc import Callable
from itertools import pairwise

from torch import Tensor
from torch.utils.checkpoint import checkpoint

from lightning_gnn.solvers.base import State

# Checkpoints nest this many to a level, so memory grows with the logarithm of the time.
BRANCHES = 4


def recomputed(
    march: Callable[[State, float, float], State], grid: list[float], *state: Tensor
) -> State:
    """Apply ``march(state, start, end)`` along ``grid``, under nested checkpoints."""
    steps = len(grid) - 1
    if steps == 1:
        return march(state, grid[0], grid[1])
    cuts = sorted({steps * i // BRANCHES for i in range(BRANCHES + 1)})
    for first, last in pairwise(cuts):
        # An outer checkpoint frees only the tensors that are arguments of their own.
        state = checkpoint(recomputed, march, grid[first : last + 1], *state, use_reentrant=False)
    return state
