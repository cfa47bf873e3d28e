"""Graph neural diffusion."""

from lightning_gnn.encoders.grand.attention import EdgeAttention
from lightning_gnn.encoders.grand.encoder import GRAND

__all__ = ["GRAND", "EdgeAttention"]
