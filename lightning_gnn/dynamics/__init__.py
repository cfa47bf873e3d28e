"""Terms that are added to GRAND's diffusion equation."""

from lightning_gnn.dynamics.base import System, Term
from lightning_gnn.dynamics.oscillators import Coupling, Damping
from lightning_gnn.dynamics.reactions import Reaction
from lightning_gnn.dynamics.sources import LabelledSource

__all__ = ["Coupling", "Damping", "LabelledSource", "Reaction", "System", "Term"]
