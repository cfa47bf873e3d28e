import json
from pathlib import Path

import lightning as L
import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from helpers import QUIET, SAMPLERS, STOCK, label, same_weights, sampler
from link_graphs import undirected
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.linear_model import LogisticRegression
from torch.nn import functional
from torch.testing import assert_close

from lightning_gnn import Graph, GraphDataModule, GraphModule, GraphWarning, InputError, run
from lightning_gnn.cli import main
from lightning_gnn.datasets import SyntheticDataset, TablesDataset
from lightning_gnn.encoders import GCN, GRAND
from lightning_gnn.tasks import ContrastiveTask, GraphTask, LinkTask, MaskedTask, NodeTask
from lightning_gnn.tasks.pretraining import (
    EdgeDrop,
    FeatureMask,
    NodeDrop,
    Subgraph,
    View,
    contrastive,
    probe,
)
from lightning_gnn.testing.base import example
from lightning_gnn.training import embed
from lightning_gnn.training.checkpoint import checkpoints

TASKS = {
    "infonce": lambda **o: ContrastiveTask(**o),
    "dgi": lambda **o: ContrastiveTask("dgi", **o),
    "cca": lambda **o: ContrastiveTask("cca", **o),
    "attributes": lambda **o: MaskedTask(**o),
    "edges": lambda **o: MaskedTask("edges", **o),
}


def blocks(labelled=True):
    graph = SyntheticDataset(nodes=150, degree=8, features=16, classes=3).load()
    return Graph(
        graph.as_batch().edge_index, graph.features, graph.node_attrs["y"] if labelled else None
    )


def first_step(task, graph, batch_sampler=None):
    """The model, a training batch, its losses, and step view with its embeddings."""
    data = GraphDataModule(graph, task, batch_sampler, seed=0)
    model = GraphModule(GCN(hidden=8, dropout=0, activation="elu"), task).build(data.spec)
    data.pair(model.encoder)
    batch = next(step for step in data.train_dataloader() if step.loss_share)
    return model, batch, *losses_of(model, batch)


def losses_of(model, batch):
    calls = []

    def encoder(view):
        calls.append((view, model.encoder(view)))
        return calls[-1][1]

    return model.objective(encoder, batch)["loss"], calls


def test_infonce_is_graces_loss():
    model, _, losses, calls = first_step(ContrastiveTask(temperature=0.3), blocks())
    a, b = (functional.normalize(model.objective.project(vectors)) for _, vectors in calls)

    def half(u, v):
        within, across = (u @ u.t() / 0.3).exp(), (u @ v.t() / 0.3).exp()
        return -(across.diag() / (within.sum(1) - within.diag() + across.sum(1))).log()

    assert_close(losses, (half(a, b) + half(b, a)) / 2)


def test_infonce_keeps_no_matrix_of_all_pairs(monkeypatch):
    def outcome():
        torch.manual_seed(0)
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: sizes.append(t.numel()) or t, lambda t: t
        ):
            model, _, losses, _ = first_step(ContrastiveTask(group_size=50), blocks())
        return max(sizes), losses, torch.autograd.grad(losses.mean(), list(model.parameters()))

    kept = outcome()
    monkeypatch.setattr(contrastive, "KEPT_SIMILARITIES", 0)
    recomputed = outcome()
    assert recomputed[0] < kept[0] == 100 * 100
    assert_close(recomputed[1:], kept[1:])


def test_the_losses_of_cca_and_dgi():
    _, _, losses, calls = first_step(ContrastiveTask("cca", decorrelation=0.1), blocks())
    a, b = ((v - v.mean(0)) / v.std(0, unbiased=False) / 150**0.5 for _, v in calls)
    excess = sum((z.t() @ z - torch.eye(8)).square().sum() for z in (a, b))
    assert_close(losses.mean(), (a - b).square().sum() / 2 + 0.1 * excess)

    model, batch, losses, ((_, real), (view, fake)) = first_step(ContrastiveTask("dgi"), blocks())
    assert not torch.equal(view.x, batch.x) and torch.equal(
        view.x.sort(0).values, batch.x.sort(0).values
    )
    summary = model.objective.compare.weight @ real.mean(0).sigmoid()
    assert_close(
        losses, -((real @ summary).sigmoid().log() + (1 - (fake @ summary).sigmoid()).log()) / 2
    )


