"""Each check catches a planted fault, and says nothing once the fault is gone."""

import copy
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import ENCODERS, SMALL_SAMPLERS, both_ways, label, sampler
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import add_self_loops, softmax

from lightning_gnn import Batch, Graph, GraphDataModule, GraphModule, Seeds, check, ops
from lightning_gnn.checks.suite import CHECKS, outcome
from lightning_gnn.checks.trial import Trial
from lightning_gnn.datasets import SyntheticDataset
from lightning_gnn.encoders import GAT, GCN, GIN, MLP, RGCN, Encoder, GraphSAGE, PyGEncoder
from lightning_gnn.encoders.gat import GATLayer
from lightning_gnn.graph import Column, Schema
from lightning_gnn.samplers import NeighborSampler, TemporalSampler
from lightning_gnn.tasks import GraphTask, LinkTask, NodeTask
from lightning_gnn.tasks.link import DegreeNegatives, UniformNegatives
from lightning_gnn.tasks.link.negatives.base import Negatives
from lightning_gnn.transforms import DegreeFeatures, Transform, with_features

pytestmark = pytest.mark.filterwarnings("ignore::lightning_gnn.errors.GraphWarning")
SIZE = 200


def graph(x=None, edges=None, y=None, timed=False, synthetic=(), **more):
    """A homophilous graph. ``x``, ``edges`` and ``y`` are functions of its batch."""
    options = {"nodes": SIZE, "features": 6, "classes": 3} | dict(synthetic)
    own = SyntheticDataset(**options).load().as_batch()
    index = edges(own) if edges else own.edge_index
    if timed:
        more["edge_attrs"] = {"edge_time": (index.prod(0) + index.sum(0)) * 7919 % 1000}
    return Graph(index, x(own) if x else own.x, y(own) if y else own.y, **more)


def beside(column):
    return lambda own: torch.column_stack([own.x, column(own).float()])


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
            own = super().draw(graph, seeds, seed)
            parts = {"nodes": own.graph_nodes, "csr": own.block.csr, "slots": own.graph_slots}
            parts |= {"seed_index": own.seed_index, "sample_weight": own.block.sample_weight}
            return Batch.sampled(graph, seeds, **parts | change(own))

    return Changed([2, 2], 32)


class Showing(NeighborSampler):
    def draw(self, graph, seeds, seed):
        return super().draw(graph, Seeds(seeds.nodes, targets=seeds.targets), seed)


class Late(TemporalSampler):
    def draw(self, graph, seeds, seed):
        return super().draw(graph, Seeds(seeds.nodes, seeds.time + 50, None, seeds.targets), seed)


class WholeDegrees(TemporalSampler):
    def draw(self, graph, seeds, seed):
        own = super().draw(graph, seeds, seed)
        vars(own.block)["_totals"] = graph.block.totals[own.graph_nodes]
        return own


def resplitting(base, change, **options):
    class Changed(base):
        def split(self, graph):
            split = super().split(graph)
            return replace(split, stages=split.stages | change(split.stages, graph))

    return Changed(**options)


def one_way_left(stages, whole):
    own = whole.as_batch().edge_index
    return {k: replace(s, graph=whole.keep_edges(own[0] < own[1])) for k, s in stages.items()}


class WeightedByAll(NodeTask):
    def split(self, graph):
        split, weights = super().split(graph), 70 / graph.node_attrs["y"].bincount()
        return replace(split, targets=split.targets | {"class_weights": weights.tolist()})


class Telling(Transform):
    def apply(self, graph):
        means = ops.spmm(graph.csr, graph.node_attrs["y"][:, None].float(), reduce="mean")
        return with_features(graph, means, append=True)


class Undeclared(DegreeFeatures):
    reads_edges = False


class Unfiltered(UniformNegatives):
    def sample(self, queries, count, seed):
        targets = np.random.default_rng(seed).integers(SIZE, size=len(queries))
        return Negatives(np.stack([queries.source, targets], 1)[:, None], 0)


def degree(own):
    return own.block.degree()


