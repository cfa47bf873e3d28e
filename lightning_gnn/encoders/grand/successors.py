"""GREAD and GraphCON, which are GRAND with other terms."""

from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from lightning_gnn.dynamics import Coupling, Damping, Reaction, Term
from lightning_gnn.dynamics.reactions import Kind
from lightning_gnn.encoders.grand.encoder import GRAND
from lightning_gnn.errors import InputError


class GREAD(GRAND):
    """Reaction and diffusion, in which a node can also move away from its neighbours.

        dX/dt = r (A - I) X + β reaction(X)

    ``r`` and a ``β`` for each channel are learned. It also takes the other options of ``GRAND``.

    Choi et al. 2023, "GREAD: Graph Neural Reaction-Diffusion Networks", arXiv 2211.14208.

    Args:
        reaction: One of the kinds of ``Reaction``.
        strength: The value from which ``β`` is learned.
        time: How long to integrate.
        learn_rate: Learn ``r`` as a sigmoid, starting at 1/2.

    Example:
        >>> import torch
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.encoders import GREAD
        >>> graph = Graph([[0, 1, 2], [1, 2, 0]], torch.randn(3, 5))
        >>> GREAD("fisher", hidden=8).build(graph.spec)(graph.as_batch()).shape
        torch.Size([3, 8])
    """

    portfolio: ClassVar = {
        "heterophilous nodes": [
            {"reaction": "high_pass", "terms": ["reaction"], "solver": "euler", "heads": 2}
            | {"input_dropout": 0.4, "dropout": 0.3, "lr": 0.02, "weight_decay": 0.02}
        ]
    }

    def __init__(
        self,
        reaction: Kind = "blurring_sharpening",
        strength: float = 0.0,
        time: float = 1.0,
        *,
        learn_rate: bool = True,
        **options: Any,
    ) -> None:
        self.reaction, self.strength = reaction, strength
        super().__init__(time=time, learn_rate=learn_rate, **options)

    def _own_terms(self) -> list[Term]:
        return [Reaction(self.reaction, self.strength)]


class GraphCON(GRAND):
    """Damped oscillators, which a GNN layer couples in place of diffusion.

        d²X/dt² = ReLU(A X U + X W + c) - stiffness X - damping dX/dt,    dX/dt(0) = X(0)

    It also takes the other options of ``GRAND``, except ``learn_rate``.

    Rusch et al. 2022, "Graph-Coupled Oscillator Networks", arXiv 2202.02296.

    Args:
        time: How long to integrate. The default solver takes steps of 1, as the authors do.
        damping: The friction.
        stiffness: The force that draws the state back to 0.
        coupling_layers: The layers of the ``Coupling``.

    Example:
        >>> import torch
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.encoders import GraphCON
        >>> graph = Graph([[0, 1, 2], [1, 2, 0]], torch.randn(3, 5))
        >>> GraphCON(hidden=8).build(graph.spec)(graph.as_batch()).shape
        torch.Size([3, 8])
    """

    portfolio: ClassVar = {
        "heterophilous nodes": [
            {"uniform_attention": True, "input_dropout": 0.36, "lr": 0.02, "weight_decay": 0.027},
            {"uniform_attention": True, "time": 6.0, "coupling_layers": 2, "self_loops": False}
            | {"input_dropout": 0.0, "dropout": 0.0, "weight_decay": 0.0},
        ]
    }

    def __init__(
        self,
        time: float = 2.0,
        damping: float = 1.0,
        stiffness: float = 0.0,
        coupling_layers: Literal[1, 2] = 1,
        **options: Any,
    ) -> None:
        self.damping, self.stiffness, self.coupling_layers = damping, stiffness, coupling_layers
        super().__init__(time=time, **options)
        if self.learn_rate:
            raise InputError("graphcon does not diffuse, so it has no rate. Leave learn_rate out.")

    def _own_terms(self) -> list[Term]:
        return [Coupling(self.coupling_layers), Damping(self.damping, self.stiffness)]

    def rate(self, dtype: torch.dtype) -> Tensor:
        """0, since it does not diffuse."""
        return torch.zeros((), dtype=dtype, device="cpu")

    def _initial_velocity(self, x: Tensor) -> Tensor:
        return x