def test_augmentations():
    batch, random = undirected(200, 2000, width=400).as_batch(), np.random.default_rng(0)
    edges = {*map(tuple, EdgeDrop(0.3).apply(View(batch), random).batch.edge_index.t().tolist())}
    assert all(edge[::-1] in edges for edge in edges) and abs(len(edges) - 2800) < 150
    x = FeatureMask(0.3).apply(View(batch), random).batch.x
    assert torch.equal(x, batch.x * x.any(0)) and abs(x.any(0).sum() - 280) < 35
    view = NodeDrop(0.3).apply(View(batch), random)
    assert (
        view.batch.num_edges == view.present[batch.edge_index].all(0).sum()
        and abs(view.present.sum() - 140) < 25
    )
    chains = torch.arange(39)[torch.arange(39) != 19]
    view = Subgraph(0.4).apply(
        View(Graph(torch.stack([chains, chains + 1]), graph_ptr=[0, 20, 40]).as_batch()), random
    )
    assert view.present.view(2, 20).sum(1).tolist() == [12, 12]
    matrix = sparse.coo_array(
        (np.ones(view.batch.num_edges), view.batch.edge_index.numpy()), (40, 40)
    )
    assert connected_components(matrix)[0] == 16 + 2


@pytest.mark.parametrize("case", SAMPLERS, ids=label)
@pytest.mark.parametrize("form", ["dense", "sparse", "sparse with zeros"])
def test_masked_rows_do_not_reach_the_encoder(case, form):
    x = torch.randn(60, 80) * (1 if form == "dense" else torch.rand(60, 80) < 0.1)
    edges, task = undirected().as_batch().edge_index, MaskedTask(token=form != "sparse with zeros")
    model, batch, losses, ((view, vectors),) = first_step(task, Graph(edges, x), sampler(case))
    hidden = batch.n_id[(view.x != batch.x).any(1)].unique()
    assert (
        torch.isin(batch.n_id[batch.seed_index[: len(losses)]], hidden).all() and len(hidden) < 60
    )
    x[hidden] = torch.where(x[hidden] != 0, 1000, x[hidden])
    changed_batch = first_step(task, Graph(edges, x), sampler(case))[1]
    changed_losses, ((_, same),) = losses_of(model, changed_batch)
    assert torch.equal(same, vectors) and not torch.equal(changed_losses, losses)


def test_the_decoder_reads_unmasked_neighbours_and_the_error_is_the_scaled_cosine():
    graph = blocks()
    model, batch, losses, ((_, vectors),) = first_step(MaskedTask(exponent=2), graph)
    nodes, objective = batch.n_id[batch.seed_index], model.objective
    assert len(losses) == 75
    for i in range(0, 75, 5):
        neighbors = graph.csr.take(nodes[i : i + 1])[0].col
        rows = vectors[
            [
                nodes.tolist().index(j)
                for j in neighbors[~torch.isin(neighbors, nodes[:75])].tolist()
            ]
        ]
        output = objective.out(
            functional.leaky_relu(objective.gate(rows)[:, 0], 0.2).softmax(0) @ rows
        )
        assert_close(
            losses[i], (1 - functional.cosine_similarity(output, graph.features[nodes[i]], 0)) ** 2
        )


def test_categories_are_restored_by_cross_entropy():
    nodes = pd.DataFrame(
        {"id": range(12), "colour": ["r", "g", "b"] * 4, "size": np.arange(12.0) / 7}
    )
    edges = pd.DataFrame({"source": range(11), "target": range(1, 12)})
    objective = first_step(MaskedTask(), TablesDataset(edges, nodes, verbose=False))[0].objective
    output, x = torch.randn(2, 4), torch.tensor([[0, 1, 0, 0.5], [0, 0, 1, -1]])
    expected = functional.cross_entropy(output[:, :3], torch.tensor([1, 2]), reduction="none")
    assert_close(objective.loss(output, x), (expected + (output - x)[:, 3].square()) / 2)
    objective = first_step(
        MaskedTask(), Graph([range(12), [*range(1, 12), 0]], torch.eye(3).repeat(4, 1))
    )[0].objective
    assert_close(objective.loss(output[:, :3], x[:, :3]), expected)


@pytest.mark.parametrize(
    "case", [("full", {}), ("neighbor", {"batch_size": 40, "fanouts": [-1, -1]})], ids=label
)
def test_masked_edges_are_hidden_at_their_rate(case):
    batch_sampler = sampler(case)
    graph = undirected(y=torch.arange(60) % 2)
    _, batch, losses, ((view, _),) = first_step(MaskedTask("edges", 0.6), graph, batch_sampler)
    links = batch.n_id[batch.seed_index][
        torch.stack([batch.targets[end][:, 0] for end in ("source", "target")], 1)
    ]
    shown = {frozenset(edge) for edge in view.n_id[view.edge_index].t().tolist()}
    assert len(links) == len(losses) and not shown & set(map(frozenset, links.tolist()))
    assert abs(len(shown) - 0.4 * (300 if batch_sampler.whole_graph else 260)) < 25