def forward(own):
    return own.edge_index[:, own.edge_index[0] < own.edge_index[1]]


def looped(own):
    return torch.cat([own.edge_index, torch.arange(SIZE).expand(2, -1)], 1)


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
DENSE = {"nodes": 600, "degree": 90}
PLANTED = [
    ("direction", "fail", "flow backwards", lambda: {"encoder": Reversed()}),
    (
        "direction",
        "fail",
        "before it",
        lambda: {"encoder": BothWays(), "data": graph(edges=forward)},
    ),
    ("direction", "warn", "before it", lambda: {"encoder": BothWays()}),
    ("direction", "fail", "no edge joins", lambda: {"encoder": Pooling(), "sampler": "neighbor"}),
    ("self_loops", "warn", "2 self-loops", lambda: {"encoder": hand_written(loops=2)}),
    ("normalization", "warn", "twice", lambda: {"encoder": TwiceDivided()}),
    ("attention", "fail", "over the outgoing", lambda: {"encoder": hand_written(over="j")}),
    ("held_out_edges", "fail", "batch.graph", lambda: {"encoder": ReadsAllEdges(), "task": "link"}),
    (
        "sampled_vs_exact",
        "fail",
        "other graphs",
        lambda: {"encoder": Global(), "data": copies(), "task": "graph"},
    ),
    (
        "giveaway_feature",
        "fail",
        "column 6",
        lambda: {"data": graph(beside(lambda own: own.y + 3 * (own.n_id % 2)))},
    ),
    (
        "giveaway_feature",
        "fail",
        "'sub'",
        lambda: {
            "data": graph(
                lambda own: torch.eye(12)[own.y * 4 + own.n_id % 4],
                schema=Schema(columns=(Column("sub", "category", values=tuple("abcdefghijkl")),)),
            )
        },
    ),
    (
        "giveaway_feature",
        "warn",
        "in training",
        lambda: {
            "data": graph(
                beside(lambda own: (own.y + 1) * (own.n_id % 2)),
                node_attrs={"train_mask": torch.arange(SIZE) % 2},
            )
        },
    ),
    (
        "direction",
        "fail",
        "flow backwards",
        lambda: {"encoder": PyGEncoder(conv_args={"flow": "target_to_source"})},
    ),
    (
        "direction",
        "fail",
        "flow backwards",
        lambda: {"encoder": Reversed(), "data": graph(lambda own: torch.ones(SIZE, 1))},
    ),
    (
        "direction",
        "fail",
        "flow backwards",
        lambda: {"encoder": Reversed(), "data": graph(lambda own: None), "featureless": "degree"},
    ),
    (
        "direction",
        "fail",
        "IndexError in messages (test_faults.py",
        lambda: {"encoder": Crashing()},
    ),
    (
        "direction",
        "warn",
        "only send",
        lambda: {
            "data": graph(
                edges=lambda own: torch.stack([torch.arange(20, SIZE), torch.arange(20, SIZE) % 20])
            )
        },
    ),
    ("determinism", "fail", "two calls", lambda: {"encoder": Noisy()}),
    ("permutation", "fail", "Renumbering", lambda: {"encoder": ByPosition()}),
    ("permutation", "warn", "n_id", lambda: {"encoder": ById()}),
    ("neighbor_order", "fail", "another order", lambda: {"encoder": InSequence()}),
    ("self_loops", "warn", "own features do not reach", lambda: {"encoder": GCN(self_loops=False)}),
    ("self_loops", "warn", "once more", lambda: {"encoder": GIN(), "data": graph(edges=looped)}),
    (
        "normalization",
        "warn",
        "factor of",
        lambda: {"encoder": GIN(layers=3), "data": graph(synthetic=HUBS)},
    ),
    ("isolated_nodes", "fail", "NaN", lambda: {"encoder": Dividing()}),
    (
        "isolated_nodes",
        "warn",
        "cannot inform",
        lambda: {"data": graph(edges=lambda own: own.edge_index[:, :20])},
    ),
    (
        "attention",
        "fail",
        "over the outgoing",
        lambda: {"encoder": attending(lambda csr, s: ops.edge_softmax(csr, s, "src"))},
    ),
    ("attention", "fail", "sums to", lambda: {"encoder": attending(lambda csr, s: s.softmax(0))}),
    ("attention", "warn", "sums to", lambda: {"encoder": attending(lambda csr, s: s.sigmoid())}),
    (
        "attention",
        "fail",
        "over the outgoing",
        lambda: {"encoder": PyGEncoder("GATConv", {"flow": "target_to_source"})},
    ),
    ("gradients", "fail", "encoder.convs.0.linear.weight", lambda: {"encoder": Detached()}),
    ("gradients", "warn", "exactly 0", lambda: {"data": graph(lambda own: 0 * own.x)}),
    ("training_labels", "fail", "training losses", lambda: {"encoder": ReadsLabels()}),
    ("training_labels", "fail", "validation outputs", lambda: {"encoder": ReadsOwnLabel()}),
    ("training_labels", "fail", "training losses", lambda: {"transforms": [Telling()]}),
    ("training_labels", "fail", "training losses", lambda: {"task": WeightedByAll(split="random")}),
    (
        "disjoint_splits",
        "fail",
        "also in train",
        lambda: {"task": resplitting(NodeTask, lambda s, g: {"test": s["train"]})},
    ),
    (
        "disjoint_splits",
        "fail",
        "also in val",
        lambda: {
            "task": resplitting(
                LinkTask, lambda s, g: {"test": replace(s["val"], items=s["val"].items.flip(1))}
            )
        },
    ),
    (
        "disjoint_splits",
        "warn",
        "100% of the test",
        lambda: {"data": copies(), "task": GraphTask()},
    ),
    ("giveaway_feature", "fail", "column 6", lambda: {"data": graph(beside(lambda own: own.y))}),
    (
        "giveaway_feature",
        "fail",
        "other classes too",
        lambda: {"data": graph(beside(lambda own: torch.eye(3)[own.y]))},
    ),
    (
        "giveaway_feature",
        "fail",
        "column 6",
        lambda: {"data": graph(beside(lambda own: own.y + 0.05 * torch.randn(SIZE)))},
    ),
    (
        "giveaway_feature",
        "warn",
        "the class 1",
        lambda: {"data": graph(beside(lambda own: own.y == 1))},
    ),
    (
        "giveaway_feature",
        "fail",
        "column 2",
        lambda: {"data": graph(y=lambda own: own.x[:, 2].exp())},
    ),
    (
        "homophily",
        "warn",
        "adjusted homophily",
        lambda: {"data": graph(synthetic={"homophily": 0.1})},
    ),
    (
        "held_out_edges",
        "fail",
        "message graph of train",
        lambda: {"task": resplitting(LinkTask, one_way_left)},
    ),
    ("held_out_edges", "fail", "training step", lambda: {"task": "link", "sampler": Showing()}),
    ("held_out_edges", "warn", "training step", lambda: {"task": LinkTask(hide_targets=False)}),
    (
        "held_out_edges",
        "warn",
        "'saves'",
        lambda: {"data": typed(), "task": LinkTask(relation="likes"), "encoder": RGCN()},
    ),
    (
        "held_out_edges",
        "fail",
        "column 6 is the degree",
        lambda: {"data": graph(beside(degree)), "task": "link"},
    ),
    (
        "future_edges",
        "fail",
        "not before the cut-off",
        lambda: {"data": graph(timed=True), "task": "link", "sampler": Late()},
    ),
    (
        "future_edges",
        "warn",
        "static",
        lambda: {"data": graph(timed=True), "task": LinkTask(split="random")},
    ),
    (
        "future_nodes",
        "fail",
        "degrees of",
        lambda: {"data": graph(timed=True), "task": "link", "sampler": WholeDegrees()},
    ),
    (
        "future_nodes",
        "fail",
        "do not exist yet",
        lambda: {
            "data": graph(node_attrs={"node_time": torch.arange(SIZE)}),
            "task": NodeTask(split="time"),
            "sampler": Late(),
        },
    ),
    (
        "future_nodes",
        "fail",
        "changes the outputs",
        lambda: {"data": graph(timed=True), "task": "link", "encoder": ReadsTheGraph()},
    ),
    (
        "future_nodes",
        "fail",
        "changes the outputs",
        lambda: {"data": graph(timed=True), "task": "link", "transforms": [Undeclared()]},
    ),
    (
        "future_nodes",
        "fail",
        "is the degree",
        lambda: {"data": graph(beside(lambda own: degree(own).sqrt()), timed=True), "task": "link"},
    ),
    (
        "false_negatives",
        "fail",
        "train negatives",
        lambda: {"task": LinkTask(negatives=Unfiltered())},
    ),
    (
        "false_negatives",
        "warn",
        "known links",
        lambda: {"task": LinkTask(eval_negatives=UniformNegatives(filtered=False))},
    ),
    (
        "candidates",
        "warn",
        "keep their link's source",
        lambda: {"task": LinkTask(negatives=UniformNegatives(keep_source=False))},
    ),
    (
        "candidates",
        "warn",
        "more edges",
        lambda: {
            "data": graph(synthetic=HUBS),
            "task": LinkTask(negatives=DegreeNegatives(power=1.2)),
        },
    ),
    (
        "candidates",
        "fail",
        "other node types",
        lambda: {"data": typed(), "task": LinkTask(relation="likes", negatives=AnyType())},
    ),
    (
        "id_mapping",
        "fail",
        "points at another node",
        lambda: {"sampler": resampling(lambda own: {"seed_index": own.seed_index.flip(0)})},
    ),
    (
        "id_mapping",
        "fail",
        "not those of their e_id",
        lambda: {"sampler": resampling(lambda own: {"nodes": own.graph_nodes.sort().values})},
    ),
    (
        "id_mapping",
        "fail",
        "turned around",
        lambda: {
            "sampler": resampling(
                lambda own: {
                    "csr": (t := own.block.csr.transposed())[0],
                    "slots": own.graph_slots[t[1]],
                }
            )
        },
    ),
    (
        "id_mapping",
        "fail",
        "the items' labels",
        lambda: {
            "task": resplitting(
                NodeTask, lambda s, g: {"val": replace(s["val"], items=s["val"].items.flip(0))}
            )
        },
    ),
    ("sampled_vs_exact", "fail", "all neighbours", lambda: {"encoder": OwnDegrees()}),
    (
        "sampled_vs_exact",
        "warn",
        "own degrees",
        lambda: {"encoder": PyGEncoder("GCNConv"), "sampler": "neighbor"},
    ),
    (
        "sampled_vs_exact",
        "warn",
        "stand for",
        lambda: {"sampler": resampling(lambda own: {"sample_weight": None})},
    ),
    (
        "fan_out",
        "warn",
        "times as much",
        lambda: {"data": graph(synthetic=DENSE), "sampler": NeighborSampler([-1, -1], 16)},
    ),
    ("fan_out", "fail", "of 0.1 MB", lambda: {"memory": 1e5}),
    (
        "truncation",
        "warn",
        "median seed keeps",
        lambda: {"data": graph(synthetic=DENSE), "sampler": NeighborSampler([2, 2])},
    ),
]


