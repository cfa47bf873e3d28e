"""The exponential midpoint rule."""

from torch import Tensor

from lightning_gnn.errors import check_count, check_range
from lightning_gnn.solvers.base import Solver, State
from lightning_gnn.solvers.equation import Diffusion
from lightning_gnn.solvers.series import flow


class Exponential(Solver):
    """Freezes ``A`` at each step's midpoint and applies the series. Second order, always stable.

    The midpoint is reached with the ``A`` of the step before, so attention is computed
    ``steps + 1`` times. Steps end at ``T (i / steps)^2``: short at first, while the state and
    with it ``A`` change fastest.

    Args:
        steps: The number of steps, whatever the time.
        tolerance: Of the series, over all steps together.
    """

    def __init__(self, steps: int = 6, tolerance: float = 1e-3) -> None:
        check_count("steps", steps)
        check_range("tolerance", tolerance, 1e-15, 1, "[)")
        self.steps, self.tolerance = steps, tolerance

    def grid(self, time: float) -> list[float]:
        return [time * (i / self.steps) ** 2 for i in range(self.steps + 1)]

    def advance(self, equation: Diffusion, x: Tensor, start: float, end: float) -> Tensor:
        return self.march(equation, (x,), start, end)[0]

    def march(self, equation: Diffusion, state: State, start: float, end: float) -> State:
        (x, *earlier), span = state, end - start
        weights = earlier[0] if earlier else equation.weights(x)
        if not equation.linear:
            # The midpoint only steers A, so its error reaches the result much reduced.
            middle = flow(equation, weights, x, span / 2, 100 * self.tolerance)
            weights = equation.weights(middle)
        return flow(equation, weights, x, span, self.tolerance), weights