def test_the_degree_loss_is_the_mean_square_error_over_the_nodes_that_lost_an_edge():
    graph = undirected(y=torch.arange(60) % 2)
    model, batch, losses, ((view, embeddings),) = first_step(
        MaskedTask("edges", degree_weight=0.5), graph
    )
    link_losses = model.objective.links(lambda _: embeddings, batch)["loss"]
    lost = (graph.csr.counts - view.edge_index[1].bincount(minlength=60))[batch.seed_index]
    errors = model.objective.degree(embeddings)[:, 0] - lost
    assert_close((losses - link_losses).mean(), 0.5 * errors[lost > 0].square().mean())


def test_the_probe_is_a_logistic_regression_that_never_sees_the_test_labels(monkeypatch):
    y, part = torch.arange(300) % 3, torch.arange(300) // 100
    embeddings = torch.eye(3, 6)[y] + torch.randn(300, 6)
    monkeypatch.setattr(probe, "DECAYS", (0.01,))
    targets = {"kind": "multiclass", "width": 3}
    scores = probe.fit_probe({"output": embeddings, "y": y, "part": part}, targets)[0]
    x = probe.standardize(embeddings, part == 0).numpy()
    probabilities = LogisticRegression(C=1, tol=1e-8).fit(x[:100], y[:100]).predict_proba(x[200:])
    assert scores["loss"] == pytest.approx(
        -np.log(probabilities[range(100), y[200:]]).mean(), abs=1e-3
    )
    wrong = probe.fit_probe(
        {"output": embeddings, "y": y.where(part < 2, (y + 1) % 3), "part": part}, targets
    )[0]
    assert wrong["accuracy"] == pytest.approx(
        np.mean(probabilities.argmax(1) == (y[200:].numpy() + 1) % 3)
    )


@pytest.mark.parametrize("name", TASKS)
@pytest.mark.slow
def test_labels_do_not_reach_training_and_the_pretext_is_learned(name):
    def trained(graph, **options):
        torch.manual_seed(0)
        model = GraphModule(GCN(hidden=16, dropout=0), TASKS[name](**options))
        trainer = L.Trainer(
            max_epochs=40, check_val_every_n_epoch=40, num_sanity_val_steps=0, **STOCK
        )
        data = GraphDataModule(graph, seed=0)
        before = trainer.validate(model, data, verbose=False)[0]
        trainer.fit(model, data)
        return model.state_dict(), before, trainer.validate(model, data, verbose=False)[0]

    graph = blocks()
    weights, _, scores = trained(graph)
    scrambled = Graph(
        graph.as_batch().edge_index, graph.features, graph.node_attrs["y"][torch.randperm(150)]
    )
    assert same_weights(weights, trained(scrambled)[0]) and scores["val/accuracy"] > 0.7
    _, before, after = trained(blocks(labelled=False))
    assert after["val/loss"] < before["val/loss"] and "val/accuracy" not in after


@pytest.mark.parametrize("name", TASKS)
@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.slow
def test_grand_in_mini_batches_with_evaluation_in_chunks(name, labelled):
    data = GraphDataModule(
        blocks(labelled),
        sampler=sampler(("cluster", {"parts": 3, "parts_per_batch": 1})),
        evaluation="layerwise",
    )
    model = GraphModule(GRAND(hidden=8), TASKS[name]())
    result = run(model, data, max_epochs=1, **QUIET)
    assert ("test/accuracy" in result.metrics) == labelled
    (step,) = L.Trainer(**STOCK).predict(model, data)
    assert_close(
        torch.stack([step[f"embedding_{i}"] for i in range(8)], 1), embed(model.encoder, data.graph)
    )


def test_graphs_pretrain_without_the_held_out_ones_and_predict_an_embedding_each():
    arguments = example((5, 6, 7, 4) * 10)
    arguments["graph_attrs"]["y"][:10] = -1
    task = ContrastiveTask(
        augmentations=["node_drop", "subgraph"], readout="sum", probe=GraphTask(split_seed=2)
    )
    model, data = GraphModule(GCN(hidden=8), task), GraphDataModule(Graph(**arguments))
    assert run(model, data, max_epochs=1, **QUIET).counts == {"train": 34, "val": 3, "test": 3}
    (step,) = L.Trainer(**STOCK).predict(model, data)
    expected = torch.stack(
        [part.sum(0) for part in embed(model.encoder, data.graph).split([5, 6, 7, 4] * 10)]
    )
    assert_close(torch.stack([step[f"embedding_{i}"] for i in range(8)], 1), expected)


def test_an_inductive_probe():
    data = GraphDataModule(blocks(), ContrastiveTask(probe=NodeTask(inductive=True)))
    assert [stage.graph.num_nodes for stage in data.split.stages.values()] == [90, 120, 150]
    for stage in list(data.split.stages.values())[1:]:
        assert torch.equal(stage.graph.node_attrs["y"][stage.items], stage.targets["y"])


