"""Run a solver, with the chosen way to get gradients."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from lightning_gnn.solvers.base import Solver, State, equal_steps
from lightning_gnn.solvers.equation import Diffusion
from lightning_gnn.solvers.recompute import recomputed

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
        state: State = (x,)
        for start, end in pairwise(grid):
            state = solver.march(equation, state, start, end)
        x = state[0]
    elif gradient == "adjoint":
        x = solver.adjoint(equation, x)
    else:
        fine = [t for a, b in pairwise(grid) for t in equal_steps(a, b, solver.segment)[1:]]
        x = recomputed(partial(solver.march, replace(equation, frugal=True)), [0.0, *fine], x)[0]
    equation.budget.backward = 0
    return x


def trajectory(
    solver: Solver, equation: Diffusion, x: Tensor, times: list[float], like: float
) -> Iterator[Tensor]:
    """What :func:`integrate` gives for each of the rising ``times``, from one integration."""
    grid = _grid(solver, equation, like)
    if solver.segment < math.inf:  # its result does not depend on where it stops
        grid = [0.0, *times]
    state: State = (x,)
    for start, end in pairwise(grid):
        inside = [t for t in times if start * SLACK < t <= end * SLACK]
        final = solver.march(equation, state, start, end)
        # A time within a step branches off, because stopping there would change all later steps.
        for time in inside:
            yield (final if time * SLACK >= end else solver.march(equation, state, start, time))[0]
        state = final


def _grid(solver: Solver, equation: Diffusion, like: float) -> list[float]:
    """The steps for the time ``like``, cut off at the equation's, or repeating the last."""
    solver.check(float(equation.rate.detach()), like)
    if solver.segment < math.inf:
        return solver.grid(equation.time)
    grid = solver.grid(like)
    while grid[-1] * SLACK < equation.time:
        grid.append(2 * grid[-1] - grid[-2])
    return [t for t in grid if t * SLACK < equation.time] + [equation.time]
