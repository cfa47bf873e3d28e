"""What samplers share that choose a region first, and train on the items that lie in it."""

from collections.abc import Callable

import torch
from torch import Tensor

from lightning_gnn._cpu.jit import array
from lightning_gnn.graph import CSR, Block, Graph, Proposal, Seeds, Stage
from lightning_gnn.graph.csr import blank
from lightning_gnn.graph.rows import gathered
from lightning_gnn.samplers import kernels


def proposal(
    stage: Stage, region: Tensor, factor: float, weights: Tensor | None = None
) -> Proposal:
    """The step whose loss is ``factor / items in the stage`` times the sum over the region.

    Args:
        stage: The items.
        region: Distinct nodes.
        factor: The inverse of the chance that an item lies in the region.
        weights: ``[items of the stage]`` more such factors, where the chances differ.
    """
    items = stage.within(region)
    if not len(items):
        return Proposal(items.new_zeros(1), 0, region[:0])
    weights = None if weights is None else gathered(weights, items)
    return Proposal(items, factor * len(items) / len(stage), region, weights)


def induced(
    graph: Graph, seeds: Seeds, region: Tensor, among: Callable[[Tensor], tuple[CSR, Tensor]]
) -> tuple[Tensor, Tensor, CSR, Tensor]:
    """The region with the seeds: its nodes, the seeds' places, its edges, and their slots."""
    nodes, places = distinct(graph, torch.cat([seeds.nodes, region]))
    csr, slots = without_hidden(graph, seeds, *among(nodes))
    return nodes, places[: len(seeds)], csr, slots


def distinct(graph: Graph, nodes: Tensor) -> tuple[Tensor, Tensor]:
    """Each node once, in the order in which they first come, and the place of each given one."""
    local, wanted = blank(graph.num_nodes), array(nodes.int())
    try:
        places, found = kernels.renumber(wanted, local, 0)
    except BaseException:
        local[:] = -1
        raise
    local[found] = -1
    return torch.from_numpy(found), torch.from_numpy(places).long()


def without_hidden(graph: Graph, seeds: Seeds, csr: CSR, slots: Tensor) -> tuple[CSR, Tensor]:
    if seeds.hide is None:
        return csr, slots
    visible = ~torch.isin(slots, graph.slots_of(seeds.hide))
    return csr.keep(visible), slots[visible]


def degree_weights(block: Block) -> Tensor:
    """Sampling weights by which the edges that a node keeps stand for those that were cut."""
    csr, degrees = block.csr, array(block.degree_without_loops().float())
    arrays = map(array, (csr.row, csr.col, csr.counts))
    return torch.from_numpy(kernels.scale_to_degree(*arrays, degrees))
