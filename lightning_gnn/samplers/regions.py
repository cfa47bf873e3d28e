"""What the samplers share that choose a region of nodes first, and train on the items in it."""

from collections.abc import Callable

import torch
from torch import Tensor

from lightning_gnn.graph import CSR, Block, Graph, Proposal, Seeds, Stage
from lightning_gnn.graph.csr import without_hidden
from lightning_gnn.graph.kernels import on_tensors
from lightning_gnn.graph.renumbering import renumbering_table
from lightning_gnn.graph.rows import gathered
from lightning_gnn.samplers import kernels


def proposal(
    stage: Stage, region: Tensor, factor: float, weights: Tensor | None = None
) -> Proposal:
    """The step whose loss is ``factor / items in the stage`` times the sum over the region.

    Args:
        stage: The stage whose items are looked for.
        region: Distinct nodes.
        factor: The inverse of the probability that an item lies in the region.
        weights: ``[items of the stage]`` more such factors, where the probabilities differ.
    """
    items = stage.within(region)
    if not len(items):
        return Proposal(items.new_zeros(1), 0, region[:0])
    weights = None if weights is None else gathered(weights, items)
    return Proposal(items, factor * len(items) / len(stage), region, weights)


def induced(
    graph: Graph, seeds: Seeds, region: Tensor, among: Callable[[Tensor], tuple[CSR, Tensor]]
) -> tuple[Tensor, Tensor, CSR, Tensor]:
    """The subgraph of the seeds and a region: its nodes, seed index, edges and their slots."""
    nodes, positions = distinct(graph, torch.cat([seeds.nodes, region]))
    csr, slots = visible(graph, seeds, *among(nodes))
    return nodes, positions[: len(seeds)], csr, slots


def distinct(graph: Graph, nodes: Tensor) -> tuple[Tensor, Tensor]:
    """Each node once, in order of first appearance, and the position there of each given node."""
    table = renumbering_table(graph.num_nodes)
    try:
        positions, unique = on_tensors(kernels.renumber, nodes.int(), table, 0)
    except BaseException:
        table[:] = -1
        raise
    table[unique.numpy()] = -1
    return unique, positions.long()


def visible(graph: Graph, seeds: Seeds, csr: CSR, slots: Tensor) -> tuple[CSR, Tensor]:
    """Some of the graph's edges and their slots, without those that the seeds hide."""
    return without_hidden(csr, slots, None if seeds.hide is None else seeds._hidden_slots(graph))


def degree_weights(block: Block) -> Tensor:
    """Sampling weights by which the edges that a node keeps stand for those that were cut."""
    csr = block.csr
    degrees = block.degree_without_loops().float()
    return on_tensors(kernels.scale_to_degree, csr.row, csr.col, csr.counts, degrees)
