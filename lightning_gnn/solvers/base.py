"""The base class of solvers."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

from torch import Tensor

from lightning_gnn.component import Component
from lightning_gnn.errors import InputError
from lightning_gnn.solvers.equation import Diffusion

MAX_STEPS = 1_000_000

State = tuple[Tensor, ...]
"""``X``, then whatever else a step passes to the next."""


class Solver(Component, ABC):
    """The base class of ODE solvers: moves the state of a ``Diffusion`` through time.

    The state ``X`` is ``[nodes, width]``. An integration calls ``advance`` between each two times
    of ``grid``. A subclass implements ``advance`` with differentiable operations, and keeps nothing
    between calls.

    Attributes:
        linear_only: Whether it needs a constant ``A``, as in GRAND-l.
        orders: The orders of the equations with terms that it integrates. Declare ``(1, 2)`` if
            it only calls ``equation(t, x)``, and ``(1,)`` if it applies ``equation.rest``.
        gradients: The values of GRAND's ``gradient`` that it supports.
        couples_graphs: Whether its steps depend on the whole state, so that one graph of a
            mini-batch changes another's result, within the tolerance.
        segment: For a solver that picks its own steps, the length of time that is recomputed at
            once under ``gradient="checkpoint"``.

    Example:
        >>> from lightning_gnn.encoders import GRAND
        >>> from lightning_gnn.solvers import Solver
        >>> class TenEulerSteps(Solver):
        ...     orders = (1, 2)
        ...     def grid(self, time):
        ...         return [time * i / 10 for i in range(11)]
        ...     def advance(self, equation, x, start, end):
        ...         return x + (end - start) * equation(start, x)
        >>> encoder = GRAND(solver=TenEulerSteps())
    """

    group = "solvers"
    linear_only: ClassVar[bool] = False
    orders: ClassVar[tuple[int, ...]] = ()
    gradients: ClassVar[tuple[str, ...]] = ("direct", "checkpoint")
    couples_graphs: ClassVar[bool] = False
    segment: ClassVar[float] = math.inf

    def grid(self, time: float) -> list[float]:
        """The times from 0 to ``time`` between which ``advance`` is called."""
        return [0.0, time]

    @abstractmethod
    def advance(self, equation: Diffusion, x: Tensor, start: float, end: float) -> Tensor:
        """The state at ``end``, from the state ``x`` at ``start``."""

    def march(self, equation: Diffusion, state: State, start: float, end: float) -> State:
        """One step of an integration. Override it to pass on more than ``X``.

        ``state`` is ``(X,)`` at first, and then what the previous step returned. Keep nothing on
        the solver: a step may be repeated for backward, or branched from.
        """
        return (self.advance(equation, state[0], start, end),)

    def adjoint(self, equation: Diffusion, x: Tensor) -> Tensor:
        """The final state, with gradients by the adjoint method, if ``gradients`` lists it."""
        raise NotImplementedError

    def check(self, rate: float, time: float) -> None:
        """Raise ``InputError`` before training if this rate and time are known not to work."""


def check_takes_terms(solver: Solver, order: int) -> None:
    """Refuse a solver that would ignore a part of the equation."""
    if order not in solver.orders:
        what = "a term that varies" if order == 1 else "an equation of second order"
        raise InputError(
            f"The solver {solver.plugin_name()} cannot integrate {what}. Use "
            f"{'adaptive_exponential' if order == 1 else 'symplectic'} or rk4. A solver of your "
            "own declares what it takes in orders."
        )


def equal_steps(start: float, end: float, longest: float) -> list[float]:
    """The times of the fewest equal steps from ``start`` to ``end``, none over ``longest``."""
    steps = abs(end - start) / longest
    if not steps <= MAX_STEPS:
        raise InputError(
            f"The time {abs(end - start):g} takes {steps:.3g} steps of {longest:g}, more than the "
            f"limit of {MAX_STEPS:,}. Shorten time, or give the solver larger steps."
        )
    count = max(1, math.ceil(steps - 1e-6))
    return [start + (end - start) * i / count for i in range(count)] + [end]