def trial(encoder=None, data=None, memory=None, **options):
    model = GraphModule(GCN(hidden=8) if encoder is None else encoder)
    return Trial(model, GraphDataModule(data or graph(), **options), 2, memory)


@pytest.mark.parametrize(
    ("name", "status", "evidence", "parts"), PLANTED, ids=[f"{p[0]}-{p[2]}" for p in PLANTED]
)
def test_a_planted_fault_is_found(name, status, evidence, parts):
    found = outcome(name, trial(**parts()))
    assert found.status == status and found.remedy, found
    assert evidence in f"{found.evidence} {found.remedy}"


def test_every_check_has_a_planted_fault():
    assert {each[0] for each in PLANTED} == set(CHECKS)


def alarms(encoder, data=None, **options):
    found = check(GraphModule(encoder), GraphDataModule(data or graph(), **options), verbose=False)
    return {name: found[name] for name in found.having("warn") + found.having("fail")}


@pytest.mark.parametrize("case", ENCODERS, ids=label)
def test_no_built_in_encoder_raises_an_alarm(case):
    found = alarms(Encoder.create({"class_path": case[0], "init_args": {"hidden": 16, **case[1]}}))
    deaf = case[0] != "grand" and case[1].get("self_loops") is False
    assert found.keys() <= ({"self_loops"} if deaf else set()), found


