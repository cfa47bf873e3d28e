"""Subgraph sampling: GraphSAINT and ShaDow."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import torch

from lightning_gnn.errors import MAX_DEPTH, MAX_DRAWS, InputError, check_choice, check_count
from lightning_gnn.graph import Batch, Graph, Proposal, Seeds, Stage
from lightning_gnn.graph.csr import without_hidden
from lightning_gnn.graph.kernels import on_tensors
from lightning_gnn.graph.renumbering import renumbering_table
from lightning_gnn.graph.rows import gathered
from lightning_gnn.samplers import backends, kernels, regions, saint
from lightning_gnn.samplers.base import Plan, Sampler, derive
from lightning_gnn.samplers.hops import checked_counts

# The options that each kind reads, with their defaults.
_OPTIONS: dict[str, dict[str, Any]] = {
    "node": {"batch_size": 6000},
    "edge": {"batch_size": 3000, "coverage": 100},
    "walk": {"batch_size": 2000, "coverage": 100, "walk_length": 2},
    "shadow": {"batch_size": 256, "fanouts": [10, 5]},
}


class SubgraphSampler(Sampler):
    """GraphSAINT and ShaDow: every layer runs on all edges among some sampled nodes.

    A deeper encoder therefore needs no more nodes. GraphSAINT's kinds draw a region at random,
    and an epoch has as many nodes as the graph. Losses and sums are unbiased, with

        loss weight of v        = 1 / P(v is in the region)
        sample_weight of u -> v = 1 / P(u is in the region | v is)

    Zeng et al. 2020, "GraphSAINT: Graph Sampling Based Inductive Learning Method",
    https://arxiv.org/abs/1907.04931. Zeng et al. 2021, "Decoupling the Depth and Scope of Graph
    Neural Networks", https://arxiv.org/abs/2201.07858.

    Args:
        kind: ``node`` draws nodes by degree. ``edge`` draws an edge ``u - v`` in proportion to
            ``1 / degree(u) + 1 / degree(v)``. ``walk`` takes random walks from uniform roots.
            ``shadow`` gives each seed a subgraph of its own, from its sampled
            hops; that is part of the model, so evaluation and prediction sample too.
        batch_size: Draws in a step, on each device. By default 6,000 nodes, 3,000 edges, 2,000
            walks, or 256 items for ``shadow``.
        walk_length: For ``walk``: the steps of a walk. By default 2.
        coverage: For ``edge`` and ``walk``, whose probabilities are counted before training and
            cached: how often the mean node is drawn for that. By default 100.
        fanouts: For ``shadow``: the edges followed from each node, starting at the seed; -1
            follows all. By default 10, then 5, whatever the encoder's depth.
        backend: ``pyg`` walks and induces GraphSAINT's subgraphs with torch-sparse.

    Example:
        >>> from lightning_gnn import Graph, Seeds
        >>> from lightning_gnn.samplers import SubgraphSampler
        >>> path = Graph([[0, 1, 2], [1, 2, 3]])
        >>> batch = SubgraphSampler("shadow", fanouts=[5]).sample(path, Seeds([1, 2]))
        >>> batch.n_id.tolist(), batch.batch.tolist()
        ([1, 0, 2, 1], [0, 0, 1, 1])
    """

    def __init__(
        self,
        kind: Literal["node", "edge", "walk", "shadow"] = "walk",
        batch_size: int | None = None,
        walk_length: int | None = None,
        coverage: int | None = None,
        fanouts: list[int] | None = None,
        backend: Literal["native", "pyg"] = "native",
    ) -> None:
        check_choice("kind", kind, _OPTIONS)
        options = dict(_OPTIONS[kind])
        counts = {"batch_size": batch_size, "walk_length": walk_length, "coverage": coverage}
        # A region is drawn with replacement, so a batch's size is an array's length.
        roots = math.inf if kind == "shadow" else 100 * MAX_DRAWS
        limits = {"batch_size": roots, "walk_length": MAX_DEPTH, "coverage": MAX_DEPTH}
        for name, value in (counts | {"fanouts": fanouts}).items():
            if value is None:
                continue
            if name not in options:
                raise InputError(f"{name} has no effect with kind={kind!r}. Leave it out.")
            if name in counts:
                check_count(name, value, most=limits[name])
            options[name] = value
        if kind == "shadow" and backend == "pyg":
            raise InputError(
                "kind='shadow' has no back end pyg, whose draws for a seed would depend on its "
                "batch. Leave backend out."
            )
        self.kind = kind
        self.defines_model = kind == "shadow"
        self.needs_nodes = not self.defines_model
        self.batch_size: int = options["batch_size"]
        self._walk_length = options.get("walk_length", 1)
        self._coverage = options.get("coverage", 0)
        self._fanouts = np.array(checked_counts("fanouts", options.get("fanouts"), [10, 5]), int)
        self._backend = backends.find(backend)
        self.threadsafe = self._backend.threadsafe
        if type(self) is SubgraphSampler:  # a stored run keeps the defaults that it had
            self._init_args |= options

    def for_depth(self, hops: int | None) -> Sampler:
        """This sampler, since a subgraph serves any depth."""
        if hops != 0 and not len(self._fanouts):
            raise InputError("fanouts=[] samples no neighbour. Give some, such as [10, 5].")
        return self

    def prepare(self, graph: Graph, reads: frozenset[str] = frozenset()) -> dict[str, Any]:
        """Compute GraphSAINT's probabilities, and report the mean size of a region."""
        if self.defines_model:
            return {}
        distribution = self._regions(graph)
        assert len(distribution.loss_weights) == graph.num_nodes  # counts them now, not in a thread
        return {"nodes_in_a_batch": round(distribution.mean_size)}

    def num_steps(self, stage: Stage, ranks: int = 1) -> int:
        """For GraphSAINT, as many steps as give about the graph's number of nodes."""
        if self.defines_model:
            return super().num_steps(stage, ranks)
        return math.ceil(stage.graph.num_nodes / self._regions(stage.graph).mean_size / ranks)

    def plan(self, stage: Stage, seed: int, rank: int = 0, ranks: int = 1) -> Sequence[Proposal]:
        """GraphSAINT's steps are independent, so an epoch covers each item only on average."""
        if self.defines_model:
            return super().plan(stage, seed, rank, ranks)
        distribution = self._regions(stage.graph)
        weights = stage.cached(distribution, lambda: distribution.item_weights(stage.items))

        def propose(index: int) -> Proposal:
            region = distribution.draw(derive(seed, index * ranks + rank))
            return regions.proposal(stage, region, 1, weights)

        return Plan(self.num_steps(stage, ranks), propose)

    def draw(self, graph: Graph, seeds: Seeds, seed: int) -> Batch:
        """For GraphSAINT, the proposed region; without one, the seeds and a random region."""
        if self.defines_model:
            return self._draw_shadow(graph, seeds, seed)
        distribution = self._regions(graph)
        region = distribution.draw(derive(seed)) if seeds.region is None else seeds.region
        among = partial(self._backend.induce, graph.csr)
        nodes, index, csr, slots = regions.induced(graph, seeds, region, among)
        weight = distribution.edge_weights(nodes, csr, slots)
        return Batch.sampled(
            graph, seeds, nodes=nodes, csr=csr, slots=slots, seed_index=index, sample_weight=weight
        )

    def _regions(self, graph: Graph) -> saint.Regions:
        options = self.batch_size, self._walk_length, self._coverage

        def make() -> saint.Regions:
            if self.kind == "node":
                return saint.NodeRegions(graph, self.batch_size)
            # One step from a uniform root takes an edge with GraphSAINT's probability.
            return saint.WalkRegions(graph, *options, self._backend)

        return graph.cached(("saint", options, self._backend.name), make)

    def _draw_shadow(self, graph: Graph, seeds: Seeds, seed: int) -> Batch:
        """One separate subgraph for each distinct seed, which is its first node."""
        roots, root_of_seed = seeds.nodes.unique(return_inverse=True)
        hidden = seeds._hidden_slots(graph)
        key = backends.key(seed)
        table = renumbering_table(graph.num_nodes)
        rowptr, col = graph.csr.rowptr, graph.csr.col
        try:
            nodes, ptr = on_tensors(
                kernels.hops_by_root, rowptr, col, roots, self._fanouts, hidden, key, table
            )
        except BaseException:
            table[:] = -1
            raise
        # A hub is in many of the subgraphs. Its long row is read once, for their union.
        union, positions = regions.distinct(graph, nodes)
        shared, origin = without_hidden(*graph.csr.among(union), hidden)
        csr, slots = shared.among(positions, ptr)
        return Batch.sampled(
            graph,
            seeds,
            nodes=nodes,
            csr=csr,
            slots=gathered(origin, slots),
            seed_index=ptr[root_of_seed],
            sample_weight=regions.degree_weights,
            groups=torch.repeat_interleave(ptr.diff()),
        )
