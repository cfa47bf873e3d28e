"""Classic algorithms on a graph's structure."""

from lightning_gnn.algorithms.components import largest_component
from lightning_gnn.algorithms.pagerank import pagerank_top_k

__all__ = ["largest_component", "pagerank_top_k"]
