import json
from pathlib import Path

import lightning as L
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ENCODERS, QUIET, STOCK, both_ways, built_in, encoder, label
from torch.testing import assert_close
from torch_geometric import nn as pyg
from torch_geometric.data import Batch, Data

from lightning_gnn import Graph, GraphDataModule, GraphModule, GraphWarning, InputError, run
from lightning_gnn.cli import main
from lightning_gnn.datasets import TablesDataset
from lightning_gnn.encoders import GCN, GIN, GraphSAGE
from lightning_gnn.graph import CSR, Proposal
from lightning_gnn.samplers import GraphsSampler
from lightning_gnn.tasks import GraphTask
from lightning_gnn.tasks.graph import Readout
from lightning_gnn.training.loader import Loader
from lightning_gnn.transforms import RandomWalkEncoding


def ring(size, first=0):
    return both_ways([(first + i, first + (i + 1) % size) for i in range(size)])


def rings(count=60, y=lambda i, size: i % 2):
    """Of 3 to 12 nodes, whose features show the parity of their number."""
    sizes, random = [3 + i * 7 % 10 for i in range(count)], torch.Generator().manual_seed(0)
    return [
        Data(
            i % 2 + 0.3 * torch.randn(size, 2, generator=random),
            ring(size),
            y=torch.tensor([y(i, size)]),
        )
        for i, size in enumerate(sizes)
    ]


def read(name, rows, *sizes):
    graphs = CSR(torch.tensor([0, *sizes]).cumsum(0), torch.arange(len(rows)), len(rows))
    readout = Readout.create(name).built(rows.shape[1]) if isinstance(name, str) else name
    return readout(rows, graphs)


def test_which_multisets_each_aggregation_tells_apart():
    for first, second, apart in [([1, 3], [2, 2], {"max"}), ([1], [1, 1], {"sum"})]:
        x, sizes = torch.tensor([*first, *second]).float()[:, None], (len(first), len(second))
        targets = [len(x)] * sizes[0] + [len(x) + 1] * sizes[1]
        graph = Graph([range(len(x)), targets], torch.cat([x, torch.zeros(2, 1)]))
        for name in ("sum", "mean", "max"):
            nodes = GraphSAGE(aggregation=name, layers=1).build(graph.spec).eval()(graph.as_batch())
            for rows in (read(name, x, *sizes), nodes[-2:]):
                assert torch.equal(rows[0], rows[1]) != (name in apart)


def test_gin_tells_a_ring_from_two_triangles_only_with_random_walks():
    graph = Graph(
        torch.cat([ring(6), ring(3, 6), ring(3, 9)], 1), torch.ones(12, 1), graph_ptr=[0, 6, 12]
    )
    for source, same in ((graph, True), (RandomWalkEncoding(3)(graph), False)):
        rows = read("sum", GIN().build(source.spec).eval()(source.as_batch()), 6, 6)
        assert torch.allclose(rows[0], rows[1], atol=1e-5) == same


def test_readouts_equal_pygs():
    rows, index = torch.randn(9, 4), torch.tensor([0, 0, 2, 2, 2, 3, 3, 3, 3])
    attention, set2set = (Readout.create(name).built(4) for name in ("attention", "set2set"))
    theirs = pyg.aggr.Set2Set(4, 3)
    theirs.lstm.load_state_dict({f"{k}_l0": v for k, v in set2set.cell.state_dict().items()})
    peers = {name: pyg.resolver.aggregation_resolver(name) for name in ("sum", "mean", "max")}
    peers |= {attention: pyg.aggr.AttentionalAggregation(attention.gate), set2set: theirs}
    for ours, peer in peers.items():
        assert_close(read(ours, rows, 2, 0, 3, 4), peer(rows, index))


