"""The options ``loss``, ``metrics`` and ``targets``. Scikit-learn and torch give the answers."""

import csv
from pathlib import Path

import lightning as L
import pytest
import torch
import torchmetrics
from helpers import QUIET, STOCK, small_data
from sklearn import metrics as sklearn_metrics
from torch import nn
from torch.nn import functional
from user_parts import FocalLoss, Net

from lightning_gnn import (
    Graph,
    GraphDataModule,
    GraphModule,
    GraphWarning,
    InputError,
    auto,
    check,
    run,
)
from lightning_gnn.datasets import SyntheticDataset, TablesDataset
from lightning_gnn.encoders import GCN
from lightning_gnn.samplers import NeighborSampler
from lightning_gnn.tasks import LinkTask, NodeTask
from lightning_gnn.tasks.heads import ClassificationHead


def with_labels(kind, **options):
    whole = SyntheticDataset(nodes=150, features=8, classes=3).load().as_batch()
    y = {
        "multiclass": whole.y,
        "binary": (whole.y == 0).long(),
        "multilabel": (whole.x[:, :3] > 0).float(),
        "regression": 100 + 10 * whole.x[:, 0],
    }[kind]
    return GraphDataModule(Graph(whole.edge_index, whole.x, y), **options)


def fitted(task, data, epochs=4, encoder=None, **options):
    model = GraphModule(encoder or GCN(hidden=8), task, baselines=False, **options)
    result = run(model, data, seed=0, max_epochs=epochs, **QUIET)
    test = data.split.stages["test"]
    output = model.objective.head(model.eval()(data.transformed.as_batch()))[test.items]
    return model, result, output.detach(), test.targets["y"]


def logged(result, name):
    with open(result.out / "metrics.csv") as file:
        return [float(row[name]) for row in csv.DictReader(file)]


WEIGHTS = torch.tensor([1.0, 2.0, 5.0])
LOSSES = [
    ("multiclass", FocalLoss(), FocalLoss()),
    ("multiclass", nn.CrossEntropyLoss(WEIGHTS), nn.CrossEntropyLoss(WEIGHTS)),
    ("multiclass", functional.nll_loss, functional.cross_entropy),
    ("multiclass", "multi_margin", functional.multi_margin_loss),
    ("multiclass", {"class_path": "user_parts.FocalLoss", "init_args": {"gamma": 1}}, FocalLoss(1)),
    (
        "multiclass",
        {"class_path": "torch.nn.CrossEntropyLoss", "init_args": {"weight": [1, 2, 5]}},
        nn.CrossEntropyLoss(WEIGHTS),
    ),
    ("binary", nn.BCEWithLogitsLoss(), functional.cross_entropy),
    ("multilabel", "bce", lambda z, y: functional.binary_cross_entropy_with_logits(z, y.float())),
]


@pytest.mark.parametrize(("kind", "loss", "formula"), LOSSES)
@pytest.mark.parametrize("fanouts", [None, [-1, -1]])
def test_the_reported_loss_is_the_given_one_over_the_whole_split(kind, loss, formula, fanouts):
    data = with_labels(kind, sampler=fanouts and NeighborSampler(fanouts, 7))
    _, result, output, y = fitted(NodeTask(loss=loss), data)
    assert result.metrics["test/loss"] == pytest.approx(float(formula(output, y)), rel=1e-4)
    assert "loss" in result.protocol


def test_a_regression_loss_is_in_the_user_s_units():
    _, result, *_ = fitted(NodeTask(loss=nn.L1Loss()), with_labels("regression"))
    assert result.metrics["test/loss"] == pytest.approx(result.metrics["test/mae"], rel=1e-4)


def test_the_given_loss_is_what_trains():
    def prefers_class_two(logits, y):
        return functional.cross_entropy(logits, torch.full_like(y, 2))

    task = NodeTask(loss=prefers_class_two)
    _, _, output, _ = fitted(task, with_labels("multiclass"), 40, monitor="loss")
    assert (output.argmax(1) == 2).all()


