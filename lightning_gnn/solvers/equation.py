"""The diffusion equation, and the count of its evaluations."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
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

        dX/dt = rate (A(X) - I) X + forcing + reaction(X)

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
        parameters: The weights that ``attention``, if it is a function, and ``reaction`` may read.
        frugal: Whether a solver should recompute the states within a long step, to save memory.
        source: If the forcing is a multiple of the initial state: that state, the factor, and
            whether the state is detached in the forcing.
        reaction: The sum of the terms that vary, or None. Solvers get its value from ``rest``.
        initial: ``X(0)``, which the reaction may read.
        order: With 2, the right-hand side is ``d²X/dt²``. Solvers then see ``X`` and ``dX/dt`` side
            by side as one state, whose slope the call gives.
        max_rate: A bound on ``rate``, for a traced program, which cannot read its value.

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
    reaction: Callable[..., Tensor] | None = None
    initial: Tensor | None = None
    order: int = 1
    max_rate: float | None = None

    @property
    def linear(self) -> bool:
        """Whether ``A`` is constant."""
        return isinstance(self.attention, Tensor)

    @property
    def has_rest(self) -> bool:
        """Whether the right-hand side is more than diffusion and forcing, also in a subclass."""
        return self.reaction is not None or type(self).__call__ is not Diffusion.__call__

    def weights(self, x: Tensor) -> Tensor:
        """``[edges]`` the entries of ``A`` at the state ``x``."""
        if isinstance(self.attention, Tensor):
            return self.attention
        if self.budget.backward is None:
            self.budget.attentions += 1
        return self.attention(x)

    def averaging(self, x: Tensor, weights: Tensor | None = None) -> Callable[[Tensor], Tensor]:
        """The product with ``A`` at the state ``x``. That of ``x`` itself is computed only once."""
        entries = self.weights(x) if weights is None else weights
        of_state: list[Tensor] = []

        def average(rows: Tensor) -> Tensor:
            if rows is x and of_state:
                return of_state[0]
            self.budget.spend()
            product = ops.spmm(self.csr, rows, entries)
            if rows is x:
                of_state.append(product)
            return product

        return average

    def __call__(self, t: Tensor | float, x: Tensor) -> Tensor:
        """The slope of the state ``x`` at the time ``t``."""
        x, velocity = (
            (part.contiguous() for part in x.chunk(2, 1)) if self.order == 2 else (x, None)
        )
        average = self.averaging(x)
        change = self.rate * (average(x) - x)
        if self.forcing is not None:
            change = change + self.forcing
        if self.reaction is not None:
            time = float(t.detach() if isinstance(t, Tensor) else t)
            change = change + self.reaction(x, average, self.initial, velocity, time)
        return change if velocity is None else torch.cat([velocity, change], 1)

    def rest(self, t: float, x: Tensor, weights: Tensor) -> Tensor | None:
        """Of a first-order slope, all but diffusion. ``weights`` are those of ``A`` at ``x``."""
        if not self.has_rest:
            return self.forcing
        average = self.averaging(x, weights)
        if self.reaction is None or type(self).__call__ is not Diffusion.__call__:
            return self(x.new_tensor(t), x) - self.rate * (average(x) - x)
        reaction = self.reaction(x, average, self.initial, None, t)
        return reaction if self.forcing is None else reaction + self.forcing
