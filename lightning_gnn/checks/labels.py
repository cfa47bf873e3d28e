"""Checks whether a single feature gives the label away. No test label is read."""

from functools import cache

import numpy as np
import torch
from numpy import ndarray as Array
from scipy import sparse, stats
from torch import Tensor

from lightning_gnn.checks.columns import (
    MAX_ITEMS,
    MIN_ITEMS,
    correlations,
    feature_name,
    feature_rows,
    label_columns,
)
from lightning_gnn.checks.findings import Finding, NotApplicable
from lightning_gnn.checks.pairs import Pairs
from lightning_gnn.checks.trial import Trial, spread
from lightning_gnn.graph import Graph, Stage
from lightning_gnn.tasks import Split

# If there are at most so many features, every one is tried.
FEW_FEATURES = 32
# The lists in this module hold a value for each of these two stages.
TRAIN, VAL = 0, 1
_IGNORE = "Leave it out (for tables, --data.dataset.ignore), unless it is known before the label."

Candidates = dict[str, list[Array]]
"""Features by name, each with its values in training and in validation."""


def labelled_stages(split: Split) -> tuple[Stage, Stage]:
    """The training and validation stages that hold labels. Ends the check if there are none."""
    stages = (split.labelled or split).stages
    if "y" not in stages["train"].targets:
        raise NotApplicable("The task has no labels y.")
    return stages["train"], stages["val"]


def giveaway_feature(trial: Trial) -> Finding:
    """Fits rules on one feature each to the training labels, and scores them on validation."""
    stages = labelled_stages(trial.split)
    if min(map(len, stages)) < MIN_ITEMS:
        raise NotApplicable(
            f"A stage has fewer than {MIN_ITEMS} labels, too few to tell from chance."
        )
    samples = [(stage, spread(len(stage), MAX_ITEMS)) for stage in stages]
    targets = [stage.targets["y"][items] for stage, items in samples]
    labels, classes = label_columns(trial.split.targets, targets)
    inputs = [_item_features(stage, items) for stage, items in samples]
    candidates = _candidates(stages[TRAIN], inputs, labels[TRAIN])

    finding = _judge(candidates, labels, classes, VAL)
    if finding.status == "pass" and len(stages[TRAIN]) >= 3 * MIN_ITEMS:
        in_training = _judge(candidates, labels, classes, TRAIN)
        if in_training.status == "fail":
            return Finding(
                "warn",
                f"{in_training.evidence} In validation none does, so the model learns a rule that "
                "fails.",
                "Keep an item's own label out of its features.",
            )
    return finding


def _judge(
    candidates: list[Candidates], labels: list[Array], classes: list[str] | None, stage: int
) -> Finding:
    """Judges the best rule for each class or target by its score on one stage."""
    best = [
        _best_rule(columns, [y[:, target] for y in labels], stage, bool(classes))
        for target, columns in enumerate(candidates)
    ]
    scores = np.array([score for score, _ in best])
    sizes = np.nansum(labels[stage], 0) if classes else np.full(len(best), len(labels[stage]))
    top = np.argmax(np.where(sizes >= min(MIN_ITEMS, sizes.max()), scores, -1))
    score, feature = best[top]
    if classes:
        measure = f"tells the class {classes[top]} with an F1"
        leaks = sizes[scores >= 0.99].sum() > 0.9 * sizes.sum()
        suspicious = score >= 0.95
    else:
        measure = "has a rank correlation"
        leaks = (scores >= 0.999).any()
        suspicious = score >= 0.98
    stage_name = "validation" if stage == VAL else "training"
    evidence = f"{feature} alone {measure} of {score:.3f} in {stage_name}."
    if leaks:
        if classes and len(classes) > 2:
            evidence += " Single features tell the other classes too."
        return Finding("fail", f"The {evidence}", _IGNORE)
    if suspicious and sizes[top] >= MIN_ITEMS:
        return Finding("warn", f"The {evidence}", _IGNORE)
    return Finding("pass", f"Of the likeliest features, the {evidence}")


def _best_rule(
    candidates: Candidates, y: list[Array], stage: int, is_class: bool
) -> tuple[float, str]:
    """The best score on ``stage`` of a rule fitted in training, and the name of its feature."""
    rules = (_interval_f1, _lookup_f1) if is_class else (_rank_correlation,)
    fitted = ~np.isnan(y[TRAIN])
    scored = ~np.isnan(y[stage])
    return max(
        (rule(x[TRAIN][fitted], y[TRAIN][fitted], x[stage][scored], y[stage][scored]), name)
        for name, x in candidates.items()
        for rule in rules
    )


