"""The exponential midpoint rule, with as many steps as an estimate of its error asks for."""

import copy
import math
from itertools import pairwise

import torch
from torch import Tensor

from lightning_gnn.errors import check_range
from lightning_gnn.solvers.base import Solver, State
from lightning_gnn.solvers.equation import Budget, Diffusion
from lightning_gnn.solvers.exponential import Exponential

# Doubling the steps removes 1/2 to 3/4 of the error, so the error is about so many differences.
ERROR_PER_DIFFERENCE = 1.5


class AdaptiveExponential(Solver):
    """``Exponential`` with the fewest steps that meet a tolerance. It is GRAND-nl's default.

    The error of ``n`` steps is estimated from how far ``2 n`` steps end from them. GRAND estimates
    it now and then in training, without dropout, and stores the number with its weights. So
    most steps and all inference pay nothing for it. An untrained model estimates in each pass.

    Args:
        tolerance: The relative error of the final state, in the Frobenius norm.

    Example:
        >>> from lightning_gnn.encoders import GRAND
        >>> from lightning_gnn.solvers import AdaptiveExponential
        >>> encoder = GRAND("nl", solver=AdaptiveExponential(tolerance=1e-3))
    """

    couples_graphs = True
    orders = (1,)

    def __init__(self, tolerance: float = 1e-2) -> None:
        check_range("tolerance", tolerance, 1e-10, 1, "[)")
        self.tolerance = tolerance

    def with_steps(self, steps: int) -> Exponential:
        """The rule with so many steps, whose series take a tenth of the tolerance."""
        return Exponential(steps, self.tolerance / 10)

    def advance(self, equation: Diffusion, x: Tensor, start: float, end: float) -> Tensor:
        """Estimate how many steps are needed, and take them."""
        return self._solve(equation, x, start, end, self.count_steps(equation, x, start, end))

    @torch.no_grad()
    def count_steps(
        self, equation: Diffusion, x: Tensor, start: float, end: float, steps: int = 1
    ) -> int:
        """The number of steps that the tolerance needs, from ``steps`` as a first guess."""
        if equation.linear and not equation.has_rest:
            return 1
        equation, limit = copy.copy(equation), 3 * equation.budget.limit
        while True:
            equation.budget = Budget(limit)
            coarse, fine = (self._solve(equation, x, start, end, n) for n in (steps, 2 * steps))
            difference = float((coarse - fine).norm() / fine.norm().clamp(min=1e-30))
            excess = ERROR_PER_DIFFERENCE * difference / self.tolerance
            if excess <= 1 or not x.isfinite().all():
                return max(1, math.ceil(steps * math.sqrt(excess))) if excess <= 1 else steps
            # The error falls with the square of the steps, but only once they are short enough.
            steps = math.ceil(steps * (math.sqrt(excess) if excess < 16 else 4))

    def _solve(self, equation: Diffusion, x: Tensor, start: float, end: float, n: int) -> Tensor:
        solver = self.with_steps(n)
        state: State = (x,)
        for first, last in pairwise(solver.grid(end - start)):
            state = solver.march(equation, state, start + first, start + last)
        return state[0]
