"""Solvers integrate GRAND's diffusion equation."""

from lightning_gnn.solvers.adaptive import AdaptiveHeun, Bosh3, Dopri5, Dopri8, Fehlberg2
from lightning_gnn.solvers.adaptive_exponential import AdaptiveExponential
from lightning_gnn.solvers.base import Solver
from lightning_gnn.solvers.equation import Diffusion
from lightning_gnn.solvers.exponential import Exponential
from lightning_gnn.solvers.fixed import (
    RK4,
    Euler,
    ExplicitAdams,
    Heun2,
    Heun3,
    ImplicitAdams,
    Midpoint,
)
from lightning_gnn.solvers.implicit import Implicit
from lightning_gnn.solvers.series import Series
from lightning_gnn.solvers.symplectic import Symplectic

__all__ = [
    "RK4",
    "AdaptiveExponential",
    "AdaptiveHeun",
    "Bosh3",
    "Diffusion",
    "Dopri5",
    "Dopri8",
    "Euler",
    "ExplicitAdams",
    "Exponential",
    "Fehlberg2",
    "Heun2",
    "Heun3",
    "Implicit",
    "ImplicitAdams",
    "Midpoint",
    "Series",
    "Solver",
    "Symplectic",
]