def _item_features(stage: Stage, items: Tensor) -> sparse.csc_array:
    """``[items, features]``: a node's features, their mean over a graph, or an edge's."""
    graph = stage.graph
    if stage.kind == "link":
        attributes = _edge_features(graph).values()
        if not attributes:
            raise NotApplicable("The edges have no features.")
        pairs = Pairs.of_items(stage, items)
        slots = pairs.slots_near(graph)
        # Reversed, so that of several edges that match a pair, the first is written last.
        rows, edges, _ = (a[::-1].copy() for a in pairs.among(Pairs.of_edges(graph, slots)))
        values = torch.cat([a[slots[edges]].double() for a in attributes], 1)
        x = np.zeros((len(items), values.shape[1]))
        x[rows] = values
        return sparse.csc_array(x)
    if graph.features is None:
        raise NotApplicable("The nodes have no features.")
    if stage.kind == "node":
        return sparse.csc_array(feature_rows(graph, stage.items[items]))
    nodes, ptr = graph.nodes_of(stage.items[items])
    sizes = ptr.diff().numpy()
    mean_pool = sparse.csr_array((1 / sizes.repeat(sizes), np.arange(len(nodes)), ptr.numpy()))
    return sparse.csc_array(mean_pool @ feature_rows(graph, nodes))


def _edge_features(graph: Graph) -> dict[str, Tensor]:
    """The edge attributes that an encoder may read, each as ``[edges, width]``."""
    names = [name for name in ("edge_attr", "edge_weight", "edge_type") if name in graph.edge_attrs]
    return {name: graph.edge_attrs[name].reshape(graph.num_edges, -1) for name in names}


def _candidates(stage: Stage, inputs: list[sparse.csc_array], y: Array) -> list[Candidates]:
    """For each target, the features that correlate with it most, and all categorical ones."""
    categorical = {}
    start = 0
    for column in () if stage.kind == "link" else stage.graph.schema.columns:
        end = start + column.width
        if column.kind == "category":  # from one-hot back to one code for each category
            codes = np.arange(1.0, column.width + 1)
            categorical[f"feature {column}"] = [x[:, start:end] @ codes for x in inputs]
        start = end
    values_of = cache(lambda index: [x[:, [index]].toarray()[:, 0] for x in inputs])
    strength = correlations(inputs[TRAIN], y) ** 2
    overall = np.argsort(-strength.sum(1))[: 3 if len(strength) > FEW_FEATURES else FEW_FEATURES]
    return [
        categorical | {_name(stage, i): values_of(i) for i in (*overall, *strongest)}
        for strongest in np.argsort(-strength.T)[:, :3]
    ]


def _name(stage: Stage, column: int) -> str:
    """Names a column of ``_item_features``."""
    schema = stage.graph.schema
    if stage.kind != "link":
        return feature_name(schema.columns, column)
    for name, values in _edge_features(stage.graph).items():  # noqa: B007
        if column < values.shape[1]:
            break
        column -= values.shape[1]
    return f"edge {feature_name(schema.edge_columns, column)}" if name == "edge_attr" else name


def _lookup_f1(train_x: Array, train_y: Array, x: Array, y: Array) -> float:
    """Scores the rule that an item is in the class if most training items with its value are."""
    values, index, counts = np.unique(train_x, return_inverse=True, return_counts=True)
    if not 0 < 5 * len(values) <= len(train_x):
        return 0.0
    return _f1(np.isin(x, values[2 * np.bincount(index, train_y) > counts]), y)


def _interval_f1(train_x: Array, train_y: Array, x: Array, y: Array) -> float:
    """Scores the rule that an item is in the class if its value lies among the class's values."""
    if not train_y.any() or train_y.all():
        return 0.0
    low, high = np.quantile(train_x[train_y > 0], [0.02, 0.98], method="nearest")
    rest = train_x[train_y == 0]
    below = rest[rest < low]
    above = rest[rest > high]
    low = (low + np.quantile(below, 0.98, method="nearest")) / 2 if len(below) else -np.inf
    high = (high + np.quantile(above, 0.02, method="nearest")) / 2 if len(above) else np.inf
    return _f1((low <= x) & (x <= high), y)


def _f1(predicted: Array, y: Array) -> float:
    """The lower of the class's F1 and that of the rest, since a frequent class is easy to tell."""
    true_positives = (predicted & (y > 0)).sum()
    true_negatives = (~predicted & (y == 0)).sum()
    errors = len(y) - true_positives - true_negatives
    correct = min(true_positives, true_negatives)
    return 2 * correct / max(1, 2 * correct + errors)


def _rank_correlation(train_x: Array, train_y: Array, x: Array, y: Array) -> float:
    """Scores the rule that the target rises or falls with the feature, which needs no fitting."""
    if len(y) < MIN_ITEMS or not (np.ptp(x) and np.ptp(y)):
        return 0.0
    return abs(stats.spearmanr(x, y).statistic)
