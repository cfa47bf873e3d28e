"""Any ``torch.nn.Module`` as an encoder."""

from lightning_gnn.encoders.module.encoder import ModuleEncoder

__all__ = ["ModuleEncoder"]
