"""Whether the stages of a split are apart."""

from itertools import combinations, pairwise

import numpy as np
import torch
from numpy import ndarray as Array

from lightning_gnn.checks.findings import Finding
from lightning_gnn.checks.pairs import hashed, is_directed, is_link_stage
from lightning_gnn.checks.trial import Trial, spread
from lightning_gnn.graph import Stage
from lightning_gnn.training.checkpoint import sketch

# The share of test items with a twin in training, from which scores are markedly too high.
TWINS = 0.3


def disjoint_splits(trial: Trial) -> Finding:
    stages = (trial.raw.labelled or trial.raw).stages
    unordered = is_link_stage(stages["test"]) and not is_directed(trial)
    keys = {name: _keys(stage, unordered) for name, stage in stages.items()}
    for first, second in combinations(stages, 2):
        if shared := int(np.isin(keys[second], keys[first]).sum()):
            return Finding(
                "fail",
                f"{shared:,} of {len(keys[second]):,} {second} items are also in {first}.",
                "Give each item one stage" + "; an undirected link is one item" * unordered + ".",
            )
    counts = ", ".join(f"{len(stage):,} {name}" for name, stage in stages.items())
    if trial.timed and all("time" in stage.targets for stage in stages.values()):
        for early, late in pairwise(stages.values()):
            end, start = early.targets["time"].max().item(), late.targets["time"].min().item()
            if end > start:
                said = (
                    f"The stage {early.name} runs until {end}, but {late.name} begins at {start}."
                )
                return Finding("fail", said, "Cut the stages at times, as split='time' does.")
        return Finding("pass", f"{counts} items are apart, and follow each other in time.")
    if (twins := _twins(trial, stages["train"], stages["test"])) is None:
        return Finding("pass", f"{counts} items are apart.")
    if twins[0] > TWINS:
        remedy = "If these are copies, remove them, or keep copies in one stage."
        return Finding("warn", f"{twins[0]:.0%} of the test items have {twins[1]}.", remedy)
    return Finding("pass", f"{counts} items are apart; {twins[0]:.0%} in test have {twins[1]}.")


def _keys(stage: Stage, unordered: bool) -> Array:
    own = (stage.items if stage.of_graphs else stage.graph.n_id[stage.items]).view(len(stage), -1)
    more = [stage.targets[key] for key in ("relation", "time", "id") if key in stage.targets]
    more = more if own.shape[1] > 1 else []
    columns = (*(own.sort().values if unordered else own).t(), *more)
    return hashed(*(column.numpy() for column in columns))


def _twins(trial: Trial, train: Stage, test: Stage) -> tuple[float, str] | None:
    if "y" not in train.targets or train.items.dim() > 1:
        return None
    graph, found = trial.data.graph, []
    for stage in (train, test):
        items = spread(len(stage), 100_000)
        labels = stage.targets["y"][items].nan_to_num(-1).reshape(len(items), -1)[:, :8].t().numpy()
        if stage.of_graphs:
            found.append(hashed(sketch.hashes(graph)[stage.items[items].numpy()], *labels))
            continue
        order = graph.n_id.argsort()
        nodes = order[torch.searchsorted(graph.n_id[order], stage.graph.n_id[stage.items[items]])]
        rows = graph.csr.take(nodes)[0]
        sums = np.diff(np.append(np.uint64(0), hashed(rows.col.numpy()).cumsum())[rows.rowptr])
        # Nodes with few neighbours share them by chance.
        found.append(hashed(sums, *labels, np.where(rows.counts < 3, nodes, -1)))
    what = "structure, features" if test.of_graphs else "neighbours"
    return float(np.isin(found[1], found[0]).mean()), f"the {what} and label of a training item"