def test_an_objective_whose_loss_returns_its_mean_trains_alike(monkeypatch):
    expected = fitted(NodeTask(), small_data())[1].metrics
    monkeypatch.setattr(ClassificationHead, "loss", lambda _, z, y: functional.cross_entropy(z, y))
    assert fitted(NodeTask(), small_data())[1].metrics == pytest.approx(expected, rel=1e-5)


def test_what_cannot_work_is_refused_before_training():
    with pytest.raises(InputError, match="Did you mean 'huber'"):
        NodeTask(loss="hubber")
    with pytest.raises(InputError, match="not known"):
        NodeTask(metrics=["nothing"])
    with pytest.raises(InputError, match="MSELoss does not suit multiclass"):
        fitted(NodeTask(loss=nn.MSELoss()), small_data())


def test_metrics_are_those_of_scikit_learn():
    given = {
        "mcc": torchmetrics.MatthewsCorrCoef("binary"),
        "kappa": "kappa",
        "brier": lambda probabilities, y: (probabilities - y).square().mean(),
    }
    data = with_labels("binary", sampler=NeighborSampler([-1, -1], 7))
    _, result, output, y = fitted(NodeTask(metrics=given, threshold="argmax"), data, 10)
    expected = {
        "test/mcc": sklearn_metrics.matthews_corrcoef(y, output.argmax(1)),
        "test/kappa": sklearn_metrics.cohen_kappa_score(y, output.argmax(1)),
        "test/brier": sklearn_metrics.brier_score_loss(y, output.softmax(1)[:, 1]),
    }
    assert {name: result.metrics[name] for name in expected} == pytest.approx(expected, rel=1e-4)


def test_the_best_epoch_follows_the_metric_s_direction():
    task = NodeTask(metrics={"mse": torchmetrics.MeanSquaredError()})
    _, result, *_ = fitted(task, with_labels("regression"), 8, monitor="mse")
    assert result.metrics["val/mse"] == pytest.approx(min(logged(result, "val/mse")), rel=1e-4)
    assert result.metrics["val/mse"] == pytest.approx(result.metrics["val/rmse"] ** 2, rel=1e-4)

    task = NodeTask(metrics={"worst": lambda estimates, y: (estimates - y).abs().max()})
    with pytest.raises(InputError, match="monitor_mode"):
        fitted(task, with_labels("regression"), monitor="worst")
    _, result, *_ = fitted(task, with_labels("regression"), 8, monitor="worst", monitor_mode="min")
    assert result.metrics["val/worst"] == pytest.approx(min(logged(result, "val/worst")), rel=1e-4)


def test_an_objective_that_adds_mse_is_best_at_its_lowest(monkeypatch):
    usual = ClassificationHead.metrics

    def with_mse(self, rows):
        errors = rows["output"].softmax(1) - functional.one_hot(rows["y"], 3)
        return usual(self, rows) | {"mse": float(errors.square().mean())}

    monkeypatch.setattr(ClassificationHead, "metrics", with_mse)
    _, result, *_ = fitted(NodeTask(), small_data(), 8, monitor="mse")
    assert result.metrics["val/mse"] == pytest.approx(min(logged(result, "val/mse")), rel=1e-4)


def test_a_metric_that_a_subclass_logs_can_be_monitored():
    class Logs(GraphModule):
        def validation_step(self, batch, index):
            rows = super().validation_step(batch, index)
            self.log("val/distance", abs(self.current_epoch - 2.0), batch_size=len(rows["y"]))

    model = Logs("gcn", monitor="val/distance", monitor_mode="min")
    run(model, small_data(), "run", max_epochs=5, **QUIET)
    assert torch.load("run/best.ckpt")["epoch"] == 2


