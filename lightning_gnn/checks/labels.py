"""Whether one feature gives the label away. No test label is read."""

from functools import cache

import numpy as np
import torch
from numpy import ndarray as Array
from scipy import sparse, stats
from torch import Tensor

from lightning_gnn.checks.findings import Finding, NotApplicable
from lightning_gnn.checks.pairs import Pairs
from lightning_gnn.checks.trial import Trial, spread
from lightning_gnn.graph import Graph, Stage, features
from lightning_gnn.graph.schema import Column

# The fewest and the most items of a stage that are looked at, and the most classes.
FEWEST, MOST, CLASSES = 10, 5000, 100
# Of up to so many features, each is tried.
NARROW = 32

Columns = dict[str, list[Array]]
"""By name, the values in training and in validation."""


def labelled(trial: Trial) -> tuple[Stage, Stage]:
    stages = (trial.split.labelled or trial.split).stages
    if "y" not in stages["train"].targets:
        raise NotApplicable("The task has no labels y.")
    return stages["train"], stages["val"]


def as_columns(trial: Trial, *labels: Tensor) -> tuple[list[Array], list[str] | None]:
    """``[items, columns]`` with NaN for missing; and the classes' names, if they are classes."""
    names, first = trial.split.targets.get("classes"), labels[0]
    if first.dim() == 1 and not first.is_floating_point():
        classes, counts = first.unique(return_counts=True)
        classes = classes[counts.argsort(descending=True, stable=True)[:CLASSES]]
        shown = [repr(names[each] if names else each) for each in classes.tolist()]
        return [(y[:, None] == classes).double().numpy() for y in labels], shown
    found = [y.reshape(len(y), -1)[:, :CLASSES].double().numpy() for y in labels]
    if trial.split.targets.get("kind") != "multilabel":
        return found, None
    shown = [repr(names[each] if names else each) for each in range(found[0].shape[1])]
    return [np.where(y < 0, np.nan, y) for y in found], shown


def giveaway_feature(trial: Trial) -> Finding:
    stages = labelled(trial)
    if min(map(len, stages)) < FEWEST:
        raise NotApplicable(f"A stage has fewer than {FEWEST} labels, too few to tell from chance.")
    items = [spread(len(stage), MOST) for stage in stages]
    labels, classes = as_columns(
        trial, *(s.targets["y"][i] for s, i in zip(stages, items, strict=True))
    )
    inputs = [_inputs(stage, own) for stage, own in zip(stages, items, strict=True)]
    columns = _candidates(stages[0], inputs, labels[0])
    remedy = (
        "Leave it out (for tables, --data.dataset.ignore), unless it is known before the label."
    )

    def judged(stage: int) -> Finding:
        """By rules that are fitted on the training items, and scored on a stage's."""
        best = [
            _best(own, [y[:, i] for y in labels], stage, bool(classes))
            for i, own in enumerate(columns)
        ]
        scores = np.array([score for score, _ in best])
        sizes = np.nansum(labels[stage], 0) if classes else np.full(len(best), len(labels[stage]))
        top = int(np.argmax(np.where(sizes >= min(FEWEST, sizes.max()), scores, -1)))
        what = f"tells the class {classes[top]} with an F1" if classes else "has a rank correlation"
        where = "validation" if stage else "training"
        said = f"{best[top][1]} alone {what} of {scores[top]:.3f} in {where}."
        if sizes[scores >= (0.99 if classes else 0.999)].sum() > 0.9 * sizes.sum() * bool(classes):
            every = " Single features tell the other classes too." * (len(classes or ()) > 2)
            return Finding("fail", f"The {said}{every}", remedy)
        if scores[top] >= (0.95 if classes else 0.98) and sizes[top] >= FEWEST:
            return Finding("warn", f"The {said}", remedy)
        return Finding("pass", f"Of the likeliest features, the {said}")

    found = judged(1)
    if (
        found.status == "pass"
        and len(items[0]) >= 3 * FEWEST
        and (own := judged(0)).status == "fail"
    ):
        said = f"{own.evidence} In validation none does, so the model learns a rule that fails."
        return Finding("warn", said, "Keep an item's own label out of its features.")
    return found


def _best(columns: Columns, labels: list[Array], stage: int, classes: bool) -> tuple[float, str]:
    rules = (_interval_f1, _lookup_f1) if classes else (_rank_correlation,)
    fitted, scored = (~np.isnan(labels[i]) for i in (0, stage))
    return max(
        (rule(x[0][fitted], x[stage][scored], labels[0][fitted], labels[stage][scored]), name)
        for name, x in columns.items()
        for rule in rules
    )


