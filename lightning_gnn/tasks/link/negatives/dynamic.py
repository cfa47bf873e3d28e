"""Negatives that the model finds hard."""

import numpy as np
from numpy import ndarray as Array

from lightning_gnn.errors import check_count
from lightning_gnn.tasks.link.negatives.base import NegativeSampler
from lightning_gnn.tasks.link.negatives.queries import Queries


class DynamicNegatives(NegativeSampler):
    """Those of a pool that the model scores highest at that step (Zhang et al. 2013).

    Args:
        pool: The candidates that are drawn and scored for each negative.
        source: Draws the pool.
    """

    stages = frozenset({"training"})

    def __init__(self, pool: int = 4, source: NegativeSampler | str = "uniform") -> None:
        check_count("pool", pool, 2)
        self.pool, self.source = pool, NegativeSampler.create(source)
        self._init_args["source"] = self.source
        self.filtered = self.source.filtered

    def propose(self, queries: Queries, random: np.random.Generator) -> Array:
        return self.source.propose(queries, random)

    def check(self, option: str, stage: str, timed: bool) -> None:
        super().check(option, stage, timed)
        self.source.check(f"{option}.source", stage, timed)
