"""The diffusion equation, and the count of its evaluations."""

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
        """Count evaluations before they are made, and raise ``InputError`` beyond the limit."""
        if self.backward is None:
            self.products += count
            needed, limit = self.products, self.limit
        else:
            # Recomputing nested checkpoints repeats the forward pass a few times.
            self.backward += count
            needed, limit = self.backward, 10 * self.limit
        if needed > limit:
            where = "" if self.backward is None else "The backward pass of "
            raise InputError(
                f"{where}GRAND needs at least {needed} evaluations, more than max_evaluations="
                f"{self.limit} allows. Raise max_evaluations, shorten time, or give the solver a "
                "looser tolerance or larger steps."
            )


@dataclass
class Diffusion:
    """The graph diffusion equation that a ``Solver`` integrates on ``[0, time]``.

        dX/dt = rate (A(X) - I) X + forcing

    ``X`` is ``[nodes, width]``, and ``A`` a sparse ``[nodes, nodes]`` matrix. Calling
    ``equation(t, x)`` gives the right-hand side, as torchdiffeq expects.

    Attributes:
        csr: Where ``A`` is not zero.
        attention: ``[edges]`` the entries of ``A``, or the function of ``X`` that gives them. They
            are not negative, and each row or each column sums to 1.
        rate: A positive scalar, which may be on the CPU.
        forcing: A constant of the shape of ``X``, or None.
        time: The end of the integration, over which a solver spreads its tolerance.
        by_rows: Whether the rows sum to 1, rather than the columns.
        budget: Counts the evaluations, and limits them.
        parameters: What ``attention`` depends on, if it is a function.
        frugal: Whether a solver should recompute the states within a long step, to save memory.
        source: If the forcing is a multiple of the initial state: that state, the factor, and
            whether the state is detached in the forcing.

    Example:
        >>> import torch
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.solvers import Diffusion
        >>> csr = Graph([[0, 1], [1, 0]], num_nodes=2).csr
        >>> equation = Diffusion(csr, torch.ones(2), torch.tensor(1.0), None, time=1.0)
        >>> equation(0.0, torch.tensor([[1.0], [0.0]])).flatten()
        tensor([-1.,  1.])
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
        if self.budget.backward is None:
            self.budget.attentions += 1
        return self.attention(x)

    def __call__(self, t: Tensor, x: Tensor) -> Tensor:
        """``dX/dt`` at the state ``x``. It does not depend on ``t``."""
        self.budget.spend()
        change = self.rate * (ops.spmm(self.csr, x, self.weights(x)) - x)
        return change if self.forcing is None else change + self.forcing
