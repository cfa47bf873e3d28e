"""Sound parts raise no alarm, and a fault raises only its own."""

import copy

import pytest
import torch
from faulty_parts import (
    SIZE,
    Crashing,
    forward,
    graph,
    hand_written,
    looped,
    resplitting,
    trial,
)
from helpers import ENCODERS, SMALL_SAMPLERS, label, sampler

from lightning_gnn import GraphDataModule, GraphModule, check
from lightning_gnn.checks.suite import CHECKS, outcome
from lightning_gnn.encoders import GAT, GCN, MLP, Encoder, GraphSAGE, PyGEncoder
from lightning_gnn.samplers import NeighborSampler, TemporalSampler
from lightning_gnn.tasks import NodeTask

pytestmark = pytest.mark.filterwarnings("ignore::lightning_gnn.errors.GraphWarning")


def alarms(encoder, data=None, **options):
    findings = check(
        GraphModule(encoder), GraphDataModule(data or graph(), **options), verbose=False
    )
    return {name: findings[name] for name in findings.having("warn") + findings.having("fail")}


@pytest.mark.parametrize("case", ENCODERS, ids=label)
def test_no_built_in_encoder_raises_an_alarm(case):
    findings = alarms(
        Encoder.create({"class_path": case[0], "init_args": {"hidden": 16, **case[1]}})
    )
    ignores_own_features = case[0] != "grand" and case[1].get("self_loops") is False
    assert findings.keys() <= ({"self_loops"} if ignores_own_features else set()), findings


@pytest.mark.parametrize("case", SMALL_SAMPLERS, ids=label)
@pytest.mark.parametrize("task", ["node", "link"])
def test_no_built_in_sampler_fails(case, task):
    findings = alarms(GraphSAGE(hidden=16), sampler=sampler(case), task=task)
    assert all(finding.status == "warn" for finding in findings.values()), findings
    assert findings.keys() <= {"truncation", "sampled_vs_exact", "candidates"}, findings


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
        lambda: {"data": graph(lambda batch: None), "task": "link"},
        lambda: {"data": graph(y=lambda batch: batch.y + torch.randn(SIZE))},
        lambda: {"data": graph(y=lambda batch: torch.stack([batch.y == 0, batch.y < 2], 1).long())},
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


def test_the_checks_of_a_sound_run_pass_and_do_not_merely_skip():
    """A check that never applied would raise no alarm either."""
    runs = [
        trial(GAT(hidden=8), sampler="neighbor"),
        trial(task="link"),
        trial(data=graph(timed=True), task="link"),
    ]
    tested_elsewhere = {"reading", "future_features", "attention_collapse"}
    for name in CHECKS.keys() - tested_elsewhere:
        assert any(outcome(name, run).status == "pass" for run in runs), name


def test_one_error_fails_one_check():
    assert list(alarms(Crashing())) == ["direction"]


def test_a_leak_that_fit_refuses_is_a_failure():
    masks = {"train_mask": torch.arange(SIZE) < 100, "test_mask": torch.arange(SIZE) > 90}
    assert list(alarms(GCN(), graph(node_attrs=masks))) == ["disjoint_splits"]
    assert list(alarms(GCN(), graph(timed=True), task="link", sampler="full")) == ["future_edges"]
    findings = alarms(GCN(), task=resplitting(NodeTask, lambda *args: 1 / 0))
    assert "ZeroDivisionError" in findings["set_up"].evidence


def test_low_homophily_is_fine_for_an_encoder_that_expects_it():
    for encoder in (MLP(), GraphSAGE(ego=True)):
        assert not alarms(encoder, graph(synthetic={"homophily": 0.1}))


def test_homophily_is_the_assortativity_of_the_known_labels():
    import networkx

    prepared = trial()
    known = torch.cat([prepared.split.stages[name].items for name in ("train", "val")])
    part = copy.copy(prepared.data.graph).subgraph(known).as_batch()
    reference = networkx.MultiDiGraph(part.edge_index.t().tolist())
    networkx.set_node_attributes(reference, dict(enumerate(part.y.tolist())), "y")
    expected = networkx.attribute_assortativity_coefficient(reference, "y")
    assert f"correlate by {expected:.2f}" in outcome("homophily", prepared).evidence
