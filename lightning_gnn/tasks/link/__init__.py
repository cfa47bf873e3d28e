"""Link prediction, with its two kinds of plugin: negative samplers and scorers.

The modules, in the order in which a run passes through them:

- ``detection`` and ``relations`` find the ``Links`` among a graph's edges.
- ``edge_split`` holds some out, and ``builder`` makes a ``LinkStage`` of each part.
- ``LinkTask.seeds``, ``steps`` and ``prediction`` turn some links of a stage into the seeds of a
  mini-batch and one of the ``records``.
- ``objective`` reads that record and scores its pairs, and ``ranking`` computes the metrics.
"""

from lightning_gnn.tasks.link.negatives.base import NegativeSampler
from lightning_gnn.tasks.link.negatives.degree import DegreeNegatives
from lightning_gnn.tasks.link.negatives.dynamic import DynamicNegatives
from lightning_gnn.tasks.link.negatives.hard import HardNegatives
from lightning_gnn.tasks.link.negatives.historical import HistoricalNegatives, InductiveNegatives
from lightning_gnn.tasks.link.negatives.in_batch import InBatchNegatives
from lightning_gnn.tasks.link.negatives.queries import Queries
from lightning_gnn.tasks.link.negatives.uniform import UniformNegatives
from lightning_gnn.tasks.link.scorers.base import Pairs, Scorer
from lightning_gnn.tasks.link.scorers.common_neighbors import CommonNeighborsScorer
from lightning_gnn.tasks.link.scorers.distmult import DistMultScorer
from lightning_gnn.tasks.link.scorers.dot import DotScorer
from lightning_gnn.tasks.link.scorers.history import HistoryScorer
from lightning_gnn.tasks.link.scorers.mlp import MLPScorer
from lightning_gnn.tasks.link.task import LinkTask

__all__ = [
    "CommonNeighborsScorer",
    "DegreeNegatives",
    "DistMultScorer",
    "DotScorer",
    "DynamicNegatives",
    "HardNegatives",
    "HistoricalNegatives",
    "HistoryScorer",
    "InBatchNegatives",
    "InductiveNegatives",
    "LinkTask",
    "MLPScorer",
    "NegativeSampler",
    "Pairs",
    "Queries",
    "Scorer",
    "UniformNegatives",
]
