"""A trained model in use: predictions, explanations, export, and an HTTP server."""

from lightning_gnn.serving.explanation import Explanation
from lightning_gnn.serving.predictor import Predictor

__all__ = ["Explanation", "Predictor"]
