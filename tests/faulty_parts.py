"""Graphs, encoders, samplers and tasks that each have one fault."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import torch
from helpers import both_ways
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import add_self_loops, softmax

from lightning_gnn import Batch, Graph, GraphDataModule, GraphModule, Seeds, ops
from lightning_gnn.checks.trial import Trial
from lightning_gnn.datasets import SyntheticDataset
from lightning_gnn.encoders import GAT, GCN, Encoder, PyGEncoder
from lightning_gnn.encoders.gat import GATLayer
from lightning_gnn.graph import Schema
from lightning_gnn.samplers import NeighborSampler, TemporalSampler
from lightning_gnn.tasks import NodeTask
from lightning_gnn.tasks.link import UniformNegatives
from lightning_gnn.tasks.link.negatives.base import Negatives
from lightning_gnn.transforms import DegreeFeatures, Transform, with_features

SIZE = 200


def graph(x=None, edges=None, y=None, timed=False, synthetic=(), **more):
    """A homophilous graph. ``x``, ``edges`` and ``y`` are functions of its batch."""
    options = {"nodes": SIZE, "features": 6, "classes": 3} | dict(synthetic)
    batch = SyntheticDataset(**options).load().as_batch()
    index = edges(batch) if edges else batch.edge_index
    if timed:
        more["edge_attrs"] = {"edge_time": (index.prod(0) + index.sum(0)) * 7919 % 1000}
    return Graph(index, x(batch) if x else batch.x, y(batch) if y else batch.y, **more)


def with_column(column):
    return lambda batch: torch.column_stack([batch.x, column(batch).float()])


class Summing(Encoder):
    """``x + messages(batch, x)``."""

    hops, out_dim = 1, 8

    def make_weights(self, spec):
        self.linear = torch.nn.Linear(spec.num_features, 8)

    def encode(self, batch):
        x = ops.linear(self.inputs(batch), self.linear)
        return batch.at_seeds(x + self.messages(batch, x))


class Reversed(Summing):
    def messages(self, batch, x):
        return ops.spmm(batch.block.csr.transposed()[0], x)


class BothWays(Summing):
    def messages(self, batch, x):
        return ops.spmm(batch.block.csr.transposed()[0], x) + ops.spmm(batch.block.csr, x)


class ByPosition(Summing):
    def messages(self, batch, x):
        return ops.spmm(batch.block.csr, x) + x.roll(1, 0)


class ById(Summing):
    def messages(self, batch, x):
        return ops.spmm(batch.block.csr, x) + batch.n_id[:, None]


class InSequence(Summing):
    def messages(self, batch, x):
        csr = batch.block.csr
        return ops.spmm(csr, x, 0.5 ** (torch.arange(csr.num_edges) - csr.rowptr[csr.row]))


class Dividing(Summing):
    def messages(self, batch, x):
        return ops.spmm(batch.block.csr, x) / batch.block.degree()[:, None]


class OwnDegrees(Summing):
    def messages(self, batch, x):
        return ops.spmm(batch.block.csr, x / (1 + batch.block.csr.counts[:, None]))


class Noisy(Summing):
    def messages(self, batch, x):
        return torch.nn.functional.dropout(ops.spmm(batch.block.csr, x))


class ReadsLabels(Summing):
    def messages(self, batch, x):
        return ops.spmm(batch.block.csr, x + batch.y[:, None], reduce="mean")


class ReadsOwnLabel(Summing):
    def messages(self, batch, x):
        return ops.spmm(batch.block.csr, x) + batch.y[:, None]


class ReadsTheGraph(Summing):
    def messages(self, batch, x):
        return ops.spmm(batch.block.csr, x) + batch.graph.csr.counts[batch.graph_nodes, None]


class ReadsAllEdges(Summing):
    def messages(self, batch, x):
        return ops.spmm(batch.graph.csr, x)


class Pooling(Summing):
    def messages(self, batch, x):
        return ops.spmm(batch.block.csr, x) + x.mean(0)


class Global(Pooling):
    hops, follows_edges = None, False


class TwiceDivided(Summing):
    def messages(self, batch, x):
        return ops.spmm(batch.block.csr, x) / batch.block.degree()[:, None].clamp(min=1) ** 2


class HandWritten(MessagePassing):
    def __init__(self, in_channels, out_channels, over="i", loops=1):
        super().__init__()
        self.linear, self.over, self.loops = torch.nn.Linear(in_channels, out_channels), over, loops

    def forward(self, x, edge_index):
        for _ in range(self.loops):
            edge_index = add_self_loops(edge_index, num_nodes=len(x))[0]
        self.latest = self.propagate(edge_index, x=self.linear(x))
        return self.latest

    def message(self, x_i, x_j, edge_index_i, edge_index_j):
        index = edge_index_i if self.over == "i" else edge_index_j
        return softmax((x_i * x_j).sum(1, keepdim=True), index) * x_j


def hand_written(**options):
    sys.modules["hand_written"] = SimpleNamespace(HandWritten=HandWritten)
    return PyGEncoder("hand_written.HandWritten", options, hidden=8)


class Crashing(Summing):
    def messages(self, batch, x):
        return x[len(x)]


class Detached(GCN):
    def convolve(self, index, x, block, batch):
        return super().convolve(index, x.detach() if index else x, block, batch)


def attending(normalise):
    class Layer(GATLayer):
        def forward(self, x, block, attr):
            values, csr = ops.linear(x, self.source), block.with_self_loops().csr
            scores = ops.sddmm(csr, values[: csr.num_rows], values, self.heads)
            return ops.spmm(csr, values, normalise(csr, scores)) + self.bias + self.vectors.sum()

    class Attending(GAT):
        def make_conv(self, in_dim, out_dim, spec):
            return Layer(in_dim, out_dim, self, 0)

    return Attending(hidden=8)


def resampling(change):
    """A sampler that changes the arguments of ``Batch.sampled``."""

    class Changed(NeighborSampler):
        def draw(self, graph, seeds, seed):
            batch = super().draw(graph, seeds, seed)
            parts = {"nodes": batch.graph_nodes, "csr": batch.block.csr, "slots": batch.graph_slots}
            parts |= {"seed_index": batch.seed_index, "sample_weight": batch.block.sample_weight}
            return Batch.sampled(graph, seeds, **parts | change(batch))

    return Changed([2, 2], 32)


class IgnoresHidden(NeighborSampler):
    def draw(self, graph, seeds, seed):
        return super().draw(graph, Seeds(seeds.nodes, targets=seeds.targets), seed)


class PastTheCutoff(TemporalSampler):
    def draw(self, graph, seeds, seed):
        return super().draw(graph, Seeds(seeds.nodes, seeds.time + 50, None, seeds.targets), seed)


class WholeDegrees(TemporalSampler):
    def draw(self, graph, seeds, seed):
        batch = super().draw(graph, seeds, seed)
        vars(batch.block)["_totals"] = graph.block.totals[batch.graph_nodes]
        return batch


def resplitting(base, change, **options):
    class Changed(base):
        def split(self, graph):
            split = super().split(graph)
            return replace(split, stages=split.stages | change(split.stages, graph))

    return Changed(**options)


def one_way_left(stages, whole):
    source, target = whole.as_batch().edge_index
    return {k: replace(s, graph=whole.keep_edges(source < target)) for k, s in stages.items()}


class WeightedByAll(NodeTask):
    def split(self, graph):
        split, weights = super().split(graph), 70 / graph.node_attrs["y"].bincount()
        return replace(split, targets=split.targets | {"class_weights": weights.tolist()})


class LabelFeature(Transform):
    def apply(self, graph):
        means = ops.spmm(graph.csr, graph.node_attrs["y"][:, None].float(), reduce="mean")
        return with_features(graph, means, append=True)


class Undeclared(DegreeFeatures):
    reads_edges = False


class Unfiltered(UniformNegatives):
    def sample(self, queries, count, seed):
        targets = np.random.default_rng(seed).integers(SIZE, size=len(queries))
        return Negatives(np.stack([queries.source, targets], 1)[:, None], 0)


def degree(batch):
    return batch.block.degree()


def forward(batch):
    return batch.edge_index[:, batch.edge_index[0] < batch.edge_index[1]]


def looped(batch):
    return torch.cat([batch.edge_index, torch.arange(SIZE).expand(2, -1)], 1)


def typed():
    """Likes between users and items, and a relation that repeats most of them."""
    pairs = torch.randint(50, (2, 400), generator=torch.Generator().manual_seed(0)).unique(dim=1)
    pairs[1] += 50
    types = torch.cat([torch.zeros(pairs.shape[1]), torch.ones(pairs.shape[1] - 20)]).long()
    return Graph(
        torch.cat([pairs, pairs[:, 20:]], 1),
        torch.randn(100, 4),
        node_attrs={"node_type": torch.arange(100) // 50},
        edge_attrs={"edge_type": types},
        schema=Schema(("user", "item"), ("likes", "saves")),
    )


class AnyType(UniformNegatives):
    def sample(self, queries, count, seed):
        return Negatives(np.stack([queries.source, (queries.source + 1) % 50], 1)[:, None], 0)


def copies():
    ring, first = both_ways([(0, 1), (1, 2), (2, 0)]), 3 * torch.arange(60)
    edges, kind = (ring[:, :, None] + first).flatten(1), torch.arange(60) % 4
    x, ptr = kind.repeat_interleave(3)[:, None].float(), 3 * torch.arange(61)
    return Graph(edges, x, graph_ptr=ptr, graph_attrs={"y": kind % 2})


HUBS = {"kind": "power_law", "nodes": 1500, "degree": 8}


def trial(encoder=None, data=None, memory=None, **options):
    model = GraphModule(GCN(hidden=8) if encoder is None else encoder)
    return Trial(model, GraphDataModule(data or graph(), **options), 2, memory)
