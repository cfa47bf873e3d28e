"""Contract tests for plugins: what every encoder, sampler, task and so on has to do.

Subclass the contract of your plugin's base class in a test file, and name the component. pytest
then collects all of the contract's tests.

Example:
    >>> from lightning_gnn.encoders import GraphSAGE
    >>> from lightning_gnn.testing import EncoderContract
    >>> class TestGraphSAGE(EncoderContract):
    ...     component = GraphSAGE(hidden=8)
"""

from lightning_gnn.testing.base import Contract
from lightning_gnn.testing.data import DatasetContract, TransformContract
from lightning_gnn.testing.dynamics import TermContract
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
    "TermContract",
    "TransformContract",
    "try_pairing",
]
