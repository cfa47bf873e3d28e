"""The Lightning glue, and whole runs."""

from lightning_gnn.training.datamodule import GraphDataModule
from lightning_gnn.training.inference.evaluator import embed
from lightning_gnn.training.inference.predictions import PredictionWriter
from lightning_gnn.training.module import GraphModule
from lightning_gnn.training.runs.fitting import run
from lightning_gnn.training.runs.results import Result

__all__ = ["GraphDataModule", "GraphModule", "PredictionWriter", "Result", "embed", "run"]
