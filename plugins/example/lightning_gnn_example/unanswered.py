"""A negative sampler plugin, for directed link prediction."""

import numpy as np

from lightning_gnn.tasks.link import NegativeSampler, Queries


class UnansweredNegatives(NegativeSampler):
    """Takes as negative target a node that links to the source and is not linked back.

    The negative is thus the reverse of a real edge, so the model has to learn direction.
    """

    needs_time = False  # it reads all edges, future ones too, so temporal data must refuse it

    def __init__(self) -> None:
        super().__init__()

    def propose(self, queries: Queries, random: np.random.Generator) -> np.ndarray:
        """Draw one in-neighbour of each query's source, or -1 if it has none.

        The base class rejects the nodes that the source does link to, and fills in for -1.
        """
        csr = queries.graph.csr  # a node's row lists the sources of its incoming edges
        rowptr, col = csr.rowptr.numpy(), csr.col.numpy()
        start = rowptr[queries.source]
        degree = rowptr[queries.source + 1] - start
        slots = start + (random.random(len(queries)) * degree).astype(int)
        return np.where(degree > 0, col.take(slots, mode="clip"), -1)
