"""Datasets load a graph: from your own tables, from PyG, from a store on disk, or at random."""

from lightning_gnn.datasets.base import Dataset
from lightning_gnn.datasets.digits import DigitsDataset
from lightning_gnn.datasets.pyg import PyGDataset
from lightning_gnn.datasets.store import StoreDataset
from lightning_gnn.datasets.synthetic import SyntheticDataset
from lightning_gnn.datasets.tables import TablesDataset

__all__ = [
    "Dataset",
    "DigitsDataset",
    "PyGDataset",
    "StoreDataset",
    "SyntheticDataset",
    "TablesDataset",
]
