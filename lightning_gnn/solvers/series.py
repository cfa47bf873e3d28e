"""The closed form of linear diffusion."""

import math

import numpy as np
import torch
from scipy.special import pdtrc
from torch import Tensor

from lightning_gnn.errors import check_range
from lightning_gnn.graph.devices import placed
from lightning_gnn.graph.tracing import tracing
from lightning_gnn.ops.polynomial import polynomial
from lightning_gnn.solvers.base import Solver, State, equal_steps
from lightning_gnn.solvers.equation import Budget, Diffusion
from lightning_gnn.solvers.recompute import recomputed


class Series(Solver):
    """The closed form of linear diffusion, and GRAND-l's default. It has no step size.

        X(T) = Σ_k A^k [P(K = k) X(0) + P(K > k) F / r]

    ``K`` is Poisson with mean ``r T``, for the rate ``r`` and the forcing ``F``. The number of
    terms, about ``r T + 4 sqrt(r T)``, is known before any work.

    Args:
        tolerance: A bound on the error, relative to ``|X(0)| + |F| / r``. It holds in the maximum
            norm if the rows of ``A`` sum to 1, and in the 1-norm if the columns do.

    Example:
        >>> from lightning_gnn.encoders import GRAND
        >>> from lightning_gnn.solvers import Series
        >>> encoder = GRAND(solver=Series(tolerance=1e-6))
    """

    linear_only = True
    segment = 4.0

    def __init__(self, tolerance: float = 1e-4) -> None:
        check_range("tolerance", tolerance, 1e-15, 1, "[)")
        self.tolerance = tolerance

    def advance(self, equation: Diffusion, x: Tensor, start: float, end: float) -> Tensor:
        """Sum the series for the time from ``start`` to ``end``."""
        return solve_linear(equation, equation.weights(x), x, end - start, self.tolerance)


def solve_linear(
    equation: Diffusion, weights: Tensor, x: Tensor, duration: float, tolerance: float
) -> Tensor:
    """The state after ``duration`` with ``A`` fixed, within that time's share of the tolerance."""

    def march(state: State, start: float, end: float) -> State:
        return (_series(equation, weights, state[0], end - start, tolerance),)

    grid = equal_steps(0.0, duration, Series.segment if equation.frugal else duration)
    return recomputed(march, grid, x)[0]


def _series(
    equation: Diffusion, weights: Tensor, x: Tensor, duration: float, tolerance: float
) -> Tensor:
    inputs = [x] if equation.forcing is None else [x, equation.forcing]
    # A traced program cannot read the rate, so it takes the terms that the highest one needs.
    max_rate = equation.max_rate if tracing() else None
    rate = (equation.rate if max_rate else equation.rate.cpu()).double()
    share = tolerance * duration / equation.time
    table = coefficients(rate, duration, share, len(inputs) > 1, equation.budget, max_rate)
    # A recomputation gets a copy of the state, and must take the same path.
    if equation.source is None or equation.source[0] is not x or equation.frugal:
        return polynomial(equation.csr, weights, inputs, table)
    # The forcing is a multiple of x, so the kernels need to read only one input.
    _, factor, detached = equation.source
    table = placed(table, factor.device)
    merged = table[:, :1] + factor.double() * table[:, 1:]
    return polynomial(equation.csr, weights, [x], merged, table[:, :1] if detached else None)


def coefficients(
    rate: Tensor,
    duration: float,
    tolerance: float,
    forced: bool,
    budget: Budget,
    max_rate: float | None = None,
) -> Tensor:
    """``[powers, 1 or 2]`` the factors on ``A^k X(0)`` and, if ``forced``, on ``A^k F``."""
    mean = rate * duration
    highest_mean = max_rate * duration if max_rate else float(mean.detach())
    min_degree = int(highest_mean)
    budget.spend(min_degree)  # refuses a huge time before any work
    degree = _degree(highest_mean, tolerance, forced)
    budget.spend(degree - min_degree)

    # In log space, because exp(-mean) underflows for a large mean. What lies beyond the last term
    # is added to it, so the weights keep their exact sums: constants and ranges are preserved.
    k = torch.arange(degree, dtype=torch.float64, device=rate.device)
    pmf = (k * mean.log() - mean - torch.lgamma(k + 1)).exp()
    columns = [torch.cat([pmf, (1 - pmf.sum()).clamp(min=0)[None]])]
    if forced:
        survival = 1 - pmf.cumsum(0)
        columns.append(torch.cat([survival, (mean - survival.sum())[None]]) / rate)
    return torch.stack(columns, 1)


@torch.compiler.assume_constant_result
def _degree(mean: float, tolerance: float, forced: bool) -> int:
    """The lowest degree whose tail is small, counted twice: as dropped, and as added at the end."""
    survival = pdtrc(np.arange(math.ceil(mean + 12 * math.sqrt(mean) + 40)), mean)
    tail = survival
    if forced:
        tail = np.maximum(survival, np.cumsum(survival[::-1])[::-1] - survival)
    return max(1, int(np.count_nonzero(2 * tail > tolerance)))
