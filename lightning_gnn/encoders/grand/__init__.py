"""Graph neural diffusion."""

from lightning_gnn.encoders.grand.encoder import GRAND, EdgeAttention

__all__ = ["GRAND", "EdgeAttention"]
