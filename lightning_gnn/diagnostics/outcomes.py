"""A scored stage as the plain data behind the report's figures."""

from typing import Any

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from lightning_gnn.diagnostics.batches import bin_name, bins_of
from lightning_gnn.graph import Graph, Stage
from lightning_gnn.tasks.base import Rows

# The most points in a plot, and the most classes that are shown apart.
POINTS, CLASSES = 1500, 20


def figures(found: Rows, stage: Stage, trained: Graph, names: list[str] | None) -> dict[str, Any]:
    """From ``Objective.outcomes``, whose rows follow the stage's items."""
    rows = {name: values.double().numpy() for name, values in found.items()}
    out: dict[str, Any] = {}
    if "class" in rows:
        out["confusion"] = _confusion(rows["class"], rows["predicted"], names)
        what, scores = "Accuracy", rows["class"] == rows["predicted"]
    elif "flags" in rows:
        known, hits = rows["flags"] >= 0, rows["flags"] == rows["predicted"]
        out["precision_recall"] = _precision_recall(rows["score"][known], rows["flags"][known])
        what, scores = "Share of labels right", hits.sum(1) / known.sum(1).clip(1)
    elif "value" in rows:
        known, errors = ~np.isnan(rows["value"]), np.abs(rows["value"] - rows["predicted"])
        pairs = np.stack([rows["value"][known], rows["predicted"][known]], 1)
        out["regression"] = pairs[:: len(pairs) // POINTS + 1].tolist()
        what, scores = "Mean absolute error", np.nansum(errors, 1) / known.sum(1).clip(1)
    elif "rank" in rows:
        ranks = np.sort(rows["rank"], axis=None)
        ks = np.unique(np.geomspace(1, max(2, np.ceil(ranks[-1])), 60).round())
        out["ranking"] = np.stack([ks, ranks.searchsorted(ks, "right") / len(ranks)], 1).tolist()
        what, scores = "MRR", (1 / rows["rank"]).reshape(len(rows["rank"]), -1).mean(1)
    elif "loss" in rows:
        what, scores = "Loss", rows["loss"]
    else:
        return out
    if "item" in rows or len(scores) == len(stage):
        items = stage.items[found["item"]] if "item" in rows else stage.items
        out["by_degree"] = {"what": what, **_by_degree(scores, items, stage, trained)}
    return out


def _names(classes: Array, names: list[str] | None) -> list[str]:
    return [names[each] if names else str(each) for each in classes.astype(int)]


def _frequent(classes: Array, most: int, names: list[str] | None) -> tuple[Array, list[str]]:
    """The classes numbered anew, with all but the most frequent as one; and their names."""
    distinct, index, counts = np.unique(classes, return_inverse=True, return_counts=True)
    if len(distinct) <= most:
        return index, _names(distinct, names)
    kept, place = np.sort(np.argsort(-counts)[: most - 1]), np.full(len(distinct), most - 1)
    place[kept] = np.arange(most - 1)
    return place[index], [*_names(distinct[kept], names), f"{len(distinct) - len(kept)} others"]


def _confusion(true: Array, predicted: Array, names: list[str] | None) -> dict[str, Any]:
    index, shown = _frequent(np.append(true, predicted), CLASSES, names)
    cells = index[: len(true)] * len(shown) + index[len(true) :]
    counts = np.bincount(cells, minlength=len(shown) ** 2).reshape(len(shown), -1)
    return {"classes": shown, "counts": counts.tolist()}


def _precision_recall(scores: Array, flags: Array) -> list[list[float]]:
    order = np.argsort(-scores)
    hits, cuts = flags[order].cumsum(), np.flatnonzero(np.diff(scores[order], append=-np.inf))
    places = hits[cuts].searchsorted(np.linspace(0, hits[-1], 101)[1:])
    cuts = cuts[np.unique(places.clip(max=len(cuts) - 1))]
    return np.stack([hits[cuts] / max(1, hits[-1]), hits[cuts] / (cuts + 1)], 1).tolist()


def _by_degree(scores: Array, items: Tensor, stage: Stage, trained: Graph) -> dict[str, Any]:
    graph = stage.graph
    if stage.of_graphs and graph.graph_ptr is not None:
        by, sizes = "nodes in the graph", graph.graph_ptr.diff()[items]
    elif items.dim() > 1:
        graph = trained if trained.num_nodes == graph.num_nodes else graph
        by, sizes = "training degree of the sparser end", graph.csr.counts[items].amin(1)
    else:
        by, sizes = "degree", graph.csr.counts[items]
    bins = bins_of(sizes.numpy())
    counts, sums = np.bincount(bins), np.bincount(bins, scores)
    used = np.flatnonzero(counts)
    return {
        "by": by,
        "bins": list(map(bin_name, used.tolist())),
        "counts": counts[used].tolist(),
        "means": (sums[used] / counts[used]).tolist(),
    }


def embedding_map(
    vectors: Tensor, groups: Tensor | None, names: list[str] | None, title: str
) -> dict[str, Any]:
    """The first two principal components, with a group for each point."""
    x = vectors.float() - vectors.float().mean(0)
    x = torch.nn.functional.pad(x, (0, max(0, 2 - x.shape[1])))
    # A few rounds of subspace iteration, since all of a wide SVD would take far longer.
    basis = torch.randn(x.shape[1], 8, generator=torch.Generator().manual_seed(0))
    for _ in range(6):
        basis = torch.linalg.qr(x.t() @ (x @ basis)).Q
    points = x @ basis
    points = points @ torch.linalg.eigh(points.t() @ points).eigenvectors.flip(1)[:, :2]
    index, shown = np.zeros(len(x), int), [""]
    if groups is not None:
        index, shown = _frequent(groups.numpy(), 10, names)
    scale = float(points.abs().max()) or 1
    return {
        "points": (points.double() / scale).numpy().round(3).tolist(),
        "groups": index.tolist(),
        "names": shown,
        "colour": title,
        "variance": float(points.square().sum() / x.square().sum().clamp(min=1e-30)),
    }


def quantile_groups(values: Tensor) -> tuple[Tensor, list[str]]:
    """Four groups by size, with their names."""
    cuts = values.double().nanquantile(torch.tensor([0.25, 0.5, 0.75]).double()).unique()
    names = [f"up to {cut:.3g}" for cut in cuts.tolist()] + [f"above {float(cuts[-1]):.3g}"]
    return torch.bucketize(values.double().contiguous(), cuts), names
