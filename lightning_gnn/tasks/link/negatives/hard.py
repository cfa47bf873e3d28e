"""Negatives that lie near the source."""

from typing import Literal

import numpy as np
from numpy import ndarray as Array

from lightning_gnn._cpu.jit import array
from lightning_gnn.algorithms import pagerank_top_k
from lightning_gnn.errors import MAX_DRAWS, InputError, check_choice, check_count
from lightning_gnn.graph.timeline import Timeline, looked_up
from lightning_gnn.tasks.link.negatives.base import NegativeSampler
from lightning_gnn.tasks.link.negatives.queries import Queries
from lightning_gnn.tasks.link.neighbors import Neighbors


class HardNegatives(NegativeSampler):
    """Replaces a link's target by a node near its source, which is hard to tell from a true one.

    Nearness is measured in the message graph, whose edges count in both directions.

    Args:
        kind: ``two_hop`` takes the end of a random walk of two steps, or of three if that ends
            at another type than the target's, as in a bipartite graph. ``pagerank`` takes one of
            the best nodes by personalised PageRank, and is for static graphs.
        top: For ``pagerank``: among how many of the best nodes to draw. By default 50.

    Example:
        >>> from lightning_gnn.tasks.link import HardNegatives, LinkTask
        >>> task = LinkTask(eval_negatives=HardNegatives("pagerank"), num_eval_negatives=20)
    """

    def __init__(
        self, kind: Literal["two_hop", "pagerank"] = "two_hop", top: int | None = None
    ) -> None:
        check_choice("kind", kind, ("two_hop", "pagerank"))
        if top is not None:
            check_count("top", top, most=MAX_DRAWS)
            if kind != "pagerank":
                raise InputError(f"top has no effect with kind={kind!r}. Leave it out.")
        self.kind = kind
        self.top = top
        self.needs_time = False if kind == "pagerank" else None

    def propose(self, queries: Queries, random: np.random.Generator) -> Array:
        """A node near each query's source, or -1 if that has no neighbour."""
        neighbors = Neighbors.of(queries.graph)
        size = queries.graph.num_nodes
        if self.kind == "pagerank":
            top = self.top or 50
            best = neighbors.cached(
                ("best", top), lambda: pagerank_top_k(neighbors.csr, None, top)[0]
            )
            rows = best.cached("line", lambda: Timeline.of(array(best.row), None, size))
            return looked_up(array(best.col), rows.pick(queries.source, None, random))

        static = queries.time is None
        rows = neighbors.cached(
            ("line", static),
            lambda: Timeline.of(neighbors.keys // size, None if static else neighbors.since, size),
        )

        def walk(nodes: Array) -> Array:
            entries = rows.pick(nodes.clip(0), queries.time, random)
            return looked_up(neighbors.col, np.where(nodes < 0, -1, entries))

        two_hops = walk(walk(queries.source))
        kinds = queries.known.links.kinds
        return np.where(kinds[two_hops] == kinds[queries.target], two_hops, walk(two_hops))
