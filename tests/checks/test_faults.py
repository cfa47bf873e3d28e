"""Each check catches a planted fault."""

from dataclasses import replace

import pytest
import torch
from faulty_parts import (
    HUBS,
    SIZE,
    AnyType,
    BothWays,
    ById,
    ByPosition,
    Crashing,
    Detached,
    Dividing,
    Global,
    IgnoresHidden,
    InSequence,
    LabelFeature,
    Noisy,
    OwnDegrees,
    PastTheCutoff,
    Pooling,
    ReadsAllEdges,
    ReadsLabels,
    ReadsOwnLabel,
    ReadsTheGraph,
    Reversed,
    TwiceDivided,
    Undeclared,
    Unfiltered,
    WeightedByAll,
    WholeDegrees,
    attending,
    copies,
    degree,
    forward,
    graph,
    hand_written,
    looped,
    one_way_left,
    resampling,
    resplitting,
    trial,
    typed,
    with_column,
)

from lightning_gnn import ops
from lightning_gnn.checks.suite import CHECKS, outcome
from lightning_gnn.encoders import GCN, GIN, RGCN, PyGEncoder
from lightning_gnn.graph import Column, Schema
from lightning_gnn.samplers import NeighborSampler
from lightning_gnn.tasks import GraphTask, LinkTask, NodeTask
from lightning_gnn.tasks.link import DegreeNegatives, UniformNegatives

pytestmark = pytest.mark.filterwarnings("ignore::lightning_gnn.errors.GraphWarning")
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
        lambda: {"data": graph(with_column(lambda batch: batch.y + 3 * (batch.n_id % 2)))},
    ),
    (
        "giveaway_feature",
        "fail",
        "'sub'",
        lambda: {
            "data": graph(
                lambda batch: torch.eye(12)[batch.y * 4 + batch.n_id % 4],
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
                with_column(lambda batch: (batch.y + 1) * (batch.n_id % 2)),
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
        lambda: {"encoder": Reversed(), "data": graph(lambda batch: torch.ones(SIZE, 1))},
    ),
    (
        "direction",
        "fail",
        "flow backwards",
        lambda: {"encoder": Reversed(), "data": graph(lambda batch: None), "featureless": "degree"},
    ),
    (
        "direction",
        "fail",
        "IndexError in messages (faulty_parts.py",
        lambda: {"encoder": Crashing()},
    ),
    (
        "direction",
        "warn",
        "only send",
        lambda: {
            "data": graph(
                edges=lambda batch: torch.stack(
                    [torch.arange(20, SIZE), torch.arange(20, SIZE) % 20]
                )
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
        lambda: {"data": graph(edges=lambda batch: batch.edge_index[:, :20])},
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
    ("gradients", "warn", "exactly 0", lambda: {"data": graph(lambda batch: 0 * batch.x)}),
    ("training_labels", "fail", "training losses", lambda: {"encoder": ReadsLabels()}),
    ("training_labels", "fail", "validation outputs", lambda: {"encoder": ReadsOwnLabel()}),
    ("training_labels", "fail", "training losses", lambda: {"transforms": [LabelFeature()]}),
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
    (
        "giveaway_feature",
        "fail",
        "column 6",
        lambda: {"data": graph(with_column(lambda batch: batch.y))},
    ),
    (
        "giveaway_feature",
        "fail",
        "other classes too",
        lambda: {"data": graph(with_column(lambda batch: torch.eye(3)[batch.y]))},
    ),
    (
        "giveaway_feature",
        "fail",
        "column 6",
        lambda: {"data": graph(with_column(lambda batch: batch.y + 0.05 * torch.randn(SIZE)))},
    ),
    (
        "giveaway_feature",
        "warn",
        "the class 1",
        lambda: {"data": graph(with_column(lambda batch: batch.y == 1))},
    ),
    (
        "giveaway_feature",
        "fail",
        "column 2",
        lambda: {"data": graph(y=lambda batch: batch.x[:, 2].exp())},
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
    (
        "held_out_edges",
        "fail",
        "training step",
        lambda: {"task": "link", "sampler": IgnoresHidden()},
    ),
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
        lambda: {"data": graph(with_column(degree)), "task": "link"},
    ),
    (
        "future_edges",
        "fail",
        "not before the cut-off",
        lambda: {"data": graph(timed=True), "task": "link", "sampler": PastTheCutoff()},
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
            "sampler": PastTheCutoff(),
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
        lambda: {
            "data": graph(with_column(lambda batch: degree(batch).sqrt()), timed=True),
            "task": "link",
        },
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
        lambda: {"sampler": resampling(lambda batch: {"seed_index": batch.seed_index.flip(0)})},
    ),
    (
        "id_mapping",
        "fail",
        "not those of their e_id",
        lambda: {"sampler": resampling(lambda batch: {"nodes": batch.graph_nodes.sort().values})},
    ),
    (
        "id_mapping",
        "fail",
        "turned around",
        lambda: {
            "sampler": resampling(
                lambda batch: {
                    "csr": (t := batch.block.csr.transposed())[0],
                    "slots": batch.graph_slots[t[1]],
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
        lambda: {"sampler": resampling(lambda batch: {"sample_weight": None})},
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


@pytest.mark.parametrize(
    ("name", "status", "evidence", "parts"), PLANTED, ids=[f"{p[0]}-{p[2]}" for p in PLANTED]
)
def test_a_planted_fault_is_found(name, status, evidence, parts):
    finding = outcome(name, trial(**parts()))
    assert finding.status == status and finding.remedy, finding
    assert evidence in f"{finding.evidence} {finding.remedy}"


def test_every_check_has_a_planted_fault():
    # These are planted in tests/datasets/tables and tests/encoders/grand.
    elsewhere = {"reading", "future_features", "attention_collapse"}
    assert {case[0] for case in PLANTED} | elsewhere == set(CHECKS)
