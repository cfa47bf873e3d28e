import numpy as np
import pytest
import torch
from helpers import QUIET, random_edges, same_weights, small_run
from sklearn import metrics as reference
from torch.testing import assert_close

from lightning_gnn import Graph, GraphDataModule, GraphModule, GraphWarning, InputError, run
from lightning_gnn.encoders import GCN, MLP
from lightning_gnn.tasks import NodeTask, metrics
from lightning_gnn.training.checkpoint import checkpoints

N, NAN = 200, float("nan")
X = torch.randn(N, 6, generator=torch.Generator().manual_seed(0))
CLASSES, INDEX = X[:, :3].argmax(1), torch.arange(N)
MASKS = {"train_mask": INDEX < 100, "val_mask": INDEX // 50 == 2, "test_mask": INDEX >= 150}


def graph(y=CLASSES, x=X, **masks):
    return Graph(random_edges(N, 600), x, y, node_attrs=masks)


def missing(y, value):
    y = y.clone()
    y.view(-1)[::7] = value
    return y


LABELS = {
    "multiclass": (missing(CLASSES, -1), "accuracy"),
    "binary": (missing((X[:, :1] > 0).float(), NAN), "auroc"),
    "multilabel": (missing((X[:, :3] > 0.8).long(), -1), "f1"),
    "regression": (missing(1e6 + 50 * X[:, :2].double(), NAN), "rmse"),
}


@pytest.mark.parametrize("kind", LABELS)
def test_each_kind_is_inferred_learned_and_scored_like_sklearn(kind):
    y, name = LABELS[kind]
    data, model = GraphDataModule(graph(y)), GraphModule(MLP(dropout=0), lr=0.02)
    result = run(model, data, "run", max_epochs=40, seed=0, **QUIET)
    assert data.spec.targets["kind"] == kind
    assert result.protocol["monitor"] == ("val/nrmse" if kind == "regression" else f"val/{name}")

    loaded = GraphModule.load_from_checkpoint("run/best.ckpt")
    nodes = data.split.stages["test"].items
    with torch.no_grad():
        columns = loaded.predict_step(next(iter(data.predict_dataloader())), 0)
    outputs = {key: column[nodes].numpy() for key, column in columns.items()}
    truth = y[nodes].numpy()
    if kind == "multiclass":
        expected = reference.accuracy_score(truth, outputs["prediction"])
        macro = reference.f1_score(truth, outputs["prediction"], average="macro")
        assert result.metrics["test/f1"] == pytest.approx(macro)
    elif kind == "binary":
        expected = reference.roc_auc_score(truth, outputs["probability_1"])
    else:
        predicted = np.stack([outputs[f"prediction_{i}"] for i in range(y.shape[1])], 1)
        score = reference.f1_score if kind == "multilabel" else reference.root_mean_squared_error
        expected = score(truth[truth >= 0], predicted[truth >= 0])
    assert result.metrics[f"test/{name}"] == pytest.approx(expected, abs=1e-3)
    assert expected < 15 if kind == "regression" else expected > 0.8


@pytest.mark.parametrize("kind", LABELS)
@pytest.mark.parametrize("sampler", ["full", "neighbor"])
def test_held_out_labels_do_not_reach_the_weights(kind, sampler):
    y, weights = LABELS[kind][0], []
    task = NodeTask(class_weights=None if kind == "regression" else "balanced")
    for i, labels in enumerate([y, torch.cat([y[:100], y[100:][torch.randperm(100)]])]):
        small_run(f"{i}", data=GraphDataModule(graph(labels, **MASKS), task, sampler))
        weights.append(checkpoints.read(f"{i}/last.ckpt")["state_dict"])
        weights[-1].pop("objective.threshold", None)  # chosen on validation, and never trained on
    assert same_weights(*weights)


def test_inductive_training_sees_nothing_of_held_out_nodes():
    task, weights = NodeTask(inductive=True), []
    for i, x in enumerate([X, torch.cat([X[:100], 9 + X[100:]])]):
        data = GraphDataModule(graph(missing(CLASSES, -1), x, **MASKS), task)
        small_run(f"{i}", GCN(norm="batch"), data)
        weights.append(checkpoints.read(f"{i}/last.ckpt")["state_dict"])
    assert same_weights(*weights)
    stages = data.split.stages.values()
    assert [stage.graph.num_nodes for stage in stages] == [100, 150, 200]
    for stage in stages:
        assert torch.equal(stage.targets["y"], CLASSES[stage.graph.n_id[stage.items]])


def items(task, source):
    return [stage.items.tolist() for stage in task.split(source).stages.values()]


@pytest.mark.parametrize("split", ["random", "stratified", "per_class"])
def test_seeded_splits_cover_the_labelled_nodes_once(split):
    y = missing(CLASSES, -1)
    options = {"train_per_class": 5, "val_per_class": 7} if split == "per_class" else {}
    parts = items(NodeTask(split=split, **options), graph(y, **MASKS))
    assert sorted(node for part in parts for node in part) == INDEX[y >= 0].tolist()
    torch.manual_seed(5)
    assert parts == items(NodeTask(split=split, **options), graph(y))
    assert parts != items(NodeTask(split=split, split_seed=1, **options), graph(y))
    counts = torch.stack([y[part].bincount() for part in parts])
    if split == "per_class":
        assert counts[:2].tolist() == [[5] * 3, [7] * 3]
    elif split == "stratified":
        assert (counts - torch.tensor([[0.6], [0.2], [0.2]]) * counts.sum(0)).abs().max() <= 1


def test_one_of_several_masks_and_incomplete_ones():
    several = {name: torch.stack([mask, mask.flip(0)], 1) for name, mask in MASKS.items()}
    assert items(NodeTask(split_index=1), graph(**several))[2] == list(range(50))
    for absent, counts in [(["val"], [80, 20, 50]), (["val", "test"], [100, 50, 50])]:
        split = NodeTask().split(graph(**MASKS | {f"{stage}_mask": None for stage in absent}))
        assert list(split.counts.values()) == counts
        assert "completed" in split.protocol


def test_balanced_weights_give_torchs_weighted_loss():
    data = GraphDataModule(graph(CLASSES.clamp(max=1), **MASKS), NodeTask(class_weights="balanced"))
    model = GraphModule(MLP(), data.task).build(data.spec)
    rows = model.objective(model.encoder, next(iter(data.train_dataloader())))
    expected = torch.nn.functional.cross_entropy(
        rows["output"], rows["y"], 1 / rows["y"].bincount()
    )
    assert_close(rows["loss"].mean(), expected)


def test_the_threshold_is_the_best_on_validation():
    scores, y = torch.randn(40, 3).round(decimals=1), torch.randint(2, (40, 3))
    best = max(reference.f1_score(y.flatten(), scores.flatten() >= cut) for cut in scores.unique())
    assert metrics.micro_f1(scores > metrics.best_threshold(scores, y), y) == pytest.approx(best)


@pytest.mark.parametrize("scores", [[30.0, 40, 50, 60], [0.1, 0.2, 0.9, 5]])
def test_auroc_survives_large_logits(scores):
    result = metrics.ranking_metrics(
        torch.tensor(scores)[:, None], torch.tensor([[0, 0, 1, 1]]).t()
    )
    assert result == {"auroc": 1, "ap": 1}


@pytest.mark.parametrize(
    ("options", "source", "message"),
    [
        ({}, graph(None), "no labels"),
        ({}, graph(CLASSES - 2), "is -2 in row"),
        ({}, graph(CLASSES.clamp(max=1) * 2 - 1), "map them to 0 and 1"),
        ({}, graph((X > 0).long() * 2 - 1), "map them to 0 and 1"),
        ({"kind": "multiclass"}, graph(X[:, 0]), "regression"),
        ({}, graph(**MASKS | {"val_mask": INDEX < 0}), "val split has no labelled node"),
        ({}, graph(**MASKS | {"test_mask": INDEX >= 99}), "overlap in 1 node.*node 99"),
        ({"split_index": 1}, graph(**MASKS), "has 1 split"),
        ({"fractions": [0.8, 0.1, 0.1]}, graph(**MASKS), "no effect"),
        ({"split": "per_class", "train_per_class": 90}, graph(), "fewer than"),
        ({"split": "stratified"}, graph(X[:, 0]), "one class a node"),
        ({"class_weights": [1, 2]}, graph(), "3 classes"),
    ],
)
def test_bad_labels_and_splits(options, source, message):
    with pytest.raises(InputError, match=message):
        NodeTask(**options).split(source)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (CLASSES.float(), "read as regression"),
        (torch.eye(3)[CLASSES], "argmax"),
        (CLASSES + (INDEX == 199) * 3, "cannot be predicted"),
    ],
)
def test_doubtful_labels_get_a_warning(y, message):
    with pytest.warns(GraphWarning, match=message):
        NodeTask().split(graph(y, **MASKS))
