"""Run a solver, with the chosen way to get gradients."""

from collections.abc import Iterator
from itertools import pairwise

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from lightning_gnn.solvers.base import Solver, equal_steps
from lightning_gnn.solvers.equation import Diffusion

# Checkpoints nest this many to a level, so memory grows with the logarithm of the time.
BRANCHES = 4


def integrate(solver: Solver, equation: Diffusion, x: Tensor, gradient: str = "direct") -> Tensor:
    """The state at ``equation.time``."""
    solver.check(float(equation.rate.detach()), equation.time)
    grid = solver.grid(equation.time)
    if gradient == "direct" or not torch.is_grad_enabled():
        for start, end in pairwise(grid):
            x = solver.advance(equation, x, start, end)
    elif gradient == "adjoint":
        x = solver.adjoint(equation, x)
    else:
        fine = [t for a, b in pairwise(grid) for t in equal_steps(a, b, solver.segment)[1:]]
        x = _recomputed(solver, equation, x, [0.0, *fine])
    equation.budget.backward = 0
    return x


def trajectory(
    solver: Solver, equation: Diffusion, x: Tensor, times: list[float]
) -> Iterator[tuple[float, Tensor]]:
    """The state at each of the rising ``times``, from one integration to the last."""
    solver.check(float(equation.rate.detach()), equation.time)
    grid = [t for t in solver.grid(equation.time) if all(abs(t - s) > 1e-9 * s for s in times)]
    for start, end in pairwise(sorted({*grid, *times})):
        x = solver.advance(equation, x, start, end)
        if end in times:
            yield end, x


def _recomputed(solver: Solver, equation: Diffusion, x: Tensor, grid: list[float]) -> Tensor:
    steps = len(grid) - 1
    if steps == 1:
        return solver.advance(equation, x, *grid)
    cuts = sorted({steps * i // BRANCHES for i in range(BRANCHES + 1)})
    for first, last in pairwise(cuts):
        part = grid[first : last + 1]
        x = checkpoint(_recomputed, solver, equation, x, part, use_reentrant=False)
    return x
