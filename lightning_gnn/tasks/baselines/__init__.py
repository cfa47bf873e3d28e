"""Simple models for nodes and graphs, which a GNN should beat."""
