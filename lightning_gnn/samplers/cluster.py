"""Cluster-GCN's mini-batches."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from lightning_gnn._support.files import cached_array
from lightning_gnn.algorithms.partition import partition
from lightning_gnn.errors import InputError, check_count
from lightning_gnn.graph import CSR, Batch, Graph, Proposal, Seeds, Stage
from lightning_gnn.graph.rows import gathered
from lightning_gnn.samplers import backends, regions
from lightning_gnn.samplers.base import Plan, Sampler

DEFAULT_PART_NODES = 1000


class Partition:
    """A partition, with a copy of the edges in which each part's rows lie together.

    Attributes:
        of_node: ``[nodes]`` the part of each node.
        members: A CSR with a row of nodes for each part.
    """

    def __init__(self, csr: CSR, of_node: Tensor, backend: backends.Native) -> None:
        self.of_node = of_node
        self._backend = backend
        nodes = torch.arange(csr.num_rows)
        self.members, order = CSR.from_pairs(of_node, nodes, int(of_node.max()) + 1, len(nodes))
        self._positions = order.argsort().int()
        self._edges, origin = csr.among(order)
        self._origin = origin.int() if csr.num_edges < 2**31 else origin

    def nodes(self, parts: Tensor) -> Tensor:
        """The nodes of some parts."""
        return self.members.take(parts)[0].col.long()

    def among(self, nodes: Tensor) -> tuple[CSR, Tensor]:
        """As ``CSR.among`` on the graph, with far fewer cache misses for whole parts."""
        csr, slots = self._backend.induce(self._edges, gathered(self._positions, nodes).long())
        return csr, gathered(self._origin, slots).long()

    def edges_cut(self) -> int:
        """How many edges join two parts."""
        count = 0
        for first, end in pairwise(self.members.rowptr.tolist()):
            col = self._edges.col[self._edges.rowptr[first] : self._edges.rowptr[end]]
            count += int(((col < first) | (col >= end)).sum())
        return count


class ClusterSampler(Sampler):
    """Cluster-GCN, as PyG's ``ClusterLoader``: each step has a few METIS parts of the graph.

    The mini-batch holds every edge among its parts. The edges that a node keeps stand for those
    that were cut, self-loops aside:

        sample_weight = degree of the destination / number of edges that it keeps

    The partition is cached on disk under a hash of the edges.

    Chiang et al. 2019, "Cluster-GCN: An Efficient Algorithm for Training Deep and Large Graph
    Convolutional Networks", https://arxiv.org/abs/1905.07953.

    Args:
        parts: The number of parts. By default one for each 1,000 nodes.
        parts_per_batch: The parts in a step, on each device.
        backend: ``pyg`` partitions with pyg-lib and induces subgraphs with torch-sparse.

    Example:
        >>> from lightning_gnn import Graph, Seeds
        >>> from lightning_gnn.samplers import ClusterSampler
        >>> ClusterSampler(parts=1).sample(Graph([[0, 1, 2], [1, 2, 3]]), Seeds([2])).n_id
        tensor([2, 0, 1, 3])
    """

    needs_nodes = True

    def __init__(
        self,
        parts: int | None = None,
        parts_per_batch: int = 10,
        backend: Literal["native", "pyg"] = "native",
    ) -> None:
        if parts is not None:
            check_count("parts", parts)
        check_count("parts_per_batch", parts_per_batch)
        self.parts = parts
        self.parts_per_batch = parts_per_batch
        self._backend = backends.find(backend)

    def partition(self, graph: Graph) -> Tensor:
        """``[nodes]`` the part of each node. METIS can leave fewer parts than were asked for."""
        return self._parts(graph).of_node

    def prepare(self, graph: Graph, reads: frozenset[str] = frozenset()) -> dict[str, Any]:
        """Partition the graph, and report the number of parts and the share of cut edges."""
        parts = self._parts(graph)
        cut = parts.edges_cut() / max(1, graph.num_edges)
        return {"parts": parts.members.num_rows, "edges_cut": cut}

    def num_steps(self, stage: Stage, ranks: int = 1) -> int:
        """As many steps as it takes to cover all parts."""
        return math.ceil(self._parts(stage.graph).members.num_rows / (self.parts_per_batch * ranks))

    def plan(self, stage: Stage, seed: int, rank: int = 0, ranks: int = 1) -> Sequence[Proposal]:
        """All ranks together cover each part once, in batches of nearly equally many parts."""
        parts = self._parts(stage.graph)
        steps = self.num_steps(stage, ranks)
        order = torch.from_numpy(np.random.default_rng(seed).permutation(parts.members.num_rows))

        def propose(index: int) -> Proposal:
            chosen = order[index * ranks + rank :: steps * ranks]
            return regions.proposal(stage, parts.nodes(chosen), steps * ranks)

        return Plan(steps, propose)

    def draw(self, graph: Graph, seeds: Seeds, seed: int) -> Batch:
        """The proposed region; without one, the parts that hold the seeds."""
        parts = self._parts(graph)
        region = seeds.region
        if region is None:
            region = parts.nodes(parts.of_node[seeds.nodes].unique().long())
        nodes, index, csr, slots = regions.induced(graph, seeds, region, parts.among)
        weight = regions.degree_weights
        return Batch.sampled(
            graph, seeds, nodes=nodes, csr=csr, slots=slots, seed_index=index, sample_weight=weight
        )

    def _parts(self, graph: Graph) -> Partition:
        size = graph.num_nodes
        count = self.parts or math.ceil(size / DEFAULT_PART_NODES)
        if count > size:
            raise InputError(
                f"parts={count} is more than the {size:,} nodes of the graph that is trained on. "
                "Use fewer parts, or leave parts out."
            )

        def make() -> Partition:
            run_metis = partial(partition, graph.csr, count, self._backend.metis)
            name = f"parts-1-{graph.csr.fingerprint}-{count}-{self._backend.name}"
            of_node = torch.from_numpy(run_metis() if count == 1 else cached_array(name, run_metis))
            return Partition(graph.csr, of_node, self._backend)

        return graph.cached(("parts", count, self._backend.name), make)
