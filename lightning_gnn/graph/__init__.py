"""The graph, the mini-batches that are sampled from it, and the records that describe both."""

from lightning_gnn.graph.batch import Batch
from lightning_gnn.graph.block import Block
from lightning_gnn.graph.csr import CSR
from lightning_gnn.graph.graph import Graph
from lightning_gnn.graph.schema import Column, Names, Schema
from lightning_gnn.graph.seeds import Seeds
from lightning_gnn.graph.spec import GraphSpec
from lightning_gnn.graph.stage import Proposal, Stage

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
