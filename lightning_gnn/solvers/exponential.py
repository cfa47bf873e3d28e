"""The exponential midpoint rule."""

import copy
from typing import NamedTuple

from torch import Tensor

from lightning_gnn.errors import MAX_DEPTH, check_count, check_range
from lightning_gnn.solvers.base import Solver, State
from lightning_gnn.solvers.equation import Diffusion
from lightning_gnn.solvers.series import solve_linear


class Exponential(Solver):
    """The exponential midpoint rule: second order, and stable for diffusion at any step.

    Each step freezes ``A`` at its midpoint, and solves the linear equation as ``Series`` does.
    Without forcing, a step of length ``tau`` is:

        X' = exp(tau r (A(X_mid) - I)) X

    ``X_mid`` is reached with the ``A`` of the step before, so attention is computed ``steps + 1``
    times. Any other terms are frozen at the midpoint too, and act as a forcing.

    Args:
        steps: The number of steps, whatever the time.
        tolerance: The bound on the series' error, over all steps together.

    Example:
        >>> from lightning_gnn.encoders import GRAND
        >>> from lightning_gnn.solvers import Exponential
        >>> encoder = GRAND("nl", solver=Exponential(steps=4))
    """

    orders = (1,)

    def __init__(self, steps: int = 6, tolerance: float = 1e-3) -> None:
        check_count("steps", steps, most=MAX_DEPTH)
        check_range("tolerance", tolerance, 1e-15, 1, "[)")
        self.steps = steps
        self.tolerance = tolerance

    def grid(self, time: float) -> list[float]:
        """Steps end at ``time (i / steps)^2``: short at first, while ``A`` changes fastest."""
        return [time * (i / self.steps) ** 2 for i in range(self.steps + 1)]

    def advance(self, equation: Diffusion, x: Tensor, start: float, end: float) -> Tensor:
        """One step, whose midpoint is reached with ``A`` at ``x``."""
        return self.march(equation, (x,), start, end)[0]

    def march(self, equation: Diffusion, state: State, start: float, end: float) -> State:
        """One step, which passes the entries of its ``A`` on to the next."""
        x = state[0]
        weights = state[1] if len(state) > 1 else equation.weights(x)
        frozen = Frozen(weights, equation.rest(start, x, weights))
        if not equation.linear or equation.has_rest:
            # The midpoint only steers A and the terms, so little of its error reaches the result.
            middle = frozen.solve(equation, x, (end - start) / 2, 100 * self.tolerance)
            weights = equation.weights(middle)
            frozen = Frozen(weights, equation.rest((start + end) / 2, middle, weights))
        return frozen.solve(equation, x, end - start, self.tolerance), frozen.weights


class Frozen(NamedTuple):
    """The entries of ``A``, and all of the slope but diffusion, at one state."""

    weights: Tensor
    rest: Tensor | None

    def solve(self, equation: Diffusion, x: Tensor, duration: float, tolerance: float) -> Tensor:
        """The state after ``duration``, if both stayed as they are."""
        if self.rest is not equation.forcing:
            equation = copy.copy(equation)
            equation.forcing, equation.source = self.rest, None
        return solve_linear(equation, self.weights, x, duration, tolerance)
