"""Checks that the training, validation and test items are disjoint."""

from itertools import combinations, pairwise

import numpy as np
from numpy import ndarray as Array

from lightning_gnn.checks.compare import positions_in
from lightning_gnn.checks.findings import Finding
from lightning_gnn.checks.pairs import hashed, is_directed, is_link_stage
from lightning_gnn.checks.trial import Trial, spread
from lightning_gnn.graph import Graph, Stage
from lightning_gnn.training.checkpoint import sketch

# Scores are markedly too high if more than this share of the test items duplicate a training item.
MAX_DUPLICATES = 0.3


def disjoint_splits(trial: Trial) -> Finding:
    """Looks for items in two stages, for stages that overlap in time, and for duplicates."""
    stages = (trial.raw.labelled or trial.raw).stages
    train, test = stages["train"], stages["test"]
    undirected = is_link_stage(test) and not is_directed(trial)
    keys = {name: _item_keys(stage, undirected) for name, stage in stages.items()}
    for first, second in combinations(stages, 2):
        if shared := np.isin(keys[second], keys[first]).sum():
            evidence = f"{shared:,} of {len(keys[second]):,} {second} items are also in {first}."
            hint = "; an undirected link is one item" if undirected else ""
            return Finding("fail", evidence, f"Give each item one stage{hint}.")

    counts = ", ".join(f"{len(stage):,} {name}" for name, stage in stages.items())
    if trial.timed and all("time" in stage.targets for stage in stages.values()):
        for early, late in pairwise(stages.values()):
            end = early.targets["time"].max().item()
            start = late.targets["time"].min().item()
            if end > start:
                return Finding(
                    "fail",
                    f"The stage {early.name} runs until {end}, but {late.name} begins at {start}.",
                    "Cut the stages at times, as split='time' does.",
                )
        return Finding("pass", f"{counts} items are apart, and follow each other in time.")
    if "y" not in train.targets or train.kind == "link":
        return Finding("pass", f"{counts} items are apart.")

    graph = trial.data.graph
    share = np.isin(_content_keys(graph, test), _content_keys(graph, train)).mean()
    content = "structure, features" if test.kind == "graph" else "neighbours"
    duplicate = f"have the {content} and label of a training item."
    if share > MAX_DUPLICATES:
        remedy = "If these are copies, remove them, or keep copies in one stage."
        return Finding("warn", f"{share:.0%} of the test items {duplicate}", remedy)
    return Finding("pass", f"{counts} items are apart; {share:.0%} in test {duplicate}")


def _item_keys(stage: Stage, undirected: bool) -> Array:
    """A hash of each item's ids, with any relation and time of a link or a label row."""
    ids = stage.items if stage.kind == "graph" else stage.graph.n_id[stage.items]
    ids = ids.view(len(stage), -1)
    columns = list((ids.sort().values if undirected else ids).t())
    if len(columns) > 1 or stage.graph.label_rows:
        columns += [stage.targets[k] for k in ("relation", "time", "id") if k in stage.targets]
    return hashed(*(column.numpy() for column in columns))


def _content_keys(graph: Graph, stage: Stage) -> Array:
    """A hash of each item's label, with a node's neighbours or a graph's structure and features."""
    sample = spread(len(stage), 100_000)
    items = stage.items[sample]
    labels = stage.targets["y"][sample].nan_to_num(-1).reshape(len(items), -1)[:, :8].t().numpy()
    if stage.kind == "graph":
        return hashed(sketch.hashes(graph)[items.numpy()], *labels)
    nodes = positions_in(graph.n_id, stage.graph.n_id[items])
    incoming = graph.csr.take(nodes)[0]
    running_sum = np.append(np.uint64(0), hashed(incoming.col.numpy()).cumsum())
    neighbors = np.diff(running_sum[incoming.rowptr])
    # Nodes with few neighbours share them by chance, so their own index keeps them apart.
    return hashed(neighbors, *labels, np.where(incoming.counts < 3, nodes, -1))
