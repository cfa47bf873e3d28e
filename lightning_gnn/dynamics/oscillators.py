"""GraphCON's terms."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_gnn.dynamics.base import System, Term
from lightning_gnn.errors import check_choice, check_range


class Damping(Term):
    """Makes the nodes damped oscillators, and so the equation one of second order.

        -damping dX/dt - stiffness X

    Args:
        damping: The friction. With 0 and no stiffness, GRAND's equation is the wave equation.
        stiffness: The force that draws the state back to 0.

    Example:
        >>> from lightning_gnn.dynamics import Damping
        >>> from lightning_gnn.encoders import GRAND
        >>> encoder = GRAND(terms=[Damping(0.5)])
    """

    order = 2

    def __init__(self, damping: float = 1.0, stiffness: float = 0.0) -> None:
        super().__init__()
        check_range("damping", damping, ends="[)")
        check_range("stiffness", stiffness, ends="[)")
        self.damping, self.stiffness = damping, stiffness

    def forward(self, x: Tensor, system: System) -> Tensor:
        """The force at the state ``x``."""
        assert system.velocity is not None
        return torch.add(-self.damping * system.velocity, x, alpha=-self.stiffness)


class Coupling(Term):
    """A GNN layer whose weights are the same at all times.

        ReLU(A X U + X W + c)

    Args:
        layers: With 2, layer normalisation precedes the ReLU, and a linear layer follows it.

    Example:
        >>> from lightning_gnn.dynamics import Coupling
        >>> from lightning_gnn.encoders import GRAND
        >>> encoder = GRAND(terms=[Coupling(layers=2)], solver="euler")
    """

    def __init__(self, layers: Literal[1, 2] = 1) -> None:
        super().__init__()
        check_choice("layers", layers, (1, 2))
        self.layers = layers

    def make_weights(self, width: int) -> None:
        """Create the maps of the neighbours' mean and of the node's own state."""
        self.neighbors, self.root = nn.Linear(width, width, bias=False), nn.Linear(width, width)
        if self.layers == 2:
            self.output = nn.Linear(width, width)

    def forward(self, x: Tensor, system: System) -> Tensor:
        """The layer's output for the state ``x``."""
        hidden = _linear(self.root, x).addmm(system.average(x), self.neighbors.weight.t().to(x))
        if self.layers == 1:
            return hidden.relu()
        return _linear(self.output, functional.layer_norm(hidden, hidden.shape[1:]).relu())


def _linear(layer: nn.Linear, x: Tensor) -> Tensor:
    """The state has single precision even if the weights have half."""
    return functional.linear(x, layer.weight.to(x), layer.bias.to(x))
