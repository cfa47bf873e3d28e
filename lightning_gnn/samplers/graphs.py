"""Mini-batches of whole graphs from a collection."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from lightning_gnn._cpu.jit import array, kernel
from lightning_gnn.errors import InputError, check_count
from lightning_gnn.graph import CSR, Batch, Graph, Proposal, Seeds, Stage
from lightning_gnn.graph.kernels import on_tensors
from lightning_gnn.samplers import regions
from lightning_gnn.samplers.base import Plan, Sampler

DEFAULT_GRAPHS = 32


class GraphsSampler(Sampler):
    """Mini-batches of whole graphs from a collection, as PyG's ``DataLoader`` makes them.

    It leaves out no edge, and ``batch.batch`` gives each node's graph. For a task on nodes or
    links, a step trains on the items that lie in its graphs.

    Args:
        batch_size: Graphs in a step, on each device. By default 32.
        max_nodes: Instead, fill each step with graphs up to this many nodes. The steps are packed
            once; in each epoch their order changes, and graphs of equal size trade places.

    Example:
        >>> from lightning_gnn import Graph, Seeds
        >>> from lightning_gnn.samplers import GraphsSampler
        >>> graphs = Graph([[0, 2, 4], [1, 3, 5]], graph_ptr=[0, 2, 4, 6])
        >>> batch = GraphsSampler().sample(graphs, Seeds([4, 0]))
        >>> batch.n_id.tolist(), batch.batch.tolist()
        ([4, 5, 0, 1], [0, 0, 1, 1])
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
        """Check that the data is a collection, and that each graph fits into a step."""
        sizes = array(_graph_ptr(graph).diff())
        if self.max_nodes and sizes.max() > self.max_nodes:
            raise InputError(
                f"Graph {sizes.argmax()} has {sizes.max():,} nodes, more than "
                f"max_nodes={self.max_nodes}. Raise it, or set batch_size instead."
            )
        return {}

    def num_steps(self, stage: Stage, ranks: int = 1) -> int:
        """As many steps as it takes to cover the graphs that are items or hold some."""
        if stage.kind == "graph" and self.batch_size:
            return super().num_steps(stage, ranks)
        return math.ceil((len(self._packing(stage)[2]) - 1) / ranks)

    def plan(self, stage: Stage, seed: int, rank: int = 0, ranks: int = 1) -> Sequence[Proposal]:
        """One rank's steps of an epoch. All ranks together cover each graph once."""
        if stage.kind == "graph" and self.batch_size:
            return super().plan(stage, seed, rank, ranks)
        graphs, sizes, ptr = self._packing(stage)
        steps = self.num_steps(stage, ranks)
        random = np.random.default_rng(seed)
        # Graphs trade places at random, but under max_nodes only with those of their size.
        classes = sizes if self.max_nodes else np.zeros_like(sizes)
        shuffled = np.lexsort((random.random(len(graphs)), classes))
        order = np.empty_like(graphs)
        order[classes.argsort(kind="stable")] = graphs[shuffled]
        packs = random.permutation(steps * ranks)

        def propose(index: int) -> Proposal:
            pack = packs[index * ranks + rank]
            start, end = ptr.take([pack, pack + 1], mode="clip")  # a spare step gets no graph
            chosen = torch.from_numpy(order[start:end])
            if stage.kind != "graph":
                return regions.proposal(stage, stage.graph.nodes_of(chosen)[0], steps * ranks)
            share = len(chosen) * steps * ranks / len(stage)
            return Proposal(chosen if share else chosen.new_zeros(1), share)

        return Plan(steps, propose)

    def _packing(self, stage: Stage) -> tuple[Array, Array, Array]:
        """The graphs in the order of packing, their sizes, and where each step's graphs begin.

        Where the items are graphs, these are given as positions in the items.
        """

        def pack() -> tuple[Array, Array, Array]:
            sizes = array(_graph_ptr(stage.graph).diff())
            if stage.kind == "graph":
                graphs = np.arange(len(stage))
                sizes = sizes[array(stage.items)]
            else:
                graphs = array(stage.graph.graph_index[stage.items].unique())  # type: ignore[index]
                sizes = sizes[graphs]
            order = np.random.default_rng(0).permutation(len(graphs))
            costs = sizes[order] if self.max_nodes else np.ones_like(sizes)
            spent = np.append(0, costs.cumsum())
            budget = self.max_nodes or self.batch_size
            ptr = [0]
            while ptr[-1] < len(graphs):
                end = spent.searchsorted(spent[ptr[-1]] + budget, "right")
                ptr.append(max(int(end) - 1, ptr[-1] + 1))
            return graphs[order], sizes[order], np.array(ptr)

        return stage.cached(("packing", self.batch_size, self.max_nodes), pack)

    def draw(self, graph: Graph, seeds: Seeds, seed: int) -> Batch:
        """The graphs that hold the seeds or the proposed region."""
        wanted = seeds.nodes if seeds.region is None else torch.cat([seeds.nodes, seeds.region])
        nodes, groups, rowptr, col, slots, positions = on_tensors(
            _collate, _graph_ptr(graph), graph.csr.rowptr, graph.csr.col, graph.graph_index, wanted
        )
        csr, slots = regions.visible(graph, seeds, CSR._trusted(rowptr, col, len(nodes)), slots)
        index = positions[: len(seeds)]
        return Batch.sampled(
            graph, seeds, nodes=nodes, csr=csr, slots=slots, seed_index=index, groups=groups
        )


