"""Backward Euler."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from lightning_gnn.errors import check_range
from lightning_gnn.ops.fixed_point import fixed_point
from lightning_gnn.solvers.base import Solver, equal_steps
from lightning_gnn.solvers.equation import Diffusion


class Implicit(Solver):
    """Backward Euler: solves ``(I - tau r (A - I)) x' = x + tau F``. First order, always stable.

    GRAND-nl takes ``A`` at the start of the step, as the paper does. The system is solved by
    iteration, and so is its transpose for the gradient, so no iterate is kept.

    Args:
        step: The longest step ``tau``. All steps are equal.
        tolerance: A bound on each solution's relative error.
    """

    couples_graphs = True

    def __init__(self, step: float = 1.0, tolerance: float = 1e-4) -> None:
        check_range("step", step)
        check_range("tolerance", tolerance, 1e-15, 1, "[)")
        self.step, self.tolerance = step, tolerance

    def grid(self, time: float) -> list[float]:
        return equal_steps(0.0, time, self.step)

    def advance(self, equation: Diffusion, x: Tensor, start: float, end: float) -> Tensor:
        reach = equation.rate * (end - start)
        stiffness = float(reach.detach())
        # Each iteration shrinks the error by stiffness / (1 + stiffness), which bounds their
        # number, and the error left is at most stiffness times the latest change.
        most = max(1, math.ceil(math.log(2 / self.tolerance) / math.log1p(1 / stiffness)))

        def solve(product: Callable[[Tensor], Tensor], constant: Tensor, back: bool) -> Tensor:
            order = math.inf if equation.by_rows != back else 1
            y = constant * (1 + stiffness)
            enough = self.tolerance * _norm(y, order) / stiffness
            for _ in range(most):
                equation.budget.spend()
                y, before = product(y).add_(constant), y
                if not _norm(before.sub_(y), order) > enough:
                    break
            return y

        weights = equation.weights(x) * (reach / (1 + reach))
        if equation.forcing is not None:
            x = x + (end - start) * equation.forcing
        return fixed_point(equation.csr, weights, x / (1 + reach), solve)


def _norm(x: Tensor, order: float) -> float:
    if not x.numel():
        return 0.0
    return float(x.abs().sum() if order == 1 else torch.stack(torch.aminmax(x)).abs().max())
