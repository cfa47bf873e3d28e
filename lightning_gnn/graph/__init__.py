"""The graph store and what is cut from it."""

from lightning_gnn.graph.batch import Batch
from lightning_gnn.graph.block import Block
from lightning_gnn.graph.csr import CSR
from lightning_gnn.graph.graph import Graph
from lightning_gnn.graph.schema import Column, Names, Schema
from lightning_gnn.graph.seeds import Proposal, Seeds, Stage
from lightning_gnn.graph.spec import GraphSpec

__all__ = [
    "CSR",
    "Batch",
    "Block",
    "Column",
    "Graph",
    "GraphSpec",
    "Names",
    "Proposal",
    "Schema",
    "Seeds",
    "Stage",
]
