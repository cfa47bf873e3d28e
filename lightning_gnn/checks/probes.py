"""Runs the encoder on small graphs of a chosen shape, made of the user's nodes and attributes."""

import copy
from contextlib import suppress
from functools import cache

import torch
from torch import Tensor

from lightning_gnn.checks.compare import relative_error
from lightning_gnn.checks.findings import NotApplicable
from lightning_gnn.checks.trial import Trial, copied
from lightning_gnn.diagnostics.smoothness import excerpt
from lightning_gnn.encoders import Encoder
from lightning_gnn.graph import CSR, Batch, Graph, features

# The size of the excerpt of the training graph.
NODES = 200
# A chain graph has so many copies of 0 -> 1 -> 2 -> 3, each with an isolated node 4.
CHAINS = 16
CHAIN_NODES = 5


class EncoderProbe:
    """Calls a copy of an encoder in evaluation mode, and in double precision if it allows that.

    Attributes:
        graph: An excerpt of the training graph.
        encoder: The copy.
        tolerance: The relative error up to which two outputs count as equal.
        influence: For a position in a chain, which positions a change of its inputs reaches.
    """

    def __init__(self, encoder: Encoder, graph: Graph) -> None:
        self.graph = excerpt(graph, NODES)
        self.encoder = copied(encoder)
        self.tolerance = 1e-6
        self._rounding_error = 1e-11
        try:
            self.encoder.double().eval()
            self(self.graph)
        except RuntimeError:
            self.encoder.float()
            self.tolerance = 1e-3
            self._rounding_error = 1e-5
        if self.encoder.couples_graphs:
            self.tolerance = 1e-2
        self.influence = cache(self._influence)

    @torch.no_grad()
    def __call__(self, data: Graph | Batch) -> Tensor:
        """The embeddings, always under the same random seed."""
        torch.default_generator.manual_seed(0)
        return self.encoder(data.as_batch() if isinstance(data, Graph) else data).double()

    def assemble(self, nodes: Tensor, edge_index: Tensor, slots: Tensor) -> Graph:
        """Copies of the excerpt's ``nodes``, joined by edges with the attributes of ``slots``."""
        source = self.graph
        size = len(nodes)
        graph = copy.copy(source)
        graph.csr, graph.e_id = CSR.from_pairs(edge_index[1], edge_index[0], size, size)
        graph.num_nodes = size
        graph.n_id = source.n_id[nodes]
        graph.node_attrs = {name: values[nodes] for name, values in source.node_attrs.items()}
        graph.edge_attrs = {name: v[slots[graph.e_id]] for name, v in source.edge_attrs.items()}
        if source.embedding_rows is not None:
            graph.node_attrs["embedding_row"] = source.embedding_rows[nodes]
        if source.features is not None:
            graph.features = features.widened(features.take(source.features, nodes))
        if source.graph_ptr is not None:
            graph.graph_ptr = torch.tensor([0, size])
        return graph

    def with_edges(self, nodes: int | Tensor, edge_index: Tensor) -> Graph:
        """These nodes, or so many random ones, joined by edges of weight 1.

        All edges into one node have the same attributes.
        """
        if edge_index.numel() and not self.graph.num_edges:
            raise NotApplicable("The training graph has no edge.")
        if isinstance(nodes, int):
            nodes = self._random_nodes(nodes, seed=0)
        slots = edge_index[1] * 7919 % max(1, self.graph.num_edges)  # a prime scatters them
        graph = self.assemble(nodes, edge_index, slots)
        if "edge_weight" in graph.edge_attrs:
            graph.edge_attrs["edge_weight"] = torch.ones(graph.num_edges)
        return graph

    def chains(self, changed: int | None = None, loops: bool = False, apart: bool = False) -> Graph:
        """``CHAINS`` copies of the chain 0 -> 1 -> 2 -> 3, each with an isolated node 4.

        Args:
            changed: The position in each chain that gets other inputs.
            loops: Give every node a self-loop.
            apart: Make each chain a graph of a collection, and change only the second half of them.
        """
        starts = CHAIN_NODES * torch.arange(CHAINS)
        pairs = [(0, 1), (1, 2), (2, 3)]
        if loops:
            pairs += [(i, i) for i in range(CHAIN_NODES)]
        edge_index = (torch.tensor(pairs).t()[:, :, None] + starts).flatten(1)
        nodes = self._random_nodes(CHAIN_NODES * CHAINS, seed=0)
        if apart:
            starts = starts[CHAINS // 2 :]
        if changed is not None:
            nodes[starts + changed] = self._random_nodes(len(starts), seed=1)
            spec = self.encoder.spec
            if spec is not None and spec.featureless_nodes and spec.featureless == "degree":
                # The inputs are degrees, so only more edges change them.
                extra_edges = torch.stack([starts + 4, starts + changed]).repeat(1, 3)
                edge_index = torch.cat([edge_index, extra_edges], 1)
        graph = self.with_edges(nodes, edge_index)
        x = graph.features
        if changed is not None and isinstance(x, Tensor) and (x == x[0]).all():
            # All nodes have the same features, so drawing others has changed nothing.
            x[starts + changed] = (x[0] == 0).to(x.dtype)
        if apart:
            graph.graph_ptr = CHAIN_NODES * torch.arange(CHAINS + 1)
        return graph

    def _random_nodes(self, count: int, seed: int) -> Tensor:
        generator = torch.Generator().manual_seed(seed)
        return torch.randint(self.graph.num_nodes, (count,), generator=generator)

    def _influence(self, changed: int) -> list[bool]:
        before = self(self.chains()).view(CHAINS, CHAIN_NODES, -1)
        after = self(self.chains(changed)).view_as(before)
        errors = map(relative_error, after.unbind(1), before.unbind(1))
        return [error > self._rounding_error for error in errors]


def probe_of(trial: Trial) -> EncoderProbe:
    """The trial's one probe, made after its few steps of training."""
    if "probe" not in vars(trial):
        with suppress(Exception):  # The check of the gradients reports an error in training.
            _ = trial.steps
        vars(trial)["probe"] = EncoderProbe(trial.encoder, trial.train.graph)
    return vars(trial)["probe"]