def test_names_are_stored_and_objects_are_asked_for_again():
    data = with_labels("multiclass")
    _, result, *_ = fitted(NodeTask(loss="multi_margin", metrics=["mcc"]), data)
    model = GraphModule.load_from_checkpoint(result.out / "best.ckpt")
    scores = L.Trainer(**STOCK).test(model, data, verbose=False)[0]
    assert scores == pytest.approx({name: result.metrics[name] for name in scores})

    data = with_labels("multiclass")
    _, result, *_ = fitted(NodeTask(loss=nn.CrossEntropyLoss(WEIGHTS)), data)
    model = GraphModule.load_from_checkpoint(result.out / "best.ckpt")
    with pytest.warns(GraphWarning, match="does not hold the task's loss"):
        scores = L.Trainer(**STOCK).test(model, with_labels("multiclass"), verbose=False)[0]
    assert scores["test/accuracy"] == pytest.approx(result.metrics["test/accuracy"])


def test_check_and_auto_keep_the_user_s_objective():
    task = NodeTask(loss=FocalLoss(), metrics={"mcc": torchmetrics.MatthewsCorrCoef("binary")})
    assert not check(GraphModule(Net(), task), with_labels("binary"), verbose=False).having("fail")
    result = auto(with_labels("binary"), task=task, time_limit=3, out="auto", **QUIET)
    assert "test/mcc" in result.metrics and result.protocol["loss"] == "FocalLoss"


@pytest.mark.parametrize("loss", [nn.BCEWithLogitsLoss(), nn.MarginRankingLoss(1.0)])
def test_the_link_task_takes_a_loss_and_metrics(loss):
    def scores(task):
        return run(
            GraphModule(GCN(hidden=8), task), small_data(), seed=0, max_epochs=3, **QUIET
        ).metrics

    found = scores(LinkTask(loss=loss, metrics={"area": torchmetrics.AUROC("binary")}))
    assert found["test/area"] == pytest.approx(found["test/auroc"], abs=1e-4)
    is_built_in = found["test/loss"] == pytest.approx(scores(LinkTask())["test/loss"], rel=1e-5)
    assert is_built_in == isinstance(loss, nn.BCEWithLogitsLoss)


def test_an_auxiliary_loss_trains_and_is_logged():
    class Shrinks(Net):
        def __init__(self):
            super().__init__()
            self.unread = nn.Parameter(torch.ones(()))

        def auxiliary_losses(self):
            return {"size": self.unread.square()}

    options = {"optimizer": "sgd", "lr": 0.1, "weight_decay": 0}
    _, result, *_ = fitted(NodeTask(), small_data(), 3, Shrinks(), **options)
    assert logged(result, "train/size") == pytest.approx([1, 0.8**2, 0.8**4], rel=1e-4)


