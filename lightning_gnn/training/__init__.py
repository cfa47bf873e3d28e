"""The Lightning glue, and whole runs."""

from lightning_gnn.training.datamodule import GraphDataModule
from lightning_gnn.training.evaluator import embed
from lightning_gnn.training.module import GraphModule
from lightning_gnn.training.predictions import PredictionWriter
from lightning_gnn.training.results import Result
from lightning_gnn.training.runs import run

__all__ = ["GraphDataModule", "GraphModule", "PredictionWriter", "Result", "embed", "run"]