SMALL = "--data.dataset synthetic --data.dataset.nodes 100"
SMALL += " --trainer.max_epochs 2 --trainer.accelerator cpu"


def encoder_weights(path):
    return {
        k: v for k, v in checkpoints.read(path)["state_dict"].items() if k.startswith("encoder.")
    }


@pytest.mark.slow
def test_pretraining_and_fine_tuning_on_the_command_line():
    views = "--model.task.augmentations+ edge_drop --model.task.augmentations.rate 0.4"
    model = "--model.encoder gat --model.encoder.hidden 12 --model.encoder.norm batch"
    main(f"fit {SMALL} {model} --model.task contrastive {views} --out first".split())
    main(["predict", "--ckpt_path", "first/best.ckpt"])
    assert list(pd.read_csv("predictions.csv")) == ["id", *(f"embedding_{i}" for i in range(12))]
    start = encoder_weights("first/best.ckpt")
    main(f"fit {SMALL} --model.pretrained first/best.ckpt --model.freeze true --out frozen".split())
    assert same_weights(encoder_weights("frozen/last.ckpt"), start)
    gently = "--model.encoder.dropout 0.1 --model.lr 1e-4"
    main(f"fit {SMALL} --model.pretrained first/best.ckpt {gently} --out tuned".split())
    tuned = encoder_weights("tuned/last.ckpt")
    key = "encoder.convs.0.source.weight"
    assert 0 < (tuned[key] - start[key]).abs().max() < 1e-3
    config = yaml.safe_load(Path("tuned/config.yaml").read_text())
    assert config["model"]["encoder"]["init_args"]["dropout"] == 0.1
    main(["fit", "--config", "tuned/config.yaml", "--out", "again"])
    assert same_weights(encoder_weights("again/last.ckpt"), tuned)

    Path("first/best.ckpt").unlink()  # a checkpoint needs no other
    main(["fit", "--ckpt_path", "frozen/last.ckpt", "--trainer.max_epochs", "3"])
    assert same_weights(encoder_weights("frozen/last.ckpt"), start)
    assert json.loads(Path("frozen/result.json").read_text())["protocol"]["pretrained"].endswith(
        "first/best.ckpt"
    )
    assert "first/best.ckpt" in Path("frozen/config.yaml").read_text()


def test_what_is_a_category_is_decided_after_the_transforms():
    graph = Graph([range(12), [*range(1, 12), 0]], torch.eye(3).repeat(4, 1))
    for transform, categories in [
        ("random", [[0, 3]]),
        (lambda data: data.update({"x": data.x - 1}), []),
    ]:
        assert (
            GraphDataModule(graph, "masked", transforms=[transform]).spec.targets["categories"]
            == categories
        )


def test_an_encoder_that_saw_the_test_edges_gets_a_warning():
    run(
        GraphModule(GCN(hidden=8), MaskedTask(probe=False)),
        GraphDataModule(blocks()),
        "first",
        max_epochs=1,
        **QUIET,
    )
    run(
        GraphModule(task="node", pretrained="first/best.ckpt"),
        GraphDataModule(blocks()),
        max_epochs=1,
        **QUIET,
    )
    with pytest.raises(GraphWarning, match="may have seen the edges"):
        run(
            GraphModule(task=LinkTask(), pretrained="first/best.ckpt"),
            GraphDataModule(blocks()),
            **QUIET,
        )
    for encoder, message in [("gat", "cannot go into a gat"), (GCN(hidden=9), "does not fit")]:
        with pytest.raises(InputError, match=message):
            GraphModule(encoder, pretrained="first/best.ckpt")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ContrastiveTask("dgi", temperature=1), "temperature has no effect"),
        (lambda: ContrastiveTask("dgi"), "nodes have none"),
        (lambda: ContrastiveTask(augmentations=["feature_mask"]), "feature_mask changes features"),
        (lambda: ContrastiveTask(readout="sum"), "readout has no effect"),
        (lambda: ContrastiveTask(level="graph"), "needs a collection"),
        (lambda: ContrastiveTask(probe="link"), "probe takes"),
        (lambda: ContrastiveTask(probe=NodeTask(split="time")), "cannot split by time"),
        (MaskedTask, "no features to hide"),
        (lambda: MaskedTask("edges", token=False), "token has no effect"),
        (lambda: MaskedTask(readout="attention"), "would not train"),
    ],
)
def test_what_cannot_work_is_refused(make, message):
    with pytest.raises(InputError, match=message):
        data = GraphDataModule(Graph(undirected().as_batch().edge_index), make())
        GraphModule(GCN(), data.task).build(data.spec)
