"""Symplectic Euler."""

import torch
from torch import Tensor

from lightning_gnn.errors import check_range
from lightning_gnn.solvers.base import Solver, equal_steps
from lightning_gnn.solvers.equation import Diffusion


class Symplectic(Solver):
    """GraphCON's steps, of order 1. Unlike forward Euler, they add no energy to an oscillation.

        V' = V + tau d²X/dt²,    X' = X + tau V'

    On an equation of first order they are forward Euler's.

    Args:
        step: The longest step ``tau``. All steps are equal.

    Example:
        >>> from lightning_gnn.encoders import GraphCON
        >>> from lightning_gnn.solvers import Symplectic
        >>> encoder = GraphCON(solver=Symplectic(step=0.5))
    """

    orders = (1, 2)

    def __init__(self, step: float = 1.0) -> None:
        check_range("step", step, 0, 1, "(]")
        self.step = step

    def grid(self, time: float) -> list[float]:
        """Equal steps no longer than ``step``."""
        return equal_steps(0.0, time, self.step)

    def advance(self, equation: Diffusion, x: Tensor, start: float, end: float) -> Tensor:
        """One step."""
        moved = x.add(equation(start, x), alpha=end - start)
        if equation.order == 1:
            return moved
        velocity = moved.chunk(2, 1)[1]
        return torch.cat([x.chunk(2, 1)[0].add(velocity, alpha=end - start), velocity], 1)
