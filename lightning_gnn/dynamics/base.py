"""The base class of terms, and what a term can read."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn

from lightning_gnn.component import Component
from lightning_gnn.graph import Batch


@dataclass(frozen=True)
class System:
    """What a ``Term`` can read beside the state.

    Attributes:
        average: Multiplies ``[nodes, width]`` rows by ``A``, which takes the neighbours' weighted
            mean. For the state itself it costs nothing, since diffusion needs that product too.
        initial: ``X(0)``.
        velocity: ``dX/dt`` in an equation of second order, and otherwise None.
        time: The current time.
        batch: The mini-batch, for the nodes' attributes.

    Example:
        >>> from lightning_gnn.dynamics import Term
        >>> class Restart(Term):
        ...     def forward(self, x, system):
        ...         return 0.1 * (system.initial - x)
    """

    average: Callable[[Tensor], Tensor]
    initial: Tensor
    velocity: Tensor | None
    time: float
    batch: Batch


class Term(Component, nn.Module, ABC):
    """The base class of what is added to the right-hand side of GRAND's equation.

        dX/dt = r (A - I) X + Σ term(X)

    A subclass implements ``forward``, which must be the same function each time that a solver
    calls it, and so has no dropout. Its declarations say what solvers and checks may assume.

    Attributes:
        constant: Whether it depends neither on the state nor on the time. It is then computed
            once, and every solver takes it.
        order: With 2, the right-hand side is ``d²X/dt²``, and ``system.velocity`` is given.
        follows_edges: Whether it reads other nodes only through ``system.average``.

    Example:
        >>> import torch
        >>> from lightning_gnn.dynamics import Term
        >>> from lightning_gnn.encoders import GRAND
        >>> class Saturation(Term):
        ...     def make_weights(self, width):
        ...         self.strength = torch.nn.Parameter(torch.full((width,), 0.1))
        ...     def forward(self, x, system):
        ...         return -self.strength * x.tanh()
        >>> encoder = GRAND(terms=[Saturation()])
    """

    group = "dynamics"
    constant: ClassVar[bool] = False
    order: ClassVar[int] = 1
    follows_edges: ClassVar[bool] = True

    def __init__(self) -> None:
        super().__init__()

    def make_weights(self, width: int) -> None:
        """Create any parameters, for a state of this width."""

    @abstractmethod
    def forward(self, x: Tensor, system: System) -> Tensor:
        """The term's ``[nodes, width]`` value at the state ``x``."""
