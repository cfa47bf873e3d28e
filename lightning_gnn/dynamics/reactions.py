"""GREAD's reactions."""

import math
from collections.abc import Callable
from typing import Literal, TypeAlias

import torch
from torch import Tensor, nn

from lightning_gnn.dynamics.base import System, Term
from lightning_gnn.errors import check_choice, check_range

Kind: TypeAlias = Literal[
    "blurring_sharpening", "fisher", "allen_cahn", "zeldovich", "high_pass", "source"
]

_REACTIONS: dict[str, Callable[[Tensor, System], Tensor]] = {
    "blurring_sharpening": lambda x, system: system.average(x) - system.average(system.average(x)),
    "fisher": lambda x, system: x * (1 - x),
    "allen_cahn": lambda x, system: x * (1 - x.square()),
    "zeldovich": lambda x, system: x.square() * (1 - x),
    "high_pass": lambda x, system: x - system.average(x),
    "source": lambda x, system: system.initial,
}


class Reaction(Term):
    """One of GREAD's reactions, times a learned strength for each channel.

        blurring_sharpening  (A - A²) X        zeldovich  X² (1 - X)
        fisher               X (1 - X)         high_pass  (I - A) X
        allen_cahn           X (1 - X²)        source     X(0)

    The three polynomials can diverge in finite time, so they suit short times.

    Args:
        kind: The reaction.
        strength: The value from which its strength is learned.

    Example:
        >>> from lightning_gnn.dynamics import Reaction
        >>> from lightning_gnn.encoders import GRAND
        >>> encoder = GRAND(time=1.0, terms=[Reaction("allen_cahn")])
    """

    def __init__(self, kind: Kind = "blurring_sharpening", strength: float = 0.0) -> None:
        super().__init__()
        check_choice("kind", kind, tuple(_REACTIONS))
        check_range("strength", strength, -math.inf)
        self.kind, self.strength = kind, strength

    def make_weights(self, width: int) -> None:
        """Create what is learned of the strength, which weight decay draws to its start."""
        self.change = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor, system: System) -> Tensor:
        """The reaction at the state ``x``."""
        return (self.strength + self.change) * _REACTIONS[self.kind](x, system)
