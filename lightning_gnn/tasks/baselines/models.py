"""Fits the baselines on a split's training items, and scores them with the task's own metrics."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn import ensemble, linear_model
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits
from torch import Tensor

from lightning_gnn.graph.label_rows import has_entities
from lightning_gnn.tasks.base import Baselines, Split
from lightning_gnn.tasks.baselines.as_of import AsOfAggregates
from lightning_gnn.tasks.baselines.inputs import (
    NARROW,
    Inputs,
    fit_compression,
    inputs_of,
    sample_of,
)
from lightning_gnn.tasks.heads import Head
from lightning_gnn.tasks.several import SEVERAL, labels_by_target

# Larger stages are sampled.
MAX_TRAINING_ITEMS = 20_000
MAX_SCORED_ITEMS = 100_000
# Boosting grows a tree for each class or label in each round, so more of those get fewer rounds.
TREES = 200
MIN_ROUNDS, MAX_ROUNDS = 10, 100
# With more classes, labels or targets than this, only the constant baseline is quick enough.
MAX_OUTPUTS = 200

MakeModel = Callable[[bool], Any]  # gives a scikit-learn classifier, or else a regressor


def score_baselines(split: Split, make_head: Callable[[], Head]) -> Baselines:
    """Score a constant, a model without the graph, and trees on the neighbours' aggregates."""
    positions, train = positions_of(split), split.stages["train"]
    if "time" in train.targets and has_entities(train.graph):
        describe: Any = AsOfAggregates(train)
    else:
        describe = partial(inputs_of, compress=fit_compression(train))
    inputs = {name: describe(split.stages[name], positions[name]) for name in positions}
    return fitted_and_scored(split, positions, inputs, make_head)


def positions_of(split: Split) -> dict[str, Tensor]:
    """The items of each stage that the baselines take."""
    limits = {"train": MAX_TRAINING_ITEMS, "val": MAX_SCORED_ITEMS, "test": MAX_SCORED_ITEMS}
    return {name: sample_of(len(split.stages[name]), most) for name, most in limits.items()}


def fitted_and_scored(
    split: Split,
    positions: dict[str, Tensor],
    inputs: dict[str, Inputs],
    make_head: Callable[[], Head],
) -> Baselines:
    """The scores of the models for which there are inputs, which describe these items."""
    targets = split.targets
    y = {name: split.stages[name].targets["y"][chosen] for name, chosen in positions.items()}

    trees = partial(_trees, len(y["train"]), 1 if targets["kind"] == "binary" else targets["width"])
    constant = {"regression": "mean", SEVERAL: "constant"}.get(targets["kind"], "majority")
    models: dict[str, tuple[MakeModel | None, str]] = {constant: (None, "with_graph")}
    if targets["width"] <= MAX_OUTPUTS:
        if (x := inputs["train"].without_graph) is not None:
            is_text_like = x.shape[1] > NARROW and split.stages["train"].kind == "node"
            models["no_graph"] = _linear if is_text_like else trees, "without_graph"
        models["trees"] = trees, "with_graph"

    scores: Baselines = {}
    for name, (make_model, field) in models.items():
        x_train, *x_scored = (getattr(inputs[stage], field) for stage in positions)
        # On so little work, more threads only wait for each other.
        with (
            threadpool_limits(1),
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        ):
            outputs = _outputs(make_model, x_train, y["train"], x_scored, targets)
        rows = {
            stage: {"output": output, "y": y[stage]}
            for stage, output in zip(("val", "test"), outputs, strict=True)
        }
        with torch.random.fork_rng(devices=[]):
            head = make_head()
        if make_model is not None:  # a threshold would turn the majority into the minority
            head.calibrate(rows["val"])
        scores[name] = {stage: head.metrics(rows[stage]) for stage in rows}
        for stage in rows:
            if (share := len(y[stage]) / len(split.stages[stage])) < 1:
                scores[name][stage]["sampled"] = share
    return scores


def _trees(items: int, outputs: int, classifies: bool) -> Any:
    rounds = min(MAX_ROUNDS, max(MIN_ROUNDS, min(TREES, items) // outputs))
    model = (
        ensemble.HistGradientBoostingClassifier
        if classifies
        else ensemble.HistGradientBoostingRegressor
    )
    return model(
        learning_rate=min(0.3, 10 / rounds),
        max_iter=rounds,
        max_leaf_nodes=16,
        min_samples_leaf=min(20, max(1, items // 20)),
        l2_regularization=1.0,
        max_features=0.5,
        max_bins=63,
        early_stopping=False,
        random_state=0,
    )


def _linear(classifies: bool) -> Any:
    return linear_model.LogisticRegression(max_iter=50) if classifies else linear_model.Ridge()


def _outputs(
    make_model: MakeModel | None, x: Any, y: Tensor, scored: list[Any], targets: dict[str, Any]
) -> list[Tensor]:
    """For each of ``scored``, what the task's head would give: logits or standardised values."""
    if targets["kind"] == SEVERAL:
        by_target = [
            _outputs(make_model, x[known.numpy()], labels, scored, targets["parts"][name])
            for name, known, labels in labels_by_target(targets, y)
        ]
        return [torch.cat(of_stage, 1) for of_stage in zip(*by_target, strict=True)]
    if y.dim() == 1:
        return _log_probabilities(make_model, x, y.numpy(), targets["width"], scored)
    columns = []
    for index, column in enumerate(y.t().numpy()):
        if targets["kind"] == "multilabel":
            known = column >= 0
            flags = column[known].astype(int)
            logits = _log_probabilities(make_model, x[known], flags, 2, scored)
            columns.append([pair.diff()[:, 0] for pair in logits])
            continue
        known = ~np.isnan(column)
        if make_model is None or known.sum() < 2:
            columns.append([torch.zeros(rows.shape[0]).double() for rows in scored])
            continue
        values = (column[known] - targets["mean"][index]) / targets["scale"][index]
        model = make_model(False).fit(x[known], values)
        columns.append([torch.from_numpy(model.predict(rows)).double() for rows in scored])
    return [torch.stack(of_stage, 1) for of_stage in zip(*columns, strict=True)]


def _log_probabilities(
    make_model: MakeModel | None, x: Any, y: np.ndarray, classes: int, scored: list[Any]
) -> list[Tensor]:
    counts = np.bincount(y, minlength=classes)
    model = make_model(True).fit(x, y) if make_model and np.count_nonzero(counts) > 1 else None
    outputs = []
    for rows in scored:
        probabilities = np.tile(counts / max(1, len(y)), (rows.shape[0], 1))
        if model is not None:
            probabilities[:, model.classes_] = model.predict_proba(rows)
        outputs.append(torch.from_numpy(probabilities).clamp(min=1e-12).log())
    return outputs
