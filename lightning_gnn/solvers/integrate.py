"""Run a solver, with the chosen way to get gradients."""

import math
from collections.abc import Iterator
from itertools import pairwise

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from lightning_gnn.solvers.base import Solver, equal_steps
from lightning_gnn.solvers.equation import Diffusion

# Checkpoints nest this many to a level, so memory grows with the logarithm of the time.
BRANCHES = 4
# Times within this factor are the same but for rounding.
SLACK = 1 + 1e-9


def integrate(
    solver: Solver,
    equation: Diffusion,
    x: Tensor,
    gradient: str = "direct",
    like: float | None = None,
) -> Tensor:
    """The state at ``equation.time``, by the steps that the solver takes for the time ``like``."""
    grid = _grid(solver, equation, like or equation.time)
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
    solver: Solver, equation: Diffusion, x: Tensor, times: list[float], like: float
) -> Iterator[Tensor]:
    """What :func:`integrate` gives for each of the rising ``times``, from one integration."""
    grid = _grid(solver, equation, like)
    if solver.segment < math.inf:  # its result does not depend on where it stops
        grid = [0.0, *times]
    for start, end in pairwise(grid):
        inside = [t for t in times if start * SLACK < t <= end * SLACK]
        final = solver.advance(equation, x, start, end)
        # A time within a step branches off, because stopping there would change all later steps.
        for time in inside:
            yield final if time * SLACK >= end else solver.advance(equation, x, start, time)
        x = final


def _grid(solver: Solver, equation: Diffusion, like: float) -> list[float]:
    """The steps for the time ``like``, cut off at the equation's, or repeating the last."""
    solver.check(float(equation.rate.detach()), like)
    if solver.segment < math.inf:
        return solver.grid(equation.time)
    grid = solver.grid(like)
    while grid[-1] * SLACK < equation.time:
        grid.append(2 * grid[-1] - grid[-2])
    return [t for t in grid if t * SLACK < equation.time] + [equation.time]


def _recomputed(solver: Solver, equation: Diffusion, x: Tensor, grid: list[float]) -> Tensor:
    steps = len(grid) - 1
    if steps == 1:
        return solver.advance(equation, x, *grid)
    cuts = sorted({steps * i // BRANCHES for i in range(BRANCHES + 1)})
    for first, last in pairwise(cuts):
        part = grid[first : last + 1]
        x = checkpoint(_recomputed, solver, equation, x, part, use_reentrant=False)
    return x
