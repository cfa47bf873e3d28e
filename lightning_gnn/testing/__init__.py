"""Contract tests for plugins. pytest collects a subclass that names the component::

from lightning_gnn.testing import EncoderContract

class TestMine(EncoderContract):
    component = Mine(hidden=8)
"""

from lightning_gnn.testing.base import Contract
from lightning_gnn.testing.data import DatasetContract, TransformContract
from lightning_gnn.testing.encoders import EncoderContract, SolverContract
from lightning_gnn.testing.graphs import AugmentationContract, ReadoutContract
from lightning_gnn.testing.links import NegativeSamplerContract, ScorerContract
from lightning_gnn.testing.samplers import SamplerContract
from lightning_gnn.testing.tasks import TaskContract, try_pairing

__all__ = [
    "AugmentationContract",
    "Contract",
    "DatasetContract",
    "EncoderContract",
    "NegativeSamplerContract",
    "ReadoutContract",
    "SamplerContract",
    "ScorerContract",
    "SolverContract",
    "TaskContract",
    "TransformContract",
    "try_pairing",
]
