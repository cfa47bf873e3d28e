"""What samplers share that go outward from the seeds, hop by hop."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy import ndarray as Array

from lightning_gnn._cpu.jit import array
from lightning_gnn.errors import InputError, warn
from lightning_gnn.graph import CSR, Batch, Graph, Seeds
from lightning_gnn.graph.csr import blank
from lightning_gnn.graph.kernels import picked
from lightning_gnn.samplers.backends import Drawn
from lightning_gnn.samplers.kernels import renumber

DEFAULT_FANOUTS = (15, 10, 5)


def checked_counts(option: str, counts: Any, default: Sequence[int]) -> list[int]:
    """A count for each hop. Without any, the default for two hops."""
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


def expand(
    graph: Graph,
    seeds: Seeds,
    counts: list[int],
    draw: Callable[[int, Array, Array, Array], Drawn],
) -> Batch:
    """The batch in which each node's edges are drawn once, at the hop that first reaches it.

    Args:
        graph: The graph to sample.
        seeds: Where to start.
        counts: One for each hop; all -1 if nothing is left out.
        draw: Takes the hop, its new nodes, the hidden slots, and a table that is -1 for each node
            that is not yet in the batch.
    """
    col, hidden = array(graph.csr.col), array(graph.slots_of(seeds.hide))
    local = blank(graph.num_nodes)
    hops = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.float32))]
    cols, found = [np.empty(0, np.int32)], []
    try:
        seed_index, frontier = renumber(array(seeds.nodes.int()), local, 0)
        found.append(frontier)
        reach = [len(frontier)]
        for hop in range(len(counts)):
            hops.append(draw(hop, frontier, hidden, local))
            sources, frontier = renumber(picked(col, hops[-1][1]), local, reach[-1])
            found.append(frontier)
            cols.append(sources)
            reach.append(reach[-1] + len(frontier))
        nodes = np.concatenate(found)
    except BaseException:
        local[:] = -1
        raise
    local[nodes] = -1

    drawn, slots, weights = (np.concatenate(parts) for parts in zip(*hops, strict=True))
    pointer = np.full(len(nodes) + 1, len(slots), np.int64)
    pointer[0] = 0
    np.cumsum(drawn, out=pointer[1 : len(drawn) + 1])
    return Batch.sampled(
        graph,
        seeds,
        nodes=torch.from_numpy(nodes),
        csr=CSR(torch.from_numpy(pointer), torch.from_numpy(np.concatenate(cols)), len(nodes)),
        slots=torch.from_numpy(slots),
        seed_index=torch.from_numpy(seed_index).long(),
        reach=tuple(reach),
        sample_weight=None if set(counts) <= {-1} else torch.from_numpy(weights),
    )