def test_several_targets_of_a_table_have_scores_and_predictions_of_their_own():
    whole = SyntheticDataset(nodes=300, features=4, classes=3).load().as_batch()
    lines = ["id,a,b,c,d,tier,churn,spend"]
    for node, (x, y) in enumerate(zip(whole.x.tolist(), whole.y.tolist(), strict=True)):
        labels = [
            ["gold", "silver", "iron"][y],
            "yes" if x[0] > x[2] else "no",
            500 + 90 * (x[1] + x[3]),
        ]
        labels[node % 3] = labels[node % 3] if node % 2 else ""
        lines.append(",".join(map(str, [node, *x, *labels])))
    Path("nodes.csv").write_text("\n".join(lines))
    Path("edges.csv").write_text(
        "source,target\n" + "\n".join(f"{u},{v}" for u, v in whole.edge_index.t().tolist())
    )
    data = GraphDataModule(
        TablesDataset("edges.csv", "nodes.csv", label=["tier", "churn", "spend"])
    )
    task = NodeTask(targets={"tier": 1, "churn": {"weight": 2, "metrics": ["mcc"]}, "spend": 0.5})
    assert not check(GraphModule("sage", task), data, verbose=False).having("fail")
    scores = run(GraphModule("sage", task), data, "run", seed=0, max_epochs=60, **QUIET).metrics
    assert scores["test/accuracy_tier"] > 0.6 and scores["test/mcc_churn"] > 0.6
    weighted = (
        scores["test/loss_tier"] + 2 * scores["test/loss_churn"] + scores["test/loss_spend"] / 2
    )
    assert scores["test/loss"] == pytest.approx(weighted, rel=1e-4)

    (columns,) = L.Trainer(**STOCK).predict(GraphModule.load_from_checkpoint("run/best.ckpt"), data)
    assert set(columns["prediction_tier"].to_pylist()) == {"gold", "silver", "iron"}
    row_of = {str(name): row for row, name in enumerate(columns["id"].tolist())}
    ids = [
        int(data.transformed.names.ids[int(item)].as_py())
        for item in data.split.stages["test"].items
    ]
    errors = [
        float(columns["prediction_spend"][row_of[str(node)]] - 500 - 90 * whole.x[node, 1::2].sum())
        for node in ids
        if node % 2 or node % 3 != 2
    ]
    assert scores["test/mae_spend"] == pytest.approx(sum(map(abs, errors)) / len(errors), rel=1e-3)
    assert scores["test/mae_spend"] < 45


def test_a_target_of_weight_zero_gives_no_gradient():
    whole = SyntheticDataset(nodes=90, features=4, classes=3).load().as_batch()
    graph = Graph(whole.edge_index, whole.x, whole.y, node_attrs={"size": whole.x[:, 0]})
    data = GraphDataModule(graph, NodeTask(targets={"y": 1, "size": 0}))
    model = GraphModule("gcn", data.task, weight_decay=0).build(data.spec)
    before = model.objective.head.weight.clone()
    L.Trainer(max_epochs=1, **STOCK).fit(model, data)
    assert (model.objective.head.weight != before).any(1).tolist() == [True] * 3 + [False]


def test_a_loss_that_squeezes_its_output_does_not_broadcast():
    task = NodeTask(loss=lambda output, y: (output.squeeze() - y).abs().mean())
    scores = fitted(task, with_labels("regression"))[1].metrics
    assert scores["test/loss"] == pytest.approx(scores["test/mae"], rel=1e-4)


def test_gaps_leave_each_column_its_own_labels_and_weight():
    whole = SyntheticDataset(nodes=150, features=8).load().as_batch()
    y = whole.x[:, :2] + torch.tensor([0, 100])
    y[::4, 0] = torch.nan
    task = NodeTask(metrics=["r2"], loss=lambda z, y: ((z - y).abs() * WEIGHTS[1:]).mean())
    model, result, output, y = fitted(task, GraphDataModule(Graph(whole.edge_index, whole.x, y)))
    predicted, known = model.objective._in_units(output), ~y.isnan()
    by_column = [
        sklearn_metrics.r2_score(y[k, i], predicted[k, i]) for i, k in enumerate(known.t())
    ]
    assert result.metrics["test/r2"] == pytest.approx(sum(by_column) / 2, abs=1e-4)
    expected = ((predicted - y).abs() * WEIGHTS[1:])[known].mean()
    assert result.metrics["test/loss"] == pytest.approx(float(expected), rel=1e-4)


def test_functions_get_their_arguments_in_the_form_that_they_need():
    given = {
        "area": sklearn_metrics.roc_auc_score,
        "hits": sklearn_metrics.accuracy_score,
        "argmax": lambda probabilities, y: (probabilities.argmax(-1) == y).float().mean(),
    }
    scores = fitted(NodeTask(metrics=given, threshold="argmax"), with_labels("binary"))[1].metrics
    assert scores["test/area"] == pytest.approx(scores["test/auroc"])
    assert [scores["test/hits"], scores["test/argmax"]] == pytest.approx(
        [scores["test/accuracy"]] * 2
    )
