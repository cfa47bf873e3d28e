"""Turns the predictions of a stage into the plain data behind the report's figures."""

from typing import Any

import numpy as np
import torch
from numpy import ndarray as Array
from scipy.special import expit
from torch import Tensor

from lightning_gnn.diagnostics.batches import bin_name, bins_of
from lightning_gnn.graph import Graph, Stage
from lightning_gnn.tasks.base import Rows

# The most points in a plot, and the most classes that are shown apart.
POINTS = 1500
CLASSES = 20


def figures(
    outcomes: Rows, stage: Stage, train_graph: Graph, names: list[str] | None
) -> dict[str, Any]:
    """The figures that suit the task, and its score by degree.

    Args:
        outcomes: From ``Objective.outcomes``, in the order of the stage's items.
        stage: The stage that was scored.
        train_graph: The graph in which the degrees of a link's ends are counted.
        names: The names of the classes, if they have any.
    """
    rows = {name: values.double().numpy() for name, values in outcomes.items()}
    data: dict[str, Any] = {}
    if "class" in rows:
        data["confusion"] = _confusion(rows["class"], rows["predicted"], names)
        if "score" in rows:
            data["precision_recall"] = _precision_recall(rows["score"], rows["class"])
            data["reliability"] = _reliability(rows["score"], rows["class"])
        metric = "Accuracy"
        scores = rows["class"] == rows["predicted"]
    elif "flags" in rows:
        known = rows["flags"] >= 0
        data["precision_recall"] = _precision_recall(rows["score"][known], rows["flags"][known])
        metric = "Share of labels right"
        scores = (rows["flags"] == rows["predicted"]).sum(1) / known.sum(1).clip(1)
    elif "value" in rows:
        true, predicted = rows["value"], rows["predicted"]
        known = ~np.isnan(true)
        points = np.stack([true[known], predicted[known]], 1)
        data["regression"] = points[:: len(points) // POINTS + 1].tolist()
        metric = "Mean absolute error"
        scores = np.nansum(abs(true - predicted), 1) / known.sum(1).clip(1)
    elif "rank" in rows:
        ranks = np.sort(rows["rank"], axis=None)
        ks = np.unique(np.geomspace(1, max(2, np.ceil(ranks[-1])), 60).round())
        data["ranking"] = np.stack([ks, ranks.searchsorted(ks, "right") / len(ranks)], 1).tolist()
        metric = "MRR"
        scores = (1 / rows["rank"]).reshape(len(rows["rank"]), -1).mean(1)
    elif "loss" in rows:
        metric = "Loss"
        scores = rows["loss"]
    else:
        return data
    if "item" in rows or len(scores) == len(stage):
        items = stage.items[outcomes["item"]] if "item" in rows else stage.items
        data["by_degree"] = {"what": metric, **_by_degree(scores, items, stage, train_graph)}
    return data


def _merge_rare(classes: Array, limit: int, names: list[str] | None) -> tuple[Array, list[str]]:
    """The classes numbered below ``limit``, with the rarest merged into one; and their names."""
    distinct, index, counts = np.unique(classes, return_inverse=True, return_counts=True)
    labels = [names[code] if names else str(code) for code in distinct.astype(int)]
    if len(distinct) <= limit:
        return index, labels
    kept = np.sort(np.argsort(-counts)[: limit - 1])
    new_code = np.full(len(distinct), limit - 1)
    new_code[kept] = np.arange(limit - 1)
    return new_code[index], [*(labels[i] for i in kept), f"{len(distinct) - len(kept)} others"]


def _confusion(true: Array, predicted: Array, names: list[str] | None) -> dict[str, Any]:
    codes, classes = _merge_rare(np.append(true, predicted), CLASSES, names)
    rows, columns = np.split(codes, 2)
    size = len(classes)
    counts = np.bincount(rows * size + columns, minlength=size**2).reshape(size, -1)
    return {"classes": classes, "counts": counts.tolist()}


def _precision_recall(scores: Array, labels: Array) -> list[list[float]]:
    """Up to 100 points ``[recall, precision]``. No threshold falls between equal scores."""
    order = np.argsort(-scores)
    hits = labels[order].cumsum()
    cuts = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    at_each_percent = hits[cuts].searchsorted(np.linspace(0, hits[-1], 101)[1:])
    cuts = cuts[np.unique(at_each_percent.clip(max=len(cuts) - 1))]
    return np.stack([hits[cuts] / max(1, hits[-1]), hits[cuts] / (cuts + 1)], 1).tolist()


def _reliability(log_odds: Array, labels: Array) -> list[list[float]]:
    """``[mean probability, share of class 1]`` in up to ten groups of equally many items."""
    probabilities = expit(log_odds)
    cuts = np.quantile(probabilities, np.linspace(0, 1, min(10, len(labels) // 10 + 1) + 1)[1:-1])
    _, group = np.unique(cuts.searchsorted(probabilities), return_inverse=True)
    means = [np.bincount(group, values) / np.bincount(group) for values in (probabilities, labels)]
    return np.stack(means, 1).tolist()


def _by_degree(scores: Array, items: Tensor, stage: Stage, train_graph: Graph) -> dict[str, Any]:
    """The mean score in each bin of degrees, or for whole graphs in each bin of sizes."""
    graph = stage.graph
    if stage.kind == "graph" and graph.graph_ptr is not None:
        axis = "nodes in the graph"
        sizes = graph.graph_ptr.diff()[items]
    elif stage.kind == "link":
        axis = "training degree of the sparser end"
        graph = train_graph if train_graph.num_nodes == graph.num_nodes else graph
        sizes = graph.csr.counts[items].amin(1)
    else:
        axis = "degree"
        sizes = graph.csr.counts[items]
    bins, index, counts = np.unique(bins_of(sizes.numpy()), return_inverse=True, return_counts=True)
    return {
        "by": axis,
        "bins": list(map(bin_name, bins.tolist())),
        "counts": counts.tolist(),
        "means": (np.bincount(index, scores) / counts).tolist(),
    }


def embedding_map(
    embeddings: Tensor, groups: Tensor | None, names: list[str] | None, title: str
) -> dict[str, Any]:
    """The first two principal components of ``[points, width]`` embeddings.

    ``groups`` gives each point a colour, ``names`` names the groups, and ``title`` what they are.
    """
    x = embeddings.float() - embeddings.float().mean(0)
    x = torch.nn.functional.pad(x, (0, max(0, 2 - x.shape[1])))
    # A few rounds of subspace iteration, since all of a wide SVD would take far longer.
    basis = torch.randn(x.shape[1], 8, generator=torch.Generator().manual_seed(0))
    for _ in range(6):
        basis = torch.linalg.qr(x.t() @ (x @ basis)).Q
    points = x @ basis
    points = points @ torch.linalg.eigh(points.t() @ points).eigenvectors.flip(1)[:, :2]
    colours = np.zeros(len(x), int)
    legend = [""]
    if groups is not None:
        colours, legend = _merge_rare(groups.numpy(), 10, names)
    scale = float(points.abs().max()) or 1
    return {
        "points": (points.double() / scale).numpy().round(3).tolist(),
        "groups": colours.tolist(),
        "names": legend,
        "colour": title,
        "variance": float(points.square().sum() / x.square().sum().clamp(min=1e-30)),
    }


def quantile_groups(values: Tensor) -> tuple[Tensor, list[str]]:
    """The quartile of each value, and the names of the quartiles."""
    cuts = values.double().nanquantile(torch.tensor([0.25, 0.5, 0.75]).double()).unique()
    names = [f"up to {cut:.3g}" for cut in cuts.tolist()] + [f"above {float(cuts[-1]):.3g}"]
    return torch.bucketize(values.double().contiguous(), cuts), names
