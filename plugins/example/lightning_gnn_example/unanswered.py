"""A negative sampler for directed links."""

import numpy as np

from lightning_gnn.tasks.link import NegativeSampler, Queries


class UnansweredNegatives(NegativeSampler):
    """A node that has an edge to the source and got none back, so direction must be learned."""

    needs_time = False  # it reads all edges, so events must refuse it

    def __init__(self) -> None:
        super().__init__()

    def propose(self, queries: Queries, random: np.random.Generator) -> np.ndarray:
        rowptr, col = queries.graph.csr.rowptr.numpy(), queries.graph.csr.col.numpy()
        starts, ends = rowptr[queries.source], rowptr[queries.source + 1]
        slots = starts + (random.random(len(queries)) * (ends - starts)).astype(int)
        # The base class drops those that the source does link to, and fills in for -1.
        return np.where(ends > starts, col.take(slots, mode="clip"), -1)