@pytest.mark.parametrize("case", SMALL_SAMPLERS, ids=label)
@pytest.mark.parametrize("task", ["node", "link"])
def test_no_built_in_sampler_fails(case, task):
    found = alarms(GraphSAGE(hidden=16), sampler=sampler(case), task=task)
    assert all(each.status == "warn" for each in found.values()), found
    assert found.keys() <= {"truncation", "sampled_vs_exact", "candidates"}, found


@pytest.mark.parametrize(
    "parts",
    [
        lambda: {"data": graph(timed=True), "task": "link"},
        lambda: {
            "data": graph(timed=True),
            "task": "link",
            "sampler": TemporalSampler(inclusive=True),
        },
        lambda: {
            "data": graph(node_attrs={"node_time": torch.arange(SIZE)}),
            "task": NodeTask(split="time"),
        },
        lambda: {"data": graph(edges=forward), "task": "link", "add_reverse_edges": True},
        lambda: {"data": graph(lambda own: None), "task": "link"},
        lambda: {"data": graph(y=lambda own: own.y + torch.randn(SIZE))},
        lambda: {"data": graph(y=lambda own: torch.stack([own.y == 0, own.y < 2], 1).long())},
        lambda: {"task": NodeTask(inductive=True, class_weights="balanced")},
        lambda: {"task": "link", "transforms": ["degree", "pagerank"]},
        lambda: {"task": "contrastive"},
        lambda: {"task": "masked", "sampler": NeighborSampler(batch_size=32)},
        lambda: {"data": graph(edges=looped)},
    ],
)
def test_sound_runs_raise_no_alarm(parts):
    assert not alarms(GCN(hidden=16), **parts())


