"""Transforms that choose nodes or edges."""

import torch

from lightning_gnn.algorithms import largest_component, pagerank_top_k
from lightning_gnn.errors import InputError, check_count, check_range
from lightning_gnn.graph import Graph
from lightning_gnn.transforms.base import Transform, with_edges


class LargestComponent(Transform):
    """Keeps the largest weakly connected component. The other nodes are not predicted either."""

    drops_nodes = True

    def __init__(self) -> None:
        super().__init__()

    def apply(self, graph: Graph) -> Graph:
        if graph.num_graphs > 1:
            raise InputError(
                "largest_component would keep one graph of the collection. Leave it out."
            )
        return graph.subgraph(largest_component(graph))


class PageRankRewiring(Transform):
    """Adds edges from each node's best sources by personalised PageRank (Gasteiger et al. 2019).

    All edges then have their PageRank as weight, which ``gcn`` and ``grand`` read, and each node
    has a self-loop.

    Args:
        top: How many sources each node gets, besides its neighbours.
        teleport: The chance that a walk starts anew.
    """

    def __init__(self, top: int = 16, teleport: float = 0.15) -> None:
        check_count("top", top)
        check_range("teleport", teleport, 0, 1)
        self.top, self.teleport = top, teleport

    def apply(self, graph: Graph) -> Graph:
        spec = graph.spec
        if spec.num_edge_features or spec.num_relations > 1 or spec.negative_weights:
            raise InputError(
                "The edges that pagerank adds could have no features, relation or negative weight, "
                "as the graph's do. Leave those out, or the transform."
            )
        csr, scores, _ = pagerank_top_k(graph.csr, graph.block.weight, self.top, self.teleport)
        return with_edges(graph, torch.stack([csr.col, csr.row]), {"edge_weight": scores})
