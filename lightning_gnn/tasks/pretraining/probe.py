"""The linear probe: a linear model on frozen embeddings, which tells how useful they are."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_gnn.graph import Graph, Stage
from lightning_gnn.tasks.base import Rows
from lightning_gnn.tasks.graph.collection import graph_stage
from lightning_gnn.tasks.heads import Head
from lightning_gnn.tasks.several import head_for

# The weight decays that validation chooses among, for embeddings with a mean length of 1.
DECAYS = (3e-2, 1e-2, 3e-3, 1e-3, 1e-4)
ITERATIONS = 40
# The most training labels that the probe is fitted on.
MAX_PROBE_LABELS = 20_000


def probe_stages(graph: Graph, train: Stage, val: Stage, test: Stage) -> dict[str, Stage]:
    """The validation and test stages of a self-supervised task, from those of a supervised one.

    Each also holds the items of the stages before it, on which the probe is fitted and tuned. The
    target ``part`` tells them apart: 0 for training, 1 for validation and 2 for test items.
    """
    sample = np.random.default_rng(0).permutation(len(train))[:MAX_PROBE_LABELS]
    train = replace(train, items=train.items[sample], targets={"y": train.targets["y"][sample]})
    return {"val": _merged(graph, train, val), "test": _merged(graph, train, val, test)}


def _merged(graph: Graph, *stages: Stage) -> Stage:
    """The items of all the stages, under the name of the last one."""
    last = stages[-1]
    targets = {
        "y": torch.cat([stage.targets["y"] for stage in stages]),
        "part": torch.repeat_interleave(torch.tensor(list(map(len, stages)))),
    }
    if last.kind == "graph":
        return graph_stage(last.name, graph, torch.cat([stage.items for stage in stages]), targets)
    # Under an inductive split each stage numbers its nodes differently, so match them by id.
    ids = torch.cat([stage.graph.n_id[stage.items] for stage in stages])
    sorted_ids, nodes = last.graph.n_id.sort()
    return Stage(
        last.name, last.graph, nodes[torch.searchsorted(sorted_ids, ids)], targets, kind="node"
    )


def fit_probe(rows: Rows, targets: dict[str, Any]) -> tuple[dict[str, float], Rows]:
    """Fit on the rows of ``part`` 0, choose the weight decay on part 1, and score the last part.

    Returns:
        The last part's metrics, and its ``Objective.outcomes``.
    """
    # Lightning evaluates in inference mode, and making a layer would move the global generator.
    with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng(devices=[]):
        embeddings, y, part = (rows[name].clone() for name in ("output", "y", "part"))
        is_train, is_val, is_scored = part == 0, part == 1, part == part.max()
        embeddings = standardize(embeddings.float(), is_train)
        probe = head_for(embeddings.shape[1], targets)
        for parameter in probe.parameters():
            torch.nn.init.zeros_(parameter)
        candidates = []
        for decay in DECAYS:  # each fit starts from the one before
            _fit(probe, embeddings[is_train], y[is_train], decay)
            output = probe.head(embeddings).detach()
            val = {"output": output[is_val], "y": y[is_val]}
            scored = {"output": output[is_scored], "y": y[is_scored]}
            probe.calibrate(val)
            val_metrics = _metrics(probe, val)
            monitor = next(name for name in (*probe.monitors, "loss") if name in val_metrics)
            sign = 1 if probe.higher_is_better(monitor) else -1
            outcomes = probe.outcomes(scored) | {"item": is_scored.nonzero()[:, 0]}
            candidates.append((sign * val_metrics[monitor], _metrics(probe, scored), outcomes))
    return max(candidates, key=lambda candidate: candidate[0])[1:]


def standardize(embeddings: Tensor, is_train: Tensor) -> Tensor:
    """Shift and scale, so that the training rows have mean 0 and a mean square length of 1."""
    centred = embeddings - embeddings[is_train].mean(0)
    return centred / centred[is_train].square().sum(1).mean().sqrt().clamp(min=1e-12)


def _metrics(probe: Head, rows: Rows) -> dict[str, float]:
    return probe.metrics(rows) | {"loss": float(probe.loss(**rows).mean())}


def _fit(probe: Head, embeddings: Tensor, y: Tensor, decay: float) -> None:
    optimizer = torch.optim.LBFGS(
        probe.parameters(), max_iter=ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )

    def closure() -> Tensor:
        optimizer.zero_grad()
        loss = probe.loss(probe.head(embeddings), y).mean()
        loss = loss + decay / 2 * probe.head.weight.square().sum()
        loss.backward()
        return loss.detach()

    optimizer.step(closure)
