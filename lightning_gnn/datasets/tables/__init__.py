"""Graphs from the user's own tables."""

from lightning_gnn.datasets.tables.dataset import TablesDataset

__all__ = ["TablesDataset"]
