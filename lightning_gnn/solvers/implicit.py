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
    """Backward Euler: first order, and stable at any step size.

    For the rate ``r`` and the forcing ``F``, a step of length ``tau`` solves:

        (I - tau r (A - I)) X' = X + tau F

    GRAND-nl takes ``A`` at the start of the step, as the paper does, and ``F`` holds
    any other terms at the start too, so those can be unstable. The system is solved by
    iteration, and so is its transpose for the gradient, so no iterate is kept.

    Args:
        step: The longest step ``tau``. All steps are equal.
        tolerance: A bound on each solution's relative error.

    Example:
        >>> from lightning_gnn.encoders import GRAND
        >>> from lightning_gnn.solvers import Implicit
        >>> encoder = GRAND(solver=Implicit(step=2.0))
    """

    couples_graphs = True
    orders = (1,)

    def __init__(self, step: float = 1.0, tolerance: float = 1e-4) -> None:
        check_range("step", step)
        check_range("tolerance", tolerance, 1e-15, 1, "[)")
        self.step = step
        self.tolerance = tolerance

    def grid(self, time: float) -> list[float]:
        """Equal steps no longer than ``step``."""
        return equal_steps(0.0, time, self.step)

    def advance(self, equation: Diffusion, x: Tensor, start: float, end: float) -> Tensor:
        """Solve one step's linear system by fixed-point iteration."""
        tau_rate = equation.rate * (end - start)
        stiffness = float(tau_rate.detach())
        # Each iteration shrinks the error by stiffness / (1 + stiffness), which bounds their
        # number, and the error left is at most stiffness times the latest change.
        iterations = max(1, math.ceil(math.log(2 / self.tolerance) / math.log1p(1 / stiffness)))

        def solve(
            product: Callable[[Tensor], Tensor], constant: Tensor, transposed: bool
        ) -> Tensor:
            # The norm in which the matrix does not expand: 1 for columns that sum to 1.
            order = math.inf if equation.by_rows != transposed else 1
            y = constant * (1 + stiffness)
            threshold = self.tolerance * _norm(y, order) / stiffness
            for _ in range(iterations):
                equation.budget.spend()
                previous = y
                y = product(y).add_(constant)
                if not _norm(previous.sub_(y), order) > threshold:  # NaN stops it too
                    break
            return y

        weights = equation.weights(x)
        if (rest := equation.rest(start, x, weights)) is not None:
            x = x + (end - start) * rest
        weights = weights * (tau_rate / (1 + tau_rate))
        return fixed_point(equation.csr, weights, x / (1 + tau_rate), solve)


def _norm(x: Tensor, order: float) -> float:
    if not x.numel():
        return 0.0
    return float(x.abs().sum() if order == 1 else torch.stack(torch.aminmax(x)).abs().max())
