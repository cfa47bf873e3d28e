"""Runge-Kutta methods that choose their own steps."""

from typing import Any

import torch
from torch import Tensor

from lightning_gnn.errors import check_range
from lightning_gnn.solvers.general import GeneralSolver


class AdaptiveSolver(GeneralSolver):
    """Keeps the root mean square of ``error / (atol + rtol |x|)`` below 1 in each step.

    Args:
        rtol: The relative tolerance.
        atol: The absolute tolerance.
    """

    couples_graphs = True
    segment = 2.0

    def __init__(self, rtol: float = 1e-3, atol: float = 1e-4) -> None:
        check_range("rtol", rtol, ends="[)")
        check_range("atol", atol)
        self.rtol = rtol
        self.atol = atol

    def arguments(self, x: Tensor) -> dict[str, Any]:
        """The tolerances, and single precision for the times on MPS, which has no double."""
        options = {"dtype": torch.float32} if x.device.type == "mps" else {}
        return {"rtol": self.rtol, "atol": self.atol, "options": options}


class Dopri5(AdaptiveSolver):
    """The Dormand-Prince method of order 5, with adaptive steps.

    Example:
        >>> from lightning_gnn.encoders import GRAND
        >>> from lightning_gnn.solvers import Dopri5
        >>> encoder = GRAND(solver=Dopri5(rtol=1e-4, atol=1e-5))
    """

    method = "dopri5"


class Dopri8(AdaptiveSolver):
    """The Dormand-Prince method of order 8, with adaptive steps.

    Example:
        >>> from lightning_gnn.encoders import GRAND
        >>> from lightning_gnn.solvers import Dopri8
        >>> encoder = GRAND(solver=Dopri8(rtol=1e-4, atol=1e-5))
    """

    method = "dopri8"


class Bosh3(AdaptiveSolver):
    """The Bogacki-Shampine method of order 3, with adaptive steps.

    Example:
        >>> from lightning_gnn.encoders import GRAND
        >>> from lightning_gnn.solvers import Bosh3
        >>> encoder = GRAND(solver=Bosh3(rtol=1e-4, atol=1e-5))
    """

    method = "bosh3"


class Fehlberg2(AdaptiveSolver):
    """The Runge-Kutta-Fehlberg method of order 2, with adaptive steps.

    Example:
        >>> from lightning_gnn.encoders import GRAND
        >>> from lightning_gnn.solvers import Fehlberg2
        >>> encoder = GRAND(solver=Fehlberg2(rtol=1e-4, atol=1e-5))
    """

    method = "fehlberg2"


class AdaptiveHeun(AdaptiveSolver):
    """Heun's method of order 2, with adaptive steps.

    Example:
        >>> from lightning_gnn.encoders import GRAND
        >>> from lightning_gnn.solvers import AdaptiveHeun
        >>> encoder = GRAND(solver=AdaptiveHeun(rtol=1e-4, atol=1e-5))
    """

    method = "adaptive_heun"
