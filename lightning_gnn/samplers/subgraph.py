"""Subgraph sampling: GraphSAINT and ShaDow."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import torch

from lightning_gnn._cpu.jit import array
from lightning_gnn.errors import InputError, check_choice, check_count
from lightning_gnn.graph import Batch, Graph, Proposal, Seeds, Stage
from lightning_gnn.graph.csr import blank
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
    """Every layer runs on all edges among some sampled nodes, so depth costs no more nodes.

    GraphSAINT's kinds (Zeng et al. 2020) draw a region at random, and weight its losses and edges
    by the inverse of their probabilities. An epoch has as many nodes as the graph.

    Args:
        kind: ``node`` draws nodes by degree. ``edge`` draws an edge ``u - v`` in proportion to
            ``1 / degree(u) + 1 / degree(v)``. ``walk`` takes random walks from uniform roots.
            ``shadow`` (Zeng et al. 2021) gives each seed a subgraph of its own, from its sampled
            hops; that is part of the model, so evaluation and prediction sample too.
        batch_size: Draws in a step, on each device. By default 6,000 nodes, 3,000 edges, 2,000
            walks, or 256 items for ``shadow``.
        walk_length: For ``walk``: the steps of a walk. By default 2.
        coverage: For ``edge`` and ``walk``, whose probabilities are counted before training and
            cached: how often the mean node is drawn for that. By default 100.
        fanouts: For ``shadow``: the edges followed from each node, starting at the seed; -1
            follows all. By default 10, then 5, whatever the encoder's depth.
        backend: ``pyg`` walks and cuts GraphSAINT's batches with torch-sparse.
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
        counts = {"batch_size": batch_size, "walk_length": walk_length, "coverage": coverage}
        given = {k: v for k, v in (counts | {"fanouts": fanouts}).items() if v is not None}
        for name, value in given.items():
            if name not in _OPTIONS[kind]:
                raise InputError(f"{name} has no effect with kind={kind!r}. Leave it out.")
            if name in counts:
                check_count(name, value)
        if kind == "shadow" and backend == "pyg":
            raise InputError(
                "kind='shadow' has no back end pyg, whose draws for a seed would depend on its "
                "batch. Leave backend out."
            )
        options: dict[str, Any] = _OPTIONS[kind] | given
        self.kind, self.defines_model = kind, kind == "shadow"
        self.needs_nodes = not self.defines_model
        self.batch_size: int = options["batch_size"]
        self._walk = options.get("walk_length", 1), options.get("coverage", 0)
        self._fanouts = np.array(checked_counts("fanouts", options.get("fanouts"), [10, 5]), int)
        self._backend = backends.find(backend)
        self.threadsafe = self._backend.threadsafe
        if type(self) is SubgraphSampler:  # so that a stored run keeps today's defaults
            self._init_args |= options

    def for_depth(self, hops: int | None) -> Sampler:
        if hops != 0 and not len(self._fanouts):
            raise InputError("fanouts=[] samples no neighbour. Give some, such as [10, 5].")
        return self

    def prepare(self, graph: Graph, reads: frozenset[str] = frozenset()) -> dict[str, Any]:
        if self.defines_model:
            return {}
        found = self._regions(graph)
        assert len(found.loss_weights) == graph.num_nodes  # counts them now, not in a thread
        return {"nodes_in_a_batch": round(found.mean_size)}

    def num_steps(self, stage: Stage, ranks: int = 1) -> int:
        if self.defines_model:
            return super().num_steps(stage, ranks)
        return math.ceil(stage.graph.num_nodes / self._regions(stage.graph).mean_size / ranks)

    def plan(self, stage: Stage, seed: int, rank: int = 0, ranks: int = 1) -> Sequence[Proposal]:
        """GraphSAINT's steps are independent, so an epoch covers each item only on average."""
        if self.defines_model:
            return super().plan(stage, seed, rank, ranks)
        found = self._regions(stage.graph)
        weights = stage.cached(found, lambda: found.item_weights(stage.items))

        def propose(index: int) -> Proposal:
            region = found.draw(derive(seed, index * ranks + rank))
            return regions.proposal(stage, region, 1, weights)

        return Plan(self.num_steps(stage, ranks), propose)

    def draw(self, graph: Graph, seeds: Seeds, seed: int) -> Batch:
        """For GraphSAINT, the proposed region; without one, the seeds and a random region."""
        if self.defines_model:
            return self._shadows(graph, seeds, seed)
        found = self._regions(graph)
        region = found.draw(derive(seed)) if seeds.region is None else seeds.region
        among = partial(self._backend.induce, graph.csr)
        nodes, index, csr, slots = regions.induced(graph, seeds, region, among)
        weight = found.edge_weights(nodes, csr, slots)
        return Batch.sampled(
            graph, seeds, nodes=nodes, csr=csr, slots=slots, seed_index=index, sample_weight=weight
        )

    def _regions(self, graph: Graph) -> saint.Regions:
        def make() -> saint.Regions:
            if self.kind == "node":
                return saint.NodeRegions(graph, self.batch_size)
            # One step from a uniform root takes an edge with GraphSAINT's probability.
            return saint.WalkRegions(graph, self.batch_size, *self._walk, self._backend)

        return graph.cached(("saint", self.batch_size, self._walk, self._backend.name), make)

    def _shadows(self, graph: Graph, seeds: Seeds, seed: int) -> Batch:
        roots, inverse = seeds.nodes.unique(return_inverse=True)
        arrays = map(array, (graph.csr.rowptr, graph.csr.col, roots))
        hidden, local = array(graph.slots_of(seeds.hide)), blank(graph.num_nodes)
        try:
            found = kernels.own_hops(*arrays, self._fanouts, hidden, backends.key(seed), local)
        except BaseException:
            local[:] = -1
            raise
        nodes, firsts = map(torch.from_numpy, found)
        # A hub is in many of the subgraphs. Its long row is read once, for their union.
        union, places = regions.distinct(graph, nodes)
        shared, origin = regions.without_hidden(graph, seeds, *graph.csr.among(union))
        csr, slots = shared.among(places, firsts)
        return Batch.sampled(
            graph,
            seeds,
            nodes=nodes,
            csr=csr,
            slots=gathered(origin, slots),
            seed_index=firsts[inverse],
            sample_weight=regions.degree_weights,
            groups=torch.repeat_interleave(firsts.diff()),
        )