def _graph_ptr(graph: Graph) -> Tensor:
    if graph.graph_ptr is None:
        raise InputError(
            "The sampler graphs needs a collection of graphs, and the data is one graph. "
            "Use full, neighbor or cluster."
        )
    return graph.graph_ptr


@kernel
def _collate(
    ptr: Array, rowptr: Array, col: Array, graph_of: Array, wanted: Array
) -> tuple[Array, ...]:
    """Copy the graphs of the ``wanted`` nodes, whose nodes and edges are one range each.

    Returns the batch's nodes, their graphs, its CSR and slots, and the wanted nodes' positions.
    """
    shifts = {-1: 0}  # one entry tells Numba the types
    chosen, positions = np.empty(len(wanted), np.int64), np.empty(len(wanted), np.int64)
    num_graphs = num_nodes = num_edges = shift = 0
    for i in range(len(wanted)):
        graph = graph_of[wanted[i]]
        if not i or graph != graph_of[wanted[i - 1]]:
            if graph not in shifts:
                shifts[graph] = num_nodes - ptr[graph]
                chosen[num_graphs] = graph
                num_nodes += ptr[graph + 1] - ptr[graph]
                num_edges += rowptr[ptr[graph + 1]] - rowptr[ptr[graph]]
                num_graphs += 1
            shift = shifts[graph]
        positions[i] = wanted[i] + shift
    nodes, groups = np.empty(num_nodes, np.int64), np.empty(num_nodes, np.int64)
    new_rowptr = np.zeros(num_nodes + 1, np.int64)
    sources, slots = np.empty(num_edges, np.int32), np.empty(num_edges, np.int64)
    for group in range(num_graphs):
        graph = chosen[group]
        first, end = ptr[graph], ptr[graph + 1]
        shift = shifts[graph]
        slot_shift = new_rowptr[first + shift] - rowptr[first]
        for node in range(first, end):
            place = np.uint64(node + shift)  # which needs no test for a negative index
            nodes[place], groups[place] = node, group
            new_rowptr[np.uint64(node + shift + 1)] = rowptr[np.uint64(node + 1)] + slot_shift
        for slot in range(rowptr[first], rowptr[end]):
            place = np.uint64(slot + slot_shift)
            sources[place], slots[place] = col[np.uint64(slot)] + shift, slot
    return nodes, groups, new_rowptr, sources, slots, positions
