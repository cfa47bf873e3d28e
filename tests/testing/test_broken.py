"""Each contract fails for a component that breaks it."""

from dataclasses import replace
from unittest import SkipTest

import numpy as np
import pytest
import torch

from lightning_gnn import Batch, Graph, Seeds, ops, testing
from lightning_gnn.datasets import Dataset
from lightning_gnn.encoders import GraphSAGE
from lightning_gnn.samplers import NeighborSampler, TemporalSampler
from lightning_gnn.solvers import Euler
from lightning_gnn.tasks import NodeTask
from lightning_gnn.tasks.graph import MeanReadout
from lightning_gnn.tasks.link import CommonNeighborsScorer, DotScorer, NegativeSampler
from lightning_gnn.tasks.pretraining import Augmentation
from lightning_gnn.transforms import DegreeFeatures, Transform, with_features


class Backwards(GraphSAGE):
    def encode(self, batch):
        embeddings = super().encode(batch)
        back = ops.spmm(batch.block.csr.transposed()[0], batch.x.double()).sum(1, keepdim=True)
        return embeddings + batch.at_seeds(back)


class ByPosition(GraphSAGE):
    def encode(self, batch):
        return super().encode(batch) + batch.n_id[batch.seed_index, None]


class Sorted(GraphSAGE):
    def encode(self, batch):
        return super().encode(batch)[batch.seed_index.argsort()]


class OwnDegrees(GraphSAGE):
    def inputs(self, batch):
        return batch.x.double() * (1 + batch.block.csr.counts[:, None])


class Centred(GraphSAGE):
    def inputs(self, batch):
        return (batch.x - batch.x.mean(0)).double()


class Peeking(GraphSAGE):
    def inputs(self, batch):
        sent = batch.graph.csr.col.bincount(
            batch.graph.edge_attrs["edge_time"].double(), batch.graph.num_nodes
        )
        return batch.x.double() + sent[batch.graph_nodes, None]


class Noisy(GraphSAGE):
    def encode(self, batch):
        return torch.nn.functional.dropout(super().encode(batch))


class Dividing(GraphSAGE):
    def encode(self, batch):
        return super().encode(batch) / batch.at_seeds(batch.block.degree())[:, None]


class Unsaved(GraphSAGE):
    def make_weights(self, spec):
        super().make_weights(spec)
        self.shift = torch.randn(1)

    def encode(self, batch):
        return super().encode(batch) + self.shift


class Opaque(GraphSAGE):
    def __init__(self, function=torch.tanh):
        super().__init__()


class Transposed(NeighborSampler):
    def draw(self, graph, seeds, seed):
        csr, slots = graph.csr.transposed()
        nodes = torch.arange(graph.num_nodes)
        return Batch.sampled(
            graph, seeds, nodes=nodes, csr=csr, slots=slots, seed_index=seeds.nodes
        )


class IgnoresHidden(NeighborSampler):
    def draw(self, graph, seeds, seed):
        return super().draw(graph, Seeds(seeds.nodes), seed)


class Unseeded(NeighborSampler):
    def draw(self, graph, seeds, seed):
        return NeighborSampler([1, 1]).draw(graph, seeds, int(torch.randint(999, ())))


class Unsharded(NeighborSampler):
    def plan(self, stage, seed, rank=0, ranks=1):
        return super().plan(stage, seed)


class IgnoresCutoffs(TemporalSampler):
    def draw(self, graph, seeds, seed):
        return super().draw(graph, Seeds(seeds.nodes), seed)


class Overlapping(NodeTask):
    def split(self, graph):
        split = super().split(graph)
        return replace(split, stages=split.stages | {"test": split.stages["train"]})


class Drifting(NodeTask):
    def split(self, graph):
        return NodeTask(split_seed=int(torch.randint(999, ()))).split(graph)


class Forgetful(NodeTask):
    def objective(self, spec, width):
        objective, scale = super().objective(spec, width), torch.rand(())
        objective.head.register_forward_hook(lambda *call: call[2] * scale)
        return objective


class Labelled(NodeTask):
    def split(self, graph):
        return super().split(with_features(graph, graph.node_attrs["y"][:, None].expand(-1, 5)))


class Nameless(NodeTask):
    def identify(self, graph, rows):
        return {"id": 0 * rows["node"]}


class Reversed(NodeTask):
    def seeds(self, stage, proposal, seed):
        seeds = super().seeds(stage, proposal, seed)
        return Seeds(seeds.nodes.flip(0), targets=seeds.targets)


class Deeper(GraphSAGE):
    def make_weights(self, spec):
        super().make_weights(spec)
        self.hops = 1


