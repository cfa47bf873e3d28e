"""Small graphs of a chosen shape, made of the user's own nodes and edge attributes."""

import copy
from contextlib import suppress
from functools import cache

import torch
from torch import Tensor

from lightning_gnn.checks.findings import NotApplicable
from lightning_gnn.checks.trial import Trial, copied
from lightning_gnn.diagnostics.smoothness import excerpt
from lightning_gnn.graph import CSR, Batch, Graph, features

NODES, CHAINS, PLACES = 200, 16, 5


class Probes:
    """Runs a copy of the encoder in evaluation mode, and in double precision if it can.

    Attributes:
        graph: An excerpt of the training graph.
        tolerance: The relative difference up to which two outputs count as equal.
    """

    def __init__(self, trial: Trial) -> None:
        with suppress(Exception):  # which the check of the gradients reports
            _ = trial.steps
        self.graph, self.encoder = excerpt(trial.train.graph, NODES), copied(trial.encoder)
        self._dtype, self.tolerance = torch.float64, 1e-6
        try:
            self.encoder.double().eval()
            self(self.graph)
        except RuntimeError:
            self.encoder.float()
            self._dtype, self.tolerance = torch.float32, 1e-3
        if self.encoder.couples_graphs:
            self.tolerance = 1e-2
        self.hearing = cache(self._hearing)

    def __call__(self, given: Graph | Batch) -> Tensor:
        torch.default_generator.manual_seed(0)
        with torch.no_grad():
            return self.encoder(given.as_batch() if isinstance(given, Graph) else given).double()

    def rebuilt(self, nodes: Tensor, edges: Tensor, slots: Tensor) -> Graph:
        """Copies of the excerpt's ``nodes``, and ``edges`` with the attributes of ``slots``."""
        graph, other, size = self.graph, copy.copy(self.graph), len(nodes)
        other.csr, other.e_id = CSR.from_pairs(edges[1], edges[0], size, size)
        other.num_nodes, other.n_id = size, graph.n_id[nodes]
        other.node_attrs = {name: values[nodes] for name, values in graph.node_attrs.items()}
        other.edge_attrs = {name: v[slots[other.e_id]] for name, v in graph.edge_attrs.items()}
        if graph.embedding_rows is not None:
            other.node_attrs["embedding_row"] = graph.embedding_rows[nodes]
        if graph.features is not None:
            other.features = features.widened(features.take(graph.features, nodes))
        if graph.graph_ptr is not None:
            other.graph_ptr = torch.tensor([0, size])
        return other

    def shaped(self, size: int, edges: Tensor, nodes: Tensor | None = None) -> Graph:
        """Some nodes with ``edges`` of weight 1. Edges into the same node are alike."""
        if edges.numel() and not self.graph.num_edges:
            raise NotApplicable("The training graph has no edge.")
        slots = edges[1] * 7919 % max(1, self.graph.num_edges)
        graph = self.rebuilt(self.some(size, 0) if nodes is None else nodes, edges, slots)
        if "edge_weight" in graph.edge_attrs:
            graph.edge_attrs["edge_weight"] = torch.ones(graph.num_edges)
        return graph

    def some(self, count: int, seed: int) -> Tensor:
        generator = torch.Generator().manual_seed(seed)
        return torch.randint(self.graph.num_nodes, (count,), generator=generator)

    def chains(self, changed: int | None = None, loops: bool = False, apart: bool = False) -> Graph:
        """Several times 0 -> 1 -> 2 -> 3 and a lone 4.

        Args:
            changed: A place that gets other inputs.
            loops: Give every node a self-loop.
            apart: Make each chain a graph of a collection, and change none but the last half.
        """
        first, nodes = PLACES * torch.arange(CHAINS), self.some(PLACES * CHAINS, 0)
        pairs = [(0, 1), (1, 2), (2, 3)] + [(i, i) for i in range(PLACES)] * loops
        edges, spec = (torch.tensor(pairs).t()[:, :, None] + first).flatten(1), self.encoder.spec
        chosen = first[CHAINS // 2 * apart :]
        if changed is not None:
            nodes[chosen + changed] = self.some(len(chosen), 1)
            if spec is not None and spec.featureless_nodes and spec.featureless == "degree":
                more = torch.stack([chosen + 4, chosen + changed]).repeat(1, 3)
                edges = torch.cat([edges, more], 1)
        graph = self.shaped(len(nodes), edges, nodes)
        if changed is not None and isinstance(x := graph.features, Tensor) and (x == x[0]).all():
            x[chosen + changed] = (x[0] == 0).to(x.dtype)
        if apart:
            graph.graph_ptr = PLACES * torch.arange(CHAINS + 1)
        return graph

    def _hearing(self, changed: int) -> list[bool]:
        """For each place of a chain, whether a change at one place reaches it."""
        before, after = (self(self.chains(c)).view(CHAINS, PLACES, -1) for c in (None, changed))
        least = 1e-11 if self._dtype is torch.float64 else 1e-5
        return [gap(after[:, i], before[:, i]) > least for i in range(PLACES)]


def gap(found: Tensor, expected: Tensor) -> float:
    """The largest difference, relative to the largest expected value. NaN equals only NaN."""
    if found.shape != expected.shape or not torch.equal(found.isfinite(), expected.isfinite()):
        return float("inf")
    found, expected = (each.detach().double().nan_to_num(0, 0, 0) for each in (found, expected))
    if torch.equal(found, expected):
        return 0.0
    return float((found - expected).abs().max() / expected.abs().max().clamp(min=1e-30))


def probes_of(trial: Trial) -> Probes:
    if "probes" not in vars(trial):
        vars(trial)["probes"] = Probes(trial)
    return vars(trial)["probes"]
