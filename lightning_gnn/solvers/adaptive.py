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
        self.rtol, self.atol = rtol, atol

    def arguments(self, x: Tensor) -> dict[str, Any]:
        options = {"dtype": torch.float32} if x.device.type == "mps" else {}
        return {"rtol": self.rtol, "atol": self.atol, "options": options}


class Dopri5(AdaptiveSolver):
    """Dormand-Prince, order 5."""

    method = "dopri5"


class Dopri8(AdaptiveSolver):
    """Dormand-Prince, order 8."""

    method = "dopri8"


class Bosh3(AdaptiveSolver):
    """Bogacki-Shampine, order 3."""

    method = "bosh3"


class Fehlberg2(AdaptiveSolver):
    """Runge-Kutta-Fehlberg, order 2."""

    method = "fehlberg2"


class AdaptiveHeun(AdaptiveSolver):
    """Heun, order 2."""

    method = "adaptive_heun"
