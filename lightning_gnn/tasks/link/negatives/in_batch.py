"""Negatives from the other links of a mini-batch."""

import numpy as np
from numpy import ndarray as Array

from lightning_gnn.tasks.link.negatives.base import NegativeSampler
from lightning_gnn.tasks.link.negatives.queries import Queries


class InBatchNegatives(NegativeSampler):
    """Replaces a link's target by that of another link of the mini-batch. For training only.

    On a static graph, such negatives need no further embeddings.

    Example:
        >>> from lightning_gnn.tasks.link import InBatchNegatives, LinkTask
        >>> task = LinkTask(loss="softmax", negatives=InBatchNegatives(), num_negatives=32)
    """

    stages = frozenset({"training"})

    def __init__(self) -> None:
        super().__init__()

    def propose(self, queries: Queries, random: np.random.Generator) -> Array:
        """For each query the target of a random query of its step."""
        return random.choice(queries.step_targets, len(queries))
