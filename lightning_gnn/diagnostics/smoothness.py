"""The Dirichlet energy of an encoder's hidden states, which falls to 0 as they oversmooth."""

import math

import torch
from torch import Tensor

from lightning_gnn.encoders import Encoder
from lightning_gnn.graph import CSR, Graph

# The size of the subgraph on which the energy is measured, and the most edges that are summed over.
MAX_NODES = 1000
MAX_EDGES = 4000
FANOUTS = (10, 10, 5, 3, 3, 2)


def excerpt(graph: Graph, size: int) -> Graph:
    """An induced subgraph of at most ``size`` nodes: whole graphs, or a few neighbourhoods."""
    if graph.num_nodes <= size:
        return graph
    if graph.graph_ptr is not None and (end := graph.graph_ptr[graph.graph_ptr <= size].max()):
        return graph.subgraph(torch.arange(int(end)))
    count = size // 100 + 1
    slots = torch.arange(count) * graph.num_edges // count  # so that the seeds have edges
    nodes = frontier = graph.csr.rows_of(slots).clamp(max=graph.num_nodes - 1).unique()
    # Not by a sampler, whose kernels a run on the whole graph would compile for this alone.
    for fanout in FANOUTS:
        starts, ends = graph.csr.rowptr[frontier, None], graph.csr.rowptr[frontier + 1, None]
        slots = (starts + (ends - starts) * torch.arange(fanout) // fanout)[(ends > starts)[:, 0]]
        sources = graph.csr.col[slots.flatten()].long().unique()
        frontier = sources[~torch.isin(sources, nodes)][: size - len(nodes)]
        nodes = torch.cat([nodes, frontier])
    return graph.subgraph(nodes)


def dirichlet_energy(x: Tensor, csr: CSR) -> float:
    """The mean of ``|x_i - x_j|^2`` over edges, divided by that of ``|x_i|^2 + |x_j|^2``.

    It does not depend on the scale: 0 if neighbours are equal, and 1 if they are orthogonal.
    """
    edges = (csr.row != csr.col).nonzero()[:, 0]
    edges = edges[:: len(edges) // MAX_EDGES + 1]
    source, target = (x.index_select(0, end[edges]).float() for end in (csr.col, csr.row))
    total = source.square().sum() + target.square().sum()
    return float((source - target).square().sum() / total) if total else 0.0


@torch.no_grad()
def energies(encoder: Encoder, graph: Graph) -> dict[str, float]:
    """The energy after each layer or time, in evaluation mode, on an excerpt of the graph."""
    subgraph = graph.cached("excerpt", lambda: excerpt(graph, MAX_NODES))
    batch = subgraph.as_batch().to(next(encoder.buffers()).device)
    modes = [(module, module.training) for module in encoder.modules()]
    try:
        states = encoder.eval().states(batch) if subgraph.num_edges else ()
        measured = {name: dirichlet_energy(x, batch.block.csr) for name, x in states}
        return {name: energy for name, energy in measured.items() if math.isfinite(energy)}
    finally:
        for module, training in modes:
            module.training = training