@pytest.mark.parametrize("readout", built_in("readouts"))
@pytest.mark.parametrize("case", [*ENCODERS[:9], ("gin", {"virtual_node": True})], ids=label)
def test_batched_graphs_equal_graphs_one_at_a_time(case, readout):
    edges = torch.cat([both_ways([(0, 1)]), ring(3, 4)], 1)
    graph, task = Graph(edges, num_nodes=7, graph_ptr=[0, 4, 4, 7, 7]), GraphTask(readout)
    model, stage = encoder(case, graph), task.predict_stage(graph)
    spec = type(graph.spec)(0, targets={"kind": "multiclass", "width": 3})
    objective = task.objective(spec, model.out_dim).double()

    def outputs(*items):
        batch = GraphsSampler().sample(graph, task.seeds(stage, Proposal(torch.tensor(items)), 0))
        return objective(model, batch)["output"], batch.num_nodes

    together, nodes = outputs(0, 1, 2, 3)
    assert nodes == 7 and together.shape == (4, 3) and together.isfinite().all()
    assert_close(together, torch.cat([outputs(i)[0] for i in range(4)]))


def test_a_virtual_node_joins_the_nodes_of_its_graph_only():
    graph = Graph([[0], [1]], torch.randn(4, 3), graph_ptr=[0, 3, 4])
    batch = graph.as_batch()
    changed = batch.replace(x=batch.x + torch.eye(4)[2, :, None])
    for virtual in (False, True):
        model = GCN(virtual_node=virtual).build(graph.spec).eval()
        assert (model(batch) != model(changed)).any(1).tolist() == [virtual, virtual, True, False]
    with pytest.raises(InputError, match="between layers"):
        GCN(virtual_node=True, layers=1)


def test_a_batch_equals_pygs():
    parts = rings()
    for part in parts:
        part.edge_attr = torch.randn(part.num_edges, 2)
    data = GraphDataModule(parts, "graph", GraphsSampler(7))
    stage = data.split.stages["train"]
    proposal = data.sampler.plan(stage, 0)[0]
    ours = data.sampler.sample(stage.graph, data.task.seeds(stage, proposal, 0))
    theirs = Batch.from_data_list([parts[i] for i in stage.items[proposal.items]]).sort(False)
    order = (ours.edge_index[1] * 999 + ours.edge_index[0]).argsort()
    actual = ours.x, ours.batch, ours.edge_index[:, order], ours.edge_attr[order], ours.targets["y"]
    assert_close(actual, (theirs.x, theirs.batch, theirs.edge_index, theirs.edge_attr, theirs.y))


@pytest.mark.parametrize("ranks", [1, 3])
def test_a_budget_of_nodes(ranks):
    task, sampler = GraphTask(), GraphsSampler(max_nodes=30)
    stage = task.split(Graph.from_pyg(rings())).stages["train"]
    epochs = [
        [
            b
            for rank in range(ranks)
            for b in Loader(stage, task, sampler, rank=rank, ranks=ranks).epoch(e)
        ]
        for e in range(2)
    ]
    for batches in epochs:
        real = [batch for batch in batches if batch.loss_share]
        assert (
            sorted(torch.cat([batch.n_id for batch in real]).tolist()) == stage.graph.n_id.tolist()
        )
        assert (
            max(batch.num_nodes for batch in batches)
            <= 30
            < 1.25 * stage.graph.num_nodes / len(real)
        )
        assert len({round(batch.loss_share / len(batch.targets["y"]), 6) for batch in real}) == 1
    assert len({tuple(batch.n_id.tolist()) for batches in epochs for batch in batches}) > 1.8 * len(
        real
    )
    with pytest.raises(InputError, match="12 nodes, more than max_nodes=11"):
        GraphsSampler(max_nodes=11).prepare(stage.graph)


def test_the_logged_loss_is_a_mean_over_graphs_whatever_their_size():
    parts = [
        Data(torch.ones(size, 1), ring(size), y=torch.tensor([[0.5 + size]]))
        for size in (2, 98) * 3
    ]
    masks = {
        f"{name}_mask": torch.arange(6) // 2 == i for i, name in enumerate(("train", "val", "test"))
    }
    graph = Graph.from_pyg(parts)
    graph.graph_attrs |= masks
    data = GraphDataModule(graph, "graph", GraphsSampler(1))
    model = GraphModule(GCN(), data.task).build(data.spec)
    model.objective.head.loss = lambda output, y: (y[:, 0] > 50) + 0 * output[:, 0]
    trainer = L.Trainer(max_epochs=1, **STOCK)
    trainer.fit(model, data)
    assert [float(trainer.callback_metrics[f"{stage}/loss"]) for stage in ("train", "val")] == [
        0.5,
        0.5,
    ]


