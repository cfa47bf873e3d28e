"""Transforms that select nodes or rewire edges."""

import torch

from lightning_gnn.algorithms import largest_component, pagerank_top_k
from lightning_gnn.errors import MAX_DRAWS, InputError, check_count, check_range
from lightning_gnn.graph import Graph
from lightning_gnn.transforms.base import Transform, with_edges


class LargestComponent(Transform):
    """Keeps the largest weakly connected component. The other nodes get no prediction either.

    Example:
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.transforms import LargestComponent
        >>> LargestComponent()(Graph([[0, 2, 3], [1, 3, 4]])).n_id.tolist()
        [2, 3, 4]
    """

    drops_nodes = True

    def __init__(self) -> None:
        super().__init__()

    def apply(self, graph: Graph) -> Graph:
        """Return the component's subgraph. A collection of graphs is refused."""
        if graph.num_graphs > 1:
            raise InputError(
                "largest_component would keep one graph of the collection. Leave it out."
            )
        return graph.subgraph(largest_component(graph))


class PageRankRewiring(Transform):
    """Adds edges to each node from the nodes that have its highest personalised PageRank.

    The scores approximate the rows of ``teleport · (I - (1 - teleport) D⁻¹ A)⁻¹``. Every edge gets
    its score as weight, which ``gcn`` and ``grand`` read, and every node gets a self-loop. After
    Gasteiger et al. 2019, "Diffusion Improves Graph Learning" (https://arxiv.org/abs/1911.05485).

    Args:
        top: How many top-scoring sources each node gets. It also keeps its neighbours.
        teleport: The probability that the random walk restarts at each step.

    Example:
        >>> from lightning_gnn import Graph
        >>> from lightning_gnn.transforms import PageRankRewiring
        >>> path = Graph([[0, 1], [1, 2]])
        >>> PageRankRewiring(top=2)(path).num_edges  # with 0 -> 2 and three self-loops
        6
    """

    def __init__(self, top: int = 16, teleport: float = 0.15) -> None:
        check_count("top", top, most=MAX_DRAWS)
        check_range("teleport", teleport, 0, 1)
        self.top = top
        self.teleport = teleport

    def apply(self, graph: Graph) -> Graph:
        """Rewire the graph. Edge features, relations and negative weights are refused."""
        spec = graph.spec
        if spec.num_edge_features or spec.num_relations > 1 or spec.negative_weights:
            raise InputError(
                "The edges that pagerank adds could have no features, relation or negative weight, "
                "as the graph's do. Leave those out, or the transform."
            )
        csr, scores, _ = pagerank_top_k(graph.csr, graph.block.weight, self.top, self.teleport)
        return with_edges(graph, torch.stack([csr.col, csr.row]), {"edge_weight": scores})
