"""Datasets load a graph: from your own tables or database, from PyG or a store, or at random."""

from lightning_gnn.datasets.base import Dataset
from lightning_gnn.datasets.database import DatabaseDataset
from lightning_gnn.datasets.digits import DigitsDataset
from lightning_gnn.datasets.pyg import PyGDataset
from lightning_gnn.datasets.store import StoreDataset
from lightning_gnn.datasets.synthetic import SyntheticDataset
from lightning_gnn.datasets.tables import TablesDataset

__all__ = [
    "DatabaseDataset",
    "Dataset",
    "DigitsDataset",
    "PyGDataset",
    "StoreDataset",
    "SyntheticDataset",
    "TablesDataset",
]
