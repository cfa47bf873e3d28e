"""Negatives that a step has at hand."""

import numpy as np
from numpy import ndarray as Array

from lightning_gnn.tasks.link.negatives.base import NegativeSampler
from lightning_gnn.tasks.link.negatives.queries import Queries


class InBatchNegatives(NegativeSampler):
    """The target of another link of the step. On a static graph that costs no more vectors."""

    stages = frozenset({"training"})

    def __init__(self) -> None:
        super().__init__()

    def propose(self, queries: Queries, random: np.random.Generator) -> Array:
        return random.choice(queries.step_targets, len(queries))
