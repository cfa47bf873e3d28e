"""Whole runs: they learn, they cannot cheat, and they predict under the user's ids."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import lightning as L
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import QUIET, STOCK, built_in, label, sampler
from link_graphs import events, pairs_of, random_pairs, shop, triples, undirected

from lightning_gnn import (
    Graph,
    GraphDataModule,
    GraphModule,
    GraphWarning,
    InputError,
    run,
)
from lightning_gnn.cli import main
from lightning_gnn.datasets import SyntheticDataset, TablesDataset
from lightning_gnn.encoders import GCN, GRAND, RGCN, TGAT
from lightning_gnn.samplers import TemporalSampler
from lightning_gnn.tasks import LinkTask
from lightning_gnn.tasks.link import Scorer
from lightning_gnn.training.inference import evaluation

CANARY_SAMPLERS = [
    ("full", {}),
    ("neighbor", {"fanouts": [10], "batch_size": 2048}),
    ("layerwise", {"fanouts": [10], "batch_size": 2048}),
    ("cluster", {"parts": 4, "parts_per_batch": 2}),
    ("subgraph", {"batch_size": 300, "coverage": 5}),
    ("subgraph", {"kind": "shadow", "fanouts": [5], "batch_size": 2048}),
    ("graphs", {}),
    ("temporal", {"fanouts": [5], "batch_size": 1024}),
]


def canary(task, own, epochs):
    """The test AUROC on a graph in which nothing can be learned."""
    pairs, x = random_pairs(600, 7000), torch.randn(600, 16)
    times = {"edge_time": torch.arange(7000).repeat(2)} if own.respects_time else {}
    data = GraphDataModule(
        Graph(torch.cat([pairs, pairs.flip(0)], 1), x, edge_attrs=times, graph_ptr=[0, 600]),
        task,
        own,
    )
    model = GraphModule(GCN(hidden=32, layers=1, dropout=0), lr=0.02)
    trainer = L.Trainer(max_epochs=epochs, limit_val_batches=0, **STOCK)
    trainer.fit(model, data)
    assert data.split.counts["test"] >= 2000
    return trainer.test(model, data, verbose=False)[0]["test/auroc"]


def test_the_canary_covers_every_sampler():
    assert {name for name, _ in CANARY_SAMPLERS} == set(built_in("samplers"))


@pytest.mark.parametrize(
    ("case", "scorer"),
    [
        pytest.param(case, scorer, id=f"{label(case)}-{scorer}")
        for case in CANARY_SAMPLERS
        for scorer in built_in("scorers")
        if case[0] == "temporal" or not Scorer.create(scorer).needs_time
    ],
)
@pytest.mark.slow
def test_nothing_is_learned_from_a_random_graph(case, scorer):
    task = LinkTask(scorer, fractions=[0.65, 0.05, 0.3])
    assert 0.45 < canary(task, sampler(case), 20 if case[0] in ("full", "graphs") else 6) < 0.55


class Leaky(LinkTask):
    def split(self, graph):
        split = super().split(graph)
        return replace(
            split, stages=split.stages | {"test": replace(split.stages["test"], graph=graph)}
        )


class Blind(LinkTask):
    def seeds(self, stage, proposal, seed):
        seeds = super().seeds(stage, proposal, seed)
        seeds.hide = None
        return seeds


@pytest.mark.parametrize("case", CANARY_SAMPLERS[:2], ids=label)
def test_the_canary_fails_if_test_edges_pass_messages(case):
    task = Leaky(fractions=[0.65, 0.05, 0.3], hide_targets=False)
    assert canary(task, sampler(case), 20 if case[0] == "full" else 6) > 0.55


def test_the_canary_fails_if_an_event_sees_itself():
    own = TemporalSampler([5], 1024, inclusive=True)
    assert canary(Blind("dot", fractions=[0.65, 0.05, 0.3]), own, 6) > 0.55
    assert 0.45 < canary(LinkTask("dot", fractions=[0.65, 0.05, 0.3]), own, 6) < 0.55


def communities():
    return SyntheticDataset(nodes=200, degree=12, features=8, classes=5, homophily=1.0).load()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scorer": "mlp", "loss": "bpr", "negatives": "degree"},
        {"scorer": "common_neighbors", "loss": "softmax", "num_negatives": 4},
        {"negatives": "dynamic", "num_negatives": 2},
    ],
    ids=str,
)
def test_links_within_communities_are_learned(options):
    model = GraphModule(GCN(hidden=32, dropout=0) if options else GRAND(), LinkTask(**options))
    result = run(model, GraphDataModule(communities()), max_epochs=40, seed=0, **QUIET)
    assert result.metrics["test/auroc"] > max(0.8, result.metrics["test/baseline/auroc"])


@pytest.mark.parametrize("kind", ["undirected", "shop", "triples"])
def test_evaluation_is_the_same_whole_and_layer_by_layer(kind, monkeypatch):
    monkeypatch.setattr(evaluation, "LOOKUP_ITEMS", 4)
    graph = {"undirected": undirected, "shop": shop, "triples": triples}[kind]()
    task = LinkTask("common_neighbors" if kind == "undirected" else None)
    model = GraphModule(
        RGCN(hidden=8) if kind == "triples" else GCN(hidden=8, weightless=True), task
    )
    ways = (
        GraphDataModule(graph, add_reverse_edges=True, evaluation=way)
        for way in ("whole", "layerwise")
    )
    whole, layerwise = (L.Trainer(**STOCK).test(model, data, verbose=False)[0] for data in ways)
    assert layerwise == pytest.approx(whole, abs=1e-5)
    assert ("test/recall@20" in whole) == (kind != "undirected")


def test_pairings_that_will_not_work_well_are_named():
    def pair(graph, task, own=None):
        data = GraphDataModule(graph, task, own)
        data.pair(GCN().build(data.spec))

    with pytest.warns(GraphWarning, match="add_reverse_edges"):
        pair(shop(), LinkTask())
    with pytest.raises(InputError, match="region_share has no effect"):
        pair(undirected(), LinkTask(region_share=0.5), "neighbor")
    with pytest.raises(InputError, match="neighbor would show"):
        pair(events(), LinkTask(), "neighbor")
    with pytest.warns(GraphWarning, match="cannot tell apart"):
        LinkTask("dot").split(triples())


def cli(line):
    main([*line.split(), "--trainer.accelerator", "cpu"])


def result(folder):
    return json.loads(Path(folder, "result.json").read_text())


def write_events():
    batch = events(30, 500).as_batch()
    source, target = (["=n" + str(node) for node in end] for end in batch.edge_index.tolist())
    frame = pd.DataFrame({"from": source, "to": target, "time": batch.edge_time + 1_700_000_000})
    frame.to_csv("events.csv", index=False)
    return frame


EVENTS = "--data.dataset tables --data.dataset.edges events.csv"
EVENTS += " --data.dataset.directed true --data.add_reverse_edges true"


@pytest.mark.slow
def test_a_checkpoint_scores_the_same_in_a_new_process_with_another_batch_size():
    write_events()
    model = "--model.task link --model.encoder tgat"
    sampling = (
        "--data.sampler temporal --data.sampler.strategy uniform --model.task.num_eval_negatives 3"
    )
    cli(f"fit {EVENTS} {model} {sampling} --trainer.max_epochs 1 --out run")
    again = (
        "test --ckpt_path run/best.ckpt --data.sampler.batch_size 7 --seed_everything 5 --out again"
    )
    done = subprocess.run(
        [sys.executable, "-m", "lightning_gnn", *again.split()], capture_output=True, text=True
    )
    assert done.returncode == 0 and "warning" not in done.stderr, done.stderr
    assert "test baseline" in done.stdout and "EdgeBank" in done.stdout
    first, second = result("run"), result("again")
    assert second["metrics"] == pytest.approx(
        {k: first["metrics"][k] for k in second["metrics"]}, abs=1e-6
    )
    assert first["protocol"]["negatives_fingerprint"] == second["protocol"]["negatives_fingerprint"]

    cli("test --ckpt_path run/best.ckpt --model.task.eval_negatives historical --out harder")
    assert (
        result("harder")["metrics"]["test/baseline/auroc"]
        < 0.55
        < 0.7
        < first["metrics"]["test/baseline/auroc"]
    )
    with pytest.raises(GraphWarning, match="another split"):
        cli("test --ckpt_path run/best.ckpt --model.task.fractions [0.4,0.3,0.3]")


def test_predicting_events_under_the_users_ids(capsys):
    frame = write_events()
    cli(f"fit {EVENTS} --model.task link --trainer.max_epochs 1 --out run")
    cli("predict --ckpt_path run/best.ckpt --top_k 3 --output top.parquet")
    top = pd.read_parquet("top.parquet")
    assert list(top.columns) == ["source", "target", "score"] and len(top) == 90
    assert not set(zip(top.source, top.target, strict=True)) & set(
        zip(frame["from"], frame["to"], strict=True)
    )
    top.drop(columns="score").to_csv("pairs.csv", index=False)
    cli("predict --ckpt_path run/best.ckpt --pairs pairs.csv --output again.csv")
    again = pd.read_csv("again.csv")
    assert again.source.tolist() == ("'" + top.source).tolist()
    assert np.allclose(again.score, top.score, atol=1e-5)

    # Dated pairs are scored from what came before their own times.
    frame[:5].to_csv("dated.csv", index=False)
    cli("predict --ckpt_path run/best.ckpt --pairs dated.csv --output dated.parquet")
    late = frame.time >= frame.time[:5].max()
    frame.assign(to=frame["to"].where(~late, "=n3")).to_csv("events.csv", index=False)
    cli(f"predict --ckpt_path run/best.ckpt {EVENTS} --pairs dated.csv --output changed.parquet")
    dated, changed = pd.read_parquet("dated.parquet"), pd.read_parquet("changed.parquet")
    assert dated.time.tolist() == frame.time[:5].tolist() and np.allclose(
        dated.score, changed.score, atol=1e-5
    )
    for flags, message in [
        ("--pairs pairs.csv --top_k 2", "Give one of them"),
        ("--pairs pairs.csv --output pairs.csv", "one of the data's files"),
        ("--embeddings true", "no single vector"),
    ]:
        with pytest.raises(SystemExit):
            cli(f"predict --ckpt_path run/best.ckpt {EVENTS} {flags}")
        assert message in capsys.readouterr().err


def predicted(model, data, **question):
    steps = L.Trainer(**STOCK).predict(model, data.ask(**question))
    return pd.concat(pd.DataFrame({k: v.tolist() for k, v in step.items()}) for step in steps)


@pytest.mark.parametrize(
    ("kind", "scorer"),
    [("undirected", "common_neighbors"), ("shop", "dot"), ("triples", "distmult")],
)
def test_the_top_k_are_the_best_of_all_new_pairs(kind, scorer):
    graph = {"undirected": lambda: undirected(15, 60), "shop": shop, "triples": triples}[kind]()
    data = GraphDataModule(graph, add_reverse_edges=True)
    model, batch = GraphModule(RGCN(hidden=8), LinkTask(scorer)), graph.as_batch()
    top = predicted(model, data, top_k=7)
    relations = batch.edge_type.tolist() if kind == "triples" else [0] * graph.num_edges
    known = set(zip(*batch.edge_index.tolist(), relations, strict=True))
    sources, targets = (range(12), range(12, 27)) if kind == "shop" else (range(15), range(15))
    new = [
        (u, v, r)
        for u in sources
        for v in targets
        for r in set(relations)
        if (u, v, r) not in known and (u != v or kind == "triples")
    ]
    keys = ["source", "relation"] if kind == "triples" else ["source"]
    frame = pd.DataFrame(new, columns=["source", "target", "relation"])
    scores = predicted(
        model, data, pairs=frame if kind == "triples" else [pair[:2] for pair in new]
    )
    assert scores[["source", "target"]].values.tolist() == [list(pair[:2]) for pair in new]
    best = (
        scores.sort_values([*keys, "score"], ascending=[True] * len(keys) + [False])
        .groupby(keys)
        .head(7)
    )
    top = top.sort_values(keys, kind="stable")
    assert top[[*keys, "target"]].values.tolist() == best[[*keys, "target"]].values.tolist()
    assert np.allclose(top.score, best.score, atol=1e-5)


def test_questions_that_cannot_be_answered():
    model, data = GraphModule(GCN(), LinkTask()), GraphDataModule(shop(), add_reverse_edges=True)
    for question, message in [
        ({"pairs": [(0, 13), (13, 0)]}, "Row 2 of the pairs.*the source '13'"),
        ({"pairs": [(0, 1, 2)]}, "rows of two ids"),
        ({"pairs": "absent.csv"}, "absent.csv"),
        ({"top_k": 0}, "top_k=0"),
    ]:
        with pytest.raises(InputError, match=message):
            predicted(model, data, **question)
    with pytest.raises(InputError, match="node has no use for top_k"):
        predicted(GraphModule(GCN()), GraphDataModule(communities()), top_k=3)


def test_other_negatives_for_a_trained_model_and_mixed_precision():
    task, graph = LinkTask(), events().with_reverse_edges()
    model = GraphModule(TGAT(hidden=8), task)
    run(model, GraphDataModule(graph), "run", max_epochs=1, precision="bf16-mixed", **QUIET)
    model = GraphModule.load_from_checkpoint("run/best.ckpt")
    data = GraphDataModule(graph, task.evaluating(num_eval_negatives=5, hits_at=[2]))
    assert 0 < L.Trainer(**STOCK).test(model, data, verbose=False)[0]["test/hits@2"] < 1
    with pytest.raises(InputError, match="scorer='history', but"):
        L.Trainer(**STOCK).test(model, GraphDataModule(graph, LinkTask("dot")))
    with pytest.raises(InputError, match="fixed by training"):
        task.evaluating(split_seed=1)


def test_a_store_keeps_which_end_is_the_source():
    pd.DataFrame(sorted(pairs_of(shop())), columns=["user", "item"]).to_csv(
        "edges.csv", index=False
    )
    options = "--data.dataset.edges edges.csv --data.dataset.source_type user"
    options += " --data.dataset.target_type item"
    main(f"convert --data.dataset tables {options} --out store".split())
    stored = GraphDataModule({"class_path": "store", "init_args": {"path": "store"}}, LinkTask())
    direct = GraphDataModule(
        TablesDataset("edges.csv", source_type="user", target_type="item"), LinkTask()
    )
    assert stored.fingerprints() == direct.fingerprints()
    assert set(
        stored.graph.identify(stored.split.stages["test"].items[:, 0])["type"].to_pylist()
    ) == {"user"}


def test_edgebank_on_collegemsg(data_root):
    file = data_root("temporal") / "collegemsg" / "CollegeMsg.txt"
    task = LinkTask()
    split = task.split(TablesDataset(file, time=2, directed=True, verbose=False).load())
    assert sum(split.counts.values()) == 59_835
    assert task.references(split.stages["test"])["baseline/ap"] == pytest.approx(0.830, abs=0.004)


def test_pairs_are_read_by_the_names_of_their_columns_and_do_not_see_themselves():
    frame = write_events().set_axis(["who", "whom", "ts"], axis=1).drop_duplicates()

    def scores(edges, pairs):
        source = TablesDataset(
            edges, source="who", target="whom", time="ts", directed=True, verbose=False
        )
        own = TemporalSampler([-1], inclusive=True)
        return predicted(
            model, GraphDataModule(source, sampler=own, featureless="degree"), pairs=pairs
        )

    model, row = GraphModule(GCN(layers=1), LinkTask("mlp")), frame[200:201]
    found = scores(frame, row[["ts", "whom", "who"]])
    assert found.iloc[0][["source", "target", "time"]].tolist() == row.iloc[0].tolist()
    assert found.score[0] == pytest.approx(scores(frame.drop(row.index), row).score[0], abs=1e-6)
    with pytest.raises(InputError, match="no column source or who"):
        scores(frame, row.set_axis(["a", "b", "ts"], axis=1))
    with pytest.warns(GraphWarning, match="no column time"):
        scores(frame, row.set_axis(["who", "whom", "moment"], axis=1))