def test_folds_are_stratified_and_each_graph_is_tested_once():
    graph = Graph.from_pyg(rings(100, lambda i, size: int(i % 5 == 0)))
    splits = [GraphTask(split="kfold", folds=5, split_index=i).split(graph) for i in range(5)]
    assert sorted(torch.cat([s.stages["test"].items for s in splits]).tolist()) == list(range(100))
    for split in splits:
        assert sorted(torch.cat([s.items for s in split.stages.values()]).tolist()) == list(
            range(100)
        )
        assert [int(stage.targets["y"].sum()) for stage in split.stages.values()] == [12, 4, 4]
        for stage in split.stages.values():  # so that no batch statistic mixes the stages
            assert stage.graph.graph_index.unique().tolist() == stage.items.tolist()
    assert GraphTask().split(graph).counts == {"train": 80, "val": 10, "test": 10}


@pytest.mark.parametrize(
    ("y", "metric", "good"),
    [
        (lambda i, size: i % 2, "accuracy", lambda v: v == 1),
        (
            lambda i, size: [i % 2, np.nan if i % 3 == 0 else float(size > 7)],
            "auroc",
            lambda v: v > 0.95,
        ),
        (lambda i, size: 1e6 + 1000.5 * size, "rmse", lambda v: 5 < v < 900),
    ],
    ids=["classes", "labels", "regression"],
)
@pytest.mark.slow
def test_each_kind_is_learned_and_scored_alike_by_every_evaluation(y, metric, good):
    model = GraphModule(GIN(hidden=16, dropout=0), GraphTask("sum"), lr=0.03)
    result = run(model, GraphDataModule(rings(120, y)), max_epochs=50, seed=0, **QUIET)
    assert good(result.metrics[f"test/{metric}"])
    for evaluation in ("whole", "layerwise"):
        (scores,) = L.Trainer(**STOCK).test(
            model, GraphDataModule(rings(120, y), evaluation=evaluation), verbose=False
        )
        assert scores[f"test/{metric}"] == pytest.approx(result.metrics[f"test/{metric}"], rel=1e-3)


def test_regression_targets_are_scaled_by_the_training_graphs():
    split = GraphTask().split(Graph.from_pyg(rings(60, lambda i, size: i + 0.5)))
    y = split.stages["train"].items.double() + 0.5
    assert [*split.targets["mean"], *split.targets["scale"]] == pytest.approx(
        [float(y.mean()), float(y.std(unbiased=False))]
    )


