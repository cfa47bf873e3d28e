"""The equation, and the count of the work spent on it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from torch import Tensor

from lightning_gnn import ops
from lightning_gnn.errors import InputError
from lightning_gnn.graph import CSR


@dataclass
class Budget:
    """Counts evaluations: products of ``A`` with a state.

    Attributes:
        limit: The most that the forward pass may take.
        products: How many it has taken.
        attentions: How often it has computed ``A``.
        backward: The count since the forward pass ended, or None while it runs.
    """

    limit: int
    products: int = 0
    attentions: int = 0
    backward: int | None = None

    def spend(self, count: int = 1) -> None:
        """Note evaluations before they are made."""
        if self.backward is None:
            self.products += count
            needed, limit, where = self.products, self.limit, ""
        else:
            # Recomputing a nest of checkpoints repeats the forward pass a few times.
            self.backward += count
            needed, limit, where = self.backward, 10 * self.limit, "The backward pass of "
        if needed > limit:
            raise InputError(
                f"{where}GRAND needs at least {needed} evaluations, more than max_evaluations="
                f"{self.limit} allows. Raise max_evaluations, shorten time, or give the solver a "
                "looser tolerance or larger steps."
            )


@dataclass
class Diffusion:
    """``dX/dt = rate (A(X) - I) X + forcing`` on ``[0, time]``.

    Attributes:
        csr: Where ``A`` is not zero.
        attention: The entries of ``A``, or the function of ``X`` that gives them. They are not
            negative, and each row or each column sums to 1.
        rate: A positive scalar, which may be on the CPU.
        forcing: A constant of the shape of ``X``, or None.
        time: The end of the integration, over which a solver spreads its tolerance.
        by_rows: Whether it is the rows that sum to 1.
        budget: The count of evaluations.
        parameters: What ``attention`` depends on, if it is a function.
        frugal: Whether a solver should recompute, not keep, the states within a long step.
        source: If the forcing is a multiple of the first state: that state, the factor, and
            whether the state is detached there.
    """

    csr: CSR
    attention: Tensor | Callable[[Tensor], Tensor]
    rate: Tensor
    forcing: Tensor | None
    time: float
    by_rows: bool = True
    budget: Budget = field(default_factory=lambda: Budget(10_000))
    parameters: tuple[Tensor, ...] = ()
    frugal: bool = False
    source: tuple[Tensor, Tensor, bool] | None = None

    @property
    def linear(self) -> bool:
        """Whether ``A`` is constant."""
        return isinstance(self.attention, Tensor)

    def weights(self, x: Tensor) -> Tensor:
        """``[edges]`` the entries of ``A`` at the state ``x``."""
        if isinstance(self.attention, Tensor):
            return self.attention
        self.budget.attentions += self.budget.backward is None
        return self.attention(x)

    def __call__(self, t: Tensor, x: Tensor) -> Tensor:
        """The right-hand side."""
        self.budget.spend()
        change = self.rate * (ops.spmm(self.csr, x, self.weights(x)) - x)
        return change if self.forcing is None else change + self.forcing
