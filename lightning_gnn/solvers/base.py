"""The base class of solvers."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

from torch import Tensor

from lightning_gnn.component import Component
from lightning_gnn.solvers.equation import Diffusion

State = tuple[Tensor, ...]
"""``X``, then whatever else a step hands to the next."""


class Solver(Component, ABC):
    """Moves the state of a :class:`Diffusion` through time. A plugin implements :meth:`advance`.

    Attributes:
        linear_only: Whether it needs a constant ``A``.
        gradients: The ways in which it can be differentiated.
        couples_graphs: Whether its steps depend on the whole state, so that one graph of a
            batch changes another's result, within the tolerance.
        segment: For a solver that picks its own steps, the length of time that is recomputed at
            once under ``gradient="checkpoint"``.
    """

    group = "solvers"
    linear_only: ClassVar[bool] = False
    gradients: ClassVar[tuple[str, ...]] = ("direct", "checkpoint")
    couples_graphs: ClassVar[bool] = False
    segment: ClassVar[float] = math.inf

    def grid(self, time: float) -> list[float]:
        """The times from 0 to ``time`` between which :meth:`advance` is called."""
        return [0.0, time]

    @abstractmethod
    def advance(self, equation: Diffusion, x: Tensor, start: float, end: float) -> Tensor:
        """The state at ``end``, from the state ``x`` at ``start``."""

    def march(self, equation: Diffusion, state: State, start: float, end: float) -> State:
        """One step of an integration. Override it to hand the next step more than ``X``.

        Keep nothing on the solver: a step may be repeated for backward, or branched from.
        """
        return (self.advance(equation, state[0], start, end),)

    def adjoint(self, equation: Diffusion, x: Tensor) -> Tensor:
        """The final state, differentiated by the adjoint. Needed if ``gradients`` lists it."""
        raise NotImplementedError

    def check(self, rate: float, time: float) -> None:
        """Refuse, before training, what is known not to work."""


def equal_steps(start: float, end: float, longest: float) -> list[float]:
    """The fewest equal steps from ``start`` to ``end`` that are no longer than ``longest``."""
    count = max(1, math.ceil(abs(end - start) / longest - 1e-6))
    return [start + (end - start) * i / count for i in range(count)] + [end]
