"""The Dirichlet energy of an encoder's states, which falls to 0 as they oversmooth."""

import math

import torch
from torch import Tensor

from lightning_gnn.encoders import Encoder
from lightning_gnn.graph import CSR, Graph, Seeds
from lightning_gnn.samplers import NeighborSampler

# The size of the part of a graph on which the energy is measured, and the most edges summed over.
NODES, EDGES = 1000, 4000


def excerpt(graph: Graph, size: int) -> Graph:
    """At most ``size`` nodes that hang together, with all edges among them."""
    if graph.num_nodes <= size:
        return graph
    if graph.graph_ptr is not None and (whole := graph.graph_ptr[graph.graph_ptr <= size]).max():
        return graph.subgraph(torch.arange(int(whole.max())))
    slots = torch.arange(count := size // 100 + 1) * graph.num_edges // count
    starts = graph.csr.rows_of(slots).clamp(max=graph.num_nodes - 1)
    found = NeighborSampler([10, 10, 5, 3, 3, 2]).sample(graph, Seeds(starts)).graph_nodes
    return graph.subgraph(found[:size])


def dirichlet_energy(x: Tensor, csr: CSR) -> float:
    """The mean of ``|x_i - x_j|^2`` over edges, divided by that of ``|x_i|^2 + |x_j|^2``.

    It does not depend on the scale: 0 if neighbours are equal, and 1 if they are orthogonal.
    """
    edges = (csr.row != csr.col).nonzero()[:, 0]
    edges = edges[:: len(edges) // EDGES + 1]
    source, target = (x.index_select(0, end[edges]).float() for end in (csr.col, csr.row))
    total = source.square().sum() + target.square().sum()
    return float((source - target).square().sum() / total) if total else 0.0


@torch.no_grad()
def energies(encoder: Encoder, graph: Graph) -> dict[str, float]:
    """By layer or time, in evaluation mode, on an excerpt of the graph."""
    part = graph.cached("excerpt", lambda: excerpt(graph, NODES))
    batch, modes = part.as_batch(), [(each, each.training) for each in encoder.modules()]
    batch = batch.to(next(encoder.buffers()).device)
    try:
        states = encoder.eval().states(batch) if part.num_edges else ()
        found = {name: dirichlet_energy(x, batch.block.csr) for name, x in states}
        return {name: energy for name, energy in found.items() if math.isfinite(energy)}
    finally:
        for module, training in modes:
            module.training = training