class Edgeless(NeighborSampler):
    def draw(self, graph, seeds, seed):
        return NeighborSampler([]).draw(graph, seeds, seed)


class Prophetic(NegativeSampler):
    def propose(self, queries, random):
        return random.choice(queries.graph.csr.col.numpy(), len(queries))


class Global(NegativeSampler):
    def propose(self, queries, random):
        return np.random.default_rng().integers(30, size=len(queries))


class ReadsHidden(CommonNeighborsScorer):
    def context(self, graph, pairs):
        return super().context(graph, replace(pairs, hide=None))


class Lopsided(DotScorer):
    def forward(self, embeddings, pairs):
        return super().forward(embeddings, pairs) + embeddings[pairs.source, 0]


class ByCount(MeanReadout):
    def forward(self, embeddings, graphs):
        return ops.spmm(graphs, embeddings) / graphs.counts[:, None]


class First(MeanReadout):
    def forward(self, embeddings, graphs):
        return embeddings[graphs.rowptr[:-1].clamp(max=len(embeddings) - 1)]


class InPlace(Augmentation):
    def apply(self, view, random):
        view.batch.x.mul_(random.random())
        return view


class LabelFeature(Transform):
    def apply(self, graph):
        return with_features(graph, graph.node_attrs.get("y", graph.n_id)[:, None], append=True)


class Undeclared(DegreeFeatures):
    reads_edges = False


class Halting(Euler):
    def advance(self, equation, x, start, end):
        return x


class Shuffled(Dataset):
    def load(self):
        return Graph(torch.randint(9, (2, 30)))


BROKEN = [
    (testing.EncoderContract, Backwards, "messages_flow"),
    (testing.EncoderContract, ByPosition, "renumbering"),
    (testing.EncoderContract, Sorted, "full_fan_out"),
    (testing.EncoderContract, OwnDegrees, "full_fan_out"),
    (testing.EncoderContract, Centred, "graphs_do_not_affect"),
    (testing.EncoderContract, Peeking, "after_a_cut_off"),
    (testing.EncoderContract, Noisy, "deterministic"),
    (testing.EncoderContract, Dividing, "isolated_nodes"),
    (testing.EncoderContract, Unsaved, "weights_survive"),
    (testing.EncoderContract, Opaque, "options_survive"),
    (testing.SamplerContract, Transposed, "in_their_direction"),
    (testing.SamplerContract, Transposed, "equals_the_full_batch"),
    (testing.SamplerContract, IgnoresHidden, "hidden_edges"),
    (testing.SamplerContract, Unseeded, "function_of_its_arguments"),
    (testing.SamplerContract, Unsharded, "equally_many_steps"),
    (testing.SamplerContract, IgnoresCutoffs, "after_a_cut_off"),
    (testing.TaskContract, Overlapping, "two_stages"),
    (testing.TaskContract, Labelled, "features_of_the_data"),
    (testing.TaskContract, Nameless, "predictions_survive"),
    (testing.TaskContract, Reversed, "beside_others"),
    (testing.EncoderContract, Deeper, "no_further"),
    (testing.SamplerContract, Edgeless, "equals_the_full_batch"),
    (testing.TaskContract, Drifting, "global_seed"),
    (testing.TaskContract, Forgetful, "predictions_survive"),
    (testing.NegativeSamplerContract, Prophetic, "querys_time"),
    (testing.NegativeSamplerContract, Global, "function_of_their_arguments"),
    (testing.ScorerContract, ReadsHidden, "later_nor_hidden"),
    (testing.ScorerContract, Lopsided, "both_orders"),
    (testing.ReadoutContract, ByCount, "empty_graphs"),
    (testing.ReadoutContract, First, "order_of_nodes"),
    (testing.AugmentationContract, InPlace, "origin_alone"),
    (testing.TransformContract, LabelFeature, "no_labels"),
    (testing.TransformContract, Undeclared, "edges_that_it_declares"),
    (testing.SolverContract, Halting, "matrix_exponential"),
    (testing.DatasetContract, Shuffled, "same_graph"),
]


@pytest.mark.parametrize(
    ("contract", "broken", "name"), BROKEN, ids=lambda value: getattr(value, "__name__", value)
)
def test_a_broken_component_fails(contract, broken, name):
    tests = contract()
    tests.component = broken()
    (method,) = [m for m in dir(tests) if m.startswith("test_") and name in m]
    try:
        with pytest.raises(AssertionError):
            getattr(tests, method)()
    except SkipTest:
        pytest.fail("the contract skipped")
