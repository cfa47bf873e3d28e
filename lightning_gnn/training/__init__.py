"""The LightningModule and LightningDataModule, and ``run``, which trains and tests with them."""

from lightning_gnn.training.datamodule import GraphDataModule
from lightning_gnn.training.inference.layerwise import embed
from lightning_gnn.training.inference.predictions import PredictionWriter
from lightning_gnn.training.module import GraphModule
from lightning_gnn.training.preparation.prepared import PreparedData
from lightning_gnn.training.runs.fitting import run
from lightning_gnn.training.runs.results import Result

__all__ = [
    "GraphDataModule",
    "GraphModule",
    "PredictionWriter",
    "PreparedData",
    "Result",
    "embed",
    "run",
]
