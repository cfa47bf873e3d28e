"""A relational database as a graph."""

from lightning_gnn.datasets.database.dataset import DatabaseDataset

__all__ = ["DatabaseDataset"]