def test_sound_layers_of_pyg_raise_no_alarm():
    for encoder in (hand_written(), PyGEncoder("SuperGATConv"), PyGEncoder("GCNConv")):
        assert not alarms(encoder)
    assert all(f.status == "warn" for f in alarms(PyGEncoder("ARMAConv")).values())
    assert outcome("attention", trial(hand_written())).status == "pass"


def test_one_error_fails_one_check():
    assert list(alarms(Crashing())) == ["direction"]


def test_a_leak_that_fit_refuses_is_a_failure():
    masks = {"train_mask": torch.arange(SIZE) < 100, "test_mask": torch.arange(SIZE) > 90}
    assert list(alarms(GCN(), graph(node_attrs=masks))) == ["disjoint_splits"]
    assert list(alarms(GCN(), graph(timed=True), task="link", sampler="full")) == ["future_edges"]
    found = alarms(GCN(), task=resplitting(NodeTask, lambda *given: 1 / 0))
    assert "ZeroDivisionError" in found["set_up"].evidence


def test_low_homophily_is_fine_for_an_encoder_that_expects_it():
    for encoder in (MLP(), GraphSAGE(ego=True)):
        assert not alarms(encoder, graph(synthetic={"homophily": 0.1}))


def test_homophily_is_the_assortativity_of_the_known_labels():
    import networkx

    own = trial()
    known = torch.cat([own.split.stages[name].items for name in ("train", "val")])
    part = copy.copy(own.data.graph).subgraph(known).as_batch()
    other = networkx.MultiDiGraph(part.edge_index.t().tolist())
    networkx.set_node_attributes(other, dict(enumerate(part.y.tolist())), "y")
    expected = networkx.attribute_assortativity_coefficient(other, "y")
    assert f"correlate by {expected:.2f}" in outcome("homophily", own).evidence
