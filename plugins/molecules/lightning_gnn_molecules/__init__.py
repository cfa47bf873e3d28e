"""Molecules for lightning-gnn."""

from lightning_gnn_molecules.encoder import MoleculeGIN
from lightning_gnn_molecules.ogb import OGBDataset
from lightning_gnn_molecules.smiles import SmilesDataset

__all__ = ["MoleculeGIN", "OGBDataset", "SmilesDataset"]
