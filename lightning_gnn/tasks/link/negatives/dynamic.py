"""Negatives that the model finds hard."""

import numpy as np
from numpy import ndarray as Array

from lightning_gnn.errors import MAX_DEPTH, check_count
from lightning_gnn.tasks.link.negatives.base import NegativeSampler
from lightning_gnn.tasks.link.negatives.queries import Queries


class DynamicNegatives(NegativeSampler):
    """Trains on the negatives of a pool that the model scores highest at that step.

    From Zhang et al. 2013, "Optimizing Top-N Collaborative Filtering via Dynamic Negative Item
    Sampling". For training only.

    Args:
        pool: The number of candidates that are drawn and scored for each negative.
        source: The negative sampler that draws the pool.

    Example:
        >>> from lightning_gnn.tasks.link import DynamicNegatives, LinkTask
        >>> task = LinkTask(loss="bpr", negatives=DynamicNegatives(pool=8, source="degree"))
    """

    stages = frozenset({"training"})

    def __init__(self, pool: int = 4, source: NegativeSampler | str = "uniform") -> None:
        check_count("pool", pool, 2, most=MAX_DEPTH)
        self.pool = pool
        self.source = NegativeSampler.create(source)
        self._init_args["source"] = self.source
        self.filtered = self.source.filtered

    def propose(self, queries: Queries, random: np.random.Generator) -> Array:
        """The proposals of ``source``. The objective chooses among them."""
        return self.source.propose(queries, random)

    def check(self, option: str, stage: str, timed: bool) -> None:
        """Refuse a use that cannot work, also for ``source``."""
        super().check(option, stage, timed)
        self.source.check(f"{option}.source", stage, timed)
