"""Batches of whole graphs from a collection."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from lightning_gnn._cpu.jit import array, kernel
from lightning_gnn.errors import InputError, check_count
from lightning_gnn.graph import CSR, Batch, Graph, Proposal, Seeds, Stage
from lightning_gnn.samplers import regions
from lightning_gnn.samplers.base import Plan, Sampler

DEFAULT_GRAPHS = 32


class GraphsSampler(Sampler):
    """Some whole graphs a step, cut from the packed collection. It leaves out no edge.

    For a task on nodes or links, a step trains on the items that lie in its graphs.

    Args:
        batch_size: Graphs in a step, on each device. By default 32.
        max_nodes: Instead, fill each step with graphs up to this many nodes. The steps are packed
            once; in each epoch their order changes, and graphs of equal size trade places.
    """

    keeps_graphs = True

    def __init__(self, batch_size: int | None = None, max_nodes: int | None = None) -> None:
        if batch_size is not None and max_nodes is not None:
            raise InputError("batch_size and max_nodes both size a step. Set one of them.")
        for name, value in (("batch_size", batch_size), ("max_nodes", max_nodes)):
            if value is not None:
                check_count(name, value)
        self.max_nodes = max_nodes
        self.batch_size = None if max_nodes else batch_size or DEFAULT_GRAPHS
        self._init_args["batch_size"] = self.batch_size

    def prepare(self, graph: Graph, reads: frozenset[str] = frozenset()) -> dict[str, Any]:
        sizes = np.diff(_pointers(graph))
        if self.max_nodes and sizes.max() > self.max_nodes:
            raise InputError(
                f"Graph {sizes.argmax()} has {sizes.max():,} nodes, more than "
                f"max_nodes={self.max_nodes}. Raise it, or set batch_size instead."
            )
        return {}

    def num_steps(self, stage: Stage, ranks: int = 1) -> int:
        if stage.of_graphs and self.batch_size:
            return super().num_steps(stage, ranks)
        return -(-(len(self._packing(stage)[2]) - 1) // ranks)

    def plan(self, stage: Stage, seed: int, rank: int = 0, ranks: int = 1) -> Sequence[Proposal]:
        if stage.of_graphs and self.batch_size:
            return super().plan(stage, seed, rank, ranks)
        (units, sizes, cuts), steps = self._packing(stage), self.num_steps(stage, ranks)
        random, order = np.random.default_rng(seed), np.empty_like(units)
        classes = sizes if self.max_nodes else np.zeros_like(sizes)
        order[classes.argsort(kind="stable")] = units[
            np.lexsort((random.random(len(units)), classes))
        ]
        turns = random.permutation(steps * ranks).clip(max=len(cuts) - 1)

        def propose(index: int) -> Proposal:
            turn = turns[index * ranks + rank]
            own = torch.from_numpy(order[cuts[turn] : cuts[min(turn + 1, len(cuts) - 1)]])
            if not stage.of_graphs:
                return regions.proposal(stage, stage.graph.nodes_of(own)[0], steps * ranks)
            share = len(own) * steps * ranks / len(stage)
            return Proposal(own if share else own.new_zeros(1), share)

        return Plan(steps, propose)

    def _packing(self, stage: Stage) -> tuple[Array, Array, Array]:
        """The items that are graphs, or the graphs with items; their sizes; and the steps' cuts."""

        def make() -> tuple[Array, Array, Array]:
            sizes, index = np.diff(_pointers(stage.graph)), stage.graph.graph_index
            if stage.of_graphs:
                units, sizes = np.arange(len(stage)), sizes[array(stage.items)]
            else:
                units = array(index[stage.items].unique())  # type: ignore[index]
                sizes = sizes[units]
            order = np.random.default_rng(0).permutation(len(units))
            costs = sizes[order] if self.max_nodes else np.ones_like(sizes)
            ends, cuts = np.append(0, costs.cumsum()), [0]
            while cuts[-1] < len(units):
                end = ends.searchsorted(
                    ends[cuts[-1]] + (self.max_nodes or self.batch_size), "right"
                )
                cuts.append(max(int(end) - 1, cuts[-1] + 1))
            return units[order], sizes[order], np.array(cuts)

        return stage.cached(("packing", self.batch_size, self.max_nodes), make)

    def draw(self, graph: Graph, seeds: Seeds, seed: int) -> Batch:
        """The graphs that hold the seeds or the proposed region."""
        ptr: Array = _pointers(graph)
        wanted = seeds.nodes if seeds.region is None else torch.cat([seeds.nodes, seeds.region])
        arrays = map(array, (graph.csr.rowptr, graph.csr.col, graph.graph_index, wanted))  # type: ignore[arg-type]
        found: list[Tensor] = list(map(torch.from_numpy, _cut(ptr, *arrays)))
        nodes, groups, rowptr, col, slots, places = found
        csr, slots = regions.without_hidden(graph, seeds, CSR(rowptr, col, len(nodes)), slots)
        index = places[: len(seeds)]
        return Batch.sampled(
            graph, seeds, nodes=nodes, csr=csr, slots=slots, seed_index=index, groups=groups
        )


def _pointers(graph: Graph) -> Array:
    if graph.graph_ptr is None:
        raise InputError(
            "The sampler graphs needs a collection of graphs, and the data is one graph. "
            "Use full, neighbor or cluster."
        )
    return array(graph.graph_ptr)


@kernel
def _cut(
    ptr: Array, rowptr: Array, col: Array, graph_of: Array, wanted: Array
) -> tuple[Array, ...]:
    """A graph's nodes are a run, and so are its edges: each is copied with an offset."""
    shifts = {-1: 0}  # one entry tells Numba the types
    chosen, places = np.empty(len(wanted), np.int64), np.empty(len(wanted), np.int64)
    count = size = edges = shift = 0
    for i in range(len(wanted)):
        graph = graph_of[wanted[i]]
        if not i or graph != graph_of[wanted[i - 1]]:
            if graph not in shifts:
                shifts[graph], chosen[count] = size - ptr[graph], graph
                size += ptr[graph + 1] - ptr[graph]
                edges += rowptr[ptr[graph + 1]] - rowptr[ptr[graph]]
                count += 1
            shift = shifts[graph]
        places[i] = wanted[i] + shift
    nodes, groups = np.empty(size, np.int64), np.empty(size, np.int64)
    pointer, sources, slots = (
        np.zeros(size + 1, np.int64),
        np.empty(edges, np.int32),
        np.empty(edges, np.int64),
    )
    for group in range(count):
        first, end, shift = ptr[chosen[group]], ptr[chosen[group] + 1], shifts[chosen[group]]
        moved = pointer[first + shift] - rowptr[first]
        for node in range(first, end):
            nodes[node + shift], groups[node + shift] = node, group
            pointer[node + shift + 1] = rowptr[node + 1] + moved
        for slot in range(rowptr[first], rowptr[end]):
            sources[slot + moved], slots[slot + moved] = col[slot] + shift, slot
    return nodes, groups, pointer, sources, slots, places
