"""Negatives that are all equally likely."""

import numpy as np
from numpy import ndarray as Array

from lightning_gnn.tasks.link.negatives.base import NegativeSampler
from lightning_gnn.tasks.link.negatives.queries import Queries


class UniformNegatives(NegativeSampler):
    """Replaces a link's target by a node of the same type, drawn uniformly.

    Args:
        keep_source: Otherwise the source is drawn too, as in most papers on citation graphs.
            That is easier, since the sources of links have more edges than random nodes.
        filtered: Never draw a known link.

    Example:
        >>> from lightning_gnn.tasks.link import LinkTask, UniformNegatives
        >>> task = LinkTask(negatives=UniformNegatives(keep_source=False), num_negatives=5)
    """

    def __init__(self, keep_source: bool = True, filtered: bool = True) -> None:
        self.keep_source = keep_source
        self.filtered = filtered

    def propose(self, queries: Queries, random: np.random.Generator) -> Array:
        """A uniform target for each query, or a uniform pair."""
        target = queries.like(queries.target, random)
        if self.keep_source:
            return target
        return np.stack([queries.like(queries.source, random), target], 1)
