"""Graphs as folders of memory-mapped arrays."""

from lightning_gnn.datasets.store.dataset import StoreDataset

__all__ = ["StoreDataset"]
