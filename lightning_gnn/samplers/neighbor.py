"""Neighbour sampling."""

from typing import Any

import numpy as np
import torch

from lightning_gnn.errors import InputError, check_count, warn
from lightning_gnn.graph import CSR, Batch, Graph, Seeds
from lightning_gnn.graph.csr import blank
from lightning_gnn.jit import array
from lightning_gnn.samplers.base import Sampler
from lightning_gnn.samplers.neighbor_kernels import draw_slots, renumber

DEFAULT_FANOUTS = (15, 10, 5)


class NeighborSampler(Sampler):
    """Draws incoming edges hop by hop, uniformly and without replacement (Hamilton et al. 2017).

    A node's edges are drawn once, at the hop that first reaches it, and serve every layer. Each
    gets the sampling weight degree / drawn.

    Args:
        fanouts: Edges drawn for each node, starting at the seeds; -1 takes all. By default 15,
            10, then 5, for as many hops as the encoder has layers.
        batch_size: Items in a step, on each device.
    """

    def __init__(self, fanouts: list[int] | None = None, batch_size: int = 512) -> None:
        check_count("batch_size", batch_size)
        if fanouts is not None and not (
            isinstance(fanouts, list | tuple)
            and all(isinstance(f, int | np.integer) and (f >= 1 or f == -1) for f in fanouts)
        ):
            raise InputError(
                f"fanouts={fanouts!r} cannot work. Give a list with one integer a hop, each "
                "positive or -1 for all neighbours, such as [15, 10]."
            )
        self.fanouts = list(DEFAULT_FANOUTS[:2] if fanouts is None else map(int, fanouts))
        self.batch_size: int = batch_size
        self._adapts = fanouts is None

    def for_depth(self, hops: int | None) -> Sampler:
        given = len(self.fanouts)
        if self._adapts:
            fanouts = [DEFAULT_FANOUTS[min(hop, 2)] for hop in range(2 if hops is None else hops)]
            options: dict[str, Any] = {**self._init_args, "fanouts": fanouts}
            return type(self)(**options)
        if hops == given or (hops is None and given):
            return self
        if hops is None:
            raise InputError("fanouts=[] samples no neighbour. Give some, such as [15, 10].")
        message = (
            f"The encoder looks {hops} hop(s) far, but fanouts={self.fanouts} samples {given}. "
            "Give one fan-out for each layer, or leave fanouts out."
        )
        if given < hops:
            raise InputError(message)
        warn(f"{message} The extra hops are sampled and never used.")
        return self

    def draw(self, graph: Graph, seeds: Seeds, seed: int) -> Batch:
        rowptr, col = array(graph.csr.rowptr), array(graph.csr.col)
        hidden, key = array(graph.slots_of(seeds.hide)), np.uint64(seed % 2**64)
        local = blank(graph.num_nodes)
        hops = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.float32))]
        cols, found = [np.empty(0, np.int32)], []
        try:
            seed_index, frontier = renumber(array(seeds.nodes.int()), local, 0)
            found.append(frontier)
            reach = [len(frontier)]
            for fanout in self.fanouts:
                hops.append(draw_slots(rowptr, frontier, fanout, hidden, key))
                sources, frontier = renumber(col[hops[-1][1]], local, reach[-1])
                found.append(frontier)
                cols.append(sources)
                reach.append(reach[-1] + len(frontier))
            nodes = np.concatenate(found)
        except BaseException:
            local[:] = -1
            raise
        local[nodes] = -1

        counts, slots, weights = (np.concatenate(parts) for parts in zip(*hops, strict=True))
        pointer = np.full(len(nodes) + 1, len(slots), np.int64)
        pointer[0] = 0
        np.cumsum(counts, out=pointer[1 : len(counts) + 1])
        exact = all(fanout == -1 for fanout in self.fanouts)
        return Batch.sampled(
            graph,
            seeds,
            nodes=torch.from_numpy(nodes),
            csr=CSR(torch.from_numpy(pointer), torch.from_numpy(np.concatenate(cols)), len(nodes)),
            slots=torch.from_numpy(slots),
            seed_index=torch.from_numpy(seed_index).long(),
            reach=tuple(reach),
            sample_weight=None if exact else torch.from_numpy(weights),
        )
