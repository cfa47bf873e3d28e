"""Run a solver, with the chosen way to get gradients."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from lightning_gnn.solvers.base import Solver, State, check_takes_terms, equal_steps
from lightning_gnn.solvers.equation import Diffusion
from lightning_gnn.solvers.recompute import recomputed

# Times within this factor are the same but for rounding.
SLACK = 1 + 1e-9


def integrate(
    solver: Solver,
    equation: Diffusion,
    x: Tensor,
    gradient: str = "direct",
    trained_time: float | None = None,
) -> Tensor:
    """The state at ``equation.time``.

    With ``trained_time``, the solver takes the steps that it would take for that time, so that
    inference at another time continues the trajectory that was trained.
    """
    grid = _grid(solver, equation, trained_time or equation.time)
    if gradient == "direct" or not torch.is_grad_enabled():
        state: State = (x,)
        for start, end in pairwise(grid):
            state = solver.march(equation, state, start, end)
        x = state[0]
    elif gradient == "adjoint":
        x = solver.adjoint(equation, x)
    else:
        times = [t for a, b in pairwise(grid) for t in equal_steps(a, b, solver.segment)[1:]]
        march = partial(solver.march, replace(equation, frugal=True))
        x = recomputed(march, [0.0, *times], x)[0]
    equation.budget.backward = 0
    return x


def trajectory(
    solver: Solver, equation: Diffusion, x: Tensor, times: list[float], trained_time: float
) -> Iterator[Tensor]:
    """Yield what ``integrate`` gives for each of the rising ``times``, from one integration."""
    grid = _grid(solver, equation, trained_time)
    if solver.segment < math.inf:  # its result does not depend on where it stops
        grid = [0.0, *times]
    state: State = (x,)
    for start, end in pairwise(grid):
        inside = [t for t in times if start * SLACK < t <= end * SLACK]
        next_state = solver.march(equation, state, start, end)
        # A time within a step branches off, because stopping there would change all later steps.
        for time in inside:
            at_end = time * SLACK >= end
            yield next_state[0] if at_end else solver.march(equation, state, start, time)[0]
        state = next_state


def _grid(solver: Solver, equation: Diffusion, trained_time: float) -> list[float]:
    """The steps for ``trained_time``, cut off at the equation's time or repeating the last."""
    if equation.has_rest or equation.order > 1:
        check_takes_terms(solver, equation.order)
    if type(solver).check is not Solver.check:  # reading the rate would wait for a GPU
        solver.check(float(equation.rate.detach()), trained_time)
    if solver.segment < math.inf:
        return solver.grid(equation.time)
    grid = solver.grid(trained_time)
    while grid[-1] * SLACK < equation.time:
        grid.append(2 * grid[-1] - grid[-2])
    return [t for t in grid if t * SLACK < equation.time] + [equation.time]
