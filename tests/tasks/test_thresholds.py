"""Decisions on rare classes."""

import json
from pathlib import Path

import lightning as L
import numpy as np
import pytest
import torch
from helpers import QUIET, STOCK
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score, precision_score, recall_score

from lightning_gnn import Graph, GraphDataModule, GraphModule, GraphWarning, InputError, run
from lightning_gnn.encoders import MLP
from lightning_gnn.tasks import MaskedTask, NodeTask, metrics, thresholds

SCORED = st.lists(st.tuples(st.integers(-4, 4), st.booleans()), min_size=2, max_size=25).filter(
    lambda rows: len({label for _, label in rows}) == 2
)


def every_cut(margins):
    return [margins >= cut for cut in np.unique(margins)]


def chosen(rows, rule):
    margins, y = (np.array(column, float) for column in zip(*rows, strict=True))
    threshold = thresholds.choose(torch.tensor(margins), torch.tensor(y).long(), rule)
    return margins, y, margins > threshold


@given(SCORED, st.sampled_from([0, 1]))
def test_no_other_threshold_has_a_better_f1(rows, rare):
    margins, y, predicted = chosen(rows, {"metric": "f1", "class": rare})
    cuts = [*every_cut(margins), np.zeros_like(y)]
    best = max(f1_score(y, cut, pos_label=rare, zero_division=0) for cut in cuts)
    assert f1_score(y, predicted, pos_label=rare, zero_division=0) == pytest.approx(best)


@given(SCORED, st.sampled_from([0.3, 0.6, 1.0]), st.booleans())
def test_a_required_precision_or_recall_leaves_the_most_of_the_other(rows, at_least, precise):
    required, wanted = (precision_score, recall_score)[:: 1 if precise else -1]
    rule = {"metric": "precision" if precise else "recall", "at_least": at_least}
    margins, y, predicted = chosen(rows, rule)
    reachable = min(at_least, max(required(y, cut) for cut in every_cut(margins)))
    allowed = [cut for cut in every_cut(margins) if required(y, cut) >= reachable]
    assert required(y, predicted) >= reachable
    assert wanted(y, predicted) == pytest.approx(max(wanted(y, cut) for cut in allowed))


def test_the_calibration_error_is_the_mean_gap_of_the_bins():
    probabilities = torch.tensor([0.1, 0.1, 0.1, 0.1, 0.9, 0.9])
    y = torch.tensor([0, 0, 1, 1, 1, 1])
    assert metrics.calibration_error(probabilities, y) == pytest.approx((4 * 0.4 + 2 * 0.1) / 6)


def rare_class(share=0.08, signal=1.2):
    generator = torch.Generator().manual_seed(0)
    y = (torch.rand(1500, generator=generator) < share).long()
    x = torch.randn(1500, 2, generator=generator) + signal * y[:, None] * torch.tensor([1.0, 0])
    return GraphDataModule(Graph([[0], [1]], x, y=y))


def train(out, data, **task):
    model = GraphModule(MLP(hidden=8, dropout=0), NodeTask(**task), baselines=False)
    return model, run(model, data, out, seed=0, max_epochs=60, **QUIET)


def predictions(model, data):
    (columns,) = L.Trainer(**STOCK).predict(model, data)
    return columns["prediction"], columns["probability_1"]


def test_a_rare_class_gets_a_threshold_that_predictions_and_checkpoints_keep():
    _, plain = train("plain", rare_class(), threshold="argmax")
    _, result = train("chosen", rare_class())
    assert "threshold" not in plain.protocol
    assert result.protocol["threshold"] < 0.4
    assert result.metrics["test/f1"] > plain.metrics["test/f1"] + 0.1
    assert result.metrics["test/auroc"] == plain.metrics["test/auroc"]

    loaded = GraphModule.load_from_checkpoint("chosen/best.ckpt")
    predicted, probability = predictions(loaded, rare_class())
    assert torch.equal(predicted.bool(), probability > result.protocol["threshold"])
    figures = json.loads(Path("chosen/diagnostics.json").read_text())["test"]
    assert np.mean(figures["reliability"], 0)[1] == pytest.approx(0.08, abs=0.02)
    assert figures["precision_recall"][-1][0] == 1
    assert "Reliability, test" in Path("chosen/report.html").read_text()


def test_balanced_classes_keep_one_half():
    assert "threshold" not in train("run", rare_class(0.5))[1].protocol


def test_weights_without_a_threshold_predict_at_one_half_in_a_model_that_would_choose_one():
    train("plain", rare_class(), threshold="argmax")
    model, data = GraphModule(MLP(hidden=8, dropout=0)), rare_class()
    (columns,) = L.Trainer(**STOCK).predict(model, data, ckpt_path="plain/best.ckpt")
    assert torch.equal(columns["prediction"].bool(), columns["probability_1"] > 0.5)


def test_a_trained_model_takes_a_fixed_threshold_but_no_new_rule():
    train("run", rare_class())
    model = GraphModule.load_from_checkpoint("run/best.ckpt", task=NodeTask(threshold=0.02))
    predicted, probability = predictions(model, rare_class())
    assert torch.equal(predicted.bool(), probability > 0.02)
    with pytest.raises(InputError, match="min_recall chooses a threshold during training"):
        GraphModule.load_from_checkpoint("run/best.ckpt", task=NodeTask(min_recall=0.9))


def test_a_required_recall_holds_on_validation():
    assert 0.9 <= train("run", rare_class(), min_recall=0.9)[1].metrics["val/recall"] < 0.96


def test_a_precision_that_is_out_of_reach_is_pointed_out():
    with pytest.warns(GraphWarning, match="No threshold gives min_precision=0.99"):
        train("run", rare_class(0.02, signal=0), min_precision=0.99)


def test_options_that_cannot_work_are_refused():
    with pytest.raises(InputError, match="both set the threshold"):
        NodeTask(min_precision=0.9, min_recall=0.9)
    with pytest.raises(InputError, match="is for two classes"):
        NodeTask(threshold=0.3).split(Graph([[0], [1]], torch.ones(30, 1), y=torch.arange(30) % 3))


def test_the_baselines_and_a_probe_follow_a_fixed_threshold_and_the_majority_stays_one():
    graph = rare_class().source
    chosen, fixed = (t.baselines(t.split(graph)) for t in (NodeTask(), NodeTask(threshold=1e-6)))
    assert chosen["majority"]["test"]["accuracy"] > 0.9
    assert chosen["trees"]["test"]["recall"] < fixed["trees"]["test"]["recall"] == 1
    assert "threshold_rule" not in MaskedTask().split(graph).targets
    model = GraphModule("gcn", MaskedTask(probe=NodeTask(threshold=1e-6)))
    (scores,) = L.Trainer(**STOCK).test(model, rare_class(), verbose=False)
    assert scores["test/recall"] == 1
