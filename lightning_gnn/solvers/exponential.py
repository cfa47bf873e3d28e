"""The exponential midpoint rule."""

from torch import Tensor

from lightning_gnn.errors import MAX_DEPTH, check_count, check_range
from lightning_gnn.solvers.base import Solver, State
from lightning_gnn.solvers.equation import Diffusion
from lightning_gnn.solvers.series import solve_linear


class Exponential(Solver):
    """The exponential midpoint rule: second order, always stable, and GRAND-nl's default.

    Each step freezes ``A`` at its midpoint, and solves the linear equation as ``Series`` does.
    Without forcing, a step of length ``tau`` is:

        X' = exp(tau r (A(X_mid) - I)) X

    ``X_mid`` is reached with the ``A`` of the step before, so attention is computed ``steps + 1``
    times.

    Args:
        steps: The number of steps, whatever the time.
        tolerance: The bound on the series' error, over all steps together.

    Example:
        >>> from lightning_gnn.encoders import GRAND
        >>> from lightning_gnn.solvers import Exponential
        >>> encoder = GRAND("nl", solver=Exponential(steps=4))
    """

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
        duration = end - start
        weights = state[1] if len(state) > 1 else equation.weights(x)
        if not equation.linear:
            # The midpoint only steers A, so its error reaches the result much reduced.
            middle = solve_linear(equation, weights, x, duration / 2, 100 * self.tolerance)
            weights = equation.weights(middle)
        return solve_linear(equation, weights, x, duration, self.tolerance), weights
