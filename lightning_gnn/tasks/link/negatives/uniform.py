"""Negatives that are all equally likely."""

import numpy as np
from numpy import ndarray as Array

from lightning_gnn.tasks.link.negatives.base import NegativeSampler
from lightning_gnn.tasks.link.negatives.queries import Queries


class UniformNegatives(NegativeSampler):
    """Any node of the target's type.

    Args:
        keep_source: Otherwise the source is drawn too, as in most papers on citation graphs.
            That is easier, since the sources of links have more edges than random nodes.
        filtered: Never draw a known link.
    """

    def __init__(self, keep_source: bool = True, filtered: bool = True) -> None:
        self.keep_source, self.filtered = keep_source, filtered

    def propose(self, queries: Queries, random: np.random.Generator) -> Array:
        target = queries.like(queries.target, random)
        if self.keep_source:
            return target
        return np.stack([queries.like(queries.source, random), target], 1)
