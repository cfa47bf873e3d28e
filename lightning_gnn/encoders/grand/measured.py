"""What GRAND measures of its latest forward pass."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from lightning_gnn.encoders.grand.attention import uniform_weights
from lightning_gnn.encoders.grand.wiring import Wiring
from lightning_gnn.graph.tracing import tracing
from lightning_gnn.solvers.equation import Budget

# Attention that moves less of a node's weight than this has collapsed.
COLLAPSED = 0.002


@dataclass
class Measured:
    """The work of the solver, what pruning kept, and how far attention is from uniform.

    Attributes:
        deviation: The share of a node's weight that attention at time 0 gives to other edges than
            uniform weights do, averaged over the nodes. None if no attention is learned.
        divergence: After a pass in training, the penalty on attention or what computes it.
    """

    budget: Budget
    edges_kept: float | None = None
    deviation: Tensor | None = None
    divergence: Tensor | Callable[[], Tensor] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"divergence": None}

    def begin(self, max_evaluations: int) -> None:
        self.budget, self.deviation, self.divergence = Budget(max_evaluations), None, None

    def note_attention(self, weights: Tensor, wiring: Wiring, by_rows: bool) -> None:
        if self.deviation is None:
            gaps = weights.detach() - uniform_weights(wiring, by_rows, weights).detach()
            self.deviation = gaps.abs_().sum() / (2 * max(1, wiring.csr.num_rows))

    def note_divergence(self, weights: Any, wiring: Wiring, by_rows: bool) -> None:
        """``weights`` are the attention at time 0, or a function that gives it."""

        def measure() -> Tensor:
            return divergence(weights() if callable(weights) else weights, wiring, by_rows)

        self.divergence = measure() if tracing() else measure

    def statistics(self) -> dict[str, Any]:
        figures = {
            "evaluations": self.budget.products,
            "attention_evaluations": max(1, self.budget.attentions),
            "attention_deviation": self.deviation,
            "edges_kept": self.edges_kept,
        }
        return {name: value for name, value in figures.items() if value is not None}

    def remarks(self) -> list[str]:
        if self.deviation is None or not self.deviation < COLLAPSED:
            return []
        return [
            f"The attention is uniform (it moves {float(self.deviation):.2%} of a node's weight), "
            "so this is plain diffusion. uniform_attention=True gives that faster; less weight "
            "decay lets attention learn."
        ]


def divergence(weights: Tensor, wiring: Wiring, by_rows: bool) -> Tensor:
    """The mean over the nodes of ``Σ (a - u)² / u``, for attention ``a`` and uniform ``u``."""
    uniform = uniform_weights(wiring, by_rows, weights).clamp(min=1e-12)
    return ((weights - uniform).square() / uniform).sum() / max(1, wiring.csr.num_rows)
