"""Cluster-GCN's batches."""

from collections.abc import Sequence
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


class Parts:
    """A partition, with a copy of the edges in which each part's rows lie together.

    Attributes:
        of_node: ``[nodes]`` the part of each node.
        members: A row of nodes for each part.
    """

    def __init__(self, csr: CSR, of_node: Tensor, backend: backends.Native) -> None:
        self.of_node, self._backend, size = of_node, backend, csr.num_rows
        count = int(of_node.max()) + 1
        self.members, order = CSR.from_pairs(of_node, torch.arange(size), count, size)
        self._places = order.argsort().int()
        self._edges, origin = csr.among(order)
        self._origin = origin.int() if csr.num_edges < 2**31 else origin

    def nodes(self, parts: Tensor) -> Tensor:
        return self.members.take(parts)[0].col.long()

    def among(self, nodes: Tensor) -> tuple[CSR, Tensor]:
        """As ``CSR.among`` on the graph, with far fewer cache misses for whole parts."""
        csr, slots = self._backend.induce(self._edges, gathered(self._places, nodes).long())
        return csr, gathered(self._origin, slots).long()

    def edges_cut(self) -> int:
        first_slots = self._edges.rowptr[self.members.rowptr].tolist()
        parts = zip(pairwise(self.members.rowptr.tolist()), pairwise(first_slots), strict=True)
        cols = ((self._edges.col[start:end], low, high) for (low, high), (start, end) in parts)
        return sum(int(((col < low) | (col >= high)).sum()) for col, low, high in cols)


class ClusterSampler(Sampler):
    """A few METIS parts a step, with every edge among them (Chiang et al. 2019).

    The edges that a node keeps are weighted to stand for those that were cut. The partition is
    cached on disk under a hash of the edges.

    Args:
        parts: The number of parts. By default one for each 1,000 nodes.
        parts_per_batch: The parts in a step, on each device.
        backend: ``pyg`` partitions with pyg-lib and cuts batches with torch-sparse.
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
        self.parts, self.parts_per_batch = parts, parts_per_batch
        self._backend = backends.find(backend)

    def partition(self, graph: Graph) -> Tensor:
        """``[nodes]`` the part of each node. METIS can leave fewer parts than were asked for."""
        return self._parts(graph).of_node

    def prepare(self, graph: Graph, reads: frozenset[str] = frozenset()) -> dict[str, Any]:
        parts = self._parts(graph)
        cut = parts.edges_cut() / max(1, graph.num_edges)
        return {"parts": parts.members.num_rows, "edges_cut": cut}

    def num_steps(self, stage: Stage, ranks: int = 1) -> int:
        return -(-self._parts(stage.graph).members.num_rows // (self.parts_per_batch * ranks))

    def plan(self, stage: Stage, seed: int, rank: int = 0, ranks: int = 1) -> Sequence[Proposal]:
        """All ranks together cover each part once, in batches of nearly equally many parts."""
        parts, steps = self._parts(stage.graph), self.num_steps(stage, ranks)
        order = torch.from_numpy(np.random.default_rng(seed).permutation(parts.members.num_rows))

        def propose(index: int) -> Proposal:
            own = order[index * ranks + rank :: steps * ranks]
            return regions.proposal(stage, parts.nodes(own), steps * ranks)

        return Plan(steps, propose)

    def draw(self, graph: Graph, seeds: Seeds, seed: int) -> Batch:
        """The proposed region; without one, the parts that hold the seeds."""
        parts, region = self._parts(graph), seeds.region
        if region is None:
            region = parts.nodes(parts.of_node[seeds.nodes].unique().long())
        nodes, index, csr, slots = regions.induced(graph, seeds, region, parts.among)
        weight = regions.degree_weights
        return Batch.sampled(
            graph, seeds, nodes=nodes, csr=csr, slots=slots, seed_index=index, sample_weight=weight
        )

    def _parts(self, graph: Graph) -> Parts:
        size = graph.num_nodes
        count = self.parts or -(-size // DEFAULT_PART_NODES)
        if count > size:
            raise InputError(
                f"parts={count} is more than the {size:,} nodes of the graph that is trained on. "
                "Use fewer parts, or leave parts out."
            )

        def make() -> Parts:
            def cut() -> np.ndarray:
                return partition(graph.csr, count, self._backend.metis)

            name = f"parts-1-{graph.csr.fingerprint}-{count}-{self._backend.name}"
            of_node = torch.from_numpy(cut() if count == 1 else cached_array(name, cut))
            return Parts(graph.csr, of_node, self._backend)

        return graph.cached(("parts", count, self._backend.name), make)