def write_tables(count=40):
    names, parts = [f"m{i}" for i in range(count)], rings(count)
    nodes = [
        (name, i, *row)
        for name, part in zip(names, parts, strict=True)
        for i, row in enumerate(part.x.tolist())
    ]
    edges = [
        (name, *ends)
        for name, part in zip(names, parts, strict=True)
        for ends in part.edge_index.t().tolist()
    ]
    pd.DataFrame(edges, columns=["graph_id", "source", "target"]).to_csv("edges.csv", index=False)
    nodes = pd.DataFrame(nodes, columns=["graph_id", "id", "a", "b"]).sample(frac=1, random_state=0)
    nodes.to_csv("nodes.csv", index=False)
    graphs = pd.DataFrame(
        {"graph_id": [*names, "empty"], "kind": ["even", "odd"] * (count // 2) + [""]}
    )
    graphs.to_csv("graphs.csv", index=False)
    return nodes, graphs


def test_a_collection_from_tables_on_the_command_line():
    graphs = write_tables()[1]
    files = " ".join(f"--data.dataset.{name} {name}.csv" for name in ("edges", "nodes", "graphs"))
    flags = "--model.task graph --model.task.readout attention --model.encoder gin"
    flags += " --trainer.max_epochs 15"
    main(f"fit --data.dataset tables {files} {flags} --out run --trainer.accelerator cpu".split())
    assert json.loads(Path("run/result.json").read_text())["counts"] == {
        "train": 32,
        "val": 4,
        "test": 4,
    }
    main(["predict", "--ckpt_path", "run/best.ckpt", "--embeddings", "true"])
    predictions = pd.read_csv("predictions.csv")
    assert predictions.id.tolist() == graphs.graph_id.tolist() and "embedding_63" in predictions
    assert (predictions.prediction == graphs.kind)[:-1].mean() > 0.9


def test_a_label_on_the_nodes_counts_if_each_graph_has_one():
    nodes, graphs = write_tables()
    nodes = nodes.merge(graphs)

    def split(table, **options):
        return GraphDataModule(
            TablesDataset("edges.csv", table, verbose=False, **options), "graph"
        ).split

    first, second = split(nodes, label="kind"), split("nodes.csv", graphs="graphs.csv")
    for result in (first, second):
        stage = result.stages["test"]
        names = [stage.graph.names.graphs[i] for i in stage.items]
        assert [int(name[1:]) % 2 for name in names] == stage.targets["y"].tolist()
    nodes.loc[nodes.graph_id.eq("m2") & nodes.id.eq(0), "kind"] = "odd"
    with pytest.raises(InputError, match="graph 'm2' differ in y"):
        split(nodes, label="kind")
    for table, message in [
        (graphs[1:], "'m0' has nodes, but is not"),
        (pd.concat([graphs, graphs[:1]]), "earlier row"),
    ]:
        with pytest.raises(InputError, match=message):
            split("nodes.csv", graphs=table)


@pytest.mark.parametrize(
    ("options", "data", "message"),
    [
        ({}, lambda: rings()[0], "needs a collection"),
        ({}, lambda: [Data(part.x, part.edge_index) for part in rings()], "needs a label"),
        ({"folds": 5}, rings, "folds has no effect"),
        ({"split": "kfold", "split_index": 10}, rings, "there are 10 folds"),
        ({"split": "given"}, rings, "no train_mask"),
        ({}, lambda: rings(3), "split has no labelled graph"),
    ],
)
def test_what_cannot_work_is_refused(options, data, message):
    with pytest.raises(InputError, match=message):
        GraphTask(**options).split(Graph.from_pyg(data()))


def test_a_split_on_the_nodes_counts_beside_a_table_of_graphs():
    nodes = write_tables()[0]
    nodes["split"] = [
        ["train", "val", "test", "test"][int(name[1:]) // 10] for name in nodes.graph_id
    ]
    data = GraphDataModule(TablesDataset("edges.csv", nodes, graphs="graphs.csv"), "graph")
    assert data.split.counts == {"train": 10, "val": 10, "test": 20}


def test_a_trained_model_on_other_graphs_and_on_those_that_it_knows():
    parts = rings(100)
    model, trainer = GraphModule(GCN(hidden=8), "graph"), L.Trainer(**STOCK)
    run(model, GraphDataModule(parts[:60]), max_epochs=1, **QUIET)
    others = GraphDataModule(parts[60:], GraphTask(split="test"))
    assert "test/accuracy" in trainer.test(model, others, verbose=False)[0]
    assert others.split.counts["test"] == 40
    with pytest.warns(GraphWarning, match="trained on 48 of 100 test graphs"):
        trainer.test(model, GraphDataModule(parts[::-1], GraphTask(split="test")), verbose=False)
    with pytest.raises(InputError, match="holds nothing out"):
        trainer.fit(GraphModule(GCN()), others)


def test_regression_columns_are_matched_by_name():
    graphs = write_tables()[1].assign(a=0.5, b=np.arange(41) + 0.5).drop(columns="kind")

    def data(*label):
        return GraphDataModule(
            TablesDataset("edges.csv", "nodes.csv", graphs=graphs, label=list(label))
        )

    model = GraphModule(GCN(hidden=8), "graph")
    result = run(model, data("a", "b"), max_epochs=1, **QUIET)
    (scores,) = L.Trainer(**STOCK).test(model, data("b", "a"), verbose=False)
    assert scores["test/rmse"] == pytest.approx(result.metrics["test/rmse"])
