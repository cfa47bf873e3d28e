"""What the samplers share that expand outward from the seeds, hop by hop."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy import ndarray as Array

from lightning_gnn._cpu.jit import array
from lightning_gnn.errors import MAX_DRAWS, InputError, warn
from lightning_gnn.graph import CSR, Batch, Graph, Seeds
from lightning_gnn.graph.kernels import gather
from lightning_gnn.graph.renumbering import renumbering_table
from lightning_gnn.graph.virtual import VirtualTensor
from lightning_gnn.samplers.backends import Drawn
from lightning_gnn.samplers.base import Sampler
from lightning_gnn.samplers.kernels import renumber

DEFAULT_FANOUTS = (15, 10, 5)
# A hop without edges, which gives the types even if no hop follows: the number of edges of each
# frontier node, and the source, slot and sampling weight of each edge.
NO_EDGES = tuple(np.empty(0, dtype) for dtype in (np.int64, np.int32, np.int64, np.float32))


def checked_counts(option: str, counts: Any, default: Sequence[int]) -> list[int]:
    """The user's count for each hop, checked. Without any, the default for two hops."""
    if counts is None:
        return for_hops(option, None, default, None)
    if not (
        isinstance(counts, list | tuple)
        and all(isinstance(c, int | np.integer) and (c >= 1 or c == -1) for c in counts)
    ):
        raise InputError(
            f"{option}={counts!r} cannot work. Give a list with one integer a hop, each "
            f"positive or -1 for all neighbours, such as {list(default[:2])}."
        )
    if max(counts, default=0) > MAX_DRAWS:
        raise InputError(
            f"{option}={counts!r} is more than the limit of {MAX_DRAWS:,} a hop. Use less, or -1 "
            "for all neighbours."
        )
    return [int(count) for count in counts]


def for_hops(
    option: str, counts: list[int] | None, default: Sequence[int], hops: int | None
) -> list[int]:
    """The counts for an encoder's depth: the user's, checked, or else the default's."""
    if counts is None:
        return [default[min(hop, len(default) - 1)] for hop in range(2 if hops is None else hops)]
    if hops is None and not counts:
        raise InputError(f"{option}=[] samples no neighbour. Give some: {list(default[:2])}.")
    if hops is not None and hops != len(counts):
        message = (
            f"The encoder looks {hops} hop(s) far, but {option}={counts} samples {len(counts)}. "
            f"Give one {'fan-out' if option == 'fanouts' else 'number'} for each layer, or leave "
            f"{option} out."
        )
        if len(counts) < hops:
            raise InputError(message)
        warn(f"{message} The extra hops are sampled and never used.")
    return counts


def with_fanouts(sampler: Any, default: Sequence[int], hops: int | None) -> Sampler:
    """``for_depth`` of a sampler whose option ``fanouts`` defaults to one for each layer."""
    chosen = sampler._init_args.get("fanouts", sampler.fanouts)
    fanouts = for_hops("fanouts", chosen, default, hops)
    return sampler._with(fanouts=fanouts) if chosen is None else sampler


def row_pointers(counts: Array, num_rows: int) -> Array:
    """The ``rowptr`` in which the first rows have ``counts`` edges, and the last hop's none."""
    rowptr = np.zeros(num_rows + 1, np.int64)
    np.cumsum(counts, out=rowptr[1 : len(counts) + 1])
    rowptr[len(counts) :] = rowptr[len(counts)]
    return rowptr


def _sources(csr: CSR, slots: Array) -> Array:
    if isinstance(csr.col, VirtualTensor):
        return array(csr.col.rows(torch.from_numpy(slots)))
    return gather(array(csr.col), slots)


def expand(
    graph: Graph,
    seeds: Seeds,
    counts: list[int],
    draw: Callable[[int, Array, Array, Array], Drawn],
) -> Batch:
    """The mini-batch in which each node's edges are drawn at the hop that first reaches it.

    Args:
        graph: The graph to sample.
        seeds: Where to start.
        counts: The fan-out or size of each hop; all -1 if nothing is left out.
        draw: Draws one hop. It takes the hop's number, its frontier (the nodes that the last hop
            added), the hidden slots, and a table that is -1 for each node not yet in the batch.
    """
    hidden = array(seeds._hidden_slots(graph))
    table = renumbering_table(graph.num_nodes)
    hops = [NO_EDGES]
    try:
        seed_index, frontier = renumber(array(seeds.nodes.int()), table, 0)
        frontiers = [frontier]
        reach = [len(frontier)]
        for hop in range(len(counts)):
            row_counts, slots, weights = draw(hop, frontier, hidden, table)
            sources, frontier = renumber(_sources(graph.csr, slots), table, reach[-1])
            hops.append((row_counts, sources, slots, weights))
            frontiers.append(frontier)
            reach.append(reach[-1] + len(frontier))
        nodes = np.concatenate(frontiers)
    except BaseException:
        table[:] = -1
        raise
    table[nodes] = -1

    row_counts, sources, slots, weights = map(np.concatenate, zip(*hops, strict=True))
    rowptr = row_pointers(row_counts, len(nodes))
    return Batch.sampled(
        graph,
        seeds,
        nodes=torch.from_numpy(nodes),
        csr=CSR._trusted(torch.from_numpy(rowptr), torch.from_numpy(sources), len(nodes)),
        slots=torch.from_numpy(slots),
        seed_index=torch.from_numpy(seed_index).long(),
        reach=tuple(reach),
        sample_weight=None if set(counts) <= {-1} else torch.from_numpy(weights),
    )
