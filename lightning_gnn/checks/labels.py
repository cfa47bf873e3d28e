"""What features and edges tell of the labels. No test label is read."""

import numpy as np
import torch
from numpy import ndarray as Array
from scipy import sparse, stats
from torch import Tensor

from lightning_gnn.checks.findings import Finding, NotApplicable
from lightning_gnn.checks.pairs import Pairs
from lightning_gnn.checks.trial import Trial, spread
from lightning_gnn.graph import CSR, Graph, Stage, features
from lightning_gnn.graph.schema import Column

# The fewest and the most items of a stage that are looked at, and the most classes.
FEWEST, MOST, CLASSES = 10, 5000, 100
# Below this, neighbours say too little of a label for smoothing to help.
LOW_HOMOPHILY = 0.15


def _labelled(trial: Trial) -> tuple[Stage, Stage]:
    stages = (trial.split.labelled or trial.split).stages
    if "y" not in stages["train"].targets:
        raise NotApplicable("The task has no labels y.")
    return stages["train"], stages["val"]


def _as_columns(trial: Trial, *labels: Tensor) -> tuple[list[Array], list[str] | None]:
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
    stages = _labelled(trial)
    if min(map(len, stages)) < FEWEST:
        raise NotApplicable(f"A stage has fewer than {FEWEST} labels, too few to tell from chance.")
    items = [spread(len(stage), MOST) for stage in stages]
    x, held_x = (_inputs(stage, own) for stage, own in zip(stages, items, strict=True))
    (y, held_y), classes = _as_columns(
        trial, *(s.targets["y"][i] for s, i in zip(stages, items, strict=True))
    )
    best = []
    for target, candidates in enumerate(_candidates(x, y)):
        known, held = ~np.isnan(y[:, target]), ~np.isnan(held_y[:, target])
        score = _interval_f1 if classes else _rank_correlation
        labels = y[known, target], held_y[held, target]
        scores = {
            column: score(_column(x, column)[known], _column(held_x, column)[held], *labels)
            for column in candidates
        }
        best.append(max((value, column) for column, value in scores.items()))
    scores_, columns = (np.array(each) for each in zip(*best, strict=True))
    sizes = np.nansum(held_y, 0) if classes else np.full(len(best), len(held_y))
    top = int(np.argmax(np.where(sizes >= min(FEWEST, sizes.max()), scores_, -1)))
    name = _name(stages[0], int(columns[top]))
    what = f"tells the class {classes[top]} with an F1" if classes else "has a rank correlation"
    said = f"{name} alone {what} of {scores_[top]:.3f} in validation."
    remedy = (
        "Leave it out (for tables, --data.dataset.ignore), unless it is known before the label."
    )
    share = sizes[scores_ >= 0.99].sum() / max(1, sizes.sum())
    if share > 0.9 or (not classes and scores_[top] >= 0.999):
        every = " Single features tell the other classes too." * (len(classes or ()) > 2)
        return Finding("fail", f"The {said}{every}", remedy)
    if scores_[top] >= (0.95 if classes else 0.98) and sizes[top] >= FEWEST:
        return Finding("warn", f"The {said}", remedy)
    return Finding("pass", f"At best, the {said}")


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


def _column(x: sparse.csc_array, column: int) -> Array:
    return x[:, [column]].toarray()[:, 0]


def correlations(x: sparse.sparray, y: Array) -> Array:
    """``[features, targets]``, and 0 where either is constant."""
    y = np.nan_to_num(y - np.nanmean(np.where(np.isnan(y).all(0), 0, y), 0))
    spread_x = np.maximum(x.multiply(x).sum(0) - x.sum(0) ** 2 / len(y), 0)
    scale = np.sqrt(spread_x[:, None] * (y**2).sum(0))
    return np.divide(x.T @ y, scale, np.zeros_like(scale), where=scale > 1e-9)


def _candidates(x: sparse.csc_array, y: Array) -> list[list[int]]:
    """For each target the columns that go with it most, and those that go with all."""
    strength = correlations(x, y) ** 2
    shared = np.argsort(-strength.sum(1))[:3].tolist()
    return [[*shared, *np.argsort(-own)[:3].tolist()] for own in strength.T]


def _interval_f1(x: Array, held_x: Array, y: Array, held_y: Array) -> float:
    """Of the rule that an item is in the class if its value lies among those of the class."""
    if not y.any() or y.all():
        return 0.0
    low, high = np.quantile(x[y > 0], [0.02, 0.98], method="nearest")
    others = x[y == 0]
    below, above = others[others < low], others[others > high]
    low = (low + np.quantile(below, 0.98, method="nearest")) / 2 if len(below) else -np.inf
    high = (high + np.quantile(above, 0.02, method="nearest")) / 2 if len(above) else np.inf
    chosen = (low <= held_x) & (held_x <= high)
    if chosen.all():  # which only shows that the class is frequent
        return 0.0
    hits, rejected = (chosen & (held_y > 0)).sum(), (~chosen & (held_y == 0)).sum()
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


def homophily(trial: Trial) -> Finding:
    train, val = _labelled(trial)
    if train.of_graphs or train.items.dim() > 1:
        raise NotApplicable("The labels are not on nodes.")
    graph, order = val.graph, val.graph.n_id.argsort()
    places = torch.searchsorted(graph.n_id[order], train.graph.n_id[train.items])
    nodes = torch.cat([order[places.clamp(max=len(order) - 1)], val.items])
    labels = torch.cat([train.targets["y"], val.targets["y"]])
    place = torch.full((graph.num_nodes,), -1).index_put_((nodes,), torch.arange(len(nodes)))
    chosen = spread(len(nodes), 4 * MOST)
    rows: CSR = graph.csr.take(nodes[chosen])[0]
    ends = torch.stack([place[rows.col], chosen[rows.row]])
    ends = ends[:, (ends[0] >= 0) & (ends[0] != ends[1])]
    if (count := ends.shape[1]) < 3 * FEWEST:
        raise NotApplicable(
            f"Only {count} edges join two nodes with training or validation labels."
        )
    (y,), _ = _as_columns(trial, labels[ends[:, spread(count, 10 * MOST)].flatten()])
    y = np.nan_to_num(y - np.nanmean(np.where(np.isnan(y).all(0), 0, y), 0))
    source, target = np.split(y, 2)
    found = float(2 * (source * target).sum() / max((y**2).sum(), 1e-30))
    said = (
        f"Over {count:,} edges, neighbours' labels correlate by {found:.2f} (adjusted homophily: "
        "0 is chance)."
    )
    if found >= LOW_HOMOPHILY:
        return Finding("pass", said)
    if trial.encoder.hops == 0 or getattr(trial.encoder, "ego", False):
        return Finding("pass", f"{said} That is low, but the encoder keeps a node apart from them.")
    remedy = "Smoothing may hurt. Compare with mlp, and try sage or gat with ego and residual."
    return Finding("warn", said, remedy)
