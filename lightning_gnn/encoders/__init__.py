"""Encoders: the graph neural networks that compute node embeddings."""

from lightning_gnn.encoders.base import Encoder
from lightning_gnn.encoders.gat import GAT
from lightning_gnn.encoders.gcn import GCN
from lightning_gnn.encoders.gin import GIN
from lightning_gnn.encoders.grand import GRAND
from lightning_gnn.encoders.grand.successors import GREAD, GraphCON
from lightning_gnn.encoders.mlp import MLP
from lightning_gnn.encoders.module import ModuleEncoder
from lightning_gnn.encoders.mpnn import MPNN
from lightning_gnn.encoders.nbfnet import NBFNet
from lightning_gnn.encoders.passes import Pass
from lightning_gnn.encoders.pyg import PyGEncoder
from lightning_gnn.encoders.relational import Relational
from lightning_gnn.encoders.rgcn import RGCN
from lightning_gnn.encoders.sage import GraphSAGE
from lightning_gnn.encoders.stack import LayerStack
from lightning_gnn.encoders.tgat import TGAT

__all__ = [
    "GAT",
    "GCN",
    "GIN",
    "GRAND",
    "GREAD",
    "MLP",
    "MPNN",
    "RGCN",
    "TGAT",
    "Encoder",
    "GraphCON",
    "GraphSAGE",
    "LayerStack",
    "ModuleEncoder",
    "NBFNet",
    "Pass",
    "PyGEncoder",
    "Relational",
]
