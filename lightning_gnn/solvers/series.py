"""The closed form of linear diffusion."""

import math

import numpy as np
import torch
from scipy.special import pdtrc
from torch import Tensor

from lightning_gnn.errors import check_range
from lightning_gnn.ops.polynomial import polynomial
from lightning_gnn.solvers.base import Solver, State, equal_steps
from lightning_gnn.solvers.equation import Budget, Diffusion
from lightning_gnn.solvers.recompute import recomputed


class Series(Solver):
    """GRAND-l in closed form: ``X(T) = sum over k of A^k [P(K = k) X(0) + P(K > k) F / r]``.

    ``K`` is Poisson with mean ``r T``, for the rate ``r`` and the forcing ``F``. The number of
    terms, about ``r T + 4 sqrt(r T)``, is known before any work. There is no step size.

    Args:
        tolerance: A bound on the error, relative to ``|X(0)| + |F| / r``. It holds in the maximum
            norm if the rows of ``A`` sum to 1, and in the 1-norm if the columns do.
    """

    linear_only = True
    segment = 4.0

    def __init__(self, tolerance: float = 1e-4) -> None:
        check_range("tolerance", tolerance, 1e-15, 1, "[)")
        self.tolerance = tolerance

    def advance(self, equation: Diffusion, x: Tensor, start: float, end: float) -> Tensor:
        return flow(equation, equation.weights(x), x, end - start, self.tolerance)


def flow(equation: Diffusion, weights: Tensor, x: Tensor, span: float, tolerance: float) -> Tensor:
    """The exact state after ``span`` with ``A`` fixed, to this span's share of the tolerance."""

    def march(state: State, start: float, end: float) -> State:
        return (_series(equation, weights, state[0], end - start, tolerance),)

    grid = equal_steps(0.0, span, Series.segment if equation.frugal else span)
    return recomputed(march, grid, x)[0]


def _series(
    equation: Diffusion, weights: Tensor, x: Tensor, span: float, tolerance: float
) -> Tensor:
    inputs = [x] if equation.forcing is None else [x, equation.forcing]
    rate, share = equation.rate.cpu().double(), tolerance * span / equation.time
    table = coefficients(rate, span, share, len(inputs) > 1, equation.budget)
    # A recomputation gets a copy of the state, and must take the same path.
    if equation.source is None or equation.source[0] is not x or equation.frugal:
        return polynomial(equation.csr, weights, inputs, table)
    # The two inputs are one but for a factor, so the kernels need read only one.
    _, factor, detached = equation.source
    joined = table[:, :1] + factor.cpu().double() * table[:, 1:]
    return polynomial(equation.csr, weights, [x], joined, table[:, :1] if detached else None)


def coefficients(
    rate: Tensor, span: float, tolerance: float, forced: bool, budget: Budget
) -> Tensor:
    """``[powers, 1 or 2]`` the factors on ``A^k X(0)`` and, if ``forced``, on ``A^k F``."""
    mean = rate * span
    budget.spend(known := int(mean.detach()))  # refuses a huge time before any work
    degree = _degree(float(mean.detach()), tolerance, forced)
    budget.spend(degree - known)

    # In log space, because exp(-mean) underflows for a large mean. What lies beyond the last term
    # is added to it, so the weights keep their exact sums: constants and ranges are preserved.
    k = torch.arange(degree, dtype=torch.float64)
    exactly = (k * mean.log() - mean - torch.lgamma(k + 1)).exp()
    columns = [torch.cat([exactly, (1 - exactly.sum()).clamp(min=0)[None]])]
    if forced:
        beyond = 1 - exactly.cumsum(0)
        columns.append(torch.cat([beyond, (mean - beyond.sum())[None]]) / rate)
    return torch.stack(columns, 1)


def _degree(mean: float, tolerance: float, forced: bool) -> int:
    """The lowest power whose tail, counted where it is missing and where it is put, is small."""
    beyond = pdtrc(np.arange(math.ceil(mean + 12 * math.sqrt(mean) + 40)), mean)
    tail = beyond
    if forced:
        tail = np.maximum(beyond, np.cumsum(beyond[::-1])[::-1] - beyond)
    return max(1, int(np.count_nonzero(2 * tail > tolerance)))