def _inputs(stage: Stage, items: Tensor) -> sparse.csc_array:
    """Of a node; their mean over a graph; or the attributes of an edge."""
    graph = stage.graph
    if stage.items.dim() > 1:
        own = [graph.edge_attrs[name] for name in _edge_inputs(graph)]
        if not own:
            raise NotApplicable("The edges have no features.")
        pairs = Pairs.of_items(stage, items)
        slots, x = pairs.slots_near(graph), np.zeros((len(items), sum(v[0].numel() for v in own)))
        rows, places, _ = (each[::-1].copy() for each in pairs.among(Pairs.of_edges(graph, slots)))
        x[rows] = torch.cat(
            [v[slots[places]].reshape(len(rows), v[0].numel()).double() for v in own], 1
        )
        return sparse.csc_array(x)
    if graph.features is None:
        raise NotApplicable("The nodes have no features.")
    nodes, ptr = stage.items[items], torch.arange(len(items) + 1)
    if stage.of_graphs:
        nodes, ptr = graph.nodes_of(nodes)
    means = sparse.csr_array(
        (
            np.repeat(1 / ptr.diff().clamp(min=1).double().numpy(), ptr.diff()),
            np.arange(len(nodes)),
            ptr.numpy(),
        )
    )
    return sparse.csc_array(means @ feature_rows(graph, nodes))


def feature_rows(graph: Graph, nodes: Tensor) -> sparse.csr_array:
    assert graph.features is not None
    x = features.take(graph.features, nodes)
    if isinstance(x, features.SparseRows):
        arrays = x.values.double().numpy(), x.csr.col.numpy(), x.csr.rowptr.numpy()
        return sparse.csr_array(arrays, x.shape)
    return sparse.csr_array(features.dense(x).double().numpy())


def _edge_inputs(graph: Graph) -> list[str]:
    return [name for name in ("edge_attr", "edge_weight", "edge_type") if name in graph.edge_attrs]


def correlations(x: sparse.sparray, y: Array) -> Array:
    """``[features, targets]``, and 0 where either is constant."""
    y = np.nan_to_num(y - np.nanmean(np.where(np.isnan(y).all(0), 0, y), 0))
    spread_x = np.maximum(x.multiply(x).sum(0) - x.sum(0) ** 2 / len(y), 0)
    scale = np.sqrt(spread_x[:, None] * (y**2).sum(0))
    return np.divide(x.T @ y, scale, np.zeros_like(scale), where=scale > 1e-9)


def _candidates(stage: Stage, inputs: list[sparse.csc_array], y: Array) -> list[Columns]:
    """For each target the columns that go with it most; and for all, a table's categories."""
    column = cache(lambda index: [x[:, [index]].toarray()[:, 0] for x in inputs])
    strength, categories, start = correlations(inputs[0], y) ** 2, {}, 0
    for own in stage.graph.schema.columns if stage.items.dim() == 1 else ():
        if own.kind == "category":
            codes = np.arange(1.0, own.width + 1)
            categories[f"feature {own}"] = [x[:, start : start + own.width] @ codes for x in inputs]
        start += own.width
    shared = np.argsort(-strength.sum(1))[: 3 if len(strength) > NARROW else NARROW]
    return [
        categories | {_name(stage, int(i)): column(i) for i in (*shared, *np.argsort(-own)[:3])}
        for own in strength.T
    ]


def _lookup_f1(x: Array, held_x: Array, y: Array, held_y: Array) -> float:
    """Of the rule that an item is in the class if most with its value are."""
    values, index, counts = np.unique(x, return_inverse=True, return_counts=True)
    if not 0 < 5 * len(values) <= len(x):
        return 0.0
    return _f1(np.isin(held_x, values[2 * np.bincount(index, y) > counts]), held_y)


def _interval_f1(x: Array, held_x: Array, y: Array, held_y: Array) -> float:
    """Of the rule that an item is in the class if its value lies among those of the class."""
    if not y.any() or y.all():
        return 0.0
    low, high = np.quantile(x[y > 0], [0.02, 0.98], method="nearest")
    others = x[y == 0]
    below, above = others[others < low], others[others > high]
    low = (low + np.quantile(below, 0.98, method="nearest")) / 2 if len(below) else -np.inf
    high = (high + np.quantile(above, 0.02, method="nearest")) / 2 if len(above) else np.inf
    return _f1((low <= held_x) & (held_x <= high), held_y)


def _f1(chosen: Array, y: Array) -> float:
    """The lower of the class's and the others', since a frequent class is easy to tell."""
    hits, rejected = (chosen & (y > 0)).sum(), (~chosen & (y == 0)).sum()
    errors = len(chosen) - hits - rejected
    return float(min(2 * each / max(1, 2 * each + errors) for each in (hits, rejected)))


def _rank_correlation(x: Array, held_x: Array, y: Array, held_y: Array) -> float:
    if len(held_y) < FEWEST or not (np.ptp(held_x) and np.ptp(held_y)):
        return 0.0
    return abs(float(stats.spearmanr(held_x, held_y).statistic))


def _name(stage: Stage, column: int) -> str:
    graph = stage.graph
    if stage.items.dim() == 1:
        return feature_name(graph.schema.columns, column)
    for name in _edge_inputs(graph):
        if column < (width := graph.edge_attrs[name][0].numel()):
            break
        column -= width
    return (
        f"edge {feature_name(graph.schema.edge_columns, column)}" if name == "edge_attr" else name
    )


def feature_name(columns: tuple[Column, ...], index: int) -> str:
    place = index
    for column in columns:
        if place < column.width:
            return f"feature {column}" + (f" = {column.values[place]!r}" if column.values else "")
        place -= column.width
    return f"feature in column {index}"
